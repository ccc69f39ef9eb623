"""Each row's way down the box tree. This is the broker's inner loop.

`walk` has a twin in C, which leaves whatever is rare to the methods of `Search`.
"""

from collections.abc import Hashable, Iterable, Sequence
from functools import lru_cache
from typing import Any, Generic, TypeVar

from contrada.covering.algebra.box_tree import FEW_PARTITIONS, Partition, Partitions
from contrada.covering.algebra.conjunction import Conjunction
from contrada.covering.algebra.range_tree import RangeTree
from contrada.covering.matching.derived import Columns, Hint, Row, derive, holds, is_within
from contrada.covering.matching.flat_box import FlatBox
from contrada.covering.matching.packing import SlabBucket, pack_some
from contrada.covering.matching.slabs import Slab
from contrada.native import twinned

K = TypeVar("K", bound=Hashable)

_MAX_CACHED_NAMES = 128
# How many cuts a search may pack into slabs. What is left over waits for the next batch.
_PACKING_PER_CALL = 2000
_PACKING_PER_ROW = 100


class Targets(Generic[K]):
    """The owner of one filter's boxes. Most filters have one box, and `only` one target.

    Otherwise the targets are in `many`, which is empty once the filter has been removed: a slab may
    go on finding it for a while.
    """

    __slots__ = ("box", "many", "more_boxes", "only")

    def __init__(self, only: K, boxes: tuple[Conjunction, ...]) -> None:
        self.only = only
        self.many: dict[K, None] | None = None
        self.box, self.more_boxes = boxes[0] if boxes else None, boxes[1:]

    @property
    def is_wanted(self) -> bool:
        return self.many is None or bool(self.many)

    def spread(self) -> dict[K, None]:
        if self.many is None:
            self.many = {self.only: None}
            del self.only
        return self.many


class Search(Row, Generic[K]):
    """One batch's search. If `any_will_do` it fills `selected`, and otherwise the other two."""

    __slots__ = ("_allowance", "found", "root", "selected", "shared")

    def __init__(
        self, root: SlabBucket, names: tuple[str, ...], rows: int, any_will_do: bool
    ) -> None:
        self.columns = (_cached_columns if len(names) <= _MAX_CACHED_NAMES else _columns)(names)
        self.memo = {}
        self.any_will_do = any_will_do
        self.root = root
        self.selected: list[int] = []
        self.found: dict[K, list[int]] = {}
        """The rows of the filters that have only one target."""
        self.shared: dict[Targets[K], list[int]] = {}
        """Those of the others."""
        self._allowance = _PACKING_PER_CALL + _PACKING_PER_ROW * rows

    def derive(self, dimension: object) -> Any:
        return derive(dimension, self.columns, self.cells, self.memo)

    def is_in(self, box: Conjunction) -> bool:
        columns, cells, memo = self.columns, self.cells, self.memo
        return is_within(box, columns, cells, memo) and holds(box, columns, cells, memo)

    def note_scan(self, bucket: SlabBucket) -> int:
        """Returns the cost of any packing that it has done."""
        work = bucket.pack_if_due() if self._allowance > 0 else 0
        self._allowance -= work
        return work

    def reachable(self, partitions: Partitions) -> dict[Any, Partition]:
        return {each.dimension: each for each in partitions.reachable(self.columns)}

    def enter_hinted(self, partition: Partition, below: list[Any]) -> None:
        hint: object = partition.dimension
        if isinstance(hint, Hint):
            below += hint.buckets(partition, self.columns, self.cells, self.memo)

    def enter_unpacked(
        self, partition: Partition, tree: RangeTree, value: object, below: list[Any]
    ) -> int:
        """Returns the same."""
        tree.find_containing(value, below)
        tree.visits += 1
        is_due = tree.visits > 2 * self.root.packing_cost and self._allowance > 0
        work = pack_some(tree, partition) if is_due else 0
        self._allowance -= work
        return work


@twinned
def walk(
    search: Search[Any], rows: Sequence[Sequence[Any]], start: int, left: int, /
) -> tuple[int, int]:
    """Search from row `start` on, until `left` is overspent. Returns the new values of both."""
    never_packed, memo = search.root.never_packed, search.memo
    for number in range(start, len(rows)):
        search.cells = rows[number]
        hits: list[Targets[Any]] = []
        # Buckets, and the slabs of range trees. The list grows as it is read.
        below: list[Any] = [search.root]
        for node in below:
            if type(node) is Slab:
                left -= node._find(search, below)
                continue
            if node.unpacked or node.slabs:
                if len(node.unpacked) > never_packed:
                    left -= search.note_scan(node)
                left -= _test(search, node, hits)
                if hits and search.any_will_do:
                    search.selected.append(number)
                    break
            if partitions := node.partitions:
                if len(partitions) > FEW_PARTITIONS:
                    partitions = search.reachable(partitions)
                for partition in partitions.values():
                    left -= _enter(search, partition, below)
        left -= 1 + len(memo) + len(hits)
        memo.clear()
        if hits and not search.any_will_do:
            _record(search, number, hits)
        if left < 0:
            return number + 1, left
    return len(rows), left


def _test(search: Search[Any], bucket: SlabBucket, hits: list[Targets[Any]]) -> int:
    """Add the owners of the bucket's own entries that match, and return the cost."""
    cost = 0
    for slab in bucket.slabs:
        cost += slab._find(search, hits)
        if hits and search.any_will_do and _any_wanted(hits):
            return cost
    box: Any
    for box, owner in bucket.unpacked.items() if bucket.unpacked else ():
        if (
            box.contains(search.columns, search.cells, search.memo)
            if type(box) is FlatBox
            else search.is_in(box)
        ):
            hits.append(owner)
            if search.any_will_do:
                break
    return cost


def _any_wanted(hits: list[Targets[Any]]) -> bool:
    """Forgets the hits if all are of filters that have been removed."""
    for targets in hits:
        if targets.is_wanted:
            return True
    hits.clear()
    return False


def _enter(search: Search[Any], partition: Partition, below: list[Any]) -> int:
    """Add what may hold a match, and return the cost."""
    at, cost = search.columns.get(partition.dimension), 0
    value = search.derive(partition.dimension) if at is None else search.cells[at]
    kind = type(value)
    if kind is str or kind is int or (kind is float and value == value):
        tree = partition.strings if kind is str else partition.numbers
        if tree is not None and tree.slab is None:
            cost = search.enter_unpacked(partition, tree, value, below)
        elif tree is not None:
            below.append(tree.slab)
    elif kind is bool:
        value = (value,)
    else:
        if value is partition.dimension:
            search.enter_hinted(partition, below)
        return 0
    if (bucket := partition.points.get(value)) is not None:
        below.append(bucket)
    return cost


def _record(search: Search[K], number: int, hits: Iterable[Targets[K]]) -> None:
    """Note a row under each filter's only target, or else once for all its targets."""
    for targets in hits:
        rows_of: dict[Any, list[int]] = search.found if targets.many is None else search.shared
        key = targets.only if targets.many is None else targets
        if (numbers := rows_of.get(key)) is None:
            rows_of[key] = [number]
        elif numbers[-1] != number:
            numbers.append(number)


def _columns(names: tuple[str, ...]) -> Columns:
    return dict(zip(names, range(len(names)), strict=True))


_cached_columns = lru_cache(maxsize=256)(_columns)
