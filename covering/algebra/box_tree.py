"""The structure under every index: conjunctions, sorted by whatever tells them apart.

It alternates between choosing an attribute and sorting by its values, as does the BE-Tree of
Sadoghi and Jacobsen (SIGMOD 2011).

- A `Bucket` holds a few conjunctions. When it overflows, it finds the dimension on which they
  differ most, and moves those that constrain it into a `Partition`. An equality that all of them
  share tells nothing apart, so it is the last resort.
- A partition files single values in a dict and ranges in a `RangeTree`. Both lead to more buckets.
  An IN list is filed under each of its values, or if it is very long, as their range.
- A conjunction goes to the bucket's oldest partition that can file it. So adding and removing
  take the same path, and a new partition never disturbs an older one.
- Only what demands a present value is filed, so a search skips the partitions of absent attributes.
- The tree narrows a search and proves nothing. Callers check each conjunction that they reach.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator
from itertools import combinations, islice
from typing import Any, ClassVar, TypeAlias

from sortedcontainers import SortedList

from contrada.covering.algebra import value_set
from contrada.covering.algebra.conjunction import Conjunction, Dimension
from contrada.covering.algebra.projections import RegionProjection
from contrada.covering.algebra.range_tree import Envelope, RangeTree, repair
from contrada.covering.algebra.value_set import Cuts, Unlisted, ValueSet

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


class Bucket:
    """Maps conjunctions to their owners. The root bucket is the tree."""

    __slots__ = ("entries", "envelope", "limit", "partitions", "trail")

    # A subclass may tune these. All the buckets of a tree are of the root's class.
    capacity: ClassVar[int] = 8
    few: ClassVar[int] = 8  # So many entries are quicker to scan than to search.
    fanout: ClassVar[int] = 16  # Of the range trees above such buckets.
    # A bucket of ranges splits if their dimension scores this share of the best one's score.
    odds: ClassVar[float] = 0.6
    max_filed_points: ClassVar[int] = 16_384  # Of one filter.
    # One division moves no more than this, so that no addition takes long.
    max_moved: ClassVar[int] = 1024
    max_moved_points: ClassVar[int] = 32_768
    # Kinds of dimension that are worth a partition only if several entries have the same one.
    costly: ClassVar[tuple[type, ...]] = (RegionProjection,)

    def __init__(self, trail: Trail = ()) -> None:
        self.entries: dict[Conjunction, Any] = {}
        self.partitions: Partitions | None = None
        self.limit = self.capacity
        self.trail = trail
        self.envelope: Envelope | None = None  # Made by the searches that use it.

    def add(self, box: Conjunction, owner: object) -> None:
        if self.put(box, owner):
            self.divide(_scores(self))

    def put(self, box: Conjunction, owner: object) -> bool:
        """Add without dividing, and return whether this bucket has overflowed."""
        self.envelope = None
        if self.partitions and (partition := self.partitions.home_of(box)):
            partition.add(box, owner)
        else:
            self.keep(box, owner)
        return len(self.entries) > self.limit

    def remove(self, box: Conjunction) -> bool:
        """Remove the conjunction, and return whether this bucket is now empty."""
        if box in self.entries:
            self.drop(box)
            if self.limit > 2 * len(self.entries):
                self.limit = max(self.capacity, 2 * len(self.entries))
        else:
            assert self.partitions
            partition = self.partitions.home_of(box)
            assert partition
            if partition.remove(box):
                del self.partitions[partition.dimension]
                self.partitions.indirect.pop(partition.dimension, None)
        return not self.entries and not self.partitions

    def keep(self, box: Conjunction, owner: object) -> None:
        self.entries[box] = owner

    def drop(self, box: Conjunction) -> object:
        return self.entries.pop(box)

    def after_split(self) -> None:
        self.limit = max(self.capacity, len(self.entries) * 3 // 2)

    def divide(self, scores: dict[Dimension, float]) -> None:
        """Move entries into partitions, by the dimension with the best score if possible."""
        count = len(self.entries)
        crowded = count > 2 * self.few
        if scores and len(self.trail) < _MAX_DEPTH and not self._move_out(scores, crowded):
            self.limit = 0  # The next addition goes on with it.
            return
        # What cannot be told apart is looked at again only once it has grown by a good part.
        is_futile = count - len(self.entries) <= 1
        growth = min(len(self.entries), self.max_moved // 2) if crowded or is_futile else 0
        self.limit = max(self.capacity, len(self.entries) + growth)

    def _move_out(self, scores: dict[Dimension, float], crowded: bool) -> bool:
        """False if long lists made it stop early."""
        partitions = self.partitions = self.partitions or Partitions()
        best = max(scores, key=scores.__getitem__)
        moved_points = 0
        for box in reversed(list(islice(reversed(self.entries), self.max_moved))):
            if moved_points > self.max_moved_points:
                return False
            home = partitions.home_of(box)
            if home is None and _can_file(box, best):
                home = partitions.open(best, self)
            elif home is None and crowded:
                # A crowd is looked at seldom, so all in it that can leave must do so now.
                usable = [d for d in box.sets if d not in self.trail and _can_file(box, d)]
                usable = [d for d in usable if d in scores or type(d) not in self.costly]
                if usable:
                    dimension = max(reversed(usable), key=lambda d: scores.get(d, 0))
                    home = partitions.open(dimension, self)
            if home is not None:
                home.add(box, self.drop(box))
                moved_points += len(_filed_points(box, box.sets[home.dimension]) or ())
        return True


class Partitions(dict[Dimension, "Partition"]):
    """A bucket's partitions. `indirect` repeats those on paths and parts."""

    __slots__ = ("indirect", "opened")

    def __init__(self) -> None:
        self.indirect: dict[Dimension, Partition] = {}
        self.opened = 0

    def open(self, dimension: Dimension, parent: Bucket) -> Partition:
        self.opened += 1
        partition = self[dimension] = Partition(dimension, self.opened, parent)
        if not isinstance(dimension, str):
            self.indirect[dimension] = partition
        return partition

    def home_of(self, box: Conjunction) -> Partition | None:
        oldest = None
        for dimension, values in box.sets.items():
            partition = self.get(dimension)
            if partition is None or (oldest is not None and oldest.serial < partition.serial):
                continue
            if values.hull or _filed_points(box, values):
                oldest = partition
        return oldest

    def reachable(self, present: Iterable[Dimension]) -> Iterable[Partition]:
        """At least those that something with only these attributes present could enter."""
        if len(self) <= FEW_PARTITIONS:
            return self.values()
        named = [self[name] for name in present if isinstance(name, str) and name in self]
        return [*named, *self.indirect.values()]


class Partition:
    """The conjunctions below a bucket that are sorted by one dimension."""

    __slots__ = (
        "dimension",
        "kind",
        "loose",
        "named",
        "numbers",
        "ordered",
        "points",
        "serial",
        "strings",
        "trail",
    )

    def __init__(self, dimension: Dimension, serial: int, parent: Bucket) -> None:
        self.kind = type(parent)
        self.trail = (*parent.trail, dimension)  # That of the buckets under `points`.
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

    def add(self, box: Conjunction, owner: object) -> None:
        self.named.update(box.sets)
        values = box.sets[self.dimension]
        points = _filed_points(box, values)
        if points is None:
            assert values.hull
            self._add_range(box, owner, values.hull)
            return
        if not self.points:
            self.loose = [d for d, other in box.sets.items() if other.points is None]
        for dimension in self.loose:
            if dimension not in box.sets or box.sets[dimension].points is not None:
                self.loose = [d for d in self.loose if d != dimension]
        for point in points:
            bucket = self.points.get(point)
            if bucket is None:
                bucket = self.points[point] = self.kind(self.trail)
                if self.ordered is not None:
                    self.ordered[_line(point)].add(point)
            bucket.add(box, owner)

    def remove(self, box: Conjunction) -> bool:
        """Remove the conjunction, and return whether this partition is now empty."""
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
        if len(self.points) <= self.kind.few + len(values.numbers) + len(values.strings):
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

    def _add_range(self, box: Conjunction, owner: object, key: Cuts) -> None:
        tree = self.strings if type(key[0]) is str else self.numbers
        if tree is None:
            tree = RangeTree()
            tree.insert(0, self.kind((*self.trail[:-1], None)), key, [key[1]])
            self._set_tree(key, tree)
        path = tree.admit(key)
        tree, index = path[-1]
        bucket: Bucket = tree.children[index]
        if not bucket.put(box, owner):
            return
        scores = _scores(bucket)
        # One more bucket in this tree is cheaper to search than one more level, so it gets odds.
        own_score, best_score = scores.get(self.dimension, 0), max(scores.values(), default=0)
        sideways = not bucket.partitions and own_score > bucket.odds * best_score
        if (
            sideways
            and len(bucket.entries) <= 2 * bucket.max_moved
            and self._split(bucket, tree, index)
        ):
            repair(path, bucket.fanout)
        else:
            bucket.divide(scores)

    def _split(self, bucket: Bucket, tree: RangeTree, index: int) -> bool:
        keys = self._keys(bucket)
        distinct = sorted(dict.fromkeys(keys))
        middle = len(distinct) // 2
        if not middle:
            return False
        upper = self.kind(bucket.trail)
        for key, box in zip(keys, list(bucket.entries), strict=True):
            if key >= distinct[middle]:
                upper.keep(box, bucket.drop(box))
        bucket.after_split()
        upper.after_split()
        tree.tighten(index, [high for _, high in distinct[:middle]])
        tree.insert(index + 1, upper, distinct[middle], [high for _, high in distinct[middle:]])
        return True

    def _remove_range(self, box: Conjunction, key: Cuts) -> None:
        root = self.strings if type(key[0]) is str else self.numbers
        assert root
        path = root.path_to(key)
        tree, index = path[-1]
        bucket: Bucket = tree.children[index]
        if bucket.remove(box):
            tree.delete(index)
        elif bucket.partitions or len(bucket.entries) > 2 * bucket.few:
            return  # Loose bounds are safe, and these would be slow to find.
        elif key[1] in (tree.nearest[index], tree.farthest[index]):
            tree.tighten(index, [high for _, high in self._keys(bucket)])
        else:
            return
        repair(path, bucket.fanout)
        if not root.children:
            self._set_tree(key, None)

    def _keys(self, bucket: Bucket) -> list[Cuts]:
        return [box.sets[self.dimension].hull or () for box in bucket.entries]

    def _set_tree(self, key: Cuts, tree: RangeTree | None) -> None:
        if type(key[0]) is str:
            self.strings = tree
        else:
            self.numbers = tree


def with_capped_lists(
    boxes: tuple[Conjunction, ...], kind: type[Bucket] = Bucket
) -> tuple[Conjunction, ...]:
    """Mark the sets past a total size as `Unlisted`, so that one filter cannot flood an index."""
    room = 2 * kind.max_filed_points
    changed: dict[Conjunction, Conjunction] = {}
    for box in boxes:
        for dimension, values in box.sets.items():
            if (cuts := len(values.numbers) + len(values.strings)) <= 3:
                continue
            if cuts <= room:
                room -= cuts
                continue
            if box not in changed:
                changed[box] = Conjunction(dict(box.sets), box.residuals, box.attributes)
            changed[box].sets[dimension] = Unlisted(values.numbers, values.strings, values.flags)
    return tuple(changed.get(box, box) for box in boxes) if changed else boxes


def split_scattered(
    boxes: tuple[Conjunction, ...], index_size: int, kind: type[Bucket]
) -> tuple[Conjunction, ...]:
    """Split each box that has scattered ranges into one for each, as their hull says little."""
    if len(boxes) == 1 and boxes[0].is_plain():
        return boxes
    result: list[Conjunction] = []
    for box in (boxes := with_capped_lists(boxes, kind)):
        for dimension, values in box.sets.items():
            if len(values.numbers) + len(values.strings) <= 2 or type(values) is Unlisted:
                continue
            if _is_scattered(values) and _is_worth_cutting(box, values, index_size):
                result += [
                    Conjunction(
                        box.sets | {dimension: value_set.on_line(cuts)},
                        box.residuals,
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
    if values.flags or values.points is not None:
        return False
    if len(strings) == 4 and not numbers and strings[2].startswith(strings[0]):
        return False  # A topic and what is below it lie close together.
    # What runs from end to end is an inequality, which no index can help with.
    return not (value_set.is_endless(numbers) or value_set.is_endless(strings))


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
    if type(values) is Unlisted:
        return None
    lists = [other.points for other in box.sets.values() if other.points]
    if len(lists) <= 64 and math.prod(map(len, lists)) <= _MAX_COPIES:
        return points
    return points if points is max(lists, key=len) else None


def _scores(bucket: Bucket) -> dict[Dimension, float]:
    """For each dimension that is of any use, about how many pairs of a sample it tells apart."""
    # Spread out, since filters that come one after another tend to be alike.
    step = min(len(bucket.entries), bucket.capacity) // _SAMPLE_SIZE or 1
    sample = list(islice(reversed(bucket.entries), 0, step * _SAMPLE_SIZE, step))
    # For each dimension: the sets that would be filed by value, and the hulls of those by range.
    columns: dict[Dimension, tuple[list[ValueSet], list[Cuts], list[Cuts]]] = {}
    for box in sample:
        for dimension, values in islice(box.sets.items(), _MAX_SCORED_DIMENSIONS):
            if dimension in bucket.trail:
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
        if score and (filed > 1 or type(dimension) not in bucket.costly):
            scores[dimension] = score
    return scores
