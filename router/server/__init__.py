"""The router on real sockets."""
