"""Whether this broker's table is known to hold all that anyone wants from its publishers.

It is not while a broker is out of reach, nor while routes are being rebuilt. So each change of any
link raises doubt, and a survey lifts it: every broker must have our tree, and all that came over
its new links must be in force. Nothing is sent until somebody asks.
"""

from collections.abc import Callable
from functools import partial

from contrada.protocol.frames import Report, Survey
from contrada.router.core.context import Context
from contrada.router.core.routing.membership import Membership
from contrada.router.core.routing.peers import Peers
from contrada.router.core.routing.propagation import Propagation
from contrada.router.core.routing.table import Work
from contrada.router.core.surveys.survey import Asker, Poll, Surveys

TREE = "tree"
RETURN_SECONDS = 10.0
"""Time for the subscribers of a broker that has restarted to connect to it again."""


class Certainty:
    on_change: Callable[[], None]

    def __init__(
        self,
        context: Context,
        membership: Membership,
        peers: Peers,
        propagation: Propagation,
        surveys: Surveys,
    ) -> None:
        self.is_sure = False
        self._context = context
        self._membership = membership
        self._peers = peers
        self._propagation = propagation
        self._surveys = surveys
        self._changes = 0
        self._waiting: list[Callable[[], None]] = []

    def doubt(self) -> None:
        self._changes += 1
        if self.is_sure:
            self.is_sure = False
            self.on_change()

    def check(self, then: Callable[[], None] = lambda: None) -> None:
        """Try once to lift any doubt, and then act, whatever came of it."""
        if self.is_sure or not self._all_are_back():
            then()
            return
        self._waiting.append(then)
        if len(self._waiting) == 1:
            reports: list[Report] = []
            poll = Poll(reports.append, partial(self._conclude, self._changes, reports))
            self.answer(poll, Survey(0, TREE, 0))

    def answer(self, asker: Asker, survey: Survey) -> None:
        def job() -> Work:
            membership = self._membership
            links = [self._peers.way_to(name) for name in set(membership.ways.values())]
            is_ready = membership.settled and all(link and link.ready for link in links)
            facts = {"tree": membership.fingerprint if is_ready else None}
            self._propagation.when_in_force(
                lambda: self._surveys.start(asker, survey, facts, self._peers.tree_channels())
            )
            yield 1

        self._propagation.submit(job())

    def _conclude(self, changes: int, reports: list[Report]) -> None:
        membership = self._membership
        trees = {report.broker: report.facts.get("tree") for report in reports}
        agreed = dict.fromkeys([self._context.name, *membership.ways], membership.fingerprint)
        if changes == self._changes and trees == agreed:
            self.is_sure = True
            self.on_change()
        waiting, self._waiting = self._waiting, []
        for action in waiting:
            action()

    def _all_are_back(self) -> bool:
        membership, context = self._membership, self._context
        lately = context.now.steady - RETURN_SECONDS
        return membership.settled and all(
            (name in membership.ways or name == context.name)
            and (
                not membership.records[name].outnumbers or membership.epoch_running_at(name, lately)
            )
            for name in context.cluster.brokers
        )
