"""Which broker dispatches for a group, and how far the group is done.

A *group* is a queue that no file declares: it is there while it has members. Each broker with some
has a *seat*, and one of those is the group's *home*, which runs the dispatcher. Seats tell each
other their roles and their progress by a survey. `contrada/gateways/queues/groups.py` acts on that.

Every progress is true, so the worst that a stale one can do is to make events come again.
"""

from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from contrada.protocol import cbor
from contrada.protocol.bounds import Name
from contrada.protocol.frames import Report, Survey
from contrada.protocol.layouts import unpacked
from contrada.router.core.overlay.link import TreeLink
from contrada.router.core.overlay.surveys import PATIENCE_SECONDS, Poll
from contrada.router.core.parts import Parts

SEATS = "seats"
"""The topic of the survey."""

GONE, FOLLOWING, CLAIMING, HOME = range(4)


class Progress(NamedTuple):
    born: int = 0
    """When the group began, by the hybrid clock."""
    finished: int = 0
    serial: int = 0
    author: Name = ""
    cursor: bytes = b""

    @property
    def rank(self) -> tuple[bool, int, int, int, str]:
        """If a group began twice, in parts of a split cluster, only the earlier has every event."""
        return bool(self.cursor), -self.born, self.finished, self.serial, self.author


class _Notice(NamedTuple):
    queue: Name
    broker: Name
    role: int
    progress: Progress
    to: list[Name]
    """The brokers that it is for. Empty for all."""


@dataclass(eq=False, slots=True)
class Seat:
    queue: str
    progress: Progress
    on_news: Callable[[], None]
    """It is called amid the router's work, and so must only take note."""
    role: int = FOLLOWING
    has_members: bool = True
    others: dict[str, int] = field(default_factory=dict)
    """The role of each other broker that has a seat."""
    unheard: set[str] = field(default_factory=set)
    """Those of them that have said nothing since it last asked."""
    is_stale: bool = True
    """Whether every broker must be asked again."""
    dispatcher: int | None = None
    """The number of its connection."""

    @property
    def is_needed(self) -> bool:
        return self.has_members or (self.role == HOME and bool(self.others))

    def rivals(self, role: int) -> list[str]:
        return sorted(name for name, theirs in self.others.items() if theirs == role)


class Seats:
    def __init__(self, parts: Parts) -> None:
        self.by_queue: dict[str, Seat] = {}
        self.reach_changed_at = parts.context.now.steady
        self._parts, self._name = parts, parts.context.name
        self._reach = {self._name}

    def home_of(self, seat: Seat) -> str:
        """Empty while it has none."""
        return self._name if seat.role == HOME else next(iter(seat.rivals(HOME)), "")

    def tell(self, seat: Seat, to: Collection[str], then: Callable[[set[str]], None]) -> None:
        """Tell some brokers, or with none all, and hear them. `then` gets those that answered."""
        answered, seat.unheard = {self._name}, set(to or seat.others)

        def on_report(report: Report) -> None:
            answered.add(report.broker)
            if notice := report.facts.get("seat"):
                _hear(seat, unpacked(_Notice, notice))

        def on_done() -> None:
            late = self._reach - answered
            for name in seat.unheard - late:
                seat.others.pop(name, None)
            seat.is_stale |= bool(late.intersection(to) if to else late)
            seat.on_news()
            then(answered)

        notice = _Notice(seat.queue, self._name, seat.role, seat.progress, sorted(to))
        self._parts.surveys.answer(
            Poll(on_report, on_done),
            Survey(0, SEATS, 0, arguments=[cbor.encode(notice)]),
            None,
            links=self._links_toward(to),
            within_seconds=PATIENCE_SECONDS,
        )

    def on_survey(self, link: TreeLink, survey: Survey) -> bool:
        if survey.topic != SEATS:
            return False
        notice = unpacked(_Notice, next(iter(survey.arguments), None))
        facts: dict[str, Any] = {}
        if (seat := self.by_queue.get(notice.queue)) and seat.is_needed:
            _hear(seat, notice)
            news = seat.progress if seat.progress.rank > notice.progress.rank else Progress()
            facts["seat"] = cbor.encode(_Notice(seat.queue, self._name, seat.role, news, []))
        links = self._links_toward(notice.to)
        self._parts.surveys.answer(link.connection, survey, facts, links=links)
        return True

    def on_tree_changed(self) -> None:
        if (reach := set(self._parts.membership.tree.members)) != self._reach:
            self._reach, self.reach_changed_at = reach, self._parts.context.now.steady
            for seat in self.by_queue.values():
                seat.is_stale = True
                seat.on_news()

    def _links_toward(self, brokers: Collection[str]) -> Iterable[TreeLink] | None:
        links = filter(None, map(self._parts.neighbours.next_hop, brokers))
        return {link.neighbour: link for link in links}.values() if brokers else None


def _hear(seat: Seat, notice: _Notice) -> None:
    seat.unheard.discard(notice.broker)
    seat.others[notice.broker] = notice.role
    if notice.role == GONE:
        del seat.others[notice.broker]
    if notice.progress.rank > seat.progress.rank:
        seat.progress = notice.progress
    seat.on_news()
