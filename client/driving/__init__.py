"""What gives a session its sockets, its clock and its disk."""
