"""From the text of a query to what it asks for, and the tree of its condition.

query  = SELECT ( "*" | column, joined by "," ) [ WHERE condition ] [ window ]
column = ( attribute | PAYLOAD "(" ")" | total ) [ AS name ]
total  = function "(" attribute ")" | COUNT "(" "*" ")"
window = [ GROUP BY attribute, joined by "," ] EVERY duration
"""

import contextlib
import re
from collections.abc import Mapping

from contrada.covering.language import hints, limits
from contrada.covering.language.parser import Parser
from contrada.covering.language.selection import PAYLOAD, Names, Selection
from contrada.covering.language.syntax import Literal, Node
from contrada.covering.reserved import PREFIX
from contrada.covering.totals import FUNCTIONS, WINDOW_NAMES, Column, Totals, spelled
from contrada.errors import FilterError, InputError
from contrada.units import parse_duration

Asked = Selection | Totals | None
"""None is whole events."""

_SELECT = re.compile(r"\s*SELECT\b", re.IGNORECASE)
_AFTER_A_COLUMN = ("", ",", "WHERE", "AS", "GROUP", "EVERY")
_WINDOW = ("GROUP", "EVERY")


def parse_query(text: str, params: Mapping[str, object] | None) -> tuple[Asked, Node] | None:
    """What it asks for, and its condition. None if it is only a filter."""
    if not _SELECT.match(text):
        return None
    limits.check_limits(text)
    parser = Parser(text, params or {})
    if not parser.starts_with_select():
        return None
    # SELECT is not reserved, so what can be read as a filter is one.
    with contextlib.suppress(FilterError):
        Parser(text, params or {}).whole()
        return None
    parser.at = 1
    columns = {} if parser.take("*") else _columns(parser)
    where: Node = Literal(True)
    if parser.words[parser.at] not in ("", *_WINDOW):
        parser.expect("WHERE", hints.QUERY)
        where = parser.whole(ends=_WINDOW)
    if parser.tokens[parser.at] or any(each.function for each in columns.values()):
        return _totals(parser, columns), where
    return _selection(parser, columns), where


def _columns(parser: Parser) -> dict[int, Column]:
    """By the index of each one's first token."""
    columns: dict[int, Column] = {}
    while not columns or parser.take(","):
        start, word, function = parser.at, parser.words[parser.at], None
        path: Names
        if parser.words[start : start + 3] == ["PAYLOAD", "(", ")"]:
            path, parser.at = (PAYLOAD,), start + 3
        elif word and parser.words[start + 1] == "(":
            if (function := word) not in FUNCTIONS:
                hint = f"the totals are {', '.join(FUNCTIONS)}"
                raise parser.unexpected("an attribute or a total", hint)
            parser.at += 2
            path = () if function == "COUNT" and parser.take("*") else _path(parser, hints.TOTAL)
            parser.expect(")", hints.TOTAL)
        elif word == "WHERE" and parser.words[start + 1] not in _AFTER_A_COLUMN:
            raise parser.unexpected("the name of an attribute", hints.QUERY)
        else:
            path = _path(parser, hints.QUERY)
        alias = ".".join(_path(parser, hints.TOTALS)) if parser.take("AS") else None
        columns[start] = Column(function, path, alias)
    return columns


def _path(parser: Parser, hint: str) -> Names:
    if not parser.at_attribute():
        raise parser.unexpected("the name of an attribute", hint)
    path = parser.list_name().path
    return (path,) if isinstance(path, str) else path


def _selection(parser: Parser, columns: dict[int, Column]) -> Selection | None:
    for at, column in columns.items():
        if column.alias is not None:
            raise parser.error(at, "AS is only for a query of totals", "leave it out")
    selection = Selection.of(each.path for each in columns.values())
    _check_length(parser, str(selection))
    return selection or None


def _totals(parser: Parser, columns: dict[int, Column]) -> Totals:
    groups: list[Names] = []
    if parser.take("GROUP"):
        parser.expect("BY", hints.TOTALS)
        while not groups or parser.take(","):
            groups.append(_path(parser, hints.TOTALS))
    parser.expect("EVERY", hints.TOTALS)
    totals = Totals(tuple(columns.values()), tuple(dict.fromkeys(groups)), _every(parser))
    if not columns:
        raise parser.error(1, "a query of totals cannot select `*`", hints.TOTALS)
    if max(len(columns), len(groups)) > limits.MAX_COLUMNS:
        problem = f"totals have at most {limits.MAX_COLUMNS} columns, and as many in GROUP BY"
        raise parser.error(1, problem, "split it")
    _check_length(parser, totals.text())
    if any(path[0].startswith(PREFIX) for path in totals.reads):
        raise parser.error(
            1, "a query of totals cannot use the payload or reserved names", hints.TOTALS
        )
    taken: list[Names] = [(name,) for name in WINDOW_NAMES]
    for at, column in columns.items():
        if not (column.function or column.path in groups):
            name = spelled(column.path)
            hint = f"write GROUP BY {name}, or select a total of it, such as LAST({name})"
            raise parser.error(at, f"`{name}` has no one value in a window", hint)
        name_path = column.name
        if name_path[0].startswith(PREFIX) or any(_collide(name_path, each) for each in taken):
            problem = f"the name `{spelled(name_path)}` is taken"
            raise parser.error(at, problem, "give this column another with AS")
        taken.append(name_path)
    return totals


def _collide(one: Names, other: Names) -> bool:
    return one[: len(other)] == other[: len(one)]


def _every(parser: Parser) -> int:
    start, hint = parser.at, "the query ends with its length, such as EVERY 30s, 1m or 1h"
    try:
        milliseconds = parse_duration(" ".join(parser.tokens[start:])) * 1000
    except InputError:
        raise parser.error(start, "this is not the length of a window", hint) from None
    least = limits.LEAST_WINDOW_MILLISECONDS
    if milliseconds < least or abs(milliseconds - round(milliseconds)) > 1e-3:
        problem = f"a window is a whole number of milliseconds, and at least {least}"
        raise parser.error(start, problem, hint)
    return round(milliseconds) * 1000


def _check_length(parser: Parser, names: str) -> None:
    if len(names) > limits.MAX_SELECTION_LENGTH:
        problem = f"the names pass the limit of {limits.MAX_SELECTION_LENGTH:,} characters"
        raise parser.error(1, problem, "select fewer, or take whole events")
