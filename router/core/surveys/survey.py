"""Asking the whole cluster at once: a question spreads along the tree, and reports echo back."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from itertools import count
from typing import Any, Protocol

from contrada.protocol.frames import (
    LISTENERS,
    STATUS,
    WATERMARK,
    Done,
    Frame,
    KeyVersion,
    Report,
    Survey,
)
from contrada.router.core.context import Context
from contrada.router.core.transport.channel import Channel

DRAIN = "drain"
"""Its frames, and those of `WATERMARK`, wait behind the events in each queue. Others go ahead."""

# Whoever asks these can tell who has not answered, and concludes nothing about them. The others
# wait until each link has answered or is down.
_PATIENCE_SECONDS = {STATUS: 3.0, LISTENERS: 3.0}


class Asker(Protocol):
    def send(self, frame: Frame) -> None: ...
    def enqueue(self, frame: Frame) -> None: ...


class Poll:
    """Stands where a client would, as the asker of a survey that this broker makes itself."""

    def __init__(self, on_report: Callable[[Report], object], on_done: Callable[[], None]) -> None:
        self._on_report = on_report
        self._on_done = on_done

    def send(self, frame: Frame) -> None:
        if isinstance(frame, Report):
            self._on_report(frame)
        elif isinstance(frame, Done):
            self._on_done()

    enqueue = send


@dataclass(slots=True)
class _Inquiry:
    answer: Callable[[Frame], None]
    request: int
    awaited: set[Asker]
    on_done: Callable[[], None] | None


class Surveys:
    def __init__(self, context: Context) -> None:
        self._context = context
        self._open: dict[int, _Inquiry] = {}
        self._numbers = count()

    def start(
        self,
        asker: Asker,
        survey: Survey,
        facts: dict[str, Any],
        links: list[Channel],
        on_done: Callable[[], None] | None = None,
        claims: list[KeyVersion] | None = None,
    ) -> None:
        """`on_done` is given where a client asks."""
        answer = _way_to(asker, survey)
        answer(Report(survey.request, self._context.name, facts, claims or []))
        number = next(self._numbers)
        onward = [link for link in links if link is not asker]
        self._open[number] = _Inquiry(answer, survey.request, set(onward), on_done)
        for link in onward:
            _way_to(link, survey)(replace(survey, request=number))
        if onward and survey.topic in _PATIENCE_SECONDS and on_done:
            self._context.after(_PATIENCE_SECONDS[survey.topic], lambda: self._end(number))
        self.finish(asker, number)

    def pass_back(self, report: Report) -> None:
        if inquiry := self._open.get(report.request):
            inquiry.answer(replace(report, request=inquiry.request))

    def finish(self, link: Asker, number: int) -> None:
        """No more reports will come over `link` for this inquiry."""
        if inquiry := self._open.get(number):
            inquiry.awaited.discard(link)
            if not inquiry.awaited:
                self._end(number)

    def _end(self, number: int) -> None:
        if inquiry := self._open.pop(number, None):
            inquiry.answer(Done(inquiry.request))
            if inquiry.on_done:
                inquiry.on_done()

    def forget(self, link: Channel) -> None:
        for number in list(self._open):
            self.finish(link, number)


def _way_to(other: Asker, survey: Survey) -> Callable[[Frame], None]:
    return other.enqueue if survey.topic in (DRAIN, WATERMARK) else other.send
