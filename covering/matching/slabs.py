"""Testing a row against a whole bucket at once, with an integer as a bitmap of its entries.

- Along each dimension, the entries' cuts divide the line into stretches, and a slab has the bitmap
  of the entries that accept each stretch. So one bisection and one AND test them all.
- A slab never changes. New entries wait `loose` beside it and are tested one by one, until that
  has cost a good part of what packing them would.
- A removed entry stays in its slab until enough have gone. Its owner must tell that it is gone.
"""

from __future__ import annotations

from array import array
from collections.abc import Sequence
from itertools import accumulate
from operator import xor
from typing import Any, TypeAlias

from contrada.covering.algebra.box_tree import Bucket, Trail
from contrada.covering.algebra.conjunction import Conjunction, Dimension
from contrada.covering.algebra.value_set import ABSENT, FALSE, OTHER, TRUE, ValueSet
from contrada.covering.matching.derived import Columns, Memo, holds, read
from contrada.covering.matching.screens import screens_for

_BUCKET_SIZE = 128
_SLAB_SIZE = 256
_PATIENCE = 60  # What a slab of any size costs to make, in tests of a loose entry.
# Larger conjunctions are left to be tested one by one, which bounds the work of packing.
_MAX_CUTS = 32
_FLAGS = (TRUE, FALSE, OTHER, ABSENT)

Masks: TypeAlias = Sequence[int]
# A dimension; its cuts and their bitmaps, for numbers and for strings; and a bitmap for each flag.
Line: TypeAlias = tuple[Dimension, Sequence[Any], Masks, Sequence[Any], Masks, Masks]


def flag_position(value: object) -> int:
    """Where in `_FLAGS` a value belongs that is on neither line."""
    if type(value) is bool:
        return 0 if value else 1
    return 3 if value is None or type(value) is float else 2


class Slab:
    """Entry i is bit i. `lines` decide all but the `unsure`, which then need `confirm`."""

    __slots__ = ("boxes", "everyone", "lines", "oversized", "owners", "screens", "unsure")

    def __init__(self, entries: dict[Conjunction, Any], trail: Trail) -> None:
        self.boxes = tuple(entries)
        self.owners = tuple(entries.values())
        self.everyone = (1 << len(entries)) - 1
        self.unsure = self.oversized = 0
        tests: dict[Dimension, list[tuple[int, ValueSet]]] = {}
        for position, box in enumerate(entries):
            bit, cuts = 1 << position, 0
            for dimension, values in box.sets.items():
                if dimension in trail:
                    continue  # The way to this bucket has tested it.
                size = len(values.numbers) + len(values.strings) or 1
                if cuts + size > _MAX_CUTS:
                    self.oversized |= bit
                else:
                    cuts += size
                    tests.setdefault(dimension, []).append((bit, values))
            if box.leftovers:
                self.unsure |= bit
        self.unsure |= self.oversized
        self.lines = tuple(_line(*test, self.everyone) for test in tests.items())
        self.screens = screens_for(entries) if self.unsure else ()

    def confirm(
        self, mask: int, columns: Columns, row: Sequence[Any], memo: Memo, any_will_do: bool
    ) -> int:
        """Clear the bits of the unsure entries that do not match."""
        for screen in self.screens:
            # A screen costs about as much as evaluating one in sixteen of its entries.
            if 16 * (mask & screen.everyone).bit_count() >= screen.everyone.bit_count():
                mask &= ~screen.everyone | screen.passing(columns, row, memo)
        unsure = mask & self.unsure
        mask ^= unsure
        while unsure:
            position = unsure.bit_length() - 1
            unsure ^= (bit := 1 << position)
            box = self.boxes[position]
            if self.oversized & bit and not all(
                read(dimension, columns, row, memo) in values
                for dimension, values in box.sets.items()
            ):
                continue
            if holds(box, columns, row, memo):
                mask |= bit
                if any_will_do and self.owners[position].boxes:
                    break
        return mask


class SlabBucket(Bucket):
    """Each entry is `loose` or in a slab. Until there is a slab, `loose` is `entries` itself."""

    __slots__ = ("gone", "loose", "scanned", "slabs")

    breadth = 4
    odds = 0.8

    def __init__(self, trail: Trail = ()) -> None:
        Bucket.__init__(self, trail)
        self.slabs: tuple[Slab, ...] = ()
        self.loose = self.entries
        self.scanned = 0
        self.gone = 0

    def capacity(self) -> int:
        return _BUCKET_SIZE

    def keep(self, box: Conjunction, owner: object) -> None:
        self.entries[box] = self.loose[box] = owner
        if len(self.loose) >= _SLAB_SIZE:
            self._pack()

    def drop(self, box: Conjunction) -> object:
        owner = self.entries.pop(box)
        if self.slabs and self.loose.pop(box, None) is None:
            self.gone += 1
            if 2 * self.gone > len(self.entries):
                self._unpack(0)
                if len(self.loose) >= _SLAB_SIZE:
                    self._pack()
                while self.slabs and not self.entries:
                    self._unpack(0)
        return owner

    def after_split(self) -> None:
        """A row visits several buckets of ranges, too many to scan while they wait their turn."""
        Bucket.after_split(self)
        if len(self.loose) > _BUCKET_SIZE // 4:
            self._pack()

    def pack_if_due(self) -> int:
        """Note a scan of the loose entries, or spare it. Returns the work done, in cuts."""
        self.scanned += len(self.loose)
        last = len(self.slabs[-1].boxes) if self.slabs else 0
        merging = 0 < last <= _SLAB_SIZE - len(self.loose)
        if self.scanned < _PATIENCE + len(self.loose) + (last if merging else 0):
            return 0
        if merging:
            self._unpack(len(self.slabs) - 1)
        self._pack()
        slab = self.slabs[-1]
        cuts = sum(8 + len(line[1]) + len(line[3]) for line in slab.lines)
        return cuts + 2 * len(slab.boxes) + 16 * slab.unsure.bit_count()

    def _pack(self) -> None:
        self.slabs += (Slab(self.loose, self.trail),)
        self.loose = {}
        self.scanned = 0

    def _unpack(self, index: int) -> None:
        slab = self.slabs[index]
        self.slabs = self.slabs[:index] + self.slabs[index + 1 :]
        for box, owner in zip(slab.boxes, slab.owners, strict=True):
            if self.entries.get(box) is owner:
                self.loose[box] = owner
            else:
                self.gone -= 1
        if not self.slabs:
            self.loose = self.entries


def _line(dimension: Dimension, tests: list[tuple[int, ValueSet]], everyone: int) -> Line:
    numbers: dict[Any, int] = {}
    strings: dict[Any, int] = {}
    flagged = []
    indifferent = everyone
    for bit, values in tests:
        indifferent ^= bit
        for cut in values.numbers:
            numbers[cut] = numbers.get(cut, 0) | bit
        for cut in values.strings:
            strings[cut] = strings.get(cut, 0) | bit
        if values.flags:
            flagged.append((bit, values.flags))
    by_flag: Masks = (indifferent,) * len(_FLAGS)
    if flagged:
        by_flag = [indifferent | sum(bit for bit, has in flagged if has & flag) for flag in _FLAGS]
    number_cuts, by_number = _stretches(numbers, indifferent, everyone)
    string_cuts, by_string = _stretches(strings, indifferent, everyone)
    # Side by side in memory, the cuts cost a bisection fewer cache misses.
    if number_cuts and number_cuts[0] >= -(2**53) and number_cuts[-1] <= 2**53:
        number_cuts = array("d", number_cuts)
    return dimension, number_cuts, by_number, string_cuts, by_string, by_flag


def _stretches(
    toggles: dict[Any, int], indifferent: int, everyone: int
) -> tuple[Sequence[Any], Masks]:
    """Each of an entry's cuts enters or leaves its set, and so flips its bit."""
    if not toggles:
        return (), (indifferent,)
    cuts = sorted(toggles)
    masks = list(accumulate(map(toggles.__getitem__, cuts), xor, initial=indifferent))
    return cuts, array("Q", masks) if everyone < 2**64 else masks
