"""MQTT 3.1.1 and 5.0, by the OASIS standards. Each device is one client of its broker.

`connection.py` admits a device and moves its bytes. A `Conversation` does no I/O, and turns its
packets into calls on a session: through `receiving.py` for what the device publishes, and through
`subscriber.py` and `sending.py` for what it is sent. `sessions.py` keeps the sessions, and
`shares.py` makes them members of groups.
"""
