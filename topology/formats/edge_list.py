"""A link on each line, as typed or as a spreadsheet saves it.

With a header, the columns may come in any order, and whatever stands above it is a title. Without
one, each row is two names and perhaps a delay.
"""

import ast
import itertools
import re
import warnings
from typing import Any, NamedTuple

from contrada.topology.formats.decimal_marks import settle_marks
from contrada.topology.formats.draft import Draft
from contrada.topology.formats.rows import (
    DELIMITERS,
    SPACES,
    cells_of,
    checked_cells,
    commonest_delimiter,
    rows_of,
    split_off_braces,
)

_SAMPLE_ROWS = 50
_FIRST_END = re.compile(r"(source|src|from|origin|start)(node|id|name)?|(node|end|site)[1a]")
_SECOND_END = re.compile(r"(target|dst|dest|destination|to|end)(node|id|name)?|(node|end|site)[2b]")
_HEADING = re.compile(r"[^\W\d]{5}")
_HEADER_HINT = "Start a title with #, and name columns as in source,target,delay"


class _Columns(NamedTuple):
    names: list[str]
    first_end: int = 0
    second_end: int = 1

    def has_gap_between_ends(self) -> bool:
        left, right = sorted((self.first_end, self.second_end))
        return "" in self.names[left:right]

    def without_gaps(self) -> "_Columns":
        ends = (end - self.names[:end].count("") for end in (self.first_end, self.second_end))
        return _Columns([name for name in self.names if name], *ends)


class _Link(NamedTuple):
    line: int
    source: str
    target: str
    attributes: dict[str, Any]


def read_edge_list(text: str, draft: Draft) -> None:
    sample = list(itertools.islice(rows_of(text, draft), _SAMPLE_ROWS))
    for delimiter in DELIMITERS:
        table = [(line, cells_of(row, delimiter) or []) for line, row in sample]
        if delimiter == SPACES:
            # A title such as "From Milan to Rome" has more words than the rows below it.
            table = [(line, cells) for line, cells in table if len(cells) <= len(table[-1][1])]
        if header := _find_header(table, text):
            _read_table(text, *header, delimiter, draft)
            return
    _read_plain(text, commonest_delimiter(sample), draft)


def _find_header(table: list[tuple[int, list[str]]], text: str) -> tuple[int, _Columns] | None:
    for line, cells in table:
        words = [re.sub(r"[\W_]", "", cell).lower() for cell in cells]
        firsts = [index for index, word in enumerate(words) if _FIRST_END.fullmatch(word)]
        seconds = [index for index, word in enumerate(words) if _SECOND_END.fullmatch(word)]
        if firsts and seconds:
            columns = _Columns(cells, firsts[0], seconds[0])
            if not _is_a_link(columns, [other for _, other in table if other != cells], text):
                return line, columns
    return None


def _is_a_link(header: _Columns, others: list[list[str]], text: str) -> bool:
    """A network may well have nodes called `start` and `end`, or `node1` and `node2`."""
    places = header.first_end, header.second_end
    ends = [header.names[place] for place in places]
    return (
        any(cell[:1].isdigit() or cell[:1] == "{" for cell in header.names)
        or any(row[place] in ends for row in others for place in places if place < len(row))
        or any(end[-1].isdigit() and text.count(end) > 1 for end in ends)
    )


def _read_table(
    text: str, header_line: int, columns: _Columns, delimiter: str, draft: Draft
) -> None:
    # Tabs that only line the columns up leave gaps in the header.
    is_aligned = delimiter == "\t" and columns.has_gap_between_ends()
    if is_aligned:
        columns = columns.without_gaps()
    links: list[_Link] = []
    for line, row in rows_of(text, draft):
        if line < header_line:
            if sum(map(bool, cells_of(row, delimiter) or ())) > 1:
                draft.note(line, f"skipped, as it is above the header on line {header_line}")
            continue
        cells = checked_cells(line, row, delimiter, draft)
        cells = [cell for cell in cells if cell or not is_aligned]
        if line > header_line and cells != columns.names:
            expected = ", ".join(filter(None, columns.names))[:200]
            links.append(_link(line, cells, columns, expected, draft))
            draft.check_link_count(line, len(links))
    _add_links(links, delimiter, draft)


def _read_plain(text: str, delimiter: str, draft: Draft) -> None:
    columns = _Columns(["source", "target", "delay"])
    links: list[_Link] = []
    for line, row in rows_of(text, draft):
        start, braces = split_off_braces(row)
        is_spaced = delimiter == "\t" and "\t" not in start
        cells = checked_cells(line, start, SPACES if is_spaced else delimiter, draft)
        cells = [cell for cell in cells if cell or delimiter != "\t"]
        if not (links or braces or any(cells[1:])):
            draft.note(line, "skipped as a title, since it names no link")
            continue
        if not links and cells[2:] and _HEADING.match(cells[2]):
            raise draft.error(line, f"delay is {cells[2][:40]!r}, not a number. {_HEADER_HINT}")
        link = _link(line, cells, columns, "two names and perhaps a delay", draft)
        if braces:
            link.attributes.update(_dictionary(line, braces, draft))
        links.append(link)
        draft.check_link_count(line, len(links))
    _add_links(links, delimiter, draft)


def _link(line: int, cells: list[str], columns: _Columns, expected: str, draft: Draft) -> _Link:
    ends = [cells[end] for end in (columns.first_end, columns.second_end) if end < len(cells)]
    if len(ends) < 2 or not all(ends) or any(cells[len(columns.names) :]):
        found = ", ".join(cells)[:60]
        raise draft.error(line, f"expected {expected}, but found {found!r}. {_HEADER_HINT}")
    others = (
        (name, cell)
        for index, (name, cell) in enumerate(zip(columns.names, cells, strict=False))
        if cell and index not in (columns.first_end, columns.second_end)
    )
    return _Link(line, ends[0], ends[1], dict(others))


def _add_links(links: list[_Link], delimiter: str, draft: Draft) -> None:
    settle_marks([(link.line, link.attributes) for link in links], delimiter, draft)
    for link in links:
        draft.add_link_and_ends(*link)


def _dictionary(line: int, text: str, draft: Draft) -> dict[str, Any]:
    """The attributes as networkx's `write_edgelist` puts them."""
    try:
        with warnings.catch_warnings(action="ignore"):
            attributes = ast.literal_eval(text.strip())
    except (ValueError, TypeError, SyntaxError, OverflowError, MemoryError, RecursionError):
        attributes = None
    if not (isinstance(attributes, dict) and all(isinstance(key, str) for key in attributes)):
        raise draft.error(line, f"expected attributes such as {{'delay': 5}}, not {text[:40]!r}")
    return attributes
