"""A small ASGI server on h11, h2 and wsproto, which do all the parsing.

A ready-made server would own the listening socket. It could not share the broker's descriptors,
change certificates at a reload, or give up on a client that does not read.
"""
