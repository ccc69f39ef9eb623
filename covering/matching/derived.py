"""What the match index needs to know of a row beyond its cells, worked out once for each row."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeAlias
from weakref import WeakValueDictionary

from contrada.covering.algebra.box_tree import Bucket, Partition
from contrada.covering.algebra.conjunction import Conjunction, Part
from contrada.covering.language import syntax
from contrada.covering.language.evaluation import compile_value, descend

# The position of each name in a row.
Columns: TypeAlias = dict[Any, int]
# What has been worked out for the current row. Under None is the row as an event.
Memo: TypeAlias = dict[Any, Any]


class Row:
    """The row that an index is being searched for."""

    __slots__ = ("any_will_do", "cells", "columns", "memo")

    columns: Columns
    cells: Sequence[Any]
    memo: Memo
    any_will_do: bool
    """Whether the search ends at its first match."""


class Formula:
    """An expression that serves as a dimension, so that `a + b > 5` is filed like `x > 5`."""

    __slots__ = ("__weakref__", "evaluate")

    def __init__(self, node: syntax.Node) -> None:
        self.evaluate = compile_value(node)


class Hint:
    """A dimension along which a row has several values. `hints.py` has the kinds."""

    def buckets(
        self, partition: Partition, columns: Columns, row: Sequence[Any], memo: Memo
    ) -> Iterable[Bucket]:
        """Those below a partition on this hint that may hold a match."""
        raise NotImplementedError


# Formulas and hints are hashed by identity, which is quickest. So filters must share equal ones.
_shared: WeakValueDictionary[object, Any] = WeakValueDictionary()


def formula(node: syntax.Node) -> Any:
    text = syntax.render(node)
    return _shared.get(text) or _shared.setdefault(text, Formula(node))


def shared(kind: Callable[..., Hint], *arguments: object, copy: int = 1) -> Any:
    key = (kind, copy, *arguments)
    return _shared.get(key) or _shared.setdefault(key, kind(*arguments))


def derive(dimension: Any, columns: Columns, row: Sequence[Any], memo: Memo) -> Any:
    """The value along a dimension that is not a column. A hint stands for its own values."""
    kind = type(dimension)
    if kind is str:
        return None
    if dimension in memo:
        return memo[dimension]
    if kind is Formula:
        value = dimension.evaluate(event_of(columns, row, memo))
    elif kind is Part:
        value = dimension.of(read(dimension.path, columns, row, memo))
    elif kind is tuple:
        value = descend(read(dimension[0], columns, row, memo), dimension[1:])
    else:
        return dimension
    memo[dimension] = value
    return value


def read(dimension: Any, columns: Columns, row: Sequence[Any], memo: Memo) -> Any:
    column = columns.get(dimension)
    return derive(dimension, columns, row, memo) if column is None else row[column]


def event_of(columns: Columns, row: Sequence[Any], memo: Memo) -> dict[str, Any]:
    event: dict[str, Any] | None = memo.get(None)
    if event is None:
        event = memo[None] = {name: row[column] for name, column in columns.items()}
    return event


def is_within(box: Conjunction, columns: Columns, row: Sequence[Any], memo: Memo) -> bool:
    """Whether the row lies in the box's sets. Hints are left out, as its residuals imply them."""
    return all(
        isinstance(dimension, Hint) or read(dimension, columns, row, memo) in values
        for dimension, values in box.sets.items()
    )


def holds(box: Conjunction, columns: Columns, row: Sequence[Any], memo: Memo) -> bool:
    """Whether all of the box's residuals hold. Filters that share one share its evaluation."""
    for text, residual in box.residuals.items():
        truth = memo.get(text)
        if truth is None:
            truth = memo[text] = residual.holds(memo.get(None) or event_of(columns, row, memo))
        if not truth:
            return False
    return True
