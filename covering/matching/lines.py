"""A *line*: for each value along one dimension, the bitmap of a slab's entries that accept it."""

from collections.abc import Sequence
from itertools import accumulate
from operator import xor
from typing import Any, TypeAlias

from contrada.covering.algebra.value_set import ABSENT, FALSE, OTHER, TRUE, ValueSet

_FLAGS = (TRUE, FALSE, OTHER, ABSENT)

Masks: TypeAlias = Sequence[int]
# A dimension; its cuts and their bitmaps, for numbers and for strings; a bitmap for each flag; and
# the bitmap of the entries that test it at all.
Line: TypeAlias = tuple[Any, Sequence[Any], Masks, Sequence[Any], Masks, Masks, int]


def flag_position(value: object) -> int:
    """Where in `_FLAGS` a value belongs that is on neither line."""
    if type(value) is bool:
        return 0 if value else 1
    return 3 if value is None or type(value) is float else 2


def line_of(dimension: object, tests: list[tuple[int, ValueSet]], all_bits: int) -> Line:
    numbers: dict[Any, int] = {}
    strings: dict[Any, int] = {}
    flagged = []
    indifferent = all_bits
    for bit, values in tests:
        indifferent ^= bit
        for cut in values.numbers:
            numbers[cut] = numbers.get(cut, 0) | bit
        for cut in values.strings:
            strings[cut] = strings.get(cut, 0) | bit
        if values.flags:
            flagged.append((bit, values.flags))
    by_flag = (indifferent,) * len(_FLAGS)
    if flagged:
        by_flag = tuple(
            indifferent | sum(bit for bit, has in flagged if has & flag) for flag in _FLAGS
        )
    number_cuts, by_number = _intervals(numbers, indifferent)
    string_cuts, by_string = _intervals(strings, indifferent)
    tested = all_bits ^ indifferent
    return dimension, number_cuts, by_number, string_cuts, by_string, by_flag, tested


def _intervals(toggles: dict[Any, int], indifferent: int) -> tuple[Sequence[Any], Masks]:
    """Each of an entry's cuts enters or leaves its set, and so flips its bit."""
    if not toggles:
        return (), (indifferent,)
    cuts = tuple(sorted(toggles))
    return cuts, tuple(accumulate(map(toggles.__getitem__, cuts), xor, initial=indifferent))
