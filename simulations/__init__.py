"""The router and the client session, driven in virtual time."""
