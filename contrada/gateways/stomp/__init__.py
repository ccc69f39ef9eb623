"""STOMP 1.0 to 1.2, in ActiveMQ's dialect. Each connection is a client of its own broker.

`frames` and `line` are the wire. `destinations`, `selector` and `messages` translate. A
`conversation` carries out the frames, through `sending` and a `subscription` with its `feeds`.
"""
