"""How far a subscription has got, and what it may have missed."""

from dataclasses import dataclass

from contrada.protocol.frames import Position
from contrada.protocol.priorities import Priority
from contrada.protocol.spans import Spans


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
    their publisher `quenched` them; they were too `late` for their window of totals;
    retained values were `evicted`; a peer's event was `oversized`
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
