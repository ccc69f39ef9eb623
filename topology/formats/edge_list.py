"""A link on each line: two names, then perhaps a delay. Also Rocketfuel's router maps."""

import ast
import csv
import re
import shlex
from typing import Any

from contrada.topology.formats.draft import Draft
from contrada.topology.measures import as_number

_HEADERS = {("source", "target"), ("from", "to"), ("src", "dst"), ("node1", "node2")}
_COMMENT = re.compile(r"^\s*[#%].*|\s#\s.*")
_ROUTER = re.compile(r"(\d+) @\S* [^>]*->(.*)")
_NEIGHBOUR = re.compile(r"<(\d+)>")


def read_edge_list(text: str, draft: Draft) -> None:
    lines = (_COMMENT.sub("", row, count=1).strip() for row in text.split("\n"))
    rows = [(line, row) for line, row in enumerate(lines, 1) if row]
    if any(_ROUTER.match(row) for _, row in rows):
        _read_routers(rows, draft)
    elif rows:
        _read_links(rows, draft)


def _read_links(rows: list[tuple[int, str]], draft: Draft) -> None:
    delimiter = _delimiter(rows[0][1])
    header = [cell.lower() for cell in _cells(*rows[0], delimiter, draft)]
    has_header = tuple(header[:2]) in _HEADERS
    columns = header[2:] if has_header else ["delay"]
    for line, row in rows[has_header:]:
        start, brace, rest = row.partition("{")
        cells = _cells(line, start, delimiter, draft)
        if len(cells) < 2 or not all(cells[:2]) or any(cells[2 + len(columns) :]):
            expected = ", ".join(header) if has_header else "two names and perhaps a delay"
            raise draft.error(line, f"expected {expected}, but found {row[:60]!r}")
        attributes = dict(zip(columns, cells[2:], strict=False))
        if brace:
            attributes |= _dictionary(line, brace + rest, draft)
        draft.imply_nodes(line, *cells[:2])
        draft.add_edge(line, cells[0], cells[1], attributes)


def _delimiter(row: str) -> str | None:
    """None stands for any white space."""
    row = row.partition("{")[0]
    for delimiter in "\t;":
        if delimiter in row:
            return delimiter
    # Rocketfuel's names hold commas, as in `Perth,+Australia4162`.
    words = row.split()
    is_spaced = len(words) == 3 and as_number(words[2]) is not None and ", " not in row
    return "," if "," in row and ",+" not in row and not is_spaced else None


def _cells(line: int, row: str, delimiter: str | None, draft: Draft) -> list[str]:
    try:
        if delimiter is None or delimiter not in row:
            return shlex.split(row) if '"' in row else row.split()
        cells = next(csv.reader([row], delimiter=delimiter, skipinitialspace=True, strict=True))
    except (ValueError, csv.Error) as error:
        raise draft.error(line, f"bad quoting: {str(error).lower()}") from None
    return [cell.strip() for cell in cells if cell or delimiter != "\t"]


def _dictionary(line: int, text: str, draft: Draft) -> dict[str, Any]:
    """The attributes as networkx's `write_edgelist` puts them."""
    try:
        attributes = ast.literal_eval(text)
    except (ValueError, TypeError, SyntaxError, MemoryError, RecursionError):
        attributes = None
    if not isinstance(attributes, dict):
        raise draft.error(line, f"expected attributes such as {{'delay': 5}}, not {text[:40]!r}")
    return attributes


def _read_routers(rows: list[tuple[int, str]], draft: Draft) -> None:
    for line, row in rows:
        if row.startswith("-"):  # A router of another network.
            continue
        router = _ROUTER.match(row)
        if router is None:
            raise draft.error(line, "expected a router, as in 1 @Perth (2) -> <2> <3> =name r0")
        draft.imply_nodes(line, router[1])
        for neighbour in _NEIGHBOUR.findall(router[2]):
            draft.imply_nodes(line, neighbour)
            draft.add_edge(line, router[1], neighbour, {})
