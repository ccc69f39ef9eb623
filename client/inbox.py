"""What has come for one subscription. Events stay encoded until they are asked for."""

from collections import deque
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from contrada.client.cursor import Cursor, Gap, Spans, Start
from contrada.client.ledger import MAX_UNACKNOWLEDGED, Ledger, Step
from contrada.errors import Error, InputError, ProtocolError
from contrada.protocol.event import Event, unpack
from contrada.protocol.frames import Deliver, Position, Stamp

MAX_GAPS = 1000
"""A subscription lists this many of its latest gaps."""


class _Arrival(NamedTuple):
    stamp: Stamp
    delivery: Deliver
    positions: list[int] | None
    size: int


class Inbox:
    def __init__(
        self, number: int, filters: list[str], start: Start, ledger: Ledger | None, manual: bool
    ) -> None:
        self.number = number
        self.filters = filters
        self.ledger = ledger
        self.start = ledger.start if ledger else start
        self.cursor = ledger.cursor.copy() if ledger else Cursor({}, Spans())
        """Its positions are those of what has arrived, and its spans of what has been unpacked."""
        self.pending_origins: set[str] = set()
        self.gaps: list[Gap] = []
        self.on_gap: Callable[[Gap], object] | None = None
        self.guard: Callable[[Callable[[], None]], object] = lambda action: action()
        """Runs what `Event.ack` does, which any thread may call."""
        self.local = False
        self.running = ledger.running if ledger else []
        self.was_served = bool(ledger and not ledger.is_new)
        self.paused = False
        self.updated_after = 0
        self.unread_bytes = 0
        self.end: Error | None = None
        """Why no more will come. It is raised once all before it has been read."""
        self._manual = manual
        # A deque takes 760 bytes, and most of a million subscriptions may never need one.
        self._arrivals: deque[_Arrival | Step] | None = None
        self._events: list[Event] = []
        self._last_read: list[Event] = []

    @property
    def ready(self) -> bool:
        """Whether reading could return events, or raise."""
        return bool(self._events or self._arrivals or self.end)

    # From the broker

    def put(self, stamp: Stamp, delivery: Deliver, positions: list[int] | None, size: int) -> None:
        self._queue(_Arrival(stamp, delivery, positions, size))
        self.cursor.positions[stamp.origin] = Position(stamp.epoch, delivery.end)
        self.unread_bytes += size

    def move(self, origin: str, position: Position | None) -> None:
        if position is None:
            self.cursor.positions.pop(origin, None)
        else:
            self.cursor.positions[origin] = position
        if not self.ledger:
            return
        # Progress keeps coming whether or not anyone reads, so it must not pile up.
        for waiting in reversed(self._arrivals or ()):
            if isinstance(waiting, _Arrival) or waiting.splits:
                break
            if waiting.origin == origin:
                waiting.position = position
                return
        self._queue(Step(origin, position))

    def miss(self, gap: Gap) -> bool:
        """False if it is known already: a connection may end between a gap and the move past it."""
        self._queue(Step(gap.origin, None, splits=True))
        if gap.reason == "gone":
            self.move(gap.origin, None)
        if gap.end is not None and gap in self.gaps[-1:]:
            return False
        self.gaps = [*self.gaps[1 - MAX_GAPS :], gap]
        return True

    def _queue(self, item: _Arrival | Step) -> None:
        if self._arrivals is None:
            self._arrivals = deque()
        self._arrivals.append(item)

    # For the application

    def read(self, many: bool) -> list[Event]:
        """The next event, or the next that came together. Empty if it has to wait."""
        if self.ledger:
            self._settle(self.ledger)
        while not self._events and self._arrivals:
            item = self._arrivals.popleft()
            if isinstance(item, _Arrival):
                self.unread_bytes -= item.size
                self._events = self._unpack(item)[::-1]
                continue
            if item.splits:
                self.cursor.spans.split()
            if self.ledger:
                self.ledger.steps.append(item)
        if not self._events:
            if self.end:
                raise self.end.with_traceback(None)
            return []
        if many:
            events, self._events = self._events[::-1], []
        else:
            events = [self._events.pop()]
        if self.ledger:
            self._last_read = events.copy()
        return events

    def close(self, reason: Error, cleanly: bool) -> None:
        self.end = reason
        self.unread_bytes = 0
        self._arrivals = None
        self._events = []
        self.save(cleanly)
        self.ledger = None

    def save(self, last_read_is_done: bool = False) -> None:
        if self.ledger:
            if last_read_is_done:
                self._finish_last_read()
            self.ledger.save()

    def _finish_last_read(self) -> None:
        for event in () if self._manual else self._last_read:
            event.ack()
        self._last_read = []

    def _settle(self, ledger: Ledger) -> None:
        self._finish_last_read()
        if not self._events:
            ledger.save()
            if len(ledger.steps) > MAX_UNACKNOWLEDGED:
                raise InputError(
                    f"over {MAX_UNACKNOWLEDGED:,} events follow one that is not acknowledged: "
                    "call ack() on every event"
                )

    def _unpack(self, arrival: _Arrival) -> list[Event]:
        stamp, delivery, positions, _ = arrival
        try:
            events = unpack(stamp, delivery.offsets, delivery.batch, positions)
        except IndexError:
            raise ProtocolError("a delivery names a row that it does not hold") from None
        spans = self.cursor.spans
        if seen := spans.of_other_attempts(stamp):
            numbers = (stamp.number + event._offset for event in events)
            events = [
                e for e, n in zip(events, numbers, strict=True) if not any(n in s for s in seen)
            ]
        if events:
            spans.extend(stamp, stamp.number + events[0]._offset, stamp.number + events[-1]._offset)
        if ledger := self.ledger:
            for event in events:
                after = Position(stamp.epoch, stamp.sequence + event._offset + 1)
                ledger.steps.append(step := Step(stamp.origin, after, done=False, stamp=stamp))
                event._acknowledge = partial(self._acknowledge, step)
            ledger.steps.append(Step(stamp.origin, Position(stamp.epoch, delivery.end)))
        return events

    def _acknowledge(self, step: Step) -> None:
        step.done = True
        if self._manual:
            self.guard(self.save)
