"""Evaluating a tree on an event. This is what "matches" means; all else must agree with it.

- A condition is True, False or None (unknown). An event matches only on True.
- A missing attribute, None and NaN are absent. Any test of them but IS NULL is unknown.
- `comparisons.py` says how present values compare. Those of different types give False.
- So do NOT IN, NOT LIKE and NOT MATCHES of a value whose type no constant of theirs has.
- ANY is an OR over a list's elements, and ALL an AND. Both are False of what is no list.
- Arithmetic is unknown if an operand is no number or the result is undefined.
"""

import operator
from collections.abc import Callable, Mapping
from typing import Any, TypeAlias

from contrada.covering.language import syntax
from contrada.covering.language.comparisons import (
    COMPARISONS,
    FAMILIES,
    MIRRORED,
    NUMBERS,
    compare,
    instant,
    sort_key,
)
from contrada.covering.language.conversion import plain
from contrada.covering.language.functions import FUNCTIONS, LISTS, known_type, without_case
from contrada.covering.language.patterns import like_test, topic_test
from contrada.covering.language.syntax import Node, Path

Evaluator: TypeAlias = Callable[[Mapping[str, Any]], Any]

LARGEST_EXACT_RESULT = 2**64


def descend(value: Any, names: tuple[str, ...]) -> Any:
    """Follow names into nested maps."""
    for name in names:
        if type(value) is not dict and not isinstance(value, Mapping):
            return None
        value = value.get(name)
    kind = type(value)
    if kind is str or kind is int or (kind is float and value == value) or value is None:
        return value
    return plain(value, *names)


def compile_condition(node: Node) -> Evaluator:
    if known_type(node) is None:
        node = syntax.Comparison("=", node, syntax.Literal(True))
    return compile_value(node)


def compile_value(node: Node) -> Evaluator:
    """Turn a tree into a function that evaluates it on an event."""
    match node:
        case syntax.Literal(constant):
            return lambda event: constant
        case syntax.Attribute():
            return _attribute(node.path)
        case syntax.Signed():
            return _arithmetic(as_product(node))
        case syntax.Arithmetic():
            return _arithmetic(node)
        case syntax.Comparison():
            return _comparison(node)
        case syntax.Between():
            return compile_value(node.spelled_out())
        case syntax.In():
            return _membership(node)
        case syntax.Like():
            node = without_case(node)
            return _string_test(node, like_test(node.pattern, node.escape))
        case syntax.Matches():
            return _string_test(node, topic_test(node.pattern))
        case syntax.Call():
            return _call(node)
        case syntax.Quantified():
            return _quantified(node)
        case syntax.IsNull():
            read = compile_value(node.operand)
            return lambda event: read(event) is None
        case syntax.Not():
            test = compile_condition(node.operand)
            return lambda event: None if (truth := test(event)) is None else not truth
        case syntax.And() | syntax.Or():
            terms = list(map(compile_condition, node.terms))
            return _junction(terms, decisive=isinstance(node, syntax.Or))


def as_product(node: syntax.Signed) -> syntax.Arithmetic:
    return syntax.Arithmetic(node.operand, [("*", syntax.Literal(-1 if node.sign == "-" else 1))])


def _attribute(path: Path) -> Evaluator:
    if not isinstance(path, str):
        return lambda event: descend(event, path)

    def read(event: Mapping[str, Any]) -> Any:
        value = event.get(path)
        kind = type(value)
        if kind is str or kind is int or (kind is float and value == value):
            return value
        return value if value is None or kind is bool else plain(value, path)

    return read


def _junction(terms: list[Evaluator], decisive: bool) -> Evaluator:
    def evaluate(event: Mapping[str, Any]) -> bool | None:
        result: bool | None = not decisive
        for term in terms:
            truth = term(event)
            if truth is None:
                result = None
            elif truth == decisive:
                return decisive
        return result

    return evaluate


def _comparison(node: syntax.Comparison) -> Evaluator:
    symbol, left, right = node.operator, node.left, node.right
    if isinstance(left, syntax.Literal) and not isinstance(right, syntax.Literal):
        symbol, left, right = MIRRORED[symbol], right, left
    test, read_left = COMPARISONS[symbol], compile_value(left)
    if isinstance(right, syntax.Literal):
        constant = right.value
        if time := instant(constant):
            constant, read_left = time, _as_sort_key(read_left)
        kinds = (int, float) if type(constant) in NUMBERS else (type(constant),)

        def with_constant(event: Mapping[str, Any]) -> Any:
            value = read_left(event)
            if type(value) in kinds:
                return test(value, constant)
            return None if value is None else False

        return with_constant

    read_right = compile_value(right)

    def evaluate(event: Mapping[str, Any]) -> Any:
        one, other = read_left(event), read_right(event)
        if type(one) in NUMBERS and type(other) in NUMBERS:
            return test(one, other)
        return compare(symbol, one, other)

    return evaluate


def _as_sort_key(read: Evaluator) -> Evaluator:
    return lambda event: sort_key(read(event))


def _membership(node: syntax.In) -> Evaluator:
    read, values = compile_value(node.operand), node.values
    if any(map(instant, values)):
        read, values = _as_sort_key(read), list(map(sort_key, values))
    # Apart, since Python holds True equal to 1.
    booleans = frozenset(value for value in values if isinstance(value, bool))
    others = frozenset(value for value in values if not isinstance(value, bool))
    families = {FAMILIES[kind] for kind in set(map(type, values))}
    kinds = {kind for kind, family in FAMILIES.items() if family in families}
    negated = node.negated

    def evaluate(event: Mapping[str, Any]) -> bool | None:
        value = read(event)
        kind = type(value)
        if kind in kinds:
            return (value in (booleans if kind is bool else others)) is not negated
        return None if value is None else False

    return evaluate


def _call(node: syntax.Call) -> Evaluator:
    function, is_strict = FUNCTIONS[node.name], node.name != "COALESCE"
    call, readers = (
        function.evaluate,
        list(map(compile_value, node.arguments if function.takes else ())),
    )
    if function.prepare:
        prepared = node.prepared
        readers[-1] = lambda event: prepared

    def evaluate(event: Mapping[str, Any]) -> Any:
        values = [read(event) for read in readers]
        return None if is_strict and None in values else call(*values)

    return evaluate


def _quantified(node: syntax.Quantified) -> Evaluator:
    read, test = compile_value(node.source), compile_condition(node.operand)
    paths = (each.path for each in syntax.attributes(node.operand))
    names = {path if isinstance(path, str) else path[0] for path in paths}
    decisive = node.quantifier == "ANY"

    def evaluate(event: Mapping[str, Any]) -> bool | None:
        if not isinstance(items := read(event), LISTS):
            return None if items is None else False
        scope = {name: event.get(name) for name in names}
        result: bool | None = not decisive
        for scope[syntax.ELEMENT] in items:
            truth = test(scope)
            if truth is None:
                result = None
            elif truth == decisive:
                return decisive
        return result

    return evaluate


def _string_test(node: syntax.Like | syntax.Matches, test: Callable[[str], bool]) -> Evaluator:
    read, negated = compile_value(node.operand), node.negated

    def evaluate(event: Mapping[str, Any]) -> bool | None:
        value = read(event)
        return None if value is None else type(value) is str and test(value) is not negated

    return evaluate


def _remainder(dividend: float, divisor: float) -> float:
    """With the dividend's sign, as in SQL and Java."""
    size = abs(dividend) % abs(divisor)
    return -size if dividend < 0 else size


OPERATIONS: dict[str, Callable[[Any, Any], Any]] = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "/": operator.truediv,
    "%": _remainder,
}


def _arithmetic(node: syntax.Arithmetic) -> Evaluator:
    read_first = compile_value(node.first)
    steps = [(OPERATIONS[symbol], compile_value(operand)) for symbol, operand in node.steps]

    def evaluate(event: Mapping[str, Any]) -> Any:
        result = read_first(event)
        if type(result) not in NUMBERS:
            return None
        for operation, read in steps:
            operand = read(event)
            if type(operand) not in NUMBERS:
                return None
            try:
                result = operation(result, operand)
                # Python's integers would grow without bound along a chain of products.
                if abs(result) > LARGEST_EXACT_RESULT:
                    result = float(result)
            except ArithmeticError:
                return None
        return result if result == result else None

    return evaluate
