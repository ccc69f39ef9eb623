"""Keeping only the newest event of each key for a subscription that is slow, or wants few.

What is held goes out in the order it came, and progress waits behind it. So the client's cursor
never passes an event that it is still owed, and another broker can take over.
"""

import math
from collections.abc import Callable, Hashable, Sequence
from itertools import groupby

from contrada.protocol.batch import Batch
from contrada.protocol.expiry import later
from contrada.protocol.frames import Events, Progress, Thinning
from contrada.protocol.priorities import priority_of
from contrada.protocol.values import identity
from contrada.protocol.versions import Version
from contrada.router.core.context import Context
from contrada.router.core.transport.channel import Channel

# How often a busy connection is looked at again.
_RETRY_SECONDS = 0.02
# A timer outlives a subscription that closes, and keeps it in memory.
_LONGEST_TIMER_SECONDS = 60.0
_HELD_OVERHEAD = 600


class Thinner:
    def __init__(
        self, context: Context, channel: Channel, terms: Thinning, send: Callable[[Events], None]
    ) -> None:
        self._context = context
        self._channel = channel
        self._terms = terms
        self._send = send
        self._held: dict[Hashable, tuple[Events, int, float]] = {}
        """Each is one event, with its size and when it came."""
        self._size = 0
        self._progress: dict[str, Progress] = {}
        self._priorities: set[int] = set()
        """Of what is held."""
        self._queued_at: dict[int, float] = {}
        """When it last added to the lane of each priority."""
        self._next_turn = context.now.steady
        self._timer_is_set = False

    def take(self, events: Events, positions: list[int]) -> None:
        batch, now = events.batch, self._context.now.steady
        columns = [batch.column(name) for name in self._terms.attributes]
        last = {identity(column[at] for column in columns): at for at in positions}
        self._context.counters["events_thinned"] += len(positions) - len(last)
        self._priorities.add(priority_of(events.stamp.origin))
        for key, position in sorted(last.items(), key=lambda each: each[1]):
            offset = events.offsets[position] if events.offsets else position
            one = Events(events.stamp, [offset], batch.part([position]), events.age_microseconds)
            self._hold(key, one, len(one.batch.body) + _HELD_OVERHEAD, now)
        self._move_on()

    def defers(self, progress: Progress) -> bool:
        if self._held:
            self._progress[progress.origin] = progress
        return bool(self._held)

    def stop(self) -> None:
        self._held.clear()

    def _hold(self, key: Hashable, one: Events, size: int, now: float) -> None:
        # An event moves the cursor too, and further.
        self._progress.pop(one.stamp.origin, None)
        if held := self._held.get(key):
            self._context.counters["events_thinned"] += 1
            # Another origin's older events may be catching up.
            if _version(held[0]).outdates(_version(one)):
                return
            self._size -= self._held.pop(key)[1]
        self._held[key] = one, size, now
        self._size += size

    def _move_on(self) -> None:
        context = self._context
        wait = self._next_turn - context.now.steady
        # With too many keys to hold, it is sent them all, and may fall behind as others do.
        is_full = self._size > context.limits.max_queue_size
        if (
            is_full
            or context.draining
            or (wait <= 0 and any(map(self._is_clear, self._priorities)))
        ):
            self.flush()
        elif not self._timer_is_set:
            self._timer_is_set = True
            context.after(
                min(wait, _LONGEST_TIMER_SECONDS) if wait > 0 else _RETRY_SECONDS, self._on_timer
            )

    def _is_clear(self, priority: int) -> bool:
        """Whether its last events have left. Others' may keep the lane busy for ever."""
        return self._channel.lane(priority).waiting_since > self._queued_at.get(priority, -math.inf)

    def _on_timer(self) -> None:
        self._timer_is_set = False
        if self._held:
            self._move_on()

    def flush(self) -> None:
        now, held = self._context.now.steady, self._held
        self._queued_at.update(dict.fromkeys(self._priorities, now))
        self._held, self._size, self._priorities = {}, 0, set()
        self._next_turn = now + self._terms.interval_seconds
        for _, together in groupby(held.values(), lambda each: (each[0].stamp, each[2])):
            singles, _, times = zip(*together, strict=True)
            self._send(_joined(singles, now - times[0]))
        for progress in self._progress.values():
            self._channel.lane(priority_of(progress.origin)).enqueue(progress)
        self._progress.clear()


def _version(one: Events) -> Version:
    return one.stamp.version(one.offsets[0] if one.offsets else 0)


def _joined(singles: Sequence[Events], waited_seconds: float) -> Events:
    first, offsets = singles[0], [offset for each in singles for offset in each.offsets or ()]
    age = later(first.age_microseconds, waited_seconds) if first.stamp.sent_microseconds else 0
    return Events(first.stamp, offsets, Batch.joined([each.batch for each in singles]), age)
