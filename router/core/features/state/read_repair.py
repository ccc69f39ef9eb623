"""Read repair: finding out whether another origin has a newer value for a retained key.

An origin asks the others before it gives out a value, and each side drops what the other outdates.
Subscriptions that have the older value must hear of that too. So an origin also *announces* a key
that is new to it, until every broker has answered and none has a value. The key is then *settled*,
and its updates cost nothing here until another origin announces it.

A forgotten key (a tombstone) is announced at once, and again whenever the tree has changed, so that
it stays forgotten even if this broker is lost.
"""

from collections import deque
from collections.abc import Callable, Iterable
from functools import partial
from itertools import islice

from contrada.protocol.frames import KeyVersion, Report, Survey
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
        self._context = parts.context
        self._scheduler = parts.context.scheduler
        self._membership = parts.membership
        self._surveys = parts.surveys
        self._retained = retained
        self._unannounced: dict[str, None] = {}
        self._in_doubt: set[str] = set()
        """Keys that another origin has spoken of during the present announcement."""
        self._announcing = False
        self._trees = deque([0, 0], maxlen=2)
        self._scheduler.every(HEARTBEAT_SECONDS, self._follow_tree)

    def check(self, holder: Retained, values: list[Value], then: Callable[[], None]) -> None:
        """By `then`, those of the values that `holder` still has are the newest within reach."""
        if holder is not self._retained:
            holder.reconcile(self._reconcile(list(map(version_of, values))))
        self._ask(values, lambda _: then(), holder)

    def on_survey(self, link: TreeLink, survey: Survey) -> bool:
        """Answer another origin's check with our versions that are newer."""
        if survey.topic == _TOPIC:
            newer = self._reconcile(survey.versions)
            self._surveys.answer(link.connection, survey, {}, versions=newer)
        return survey.topic == _TOPIC

    def on_put(self, values: list[Value]) -> None:
        """Have the other origins drop any values that they have for these keys."""
        unsettled = self._retained.unsettled
        self._announce(each.key for each in values if not each.body or each.key in unsettled)

    @property
    def _has_other_origins(self) -> bool:
        return any(self._membership.records[name].streams for name in self._membership.next_hops)

    def _ask(
        self, values: list[Value], then: Callable[[set[str]], None], holder: Retained | None = None
    ) -> None:
        """`then` is given the brokers that have answered."""
        answered: set[str] = set()

        def on_report(report: Report) -> None:
            answered.add(report.broker)
            self._reconcile(report.versions)
            if holder is not None and holder is not self._retained:
                holder.reconcile(report.versions)

        if values and self._has_other_origins:
            survey = Survey(0, _TOPIC, 0, versions=list(map(version_of, values)))
            self._surveys.answer(Poll(on_report, lambda: then(answered)), survey, {})
        else:
            then(answered)

    def _reconcile(self, versions: list[KeyVersion]) -> list[KeyVersion]:
        newer = self._retained.reconcile(versions)
        # By the time that it hears of ours, the other origin may have a newer value still.
        contested = [each.key for each in versions if self._retained.values_of(each.key)]
        self._retained.unsettled.update(dict.fromkeys(contested))
        self._in_doubt.update(contested if self._announcing else ())
        return newer

    def _announce(self, keys: Iterable[str]) -> None:
        self._unannounced.update(dict.fromkeys(keys))
        if self._unannounced and not self._announcing:
            self._announcing = True
            self._scheduler.after(0, self._announce_some)

    def _announce_some(self) -> None:
        keys = list(islice(self._unannounced, _ANNOUNCED_AT_ONCE))
        for key in keys:
            del self._unannounced[key]
        values = [value for key in keys for value in self._retained.values_of(key)]
        self._ask(values, partial(self._settle, keys))

    def _settle(self, keys: list[str], answered: set[str]) -> None:
        if answered >= self._context.cluster.brokers.keys():
            for key in keys:
                if key not in self._in_doubt and key not in self._unannounced:
                    self._retained.unsettled.pop(key, None)
        self._announcing = False
        self._in_doubt.clear()
        self._announce(())

    def _follow_tree(self) -> None:
        """A tree that has stood for a heartbeat has had time to admit its links."""
        tree = self._membership.fingerprint
        has_changed = self._trees[0] != self._trees[1] == tree
        self._trees.append(tree)
        if has_changed:
            self._announce(value.key for value in self._retained.forgotten)
        if not (self._retained.unsettled and self._has_other_origins):
            return
        if has_changed or (self._reaches_all and not self._announcing):
            self._announce(self._retained.unsettled)

    @property
    def _reaches_all(self) -> bool:
        return self._membership.tree.members.keys() >= self._context.cluster.brokers.keys()
