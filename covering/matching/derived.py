"""What the match index needs to know of a row beyond its cells, worked out once for each row."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from typing import Any, TypeAlias
from weakref import WeakValueDictionary

from contrada.covering.algebra.conjunction import NO_RESIDUALS, Conjunction, Part
from contrada.covering.algebra.normalization import conjoin, expand
from contrada.covering.language import syntax
from contrada.covering.language.evaluation import compile_value, descend
from contrada.covering.language.syntax import Node

# The position of each name in a row.
Columns: TypeAlias = dict[Any, int]
# What has been worked out for the current row. Under None is the row as an event.
Memo: TypeAlias = dict[Any, Any]


class Formula:
    """Arithmetic that serves as a dimension, so that `a + b > 5` is filed like `x > 5`."""

    __slots__ = ("__weakref__", "evaluate")

    def __init__(self, node: Node) -> None:
        self.evaluate = compile_value(node)


_formulas: WeakValueDictionary[str, Formula] = WeakValueDictionary()
_STAND_IN = syntax.Attribute("formula")


def derive(dimension: Any, columns: Columns, row: Sequence[Any], memo: Memo) -> Any:
    """The value along a dimension that is not a column."""
    kind = type(dimension)
    if kind is str:
        return None
    if dimension in memo:
        return memo[dimension]
    if kind is Formula:
        value = dimension.evaluate(event_of(columns, row, memo))
    elif kind is Part:
        value = dimension.of(read(dimension.path, columns, row, memo))
    else:
        value = descend(read(dimension[0], columns, row, memo), dimension[1:])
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


def holds(box: Conjunction, columns: Columns, row: Sequence[Any], memo: Memo) -> bool:
    """Whether all of the box's residuals hold. Filters that share one share its evaluation."""
    for text, residual in box.residuals.items():
        truth = memo.get(text)
        if truth is None:
            truth = memo[text] = residual.holds(memo.get(None) or event_of(columns, row, memo))
        if not truth:
            return False
    return True


def with_formulas(boxes: tuple[Conjunction, ...]) -> tuple[Conjunction, ...]:
    """Replace each residual that compares arithmetic to constants with a set for a `Formula`."""
    for box in boxes:
        if box.residuals:
            return tuple(map(_with_formulas, boxes))
    return boxes


def _with_formulas(box: Conjunction) -> Conjunction:
    tests = {text: _as_box(text, residual.node) for text, residual in box.residuals.items()}
    if not any(tests.values()):
        return box
    others = {text: box.residuals[text] for text, test in tests.items() if test is None}
    rest = Conjunction(box.sets, others or NO_RESIDUALS)
    return conjoin([*filter(None, tests.values()), rest]) or box


def _as_box(text: str, node: Node) -> Conjunction | None:
    test = node.operand if isinstance(node, syntax.Not) else node
    if isinstance(test, syntax.Comparison):
        if syntax.Literal not in (type(test.left), type(test.right)):
            return None
        field = "right" if isinstance(test.left, syntax.Literal) else "left"
    elif isinstance(test, syntax.In | syntax.IsNull):
        field = "operand"
    else:
        return None
    arithmetic = getattr(test, field)
    if not isinstance(arithmetic, syntax.Arithmetic | syntax.Signed):
        return None
    change: dict[str, Any] = {field: _STAND_IN}
    simple: Node = dataclasses.replace(test, **change)
    parts = expand(simple if test is node else syntax.Not(simple), len(text))
    if len(parts) != 1 or parts[0].residuals or _STAND_IN.path not in parts[0].sets:
        return None
    formula: Any = _formulas.get(key := syntax.render(arithmetic))
    if formula is None:
        formula = _formulas[key] = Formula(arithmetic)
    return Conjunction({formula: parts[0].sets[_STAND_IN.path]})
