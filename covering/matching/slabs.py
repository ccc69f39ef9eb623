"""Testing a row against a whole bucket at once, with an integer as a bitmap of its entries.

This is the bit vector scheme of Lakshman and Stiliadis, "High-Speed Policy-Based Packet Forwarding
Using Efficient Multi-Dimensional Range Matching" (SIGCOMM 1998). A *slab* is the bitmaps for up to
a few hundred entries.

- Along each dimension, the entries' bounds divide the line into intervals, and a slab has the
  bitmap of the entries that accept each interval. So one bisection and one AND test them all.
- A slab never changes. New entries wait `unpacked` beside it and are tested one by one, until that
  has cost a good part of what packing them would.
- A removed entry stays in its slab until enough have gone. Its owner must tell that it is gone.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, ClassVar

from contrada.covering.algebra.box_tree import Bucket, Trail
from contrada.covering.algebra.conjunction import Conjunction, Dimension
from contrada.covering.algebra.value_set import ValueSet
from contrada.covering.matching.derived import Columns, Hint, Memo, holds, is_within
from contrada.covering.matching.hints import Threshold
from contrada.covering.matching.lines import line_of
from contrada.covering.matching.prefilters import prefilters_for


class Slab:
    """Entry i is bit i. `lines` decide all but the `unconfirmed`, which then need `confirm`."""

    __slots__ = ("all_bits", "boxes", "lines", "oversized", "owners", "prefilters", "unconfirmed")

    def __init__(self, bucket: SlabBucket) -> None:
        entries, trail = bucket.unpacked, bucket.trail
        self.boxes = tuple(entries)
        self.owners = tuple(entries.values())
        self.all_bits = (1 << len(entries)) - 1
        self.unconfirmed = self.oversized = 0
        tests: dict[Dimension, list[tuple[int, ValueSet]]] = {}
        for position, box in enumerate(entries):
            bit, cuts = 1 << position, 0
            for dimension, values in box.sets.items():
                if dimension in trail or isinstance(dimension, Hint):
                    continue  # The path to this bucket has tested it, or a prefilter will.
                size = len(values.numbers) + len(values.strings) or 1
                if cuts + size > bucket.max_cuts:
                    self.oversized |= bit
                else:
                    cuts += size
                    tests.setdefault(dimension, []).append((bit, values))
            if box.residuals:
                self.unconfirmed |= bit
        self.unconfirmed |= self.oversized
        self.lines = tuple(line_of(*test, self.all_bits) for test in tests.items())
        self.prefilters = (
            prefilters_for(entries, bucket.least_prefiltered) if self.unconfirmed else ()
        )

    def confirm(
        self, mask: int, columns: Columns, row: Sequence[Any], memo: Memo, any_will_do: bool
    ) -> int:
        """Clear the bits of the unconfirmed entries that do not match."""
        for prefilter in self.prefilters:
            if (mask & prefilter.all_bits).bit_count() > prefilter.cost:
                mask &= ~prefilter.all_bits | prefilter.passing(columns, row, memo)
        unconfirmed = mask & self.unconfirmed
        mask ^= unconfirmed
        while unconfirmed:
            position = unconfirmed.bit_length() - 1
            unconfirmed ^= (bit := 1 << position)
            box = self.boxes[position]
            if self.oversized & bit and not is_within(box, columns, row, memo):
                continue
            if holds(box, columns, row, memo):
                mask |= bit
                if any_will_do and self.owners[position].boxes:
                    break
        return mask


class SlabBucket(Bucket):
    """Each entry is `unpacked` or in a slab. Until there is a slab, `unpacked` is `entries`."""

    __slots__ = ("gone", "scanned", "slabs", "unpacked")

    capacity = 128
    fanout = 64
    odds = 0.8
    costly = (Threshold,)
    slab_size: ClassVar[int] = 256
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

    def after_split(self) -> None:
        """A row visits several buckets of ranges, too many to scan while they wait their turn."""
        Bucket.after_split(self)
        if len(self.unpacked) > self.capacity // 4:
            self._pack()

    def pack_if_due(self) -> int:
        """Note a scan of the unpacked entries, or spare it. Returns the work done, in cuts."""
        self.scanned += len(self.unpacked)
        last = len(self.slabs[-1].boxes) if self.slabs else 0
        merging = 0 < last <= self.slab_size - len(self.unpacked)
        if self.scanned < self.packing_cost + len(self.unpacked) + (last if merging else 0):
            return 0
        if merging:
            self._unpack(len(self.slabs) - 1)
        self._pack()
        slab = self.slabs[-1]
        cuts = sum(8 + len(line[1]) + len(line[3]) for line in slab.lines)
        return cuts + 2 * len(slab.boxes) + 16 * slab.unconfirmed.bit_count()

    def _pack(self) -> None:
        self.slabs += (Slab(self),)
        self.unpacked = {}
        self.scanned = 0

    def _unpack(self, index: int) -> None:
        slab = self.slabs[index]
        self.slabs = self.slabs[:index] + self.slabs[index + 1 :]
        for box, owner in zip(slab.boxes, slab.owners, strict=True):
            if self.entries.get(box) is owner:
                self.unpacked[box] = owner
            else:
                self.gone -= 1
        if not self.slabs:
            self.unpacked = self.entries
