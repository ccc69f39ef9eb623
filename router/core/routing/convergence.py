"""Whether routing has converged: whether our table holds all that anyone wants of our publishers.

It may not while a broker is out of reach, or while routes are being rebuilt. So each change of any
link ends convergence, and a survey confirms it again: every broker must have our tree, and all that
came over its new links must be in force. No survey is made until somebody asks.
"""

from dataclasses import dataclass
from functools import partial

from contrada.protocol.frames import Report, Survey
from contrada.router.core.context import Context
from contrada.router.core.overlay.membership import Membership
from contrada.router.core.overlay.neighbours import Neighbours
from contrada.router.core.overlay.surveys import Asker, Poll, Surveys
from contrada.router.core.routing.propagation import Propagation
from contrada.router.core.scheduler import Signal, Task, Work

TREE = "tree"


@dataclass(slots=True)
class ConvergenceChanged(Signal):
    """`Convergence.is_confirmed` has changed."""


class Convergence:
    def __init__(
        self,
        context: Context,
        membership: Membership,
        neighbours: Neighbours,
        surveys: Surveys,
        propagation: Propagation,
    ) -> None:
        self.is_confirmed = False
        self._context = context
        self._membership = membership
        self._neighbours = neighbours
        self._surveys = surveys
        self._propagation = propagation
        self._changes = 0
        self._waiting: list[Task] = []

    def on_links_changed(self) -> None:
        """End convergence, and void any survey that is under way."""
        self._changes += 1
        if self.is_confirmed:
            self.is_confirmed = False
            self._context.emit(ConvergenceChanged())

    def check(self, then: Task) -> None:
        """Try once to confirm it, and then run a task, whatever came of that."""
        if self.is_confirmed or not self._all_are_back():
            then()
            return
        self._waiting.append(then)
        if len(self._waiting) == 1:
            reports: list[Report] = []
            poll = Poll(reports.append, partial(self._conclude, self._changes, reports))
            self.answer(poll, Survey(0, TREE, 0))

    def answer(self, asker: Asker, survey: Survey) -> None:
        """Report our tree, once the routing changes in hand are in force."""

        def job() -> Work:
            membership = self._membership
            links = map(self._neighbours.next_hop, set(membership.next_hops.values()))
            is_ready = membership.settled and all(map(self._propagation.is_ready, links))
            facts = {"tree": membership.fingerprint if is_ready else None}
            self._propagation.when_in_force(partial(self._surveys.answer, asker, survey, facts))
            yield 1

        self._propagation.submit(job())

    def _conclude(self, changes: int, reports: list[Report]) -> None:
        membership = self._membership
        trees = {report.broker: report.facts.get("tree") for report in reports}
        agreed = dict.fromkeys([self._context.name, *membership.next_hops], membership.fingerprint)
        if changes == self._changes and trees == agreed:
            self.is_confirmed = True
            self._context.emit(ConvergenceChanged())
        waiting, self._waiting = self._waiting, []
        for task in waiting:
            task()

    def _all_are_back(self) -> bool:
        membership, context = self._membership, self._context
        lately = context.now.steady - context.tuning.return_seconds
        return membership.settled and all(
            (name in membership.next_hops or name == context.name)
            and (
                not membership.records[name].outnumbers or membership.epoch_running_at(name, lately)
            )
            for name in context.cluster.brokers
        )
