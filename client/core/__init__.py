"""The session. It does no I/O, so that a gateway, a simulation or a test can drive it too.

`session.py` takes every input, and hands it to `sending` (publishing), `receiving` (subscriptions),
`consuming` (work queues) or `mailbox` (replies). All ask things of the broker through `requests`.
"""
