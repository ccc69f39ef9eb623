"""What one connection carries. Control frames go at once, and events by their priority's lane.

Each lane has a window of its own, so an urgent event gets through a broker that is holding the
others back. A lane sends little while a more urgent one has a queue.
"""

from collections.abc import Callable, Iterable, Iterator

from contrada.protocol.frames import Ack, Fragment, Frame
from contrada.protocol.priorities import HIGHEST_FIRST, NORMAL
from contrada.protocol.wire import Fragments
from contrada.router.core.context import Context
from contrada.router.core.effects import Send
from contrada.router.core.transport.ageing import older
from contrada.router.core.transport.lane import Lane
from contrada.router.core.transport.window import Path


class Channel:
    def __init__(self, connection: int, context: Context) -> None:
        self.connection = connection
        self.closed = False
        self.takes_fragments = False
        self.on_stall: Callable[[int], None] = lambda priority: None
        """Must stop the live events that are added to that lane."""
        self._context = context
        # Only a link has these.
        self._path: Path | None = None
        self._fragments: Fragments | None = None
        self._began_at: dict[int, float] = {}
        self._effects = context.effects
        # Most urgent first. Most connections only ever need one.
        self._lanes = {NORMAL: Lane(self, NORMAL, context)}

    @property
    def queued_bytes(self) -> int:
        return sum(lane.queued_bytes for lane in self._lanes.values())

    def become_link(self, takes_fragments: bool) -> None:
        self.takes_fragments, self._fragments = takes_fragments, Fragments()
        self._path = Path()
        self._lanes[NORMAL].follow_rate(self._path)
        # To time a round trip while the link is still empty.
        self.challenge()

    def whole_frames(self, arrived: Iterable[Frame]) -> Iterator[Frame]:
        now = self._context.now.steady
        for frame in arrived:
            if type(frame) is not Fragment or not self._fragments:
                yield frame
                continue
            if frame.first:
                self._began_at[frame.priority] = now
            if whole := self._fragments.join(frame):
                # Its sender aged it only up to the first.
                yield older(whole, now - self._began_at[frame.priority])

    def lane(self, priority: int) -> Lane:
        if priority not in self._lanes:
            self._lanes[priority] = Lane(self, priority, self._context)
            if self._path:
                self._lanes[priority].follow_rate(self._path)
            self._lanes = dict(sorted(self._lanes.items(), reverse=True))
        return self._lanes[priority]

    def send(self, frame: Frame) -> None:
        """Send a control frame, ahead of any events that wait."""
        if not self.closed:
            self._effects.append(Send(self.connection, frame))

    def enqueue(self, frame: Frame) -> None:
        """Send a frame behind the events of every priority that wait."""
        waiting = [lane for lane in self._lanes.values() if lane.queued_bytes]
        (waiting[-1] if waiting else self._lanes[NORMAL]).enqueue(frame)

    def must_yield(self, priority: int) -> bool:
        lanes = self._lanes
        return len(lanes) > 1 and any(lanes[p].queued_bytes for p in lanes if p > priority)

    def has_waited_longest(self, lane: Lane) -> bool:
        urgent = (each for each in self._lanes.values() if each.priority > lane.priority)
        return all(lane.waiting_since < each.waiting_since for each in urgent)

    def on_taken(self, taken: Ack) -> bool:
        """Whether that has made room where there was none."""
        size = self.lane(taken.priority).on_taken(taken.position)
        full = [lane for lane in self._lanes.values() if not lane.has_room]
        for lane in self._lanes.values():
            if lane.priority < taken.priority:
                lane.on_overtaken(size)
            lane.move_on()
        return any(lane.has_room for lane in full)

    def challenge(self) -> Callable[[], bool]:
        return self._lanes[NORMAL].challenge()

    def hand_over(self) -> Iterator[None]:
        # A lane may be added while this waits.
        for priority in HIGHEST_FIRST:
            if lane := self._lanes.get(priority):
                yield from lane.hand_over()

    def clear(self) -> None:
        for lane in self._lanes.values():
            lane.clear()

    def close(self) -> None:
        self.closed = True
        self.clear()
