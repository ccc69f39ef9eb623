"""What has come for one subscription.

- Deliveries wait encoded, in a queue for each priority. The highest priority is read first.
- As a delivery is unpacked, events are dropped if they repeat earlier ones (`cursor.py`), are out
  of date (`conflation.py`), or have expired.
- `cursor` says how far events have *arrived*, and a new connection resumes from there. A durable
  subscription also has a `tracker`, which says how far they are *done*, for the next process.
"""

import math
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

from contrada.client.core.backchannel import DIRECT, Backchannel
from contrada.client.core.receiving.conflation import Conflater, NewestVersions
from contrada.client.core.receiving.cursor import Cursor, Gap, Start
from contrada.client.core.receiving.spec import SubscriptionSpec
from contrada.client.core.receiving.tracker import (
    MAX_UNACKNOWLEDGED,
    REMEMBERED_AHEAD,
    AckTracker,
    Step,
)
from contrada.covering.reserved import TOKEN
from contrada.errors import Error, InputError, ProtocolError
from contrada.protocol.batch import Batch
from contrada.protocol.event import Event, unpack
from contrada.protocol.frames import IN_STATE, ROWS, Deliver, Held, Loss, Position, Run, Stamp
from contrada.protocol.given_ids import RecentTokens
from contrada.protocol.priorities import NAMES, NORMAL, Counts, origin_of, priority_of
from contrada.protocol.spans import Spans

MAX_GAPS = 1000
"""A subscription lists this many of its latest gaps."""
_MAX_HANDED_OVER = 8
_REMEMBERED_IDS = 10_000
# Shared by a million subscriptions, and so replaced but never added to.
_EMPTY: list[Any] = []


class Arrival(NamedTuple):
    """One delivery, as it waits for one subscription. `positions` are that one's rows."""

    stamp: Stamp
    delivery: Deliver
    positions: list[int] | None
    size: int
    steady: float

    @property
    def end(self) -> Position:
        if self.delivery.retained:
            return Position(IN_STATE, self.stamp.microseconds + 1)
        return Position(self.stamp.epoch, self.delivery.end)

    @property
    def is_rows(self) -> bool:
        """Whether it holds totals. No publisher sends those twice, so they need no spans."""
        return self.delivery.stamp.stream == ROWS

    def events(self, is_plain: bool) -> int:
        """How many events it has. Unless it `is_plain`, its end may lie anywhere."""
        if (rows := self.positions or self.delivery.offsets) is not None:
            return len(rows)
        if is_plain and not (self.delivery.retained or self.is_rows):
            return max(1, self.delivery.end - self.stamp.sequence)
        return len(Batch(self.delivery.batch.body).contents.rows)

    @property
    def is_ahead(self) -> bool:
        """Whether it has overtaken events held for conflation, or complete rows of totals."""
        offsets, delivery = self.delivery.offsets or [0], self.delivery
        return not delivery.retained and delivery.end <= self.stamp.sequence + offsets[0]


@dataclass(frozen=True, slots=True)
class Receipt:
    """What acknowledges the events of one delivery to a durable subscription."""

    inbox: "Inbox"
    steps: dict[int, Step]
    """By the events' offsets."""

    def __call__(self, offset: int, by_application: bool) -> None:
        self.steps[offset].done = True
        if by_application and self.inbox.spec.manual_ack:
            self.inbox.backchannel.call(self.inbox.save)


class Inbox:
    _tokens: RecentTokens[tuple[str, int]] | None = None

    def __init__(
        self,
        number: int,
        filters: list[str],
        start: Start,
        tracker: AckTracker | None,
        spec: SubscriptionSpec,
        backchannel: Backchannel = DIRECT,
    ) -> None:
        self.number = number
        self.filters = filters
        self.spec = spec
        self.tracker = tracker
        self.start = tracker.start if tracker else start
        self.cursor = tracker.cursor.copy() if tracker else Cursor({}, Spans())
        """Its positions are those of what has arrived, and its spans of what has been unpacked."""
        self.pending_streams: set[str] = set()
        self.gaps: list[Gap] = _EMPTY
        self.backchannel = backchannel
        self.running = tracker.running if tracker else []
        self.was_served = bool(tracker and not tracker.is_new)
        self.is_served = self.paused = False
        self.updated_after: Counts = ()
        self.unread_bytes = self.expired = 0
        self.end: Error | None = None
        """Why no more will come. It is raised once all before it has been read."""
        # By priority, with none empty. Most of a million subscriptions may never need a deque.
        self._arrivals: dict[int, deque[Arrival | Step]] = {}
        self.unpacked: list[Event] = []
        """The next to be read is the last."""
        self.is_plain = tracker is None
        """Whether to read one of those is only to take it, as none needs tracking or expires."""
        self.is_awaited = False
        """Whether a reader of a plain inbox has found nothing, and has not yet been woken."""
        self._takes_every_event = not (spec.current or spec.conflation or spec.is_view)
        self._last_read: list[Event] = _EMPTY
        self._may_expire = False
        self._versions = (
            NewestVersions(not (self.was_served or spec.is_view), spec.is_view, spec.removals)
            if spec.current
            else None
        )
        self._latest = Conflater(spec.conflation.attributes) if spec.conflation else None
        self._ahead = dict.fromkeys(tracker.ahead if tracker else ()) if spec.conflation else None
        self.has_warned = False

    @property
    def ready(self) -> bool:
        """Whether reading could return events, or raise."""
        return bool(self.unpacked or self._arrivals or self._latest or self.end)

    @property
    def lacking(self) -> tuple[str, Event] | None:
        """The first event that lacked an attribute of `latest_by`, after that name."""
        return None if self._latest is None else self._latest.lacking

    @property
    def next_priority(self) -> int | None:
        """The highest at which events wait to be unpacked."""
        queues = self._arrivals.items()
        return max((p for p, q in queues if any(type(x) is Arrival for x in q)), default=None)

    @property
    def pending_origins(self) -> frozenset[str]:
        return frozenset(map(origin_of, self.pending_streams))

    @property
    def unread_streams(self) -> set[str]:
        """Those with deliveries that have yet to be unpacked."""
        queues = self._arrivals.values()
        return {item.stamp.stream for queue in queues for item in queue if type(item) is Arrival}

    def held(self) -> Iterator[Held]:
        """The events that have come and are not yet read, or if it is durable not yet done."""
        for item in (item for queue in self._arrivals.values() for item in queue):
            if isinstance(item, Arrival):
                time = 0 if item.delivery.retained or item.is_rows else item.stamp.microseconds
                yield Held(item.stamp.stream, item.events(not self.spec.conflation), time)
        if self.tracker:
            for step in self.tracker.steps:
                if not step.done:
                    time = step.stamp.microseconds if step.stamp and step.moves else 0
                    yield Held(step.stream, 1, time)
            return
        for event in (*self.unpacked, *(self._latest or ())):
            stamp = event._source.stamp
            yield Held(stamp.stream, 1, 0 if event.retained else stamp.microseconds)

    # From the broker

    def put(self, arrival: Arrival) -> None:
        self._queue(arrival.stamp.stream, arrival)
        self.cursor.positions[arrival.stamp.stream] = arrival.end
        self.unread_bytes += arrival.size

    def hand_over(self, stamp: Stamp, end: Position, events: list[Event]) -> bool:
        """As `put` and then unpacking, for live events that a reader awaits. False if it cannot."""
        cursor, unpacked = self.cursor, self.unpacked
        if (
            not (events and self._takes_every_event)
            or self._arrivals
            or TOKEN in events[0]._source.reserved
            or len(unpacked) >= _MAX_HANDED_OVER
            or cursor.spans.of_other_attempts(stamp)
        ):
            return False
        first = stamp.number
        cursor.spans.extend(stamp, first + events[0]._offset, first + events[-1]._offset)
        cursor.positions[stamp.stream] = end
        unpacked[:0] = events[::-1]
        return True

    def move(self, stream: str, position: Position | None) -> None:
        """Set the cursor for a stream, or with None forget that stream."""
        if position is None:
            self.cursor.positions.pop(stream, None)
        else:
            self.cursor.positions[stream] = position
        if self.tracker:
            self._queue_step(Step(stream, position))

    def close_windows(self, positions: dict[str, Position], runs: list[Run]) -> None:
        """For totals. The steps stay behind the rows, whatever streams they name."""
        self.cursor.positions.update(positions)
        for run in runs:
            self.cursor.spans.extend(run, run.first, run.last)
        for stream, position in positions.items() if self.tracker else ():
            step, runs = Step(stream, position, runs=runs), []
            if not step.merges_into(reversed(self._arrivals.get(NORMAL, ()))):
                self._queue(ROWS, step)

    def miss(self, stream: str, loss: Loss) -> Gap | None:
        """Record a gap. None if it is known already, as after a reconnect just behind it."""
        gap = Gap(origin_of(stream), *loss, NAMES[priority_of(stream)])
        self._queue_step(Step(stream, None, splits=True))
        if gap.reason == "gone":
            self.move(stream, None)
            if gap.end is not None:
                self._forget_epoch(gap.origin.partition("/")[2])
        if gap.end == gap.start or (gap.end is not None and gap in self.gaps[-len(NAMES) :]):
            return None
        self.gaps = [*self.gaps[1 - MAX_GAPS :], gap]
        return gap

    def _forget_epoch(self, broker: str) -> None:
        """Or each broker that it resumes at would ask after that one again."""
        self.running = [each for each in self.running if each[0] != broker]
        if self.tracker:
            self.tracker.note_running(self.running)

    def _queue_step(self, step: Step) -> None:
        if not step.merges_into(reversed(self._arrivals.get(priority_of(step.stream), ()))):
            self._queue(step.stream, step)

    def _queue(self, stream: str, item: Arrival | Step) -> None:
        if (queue := self._arrivals.get(priority := priority_of(stream))) is None:
            queue = self._arrivals[priority] = deque()
        queue.append(item)

    # For the application

    def read(self, many: bool, steady: float) -> list[Event]:
        """The next event, or the next that came together. Empty if it has to wait."""
        if self.tracker:
            self._settle(self.tracker)
        while True:
            if not self.unpacked and not self._refill(many):
                if self.end:
                    raise self.end.with_traceback(None)
                return []
            if many:
                events, self.unpacked = self.unpacked[::-1], []
            else:
                events = [self.unpacked.pop()]
            if self.tracker and self.tracker.committed:
                events = _uncommitted(self.tracker, events)
            if self._may_expire:
                events = self._unexpired(events, steady)
            if events:
                break
        if self.tracker:
            self._last_read = events.copy()
        return events

    def put_back(self, events: list[Event]) -> None:
        """These, the last to be read, are not done, and are read next."""
        if self.tracker:
            del self._last_read[-len(events) :]
            self.unpacked += reversed(events)

    def close(self, reason: Error, cleanly: bool) -> None:
        """Drop what is unread. With `cleanly`, the events that were read last count as done."""
        self.end = reason
        self.unread_bytes = 0
        self._arrivals, self.unpacked, self._latest = {}, [], None
        self.save(cleanly)
        self.tracker = None

    def save(self, last_read_is_done: bool = False) -> None:
        if self.tracker:
            if last_read_is_done:
                self._finish_last_read()
            self.tracker.save()

    def _refill(self, many: bool) -> bool:
        latest = self._latest
        if latest is None:
            while self._arrivals and not self.unpacked:
                self.unpacked = self._take_arrival()[::-1]
            return bool(self.unpacked)
        # What stays encoded counts as unread, and so holds the broker back.
        while self._arrivals and not latest.is_full:
            unread_bytes = self.unread_bytes
            for event in (events := self._take_arrival()):
                latest.add(event, (unread_bytes - self.unread_bytes) // len(events))
        count = len(latest) if many else min(1, len(latest))
        self.unpacked = [latest.take() for _ in range(count)][::-1]
        return bool(count)

    def _take_arrival(self) -> list[Event]:
        queue = self._arrivals[priority := max(self._arrivals)]
        item = queue.popleft()
        if not queue:
            del self._arrivals[priority]
        if isinstance(item, Arrival):
            self.unread_bytes -= item.size
            return self._unpack(item)
        if item.splits:
            self.cursor.spans.split()
        if self.tracker and not item.merges_into(reversed(self.tracker.steps)):
            self.tracker.steps.append(item)
        return []

    def _unexpired(self, events: list[Event], steady: float) -> list[Event]:
        kept = []
        for event in events:
            # A transaction that has begun to be read is read to its end.
            if event._expires_at > steady:
                kept.append(event)
                if event.transaction and not self.spec.one_by_one:
                    event._source.clock_offset = -math.inf
            else:
                self.expired += 1
                event._skip()
        return kept

    def _finish_last_read(self) -> None:
        for event in () if self.spec.manual_ack else self._last_read:
            event.ack()
        self._last_read = []

    def _settle(self, tracker: AckTracker) -> None:
        self._finish_last_read()
        if not (self.unpacked or self._latest):
            tracker.save()
            if tracker.events_held - 1 > MAX_UNACKNOWLEDGED:
                raise InputError(
                    f"over {MAX_UNACKNOWLEDGED:,} events follow one that is not acknowledged: "
                    "call ack() on every event"
                )

    def _unpack(self, arrival: Arrival) -> list[Event]:
        stamp, delivery, positions, _, steady = arrival
        steps: dict[int, Step] = {}
        try:
            events = unpack(
                stamp,
                delivery.offsets,
                delivery.batch,
                positions,
                retained=delivery.retained,
                reply=self.backchannel.reply if stamp.sent_microseconds else None,
                acknowledge=Receipt(self, steps) if self.tracker else None,
            )
        except IndexError:
            raise ProtocolError("a delivery names a row that it does not hold") from None
        # Only events that may expire have this time, and every request is one of those.
        if stamp.sent_microseconds and events:
            clock = stamp.sent_microseconds + delivery.age_microseconds
            events[0]._source.clock_offset = clock - steady * 1e6
            self._may_expire, self.is_plain = True, False
        # Retained values are picked from all over a stream, and say nothing of what lies between.
        has_spans = stamp.publisher and not (self.spec.is_view or arrival.is_rows)
        unseen = self._unseen(arrival, events) if has_spans and not delivery.retained else events
        if self._versions:
            new = set(map(id, unseen))
            unseen = [each for each in events if self._versions.admits(each, id(each) not in new)]
        events = unseen
        if self.tracker:
            steps |= self._track(self.tracker, arrival, events)
        return events

    def _unseen(self, arrival: Arrival, events: list[Event]) -> list[Event]:
        stamp, spans, ahead = arrival.stamp, self.cursor.spans, self._ahead
        if ahead:
            events = [e for e in events if (stamp.publisher, stamp.number + e._offset) not in ahead]
        if seen := spans.of_other_attempts(stamp):
            numbers = (stamp.number + event._offset for event in events)
            events = [
                e for e, n in zip(events, numbers, strict=True) if not any(n in s for s in seen)
            ]
        if events and ahead is not None and arrival.is_ahead:
            # A span would claim what it overtook, which is still to come.
            ahead[stamp.publisher, stamp.number + events[0]._offset] = None
            if len(ahead) > REMEMBERED_AHEAD:
                del ahead[next(iter(ahead))]
        elif events:
            spans.extend(stamp, stamp.number + events[0]._offset, stamp.number + events[-1]._offset)
        if events and TOKEN in events[0]._source.reserved:
            return [event for event in events if not self._is_repeat(event, stamp)]
        return events

    def _is_repeat(self, event: Event, stamp: Stamp) -> bool:
        """Whether its publisher gave its id to an earlier event."""
        self._tokens = self._tokens or RecentTokens(_REMEMBERED_IDS)
        token, number = event._reserved(TOKEN), stamp.number + event._offset
        own = stamp.publisher, number
        return type(token) is bytes and self._tokens.is_repeat(token, stamp.microseconds, own)

    def _track(self, tracker: AckTracker, arrival: Arrival, events: list[Event]) -> dict[int, Step]:
        """Give the tracker a step for each event, and return those by the events' offsets."""
        steps: dict[int, Step] = {}
        stamp, retained = arrival.stamp, arrival.delivery.retained
        is_ahead = arrival.is_ahead
        # Incomplete rows all come again, until the step that closes their window.
        is_open = arrival.is_rows and is_ahead
        is_one = retained or is_open or bool(events and events[0].transaction and not is_ahead)
        for event in events:
            after = Position(stamp.epoch, stamp.sequence + event._offset + 1)
            numbers = (stamp.number + event._offset,) * 2
            step = Step(stamp.stream, after, False, stamp, numbers, moves=not is_one, is_event=True)
            if arrival.is_rows:
                step.stamp = None
            if is_ahead:
                step.position, step.is_ahead = arrival.end, True
            tracker.steps.append(steps.setdefault(event._offset, step))
        tracker.events_held += len(events)
        if is_open:
            return steps
        tracker.steps.append(last := Step(stamp.stream, arrival.end))
        if is_one and not retained:
            last.stamp = stamp
            last.numbers = stamp.number + events[0]._offset, stamp.number + events[-1]._offset
        return steps


def _uncommitted(tracker: AckTracker, events: list[Event]) -> list[Event]:
    """Drop those that a transaction has acknowledged. By now they have replaced older values."""
    kept = []
    for event in events:
        receipt = event._source.acknowledge
        if event._trusted_id in tracker.committed and isinstance(receipt, Receipt):
            tracker.note_committed(receipt.steps[event._offset], event._trusted_id)
        else:
            kept.append(event)
    return kept
