"""Asking the whole cluster at once: a question spreads along the tree, and reports echo back.

Each broker reports, passes on the reports from beyond it, and says `Done` when each link that it
asked has said so or is down.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import partial
from itertools import count
from typing import Any, Protocol

from contrada.protocol.frames import Done, Frame, KeyVersion, Report, Survey
from contrada.router.core.context import Context
from contrada.router.core.overlay.link import TreeLink
from contrada.router.core.overlay.neighbours import Neighbours
from contrada.router.core.transport.connection import Connection

PATIENCE_SECONDS = 3.0
"""For a client that can tell who has not answered, and concludes nothing about them."""

Reply = Callable[[dict[str, Any]], None]
Facts = dict[str, Any] | Callable[[Reply], None]
"""What a broker reports. If that takes time, it is a function that calls its argument with it."""


class Asker(Protocol):
    """Where the answers go: a neighbour's connection, a client, or a `Poll`."""

    def send(self, frame: Frame) -> None: ...
    def enqueue(self, frame: Frame) -> None: ...


class Poll:
    """The asker of a survey that this broker makes itself."""

    def __init__(self, on_report: Callable[[Report], object], on_done: Callable[[], None]) -> None:
        self._on_report = on_report
        self._on_done = on_done

    def send(self, frame: Frame) -> None:
        if isinstance(frame, Report):
            self._on_report(frame)
        elif isinstance(frame, Done):
            self._on_done()

    enqueue = send


def joined(pieces: Iterable[Facts], finish: Callable[[dict[str, Any]], dict[str, Any]]) -> Facts:
    """What `finish` makes of them all, once the last is known."""

    def go_on(left: list[Facts], known: dict[str, Any], reply: Reply) -> None:
        if not left:
            reply(finish(known))
        elif callable(first := left[0]):
            first(lambda found: go_on(left[1:], known | found, reply))
        else:
            go_on(left[1:], known | first, reply)

    return partial(go_on, list(pieces), {})


@dataclass(slots=True)
class _Open:
    answer: Callable[[Frame], None]
    request: int
    awaited: set[Connection | None]
    """None stands for this broker's own report."""


class Surveys:
    def __init__(self, context: Context, neighbours: Neighbours) -> None:
        self._context = context
        self._neighbours = neighbours
        self._open: dict[int, _Open] = {}
        self._numbers = count()

    def answer(
        self,
        asker: Asker,
        survey: Survey,
        facts: Facts | None,
        *,
        versions: list[KeyVersion] | None = None,
        links: Iterable[TreeLink] | None = None,
        behind_events: bool = False,
        within_seconds: float | None = None,
    ) -> None:
        """Report any facts, and ask the rest of the tree, or only what lies beyond `links`.

        With `behind_events`, its frames keep their place among the events in each send queue.
        """
        answer = asker.enqueue if behind_events else asker.send
        links = self._neighbours.tree_links() if links is None else links
        onward = [link.connection for link in links if link.connection is not asker]
        self._open[number := next(self._numbers)] = _Open(answer, survey.request, {None, *onward})

        def reply(found: dict[str, Any] | None) -> None:
            if found is not None:
                self.on_report(Report(number, self._context.name, found, versions or []))
            self.on_done(None, number)

        facts(reply) if callable(facts) else reply(facts)
        for each in onward:
            (each.enqueue if behind_events else each.send)(replace(survey, request=number))
        if within_seconds and number in self._open:
            self._context.scheduler.after(within_seconds, lambda: self._end(number))

    def on_report(self, report: Report) -> None:
        """Pass it back toward the asker."""
        if survey := self._open.get(report.request):
            survey.answer(replace(report, request=survey.request))

    def on_done(self, source: Connection | None, number: int) -> None:
        """No more reports will come over `source` for this survey."""
        if survey := self._open.get(number):
            survey.awaited.discard(source)
            if not survey.awaited:
                self._end(number)

    def on_link_left(self, link: TreeLink) -> None:
        """No survey waits for it any more."""
        for number in list(self._open):
            self.on_done(link.connection, number)

    def _end(self, number: int) -> None:
        if survey := self._open.pop(number, None):
            survey.answer(Done(survey.request))
