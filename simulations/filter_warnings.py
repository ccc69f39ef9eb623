"""Filters that are valid, but ask for what a trace's events never hold."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, TypeAlias

from contrada.covering.language import syntax
from contrada.covering.language.parser import parse
from contrada.covering.language.query_parser import parse_query
from contrada.covering.totals import Totals
from contrada.covering.warnings import first_warning
from contrada.files.spelling import suggest
from contrada.simulations.filter_file import FilterLine

MAX_WARNINGS = 5

_MAX_SHOWN_CHARACTERS = 80
_TEXT, _NUMBER, _BOOLEAN = "text", "a number", "a boolean"
_KINDS = {str: _TEXT, int: _NUMBER, float: _NUMBER, bool: _BOOLEAN, list: "a list", dict: "a map"}

_Held: TypeAlias = Mapping[syntax.Path, set[str]]
"""The kinds of value that each attribute has in some event."""


def filter_warnings(
    filters: Iterable[FilterLine], events: Iterable[Mapping[str, Any]]
) -> Iterator[tuple[int, str]]:
    """Yield a line and a message for the first few, each at the line where it first arises."""
    held = _kinds_held(events)
    told: set[object] = set()
    for line, _, text in filters:
        tree = query[1] if (query := parse_query(text, None)) else parse(text)
        totalled = query[0].reads.attributes() if query and isinstance(query[0], Totals) else []
        for node in [*syntax.walk(tree), *totalled]:
            if type(node) is syntax.Attribute and node.path not in held:
                if node.path in told:
                    continue
                told.add(node.path)
                message = f"no event has {_shown(node.path)}: {_advice(node, tree, held)}"
            elif (misuse := _misuse(node, tree, held)) and misuse not in told:
                told.add(message := misuse)
            else:
                continue
            if len(told) > MAX_WARNINGS:
                yield line, f"checking the filters stopped here, after {MAX_WARNINGS} notes"
                return
            yield line, message


def _kinds_held(events: Iterable[Mapping[str, Any]]) -> _Held:
    held: dict[syntax.Path, set[str]] = defaultdict(set)

    def add(values: Mapping[str, Any], within: tuple[str, ...]) -> None:
        for name, value in values.items():
            held[(*within, name) if within else name].add(_KINDS.get(type(value), "bytes"))
            if isinstance(value, dict):
                add(value, (*within, name))

    for event in events:
        add(event, ())
    return dict(held)


def _advice(absent: syntax.Attribute, tree: syntax.Node, held: _Held) -> str:
    if absent is tree:
        return "if this line is a heading, start it with #"
    for node in syntax.walk(tree):
        match node:
            case syntax.Comparison(_, syntax.Attribute(path), right) if right is absent:
                if _TEXT in held.get(path, ()):
                    return f"if it is text, put it in single quotes, as in {_shown(absent.path)}"
    names = [_written(path) for path in held]
    return suggest(_written(absent.path), names) if names else "they are all empty"


def _misuse(node: syntax.Node, tree: syntax.Node, held: _Held) -> str | None:
    """Unlike types never compare, and a star is no wildcard."""
    match node:
        case (
            syntax.Comparison(_, syntax.Attribute(path), value)
            | syntax.Comparison(_, value, syntax.Attribute(path))
            | syntax.Between(syntax.Attribute(path), value)
        ):
            return _mismatch(path, _kinds_of(value), held)
        case syntax.In(syntax.Attribute(path), values):
            return _mismatch(path, {_KINDS[type(each)] for each in values}, held)
        case syntax.Like(syntax.Attribute(path)) | syntax.Matches(syntax.Attribute(path)):
            return _mismatch(path, {_TEXT}, held) or first_warning(syntax.render(node))
        case syntax.Attribute(path) if node is tree:
            return _mismatch(path, {_BOOLEAN}, held)
    return None


def _kinds_of(value: syntax.Node) -> set[str]:
    """Empty if the filter alone does not tell."""
    if isinstance(value, syntax.Literal):
        return {_KINDS[type(value.value)]}
    return {_NUMBER} if isinstance(value, syntax.Arithmetic | syntax.Signed) else set()


def _mismatch(path: syntax.Path, wanted: set[str], held: _Held) -> str | None:
    if not wanted or path not in held or wanted & held[path]:
        return None
    fix = "compare it with the same"
    if "a list" in held[path]:
        fix = f"to test its elements, write ANY({_written(path)})"
    elif _BOOLEAN not in wanted and held[path] & {_TEXT, _NUMBER}:
        fix = "write text in single quotes, and numbers without"
    asked, found = (" or ".join(sorted(kinds)) for kinds in (wanted, held[path]))
    return f"no event has {asked} in {_shown(path)}, only {found}: {fix}"


def _written(path: syntax.Path) -> str:
    return syntax.render(syntax.Attribute(path))[:_MAX_SHOWN_CHARACTERS]


def _shown(path: syntax.Path) -> str:
    return repr(_written(path))
