"""One connection's outgoing side, and the backpressure between connections.

- Control frames go out at once. Events wait in a queue while a window of them is unanswered, so a
  heartbeat or a routing change is never behind more than that window.
- A queue over its limit holds back whoever adds to it, by keeping their `Taken` from them. Each
  then stops within one window, which bounds the queue.
- Sockets are always read, and events never turn back, so holding cannot deadlock.
- Holding is for a reader that nearly keeps up. A queue that moves less than a window within the
  stall timeout lets go, and its reader is left to catch up from the logs.
"""

import math
from collections import deque
from collections.abc import Callable, Iterator

from contrada.errors import ProtocolError
from contrada.protocol.frames import Checkpoint, Frame, Taken
from contrada.protocol.limits import EVENT_SIZE_CEILING, WINDOW_SIZE
from contrada.router.core.context import Context
from contrada.router.core.effects import Send

_CHECKPOINT_SPACING = WINDOW_SIZE // 4
# What a frame occupies besides its events, so that a queue of tiny ones is bounded too.
_FRAME_OVERHEAD = 256
# For this long after a stall, a full queue is given no second chance to hold others back.
_PROBATION_SECONDS = 60.0


class Channel:
    def __init__(self, connection: int, context: Context) -> None:
        self.connection = connection
        self.closed = False
        self.queued_bytes = 0
        self.on_stall: Callable[[], None] = lambda: None
        """Must stop the live events that are added to this queue."""
        self._context = context
        self._effects = context.effects
        self._queue: deque[tuple[Frame, int]] = deque()
        self._sent_bytes = 0
        self._taken_bytes = 0
        self._last_checkpoint = 0
        # Holding others
        self._holding: dict[Channel, None] = {}
        self._watching = False
        self._stalled_at = -math.inf
        # Being held
        self._holders = 0
        self._owed: int | None = None
        self._received_while_held = 0

    @property
    def _max_queue_size(self) -> int:
        return self._context.limits.max_queue_size

    @property
    def queued_event_bytes(self) -> int:
        return self.queued_bytes - len(self._queue) * _FRAME_OVERHEAD

    @property
    def has_room(self) -> bool:
        return self.queued_bytes <= self._max_queue_size // 2

    def send(self, frame: Frame) -> None:
        """Send a control frame, ahead of any events that wait."""
        if not self.closed:
            self._effects.append(Send(self.connection, frame))

    def enqueue(self, frame: Frame, size: int = 0, source: "Channel | None" = None) -> None:
        """Send a frame behind all that wait. If they are too many, hold `source` back."""
        if self.closed:
            return
        size += _FRAME_OVERHEAD
        if self._sent_bytes - self._taken_bytes < WINDOW_SIZE and not self._queue:
            self._transmit(frame, size)
            return
        self._queue.append((frame, size))
        self.queued_bytes += size
        if self.queued_bytes > self._max_queue_size and source and source not in self._holding:
            self._holding[source] = None
            source._holders += 1
            self._watch()

    def on_taken(self, position: int) -> None:
        if not self._taken_bytes <= position <= self._last_checkpoint:
            raise ProtocolError(f"Taken names position {position}, which was not outstanding")
        self._taken_bytes = position
        while self._queue and self._sent_bytes - position < WINDOW_SIZE:
            frame, size = self._queue.popleft()
            self.queued_bytes -= size
            self._transmit(frame, size)
        if self.queued_bytes <= self._max_queue_size:
            self._release()

    def on_checkpoint(self, position: int) -> None:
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
        position = self._last_checkpoint = self._sent_bytes = self._sent_bytes + 1
        self.send(Checkpoint(position))
        return lambda: self._taken_bytes >= position

    def hand_over(self) -> Iterator[None]:
        """Yields until the other side has taken all that is now queued, or has gone."""
        end = self._sent_bytes + self.queued_bytes
        while self._queue and self._sent_bytes < end:
            yield
        is_answered = self.challenge()
        while not (is_answered() or self.closed):
            yield

    def clear(self) -> None:
        self._queue.clear()
        self.queued_bytes = 0
        self._release()

    def close(self) -> None:
        self.closed = True
        self.clear()

    def _transmit(self, frame: Frame, size: int) -> None:
        self._effects.append(Send(self.connection, frame))
        self._sent_bytes += size
        if self._sent_bytes - self._last_checkpoint >= _CHECKPOINT_SPACING:
            self._last_checkpoint = self._sent_bytes
            self.send(Checkpoint(self._sent_bytes))

    def _watch(self) -> None:
        if self._watching:
            return
        self._watching = True
        context, taken_before = self._context, self._taken_bytes

        def judge() -> None:
            self._watching = False
            if self._holding and self._taken_bytes - taken_before >= WINDOW_SIZE:
                self._watch()
            elif self._holding:
                self._stalled_at = context.now.steady
                self.on_stall()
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
            self.send(Taken(self._owed))
            self._owed = None
