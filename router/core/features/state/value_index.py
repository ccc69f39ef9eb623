"""Finding the retained values that a filter may match, without reading the others.

A filter is a union of boxes, each with a set of values along some dimensions: attributes, paths and
topic levels. An index sorts the values along one dimension. Each box is looked up in the index that
leaves fewest, and the caller still matches what is found.

An index is built when a sample shows that a filter would gain by it. That is done a slice at a
time, by the readers who ask. It is dropped when nobody has used it for a while.
"""

from collections.abc import Iterable, Iterator, Sequence
from itertools import zip_longest
from typing import Any

from sortedcontainers import SortedDict, SortedList

from contrada.covering.algebra.conjunction import Conjunction, Dimension
from contrada.covering.algebra.value_set import ABSENT, FALSE, OTHER, TRUE, ValueSet
from contrada.covering.matching.derived import read
from contrada.protocol.batch import Batch
from contrada.router.core.context import Context
from contrada.router.core.storage import Value

Place = tuple[int, int]
"""A value's time, and its offset in its batch."""

_FEW = 8
_SAMPLE = 32
_MAX_INDEXES = 16
_ENTRY_SIZE = 150
_LONGEST_TEXT = 256
# Each page sorts all that was found. So past this, times the values that are spared, a scan wins.
_MAX_FOUND_SQUARED = 5000

_NUMBER, _TEXT, _FLAG = range(3)
_LAST_PLACE = (2**64, 0)

_Span = tuple[int, int]


class _Index:
    def __init__(self, last: Place) -> None:
        self.entries: SortedList[tuple[Any, ...]] = SortedList()
        """A kind, a value of that kind, and a place."""
        self.unread: tuple[Place, Place] | None = (0, 0), last
        """The first and last place that it has yet to take in."""
        self.used_at = 0.0

    def takes_in(self, place: Place) -> bool:
        return not (self.unread and self.unread[0] <= place <= self.unread[1])

    def spans(self, values: ValueSet) -> list[_Span]:
        """Where these are among the entries."""
        find = self.entries.bisect_left
        return [(find(low), find(high)) for low, high in _bounds(values)]


class ValueIndex:
    """Over one stream's values. It must be told of each that comes or goes."""

    def __init__(self, context: Context, values: "SortedDict[Place, Value]") -> None:
        self._context = context
        self._values = values
        self._indexes: dict[Dimension, _Index] = {}

    def add(self, place: Place, value: Value) -> None:
        if self._indexes:
            self._drop_spare()
            for index, entry in self._entries(place, value):
                index.entries.add(entry)

    def remove(self, place: Place, value: Value) -> None:
        if self._indexes:
            for index, entry in self._entries(place, value):
                index.entries.remove(entry)

    def find(self, boxes: Sequence[Conjunction], start: int, end: int) -> Iterable[Place] | None:
        """The places from one time until before another that may match, in order.

        None if it has done a slice of building instead, and must be asked again.
        """
        low, high, total = (start, 0), (end, -1), len(self._values)
        if total <= _FEW:
            return self._values.irange(low, high)
        self._drop_spare()
        sample: list[Batch] = []
        found: list[tuple[_Index, list[_Span]]] = []
        count, has_built = 0, False
        for box in boxes:
            size, best = self._narrowest(box)
            while size > _FEW and (wanted := self._worth_building(box, size, sample)) is not None:
                if has_built or not self._build(wanted):
                    return None
                has_built = True
                size, best = self._narrowest(box)
            count += size
            if best is None or count * count > _MAX_FOUND_SQUARED * (total - count):
                return self._values.irange(low, high)
            found.append(best)
        entries = (e for index, spans in found for s in spans for e in index.entries.islice(*s))
        return dict.fromkeys(sorted([place for _, _, place in entries if low <= place < high]))

    def _narrowest(self, box: Conjunction) -> tuple[int, tuple[_Index, list[_Span]] | None]:
        least, best = len(self._values), None
        for dimension, values in box.sets.items():
            if (index := self._indexes.get(dimension)) and not index.unread:
                spans = index.spans(values)
                if (size := sum(end - start for start, end in spans)) < least:
                    least, best = size, (index, spans)
        if best:
            best[0].used_at = self._context.now.steady
        return least, best

    def _worth_building(self, box: Conjunction, size: int, sample: list[Batch]) -> Dimension | None:
        """The dimension that should leave fewest, if that is under half of `size`."""
        indexes, total = self._indexes, len(self._values)
        has_room = self._has_room_for(len(indexes) + 1)
        open_to = [d for d in box.sets if (indexes[d].unread if d in indexes else has_room)]
        if not open_to:
            return None
        if not sample:
            picked = (self._values.peekitem(n * total // _SAMPLE)[1] for n in range(_SAMPLE))
            sample += [Batch(value.body) for value in picked if value.body]
        hits = {d: sum(_along(d, each) in box.sets[d] for each in sample) for d in open_to}
        best = min(open_to, key=hits.__getitem__)
        return best if 2 * hits[best] * total < size * _SAMPLE else None

    def _build(self, dimension: Dimension) -> bool:
        """One slice. True if that was the last."""
        if (index := self._indexes.get(dimension)) is None:
            index = self._indexes[dimension] = _Index(self._values.peekitem()[0])
        assert index.unread
        index.used_at, (first, last) = self._context.now.steady, index.unread
        index.unread, size, most = None, 0, self._context.tuning.values_per_slice
        for count, place in enumerate(self._values.irange(first, last)):
            if count == most or size > most * 2048:
                index.unread = place, last
                break
            if body := self._values[place].body:
                index.entries.add(_entry(dimension, Batch(body), place))
                size += len(body)
        return not index.unread

    def _entries(self, place: Place, value: Value) -> Iterator[tuple[_Index, tuple[Any, ...]]]:
        batch = Batch(value.body)
        for dimension, index in self._indexes.items() if value.body else ():
            if index.takes_in(place):
                yield index, _entry(dimension, batch, place)

    def _has_room_for(self, count: int) -> bool:
        size = count * len(self._values) * _ENTRY_SIZE
        return count <= _MAX_INDEXES and size <= self._context.limits.max_retained_size

    def _drop_spare(self) -> None:
        indexes, context = self._indexes, self._context
        too_old = context.now.steady - context.tuning.index_idle_seconds
        while indexes:
            stalest = min(indexes, key=lambda each: indexes[each].used_at)
            if indexes[stalest].used_at > too_old and self._has_room_for(len(indexes)):
                return
            del indexes[stalest]


def _along(dimension: Dimension, batch: Batch) -> Any:
    names, rows, _ = batch.contents
    return read(dimension, {name: at for at, name in enumerate(names)}, rows[0], {})


def _entry(dimension: Dimension, batch: Batch, place: Place) -> tuple[Any, ...]:
    kind = type(value := _along(dimension, batch))
    if kind is str:
        return _TEXT, value[:_LONGEST_TEXT], place
    if kind is int or (kind is float and value == value):
        return _NUMBER, value, place
    if kind is bool:
        return _FLAG, TRUE if value else FALSE, place
    return _FLAG, ABSENT if value is None or kind is float else OTHER, place


def _bounds(values: ValueSet) -> Iterator[tuple[tuple[Any, ...], tuple[Any, ...]]]:
    """Entries from each first bound until before its second hold all of these."""
    for low, high in zip_longest(values.numbers[::2], values.numbers[1::2]):
        yield (_NUMBER, low), (_NUMBER + 1,) if high is None else (_NUMBER, high)
    for low, high in zip_longest(values.strings[::2], values.strings[1::2]):
        start = _TEXT, low[:_LONGEST_TEXT]
        if high is None:
            yield start, (_TEXT + 1,)
        elif len(high) > _LONGEST_TEXT:
            yield start, (_TEXT, high[:_LONGEST_TEXT], _LAST_PLACE)
        else:
            yield start, (_TEXT, high)
    for flag in (TRUE, FALSE, OTHER, ABSENT):
        if values.flags & flag:
            yield (_FLAG, flag), (_FLAG, flag + 1)
