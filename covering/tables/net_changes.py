"""The net changes to a multiset of filters."""

from contrada.covering.filter import Filter


class NetChanges:
    __slots__ = ("_net",)

    def __init__(self) -> None:
        self._net: dict[Filter, int] = {}

    def note(self, value: Filter, change: int) -> None:
        if net := self._net.pop(value, 0) + change:
            self._net[value] = net

    def take(self) -> tuple[list[Filter], list[Filter]]:
        """Return the filters gained and lost since the last call, each as often as it was."""
        net, self._net = self._net.items(), {}
        gained = [value for value, change in net for _ in range(change)]
        return gained, [value for value, change in net for _ in range(-change)]
