"""Events that have come for a subscription. They stay encoded until they are asked for."""

from collections import deque

from contrada.errors import Error, ProtocolError
from contrada.protocol.event import Event, unpack
from contrada.protocol.frames import Deliver
from contrada.protocol.limits import MIB

MAX_UNREAD = 32 * MIB
"""The broker is asked to hold further events while a client has this many bytes unread."""


class Inbox:
    __slots__ = ("_deliveries", "_events", "end", "number", "unread_bytes")

    def __init__(self, number: int) -> None:
        self.number = number
        self.unread_bytes = 0
        self.end: Error | None = None
        """Why no more will come. It is raised once all before it has been read."""
        # A deque takes 760 bytes, and most of a million subscriptions may never need one.
        self._deliveries: deque[tuple[Deliver, list[int] | None, int]] | None = None
        self._events: list[Event] = []

    @property
    def ready(self) -> bool:
        """Whether reading would return or raise at once."""
        return bool(self._events or self._deliveries or self.end)

    def put(self, delivery: Deliver, positions: list[int] | None, size: int) -> None:
        if self._deliveries is None:
            self._deliveries = deque()
        self._deliveries.append((delivery, positions, size))
        self.unread_bytes += size

    def unpacked(self) -> list[Event]:
        """The next events, last first, for the caller to pop. Empty if it has to wait."""
        if not self._events and self._deliveries:
            delivery, positions, size = self._deliveries.popleft()
            self.unread_bytes -= size
            try:
                self._events = unpack(delivery.stamp, delivery.offsets, delivery.batch, positions)
            except IndexError:
                raise ProtocolError("a delivery names a row that it does not hold") from None
            self._events.reverse()
        elif not self._events and self.end:
            raise self.end.with_traceback(None)
        return self._events

    def close(self, reason: Error) -> None:
        self.end = reason
        self.unread_bytes = 0
        self._deliveries = None
        self._events.clear()
