"""The filters that a broker holds, and how many subscriptions hold each."""

from collections.abc import Iterator

from contrada.covering.filter import Filter
from contrada.router.core.routing.interface import Multiset


class HeldFilters:
    """A multiset that also finds a member by its text. Most of a million are held only once."""

    def __init__(self) -> None:
        self._by_text: dict[str, Filter] = {}
        self._repeats: Multiset[Filter] = Multiset()

    def __len__(self) -> int:
        return len(self._by_text)

    def __iter__(self) -> Iterator[Filter]:
        return iter(self._by_text.values())

    def parse(self, text: str) -> Filter:
        """Like `parse_shared`, but with no weak reference to keep for each filter."""
        if (held := self._by_text.get(text)) is None:
            new = Filter(text)
            return self._by_text.get(str(new), new)
        return held

    def count(self, filter: Filter) -> int:
        return (str(filter) in self._by_text) + self._repeats.get(filter, 0)

    def add(self, filter: Filter) -> bool:
        """True if it is the first."""
        if (text := str(filter)) in self._by_text:
            self._repeats.add(filter)
            return False
        self._by_text[text] = filter
        return True

    def discard(self, filter: Filter) -> bool:
        """True if it was the last."""
        if filter in self._repeats:
            self._repeats.discard(filter)
            return False
        del self._by_text[str(filter)]
        return True
