"""Packing the parts of a box tree into slabs, once rows have come by often enough to pay for it.

- New entries wait `unpacked` in their bucket and are tested one by one, until that has cost a good
  part of what packing them would.
- A removed entry stays in its slab until enough have gone. Its owner must tell that it is gone.
- A node of a range tree is packed too. Its entries are its children, each with the box around all
  that is below it, as in an R-tree. So a row that misses on another dimension stops early.
- An addition unpacks the nodes above it. Rows then find their buckets by the one dimension.
"""

from __future__ import annotations

from itertools import islice
from typing import Any, ClassVar

from contrada.covering.algebra import value_set
from contrada.covering.algebra.box_search import envelope_of
from contrada.covering.algebra.box_tree import Bucket, Partition, Trail
from contrada.covering.algebra.conjunction import Conjunction, Dimension
from contrada.covering.algebra.range_tree import RangeTree
from contrada.covering.algebra.value_set import ValueSet
from contrada.covering.matching.derived import Hint, Row, holds, is_within
from contrada.covering.matching.hints import Threshold
from contrada.covering.matching.lines import line_of
from contrada.covering.matching.prefilters import prefilters_for
from contrada.covering.matching.slabs import MAX_ENTRIES, Slab

_Tests = dict[Dimension, list[tuple[int, ValueSet]]]

# All packed buckets share it, and so it is never written to.
_NONE_UNPACKED: dict[Conjunction, Any] = {}
_COST_OF_A_BOX = 4  # In cuts.


class SlabBucket(Bucket):
    """Each entry is `unpacked` or in a slab. Until there is a slab, `unpacked` is `entries`."""

    __slots__ = ("gone", "scanned", "slabs", "unpacked")

    capacity = 128
    fanout = 64
    odds = 0.8
    costly = (Threshold,)
    slab_size: ClassVar[int] = MAX_ENTRIES
    packing_cost: ClassVar[int] = 60  # Of a slab of any size, in tests of an unpacked entry.
    never_packed: ClassVar[int] = 2  # No slab is quicker than testing so few one by one.
    # Larger conjunctions are left to be tested one by one, which bounds the work of packing.
    max_cuts: ClassVar[int] = 32
    least_prefiltered: ClassVar[int] = 4

    def __init__(self, trail: Trail = ()) -> None:
        Bucket.__init__(self, trail)
        self.slabs: tuple[Slab, ...] = ()
        self.unpacked = self.entries
        self.scanned = 0
        self.gone = 0

    def keep(self, box: Conjunction, owner: object) -> None:
        if self.unpacked is _NONE_UNPACKED:
            self.unpacked = {}
        self.entries[box] = self.unpacked[box] = owner
        if len(self.unpacked) >= self.slab_size:
            self._pack()

    def drop(self, box: Conjunction) -> object:
        owner = self.entries.pop(box)
        if self.slabs and self.unpacked.pop(box, None) is None:
            self.gone += 1
            if 2 * self.gone > len(self.entries):
                self._unpack(0)
                if len(self.unpacked) >= self.slab_size:
                    self._pack()
                while self.slabs and not self.entries:
                    self._unpack(0)
        return owner

    def pack_if_due(self) -> int:
        """Note a scan of the unpacked entries, or spare it. Returns the work done, in cuts."""
        self.scanned += len(self.unpacked)
        last = len(self.slabs[-1].boxes) if self.slabs else 0
        merging = 0 < last <= self.slab_size - len(self.unpacked)
        if self.scanned < self.packing_cost + len(self.unpacked) + (last if merging else 0):
            return 0
        if merging:
            self._unpack(len(self.slabs) - 1)
        return self._pack()

    def _pack(self) -> int:
        entries = iter(self.unpacked.items())
        slab, work = self._slab_of(dict(islice(entries, self.slab_size)))
        self.slabs += (slab,)
        self.unpacked = dict(entries) or _NONE_UNPACKED
        self.scanned = 0
        return work

    def _slab_of(self, entries: dict[Conjunction, Any]) -> tuple[Slab, int]:
        tests: _Tests = {}
        unconfirmed = oversized = work = 0
        for position, box in enumerate(entries):
            bit, cuts = 1 << position, 0
            for dimension, values in box.sets.items():
                if dimension in self.trail or isinstance(dimension, Hint):
                    continue  # The path to this bucket has tested it, or a prefilter will.
                size = len(values.numbers) + len(values.strings) or 1
                if cuts + size > self.max_cuts:
                    oversized |= bit
                else:
                    cuts += size
                    tests.setdefault(dimension, []).append((bit, values))
            if box.residuals:
                unconfirmed |= bit
            work += cuts + _COST_OF_A_BOX
        unconfirmed |= oversized
        boxes, owners = tuple(entries), tuple(entries.values())
        confirm = None
        if unconfirmed:
            confirm = _Confirmer(boxes, owners, unconfirmed, oversized, self.least_prefiltered)
        slab = Slab(_lines(tests, len(boxes)), boxes, owners, unconfirmed, confirm)
        return slab, work + 8 * len(tests) + 16 * unconfirmed.bit_count()

    def _unpack(self, index: int) -> None:
        slab = self.slabs[index]
        self.slabs = self.slabs[:index] + self.slabs[index + 1 :]
        pairs = zip(slab.boxes, slab.owners, strict=True)
        kept = {box: owner for box, owner in pairs if self.entries.get(box) is owner}
        self.gone -= len(slab.boxes) - len(kept)
        self.unpacked = self.unpacked | kept if self.slabs else self.entries


class _Confirmer:
    """Evaluates what a slab's lines leave open: residuals, and boxes with too many cuts."""

    __slots__ = ("_boxes", "_oversized", "_owners", "_prefilters", "_unconfirmed")

    def __init__(
        self,
        boxes: tuple[Conjunction, ...],
        owners: tuple[Any, ...],
        unconfirmed: int,
        oversized: int,
        least_prefiltered: int,
    ) -> None:
        self._boxes, self._owners = boxes, owners
        self._unconfirmed, self._oversized = unconfirmed, oversized
        self._prefilters = prefilters_for(boxes, least_prefiltered)

    def __call__(self, row: Row, mask: int) -> int:
        columns, cells, memo = row.columns, row.cells, row.memo
        for prefilter in self._prefilters:
            if (mask & prefilter.all_bits).bit_count() > prefilter.cost:
                mask &= ~prefilter.all_bits | prefilter.passing(columns, cells, memo)
        unconfirmed = mask & self._unconfirmed
        mask ^= unconfirmed
        while unconfirmed:
            position = unconfirmed.bit_length() - 1
            unconfirmed ^= (bit := 1 << position)
            box = self._boxes[position]
            if self._oversized & bit and not is_within(box, columns, cells, memo):
                continue
            if holds(box, columns, cells, memo):
                mask |= bit
                if row.any_will_do and self._owners[position].is_wanted:
                    break
        return mask


def pack_some(tree: RangeTree, partition: Partition) -> int:
    """Take the next short step toward `tree.slab`. Returns the work done, in cuts."""
    for child in tree.children:
        if type(child) is RangeTree:
            if child.slab is None:
                return pack_some(child, partition)
        elif child.envelope is None:
            envelope_of(child)
            return _COST_OF_A_BOX * min(len(child.entries), MAX_ENTRIES)
    own = map(value_set.spanning, tree.lows, tree.farthest)
    tests: _Tests = {partition.dimension: [(1 << at, values) for at, values in enumerate(own)]}
    for position, child in enumerate(tree.children):
        for dimension, (low, _, _, high) in envelope_of(child).items():
            # Any other kind of dimension would have to be worked out for the row.
            if type(dimension) is str and dimension not in partition.trail:
                values = value_set.spanning(low, high)
                tests.setdefault(dimension, []).append((1 << position, values))
    below = tuple(each.slab if type(each) is RangeTree else each for each in tree.children)
    tree.slab = Slab(_lines(tests, len(below)), (), below, 0, None)
    return _COST_OF_A_BOX * sum(map(len, tests.values()))


def _lines(tests: _Tests, count: int) -> tuple[Any, ...]:
    """Columns come first, which may spare a row the working out of the other dimensions."""
    dimensions = sorted(tests, key=lambda each: type(each) is not str)
    return tuple(line_of(each, tests[each], (1 << count) - 1) for each in dimensions)
