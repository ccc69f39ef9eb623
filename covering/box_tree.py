"""The structure under every index: conjunctions, sorted by whatever tells them apart.

- A `Bucket` holds a few conjunctions. When it overflows, it finds the dimension on which they
  differ most, and moves those that constrain it into a `Partition`. An equality that all of them
  share tells nothing apart, so it is the last resort.
- A partition files single values in a dict and ranges in a `RangeTree`. Both lead to more buckets.
  An IN list is filed under each of its values.
- A conjunction goes to the bucket's oldest partition that can file it. So adding and removing
  take the same way, and a new partition never disturbs an older one.
- Only what demands a present value is filed, so a search skips the partitions of absent attributes.
- The tree narrows a search and proves nothing. Callers check each conjunction that they reach.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator
from itertools import combinations, islice
from typing import Any, TypeAlias

from sortedcontainers import SortedList

from contrada.covering import value_set
from contrada.covering.conjunction import Conjunction, Dimension
from contrada.covering.range_tree import Envelope, RangeTree, repair
from contrada.covering.value_set import Cuts, ValueSet

BUCKET_SIZE = 8
_SAMPLE_SIZE = 12
_MAX_DEPTH = 24
_MAX_COPIES = 256
_MAX_PIECE_DIMENSIONS = 32
_MAX_SCORED_DIMENSIONS = 64
FEW_PARTITIONS = 16
_FEW_RANGES = 4
_SMALL_INDEX = 256

# The partitions above a bucket: a dimension for each that fixed its value, and None for a range.
Trail: TypeAlias = tuple[Dimension | None, ...]
# A dimension, whether it holds strings rather than numbers, and each entry's low and high bound.
Sieve: TypeAlias = tuple[Dimension | None, bool, list[tuple[Any, Any, Conjunction]]]


class Bucket:
    """Maps conjunctions to their owners. The root bucket is the tree."""

    __slots__ = ("entries", "envelope", "limit", "partitions", "sieve")

    def __init__(self) -> None:
        self.entries: dict[Conjunction, Any] = {}
        self.partitions: Partitions | None = None
        self.limit = BUCKET_SIZE
        # Summaries, made by the searches that use them and dropped when the entries change.
        self.envelope: Envelope | None = None
        self.sieve: Sieve | None = None

    def add(self, box: Conjunction, owner: object, trail: Trail = ()) -> None:
        if self.put(box, owner, trail):
            self.divide(_scores(self.entries, trail), trail)

    def put(self, box: Conjunction, owner: object, trail: Trail) -> bool:
        """Add without dividing. True if this bucket has overflowed."""
        self.envelope = None
        if self.partitions and (partition := self.partitions.home_of(box)):
            partition.add(box, owner, trail)
            return False
        self.entries[box] = owner
        self.sieve = None
        return len(self.entries) > self.limit

    def remove(self, box: Conjunction) -> bool:
        """True if this bucket is now empty."""
        if box in self.entries:
            del self.entries[box]
            self.sieve = None
            self.limit = max(BUCKET_SIZE, min(self.limit, 2 * len(self.entries)))
        else:
            assert self.partitions
            partition = self.partitions.home_of(box)
            assert partition
            if partition.remove(box):
                del self.partitions[partition.dimension]
                self.partitions.indirect.pop(partition.dimension, None)
        return not self.entries and not self.partitions

    def divide(self, scores: dict[Dimension, float], trail: Trail) -> None:
        crowded = len(self.entries) > 2 * BUCKET_SIZE
        useful = bool(scores) and len(trail) < _MAX_DEPTH
        if useful:
            if self.partitions is None:
                self.partitions = Partitions()
            self.partitions.open(max(scores, key=scores.__getitem__))
            entries, self.entries = self.entries, {}
            for box, owner in entries.items():
                # A crowd is looked at seldom, so all in it that can leave must do so now.
                if crowded and not self.partitions.home_of(box):
                    usable = (d for d in box.sets if d not in trail and _can_file(box, d))
                    for dimension in islice(usable, 1):
                        self.partitions.open(dimension)
                self.put(box, owner, trail)
        # What cannot be told apart is looked at again only once it has doubled.
        self.limit = max(BUCKET_SIZE, len(self.entries) * (1 if useful and not crowded else 2))

    def make_sieve(self) -> Sieve:
        """The entries' bounds along the dimension that best tells them apart, if all have any."""
        self.sieve = (None, False, [])
        scores = _scores(self.entries, ())
        for dimension in sorted(scores, key=scores.__getitem__, reverse=True)[:3]:
            hulls = [box.sets.get(dimension, value_set.ANY_VALUE).hull for box in self.entries]
            lines = {hull and type(hull[0]) is str for hull in hulls}
            if lines in ({True}, {False}):
                spans = [(h[0], h[1], box) for h, box in zip(hulls, self.entries, strict=True) if h]
                self.sieve = (dimension, True in lines, spans)
                break
        return self.sieve


class Partitions(dict[Dimension, "Partition"]):
    """A bucket's partitions. `indirect` repeats those on paths and parts."""

    __slots__ = ("indirect", "opened")

    def __init__(self) -> None:
        self.indirect: dict[Dimension, Partition] = {}
        self.opened = 0

    def open(self, dimension: Dimension) -> None:
        self.opened += 1
        partition = self[dimension] = Partition(dimension, self.opened)
        if not isinstance(dimension, str):
            self.indirect[dimension] = partition

    def home_of(self, box: Conjunction) -> Partition | None:
        oldest = None
        for dimension in box.sets:
            partition = self.get(dimension)
            if partition is None or (oldest is not None and oldest.serial < partition.serial):
                continue
            if _can_file(box, dimension):
                oldest = partition
        return oldest

    def reachable(self, present: Iterable[Dimension]) -> Iterable[Partition]:
        """At least those that something with only these attributes present could enter."""
        if len(self) <= FEW_PARTITIONS:
            return self.values()
        named = [self[name] for name in present if isinstance(name, str) and name in self]
        return [*named, *self.indirect.values()]


class Partition:
    __slots__ = ("dimension", "loose", "named", "numbers", "ordered", "points", "serial", "strings")

    def __init__(self, dimension: Dimension, serial: int) -> None:
        self.dimension = dimension
        self.serial = serial
        self.points: dict[Any, Bucket] = {}
        self.numbers: RangeTree | None = None
        self.strings: RangeTree | None = None
        # At least every dimension that some conjunction below names.
        self.named: set[Dimension] = set()
        # Dimensions along which everything under `points` is more than single values.
        self.loose: list[Dimension] = []
        # The points by type, in order. Matching never needs them, so they wait for a range query.
        self.ordered: dict[type, SortedList[Any]] | None = None

    def add(self, box: Conjunction, owner: object, trail: Trail) -> None:
        self.named.update(box.sets)
        values = box.sets[self.dimension]
        points = _filed_points(box, values)
        if points is None:
            assert values.hull
            self._add_range(box, owner, values.hull, (*trail, None))
            return
        if self.loose or not self.points:
            dimensions = self.loose if self.points else box.sets
            self.loose = [d for d in dimensions if d in box.sets and box.sets[d].points is None]
        trail = (*trail, self.dimension)
        for point in points:
            bucket = self.points.get(point)
            if bucket is None:
                bucket = self.points[point] = Bucket()
                if self.ordered is not None:
                    self.ordered[_line(point)].add(point)
            bucket.add(box, owner, trail)

    def remove(self, box: Conjunction) -> bool:
        """True if this partition is now empty."""
        values = box.sets[self.dimension]
        points = _filed_points(box, values)
        if points is None:
            assert values.hull
            self._remove_range(box, values.hull)
        for point in points or ():
            if self.points[point].remove(box):
                del self.points[point]
                if self.ordered is not None:
                    self.ordered[_line(point)].remove(point)
        return not (self.points or self.numbers or self.strings)

    def buckets_at(self, values: ValueSet) -> Iterator[Bucket]:
        """The buckets of the single values that are in this set."""
        if values.points is not None and len(values.points) <= 4 * len(self.points):
            return filter(None, map(self.points.get, values.points))
        if len(self.points) <= BUCKET_SIZE + len(values.numbers) + len(values.strings):
            return (
                bucket
                for point, bucket in self.points.items()
                if (point[0] if type(point) is tuple else point) in values
            )
        return filter(None, map(self.points.get, self._points_in_ranges(values)))

    def _points_in_ranges(self, values: ValueSet) -> Iterator[Any]:
        if self.ordered is None:
            self.ordered = {
                line: SortedList(point for point in self.points if _line(point) is line)
                for line in (float, str, tuple)
            }
        yield from value_set.boolean_points(values.flags)
        for line, cuts in ((float, values.numbers), (str, values.strings)):
            for low, *high in value_set.ranges(cuts):
                yield from self.ordered[line].irange(low, high[0] if high else None, (True, False))

    def _add_range(self, box: Conjunction, owner: object, key: Cuts, trail: Trail) -> None:
        tree = self.strings if type(key[0]) is str else self.numbers
        if tree is None:
            tree = RangeTree()
            tree.insert(0, Bucket(), key, [key[1]])
            self._set_tree(key, tree)
        way = tree.admit(key)
        tree, index = way[-1]
        bucket: Bucket = tree.children[index]
        if not bucket.put(box, owner, trail):
            return
        scores = _scores(bucket.entries, trail)
        # One more bucket in this tree is cheaper to search than one more level, so it gets odds.
        own_score = scores.get(self.dimension, 0)
        sideways = not bucket.partitions and own_score > 0.6 * max(scores.values(), default=0)
        if sideways and self._split(bucket, tree, index):
            repair(way)
        else:
            bucket.divide(scores, trail)

    def _split(self, bucket: Bucket, tree: RangeTree, index: int) -> bool:
        keys = self._keys(bucket)
        distinct = sorted(dict.fromkeys(keys))
        middle = len(distinct) // 2
        if not middle:
            return False
        entries, bucket.entries, upper = bucket.entries, {}, Bucket()
        for key, (box, owner) in zip(keys, entries.items(), strict=True):
            (bucket if key < distinct[middle] else upper).entries[box] = owner
        for half in (bucket, upper):
            half.limit = max(BUCKET_SIZE, len(half.entries) * 3 // 2)
        tree.tighten(index, [high for _, high in distinct[:middle]])
        tree.insert(index + 1, upper, distinct[middle], [high for _, high in distinct[middle:]])
        return True

    def _remove_range(self, box: Conjunction, key: Cuts) -> None:
        root = self.strings if type(key[0]) is str else self.numbers
        assert root
        way = root.way_to(key)
        tree, index = way[-1]
        bucket: Bucket = tree.children[index]
        if bucket.remove(box):
            tree.delete(index)
        elif bucket.partitions or len(bucket.entries) > 2 * BUCKET_SIZE:
            return  # Loose bounds are safe, and these would be slow to find.
        elif key[1] in (tree.nearest[index], tree.farthest[index]):
            tree.tighten(index, [high for _, high in self._keys(bucket)])
        else:
            return
        repair(way)
        if not root.children:
            self._set_tree(key, None)

    def _keys(self, bucket: Bucket) -> list[Cuts]:
        return [box.sets[self.dimension].hull or () for box in bucket.entries]

    def _set_tree(self, key: Cuts, tree: RangeTree | None) -> None:
        if type(key[0]) is str:
            self.strings = tree
        else:
            self.numbers = tree


def pieces(boxes: tuple[Conjunction, ...], index_size: int) -> tuple[Conjunction, ...]:
    """The same union, with scattered ranges taken apart, since their hull would say little."""
    result: list[Conjunction] = []
    for box in boxes:
        for dimension, values in box.sets.items():
            if _is_scattered(values) and _is_worth_cutting(box, values, index_size):
                result += [
                    Conjunction(
                        box.sets | {dimension: value_set.on_line(cuts)},
                        box.leftovers,
                        box.attributes,
                    )
                    for line in (values.numbers, values.strings)
                    for cuts in value_set.ranges(line)
                ]
                break
        else:
            result.append(box)
    return boxes if len(result) == len(boxes) else tuple(result)


def _is_worth_cutting(box: Conjunction, values: ValueSet, index_size: int) -> bool:
    """A merger has many ranges and is replaced often. In a small index, an equality finds it."""
    if len(box.sets) > _MAX_PIECE_DIMENSIONS:
        return False
    if index_size > _SMALL_INDEX or len(values.numbers) + len(values.strings) <= 2 * _FEW_RANGES:
        return True
    return not any(other.points for other in box.sets.values())


def _is_scattered(values: ValueSet) -> bool:
    numbers, strings = values.numbers, values.strings
    if len(numbers) + len(strings) <= 2 or values.flags or values.points is not None:
        return False
    if len(strings) == 4 and not numbers and strings[2].startswith(strings[0]):
        return False  # A topic and what is below it lie close together.
    # What runs from end to end is an inequality, which no index can help with.
    return not any(len(cuts) & 1 and cuts[0] in ("", -math.inf) for cuts in (numbers, strings))


def _line(point: object) -> type:
    return float if type(point) is int else type(point)


def _can_file(box: Conjunction, dimension: Dimension) -> bool:
    values = box.sets.get(dimension)
    return values is not None and bool(values.hull or _filed_points(box, values))


def _filed_points(box: Conjunction, values: ValueSet) -> tuple[Any, ...] | None:
    """Lists multiply the copies of a conjunction. Past a cap, all but the longest are ranges."""
    points = values.points
    if points is None or len(points) == 1:
        return points
    lists = [other.points for other in box.sets.values() if other.points]
    if len(lists) <= 64 and math.prod(map(len, lists)) <= _MAX_COPIES:
        return points
    return points if points is max(lists, key=len) else None


def _scores(entries: dict[Conjunction, Any], trail: Trail) -> dict[Dimension, float]:
    """For each dimension that is of any use, about how many pairs of a sample it tells apart."""
    sample = list(islice(reversed(entries), _SAMPLE_SIZE))
    # For each dimension: the sets that would be filed by value, and the hulls of those by range.
    columns: dict[Dimension, tuple[list[ValueSet], list[Cuts], list[Cuts]]] = {}
    for box in sample:
        for dimension, values in islice(box.sets.items(), _MAX_SCORED_DIMENSIONS):
            if dimension in trail:
                continue
            if _filed_points(box, values):
                columns.setdefault(dimension, ([], [], []))[0].append(values)
            elif values.hull:
                _, numbers, strings = columns.setdefault(dimension, ([], [], []))
                (strings if values.strings else numbers).append(values.hull)
    scores = {}
    for dimension, (lists, numbers, strings) in columns.items():
        filed = len(lists) + len(numbers) + len(strings)
        score = 0.5 * filed * (len(sample) - filed)
        score += len(lists) * (filed - len(lists)) + len(numbers) * len(strings)
        for one, other in combinations(lists, 2):
            if one.points == other.points:
                score += 0.01
            else:
                score += 1.1 if len(one.points or ()) == 1 or not one.overlaps(other) else 0.3
        for hulls in (numbers, strings):
            for first, second in combinations(sorted(hulls), 2):
                if first != second:
                    score += 1 if first[1] <= second[0] else 0.3
        if score:
            scores[dimension] = score
    return scores
