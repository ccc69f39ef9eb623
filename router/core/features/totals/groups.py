"""The totals of one window, by group: folding events in, merging, and reading the rows out.

Each function has a *state*, and two states merge into one. The result depends neither on the order
of merging nor on where a log was cut, so every subscriber gets the same rows to the last digit.
For that, sums are exact: every float is a whole multiple of 2**-1074.
"""

import math
import operator
from collections.abc import Callable, Iterator, Sequence
from itertools import islice
from typing import Any, NamedTuple

import cbor2

from contrada.covering.language.conversion import INTEGERS
from contrada.covering.language.selection import Names
from contrada.covering.totals import Totals
from contrada.protocol import cbor
from contrada.protocol.limits import MAX_GROUPS, MAX_WINDOW_SIZE

_SCALE = 1074
_GROUPS_AT_ONCE = 1000
_NUMBER_SIZE = 9
_RANKS: dict[type, int] = {bool: 1, int: 2, float: 2, str: 3, bytes: 4}
_ABSENT = (0,)

_Sum = tuple[int, int, float | None]
"""The count, the finite numbers' sum times 2**1074, and the others' sum if any is a float."""


def _order(value: Any) -> tuple[Any, ...]:
    """Sorts values of any type, numbers before text as in SQLite. Equal ones are one group."""
    if rank := _RANKS.get(type(value)):
        return (rank, value) if value == value else _ABSENT
    if type(value) is list:
        return 5, tuple(map(_order, value))
    if type(value) is dict:
        return 6, tuple(sorted((name, _order(each)) for name, each in value.items()))
    return _ABSENT


def _size(value: object) -> int:
    """In bytes, since it is this that keeps an answer and a row within a frame."""
    if isinstance(value, list | dict):
        value = repr(value)
    if isinstance(value, str):
        return len(value if value.isascii() else value.encode())
    return len(value) if isinstance(value, bytes) else _NUMBER_SIZE


def _start_sum(values: list[Any], _: int) -> _Sum | None:
    count, scaled, floats = 0, 0, None
    for value in values:
        if type(value) is float:
            floats = floats or 0.0
            if math.isinf(value):
                count, floats = count + 1, floats + value
                continue
        elif type(value) is not int:
            continue
        numerator, denominator = value.as_integer_ratio()
        count, scaled = count + 1, scaled + (numerator << _SCALE + 1 - denominator.bit_length())
    return (count, scaled, floats) if count else None


def _add_sums(one: _Sum, other: _Sum) -> _Sum:
    floats = one[2] if other[2] is None else (one[2] or 0.0) + other[2]
    return one[0] + other[0], one[1] + other[1], floats


def _pack_sum(state: _Sum) -> list[Any]:
    count, scaled, floats = state
    zeros = max(0, (scaled & -scaled).bit_length() - 1)
    digits = (scaled := scaled >> zeros).to_bytes(scaled.bit_length() // 8 + 1, signed=True)
    return [count, digits, zeros, floats or floats is not None]


def _unpack_sum(packed: list[Any]) -> _Sum:
    count, digits, zeros, floats = packed
    if zeros > 3 * _SCALE:
        raise ValueError
    others = floats if type(floats) is float else 0.0 if floats else None
    return count, int.from_bytes(digits, signed=True) << zeros, others


def _size_of_sum(state: _Sum) -> int:
    """An exact sum of huge and tiny numbers takes hundreds of bytes."""
    scaled = state[1]
    return max(_NUMBER_SIZE, (scaled.bit_length() - (scaled & -scaled).bit_length()) // 8)


def _quotient(state: _Sum, divisor: int) -> float | None:
    _, scaled, floats = state
    if floats:
        return None if math.isnan(floats) else floats
    try:
        return scaled / (divisor << _SCALE)
    except OverflowError:
        return math.inf if scaled > 0 else -math.inf


def _sum(state: _Sum) -> float | None:
    whole = state[1] >> _SCALE
    return whole if state[2] is None and whole in INTEGERS else _quotient(state, 1)


def _same(state: Any) -> Any:
    return state


class _Function(NamedTuple):
    start: Callable[[list[Any], int], Any]
    """From some values that are present, and their time. None if none of them counts."""
    merge: Callable[[Any, Any], Any]
    result: Callable[[Any], Any] = _same
    pack: Callable[[Any], Any] = _same
    unpack: Callable[[Any], Any] = _same
    size: Callable[[Any], int] | None = None
    """That of a state, if it may be more than a number's."""


def _extreme(choose: Callable[..., Any]) -> _Function:
    def start(values: list[Any], _: int) -> Any:
        comparable = (each for each in values if type(each) in (int, float, str))
        return choose(comparable, key=_order, default=None)

    return _Function(start, lambda *both: choose(both, key=_order), size=_size)


_FUNCTIONS = {
    "COUNT": _Function(lambda values, _: len(values), operator.add),
    "SUM": _Function(_start_sum, _add_sums, _sum, _pack_sum, _unpack_sum, _size_of_sum),
    "AVG": _Function(
        _start_sum, _add_sums, lambda s: _quotient(s, s[0]), _pack_sum, _unpack_sum, _size_of_sum
    ),
    "MIN": _extreme(min),
    "MAX": _extreme(max),
    "LAST": _Function(
        lambda values, time: [time, values[-1]],
        lambda one, other: other if other[0] >= one[0] else one,
        operator.itemgetter(1),
        size=lambda state: _size(state[1]),
    ),
}


class Groups:
    def __init__(self, totals: Totals) -> None:
        self.size = 0
        """About how many bytes its rows would take."""
        self._totals = totals
        self._columns = [each for each in totals.columns if each.function]
        self._functions = [_FUNCTIONS[each.function or ""] for each in self._columns]
        shown = [each.path for each in totals.columns if not each.function]
        self._copies = [max(1, shown.count(path)) for path in totals.groups]
        """How often a row has each value that it is grouped by."""
        self._groups: dict[tuple[Any, ...], tuple[list[Any], list[Any]]] = {}
        """Each has the values that it is grouped by, and a state or None for each function."""

    def __len__(self) -> int:
        return len(self._groups)

    @property
    def excess(self) -> str | None:
        """The limit that it has passed, if any, as an error for the subscriber."""
        if len(self) <= MAX_GROUPS and self.size <= MAX_WINDOW_SIZE:
            return None
        limit = f"{MAX_GROUPS:,} groups" if len(self) > MAX_GROUPS else "16 MiB of rows"
        return (
            f"a window is over the limit of {limit}: group by less, narrow the WHERE, "
            "or make EVERY shorter"
        )

    def fold(self, names: Sequence[str], rows: list[list[Any]], microseconds: int) -> None:
        """Count these events, which were published together."""
        keys = [_column(names, rows, path) for path in self._totals.groups]
        members: dict[tuple[Any, ...], list[int]] = {} if keys else {(): list(range(len(rows)))}
        for at, key in enumerate(zip(*(map(_order, each) for each in keys), strict=True)):
            members.setdefault(key, []).append(at)
        columns = [_column(names, rows, each.path) for each in self._columns]
        for key, positions in members.items():
            states = []
            for function, column in zip(self._functions, columns, strict=True):
                present = [v for at in positions if (v := column[at]) is not None and v == v]
                states.append(function.start(present, microseconds) if present else None)
            self._add(key, [each[positions[0]] for each in keys], states)

    def packed(self) -> Iterator[bytes]:
        """For the wire, some groups at a time."""
        groups = iter(self._groups.values())
        while some := list(islice(groups, _GROUPS_AT_ONCE)):
            yield cbor2.dumps([[*values, *self._each("pack", states)] for values, states in some])

    def merge_packed(self, packed: bytes) -> int:
        """Add what `packed` gave. Returns how many groups that held."""
        width = len(self._totals.groups)
        for group in (groups := cbor.decode(packed)):
            values = group[:width]
            self._add(tuple(map(_order, values)), values, self._each("unpack", group[width:]))
        return len(groups)

    def merge(self, other: "Groups") -> Iterator[None]:
        """Add another's totals. It yields after each group."""
        for key, (values, states) in other._groups.items():
            self._add(key, values, states)
            yield

    def rows(self) -> Iterator[dict[str, Any]]:
        """In the order of their groups."""
        totals = self._totals
        for key in sorted(self._groups):
            values, states = self._groups[key]
            results = iter(self._each("result", states))
            row: dict[str, Any] = {}
            for column in totals.columns:
                value = (
                    next(results) if column.function else values[totals.groups.index(column.path)]
                )
                if value is not None or column.function == "COUNT":
                    *parents, name = column.name
                    place = row
                    for parent in parents:
                        place = place.setdefault(parent, {})
                    place[name] = 0 if value is None else value
            yield row

    def _each(self, step: str, states: list[Any]) -> list[Any]:
        pairs = zip(self._functions, states, strict=True)
        return [None if state is None else getattr(f, step)(state) for f, state in pairs]

    def _add(self, key: tuple[Any, ...], values: list[Any], states: list[Any]) -> None:
        if (group := self._groups.get(key)) is None:
            group = self._groups[key] = values, [None] * len(states)
            self.size += sum(map(operator.mul, map(_size, values), self._copies))
            self.size += _NUMBER_SIZE * len(states)
        held = group[1]
        for at, (function, new) in enumerate(zip(self._functions, states, strict=True)):
            if new is not None:
                old = held[at]
                held[at] = new if old is None else function.merge(old, new)
                # Measuring is slow, and a window that is over the limit stays so.
                if function.size and held[at] is not old and self.size <= MAX_WINDOW_SIZE:
                    before = _NUMBER_SIZE if old is None else function.size(old)
                    self.size += function.size(held[at]) - before


def _column(names: Sequence[str], rows: list[list[Any]], path: Names) -> list[Any]:
    """Each row's value there, or None. Every row has one at the empty path of `COUNT(*)`."""
    if not path or path[0] not in names:
        return [None if path else True] * len(rows)
    values = list(map(operator.itemgetter(names.index(path[0])), rows))
    for name in path[1:]:
        values = [each.get(name) if type(each) is dict else None for each in values]
    return values
