"""A conjunction as the match index keeps it, in a fifth of the memory.

A flat box is one tuple, with three items for each dimension:

    dimension, low, high      low <= value < high
    dimension, low, None      low <= value
    dimension, low, low       value = low
    dimension, None, values   the value is in that `ValueSet`
"""

from collections.abc import Iterator, Sequence
from typing import Any, cast

from contrada.covering.algebra import value_set
from contrada.covering.algebra.conjunction import Conjunction, Dimension
from contrada.covering.algebra.residual import NO_RESIDUALS
from contrada.covering.algebra.value_set import ValueSet
from contrada.covering.matching.derived import Columns, Memo, derive

_MAX_DIMENSIONS = 16

# A box tree looks at one box many times in a row.
_latest: tuple[object, dict[Dimension, ValueSet]] = (None, {})


class FlatBox(tuple[Any, ...]):
    """It has what a box tree needs of a conjunction, and like one is hashed by identity."""

    __slots__ = ()
    __hash__ = object.__hash__
    __eq__ = object.__eq__
    residuals = NO_RESIDUALS

    @property
    def sets(self) -> dict[Dimension, ValueSet]:
        global _latest
        box, sets = _latest
        if box is not self:
            sets = {dimension: _value_set(low, high) for dimension, low, high in self._tests()}
            _latest = self, sets
        return sets

    def contains(self, columns: Columns, row: Sequence[Any], memo: Memo) -> bool:
        for dimension, low, high in self._tests():
            at = columns.get(dimension)
            value = derive(dimension, columns, row, memo) if at is None else row[at]
            if low is None:
                if value not in high:
                    return False
            elif type(value) not in ((str,) if type(low) is str else (int, float)) or not (
                value == low if high is low else value >= low and (high is None or value < high)
            ):
                return False
        return True

    def _tests(self) -> Iterator[tuple[Any, Any, Any]]:
        items = iter(self)
        return zip(items, items, items)  # noqa: B905 - the keyword would double the cost


def flattened(box: Conjunction) -> Conjunction:
    """One with residuals, or with very many dimensions, stays as it is."""
    global _latest
    if box.residuals or len(box.sets) > _MAX_DIMENSIONS:
        return box
    items: list[Any] = []
    for dimension, values in box.sets.items():
        cuts = values.numbers or values.strings
        if len(cuts) > 2 or not values.hull:
            items += dimension, None, values
        elif values.points:
            items += dimension, cuts[0], cuts[0]
        else:
            items += dimension, cuts[0], cuts[1] if len(cuts) == 2 else None
    flat = FlatBox(items)
    _latest = flat, box.sets
    return cast(Conjunction, flat)


def _value_set(low: Any, high: Any) -> ValueSet:
    if low is None:
        return cast(ValueSet, high)
    if high is low:
        return value_set.compared("=", low)
    cuts = (low,) if high is None else (low, high)
    return ValueSet((), cuts) if type(low) is str else ValueSet(cuts)
