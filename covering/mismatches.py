"""Why a filter does not match an event."""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from contrada.covering.filter import Filter
from contrada.covering.language import syntax
from contrada.covering.language.evaluation import compile_condition, compile_value
from contrada.covering.language.parser import parse


class Mismatch(NamedTuple):
    condition: str
    found: dict[str, Any]
    """The event's value for each attribute in the condition. None if it is absent."""


def mismatches(filter: Filter, event: Mapping[str, Any]) -> list[Mismatch]:
    """The conditions that keep it from matching. Of alternatives, those of the nearest."""
    return [
        Mismatch(syntax.render(node), dict(_values(node, event)))
        for node in _failing(parse(str(filter)), event)
    ]


def _failing(node: syntax.Node, event: Mapping[str, Any]) -> list[syntax.Node]:
    if isinstance(node, syntax.And):
        return [each for term in node.terms for each in _failing(term, event)]
    if isinstance(node, syntax.Or):
        branches = [_failing(term, event) for term in node.terms]
        if all(len(failing) == 1 for failing in branches):
            return [syntax.Or([failing[0] for failing in branches])]
        return min(branches, key=len)
    return [] if compile_condition(node)(event) is True else [node]


def _values(condition: syntax.Node, event: Mapping[str, Any]) -> Iterator[tuple[str, Any]]:
    for node in syntax.walk(condition):
        if isinstance(node, syntax.Attribute):
            yield syntax.render(node), compile_value(node)(event)
