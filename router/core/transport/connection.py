"""One connection. Control frames go at once, and events through their priority's send queue.

Each send queue has a window of its own, so an urgent event gets through a broker that is holding
the others back. A queue sends little while a more urgent one has frames waiting.
"""

from collections.abc import Callable, Iterable, Iterator
from typing import Literal

from contrada.errors import ProtocolError
from contrada.protocol.compression import CONTEXTS_OF_CLIENT, CONTEXTS_OF_LINK, Compressor
from contrada.protocol.fragments import Joiner
from contrada.protocol.frames import Ack, Echo, Fragment, Frame, Heartbeat
from contrada.protocol.priorities import HIGHEST_FIRST, NORMAL, priority_of
from contrada.protocol.window import Path
from contrada.router.core.context import Context
from contrada.router.core.effects import Send
from contrada.router.core.scheduler import Backlog
from contrada.router.core.transport.ageing import older
from contrada.router.core.transport.send_queue import ByteTotals, SendQueue


class Connection:
    def __init__(self, context: Context, number: int, address: str, dialled: str | None) -> None:
        self.number = number
        self.address = address
        self.protocol = "native"
        self.dialled = dialled
        """The neighbour that we dialled. None if the other side came to us."""
        self.role: Literal["client", "link"] | None = None
        """None until the handshake is over."""
        self.name = ""
        """A client's, for the log."""
        self.certified: str | None = None
        """The name in its certificate."""
        self.lack_of_room: str | None = None
        self.has_reserved_room = False
        """Links and peers get in however many clients there are."""
        self.closed = False
        self.silent_beats = 0
        self.backlog = Backlog(context.scheduler)
        self._context = context
        self._effects = context.effects
        self.byte_totals: ByteTotals | None = None
        """Only a link's bytes are counted."""
        # Only a link has these, and a client that has sent `Pace`.
        self.compressor: Compressor | None = None
        self._path: Path | None = None
        self._joiner: Joiner | None = None
        # Most urgent first. Most connections only ever need one.
        self._queues = {NORMAL: SendQueue(context, self, NORMAL)}

    @property
    def is_own(self) -> bool:
        """Whether the broker has made it for its own work, and not for a caller."""
        return not self.protocol

    @property
    def queued_bytes(self) -> int:
        return sum(queue.queued_bytes for queue in self._queues.values())

    def become_link(self, compress: bool, totals: ByteTotals) -> None:
        """From now on, its windows follow the rate of the network."""
        self.role, self.silent_beats, self.has_reserved_room = "link", 0, True
        self.byte_totals, self._joiner = totals, Joiner(CONTEXTS_OF_LINK)
        self._follow_rate(Compressor(CONTEXTS_OF_LINK) if compress else None)

    def on_pace(self, compress: bool) -> None:
        """A client asks for the same."""
        if self._path:
            raise ProtocolError("Pace may be sent only once")
        self._follow_rate(Compressor(CONTEXTS_OF_CLIENT) if compress else None)

    def accept_fragments(self, max_frame_size: int) -> None:
        """From a client. They may come right behind its `Pace`, before that has been handled."""
        self._joiner = Joiner(CONTEXTS_OF_CLIENT, max_frame_size)

    def on_echo(self, echo: Echo) -> None:
        """Send it straight back. It also shows that events are coming the other way."""
        if self._path:
            self._path.opposed_at = self._context.now.steady
        self.send(echo)

    def _follow_rate(self, compressor: Compressor | None) -> None:
        self.compressor, self._path = compressor, Path()
        for queue in self._queues.values():
            queue.follow_rate(self._path)
        # To time a round trip while the connection is still empty.
        self.ping()

    def reassemble(self, arrived: Iterable[Frame]) -> Iterator[Frame]:
        """The frames that have arrived, with fragments joined."""
        now = self._context.now.steady
        for frame in arrived:
            if type(frame) is not Fragment or not self._joiner:
                yield frame
            elif whole := self._joiner.join(frame, now):
                yield older(whole, now - self._joiner.began_at[frame.priority])

    def queue(self, priority: int) -> SendQueue:
        """The send queue of a priority, which is made when it is first needed."""
        if priority not in self._queues:
            self._queues[priority] = SendQueue(self._context, self, priority)
            if self._path:
                self._queues[priority].follow_rate(self._path)
            self._queues = dict(sorted(self._queues.items(), reverse=True))
        return self._queues[priority]

    def queue_for(self, stream: str) -> SendQueue:
        """The send queue for a stream's events, and for what must keep its place among them."""
        return self.queue(priority_of(stream))

    def send(self, frame: Frame) -> None:
        """Send a control frame, ahead of any events that wait."""
        if not self.closed:
            self._effects.append(Send(self.number, frame))

    def send_heartbeat(self) -> None:
        """Between brokers, it carries the hybrid logical clock."""
        self.send(Heartbeat(self._context.hybrid_time() if self.role == "link" else 0))

    def enqueue(self, frame: Frame) -> None:
        """Send a frame behind the events of every priority that wait."""
        waiting = [queue for queue in self._queues.values() if queue.queued_bytes]
        (waiting[-1] if waiting else self._queues[NORMAL]).enqueue(frame)

    def must_yield(self, priority: int) -> bool:
        """Whether more urgent frames are waiting."""
        queues = self._queues
        return len(queues) > 1 and any(queues[p].queued_bytes for p in queues if p > priority)

    def has_waited_longest(self, queue: SendQueue) -> bool:
        """Whether its first frame is older than any that is more urgent."""
        urgent = (each for each in self._queues.values() if each.priority > queue.priority)
        return all(queue.waiting_since < each.waiting_since for each in urgent)

    def on_ack(self, ack: Ack) -> bool:
        """Send what the window now allows. True if that made room where there was none."""
        size = self.queue(ack.priority).on_ack(ack.position)
        full = [queue for queue in self._queues.values() if not queue.has_room]
        for queue in self._queues.values():
            if queue.priority < ack.priority:
                queue.on_overtaken(size)
            queue.transmit_waiting()
        return any(queue.has_room for queue in full)

    def ping(self) -> Callable[[], bool]:
        """Returns a test of whether the other side has answered since now, and so is alive."""
        return self._queues[NORMAL].ping()

    def flush(self) -> Iterator[None]:
        """Yields until the other side has acknowledged all that is now queued, or has gone."""
        # A queue may be added while this waits.
        for priority in HIGHEST_FIRST:
            if queue := self._queues.get(priority):
                yield from queue.flush()

    def clear(self) -> None:
        """Throw away the frames that wait."""
        for queue in self._queues.values():
            queue.clear()
