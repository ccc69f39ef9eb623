"""Searching a box tree for the conjunctions that may stand in some relation to a given one.

Each search yields the entries of the buckets that it cannot rule out, and may repeat some.
"""

from collections.abc import Iterator
from typing import Any, TypeAlias

from contrada.covering.box_tree import Bucket, Partition
from contrada.covering.conjunction import Conjunction, Dimension, Part
from contrada.covering.value_set import (
    ABSENT,
    ANY_VALUE,
    OTHER,
    ValueSet,
    boolean_points,
    hull_of,
)

Entries: TypeAlias = Iterator[dict[Conjunction, Any]]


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
            if values.points is not None:
                point = cuts[0] if cuts else boolean_points(values.flags)[0]
                if child := partition.points.get(point):
                    stack.append(child)
            tree = partition.numbers if values.numbers else partition.strings
            if tree and cuts:
                low, high = hull_of(cuts[:2])
                tree.search(stack, (None, low), (high, None))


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
                yield from _enter(partition, values, stack, whole=True)


def touching(root: Bucket, box: Conjunction) -> Entries:
    stack = [root]
    while stack:
        bucket = stack.pop()
        if bucket.entries:
            yield bucket.entries
        for partition in bucket.partitions.values() if bucket.partitions else ():
            yield from _enter(partition, box.along(partition.dimension), stack, whole=False)


def required_paths(box: Conjunction) -> list[Dimension]:
    """What every conjunction that this one covers must name."""
    return [
        dimension
        for dimension, values in box.sets.items()
        if not values.flags & ABSENT and not isinstance(dimension, Part)
    ]


def _enter(partition: Partition, values: ValueSet, stack: list[Bucket], whole: bool) -> Entries:
    """Find the buckets with something in `values`, wholly or in part."""
    if partition.points:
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
            if whole:
                tree.search(stack, (low, high), (None, high))
            else:
                tree.search(stack, (None, high), (low, None))
