"""Which targets want which events of a batch. This is the broker's inner loop.

A target is whatever a filter was added for, such as a subscription. An event is a row of cells.

- Each conjunction of each filter is filed in a box tree.
- A row walks down that tree. At each partition, its value leads to the few buckets that may match.
- In a bucket, slabs of bitmaps test the row against all the entries at once. Entries that are not
  yet packed into a slab are tested one by one.
- Residual predicates are evaluated last, and at most once for each row. Hints narrow them down.
- The result is always what `Filter.matches` would give.

The walk and the tests are written out in one function, as a Python call costs as much as any test.
"""

import sys
from bisect import bisect_right
from collections.abc import Generator, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import chain
from typing import Any, Generic, TypeVar

from contrada.covering.algebra.box_tree import FEW_PARTITIONS, split_scattered
from contrada.covering.algebra.conjunction import Conjunction
from contrada.covering.filter import Filter
from contrada.covering.matching.derived import Columns, Hint, Memo, derive, holds
from contrada.covering.matching.hints import for_matching
from contrada.covering.matching.lines import flag_position
from contrada.covering.matching.slabs import SlabBucket

K = TypeVar("K", bound=Hashable)

_MAX_CACHED_NAMES = 128
# How many cuts a search may pack into slabs. What is left over waits for the next batch.
_PACKING_PER_CALL = 2000
_PACKING_PER_ROW = 100
_PREFILTERED_PER_UNIT = 4


@dataclass(slots=True)
class Budget:
    """How much work may be done before a pause: a unit for each slab, residual and hit."""

    left: int = sys.maxsize


class _Targets(Generic[K]):
    """The targets of one filter, and the conjunctions under which it is filed.

    Most filters have `only` one. Otherwise they are in `many`, which is empty once the filter has
    been removed: a slab may go on finding it for a while.
    """

    __slots__ = ("boxes", "many", "only")

    def __init__(self, only: K, boxes: tuple[Conjunction, ...]) -> None:
        self.only = only
        self.many: dict[K, None] | None = None
        self.boxes = boxes

    def spread(self) -> dict[K, None]:
        if self.many is None:
            self.many = {self.only: None}
            del self.only
        return self.many


class MatchIndex(Generic[K]):
    """A set of (filter, target) pairs.

    A batch is `names` and rows of as many cells, which hold built-in types only.
    """

    __slots__ = ("_count", "_filters", "_tree", "_unconditional")

    def __init__(self, bucket: type[SlabBucket] = SlabBucket) -> None:
        self._filters: dict[Filter, _Targets[K]] = {}
        self._tree = bucket()
        # For each target, how many of its filters match everything.
        self._unconditional: dict[K, int] = {}
        self._count = 0

    def __len__(self) -> int:
        return self._count

    def add(self, filter: Filter, target: K) -> None:
        form = filter._normal_form()
        targets = self._filters.get(filter)
        if targets is None:
            boxes = () if form.is_everything() else for_matching(form.parts)
            boxes = split_scattered(boxes, len(self._filters), type(self._tree))
            targets = self._filters[filter] = _Targets(target, boxes)
            for box in targets.boxes:
                self._tree.add(box, targets)
        elif target in (many := targets.spread()):
            return
        else:
            many[target] = None
        self._count += 1
        if not targets.boxes and form.parts:
            self._unconditional[target] = self._unconditional.get(target, 0) + 1

    def remove(self, filter: Filter, target: K) -> None:
        """Raises KeyError if the pair is not there."""
        targets = self._filters[filter]
        many = targets.spread()
        del many[target]
        self._count -= 1
        if not targets.boxes and filter._normal_form().parts:
            self._unconditional[target] -= 1
            if not self._unconditional[target]:
                del self._unconditional[target]
        if not many:
            del self._filters[filter]
            for box in targets.boxes:
                self._tree.remove(box)
            targets.boxes = ()

    def match(self, names: tuple[str, ...], rows: Sequence[Sequence[object]]) -> dict[K, list[int]]:
        """For each target that wants any, the numbers of its rows, ascending and each once.

        Targets may share a list, so the lists must not be changed.
        """
        found: dict[K, list[int]] = {}
        if self._tree.entries or self._tree.partitions:
            for _ in self._search(names, rows, found, [], Budget()):
                pass
        return self._with_unconditional(found, len(rows))

    def select(self, names: tuple[str, ...], rows: Sequence[Sequence[object]]) -> list[int]:
        """The numbers of the rows that any target wants."""
        if self._unconditional:
            return list(range(len(rows)))
        selected: list[int] = []
        for _ in self._search(names, rows, None, selected, Budget()) if self._count else ():
            pass
        return selected

    def match_within(
        self, budget: Budget, names: tuple[str, ...], rows: Sequence[Sequence[object]]
    ) -> Generator[None, None, dict[K, list[int]]]:
        """As `match`, but yields whenever the budget is spent. Change nothing meanwhile."""
        found: dict[K, list[int]] = {}
        if self._tree.entries or self._tree.partitions:
            yield from self._search(names, rows, found, [], budget)
        return self._with_unconditional(found, len(rows))

    def select_within(
        self, budget: Budget, names: tuple[str, ...], rows: Sequence[Sequence[object]]
    ) -> Generator[None, None, list[int]]:
        """Do as `select` does, but yield whenever the budget is spent."""
        if self._unconditional:
            return list(range(len(rows)))
        selected: list[int] = []
        if self._count:
            yield from self._search(names, rows, None, selected, budget)
        return selected

    def _with_unconditional(self, found: dict[K, list[int]], rows: int) -> dict[K, list[int]]:
        if self._unconditional and rows:
            all_rows = list(range(rows))
            for target in self._unconditional:
                found[target] = all_rows
        return found

    def _search(
        self,
        names: tuple[str, ...],
        rows: Sequence[Sequence[Any]],
        found: dict[K, list[int]] | None,
        selected: list[int],
        budget: Budget,
    ) -> Iterator[None]:
        """Fill `found`; or without it `selected`, leaving each row at its first match."""
        columns = _cached_columns(names) if len(names) <= _MAX_CACHED_NAMES else _columns(names)
        column_of, never_packed = columns.get, self._tree.never_packed
        left = budget.left - len(rows)
        shared: dict[_Targets[K], list[int]] = {}
        hits: list[_Targets[K]] = []
        memo: Memo = {}
        allowance = _PACKING_PER_CALL + _PACKING_PER_ROW * len(rows)
        stack: list[Any] = []
        value: Any
        for number, row in enumerate(rows):
            bucket = self._tree
            while True:
                if bucket.unpacked and len(bucket.entries) > never_packed and allowance > 0:
                    allowance -= bucket.pack_if_due()
                # Test the bucket's packed entries.
                for slab in bucket.slabs:
                    left -= 1
                    mask = slab.all_bits
                    for dimension, numbers, by_number, strings, by_string, by_flag in slab.lines:
                        at = column_of(dimension)
                        value = derive(dimension, columns, row, memo) if at is None else row[at]
                        kind = type(value)
                        if kind is int or (kind is float and value == value):
                            mask &= by_number[bisect_right(numbers, value)]
                        elif kind is str:
                            mask &= by_string[bisect_right(strings, value)]
                        else:
                            mask &= by_flag[flag_position(value)]
                        if not mask:
                            break
                    else:
                        if slab.unconfirmed and mask & slab.unconfirmed:
                            left -= (mask & slab.unconfirmed).bit_count() // _PREFILTERED_PER_UNIT
                            mask = slab.confirm(mask, columns, row, memo, found is None)
                        while mask:
                            position = mask.bit_length() - 1
                            mask ^= 1 << position
                            hits.append(slab.owners[position])
                        if found is None and _any_wanted(hits):
                            break
                # Test the rest, one by one.
                if bucket.unpacked:
                    for box, owner in bucket.unpacked.items():
                        for dimension, values in box.sets.items():
                            at = column_of(dimension)
                            value = derive(dimension, columns, row, memo) if at is None else row[at]
                            kind = type(value)
                            if kind is str:
                                if not bisect_right(values.strings, value) & 1:
                                    break
                            elif kind is int or (kind is float and value == value):
                                if not bisect_right(values.numbers, value) & 1:
                                    break
                            elif value not in values and value is not dimension:
                                break
                        else:
                            if not box.residuals or holds(box, columns, row, memo):
                                hits.append(owner)
                                if found is None:
                                    break
                if hits and found is None:
                    selected.append(number)
                    stack.clear()
                    break
                # Find the buckets below that may hold a match.
                if partitions := bucket.partitions:
                    few = len(partitions) <= FEW_PARTITIONS
                    for partition in partitions.values() if few else partitions.reachable(names):
                        dimension = partition.dimension
                        at = column_of(dimension)
                        value = derive(dimension, columns, row, memo) if at is None else row[at]
                        kind = type(value)
                        if kind is str:
                            tree = partition.strings
                        elif kind is int or (kind is float and value == value):
                            tree = partition.numbers
                        elif kind is bool:
                            tree, value = None, (value,)
                        else:
                            if isinstance(value, Hint):
                                stack += value.buckets(partition, columns, row, memo)
                            continue
                        if tree is not None:
                            tree.find_containing(value, stack)
                        child = partition.points.get(value)
                        if child is not None:
                            stack.append(child)
                if not stack:
                    break
                bucket = stack.pop()
            if memo:
                left -= len(memo)
                memo.clear()
            if hits:
                if found is not None:
                    left -= len(hits)
                    _record(number, hits, found, shared)
                hits.clear()
            if left < 0:
                budget.left = left
                yield
                left = budget.left
        budget.left = left
        if shared and found is not None:
            _share(shared, found)


def _any_wanted(hits: list[_Targets[K]]) -> bool:
    """Forgets the hits if all are of filters that have been removed."""
    for targets in hits:
        if targets.boxes:
            return True
    hits.clear()
    return False


def _record(
    number: int,
    hits: list[_Targets[K]],
    found: dict[K, list[int]],
    shared: dict[_Targets[K], list[int]],
) -> None:
    """Note a row under each filter's only target, or else once for all its targets."""
    for targets in hits:
        if targets.many is None:
            numbers = found.get(targets.only)
            if numbers is None:
                found[targets.only] = [number]
                continue
        elif (numbers := shared.get(targets)) is None:
            shared[targets] = [number]
            continue
        if numbers[-1] < number:
            numbers.append(number)


def _share(shared: dict[_Targets[K], list[int]], found: dict[K, list[int]]) -> None:
    """Give all the targets of a filter the same list, unless they have other rows too."""
    further: dict[K, list[Iterable[int]]] = {}
    for targets, numbers in shared.items():
        for target in targets.many or ():
            if found.setdefault(target, numbers) is not numbers:
                further.setdefault(target, []).append(numbers)
    for target, lists in further.items():
        found[target] = sorted(set(chain(found[target], *lists)))


def _columns(names: tuple[str, ...]) -> Columns:
    return dict(zip(names, range(len(names)), strict=True))


_cached_columns = lru_cache(maxsize=256)(_columns)
