"""The tree that a filter parses to, and its canonical text."""

from __future__ import annotations

import math
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, TypeAlias

Scalar: TypeAlias = str | int | float | bool
# A top-level name, or two or more names that lead into nested maps.
Path: TypeAlias = str | tuple[str, ...]

# No other word is reserved, as JMS allows them all as names. Their position tells which they are.
RESERVED_WORDS = frozenset(
    {"AND", "BETWEEN", "ESCAPE", "FALSE", "IN", "IS", "LIKE", "NOT", "NULL", "OR", "TRUE"}
)
WORD = r"(?:[^\W\d]|\$)[\w$]*"
ELEMENT = "$contrada_element"
"""The name under which a quantified condition is given each element of its list."""
_INFIX = frozenset({"IN", "NOT IN", "REGEXP", "NOT REGEXP"})
_is_word = re.compile(WORD).fullmatch


@dataclass(slots=True)
class Literal:
    value: Scalar


@dataclass(slots=True)
class Attribute:
    path: Path


@dataclass(slots=True)
class Element(Attribute):
    """`ANY(items)` or `ALL(items).sku`. Its path starts with `ELEMENT`."""

    quantifier: str
    source: Attribute


@dataclass(slots=True)
class Call:
    """One of `functions.FUNCTIONS`."""

    name: str
    arguments: list[Node]
    prepared: Any = field(default=None, compare=False, repr=False)
    """What the function has made of its last argument, if that must be a constant."""


@dataclass(slots=True)
class Signed:
    sign: str
    operand: Node


@dataclass(slots=True)
class Arithmetic:
    """Operators of one precedence, applied left to right. Flat, so that length is not depth."""

    first: Node
    steps: list[tuple[str, Node]]


@dataclass(slots=True)
class Comparison:
    operator: str
    left: Node
    right: Node


@dataclass(slots=True)
class Between:
    operand: Node
    low: Node
    high: Node
    negated: bool

    def spelled_out(self) -> Node:
        """The two comparisons that JMS defines this as."""
        operand, low, high = self.operand, self.low, self.high
        if self.negated:
            return Or([Comparison("<", operand, low), Comparison(">", operand, high)])
        return And([Comparison(">=", operand, low), Comparison("<=", operand, high)])


@dataclass(slots=True)
class In:
    operand: Node
    values: list[Scalar]
    negated: bool = False
    """Like `<>`, and unlike a `Not` around it, this is false for a value of another type."""


@dataclass(slots=True)
class Like:
    operand: Node
    pattern: str
    escape: str | None
    negated: bool = False
    ignores_case: bool = False


@dataclass(slots=True)
class Matches:
    operand: Node
    pattern: str
    negated: bool = False


@dataclass(slots=True)
class IsNull:
    operand: Node


@dataclass(slots=True)
class Quantified:
    """Whether one predicate holds of ANY or of ALL the elements of a list."""

    quantifier: str
    source: Attribute
    operand: Node


@dataclass(slots=True)
class Not:
    operand: Node


@dataclass(slots=True)
class And:
    terms: list[Node]


@dataclass(slots=True)
class Or:
    terms: list[Node]


Value: TypeAlias = Literal | Attribute | Signed | Arithmetic | Call
Condition: TypeAlias = (
    Comparison | Between | In | Like | Matches | IsNull | Quantified | Not | And | Or
)
Node: TypeAlias = Value | Condition


def walk(root: Node) -> Iterator[Node]:
    """Every node of a tree, in the order of the text."""
    stack = [root]
    while stack:
        node = stack.pop()
        yield node
        if isinstance(node, (Literal, Attribute)):
            continue
        if isinstance(node, (And, Or)):
            stack += reversed(node.terms)
        elif isinstance(node, Comparison):
            stack += node.right, node.left
        elif isinstance(node, Between):
            stack += node.high, node.low, node.operand
        elif isinstance(node, Arithmetic):
            stack += [operand for _, operand in reversed(node.steps)]
            stack.append(node.first)
        elif isinstance(node, Call):
            stack += reversed(node.arguments)
        elif isinstance(node, Quantified):
            stack += node.operand, node.source
        else:
            stack.append(node.operand)


def attributes(root: Node) -> Iterator[Attribute]:
    """The event's attributes that a tree names. A list's elements are not among them."""
    return (node for node in walk(root) if type(node) is Attribute)


def is_function(node: Node) -> bool:
    """Whether it is a call, or another form that is documented as one."""
    return isinstance(node, Call | Quantified) or (isinstance(node, Like) and node.ignores_case)


def render(node: Node, known: dict[int, str] | None = None) -> str:
    """The canonical text, which parses back to the same tree.

    `known` holds the texts of some conditions within it, by the `id` of their nodes.
    """
    # The commonest nodes come first, since `match` is slow.
    if type(node) is Attribute:
        path = node.path
        return _name(path) if isinstance(path, str) else ".".join(map(_name, path))
    if type(node) is Literal:
        return render_scalar(node.value)
    if known and id(node) in known:
        return known[id(node)]
    if type(node) is Comparison:
        return f"{_operand(node.left)} {node.operator} {_compared_with(node.left, node.right)}"
    match node:
        case And():
            terms = [
                f"({render(term, known)})" if type(term) is Or else render(term, known)
                for term in node.terms
            ]
            return " AND ".join(terms)
        case Or():
            return " OR ".join([render(term, known) for term in node.terms])
        case Between():
            word = "NOT BETWEEN" if node.negated else "BETWEEN"
            low = _compared_with(node.operand, node.low)
            high = _compared_with(node.operand, node.high)
            return f"{render(node.operand)} {word} {low} AND {high}"
        case In() | Like() | Matches():
            return _test(node)
        case Element(path, quantifier, source):
            members = () if isinstance(path, str) else path[1:]
            return ".".join([f"{quantifier}({render(source)})", *map(_name, members)])
        case Quantified():
            return render(node.operand)
        case Call(name, [left, right]) if name in _INFIX:
            return f"{_operand(left)} {name} {render(right)}"
        case Call(name, arguments):
            return f"{name}({', '.join(map(render, arguments))})"
        case IsNull(operand):
            return f"{_operand(operand)} IS NULL"
        case Not(IsNull(operand)):
            return f"{_operand(operand)} IS NOT NULL"
        case Not():
            return f"NOT {_operand(node.operand, known)}"
        case Signed():
            text = render(node.operand)
            return node.sign + (text if isinstance(node.operand, Attribute | Call) else f"({text})")
        case Arithmetic():
            steps = [f" {symbol} {_factor(operand, node)}" for symbol, operand in node.steps]
            return _factor(node.first, node) + "".join(steps)
    raise TypeError(f"not a node: {node!r}")


def render_scalar(value: Scalar) -> str:
    if type(value) is int:
        return repr(value)
    if isinstance(value, str):
        return "'" + value.replace("'", "''") + "'"
    if isinstance(value, bool):
        return "TRUE" if value else "FALSE"
    if math.isinf(value):
        return "1e999" if value > 0 else "-1e999"
    return repr(value)


def needs_quotes(name: str) -> bool:
    is_word = (name.isascii() and name.isidentifier()) or _is_word(name)
    return not is_word or name.upper() in RESERVED_WORDS


def _name(name: str) -> str:
    return '"' + name.replace('"', '""') + '"' if needs_quotes(name) else name


def _compared_with(left: Node, node: Node) -> str:
    """Without parentheses, the parser would take a quoted name here for a mistyped string."""
    if type(node) is Literal:
        return render_scalar(node.value)
    is_quoted = type(node) is Attribute and type(node.path) is str and needs_quotes(node.path)
    return f"({render(node)})" if is_quoted and type(left) is not Literal else _operand(node)


def _operand(node: Node, known: dict[int, str] | None = None) -> str:
    is_bare = isinstance(node, Value) and not (type(node) is Call and node.name in _INFIX)
    return render(node) if is_bare else f"({render(node, known)})"


def _factor(node: Node, parent: Arithmetic) -> str:
    if isinstance(node, Arithmetic) and (node.steps[0][0] in "+-" or parent.steps[0][0] in "*/%"):
        return f"({render(node)})"
    return render(node)


def _test(node: In | Like | Matches) -> str:
    operand, negation = _operand(node.operand), "NOT " if node.negated else ""
    if isinstance(node, In):
        return f"{operand} {negation}IN ({', '.join(map(render_scalar, node.values))})"
    if isinstance(node, Matches):
        return f"{operand} {negation}MATCHES {render_scalar(node.pattern)}"
    escape = "" if node.escape is None else f" ESCAPE {render_scalar(node.escape)}"
    word = "ILIKE" if node.ignores_case else "LIKE"
    return f"{operand} {negation}{word} {render_scalar(node.pattern)}{escape}"
