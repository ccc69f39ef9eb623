"""The session: pure, so that a gateway, a simulation or a test can drive it as a socket would."""
