"""Finding out whether another origin has a newer word on a retained key.

An update costs nothing here. An origin asks the others only before it gives out a value, and each
side drops what the other outdates. A forgotten key is announced at once, and again whenever the
tree has changed, so that it stays forgotten even if this broker is lost.
"""

from collections import deque
from collections.abc import Callable, Iterable
from itertools import islice

from contrada.protocol.frames import Survey
from contrada.protocol.limits import HEARTBEAT_SECONDS
from contrada.router.core.context import Context
from contrada.router.core.logs.log import Value
from contrada.router.core.logs.retained import Retained
from contrada.router.core.routing.membership import Membership
from contrada.router.core.routing.peers import Peers
from contrada.router.core.surveys.survey import Poll, Surveys

CLAIMS = "claims"

_ANNOUNCED_AT_ONCE = 1000


class Claims:
    def __init__(
        self,
        context: Context,
        retained: Retained,
        membership: Membership,
        peers: Peers,
        surveys: Surveys,
    ) -> None:
        self._context = context
        self._retained = retained
        self._membership = membership
        self._peers = peers
        self._surveys = surveys
        self._unannounced: dict[Value, None] = {}
        self._announcing = False
        self._trees = deque([0, 0], maxlen=2)
        context.every(HEARTBEAT_SECONDS, self._follow_tree)

    def settle(self, values: list[Value], then: Callable[[], None]) -> None:
        """Afterwards, those of the values that are still retained are the newest within reach."""
        records = self._membership.records
        if values and any(records[name].streams for name in self._membership.ways):
            survey = Survey(0, CLAIMS, 0, versions=list(map(self._retained.claim_of, values)))
            hearing = Poll(lambda report: self._retained.hear(report.versions), then)
            self._surveys.start(hearing, survey, {}, self._peers.tree_channels())
        else:
            then()

    def announce(self, forgotten: Iterable[Value]) -> None:
        self._unannounced.update(dict.fromkeys(forgotten))
        if self._unannounced and not self._announcing:
            self._announcing = True
            self._context.after(0, self._announce_some)

    def _announce_some(self) -> None:
        values = list(islice(self._unannounced, _ANNOUNCED_AT_ONCE))
        for value in values:
            del self._unannounced[value]
        self.settle(values, self._announce_more)

    def _announce_more(self) -> None:
        self._announcing = False
        self.announce(())

    def _follow_tree(self) -> None:
        """A tree that has stood for a beat has had time to admit its links."""
        tree = self._membership.fingerprint
        if self._trees[0] != self._trees[1] == tree:
            self.announce(self._retained.forgotten)
        self._trees.append(tree)
