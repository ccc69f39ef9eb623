"""A multiset of filters, and the few mergers that can stand for them."""

import sys
from itertools import pairwise

from contrada.covering.filter import Filter
from contrada.covering.tables.covering_set import CoveringSet
from contrada.covering.tables.joining_set import JoiningSet
from contrada.covering.tables.widening_set import WideningSet


class MergingSet:
    """What stands matches the same events as the members, in no more filters than covering needs.

    With a `budget`, at most that many stand, and they may match more.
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
        """Settle, and say what newly stands and what no longer does, since the last call."""
        self.settle(sys.maxsize)
        return self._stages[-1].changes()
