"""Read repair: finding out whether another origin has a newer value for a retained key.

An update costs nothing here. An origin asks the others only before it gives out a value, and each
side drops what the other outdates. A forgotten key (a tombstone) is announced at once, and again
whenever the tree has changed, so that it stays forgotten even if this broker is lost.
"""

from collections import deque
from collections.abc import Callable, Iterable
from itertools import islice

from contrada.protocol.frames import Survey
from contrada.protocol.limits import HEARTBEAT_SECONDS
from contrada.router.core.features.state.retained import Retained, version_of
from contrada.router.core.overlay.link import TreeLink
from contrada.router.core.overlay.surveys import Poll
from contrada.router.core.parts import Parts
from contrada.router.core.storage import Value

_TOPIC = "claims"
_ANNOUNCED_AT_ONCE = 1000


class ReadRepair:
    def __init__(self, parts: Parts, retained: Retained) -> None:
        self._scheduler = parts.context.scheduler
        self._membership = parts.membership
        self._surveys = parts.surveys
        self._retained = retained
        self._unannounced: dict[Value, None] = {}
        self._announcing = False
        self._trees = deque([0, 0], maxlen=2)
        self._scheduler.every(HEARTBEAT_SECONDS, self._follow_tree)

    def check(self, values: list[Value], then: Callable[[], None]) -> None:
        """By `then`, those of the values that are still retained are the newest within reach."""
        records = self._membership.records
        if values and any(records[name].streams for name in self._membership.next_hops):
            survey = Survey(0, _TOPIC, 0, versions=list(map(version_of, values)))
            poll = Poll(lambda report: self._retained.reconcile(report.versions), then)
            self._surveys.answer(poll, survey, {})
        else:
            then()

    def on_survey(self, link: TreeLink, survey: Survey) -> bool:
        """Answer another origin's check with our versions that are newer."""
        if survey.topic == _TOPIC:
            newer = self._retained.reconcile(survey.versions)
            self._surveys.answer(link.connection, survey, {}, versions=newer)
        return survey.topic == _TOPIC

    def announce(self, forgotten: Iterable[Value]) -> None:
        """Have the other origins drop their values for these keys."""
        self._unannounced.update(dict.fromkeys(forgotten))
        if self._unannounced and not self._announcing:
            self._announcing = True
            self._scheduler.after(0, self._announce_some)

    def _announce_some(self) -> None:
        values = list(islice(self._unannounced, _ANNOUNCED_AT_ONCE))
        for value in values:
            del self._unannounced[value]
        self.check(values, self._announce_more)

    def _announce_more(self) -> None:
        self._announcing = False
        self.announce(())

    def _follow_tree(self) -> None:
        """A tree that has stood for a heartbeat has had time to admit its links."""
        tree = self._membership.fingerprint
        if self._trees[0] != self._trees[1] == tree:
            self.announce(self._retained.forgotten)
        self._trees.append(tree)
