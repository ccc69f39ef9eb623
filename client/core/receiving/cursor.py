"""How far a subscription has got, and which events it has seen.

A publisher that fails over sends its unacknowledged events again, so two origins may log the same
one, and the first may come back later with earlier ones. Within one attempt its events come in
order and with no hole, so the first and last number seen stand for all between. An event is a
duplicate if it lies in such a *span* of another attempt. A single highest number would lose the
earlier ones, and a set of numbers would grow with every event that the filter skips.
"""

from dataclasses import dataclass

from contrada.protocol.frames import Position, Stamp
from contrada.protocol.priorities import Priority

MAX_SPANS = 2048
CLOSED = -1
"""The attempt of a span that grows no more, and that holds against every attempt."""


@dataclass(frozen=True, slots=True)
class Gap:
    """Events of one origin that a subscription may have missed."""

    origin: str
    """As `cluster/broker`."""
    start: int
    """The first, by the origin's count of all its events, matching or not."""
    end: int | None
    """One past the last. None if nobody can know."""
    reason: str
    """`expired` from the log; the origin `restarted` without its log; it is `gone` for good;
    their publisher `quenched` them; retained values were `evicted`; a peer's event was `oversized`
    for this cluster; or its filters had `lapsed` at a peer, or had not yet reached it, and the
    origin is `cluster/*`."""
    priority: Priority = "normal"
    """Each has its own count."""


def describe_gap(gap: Gap) -> str:
    if gap.reason == "evicted":
        return f"{gap.origin} has dropped retained values for want of room"
    what = f"events from {gap.start} on"
    if gap.end is not None:
        is_one = gap.end == gap.start + 1
        what = f"event {gap.start}" if is_one else f"events {gap.start} to {gap.end - 1}"
    return f"{what} of {gap.origin} may have been missed ({gap.reason})"


class Spans:
    __slots__ = ("_count", "by_publisher")

    def __init__(self, by_publisher: dict[str, list[list[int]]] | None = None) -> None:
        self.by_publisher = by_publisher or {}
        """Lists of [attempt, first, last], for the publisher least recently heard first."""
        self._count = sum(map(len, self.by_publisher.values()))

    def of_other_attempts(self, stamp: Stamp) -> list[range]:
        spans = self.by_publisher.get(stamp.publisher, ())
        return [
            range(first, last + 1) for attempt, first, last in spans if attempt != stamp.attempt
        ]

    def extend(self, stamp: Stamp, first: int, last: int) -> None:
        spans = self.by_publisher[stamp.publisher] = self.by_publisher.pop(stamp.publisher, [])
        for span in reversed(spans):
            if span[0] == stamp.attempt:
                span[2] = last
                return
        spans.append([stamp.attempt, first, last])
        self._count += 1
        if self._count > MAX_SPANS:
            publisher, oldest = next(iter(self.by_publisher.items()))
            del oldest[0]
            self._count -= 1
            if not oldest:
                del self.by_publisher[publisher]

    def split(self) -> None:
        """After a gap, the events between the last seen and the next were not all seen."""
        for spans in self.by_publisher.values():
            for span in spans:
                span[0] = CLOSED


class Cursor:
    __slots__ = ("positions", "spans")

    def __init__(self, positions: dict[str, Position], spans: Spans) -> None:
        self.positions = positions
        self.spans = spans

    def copy(self) -> "Cursor":
        spans = {name: [list(s) for s in each] for name, each in self.spans.by_publisher.items()}
        return Cursor(dict(self.positions), Spans(spans))


@dataclass(frozen=True, slots=True)
class Start:
    """When a subscription began. Origins that its cursor does not name are read from then."""

    steady: float
    since_microseconds: int | None = None
    """If given, it counts instead, by each origin's own clock."""
    clocks: list[tuple[str, int]] | None = None
    """What the origins that could be asked had on their clocks. No step makes these too late."""
