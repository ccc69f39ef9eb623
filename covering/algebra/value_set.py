"""Sets of the values that one attribute may have, closed under union, intersection and complement.

Numbers and strings each form a line on which every value has a next one: the next integer or
float, or the string with a zero character added. So any range, open or closed, is `low <= value <
high`, and so are single values and prefixes. A subset of a line is its sorted *cuts*, which
alternately enter and leave it; an odd count means that it runs to the end. Equal sets have equal
cuts, and membership is one bisection. What is on neither line is a flag.
"""

from __future__ import annotations

import math
from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from typing import Any, TypeAlias

from contrada.covering.language.syntax import Scalar

Cuts: TypeAlias = tuple[Any, ...]

TRUE, FALSE, OTHER, ABSENT = 1, 2, 4, 8  # OTHER is bytes, lists and maps.
_ALL_FLAGS = TRUE | FALSE | OTHER | ABSENT
_LAST_CHARACTER = chr(0x10FFFF)
_MAX_SHARED_CHARACTERS = 100
_MANY_CUTS = 1000


class _AfterAllStrings(str):
    def __lt__(self, other: str) -> bool:
        return False

    def __le__(self, other: str) -> bool:
        return other is self

    def __gt__(self, other: str) -> bool:
        return other is not self

    def __ge__(self, other: str) -> bool:
        return True


_AFTER_ALL_STRINGS = _AfterAllStrings("\ud800")


class ValueSet:
    """Immutable. `points` and `hull` are what an index files it under.

    `points` lists the members if each stands alone, a boolean being wrapped in a tuple to keep it
    apart from 0 and 1. `hull` is a low and a high bound, if all members lie on one line.
    """

    __slots__ = ("flags", "hull", "numbers", "points", "strings")

    def __init__(self, numbers: Cuts = (), strings: Cuts = (), flags: int = 0) -> None:
        self.numbers = numbers
        self.strings = strings
        self.flags = flags
        self.points: tuple[Any, ...] | None
        self.hull: Cuts | None
        cuts = () if flags or (numbers and strings) else numbers or strings
        if len(cuts) == 2:
            self.points = cuts[:1] if after(cuts[0])[0] == cuts[1] else None
            self.hull = cuts
        else:
            self.points = None if len(cuts) & 1 else _points(numbers, strings, flags)
            self.hull = hull_of(cuts) if cuts else None

    def __bool__(self) -> bool:
        return bool(self.numbers or self.strings or self.flags)

    def __contains__(self, value: Any) -> bool:
        kind = type(value)
        if kind is str:
            return bisect_right(self.strings, value) & 1 == 1
        if kind is int or (kind is float and value == value):
            return bisect_right(self.numbers, value) & 1 == 1
        if kind is bool:
            return bool(self.flags & (TRUE if value else FALSE))
        return bool(self.flags & (ABSENT if value is None or kind is float else OTHER))

    def __repr__(self) -> str:
        return f"ValueSet({self.numbers}, {self.strings}, {self.flags})"

    def complement(self, within_flags: int = _ALL_FLAGS) -> ValueSet:
        numbers, strings = _flip(self.numbers, -math.inf), _flip(self.strings, "")
        return _derived(numbers, strings, within_flags & ~self.flags)

    def others_of_its_types(self) -> ValueSet:
        """Its complement among the numbers, strings or booleans, if it has some of those."""
        numbers = self.numbers and _flip(self.numbers, -math.inf)
        strings = self.strings and _flip(self.strings, "")
        return _derived(numbers, strings, self.flags and (TRUE | FALSE) & ~self.flags)

    def is_everything(self) -> bool:
        return self.flags == _ALL_FLAGS and self.covers(ANY_VALUE)

    def covers(self, other: ValueSet) -> bool:
        if self is other:
            return True
        if other.flags and other.flags & ~self.flags:
            return False
        inner = other.numbers
        if inner:
            outer = self.numbers
            if len(outer) == 2:
                if inner[0] < outer[0] or outer[1] < inner[-1] or len(inner) & 1:
                    return False
            elif not _includes(outer, inner):
                return False
        inner = other.strings
        if not inner:
            return True
        outer = self.strings
        if len(outer) == 2:
            return not (inner[0] < outer[0] or outer[1] < inner[-1] or len(inner) & 1)
        return _includes(outer, inner)

    def overlaps(self, other: ValueSet) -> bool:
        if self.flags & other.flags:
            return True
        if self.numbers and other.numbers and _meet(self.numbers, other.numbers):
            return True
        return _meet(self.strings, other.strings) if self.strings and other.strings else False


class _LongValueSet(ValueSet):
    """Finds its points when asked. Most long sets are only a step on the way to another."""

    __slots__ = ()

    def __init__(self, numbers: Cuts, strings: Cuts, flags: int) -> None:
        self.numbers = numbers
        self.strings = strings
        self.flags = flags
        self.hull = None if flags or (numbers and strings) else hull_of(numbers or strings)

    def __getattr__(self, name: str) -> tuple[Any, ...] | None:
        if name != "points":
            raise AttributeError(name)
        self.points = _points(self.numbers, self.strings, self.flags)
        return self.points


class Unlisted(_LongValueSet):
    """A set that an index files only by its hull, as its filter lists too much already."""

    __slots__ = ()


def _derived(numbers: Cuts, strings: Cuts, flags: int) -> ValueSet:
    kind = ValueSet if len(numbers) + len(strings) < _MANY_CUTS else _LongValueSet
    return kind(numbers, strings, flags)


def union(sets: Sequence[ValueSet]) -> ValueSet:
    if len(sets) == 1:
        return sets[0]
    flags = 0
    numbers, strings = [], []
    for values in sets:
        flags |= values.flags
        if values.numbers:
            numbers.append(values.numbers)
        if values.strings:
            strings.append(values.strings)
    return _derived(_unite(numbers, -math.inf), _unite(strings, ""), flags)


def intersection(sets: Sequence[ValueSet]) -> ValueSet:
    if len(sets) == 1:
        return sets[0]
    if len(sets) == 2:
        one, other = sets
        if one is other:
            return one
        numbers, strings = _clip(one.numbers, other.numbers), _clip(one.strings, other.strings)
        return _derived(numbers, strings, one.flags & other.flags)
    flags = _ALL_FLAGS
    for values in sets:
        flags &= values.flags
    numbers = _intersect([values.numbers for values in sets])
    return _derived(numbers, _intersect([values.strings for values in sets]), flags)


def one_of(values: Iterable[Scalar]) -> ValueSet:
    flags = 0
    numbers: list[Scalar] = []
    strings: list[Scalar] = []
    for value in values:
        if type(value) is bool:
            flags |= TRUE if value else FALSE
        else:
            (strings if type(value) is str else numbers).append(value)
    return ValueSet(_cuts_around(numbers), _cuts_around(strings), flags)


def compared(operator: str, value: Scalar) -> ValueSet:
    """The values x for which `x operator value` is true. Filters that ask alike share one set."""
    if type(value) is not str:
        return _shared_by_number(operator, value)
    make = _shared_by_string if len(value) < _MAX_SHARED_CHARACTERS else _compared
    return make(operator, value)


def _compared(operator: str, value: Scalar) -> ValueSet:
    if isinstance(value, bool):
        return ValueSet(flags=TRUE if value == (operator == "=") else FALSE)
    cuts: Cuts
    if operator in ("=", "<>"):
        cuts = (value, *after(value))
    else:
        cuts = (value,) if operator in (">=", "<") else after(value)
    if operator[0] == "<":
        cuts = _flip(cuts, "" if isinstance(value, str) else -math.inf)
    return on_line(cuts)


# Apart, so that a run of numbers that never recur does not push out the strings, which do.
_shared_by_string = lru_cache(maxsize=16384)(_compared)
_shared_by_number = lru_cache(maxsize=4096, typed=True)(_compared)


def between(low: Any, high: Any) -> ValueSet:
    """Return the range with both ends included. They must be two numbers or two strings."""
    cuts = (low, *after(high)) if low <= high else ()
    return ValueSet((), cuts) if type(low) is str else ValueSet(cuts)


# For filters, whose bounds are often round numbers that recur.
shared_range = lru_cache(maxsize=4096, typed=True)(between)


def spanning(low: Any, high: Any) -> ValueSet:
    """All that lies within these bounds of a hull."""
    return on_line((low,) if high is _AFTER_ALL_STRINGS else (low, *after(high)))


def with_absolute_value_in(values: ValueSet) -> ValueSet:
    right = _clip(values.numbers, (0,))
    left = [after(-cut)[0] for cut in reversed(right)]
    return on_line(
        _unite([right, (-math.inf, *left) if len(right) & 1 else tuple(left)], -math.inf)
    )


def starting_with(prefix: str) -> ValueSet:
    stem = prefix.rstrip(_LAST_CHARACTER)
    return on_line((prefix, stem[:-1] + chr(ord(stem[-1]) + 1)) if stem else (prefix,))


def on_line(cuts: Cuts) -> ValueSet:
    kind = ValueSet if len(cuts) < _MANY_CUTS else _LongValueSet
    return kind((), cuts, 0) if cuts and isinstance(cuts[0], str) else kind(cuts, (), 0)


def ranges(cuts: Cuts) -> Iterator[Cuts]:
    """The cuts of each range in turn."""
    return (cuts[index : index + 2] for index in range(0, len(cuts), 2))


def is_endless(cuts: Cuts) -> bool:
    """Whether it runs from end to end of its line, as what an inequality leaves does."""
    return len(cuts) & 1 == 1 and cuts[0] in ("", -math.inf)


def hull_of(cuts: Cuts) -> Cuts:
    """Bounds such that `low <= member <= high`."""
    if len(cuts) == 2:
        return cuts
    if len(cuts) & 1:
        return cuts[0], (_AFTER_ALL_STRINGS if isinstance(cuts[0], str) else math.inf)
    return cuts[0], cuts[-1]


def after(value: Any) -> Cuts:
    """The cut just past a value. Infinity has none."""
    if type(value) is str:
        return (value + "\0",)
    if -(2**53) < value < 2**53 or value == -math.inf:
        return (math.nextafter(value, math.inf),)
    return () if value == math.inf else (int(value) + 1,)


def _points(numbers: Cuts, strings: Cuts, flags: int) -> tuple[Any, ...] | None:
    if flags & (OTHER | ABSENT) or len(numbers) & 1 or len(strings) & 1:
        return None
    for cuts in (numbers, strings):
        for index in range(0, len(cuts), 2):
            if after(cuts[index])[0] != cuts[index + 1]:
                return None
    points = numbers[::2] + strings[::2]
    return points + boolean_points(flags) if flags else points


def boolean_points(flags: int) -> tuple[tuple[bool], ...]:
    return tuple((value,) for value, flag in ((True, TRUE), (False, FALSE)) if flags & flag)


def _flip(cuts: Cuts, lowest: object) -> Cuts:
    return cuts[1:] if cuts and cuts[0] == lowest else (lowest, *cuts)


def _cuts_around(members: list[Scalar]) -> Cuts:
    if not members:
        return ()
    cuts: list[Any] = []
    for member in sorted(set(members)):
        if cuts and cuts[-1] == member:
            cuts.pop()
        else:
            cuts.append(member)
        cuts += after(member)
    return tuple(cuts)


def _unite(lines: list[Cuts], lowest: object) -> Cuts:
    """The longest line is only sliced, or it would be swept again at each level of nesting."""
    if len(lines) < 2:
        return lines[0] if lines else ()
    *others, longest = sorted(lines, key=len)
    if len(longest) < 4 * len(lines):
        return _sweep(lines, 1)
    return _flip(_clip(_flip(_sweep(others, 1), lowest), _flip(longest, lowest)), lowest)


def _intersect(lines: list[Cuts]) -> Cuts:
    *others, longest = sorted(lines, key=len)
    return _clip(_sweep(others, len(others)), longest) if others[0] else ()


def _clip(few: Cuts, many: Cuts) -> Cuts:
    """The values that are in both lines."""
    if not few or not many:
        return ()
    if len(few) > len(many):
        few, many = many, few
    cuts: list[Any] = []
    for index in range(0, len(few), 2):
        start = bisect_right(many, few[index])
        if start & 1:
            cuts.append(few[index])
        if index + 1 == len(few):
            cuts += many[start:]
        else:
            end = bisect_left(many, few[index + 1], start)
            cuts += many[start:end]
            if end & 1:
                cuts.append(few[index + 1])
    return tuple(cuts)


def _sweep(lines: list[Cuts], needed: int) -> Cuts:
    """The values that are in at least `needed` of the lines."""
    if len(lines) == 1:
        return lines[0]
    steps: dict[Any, int] = {}
    for cuts in lines:
        step = 1
        for cut in cuts:
            steps[cut] = steps.get(cut, 0) + step
            step = -step
    result: list[Any] = []
    depth = 0
    for cut in sorted(steps):
        depth += steps[cut]
        if (depth >= needed) != len(result) & 1:
            result.append(cut)
    return tuple(result)


def _includes(outer: Cuts, inner: Cuts) -> bool:
    for index in range(0, len(inner), 2):
        end = bisect_right(outer, inner[index])
        if not end & 1:
            return False
        if end < len(outer) and (index + 1 == len(inner) or outer[end] < inner[index + 1]):
            return False
    return True


def _meet(few: Cuts, many: Cuts) -> bool:
    if len(few) == 2 == len(many):
        return bool(few[0] < many[1] and many[0] < few[1])
    if len(few) > len(many):
        few, many = many, few
    for index in range(0, len(few), 2):
        end = bisect_right(many, few[index])
        if end & 1 or (end < len(many) and (index + 1 == len(few) or many[end] < few[index + 1])):
            return True
    return False


ANY_VALUE = ValueSet().complement()
ONLY_ABSENT = ValueSet(flags=ABSENT)
ONLY_OTHER = ValueSet(flags=OTHER)
PRESENT = ONLY_ABSENT.complement()
ANY_STRING = starting_with("")
ANY_NUMBER = ValueSet((-math.inf,))
