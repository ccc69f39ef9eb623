"""From the text of a query to what it selects, and the tree of its condition.

query = SELECT ( "*" | item, joined by "," ) [ WHERE condition ]
item  = attribute | PAYLOAD "(" ")"
"""

import contextlib
import re
from collections.abc import Mapping

from contrada.covering.language import hints, limits, syntax
from contrada.covering.language.parser import Parser
from contrada.covering.language.selection import PAYLOAD, Selection
from contrada.covering.language.syntax import Literal, Node
from contrada.errors import FilterError

_SELECT = re.compile(r"\s*SELECT\b", re.IGNORECASE)


def parse_query(
    text: str, params: Mapping[str, object] | None
) -> tuple[Selection | None, Node] | None:
    """What it selects, which is None for `*`, and its condition. None if it is only a filter."""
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
    selection = None if parser.take("*") else _selection(parser)
    if not parser.tokens[parser.at]:
        return selection, Literal(True)
    parser.expect("WHERE", hints.QUERY)
    return selection, parser.whole()


def _selection(parser: Parser) -> Selection:
    start, paths = parser.at, list[syntax.Path]()
    while not paths or parser.take(","):
        if parser.words[parser.at : parser.at + 3] == ["PAYLOAD", "(", ")"]:
            paths.append(PAYLOAD)
            parser.at += 3
        elif parser.at_attribute() and (
            parser.words[parser.at] != "WHERE" or parser.words[parser.at + 1] in ("", ",", "WHERE")
        ):
            paths.append(parser.list_name().path)
        else:
            raise parser.unexpected("the name of an attribute", hints.QUERY)
    if len(str(selection := Selection.of(paths))) > limits.MAX_SELECTION_LENGTH:
        problem = f"the names pass the limit of {limits.MAX_SELECTION_LENGTH:,} characters"
        raise parser.error(start, problem, "select fewer, or take whole events")
    return selection
