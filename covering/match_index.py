"""Which targets want which rows of a batch. This is the broker's inner loop.

The walk of the box tree and the test of a value set are written out in one function, because a
Python call costs as much as either of them.
"""

from bisect import bisect_right
from collections.abc import Collection, Hashable, Sequence
from functools import lru_cache
from typing import Any, Generic, TypeVar

from contrada.covering.box_tree import FEW_PARTITIONS, Bucket, pieces
from contrada.covering.conjunction import Conjunction, Dimension, Part
from contrada.covering.evaluation import descend
from contrada.covering.filter import Filter
from contrada.covering.range_tree import RangeTree

K = TypeVar("K", bound=Hashable)

_MAX_CACHED_NAMES = 128


class _Targets(dict[K, None]):
    """The targets of one filter, and the conjunctions under which it is filed."""

    __slots__ = ("boxes",)
    boxes: tuple[Conjunction, ...]


class MatchIndex(Generic[K]):
    """A set of (filter, target) pairs.

    A batch is `names` and rows of as many cells, which hold built-in types only.
    """

    __slots__ = ("_count", "_filters", "_tree", "_unconditional")

    def __init__(self) -> None:
        self._filters: dict[Filter, _Targets[K]] = {}
        self._tree = Bucket()
        # For each target, how many of its filters match everything.
        self._unconditional: dict[K, int] = {}
        self._count = 0

    def __len__(self) -> int:
        return self._count

    def add(self, filter: Filter, target: K) -> None:
        form = filter._normal_form()
        targets = self._filters.get(filter)
        if targets is None:
            targets = self._filters[filter] = _Targets()
            targets.boxes = () if form.is_everything() else pieces(form.parts, len(self._filters))
            for box in targets.boxes:
                self._tree.add(box, targets)
        elif target in targets:
            return
        targets[target] = None
        self._count += 1
        if not targets.boxes and form.parts:
            self._unconditional[target] = self._unconditional.get(target, 0) + 1

    def remove(self, filter: Filter, target: K) -> None:
        """Raises KeyError if the pair is not there."""
        targets = self._filters[filter]
        del targets[target]
        self._count -= 1
        if not targets.boxes and filter._normal_form().parts:
            self._unconditional[target] -= 1
            if not self._unconditional[target]:
                del self._unconditional[target]
        if not targets:
            del self._filters[filter]
            for box in targets.boxes:
                self._tree.remove(box)

    def match(self, names: tuple[str, ...], rows: Sequence[Sequence[object]]) -> dict[K, list[int]]:
        """For each target that wants any, the numbers of its rows, ascending and each once."""
        found: dict[K, list[int]] = {}
        if rows:
            for target in self._unconditional:
                found[target] = list(range(len(rows)))
            if self._tree.entries or self._tree.partitions:
                self._search(names, rows, found)
        return found

    def select(self, names: tuple[str, ...], rows: Sequence[Sequence[object]]) -> list[int]:
        """The numbers of the rows that any target wants."""
        if self._unconditional:
            return list(range(len(rows)))
        return self._search(names, rows, None) if self._count else []

    def _search(
        self,
        names: tuple[str, ...],
        rows: Sequence[Sequence[Any]],
        found: dict[K, list[int]] | None,
    ) -> list[int]:
        """Fill `found`; or without it, return the rows that match, leaving each at its first."""
        columns = _cached_columns(names) if len(names) <= _MAX_CACHED_NAMES else _columns(names)
        column_of = columns.get
        selected: list[int] = []
        root = self._tree
        value: Any
        for number, row in enumerate(rows):
            stack = [root]
            event = None
            while stack:
                bucket = stack.pop()
                candidates: Collection[Conjunction] = bucket.entries
                if len(candidates) > 2:
                    sifted, holds_text, spans = bucket.sieve or bucket.make_sieve()
                    if sifted is not None:
                        column = column_of(sifted)
                        value = _indirect(sifted, columns, row) if column is None else row[column]
                        kind = type(value)
                        passed: list[Conjunction] = []
                        candidates = passed
                        if kind is str if holds_text else (kind is float or kind is int):
                            for low, high, box in spans:
                                if low <= value <= high:
                                    passed.append(box)
                for box in candidates:
                    for dimension, values in box.sets.items():
                        column = column_of(dimension)
                        value = (
                            _indirect(dimension, columns, row) if column is None else row[column]
                        )
                        kind = type(value)
                        if kind is str:
                            if not bisect_right(values.strings, value) & 1:
                                break
                        elif kind is int or (kind is float and value == value):
                            if not bisect_right(values.numbers, value) & 1:
                                break
                        elif value not in values:
                            break
                    else:
                        if box.leftovers:
                            event = event or dict(zip(names, row, strict=False))
                            if not _leftovers_hold(box, event):
                                continue
                        if found is None:
                            selected.append(number)
                            stack.clear()
                            break
                        for target in bucket.entries[box]:
                            numbers = found.get(target)
                            if numbers is None:
                                found[target] = [number]
                            elif numbers[-1] < number:
                                numbers.append(number)
                else:
                    partitions = bucket.partitions
                    if not partitions:
                        continue
                    few = len(partitions) <= FEW_PARTITIONS
                    for partition in partitions.values() if few else partitions.reachable(names):
                        dimension = partition.dimension
                        column = column_of(dimension)
                        value = (
                            _indirect(dimension, columns, row) if column is None else row[column]
                        )
                        kind = type(value)
                        if kind is str:
                            tree = partition.strings
                        elif kind is int or (kind is float and value == value):
                            tree = partition.numbers
                        elif kind is bool:
                            tree, value = None, (value,)
                        else:
                            continue
                        if tree is not None:
                            _stab(tree, value, stack)
                        child = partition.points.get(value)
                        if child is not None:
                            stack.append(child)
        return selected


def _stab(tree: RangeTree, value: Any, buckets: list[Bucket]) -> None:
    """Add the buckets that may hold a range around the value."""
    farthest = tree.farthest
    for index in range(bisect_right(tree.lows, value)):
        if value <= farthest[index]:
            child = tree.children[index]
            if type(child) is RangeTree:
                _stab(child, value, buckets)
            else:
                buckets.append(child)


def _leftovers_hold(box: Conjunction, event: dict[str, Any]) -> bool:
    return all(leftover.holds(event) for leftover in box.leftovers.values())


def _indirect(dimension: Dimension, columns: dict[Dimension, int], row: Sequence[Any]) -> Any:
    """The value along a dimension that is not a column."""
    if isinstance(dimension, str):
        return None
    if isinstance(dimension, Part):
        column = columns.get(dimension.path)
        whole = _indirect(dimension.path, columns, row) if column is None else row[column]
        return dimension.of(whole)
    column = columns.get(dimension[0])
    return None if column is None else descend(row[column], dimension[1:])


def _columns(names: tuple[str, ...]) -> dict[Dimension, int]:
    return {name: column for column, name in enumerate(names)}


_cached_columns = lru_cache(maxsize=256)(_columns)
