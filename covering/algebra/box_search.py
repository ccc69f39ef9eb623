"""Searching a box tree for the conjunctions that may stand in some relation to a given one.

Each search yields the entries of the buckets that it cannot rule out, and may repeat some. The
tree may hold boxes with projections, but the given one is always plain.
"""

import math
from collections.abc import Callable, Iterator
from functools import partial
from itertools import islice
from typing import Any, TypeAlias

from contrada.covering.algebra import projections
from contrada.covering.algebra.box_tree import FEW_PARTITIONS, Bucket, Partition
from contrada.covering.algebra.conjunction import Conjunction, Dimension, Part
from contrada.covering.algebra.projections import is_projection
from contrada.covering.algebra.range_tree import Envelope, RangeTree
from contrada.covering.algebra.value_set import (
    ABSENT,
    ANY_VALUE,
    OTHER,
    ValueSet,
    boolean_points,
    hull_of,
    one_of,
)

_MAX_ENVELOPED_BOXES = 256
_MAX_ENVELOPED_DIMENSIONS = 16

Entries: TypeAlias = Iterator[dict[Conjunction, Any]]
# Whether a node of a range tree is worth entering.
_Worth: TypeAlias = Callable[[Bucket | RangeTree], bool]


def around(root: Bucket, box: Conjunction) -> Entries:
    """Search for the conjunctions that cover this one."""
    worth = partial(_may_hold, box, True)
    stack = [root]
    while stack:
        bucket = stack.pop()
        if bucket.entries:
            yield bucket.entries
        if not (partitions := bucket.partitions):
            continue
        # A list of attributes says something of every other one.
        every = len(partitions) <= FEW_PARTITIONS or box.attributes is not None
        for partition in (
            partitions.values() if every else partitions.reachable(projections.names(box))
        ):
            dimension = partition.dimension
            if dimension in box.sets or not is_projection(dimension):
                _enter_wider(partition, box.along(dimension), stack, worth)
            else:
                yield from _enter_projection(partition, box, True, stack, worth)


def inside(root: Bucket, box: Conjunction) -> Entries:
    """Search for the conjunctions that this one covers."""
    worth = partial(_may_hold, box, False)
    needed = set(required_paths(box))
    stack = [root]
    while stack:
        bucket = stack.pop()
        if bucket.entries:
            yield bucket.entries
        for partition in bucket.partitions.values() if bucket.partitions else ():
            if not needed <= partition.named:
                continue
            values = box.sets.get(partition.dimension, ANY_VALUE)
            if values is ANY_VALUE and is_projection(partition.dimension):
                yield from _enter_projection(partition, box, False, stack, worth)
                continue
            if partition.points and not _is_too_loose(partition, box):
                yield from _enter_points(partition, values, stack)
            if partition.numbers or partition.strings:
                _enter_ranges(partition, values, stack, worth)


def touching(root: Bucket, box: Conjunction) -> Entries:
    """Search for the conjunctions that overlap this one."""
    stack = [root]
    while stack:
        bucket = stack.pop()
        if bucket.entries:
            yield bucket.entries
        for partition in bucket.partitions.values() if bucket.partitions else ():
            values = (
                ANY_VALUE if is_projection(partition.dimension) else box.along(partition.dimension)
            )
            yield from _enter_points(partition, values, stack)
            _enter_ranges(partition, values, stack, None)


def required_paths(box: Conjunction) -> list[Dimension]:
    """List the dimensions that every conjunction covered by this one must name."""
    names: list[Dimension] = [
        dimension
        for dimension, values in box.sets.items()
        if not values.flags & ABSENT and not isinstance(dimension, Part)
    ]
    return names + projections.residual_names(box) if box.residuals else names


def _is_too_loose(partition: Partition, box: Conjunction) -> bool:
    for dimension in partition.loose:  # noqa: SIM110 - a generator would cost more than the test
        if box.sets.get(dimension, ANY_VALUE).points:
            return True
    return False


def _enter_projection(
    partition: Partition, box: Conjunction, wider: bool, stack: list[Bucket], worth: _Worth
) -> Entries:
    values, inverted = projections.view(box, partition.dimension, wider)
    if wider != inverted and values:
        if values.points and len(values.points) > 1:
            # What covers them all is filed under each, so the least crowded will do.
            values = one_of([min(values.points, key=partial(_crowding, partition))])
        _enter_wider(partition, values, stack, worth)
        return
    if wider != inverted:
        values = ANY_VALUE  # Every set covers an empty one.
    yield from _enter_points(partition, values, stack)
    _enter_ranges(partition, values, stack, worth)


def _crowding(partition: Partition, point: object) -> float:
    bucket = partition.points.get(point)
    if bucket is None:
        return 0
    return math.inf if bucket.partitions else len(bucket.entries)


def _enter_wider(
    partition: Partition, values: ValueSet, stack: list[Bucket], worth: _Worth
) -> None:
    """Find the buckets with something that holds the first range of `values`."""
    if values.flags & (ABSENT | OTHER):
        return
    cuts = values.numbers or values.strings
    if child := partition.points.get(cuts[0] if cuts else boolean_points(values.flags)[0]):
        stack.append(child)
    tree = partition.numbers if values.numbers else partition.strings
    if tree and cuts:
        low, high = hull_of(cuts[:2])
        tree.search(stack, (None, low), (high, None), worth)


def _enter_points(partition: Partition, values: ValueSet, stack: list[Bucket]) -> Entries:
    for bucket in (
        partition.points.values() if values is ANY_VALUE else partition.buckets_at(values)
    ):
        # Yielding at once spares a caller who wants one hit from listing a million buckets.
        if bucket.partitions:
            stack.append(bucket)
        else:
            yield bucket.entries


def _enter_ranges(
    partition: Partition, values: ValueSet, stack: list[Bucket], worth: _Worth | None
) -> None:
    """Find the buckets with a range that lies within `values`, or without `worth`, touches it."""
    for tree, cuts in ((partition.numbers, values.numbers), (partition.strings, values.strings)):
        if tree and cuts:
            low, high = hull_of(cuts)
            if worth:
                tree.search(stack, (low, high), (None, high), worth)
            else:
                tree.search(stack, (None, high), (low, None))


def _may_hold(box: Conjunction, wider: bool, node: Bucket | RangeTree) -> bool:
    """Whether something below the node may be wider than the box, or else narrower."""
    for dimension, (least_low, greatest_low, least_high, greatest_high) in envelope_of(
        node
    ).items():
        values, outward = box.sets.get(dimension), wider
        if values is None and is_projection(dimension):
            values, inverted = projections.view(box, dimension, wider)
            outward = wider != inverted
            if outward and not values:
                continue
        elif values is None:
            values = box.along(dimension) if wider else ANY_VALUE
        cuts = values.strings if type(least_low) is str else values.numbers
        if not cuts:
            return False
        low, high = hull_of(cuts[:2] if outward else cuts)
        if outward and (low < least_low or greatest_high < high):
            return False
        if not outward and (greatest_low < low or high < least_high):
            return False
    return True


def envelope_of(node: Bucket | RangeTree) -> Envelope:
    """Ranges that are open at one end all overlap, so it takes their other dimensions to prune."""
    if node.envelope is None:
        parts: list[Envelope]
        if isinstance(node, RangeTree):
            parts = [envelope_of(child) for child in node.children]
        elif node.partitions or len(node.entries) > _MAX_ENVELOPED_BOXES:
            parts = [{}]
        else:
            parts = [
                {
                    d: (h[0], h[0], h[1], h[1])
                    for d, values in islice(box.sets.items(), _MAX_ENVELOPED_DIMENSIONS)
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
