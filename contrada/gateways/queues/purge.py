"""Dropping a queue's backlog, with the part of it that still waits in the origins' logs."""

from collections.abc import Mapping

from contrada.client.core.receiving.inbox import Inbox
from contrada.protocol.frames import Stamp
from contrada.protocol.priorities import origin_of


class Purge:
    def __init__(self, clocks: Mapping[str, int], events: int) -> None:
        """An event goes if its origin, as `cluster/broker`, logged it before its time here."""
        self.events = events
        """How many have gone."""
        self._clocks = clocks
        self._passed: set[str] = set()

    def takes(self, stamp: Stamp) -> bool:
        if stamp.microseconds < self._clocks.get(origin_of(stamp.stream), 0):
            self.events += 1
            return True
        self._passed.add(stamp.stream)
        return False

    def is_done(self, inbox: Inbox) -> bool:
        """Ask this only once the live events from before those times have come."""
        streams = (inbox.pending_streams | inbox.unread_streams) - self._passed
        return not any(origin_of(stream) in self._clocks for stream in streams)
