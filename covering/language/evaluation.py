"""Evaluating a tree on an event. This is what "matches" means; all else must agree with it.

- A condition is True, False or None (unknown). An event matches only on True.
- A missing attribute, None and NaN are absent. Any test of them but IS NULL is unknown.
- Numbers compare with numbers, strings with strings, and booleans with booleans for equality.
  Every other comparison of present values is False, `<>` included.
- So are NOT IN, NOT LIKE and NOT MATCHES of a value whose type no constant of theirs has.
- Arithmetic is unknown if an operand is no number or the result is undefined.
"""

import operator
from collections.abc import Callable, Mapping
from typing import Any, TypeAlias

from contrada.covering.language import syntax
from contrada.covering.language.conversion import UnfitError, convert
from contrada.covering.language.patterns import like_test, topic_test
from contrada.covering.language.syntax import Node, Path
from contrada.errors import EventError

Evaluator: TypeAlias = Callable[[Mapping[str, Any]], Any]

_FAMILIES: dict[type, type] = {int: float, float: float, str: str, bool: bool}
COMPARISONS: dict[str, Callable[[Any, Any], Any]] = {
    "=": operator.eq,
    "<>": operator.ne,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
}
NUMBERS = frozenset({int, float})
LARGEST_EXACT_RESULT = 2**64


def plain(value: object, *path: str) -> Any:
    """A value as it would be published, or EventError naming its path."""
    try:
        return convert(value)
    except UnfitError as error:
        raise EventError(f"{'.'.join(path)} {error}") from None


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
    if isinstance(node, syntax.Attribute):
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
            return _string_test(node, like_test(node.pattern, node.escape))
        case syntax.Matches():
            return _string_test(node, topic_test(node.pattern))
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
    compare = COMPARISONS[node.operator]
    read_left = compile_value(node.left)
    if isinstance(node.right, syntax.Literal):
        constant = node.right.value
        kinds = (int, float) if type(constant) in (int, float) else (type(constant),)

        def with_constant(event: Mapping[str, Any]) -> Any:
            value = read_left(event)
            if type(value) in kinds:
                return compare(value, constant)
            return None if value is None else False

        return with_constant

    read_right = compile_value(node.right)
    families = (float, str, bool) if node.operator in ("=", "<>") else (float, str)

    def evaluate(event: Mapping[str, Any]) -> Any:
        left, right = read_left(event), read_right(event)
        if left is None or right is None:
            return None
        family = _FAMILIES.get(type(left))
        return family in families and family is _FAMILIES.get(type(right)) and compare(left, right)

    return evaluate


def _membership(node: syntax.In) -> Evaluator:
    read = compile_value(node.operand)
    # Apart, since Python holds True equal to 1.
    booleans = frozenset(value for value in node.values if isinstance(value, bool))
    others = frozenset(value for value in node.values if not isinstance(value, bool))
    families = {_FAMILIES[kind] for kind in set(map(type, node.values))}
    kinds = {kind for kind, family in _FAMILIES.items() if family in families}
    negated = node.negated

    def evaluate(event: Mapping[str, Any]) -> bool | None:
        value = read(event)
        kind = type(value)
        if kind in kinds:
            return (value in (booleans if kind is bool else others)) is not negated
        return None if value is None else False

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
