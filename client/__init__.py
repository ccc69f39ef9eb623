"""The client: a pure session in `core`, its I/O in `driving`, and what users call in `api`.

An event goes out through `Client.publish`, `Driver.publish` (the lock), `Session.publish`,
`Publishing` (advertisements), `Outbox.add` (checks and room) and into a `SendQueue`.
`Driver.transmit` then asks the same objects to `take_frames`, and writes those to the socket.

It comes in through `ClientSocket.read`, `Session.receive`, `Subscribing.on_delivery` and
`Inbox.put`, and waits there, encoded. `Subscription.get` takes it out through `Driver.read` and
`Inbox.read`.
"""
