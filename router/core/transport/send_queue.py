"""One priority's events on one connection, and the backpressure between connections.

- Events wait in a queue while a window of them is unanswered, so a heartbeat, a routing change or a
  more urgent event is never behind more than that window. On a link, and to a client that asks,
  a second window follows the rate. A frame that is large for that, or compressed, goes in
  fragments. Positions count bytes before compression, so they bound the receiver's memory.
- A queue over its limit holds back whoever adds to it, by keeping their `Ack` from them. Each
  then stops within one window, which bounds the queue.
- A queue that must yield still has a small share, so that what waits behind it is never held up for
  good. It uses that share only for frames that have waited longer than any more urgent one.
- Sockets are always read, and events never turn back, so holding cannot deadlock.
- Holding is for a reader that nearly keeps up. A queue that moves less than a full window within
  the stall timeout lets go, and its reader is left to catch up from the logs.
"""

import math
from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Protocol

from contrada.errors import ProtocolError
from contrada.protocol.compression import Compressor
from contrada.protocol.fragments import FRAGMENT_OVERHEAD, Splitter
from contrada.protocol.frames import Ack, Checkpoint, Deliver, Events, Frame, Page
from contrada.protocol.limits import EVENT_SIZE_CEILING, WINDOW_SIZE
from contrada.protocol.window import Path, Sizes, Window
from contrada.router.core.context import Context
from contrada.router.core.scheduler import Signal
from contrada.router.core.transport.ageing import aged, older

# What a frame occupies besides its events, so that a queue of tiny ones is bounded too.
_FRAME_OVERHEAD = 256
# For this long after a stall, a full queue is given no second chance to hold others back.
_PROBATION_SECONDS = 60.0
_SHARE_WHILE_YIELDING = 1 / 16


@dataclass(slots=True)
class ByteTotals:
    """What a link has carried one way, and what it was spared."""

    sent: int = 0
    """The driver counts these, as only it encodes the frames."""
    spared_by_filters: int = 0
    spared_by_conflation: int = 0
    spared_by_compression: int = 0


class Shared(Protocol):
    """What the send queues of a connection share."""

    number: int
    closed: bool
    compressor: Compressor | None
    byte_totals: ByteTotals | None

    def send(self, frame: Frame) -> None: ...
    def must_yield(self, priority: int) -> bool: ...
    def has_waited_longest(self, queue: "SendQueue") -> bool: ...


@dataclass(slots=True)
class Stalled(Signal):
    """A send queue holds nobody back any more, so its live events must stop."""

    connection: int
    priority: int


class SendQueue:
    def __init__(self, context: Context, connection: Shared, priority: int) -> None:
        self.priority = priority
        self.queued_bytes = 0
        self.tells_time = False
        """Whether its acknowledgements carry the hybrid clock."""
        self._connection = connection
        self._context = context
        self._frames: deque[tuple[Frame | Splitter, int, float]] = deque()
        self._sent_bytes = 0
        self._acked_bytes = 0
        self._last_checkpoint = 0
        self._share_bytes = 0.0
        self._window: Window | None = None
        self._max_window_size = context.tuning.window_size
        # Holding others
        self._holding: dict[SendQueue, None] = {}
        self._has_stall_timer = False
        self._stalled_at = -math.inf
        # Being held
        self._holders = 0
        self._unanswered_checkpoint: int | None = None
        self._received_while_held = 0

    @property
    def queued_event_bytes(self) -> int:
        return self.queued_bytes - len(self._frames) * _FRAME_OVERHEAD

    @property
    def waiting_since(self) -> float:
        """When the oldest frame in the queue came."""
        return self._frames[0][2] if self._frames else math.inf

    @property
    def has_room(self) -> bool:
        """Whether it is empty enough to be given a page."""
        return self.queued_bytes <= self._context.limits.max_queue_size // 2

    def follow_rate(self, path: Path) -> None:
        """Keep no more on the wire than the connection moves in a moment."""
        tuning = self._context.tuning
        sizes = Sizes(tuning.first_window_size, tuning.least_window_size, tuning.window_size)
        self._window = Window(path, sizes)

    def enqueue(
        self,
        frame: Frame,
        size: int = 0,
        source: "SendQueue | None" = None,
        since: float | None = None,
    ) -> None:
        """Send a frame behind all that wait. If they are too many, hold `source` back.

        `since` is when its events were last aged, if they may have been matched in slices.
        """
        if self._connection.closed:
            return
        if since is not None and since < self._context.now.steady:
            frame = older(frame, self._context.now.steady - since)
        size += _FRAME_OVERHEAD
        if self._window:
            self._window.restart_if_idle(self._context.now.steady)
        goes_now = not self._frames and self._may_transmit()
        if goes_now and not (self._window and self._must_split(frame, size)):
            self._transmit(frame, size, size)
            return
        self._frames.append((frame, size, self._context.now.steady))
        self.queued_bytes += size
        if goes_now:
            self.transmit_waiting()
        is_full = self.queued_bytes > self._context.limits.max_queue_size
        if is_full and source and source not in self._holding:
            self._holding[source] = None
            source._holders += 1
            self._start_stall_timer()

    def on_ack(self, position: int) -> int:
        """Move the window on. Returns by how many bytes."""
        if not self._acked_bytes <= position <= self._last_checkpoint:
            raise ProtocolError(f"Taken names position {position}, which was not outstanding")
        before, self._acked_bytes = self._acked_bytes, position
        if self._window:
            self._window.on_ack(position, self._context.now.steady)
            # It may have shrunk below what was sent since the last checkpoint.
            self._checkpoint_if_due()
        return position - before

    def on_overtaken(self, size: int) -> None:
        """A more urgent queue has moved so many bytes, which earns this one its share."""
        share = self._share_bytes + size * _SHARE_WHILE_YIELDING if self._frames else 0
        self._share_bytes = min(share, self._max_window_size // 4)

    def transmit_waiting(self) -> None:
        """Send what the window allows, and release those held back once there is room."""
        context = self._context
        while self._frames and ((is_free := self._may_transmit()) or self._has_share()):
            frame, size, since = self._frames.popleft()
            self.queued_bytes -= size
            if not isinstance(frame, Splitter):
                if not (fresh := aged(frame, context.now.steady - since, context.counters)):
                    continue
                frame = fresh
                if self._must_split(frame, size):
                    frame = Splitter(frame, self.priority, self._connection.compressor)
            if isinstance(frame, Splitter):
                size = self._transmit_fragment(frame, size, since)
            else:
                self._transmit(frame, size, size)
            if not is_free:
                self._share_bytes -= size
        if self.queued_bytes <= context.limits.max_queue_size:
            self._release()

    def on_checkpoint(self, position: int) -> None:
        """Acknowledge what the other side has sent, as soon as nobody holds it back."""
        if self._window:
            self._window.path.opposed_at = self._context.now.steady
        self._unanswered_checkpoint = position
        self._answer_checkpoint()

    def on_events(self, size: int) -> None:
        """Check that a sender whom we hold back does stop."""
        if self._holders:
            self._received_while_held += size
            if self._received_while_held > 2 * WINDOW_SIZE + 3 * EVENT_SIZE_CEILING:
                raise ProtocolError("events kept coming past the window: wait for Taken")

    def ping(self) -> Callable[[], bool]:
        """Returns a test of whether the other side has answered since now, and so is alive."""
        position = self._sent_bytes = self._sent_bytes + 1
        self._send_checkpoint()
        return lambda: self._acked_bytes >= position

    def flush(self) -> Iterator[None]:
        """Yields until the other side has acknowledged all that is now queued, or has gone."""
        end = self._sent_bytes + self.queued_bytes
        while self._frames and self._sent_bytes < end:
            yield
        is_answered = self.ping()
        while not (is_answered() or self._connection.closed):
            yield

    def clear(self) -> None:
        """Throw away the frames that wait."""
        self._frames.clear()
        self.queued_bytes = 0
        self._release()

    @property
    def _window_size(self) -> int:
        return self._window.size if self._window else self._max_window_size

    def _is_open(self) -> bool:
        is_open = self._sent_bytes - self._acked_bytes < self._max_window_size
        return is_open and (not self._window or self._window.is_open)

    def _may_transmit(self) -> bool:
        return self._is_open() and not self._connection.must_yield(self.priority)

    def _has_share(self) -> bool:
        has_share = self._share_bytes > 0 and self._is_open()
        return has_share and self._connection.has_waited_longest(self)

    def _must_split(self, frame: Frame, size: int) -> bool:
        if self._connection.compressor and isinstance(frame, Events | Deliver | Page):
            return True
        return bool(self._window and self._window.must_split(size - _FRAME_OVERHEAD))

    def _transmit_fragment(self, splitter: Splitter, size: int, since: float) -> int:
        """Queue the rest again. Returns the fragment's share of what the frame counts for."""
        assert self._window
        before = splitter.bytes_left
        fragment = splitter.take(self._window)
        rest = size * splitter.bytes_left // before
        if splitter.bytes_left:
            # It must count for something, or the queue would pass for empty.
            self._frames.appendleft((splitter, rest := max(1, rest), since))
            self.queued_bytes += rest
        on_wire = len(fragment.data) + FRAGMENT_OVERHEAD
        if fragment.context and (totals := self._connection.byte_totals):
            totals.spared_by_compression += max(0, before - splitter.bytes_left - on_wire)
        self._transmit(fragment, share := max(1, size - rest), on_wire)
        return share

    def _transmit(self, frame: Frame, size: int, size_on_wire: int) -> None:
        self._connection.send(frame)
        self._sent_bytes += size
        if self._window:
            self._window.on_sent(size_on_wire)
        self._checkpoint_if_due()

    def _checkpoint_if_due(self) -> None:
        is_due = self._sent_bytes - self._last_checkpoint >= self._max_window_size // 4
        if is_due or (self._window and self._window.needs_checkpoint):
            self._send_checkpoint()

    def _send_checkpoint(self) -> None:
        position = self._last_checkpoint = self._sent_bytes
        self._connection.send(Checkpoint(position, self.priority))
        if self._window:
            self._window.on_checkpoint(position, self._context.now.steady)

    def _start_stall_timer(self) -> None:
        if self._has_stall_timer:
            return
        self._has_stall_timer = True
        context, acked_before, window_before = self._context, self._acked_bytes, self._window_size

        def check() -> None:
            self._has_stall_timer = False
            # A long link takes some round trips to show what it can move.
            is_opening = self._window_size >= 2 * window_before
            has_moved = self._acked_bytes - acked_before >= self._max_window_size
            if self._holding and (is_opening or has_moved):
                self._start_stall_timer()
            elif self._holding:
                self._stalled_at = context.now.steady
                context.emit(Stalled(self._connection.number, self.priority))
                self._release()

        on_probation = context.now.steady - self._stalled_at < _PROBATION_SECONDS
        context.scheduler.after(0 if on_probation else context.limits.stall_timeout, check)

    def _release(self) -> None:
        for source in self._holding:
            source._holders -= 1
            source._answer_checkpoint()
        self._holding.clear()

    def _answer_checkpoint(self) -> None:
        if self._holders:
            return
        self._received_while_held = 0
        if self._unanswered_checkpoint is not None:
            clock = self._context.hybrid_time() if self.tells_time else 0
            self._connection.send(Ack(self._unanswered_checkpoint, self.priority, clock))
            self._unanswered_checkpoint = None
