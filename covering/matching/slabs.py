"""Testing a row against many entries at once, with an integer as a bitmap of them.

This is the bit vector scheme of Lakshman and Stiliadis, "High-Speed Policy-Based Packet Forwarding
Using Efficient Multi-Dimensional Range Matching" (SIGCOMM 1998). Along each dimension, the entries'
bounds divide the line into intervals, and a *slab* has the bitmap of the entries that accept each
interval. So one bisection and one AND test them all. A slab never changes.
"""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Callable
from typing import Any, TypeAlias

from contrada.covering.matching.derived import Row, derive
from contrada.covering.matching.lines import Line, flag_position
from contrada.native import twinned

MAX_ENTRIES = 256
_CONFIRMED_PER_UNIT = 4

Confirm: TypeAlias = Callable[[Row, int], int]
"""Takes a bitmap, and clears the bits of the unconfirmed entries that do not match."""


@twinned
class Slab:
    """Entry i is bit i. The lines decide all but the `unconfirmed`."""

    __slots__ = ("_all_bits", "_confirm", "_lines", "_unconfirmed", "boxes", "owners")

    def __init__(
        self,
        lines: tuple[Line, ...],
        boxes: tuple[Any, ...],
        owners: tuple[Any, ...],
        unconfirmed: int,
        confirm: Confirm | None,
        /,
    ) -> None:
        self.boxes = boxes
        self.owners = owners
        self._lines = lines
        self._all_bits = (1 << len(owners)) - 1
        self._unconfirmed = unconfirmed
        self._confirm = confirm

    def _find(self, row: Row, found: list[Any]) -> int:
        """Add the owners of the entries that match. Returns the cost. Only `walk` calls this."""
        columns, cells, mask, cost = row.columns, row.cells, self._all_bits, 1
        for dimension, numbers, by_number, strings, by_string, by_flag, tested in self._lines:
            if not mask & tested:
                continue
            at = columns.get(dimension)
            value = derive(dimension, columns, cells, row.memo) if at is None else cells[at]
            kind = type(value)
            if kind is int or (kind is float and value == value):
                mask &= by_number[bisect_right(numbers, value)]
            elif kind is str:
                mask &= by_string[bisect_right(strings, value)]
            else:
                mask &= by_flag[flag_position(value)]
            if not mask:
                return cost
        if self._confirm and (unconfirmed := mask & self._unconfirmed):
            cost += unconfirmed.bit_count() // _CONFIRMED_PER_UNIT
            mask = self._confirm(row, mask)
        while mask:
            position = mask.bit_length() - 1
            mask ^= 1 << position
            found.append(self.owners[position])
        return cost
