"""Summaries that know nothing of covering: the baselines that it is measured against."""

from contrada.covering.filter import Filter
from contrada.covering.tables.net_changes import NetChanges


class VerbatimSet:
    """Forwards every filter, as often as it was added."""

    def __init__(self) -> None:
        self._net = NetChanges()

    def add(self, value: Filter) -> None:
        self._net.note(value, 1)

    def remove(self, value: Filter) -> None:
        self._net.note(value, -1)

    def settle(self, budget: int) -> bool:
        return True

    def changes(self) -> tuple[list[Filter], list[Filter]]:
        return self._net.take()


class DistinctSet(VerbatimSet):
    """Forwards equal filters once."""

    def __init__(self) -> None:
        super().__init__()
        self._counts: dict[Filter, int] = {}

    def add(self, value: Filter) -> None:
        self._counts[value] = count = self._counts.get(value, 0) + 1
        if count == 1:
            super().add(value)

    def remove(self, value: Filter) -> None:
        self._counts[value] -= 1
        if not self._counts[value]:
            del self._counts[value]
            super().remove(value)
