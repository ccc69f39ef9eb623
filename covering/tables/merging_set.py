"""Merging: forwarding one filter, a *merger*, in place of several that do not cover each other.

A perfect merger matches exactly what its members do, as `x IN (1, 2)` does for `x = 1` and `x = 2`.
An imperfect one matches more, so the table is smaller but some unwanted events cross the link. See
Mühl, Fiege and Buchmann, "Filter Similarities in Content-Based Publish/Subscribe Systems" (2002).

`joining_set` makes the perfect mergers, and `widening_set` the imperfect ones.
"""

import sys
from itertools import pairwise

from contrada.covering.filter import Filter
from contrada.covering.tables.covering_set import CoveringSet
from contrada.covering.tables.joining_set import JoiningSet
from contrada.covering.tables.widening_set import WideningSet


class MergingSet:
    """It forwards no more filters than covering would, which match the same events as the members.

    With a `budget`, it forwards at most that many, which may match more.
    """

    __slots__ = ("_stages",)

    def __init__(self, budget: int | None = None) -> None:
        if budget is not None and budget < 1:
            raise ValueError(f"the budget is {budget}: give 1 or more, or None for exact merging")
        # Each feeds the next. A merger may cover what none of its members did, so covering recurs.
        self._stages: list[CoveringSet[Filter] | JoiningSet | WideningSet]
        self._stages = [CoveringSet(), JoiningSet(), CoveringSet()]
        if budget is not None:
            self._stages += [WideningSet(budget), CoveringSet()]

    def add(self, value: Filter) -> None:
        self._stages[0].add(value)

    def remove(self, value: Filter) -> None:
        """Undo one `add`. Raises KeyError if there is none to undo."""
        self._stages[0].remove(value)

    def settle(self, budget: int) -> bool:
        """Do about `budget` filters' worth of work in each stage. True if none is left."""
        for stage, following in pairwise(self._stages):
            if not stage.settle(budget):
                return False
            gained, lost = stage.changes()
            for value in gained:
                following.add(value)
            for value in lost:
                following.remove(value)
        return self._stages[-1].settle(budget)

    def changes(self) -> tuple[list[Filter], list[Filter]]:
        """Settle, and say what to forward and what to retract, since the last call."""
        self.settle(sys.maxsize)
        return self._stages[-1].changes()
