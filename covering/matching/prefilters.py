"""Cheap tests that rule out many residual predicates of one form at once.

A prefilter may pass an entry that does not match, so what passes must still be evaluated. It never
rules out one that does. There is one for LIKE patterns, and one for comparisons with arithmetic.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import compress, repeat
from typing import Any, TypeAlias

from contrada.covering.algebra.conjunction import Conjunction
from contrada.covering.language import syntax
from contrada.covering.language.evaluation import (
    COMPARISONS,
    LARGEST_EXACT_RESULT,
    NUMBERS,
    OPERATIONS,
    as_product,
)
from contrada.covering.language.patterns import like_runs
from contrada.covering.language.syntax import Node, Path
from contrada.covering.matching.derived import Columns, Memo, read

_MAX_RESIDUAL_CHARACTERS = 200
_MAX_NEEDLE_CHARACTERS = 12
_GAP = "\ud800"  # No filter can hold a lone surrogate.
_OPPOSITES = {"=": "<>", "<>": "=", "<": ">=", "<=": ">", ">": "<=", ">=": "<"}


class _Needles:
    """For each piece of text that some LIKE patterns demand, the bitmap of their entries."""

    __slots__ = ("all_bits", "lengths", "masks", "path")

    def __init__(self, path: Path, needles: dict[int, str]) -> None:
        self.path = path
        self.all_bits = sum(needles)
        self.lengths = set(map(len, needles.values()))
        self.masks: dict[str, int] = {}
        for bit, needle in needles.items():
            self.masks[needle] = self.masks.get(needle, 0) | bit

    def passing(self, columns: Columns, row: Sequence[Any], memo: Memo) -> int:
        text = read(self.path, columns, row, memo)
        if type(text) is not str:
            return 0
        found: Iterable[str]
        if len(text) >= len(self.masks):
            found = filter(text.__contains__, self.masks)
        else:
            found = []
            for length in self.lengths:
                pieces = memo.get(key := (length, text))
                if pieces is None:
                    starts = range(len(text) - length + 1)
                    pieces = memo[key] = {text[start : start + length] for start in starts}
                found += self.masks.keys() & pieces
        return sum(map(self.masks.__getitem__, found))


@dataclass(frozen=True, slots=True)
class _Step:
    """Arithmetic or a comparison. An operand is a step, a path, or the number of a constant."""

    symbol: str
    left: _Operand
    right: _Operand


_Operand: TypeAlias = _Step | Path | int


class _Comparisons:
    """Comparisons that differ only in their constants, evaluated a list of constants at a time."""

    __slots__ = ("all_bits", "bits", "constants", "form")

    def __init__(self, form: _Step, constants: dict[int, list[Any]]) -> None:
        self.form = form
        self.all_bits = sum(constants)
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


Prefilter: TypeAlias = _Needles | _Comparisons


def prefilters_for(boxes: Iterable[Conjunction], least: int) -> tuple[Prefilter, ...]:
    """Make one for each form that `least` or more of the boxes share. Box i is bit i."""
    needles: dict[Path, dict[int, str]] = {}
    comparisons: dict[_Step, dict[int, list[Any]]] = {}
    for position, box in enumerate(boxes):
        for text, residual in box.residuals.items():
            if len(text) > _MAX_RESIDUAL_CHARACTERS:
                continue
            constants: list[Any] = []
            if found := _needle(residual.node):
                needles.setdefault(found[0], {})[1 << position] = found[1]
                break
            if form := _comparison(residual.node, constants):
                comparisons.setdefault(form, {})[1 << position] = constants
                break
    return (
        *(_Needles(*group) for group in needles.items() if len(group[1]) >= least),
        *(_Comparisons(*group) for group in comparisons.items() if len(group[1]) >= least),
    )


def _needle(node: Node) -> tuple[Path, str] | None:
    """An attribute, and some text that it must contain."""
    if not isinstance(node, syntax.Like) or not isinstance(node.operand, syntax.Attribute):
        return None
    if node.negated:
        return None
    runs = like_runs(node.pattern, node.escape)
    # The ends of a pattern are in its box already, so the middle tells more.
    joined = _GAP.join("".join(c or _GAP for c in run) for run in runs[1:-1] or runs)
    needle = max(joined.split(_GAP), key=len)
    return (node.operand.path, needle[-_MAX_NEEDLE_CHARACTERS:]) if needle else None


def _comparison(node: Node, constants: list[Any]) -> _Step | None:
    test = node.operand if isinstance(node, syntax.Not) else node
    if not isinstance(test, syntax.Comparison):
        return None
    symbol = test.operator if test is node else _OPPOSITES[test.operator]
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
