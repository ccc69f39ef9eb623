"""Searching a box tree for the conjunctions that may stand in some relation to a given one.

Each search yields the entries of the buckets that it cannot rule out, and may repeat some.
"""

from collections.abc import Iterator
from functools import partial
from typing import Any, TypeAlias

from contrada.covering.box_tree import Bucket, Partition
from contrada.covering.conjunction import Conjunction, Dimension, Part
from contrada.covering.range_tree import Envelope, RangeTree
from contrada.covering.value_set import (
    ABSENT,
    ANY_VALUE,
    OTHER,
    TRUE,
    ValueSet,
    boolean_points,
    hull_of,
)

Entries: TypeAlias = Iterator[dict[Conjunction, Any]]

# No filter can hold a lone surrogate, so no attribute's name starts with one.
_MARK = "\ud800"
_MARKED = ValueSet(flags=TRUE)


def marked(box: Conjunction) -> Conjunction:
    """With a made-up attribute for each leftover, so that a tree can sort by those too.

    A tree of marked boxes takes marked ones in `around` and `inside`, and plain ones in `touching`.
    """
    if not box.leftovers:
        return box
    sets = box.sets | {_MARK + text: _MARKED for text in box.leftovers}
    return Conjunction(sets, box.leftovers, box.attributes)


def around(root: Bucket, box: Conjunction) -> Entries:
    """Whatever covers the box holds its first range along each dimension."""
    stack = [root]
    while stack:
        bucket = stack.pop()
        if bucket.entries:
            yield bucket.entries
        for partition in bucket.partitions.reachable(box.sets) if bucket.partitions else ():
            values = box.along(partition.dimension)
            if values.flags & (ABSENT | OTHER):
                continue
            cuts = values.numbers or values.strings
            if child := partition.points.get(cuts[0] if cuts else boolean_points(values.flags)[0]):
                stack.append(child)
            tree = partition.numbers if values.numbers else partition.strings
            if tree and cuts:
                low, high = hull_of(cuts[:2])
                tree.search(stack, (None, low), (high, None), partial(_may_be_around, box))


def inside(root: Bucket, box: Conjunction) -> Entries:
    needed = set(required_paths(box))
    stack = [root]
    while stack:
        bucket = stack.pop()
        if bucket.entries:
            yield bucket.entries
        for partition in bucket.partitions.values() if bucket.partitions else ():
            if needed <= partition.named:
                values = box.sets.get(partition.dimension, ANY_VALUE)
                yield from _enter(partition, values, stack, within=box)


def touching(root: Bucket, box: Conjunction) -> Entries:
    stack = [root]
    while stack:
        bucket = stack.pop()
        if bucket.entries:
            yield bucket.entries
        for partition in bucket.partitions.values() if bucket.partitions else ():
            dimension = partition.dimension
            is_mark = isinstance(dimension, str) and dimension.startswith(_MARK)
            values = ANY_VALUE if is_mark else box.along(dimension)
            yield from _enter(partition, values, stack, within=None)


def required_paths(box: Conjunction) -> list[Dimension]:
    """What every conjunction that this one covers must name."""
    return [
        dimension
        for dimension, values in box.sets.items()
        if not values.flags & ABSENT and not isinstance(dimension, Part)
    ]


def _enter(
    partition: Partition, values: ValueSet, stack: list[Bucket], within: Conjunction | None
) -> Entries:
    """Find the buckets with something in `values`: wholly, if it must lie `within` a box."""
    too_loose = within and any(within.sets.get(d, ANY_VALUE).points for d in partition.loose)
    if partition.points and not too_loose:
        every = values is ANY_VALUE
        for bucket in partition.points.values() if every else partition.buckets_at(values):
            # Yielding at once spares a caller who wants one hit from listing a million buckets.
            if bucket.partitions:
                stack.append(bucket)
            else:
                yield bucket.entries
    for tree, cuts in ((partition.numbers, values.numbers), (partition.strings, values.strings)):
        if tree and cuts:
            low, high = hull_of(cuts)
            if within:
                tree.search(stack, (low, high), (None, high), partial(_may_be_inside, within))
            else:
                tree.search(stack, (None, high), (low, None))


def _may_be_around(box: Conjunction, node: Bucket | RangeTree) -> bool:
    for dimension, (least_low, _, _, greatest_high) in _envelope(node).items():
        values = box.along(dimension)
        cuts = values.strings if type(least_low) is str else values.numbers
        if not cuts:
            return False
        low, high = hull_of(cuts[:2])
        if low < least_low or greatest_high < high:
            return False
    return True


def _may_be_inside(box: Conjunction, node: Bucket | RangeTree) -> bool:
    for dimension, (_, greatest_low, least_high, _) in _envelope(node).items():
        values = box.sets.get(dimension, ANY_VALUE)
        cuts = values.strings if type(greatest_low) is str else values.numbers
        if not cuts:
            return False
        low, high = hull_of(cuts)
        if greatest_low < low or high < least_high:
            return False
    return True


def _envelope(node: Bucket | RangeTree) -> Envelope:
    """Ranges that are open at one end all overlap, so it takes their other dimensions to prune."""
    if node.envelope is None:
        parts: list[Envelope]
        if isinstance(node, RangeTree):
            parts = [_envelope(child) for child in node.children]
        elif node.partitions:
            parts = [{}]
        else:
            parts = [
                {
                    d: (h[0], h[0], h[1], h[1])
                    for d, values in box.sets.items()
                    if (h := values.hull)
                }
                for box in node.entries
            ]
        node.envelope = {}
        for dimension, first in parts[0].items():
            is_text = type(first[0]) is str
            rows = [row for part in parts if (row := part.get(dimension))]
            if len(rows) == len(parts) and all((type(row[0]) is str) == is_text for row in rows):
                a, b, c, d = zip(*rows, strict=True)
                node.envelope[dimension] = (min(a), max(b), min(c), max(d))
    return node.envelope
