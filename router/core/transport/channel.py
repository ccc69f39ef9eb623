"""One connection's outgoing side. Control frames go at once, and events by their priority's lane.

Each lane has a window of its own, so an urgent event gets through a broker that is holding the
others back. A lane sends little while a more urgent one has a queue.
"""

from collections.abc import Callable, Iterator

from contrada.protocol.frames import Frame, Taken
from contrada.protocol.priorities import HIGHEST_FIRST, NORMAL
from contrada.router.core.context import Context
from contrada.router.core.effects import Send
from contrada.router.core.transport.lane import Lane


class Channel:
    def __init__(self, connection: int, context: Context) -> None:
        self.connection = connection
        self.closed = False
        self.on_stall: Callable[[int], None] = lambda priority: None
        """Must stop the live events that are added to that lane."""
        self._context = context
        self._effects = context.effects
        # Most urgent first. Most connections only ever need one.
        self._lanes = {NORMAL: Lane(self, NORMAL, context)}

    @property
    def queued_bytes(self) -> int:
        return sum(lane.queued_bytes for lane in self._lanes.values())

    def lane(self, priority: int) -> Lane:
        if priority not in self._lanes:
            self._lanes[priority] = Lane(self, priority, self._context)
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

    def on_taken(self, taken: Taken) -> bool:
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
