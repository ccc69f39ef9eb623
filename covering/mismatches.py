"""Why a filter does not match an event."""

from collections.abc import Mapping
from itertools import islice
from typing import Any, NamedTuple

from contrada.covering.filter import Filter
from contrada.covering.language import syntax
from contrada.covering.language.comparisons import instant
from contrada.covering.language.evaluation import compile_condition, compile_value
from contrada.covering.language.functions import LISTS, known_type
from contrada.covering.language.parser import parse
from contrada.covering.language.syntax import Scalar

_MAX_SHOWN_ELEMENTS = 5


class Mismatch(NamedTuple):
    condition: str
    found: dict[str, Scalar | None]
    """What each of its attributes and functions is for this event. None if that is absent."""
    notes: list[str]
    """Which attributes are lists, maps or bytes, and what may have been meant."""


class Miss(NamedTuple):
    """Of a filter's alternatives, the nearest counts."""

    met: int
    """How many of its conditions the event meets."""
    mismatches: list[Mismatch]

    @property
    def distance(self) -> tuple[float, int, int]:
        """Two of three conditions met is nearer than one of two, though one fails in each."""
        unmet = len(self.mismatches)
        return unmet / (unmet + self.met), -self.met, unmet


def miss_of(filter: Filter, event: Mapping[str, Any]) -> Miss:
    met, failing = _sort_out(parse(str(filter)), event)
    return Miss(met, [_mismatch(node, event) for node in failing])


def _sort_out(node: syntax.Node, event: Mapping[str, Any]) -> tuple[int, list[syntax.Node]]:
    """How many conditions are met, and those that are not."""
    if not isinstance(node, syntax.And | syntax.Or):
        return (1, []) if compile_condition(node)(event) is True else (0, [node])
    terms = [_sort_out(term, event) for term in node.terms]
    failing = [each for _, nodes in terms for each in nodes]
    if isinstance(node, syntax.And):
        return sum(met for met, _ in terms), failing
    if all(len(nodes) == 1 for _, nodes in terms):
        return max(met for met, _ in terms), [syntax.Or(failing)]
    return min(terms, key=lambda each: (len(each[1]), -each[0]))


def _mismatch(condition: syntax.Node, event: Mapping[str, Any]) -> Mismatch:
    found: dict[str, Scalar | None] = {}
    notes: dict[str, None] = {}
    advice = [_advice(node, event) for node in syntax.walk(condition)]
    for node in syntax.walk(condition):
        if type(node) is syntax.Attribute or _is_telling(node):
            name, value = syntax.render(node), compile_value(node)(event)
            if value is None or isinstance(value, Scalar):
                is_distance = isinstance(node, syntax.Call) and node.name == "DISTANCE"
                found[name] = round(value, 3) if is_distance and type(value) is float else value
            else:
                notes[f"{name} is {_describe(value)}"] = None
    return Mismatch(syntax.render(condition), found, [*notes, *dict.fromkeys(filter(None, advice))])


def _is_telling(node: syntax.Node) -> bool:
    """Whether it is a function that has one value for the whole event."""
    if not isinstance(node, syntax.Call) or known_type(node) is bool:
        return False
    return not any(isinstance(each, syntax.Element) for each in syntax.walk(node))


def _describe(value: object) -> str:
    if not isinstance(value, LISTS):
        return "a map" if isinstance(value, Mapping) else "bytes"
    shown = [
        syntax.render_scalar(each) if isinstance(each, Scalar) else "..."
        for each in islice(value, _MAX_SHOWN_ELEMENTS)
    ]
    return f"a list of {len(value):,}" + f" ({', '.join(shown)})" * bool(shown)


def _advice(node: syntax.Node, event: Mapping[str, Any]) -> str | None:
    match node:
        case syntax.Quantified(_, source) | syntax.Call("IN" | "NOT IN", [_, source]):
            value = compile_value(source)(event)
            if value is not None and not isinstance(value, LISTS):
                return f"{syntax.render(source)} is not a list"
        case (
            syntax.Comparison(_, tested, other)
            | syntax.Between(tested, other)
            | syntax.In(tested, other)
            | syntax.Like(tested, other)
        ) if type(tested) is syntax.Attribute:
            name, value = syntax.render(tested), compile_value(tested)(event)
            constant = other.value if isinstance(other, syntax.Literal) else None
            if isinstance(value, LISTS):
                return f"to test its elements, write ANY({name}) or ALL({name})"
            if type(value) is str and instant(constant) and not instant(value):
                return f"{name} is not an RFC 3339 time with a zone, so it is compared as text"
    return None
