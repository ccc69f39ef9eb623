"""One priority's events on one connection, and the backpressure between connections.

- Events wait in a queue while a window of them is unanswered, so a heartbeat, a routing change or a
  more urgent event is never behind more than that window. On a link the window follows the rate,
  and a frame that is larger than a reduced window goes in fragments.
- A queue over its limit holds back whoever adds to it, by keeping their `Ack` from them. Each
  then stops within one window, which bounds the queue.
- A lane that must yield still has a small share, so that what waits behind it is never held up for
  good. It uses that share only for frames that have waited longer than any more urgent one.
- Sockets are always read, and events never turn back, so holding cannot deadlock.
- Holding is for a reader that nearly keeps up. A queue that moves less than a full window within
  the stall timeout lets go, and its reader is left to catch up from the logs.
"""

import math
from collections import deque
from collections.abc import Callable, Iterator
from typing import Protocol

from contrada.errors import ProtocolError
from contrada.protocol import wire
from contrada.protocol.frames import Ack, Checkpoint, Fragment, Frame
from contrada.protocol.limits import EVENT_SIZE_CEILING, WINDOW_SIZE
from contrada.router.core.context import Context
from contrada.router.core.transport.ageing import aged, older
from contrada.router.core.transport.window import Path, Window

# What a frame occupies besides its events, so that a queue of tiny ones is bounded too.
_FRAME_OVERHEAD = 256
# For this long after a stall, a full queue is given no second chance to hold others back.
_PROBATION_SECONDS = 60.0
_SHARE_WHILE_YIELDING = 1 / 16


class Road(Protocol):
    """What the lanes of a connection share."""

    closed: bool
    takes_fragments: bool
    on_stall: Callable[[int], None]

    def send(self, frame: Frame) -> None: ...
    def must_yield(self, priority: int) -> bool: ...
    def has_waited_longest(self, lane: "Lane") -> bool: ...


class Lane:
    def __init__(self, road: Road, priority: int, context: Context) -> None:
        self.priority = priority
        self.queued_bytes = 0
        self.tells_time = False
        """Whether its acknowledgements carry the hybrid clock."""
        self._road = road
        self._context = context
        self._queue: deque[tuple[Frame, int, float]] = deque()
        self._sent_bytes = 0
        self._taken_bytes = 0
        self._last_checkpoint = 0
        self._share_bytes = 0.0
        self._window: Window | None = None
        self._window_size = WINDOW_SIZE
        # Holding others
        self._holding: dict[Lane, None] = {}
        self._watching = False
        self._stalled_at = -math.inf
        # Being held
        self._holders = 0
        self._owed: int | None = None
        self._received_while_held = 0

    @property
    def queued_event_bytes(self) -> int:
        return self.queued_bytes - len(self._queue) * _FRAME_OVERHEAD

    @property
    def waiting_since(self) -> float:
        """When the oldest frame in the queue came."""
        return self._queue[0][2] if self._queue else math.inf

    @property
    def has_room(self) -> bool:
        return self.queued_bytes <= self._context.limits.max_queue_size // 2

    def follow_rate(self, path: Path) -> None:
        self._window = Window(path, WINDOW_SIZE)
        self._window_size = self._window.size

    def enqueue(
        self, frame: Frame, size: int = 0, source: "Lane | None" = None, since: float | None = None
    ) -> None:
        """Send a frame behind all that wait. If they are too many, hold `source` back.

        `since` is when its events were last aged, if they may have been matched in slices.
        """
        if self._road.closed:
            return
        if since is not None and since < self._context.now.steady:
            frame = older(frame, self._context.now.steady - since)
        size += _FRAME_OVERHEAD
        if self._window and self._window.starts_over(self._context.now.steady):
            self._window_size = self._window.size
            # What was sent before the pause has long arrived, and says nothing of the rate.
            self._last_checkpoint = self._sent_bytes
            self._road.send(Checkpoint(self._sent_bytes, self.priority))
        goes_now = not self._queue and self._may_transmit()
        if goes_now and size <= self._window_size:
            self._transmit(frame, size)
            return
        self._queue.append((frame, size, self._context.now.steady))
        self.queued_bytes += size
        if goes_now:
            self.move_on()
        is_full = self.queued_bytes > self._context.limits.max_queue_size
        if is_full and source and source not in self._holding:
            self._holding[source] = None
            source._holders += 1
            self._watch()

    def on_taken(self, position: int) -> int:
        """Returns how many bytes that is."""
        if not self._taken_bytes <= position <= self._last_checkpoint:
            raise ProtocolError(f"Taken names position {position}, which was not outstanding")
        before, self._taken_bytes = self._taken_bytes, position
        if self._window:
            self._window.on_taken(position, self._context.now.steady)
            self._window_size = self._window.size
            # It may have shrunk below what was sent since the last checkpoint.
            self._mark()
        return position - before

    def on_overtaken(self, size: int) -> None:
        share = self._share_bytes + size * _SHARE_WHILE_YIELDING if self._queue else 0
        self._share_bytes = min(share, WINDOW_SIZE // 4)

    def move_on(self) -> None:
        context = self._context
        while self._queue and ((is_free := self._may_transmit()) or self._has_share()):
            frame, size, since = self._queue.popleft()
            self.queued_bytes -= size
            if not (fresh := aged(frame, context.now.steady - since, context.counters)):
                continue
            if self._must_split(fresh, size):
                fresh, size = self._split(fresh, size, since)
            if not is_free:
                self._share_bytes -= size
            self._transmit(fresh, size)
        if self.queued_bytes <= context.limits.max_queue_size:
            self._release()

    def on_checkpoint(self, position: int) -> None:
        if self._window:
            self._window.path.opposed_at = self._context.now.steady
        self._owed = position
        self._answer_checkpoint()

    def on_events(self, size: int) -> None:
        """Check that a sender whom we hold back does stop."""
        if self._holders:
            self._received_while_held += size
            if self._received_while_held > 2 * WINDOW_SIZE + 3 * EVENT_SIZE_CEILING:
                raise ProtocolError("events kept coming past the window: wait for Taken")

    def challenge(self) -> Callable[[], bool]:
        """Returns a test of whether the other side has answered since now, and so is alive."""
        position = self._sent_bytes = self._sent_bytes + 1
        self._send_checkpoint()
        return lambda: self._taken_bytes >= position

    def hand_over(self) -> Iterator[None]:
        """Yields until the other side has taken all that is now queued, or has gone."""
        end = self._sent_bytes + self.queued_bytes
        while self._queue and self._sent_bytes < end:
            yield
        is_answered = self.challenge()
        while not (is_answered() or self._road.closed):
            yield

    def clear(self) -> None:
        self._queue.clear()
        self.queued_bytes = 0
        self._release()

    def _may_transmit(self) -> bool:
        is_open = self._sent_bytes - self._taken_bytes < self._window_size
        return is_open and not self._road.must_yield(self.priority)

    def _has_share(self) -> bool:
        is_open = self._sent_bytes - self._taken_bytes < self._window_size
        return is_open and self._share_bytes > 0 and self._road.has_waited_longest(self)

    def _must_split(self, frame: Frame, size: int) -> bool:
        is_too_large = self._window_size < min(size, WINDOW_SIZE)
        return is_too_large and self._road.takes_fragments and not isinstance(frame, Fragment)

    def _split(self, frame: Frame, size: int, since: float) -> tuple[Frame, int]:
        """Returns its first fragment, and queues the rest. Together they count as it did."""
        data = wire.encode(frame)
        starts = range(0, len(data), self._window_size // 4)
        for start in reversed(starts[1:]):
            fragment = Fragment(data[start : start + starts.step], False, self.priority)
            share = size // (start // starts.step + 1)
            self._queue.appendleft((fragment, share, since))
            self.queued_bytes += share
            size -= share
        return Fragment(data[: starts.step], True, self.priority), size

    def _transmit(self, frame: Frame, size: int) -> None:
        self._road.send(frame)
        self._sent_bytes += size
        self._mark()

    def _mark(self) -> None:
        if self._sent_bytes - self._last_checkpoint >= self._window_size // 4:
            self._send_checkpoint()

    def _send_checkpoint(self) -> None:
        position = self._last_checkpoint = self._sent_bytes
        self._road.send(Checkpoint(position, self.priority))
        if self._window:
            unanswered = position - self._taken_bytes
            self._window.on_checkpoint(position, unanswered, self._context.now.steady)

    def _watch(self) -> None:
        if self._watching:
            return
        self._watching = True
        context, taken_before, window_before = self._context, self._taken_bytes, self._window_size

        def judge() -> None:
            self._watching = False
            # A long link takes some round trips to show what it can move.
            is_opening = self._window_size >= 2 * window_before
            if self._holding and (is_opening or self._taken_bytes - taken_before >= WINDOW_SIZE):
                self._watch()
            elif self._holding:
                self._stalled_at = context.now.steady
                self._road.on_stall(self.priority)
                self._release()

        on_probation = context.now.steady - self._stalled_at < _PROBATION_SECONDS
        context.after(0 if on_probation else context.limits.stall_timeout, judge)

    def _release(self) -> None:
        for source in self._holding:
            source._holders -= 1
            source._answer_checkpoint()
        self._holding.clear()

    def _answer_checkpoint(self) -> None:
        if self._holders:
            return
        self._received_while_held = 0
        if self._owed is not None:
            clock = self._context.hybrid_time() if self.tells_time else 0
            self._road.send(Ack(self._owed, self.priority, clock))
            self._owed = None
