"""A link on each line, as typed or as a spreadsheet saves it.

With a header, the columns may come in any order, and whatever stands above it is a title. Without
one, each row is two names and perhaps a delay. Spaces may stand in for a delimiter.
"""

import ast
import io
import itertools
import re
import warnings
from collections import Counter
from collections.abc import Iterator
from typing import Any, NamedTuple

from contrada.files.numbers import Shape, decimal_mark, shape_of
from contrada.files.rows import DELIMITERS, EXCEL_DELIMITER_LINE, SAMPLE_ROWS, Row, split_rows
from contrada.topology.formats.builder import MAX_LINE_LENGTH, GraphBuilder
from contrada.topology.measures import is_measure_key

_DELIMITERS = DELIMITERS + " "
_FIRST_END = re.compile(r"(source|src|from|origin|start)(node|id|name)?|(node|end|site)[1a]")
_SECOND_END = re.compile(r"(target|dst|dest|destination|to|end)(node|id|name)?|(node|end|site)[2b]")
_HEADING = re.compile(r"[^\W\d]{5}")
_HEADER_HINT = "Start a title with #, and name columns as in source,target,delay"
_COMMENT_LINE = re.compile(r'\s*+(?:[#%]|"#[^"]*"?[\s,;|]*$)')
# Outside quotes, a row may end in the {...} that networkx writes, and in a comment.
_ROW = re.compile(r'((?:"[^"]*"?|(?!\s#\s)[^{])*)((?:(?!\s#\s).)*)', re.DOTALL)
_IN_OTHER_QUOTES = re.compile("['\u2018].+['\u2019]")
_CURLY_QUOTES = re.compile('(?<![^\\s,;|])\u201c([^\u201c\u201d"]*)\u201d(?![^\\s,;|])')
_SPACES_AFTER_A_CELL = re.compile(r'("(?:[^"]|"")*")(?:[ \xa0]+(?=[,;|\t]|$))?')
_ENDS_IN_DELAY = re.compile(r"\S*[^\s,] +\S*[^\s,] +[0-9]\S*")
_NUMBER = re.compile(r"[-+]?[0-9.,]*(?:[eE][-+]?[0-9]+)?")


class _Header(NamedTuple):
    line: int
    names: list[str]
    ends: tuple[str, str]
    """The names of the two columns that hold a link's ends."""


_NO_HEADER = _Header(0, ["source", "target", "delay"], ("source", "target"))


def read_edge_list(text: str, builder: GraphBuilder) -> None:
    header, delimiter = _find_layout(text, builder)
    links: list[tuple[int, dict[str, Any]]] = []
    dictionaries: dict[int, str] = {}
    lines = _lines(text, builder, delimiter, None if header.line else dictionaries)
    # Tabs that only line the columns up leave empty cells, also between the header's ends.
    first, second = sorted(map(header.names.index, header.ends))
    is_aligned = delimiter == "\t" and (not header.line or "" in header.names[first:second])
    names = [name for name in header.names if name or not is_aligned]
    for line, cells in split_rows(builder, lines, delimiter):
        cells = [_unquoted(cell) for cell in cells if cell or not is_aligned]
        if line < header.line and sum(map(bool, cells)) > 1:
            builder.warn(line, f"skipped, as it is above the header on line {header.line}")
        if line <= header.line or cells == names:
            continue
        if not (header.line or links or line in dictionaries or any(cells[1:])):
            builder.warn(line, "skipped as a title, since it names no link")
            continue
        link: dict[str, Any] = {n: cell for n, cell in zip(names, cells, strict=False) if cell}
        if not all(end in link for end in header.ends) or any(cells[len(names) :]):
            expected = ", ".join(filter(None, names))[:200]
            expected = expected if header.line else "two names and perhaps a delay"
            found = ", ".join(cells)[:60]
            raise builder.error(line, f"expected {expected}, but found {found!r}. {_HEADER_HINT}")
        if not (header.line or links) and _HEADING.match(delay := link.get("delay", "")):
            raise builder.error(line, f"delay is {delay[:40]!r}, not a number. {_HEADER_HINT}")
        if line in dictionaries:
            link = _dictionary(line, dictionaries.pop(line), builder) | link
        links.append((line, link))
        builder.check_link_count(line, len(links))
    _settle_decimal_mark(links, delimiter, builder)
    for line, link in links:
        builder.add_link_and_ends(line, link.pop(header.ends[0]), link.pop(header.ends[1]), link)


def _lines(
    text: str, builder: GraphBuilder, delimiter: str, dictionaries: dict[int, str] | None = None
) -> Iterator[str]:
    """Yield each line as `csv` can read it. `dictionaries` takes any {...}, by its line."""
    for number, line in enumerate(builder.lines(io.StringIO(text), MAX_LINE_LENGTH), 1):
        if _COMMENT_LINE.match(line) or EXCEL_DELIMITER_LINE.match(line):
            line = ""
        line = _CURLY_QUOTES.sub(r'"\1"', line)
        if (dictionaries is not None or delimiter == " ") and (found := _ROW.match(line)):
            line = found[0]
            if found[2] and dictionaries is not None:
                line, dictionaries[number] = found.groups()
        if delimiter == " ":
            line = re.sub(r"[^\S\n]", " ", line.strip())
        elif delimiter == "\t" and dictionaries is not None and "\t" not in line:
            line = line if '"' in line else "\t".join(line.split())
        yield _SPACES_AFTER_A_CELL.sub(r"\1", line.rstrip("\n")) + "\n"


def _find_layout(text: str, builder: GraphBuilder) -> tuple[_Header, str]:
    """Find a delimiter that gives a header, or else the one that most rows have."""
    for delimiter in _DELIMITERS:
        rows = split_rows(builder, _lines(text, builder, delimiter), delimiter, strict=False)
        sample = list(itertools.islice(rows, SAMPLE_ROWS))
        if delimiter == " ":
            # A title such as "From Milan to Rome" has more words than the rows below it.
            sample = [row for row in sample if len(row[1]) <= len(sample[-1][1])]
        if header := _find_header(sample, text):
            return header, delimiter
    votes: Counter[str] = Counter()
    filled = filter(str.strip, _lines(text, builder, ",", {}))
    for line in itertools.islice(filled, SAMPLE_ROWS):
        bare = re.sub(r'"[^"]*"', "x", line).strip()
        # Rocketfuel's names hold commas, as in `Perth,+Australia4162`, and so may a delay.
        if ",+" in bare or _ENDS_IN_DELAY.fullmatch(bare):
            bare = bare.replace(",", "")
        votes[next((each for each in DELIMITERS if each in bare), " ")] += 1
    return _NO_HEADER, max(_DELIMITERS, key=votes.__getitem__)


def _find_header(sample: list[Row], text: str) -> _Header | None:
    for line, cells in sample:
        names = list(map(_unquoted, cells))
        words = {name: re.sub(r"[\W_]", "", name).lower() for name in names}
        first = next((name for name in names if _FIRST_END.fullmatch(words[name])), None)
        second = next((name for name in names if _SECOND_END.fullmatch(words[name])), None)
        if first is None or second is None:
            continue
        # A network may well have nodes called `start` and `end`, or `node1` and `node2`.
        places = names.index(first), names.index(second)
        other_ends = {row[at] for _, row in sample for at in places if row != cells and row[at:]}
        if not (
            any(name[:1].isdigit() or name[:1] == "{" for name in names)
            or other_ends & {first, second}
            or any(end[-1].isdigit() and text.count(end) > 1 for end in (first, second))
        ):
            return _Header(line, names, (first, second))
    return None


def _unquoted(cell: str) -> str:
    return cell[1:-1] if _IN_OTHER_QUOTES.fullmatch(cell) else cell


def _dictionary(line: int, text: str, builder: GraphBuilder) -> dict[str, Any]:
    """Read the attributes as networkx's `write_edgelist` puts them."""
    try:
        with warnings.catch_warnings(action="ignore"):
            attributes = ast.literal_eval(text.strip())
    except (ValueError, TypeError, SyntaxError, OverflowError, MemoryError, RecursionError):
        attributes = None
    if not (isinstance(attributes, dict) and all(isinstance(key, str) for key in attributes)):
        raise builder.error(line, f"expected attributes such as {{'delay': 5}}, not {text[:40]!r}")
    return attributes


def _settle_decimal_mark(
    links: list[tuple[int, dict[str, Any]]], delimiter: str, builder: GraphBuilder
) -> None:
    """Apply the rule of a table of events to delays and bandwidths such as `1,500` and `1.500`."""
    examples: dict[Shape, tuple[int, str]] = {}
    unclear = []
    for line, link in links:
        for key, cell in link.items():
            if isinstance(cell, str) and is_measure_key(key) and (number := _NUMBER.match(cell)):
                examples.setdefault(shape := shape_of(number[0]), (line, number[0]))
                unclear += [(link, key)] if shape is Shape.UNCLEAR_COMMA else []
    if not examples.keys() & {Shape.UNCLEAR_POINT, Shape.UNCLEAR_COMMA}:
        return
    fix = "write thousands with no mark, as in 1500, and show the decimal mark once, as in 1.5"
    if decimal_mark(builder, examples, delimiter, fix) == ",":
        if point := examples.get(Shape.UNCLEAR_POINT):
            raise builder.error(point[0], f"{point[1]!r} is ambiguous among decimal commas: {fix}")
        for link, key in unclear:
            link[key] = link[key].replace(",", ".")
