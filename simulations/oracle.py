"""What each subscription was owed, and how that compares with what it got.

The oracle knows nothing of routing, covering or indexes. It evaluates each filter on the events,
which is the definition of a match. To save time, it first sets aside events that fail an equality.
"""

import math
from collections import defaultdict
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from contrada.covering.filter import Filter
from contrada.covering.language import syntax
from contrada.covering.language.parser import parse


@dataclass(slots=True)
class Published:
    event: Mapping[str, Any]
    publisher: int
    at: float
    origins: set[str] | None = None
    """The brokers that it was sent to."""


@dataclass(eq=False, slots=True)
class Subscribed:
    filter: str
    broker: str
    called_at: float
    in_force_at: float = math.inf
    owed_from: int | None = None
    """How many events had been published when `subscribe` returned."""
    closed_at: float = math.inf
    received: list[int] = field(default_factory=list)
    """Events, by the order of their publishing."""
    gaps: int = 0
    warned_of: set[str] = field(default_factory=set)
    """The origins of its gaps, and those that it still waited for at the end."""
    offline: bool = False


@dataclass(slots=True)
class Verdict:
    delivered: int = 0
    missed: int = 0
    duplicated: int = 0
    unwanted: int = 0
    misordered: int = 0
    missed_with_warning: int = 0
    gaps: int = 0


class Oracle:
    def __init__(self, published: Sequence[Published]) -> None:
        self._published = published
        self._matches: dict[str, set[int]] = {}
        self._by_value: dict[str, dict[Hashable, list[int]]] = {}

    def judge(self, subscriptions: Sequence[Subscribed], longest_latency: float) -> Verdict:
        verdict = Verdict()
        for each in subscriptions:
            matching, received = self.matching(each.filter), set(each.received)
            verdict.delivered += len(each.received)
            verdict.duplicated += len(each.received) - len(received)
            verdict.unwanted += len(received - matching)
            verdict.misordered += self._misordered(each.received)
            verdict.gaps += each.gaps
            if each.owed_from is None and each.closed_at < math.inf:
                continue
            for number in matching - received:
                event = self._published[number]
                # One that was closed is not owed what may still have been on its way.
                is_late = each.closed_at < math.inf and event.at >= each.closed_at - longest_latency
                if number < (each.owed_from or 0) or is_late:
                    continue
                if each.offline or (event.origins is not None and event.origins <= each.warned_of):
                    verdict.missed_with_warning += 1
                else:
                    verdict.missed += 1
        return verdict

    def matching(self, text: str) -> set[int]:
        if text not in self._matches:
            matches, published = Filter(text).matches, self._published
            self._matches[text] = {n for n in self._candidates(text) if matches(published[n].event)}
        return self._matches[text]

    def _misordered(self, received: list[int]) -> int:
        latest: dict[int, int] = {}
        late = 0
        for number in received:
            publisher = self._published[number].publisher
            late += number < latest.get(publisher, 0)
            latest[publisher] = max(number, latest.get(publisher, 0))
        return late

    def _candidates(self, text: str) -> Sequence[int]:
        tree = parse(text)
        choices: list[Sequence[int]] = [range(len(self._published))]
        for term in tree.terms if isinstance(tree, syntax.And) else [tree]:
            match term:
                case syntax.Comparison("=", syntax.Attribute(str(name)), syntax.Literal(value)):
                    choices.append(self._having(name).get(value, ()))
                case syntax.In(syntax.Attribute(str(name)), values, False):
                    choices.append([n for v in values for n in self._having(name).get(v, ())])
        return min(choices, key=len)

    def _having(self, name: str) -> dict[Hashable, list[int]]:
        if name not in self._by_value:
            by_value = self._by_value[name] = defaultdict(list)
            for number, each in enumerate(self._published):
                if isinstance(value := each.event.get(name), str | int | float):
                    by_value[value].append(number)
        return self._by_value[name]
