"""One connection's outgoing side, and the backpressure between connections.

- Control frames go out at once. Events wait in a queue while a window of them is unanswered, so a
  heartbeat or a routing change is never behind more than that window.
- A queue over its limit holds back whoever adds to it, by keeping their `Taken` from them. Each
  then stops within one window, which bounds the queue.
- Sockets are always read, and events never turn back, so holding cannot deadlock.
"""

from collections import deque

from contrada.errors import ProtocolError
from contrada.protocol.frames import Checkpoint, Frame, Taken
from contrada.protocol.limits import EVENT_SIZE_CEILING, WINDOW_SIZE
from contrada.router.core.effects import Effect, Send

_CHECKPOINT_SPACING = WINDOW_SIZE // 4
# What a frame occupies besides its events, so that a queue of tiny ones is bounded too.
_FRAME_OVERHEAD = 256


class Channel:
    def __init__(self, connection: int, effects: list[Effect], max_queue_size: int) -> None:
        self.connection = connection
        self.closed = False
        self.queued_bytes = 0
        self.taken_bytes = 0
        self._effects = effects
        self._max_queue_size = max_queue_size
        self._queue: deque[tuple[Frame, int]] = deque()
        self._sent_bytes = 0
        self._last_checkpoint = 0
        self._holding: dict[Channel, None] = {}
        self._holders = 0
        self._owed: int | None = None
        self._received_while_held = 0

    @property
    def congested(self) -> bool:
        return bool(self._holding)

    def send(self, frame: Frame) -> None:
        """Send a control frame, ahead of any events that wait."""
        if not self.closed:
            self._effects.append(Send(self.connection, frame))

    def enqueue(self, frame: Frame, size: int = 0, source: "Channel | None" = None) -> None:
        """Send a frame behind all that wait. If they are too many, hold `source` back."""
        if self.closed:
            return
        size += _FRAME_OVERHEAD
        if self._sent_bytes - self.taken_bytes < WINDOW_SIZE:
            self._transmit(frame, size)
            return
        self._queue.append((frame, size))
        self.queued_bytes += size
        if self.queued_bytes > self._max_queue_size and source and source not in self._holding:
            self._holding[source] = None
            source._holders += 1

    def on_taken(self, position: int) -> None:
        if not self.taken_bytes <= position <= self._last_checkpoint:
            raise ProtocolError(f"Taken names position {position}, which was not outstanding")
        self.taken_bytes = position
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

    def close(self) -> None:
        self.closed = True
        self._queue.clear()
        self.queued_bytes = 0
        self._release()

    def _transmit(self, frame: Frame, size: int) -> None:
        self._effects.append(Send(self.connection, frame))
        self._sent_bytes += size
        if self._sent_bytes - self._last_checkpoint >= _CHECKPOINT_SPACING:
            self._last_checkpoint = self._sent_bytes
            self.send(Checkpoint(self._sent_bytes))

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
