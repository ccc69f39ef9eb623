"""Holding a publisher to what it advertised. Its own session does so first, then its broker."""

from collections.abc import Iterator, Mapping, Sequence

from contrada.covering.advertisement import ANYTHING, Advertisement
from contrada.covering.filter import Filter
from contrada.covering.matching.match_index import MatchIndex
from contrada.covering.reserved import IMPLICIT, TO
from contrada.protocol.batch import SCALARS

REPLIES = Advertisement(Filter(f'"{TO}" IS NOT NULL'))
_FEW = 4


class AdvertisementSet:
    """One publisher's advertisements, by number."""

    def __init__(self) -> None:
        self.by_number: dict[int, Advertisement] = {}
        self._index: MatchIndex[int] = MatchIndex()
        self._unrestricted = 0

    def add(self, number: int, advertisement: Advertisement) -> None:
        self.by_number[number] = advertisement
        self._index.add(advertisement.filter, number)
        self._unrestricted += advertisement == ANYTHING

    def remove(self, number: int) -> Advertisement:
        advertisement = self.by_number.pop(number)
        self._index.remove(advertisement.filter, number)
        self._unrestricted -= advertisement == ANYTHING
        return advertisement

    def plainly_admit(self, event: Mapping[str, object]) -> bool:
        """A quicker `admit` for one event. It says no unless that is flat, and the set is small."""
        if len(self.by_number) <= _FEW and SCALARS.issuperset(map(type, event.values())):
            for advertisement in self.by_number.values():
                if advertisement.admits(event):
                    return True
        return False

    def admit(self, names: tuple[str, ...], rows: Sequence[Sequence[object]]) -> bool:
        """Whether each of these events falls under some advertisement."""
        if self._unrestricted:
            return True
        admitted: set[int] = set()
        for _, positions in self._matches(names, rows):
            admitted.update(positions)
        return len(admitted) == len(rows)

    def admitting(self, names: tuple[str, ...], row: Sequence[object]) -> list[int]:
        """The numbers of the advertisements that this event falls under."""
        return [number for number, positions in self._matches(names, [row]) if positions]

    def _matches(
        self, names: tuple[str, ...], rows: Sequence[Sequence[object]]
    ) -> Iterator[tuple[int, list[int]]]:
        for number, positions in self._index.match(names, rows).items():
            listed = self.by_number[number].attributes
            if listed is not None and not listed.issuperset(names):
                unlisted = [c for c, n in enumerate(names) if n not in listed and n not in IMPLICIT]
                positions = [p for p in positions if all(rows[p][c] is None for c in unlisted)]
            yield number, positions
