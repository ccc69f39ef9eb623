"""What each subscription was owed, and how that compares with what it got.

The oracle knows nothing of routing, covering or indexes. It evaluates each filter on the events,
which is the definition of a match. To save time, it first sets aside events that fail an equality.
"""

import math
from collections import defaultdict
from collections.abc import Hashable, Sequence

from contrada.covering.language import syntax
from contrada.covering.language.comparisons import has_time
from contrada.covering.language.parser import parse
from contrada.covering.query import Query
from contrada.simulations.allowed_losses import LogLife
from contrada.simulations.observed import Published, Subscribed, Verdict
from contrada.simulations.script import totals_of
from contrada.simulations.totals_oracle import judge_rows


class Oracle:
    def __init__(self, published: Sequence[Published]) -> None:
        self._published = published
        self._matches: dict[str, set[int]] = {}
        self._by_value: dict[str, dict[Hashable, list[int]]] = {}

    def judge(self, subscriptions: Sequence[Subscribed], longest_latency: float) -> Verdict:
        """Count the deliveries, and those that were missed, repeated, unwanted or out of order."""
        verdict = Verdict()
        for each in subscriptions:
            matching, received = self.matching(each.filter), set(each.received)
            if totals := totals_of(each.filter):
                counted = (self._published[number] for number in matching)
                judge_rows(verdict, each, totals, counted, longest_latency)
                verdict.gaps += len(each.gaps)
                continue
            verdict.delivered += len(each.received)
            verdict.duplicated += len(each.received) - len(received)
            verdict.unwanted += len(received - matching)
            verdict.misordered += self._misordered(each.received)
            verdict.gaps += len(each.gaps)
            if each.owed_from is None and each.closed_at < math.inf:
                continue
            reached = self._reached(each.received)
            for number in matching - received:
                event = self._published[number]
                overtaken = {p for p in event.places if p.sequence < reached.get(p.log, 0)}
                # One that was closed is not owed what may still have been on its way.
                is_late = each.closed_at < math.inf and event.at >= each.closed_at - longest_latency
                if number < (each.owed_from or 0) or (is_late and not overtaken):
                    continue
                is_reported = (event.places or event.is_stuck) and all(
                    any(gap.covers(place) for gap in each.gaps)
                    or (place.log.origin in each.stranded_from and place not in overtaken)
                    for place in event.places
                )
                if is_reported or event.is_held:
                    verdict.missed_with_warning += 1
                else:
                    verdict.missed += 1
        return verdict

    def matching(self, text: str) -> set[int]:
        if text not in self._matches:
            filter, published = Query(text).where, self._published
            candidates = self._candidates(str(filter))
            self._matches[text] = {n for n in candidates if filter.matches(published[n].event)}
        return self._matches[text]

    def _reached(self, received: list[int]) -> dict[LogLife, int]:
        """How far each log is known to have been read. An event in two may come from either."""
        reached: dict[LogLife, int] = {}
        for number in received:
            if len(places := self._published[number].places) == 1:
                log, sequence, _ = places[0]
                reached[log] = max(sequence, reached.get(log, 0))
        return reached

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
                case _ if has_time(term):
                    continue  # An instant has many spellings.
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
