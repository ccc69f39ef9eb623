"""The client: a pure session in `core`, its I/O in `driving`, and what users call in `faces`."""
