"""Quenching: telling a publisher what is wanted, so that it need not send the rest.

The term is from Segall and Arnold, "Elvin has left the building", 1997. `demand.py` works out what
is wanted of an advertisement, and `watches.py` tells its publisher. Quenched events are in no log,
so `spans.py` and `notices.py` record when there were some, and `gaps.py` tells those who catch up.
"""

from contrada.protocol.frames import IN_STATE, Heard, Unadvertise, Unwatch, Watch
from contrada.protocol.priorities import NORMAL
from contrada.router.core.feature import Feature, Handlers
from contrada.router.core.features.quenching.gaps import report_gaps
from contrada.router.core.features.quenching.notices import Notices
from contrada.router.core.features.quenching.watches import Watches
from contrada.router.core.parts import Parts
from contrada.router.core.routing.convergence import ConvergenceChanged
from contrada.router.core.routing.propagation import RoutesSent
from contrada.router.core.sessions.catch_up import PageAccepted
from contrada.router.core.sessions.clients import ClientLeft
from contrada.router.core.streams.pages import PageRead
from contrada.router.core.streams.repair import FetchArrived


class Quenching(Feature):
    def __init__(self, parts: Parts) -> None:
        super().__init__(parts)
        self._notices = Notices(self.context, parts.feeds, parts.writers[NORMAL])
        self._watches = Watches(parts, self._notices)

    def handlers(self) -> Handlers:
        watches = self._watches
        return Handlers(
            from_client={
                Watch: watches.on_watch,
                Heard: watches.on_heard,
                Unwatch: watches.on_unwatch,
                Unadvertise: watches.on_unwatch,
            },
            signals={
                RoutesSent: watches.on_routes_sent,
                ConvergenceChanged: lambda _: watches.update(),
                ClientLeft: lambda signal: watches.on_client_left(signal.client),
                FetchArrived: self._delay_fetch,
                PageRead: self._add_notices,
                PageAccepted: self._report_gaps,
            },
        )

    def _delay_fetch(self, signal: FetchArrived) -> bool:
        """Its reader may have ended a span, whose publisher has yet to say if it quenched."""
        fetch = signal.fetch
        if fetch.hold or (fetch.position and fetch.position.epoch == IN_STATE):
            return False
        return self._notices.delay(lambda: self.parts.pages.read(fetch))

    def _add_notices(self, signal: PageRead) -> None:
        page = signal.page
        is_at_head = page.fence and page.stream == self._notices.stream
        head = page.end.sequence if is_at_head and page.end else None
        page.quenched = self._notices.read(
            signal.notices, head, self.parts.feeds.logs[page.stream].time
        )

    def _report_gaps(self, signal: PageAccepted) -> None:
        if signal.page.quenched:
            context = self.context
            job = report_gaps(
                self.parts.delivery, signal, context.now.steady, context.scheduler.budget
            )
            context.scheduler.match(job)
