"""Summaries that know nothing of covering: the baselines that it is measured against."""

from contrada.covering.filter import Filter


class VerbatimSet:
    """Every filter stands for itself, as often as it was added."""

    def __init__(self) -> None:
        self._net: dict[Filter, int] = {}

    def add(self, value: Filter) -> None:
        self._net[value] = self._net.get(value, 0) + 1

    def remove(self, value: Filter) -> None:
        self._net[value] = self._net.get(value, 0) - 1

    def settle(self, budget: int) -> bool:
        return True

    def changes(self) -> tuple[list[Filter], list[Filter]]:
        net, self._net = self._net.items(), {}
        gained = [value for value, change in net for _ in range(change)]
        return gained, [value for value, change in net for _ in range(-change)]


class DistinctSet(VerbatimSet):
    """Equal filters stand once."""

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
