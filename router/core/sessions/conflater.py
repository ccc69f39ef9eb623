"""Conflation: keeping only each key's newest event for a subscription that is slow or wants few.

What is held is flushed together, in the order in which it came. Only a *leading* event, the first
of a key that is new or has been quiet for the interval, is sent ahead of that. Such a delivery
leaves the cursor before what is held, and progress waits too. So the client's cursor never passes
an event that it is still owed, and another broker can take over.

If an origin is holding newer values for the flush (`waiting.py`), the flush waits for them. They
would otherwise just miss it, and be an interval old at the next.
"""

import math
from collections import OrderedDict
from collections.abc import Hashable, Iterable, Sequence
from functools import partial
from itertools import groupby

from contrada.covering.reserved import GROUP
from contrada.protocol.batch import Batch
from contrada.protocol.expiry import later
from contrada.protocol.frames import Conflation, Events, Position, Progress
from contrada.protocol.keys import Key, key_hash
from contrada.protocol.limits import MAX_SENT_AHEAD
from contrada.protocol.versions import Version
from contrada.router.core.context import Context
from contrada.router.core.sessions.clients import Subscription
from contrada.router.core.sessions.packing import send_matches
from contrada.router.core.transport.send_queue import SendQueue

# How often a busy connection is looked at again.
_RETRY_SECONDS = 0.02
# A timer outlives a subscription that closes, and keeps it in memory.
_LONGEST_TIMER_SECONDS = 60.0
# The part of an interval that is allowed for a page to come from its origin.
_TRAVEL_SHARE = 0.25
_HELD_OVERHEAD = 600
_SENT_OVERHEAD = 200


class Conflater:
    def __init__(self, context: Context, subscription: Subscription, terms: Conflation) -> None:
        self.has_declined = False
        self._context = context
        self._client = subscription.client
        self._queue_for = subscription.client.connection.queue_for
        self._number = subscription.number
        self._key = Key(terms.attributes)
        self._interval = terms.interval_seconds
        self._held: dict[Hashable, tuple[Events, int, float]] = {}
        """Each is one event, with its size and when it came."""
        self._size = 0
        self._leading: dict[Hashable, None] = {}
        """The keys among those that need not wait for the flush."""
        self._owed_from: dict[str, Position] = {}
        """By stream, where the first of the others was."""
        self._reached: dict[str, Position] = {}
        """By stream, where the cursor belongs once nothing is held."""
        self._sent_ahead = 0
        self._sent_at: OrderedDict[int, float] = OrderedDict()
        """By a hash of each key that was sent within the interval, as a key may be large."""
        self._queues: set[SendQueue] = set()
        """Those that what is held will go to."""
        self._queued_at: dict[SendQueue, float] = {}
        """When it last added to each send queue."""
        self._flush_at, self._latest_flush_at = -math.inf, math.inf
        self._timer_at = math.inf
        self._asked_at: dict[str, float] = {}
        """By stream, since when its origin has held a page."""
        self._went_ahead: dict[str, set[int]] = {}
        """By stream, the sequence numbers of what has overtaken that page."""
        self._awaited: set[str] = set()
        """The streams whose pages the flush waits for."""

    def add(self, events: Events, positions: list[int]) -> None:
        """Hold these rows, each in place of any older one with its key."""
        batch, stamp, now = events.batch, events.stamp, self._context.now.steady
        if gone := self._went_ahead.get(stamp.stream):
            positions = [at for at in positions if _sequence(events, at) not in gone]
        last: dict[Hashable, int] = {}
        for position, key in zip(positions, self._key.of_rows(batch, positions), strict=True):
            # With no key, or as a broker's notice, nothing can take its place.
            last[_Keyless() if key is None or not stamp.publisher else key] = position
        self._context.counters["events_thinned"] += len(positions) - len(last)
        self._queues.add(self._queue_for(stamp.stream))
        for key, position in sorted(last.items(), key=lambda each: each[1]):
            one = _single(events, position)
            self._hold(key, one, len(one.batch.body) + _HELD_OVERHEAD, now)
            self._reached[stamp.stream] = _position(one, after=True)
        self._send_if_due()

    def send_ahead(self, events: Events, positions: list[int], first: Position) -> None:
        """Send rows that have overtaken those from `first` on, or else set `has_declined`.

        They cannot be held, as a flush would move the cursor past what is still at their origin.
        """
        stamp, now = events.stamp, self._context.now.steady
        owed = self._owed_from.get(stamp.stream, first)
        keys = self._key.of_rows(events.batch, positions) if stamp.publisher else []
        self.has_declined |= bool(
            self._leading
            or not owed.epoch == first.epoch == stamp.epoch
            or any(key in self._held or self._due(key) > now for key in keys)
        )
        if not self.has_declined:
            for position in positions:
                self._send(_single(events, position), min(owed, first).sequence)
                self._went_ahead.setdefault(stamp.stream, set()).add(_sequence(events, position))
            self._queued_at[self._queue_for(stamp.stream)] = now
            self._note_sent(keys, now)

    def defers(self, stream: str, position: Position) -> bool:
        """Whether the cursor must wait for what is held. If so, the flush will move it."""
        if self._held:
            self._reached[stream] = position
        return bool(self._held)

    def await_page(self, stream: str) -> float:
        """An origin is to hold a page. Returns the time until which it should."""
        now = self._asked_at[stream] = self._context.now.steady
        until = next(reversed(self._sent_at.values()), -math.inf) + self._interval
        if not (self._held and self._flush_at > now):
            return until
        until = max(until, self._flush_at)
        if until + self._interval * _TRAVEL_SHARE < self._latest_flush_at:
            self._awaited.add(stream)
            return until
        # It would come too late for this flush, and so is for the next.
        return self._flush_at + self._interval

    def stop_awaiting(self, stream: str) -> None:
        """The page has come, or will not. What it brought has waited since it was asked for."""
        self._awaited.discard(stream)
        self._went_ahead.pop(stream, None)
        if (asked_at := self._asked_at.pop(stream, None)) is not None and self._held:
            if stream in self._owed_from:
                self._latest_flush_at = min(self._latest_flush_at, asked_at + 2 * self._interval)
                self._flush_at = min(self._flush_at, self._latest_flush_at)
            self._send_if_due()

    def due_at(self) -> dict[int, float]:
        """By the hash of each key that would now be held, the earliest that it no longer would."""
        sent = {hashed: at + self._interval for hashed, at in self._sent_at.items()}
        held = (key for key in self._held if type(key) is not _Keyless)
        return sent | dict.fromkeys(map(key_hash, held), self._context.now.steady + self._interval)

    def stop(self) -> None:
        """Drop what is held, as the subscription has closed."""
        self._held.clear()

    def _due(self, key: Hashable) -> float:
        return self._sent_at.get(key_hash(key), -math.inf) + self._interval

    def _hold(self, key: Hashable, one: Events, size: int, now: float) -> None:
        due = self._due(key) if self._sent_at else now
        if held := self._held.get(key):
            self._context.counters["events_thinned"] += 1
            # If it went ahead, the one that it replaced could follow it after a failover.
            self._leading.pop(key, None)
            self._owe(held[0])
            # Another origin's older events may be catching up.
            if (old := _version(held[0])).conflates(new := _version(one)):
                return
            if new.is_passed_by(old):
                # A second origin's copy. The client may drop it as seen, so the first must stay.
                key = _Keyless()
            else:
                self._size -= self._held.pop(key)[1]
        if held or due > now:
            self._owe(one)
        else:
            self._leading[key] = None
        if due > now:
            # The flush waits until every key is due, but ever new keys cannot put it off for ever.
            self._latest_flush_at = min(self._latest_flush_at, due + self._interval)
            self._flush_at = max(self._flush_at, min(due, self._latest_flush_at))
        self._held[key] = one, size, now
        self._size += size

    def _owe(self, one: Events) -> None:
        stream, position = one.stamp.stream, _position(one)
        if one.batch.column(GROUP)[0]:
            # A cursor inside a transaction counts as past it.
            position = Position(position.epoch, one.stamp.sequence)
        first = self._owed_from.setdefault(stream, position)
        if first.epoch == position.epoch:
            self._owed_from[stream] = min(first, position)
        else:
            self._latest_flush_at = self._flush_at = -math.inf

    def _send_if_due(self) -> None:
        context, now = self._context, self._context.now.steady
        is_clear = any(map(self._is_clear, self._queues))
        # With too many keys to hold, it is sent them all, and may fall behind as others do.
        is_full = self._size > context.limits.max_queue_size
        flush_at = self._latest_flush_at if self._awaited else self._flush_at
        if is_full or context.draining or (is_clear and now >= flush_at):
            self.flush()
        elif is_clear and self._leading:
            self._send_leading()
        if self._held:
            is_busy = self._leading or now >= flush_at
            wait = _RETRY_SECONDS if is_busy else min(flush_at - now, _LONGEST_TIMER_SECONDS)
            if now + wait < self._timer_at:
                self._timer_at = now + wait
                context.scheduler.after(wait, partial(self._on_timer, self._timer_at))

    def _send_leading(self) -> None:
        now, leading = self._context.now.steady, [self._held[key][0] for key in self._leading]
        owed = [self._owed_from.get(one.stamp.stream) for one in leading]
        self._sent_ahead += sum(position is not None for position in owed)
        # A delivery cannot leave the cursor in an earlier epoch than its own.
        if self._sent_ahead > MAX_SENT_AHEAD or any(
            first and first.epoch != one.stamp.epoch
            for one, first in zip(leading, owed, strict=True)
        ):
            self.flush()
            return
        taken = [self._held.pop(key) for key in self._leading]
        self._size -= sum(size for _, size, _ in taken)
        for (stamp, came), together in groupby(taken, lambda x: (x[0].stamp, x[2])):
            singles, first = [one for one, _, _ in together], self._owed_from.get(stamp.stream)
            self._queued_at[self._queue_for(stamp.stream)] = now
            # A cursor inside a transaction counts as past it, so only all of it may move that.
            overtakes = first is not None and first <= _position(singles[-1])
            is_whole = singles[0].batch.column(GROUP)[0] and not overtakes
            for some in [singles] if is_whole else [[one] for one in singles]:
                after = _position(some[-1], after=True)
                self._send(_joined(some, now - came), min(after, first or after).sequence)
        self._note_sent(self._leading, now)
        self._leading = {}

    def _note_sent(self, keys: Iterable[Hashable], now: float) -> None:
        sent_at = self._sent_at
        for key in keys if self._interval else ():
            if type(key) is not _Keyless:
                sent_at[hashed := key_hash(key)] = now
                sent_at.move_to_end(hashed)
        most = self._context.limits.max_queue_size // _SENT_OVERHEAD
        while sent_at and (
            len(sent_at) > most or next(iter(sent_at.values())) + self._interval < now
        ):
            sent_at.popitem(last=False)

    def _is_clear(self, queue: SendQueue) -> bool:
        """Whether its last events have left. Others' may keep the send queue busy for ever."""
        return queue.waiting_since > self._queued_at.get(queue, -math.inf)

    def _on_timer(self, set_for: float) -> None:
        if set_for == self._timer_at:
            self._timer_at = math.inf
            if self._held:
                self._send_if_due()

    def _send(self, events: Events, end: int) -> None:
        matches = {self._client: [(self._number, list(range(len(events.batch.contents.rows))))]}
        # With itself as the source, a queue that has grown too long still stalls.
        queue = self._queue_for(events.stamp.stream)
        for _ in send_matches(self._context, events, matches, queue, None, end):
            pass

    def flush(self) -> None:
        """Send all that is held."""
        now, held, reached = self._context.now.steady, self._held, self._reached
        self._queued_at.update(dict.fromkeys(self._queues, now))
        self._held, self._size, self._queues, self._reached = {}, 0, set(), {}
        self._leading, self._owed_from, self._sent_ahead = {}, {}, 0
        self._flush_at, self._latest_flush_at = -math.inf, math.inf
        self._awaited.clear()
        self._note_sent(held, now)
        for (stamp, came), together in groupby(held.values(), lambda x: (x[0].stamp, x[2])):
            singles = [one for one, _, _ in together]
            after = _position(singles[-1], after=True)
            self._send(_joined(singles, now - came), after.sequence)
            if reached.get(stamp.stream) == after:
                del reached[stamp.stream]
        for stream, position in reached.items():
            self._queue_for(stream).enqueue(Progress(stream, *position, [self._number]))


class _Keyless:
    pass


def _single(events: Events, position: int) -> Events:
    offset = events.offsets[position] if events.offsets else position
    return Events(events.stamp, [offset], events.batch.part([position]), events.age_microseconds)


def _sequence(events: Events, position: int) -> int:
    return events.stamp.sequence + (events.offsets[position] if events.offsets else position)


def _position(one: Events, after: bool = False) -> Position:
    return Position(one.stamp.epoch, one.stamp.sequence + (one.offsets or [0])[0] + after)


def _version(one: Events) -> Version:
    return one.stamp.version(one.offsets[0] if one.offsets else 0)


def _joined(singles: Sequence[Events], waited_seconds: float) -> Events:
    first, offsets = singles[0], [offset for each in singles for offset in each.offsets or ()]
    age = later(first.age_microseconds, waited_seconds) if first.stamp.sent_microseconds else 0
    return Events(first.stamp, offsets, Batch.joined([each.batch for each in singles]), age)
