"""Telling the broker where subscriptions stand, so that it can measure their lag.

The broker asks when it wants to know. A program that is stuck cannot answer then, so the first few
subscriptions are also reported as they open, and with each heartbeat if they have moved.
"""

from collections.abc import Callable, Iterable, Mapping
from itertools import chain, islice

from contrada.client.core.receiving.inbox import Inbox
from contrada.protocol.frames import Frame, Held, Locate, Place, Position, Reached

_MAX_UNASKED = 16
# In all the places of one frame.
_MAX_POSITIONS_UNASKED, _MAX_POSITIONS = 256, 20_000


class Places:
    def __init__(self, inboxes: Mapping[int, Inbox]) -> None:
        self.prefix = ""
        """What the streams of the present cluster start with."""
        self.held_by: Callable[[Inbox], Iterable[Held]] = Inbox.held
        """A reader that has a store of its own adds what is in that."""
        self.is_due = False
        self._inboxes = inboxes
        self._told: list[Place] = []

    def on_opened(self, inbox: Inbox) -> None:
        self.is_due = self.is_due or inbox in islice(self._inboxes.values(), _MAX_UNASKED)

    def lose(self) -> None:
        self.is_due, self._told = False, []

    def take_frames(self) -> list[Frame]:
        places = self._of(islice(self._inboxes.values(), _MAX_UNASKED), _MAX_POSITIONS_UNASKED)
        self.is_due, told, self._told = False, self._told, places
        return [] if places == told else [Reached(0, places)]

    def answer(self, locate: Locate) -> Reached:
        """Durable subscriptions come first, and then those that have something unread."""
        inboxes = self._inboxes.values()
        ranked = chain(
            (each for each in inboxes if each.tracker),
            (each for each in inboxes if not each.tracker and each.ready),
            (each for each in inboxes if not (each.tracker or each.ready)),
        )
        self._told = self._of(islice(ranked, locate.limit), _MAX_POSITIONS)
        return Reached(locate.request, self._told)

    def _of(self, inboxes: Iterable[Inbox], room: int) -> list[Place]:
        places = []
        for inbox in inboxes:
            cursor = on_wire(inbox.cursor.positions, self.prefix)
            places.append(Place(inbox.number, cursor, self._summed(self.held_by(inbox))))
            if (room := room - len(cursor)) < 0:
                break
        return places

    def _summed(self, pieces: Iterable[Held]) -> list[Held]:
        sums: dict[str, tuple[int, int]] = {}
        for stream, events, time in pieces:
            before, oldest = sums.get(stream, (0, 0))
            sums[stream] = before + events, min(oldest or time, time or oldest)
        return [Held(stream.removeprefix(self.prefix), *sum) for stream, sum in sums.items()]


def on_wire(positions: Mapping[str, Position], prefix: str) -> list[tuple[str, int, int]]:
    """A cursor, for a broker of the cluster whose streams have this prefix."""
    return [
        (stream.removeprefix(prefix), epoch, sequence)
        for stream, (epoch, sequence) in positions.items()
        if stream.startswith(prefix)
    ]
