"""Cheap tests that rule out many residual predicates of one form at once.

A prefilter may pass an entry that does not match, so what passes must still be evaluated. It never
rules out one that does. There is one for hints, and one for comparisons with arithmetic.
"""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import compress, repeat
from typing import Any, TypeAlias

from contrada.covering.algebra.conjunction import Conjunction
from contrada.covering.algebra.value_set import ValueSet
from contrada.covering.language import syntax
from contrada.covering.language.comparisons import COMPARISONS, NUMBERS, OPPOSITE
from contrada.covering.language.evaluation import LARGEST_EXACT_RESULT, OPERATIONS, as_product
from contrada.covering.language.syntax import Node, Path
from contrada.covering.matching.derived import Columns, Memo, read
from contrada.covering.matching.hints import Listing
from contrada.covering.matching.lines import line_of

_MAX_RESIDUAL_CHARACTERS = 200
_MAX_CUTS = 64


class _Hinted:
    """The entries that have one hint. Each passes if any of the row's values is in its set."""

    __slots__ = ("all_bits", "cost", "hint", "line", "points")

    def __init__(self, hint: Listing, tests: list[tuple[int, ValueSet]]) -> None:
        self.hint = hint
        self.all_bits = sum(bit for bit, _ in tests)
        self.cost = 2
        self.line = line_of(hint, tests, self.all_bits)
        self.points = {point for _, values in tests for point in values.points or ()}

    def passing(self, columns: Columns, row: Sequence[Any], memo: Memo) -> int:
        values = self.hint.values(self.points, columns, row, memo)
        if values is None:
            return self.all_bits
        _, numbers, by_number, strings, by_string, _, _ = self.line
        mask = 0
        for value in values:
            if type(value) is str:
                mask |= by_string[bisect_right(strings, value)]
            else:
                mask |= by_number[bisect_right(numbers, value)]
        return mask


@dataclass(frozen=True, slots=True)
class _Step:
    """Arithmetic or a comparison. An operand is a step, a path, or the number of a constant."""

    symbol: str
    left: _Operand
    right: _Operand


_Operand: TypeAlias = _Step | Path | int


class _Comparisons:
    """Comparisons that differ only in their constants, evaluated a list of constants at a time."""

    __slots__ = ("all_bits", "bits", "constants", "cost", "form")

    def __init__(self, form: _Step, constants: dict[int, list[Any]]) -> None:
        self.form = form
        self.all_bits = sum(constants)
        self.cost = len(constants) // 16
        self.bits = list(constants)
        # A constant that all agree on stands alone, so that it is worked with once.
        self.constants = [
            values[0] if len(set(map(repr, values))) == 1 else list(values)
            for values in zip(*constants.values(), strict=True)
        ]

    def passing(self, columns: Columns, row: Sequence[Any], memo: Memo) -> int:
        try:
            truths = self._evaluate(self.form, columns, row, memo)
        except ArithmeticError:
            return self.all_bits  # The rules for odd values are the evaluator's business.
        if type(truths) is list:
            return sum(compress(self.bits, truths))
        return self.all_bits if truths else 0

    def _evaluate(self, step: _Operand, columns: Columns, row: Sequence[Any], memo: Memo) -> Any:
        """One value for all the entries, or a list with one for each."""
        if type(step) is int:
            return self.constants[step]
        if type(step) is not _Step:
            value = read(step, columns, row, memo)
            if type(value) not in NUMBERS:
                raise ArithmeticError
            return value
        left = self._evaluate(step.left, columns, row, memo)
        right = self._evaluate(step.right, columns, row, memo)
        operation = OPERATIONS.get(step.symbol) or COMPARISONS[step.symbol]
        if type(left) is list or type(right) is list:
            result = list(map(operation, _for_each(left), _for_each(right)))
            size = 0 if step is self.form else max(map(abs, result))
        else:
            size = abs(result := operation(left, right))
        if not size <= LARGEST_EXACT_RESULT:
            raise ArithmeticError
        return result


Prefilter: TypeAlias = _Hinted | _Comparisons
"""Its `cost` is that of evaluating so many residuals."""


def prefilters_for(boxes: Iterable[Conjunction], least: int) -> tuple[Prefilter, ...]:
    """Make one for each form that `least` or more of the boxes share. Box i is bit i."""
    hinted: dict[Listing, list[tuple[int, ValueSet]]] = {}
    comparisons: dict[_Step, dict[int, list[Any]]] = {}
    for position, box in enumerate(boxes):
        hint: object
        for hint, values in box.sets.items():
            if isinstance(hint, Listing) and len(values.numbers + values.strings) <= _MAX_CUTS:
                hinted.setdefault(hint, []).append((1 << position, values))
        for text, residual in box.residuals.items():
            constants: list[Any] = []
            if len(text) <= _MAX_RESIDUAL_CHARACTERS and (
                form := _comparison(residual.node, constants)
            ):
                comparisons.setdefault(form, {})[1 << position] = constants
                break
    return (
        *(_Hinted(*group) for group in hinted.items() if len(group[1]) >= least),
        *(_Comparisons(*group) for group in comparisons.items() if len(group[1]) >= least),
    )


def _comparison(node: Node, constants: list[Any]) -> _Step | None:
    test = node.operand if isinstance(node, syntax.Not) else node
    if not isinstance(test, syntax.Comparison):
        return None
    symbol = test.operator if test is node else OPPOSITE[test.operator]
    return _step(symbol, _operand(test.left, constants), _operand(test.right, constants))


def _operand(node: Node, constants: list[Any]) -> _Operand | None:
    match node:
        case syntax.Attribute(path):
            return path
        case syntax.Literal(value) if type(value) in NUMBERS:
            constants.append(value)
            return len(constants) - 1
        case syntax.Signed():
            return _operand(as_product(node), constants)
        case syntax.Arithmetic():
            result = _operand(node.first, constants)
            for symbol, operand in node.steps:
                result = _step(symbol, result, _operand(operand, constants))
            return result
    return None


def _step(symbol: str, left: _Operand | None, right: _Operand | None) -> _Step | None:
    return None if left is None or right is None else _Step(symbol, left, right)


def _for_each(value: Any) -> Iterable[Any]:
    return value if type(value) is list else repeat(value)
