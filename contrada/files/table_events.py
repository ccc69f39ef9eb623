"""Events from CSV and its kin: a row each, named by the header.

A file is read twice, first to check its rows and type its columns, so a bad table yields nothing.
A pipe can be read only once, so there the rows that arrive first settle the types.
"""

import itertools
import re
import time
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Any

from contrada.errors import InputError
from contrada.files.columns import Column, decimal_mark
from contrada.files.read_options import ReadOptions
from contrada.files.spelling import suggest
from contrada.files.table_layout import (
    DELIMITERS,
    MAX_COLUMNS,
    Row,
    find_delimiter,
    find_header,
    split_rows,
)
from contrada.files.text import MAX_LINE_LENGTH, TextSource

_BLOCK_ROWS = 512
_UNKNOWN = object()
_SAMPLE_LENGTH = 1_000_000
# Of empty rows in the sample. They tell nothing, and each trial of a delimiter reads them all.
_MAX_EMPTY_LENGTH = 1_000_000
_PIPE_WAIT_SECONDS = 0.25
_REST_OF_A_FILLED_LINE = re.compile(rf'[^\s"{DELIMITERS}].*')


def read_table(
    source: TextSource, chunks: Iterator[str], options: ReadOptions
) -> Iterator[tuple[int, dict[str, Any]]]:
    start, whole_lines = _read_ahead(source, chunks, options.header_line)
    delimiter = options.delimiter or find_delimiter(source, whole_lines, options.header_line)
    header = find_header(source, whole_lines, delimiter, options.header_line)
    if header is None:
        if any(map(str.strip, itertools.chain([start[len(whole_lines) :]], chunks))):
            raise source.error(1, "found no header, only empty rows: remove those at the top")
        return
    columns = _name_columns(source, header, delimiter, options)

    everything: Iterable[str] = itertools.chain([start], chunks)
    if source.is_file:
        rows = _body(source, everything, delimiter, header, marks_quotes=True)
    else:
        rows = _until_fault(_body(source, [whole_lines], delimiter, header, marks_quotes=True))
    _survey(source, rows, columns)
    if source.is_file:
        everything = source.chunks()
    if any(column.has_bare_numbers for column in columns):
        for column in columns:
            column.take_quotes_for_text()
    mark = options.decimal or decimal_mark(source, columns, delimiter)
    for column in columns:
        column.settle(mark)
    rows = _body(source, everything, delimiter, header, marks_quotes=not source.is_file)
    yield from _events(rows, columns)


def _events(rows: Iterator[Row], columns: list[Column]) -> Iterator[tuple[int, dict[str, Any]]]:
    names, known = [column.name for column in columns], [column.known for column in columns]
    for line, cells in rows:
        values: list[Any] = list(map(dict.get, known, cells, itertools.repeat(_UNKNOWN)))
        position = 0
        for _ in range(values.count(_UNKNOWN)):
            position = values.index(_UNKNOWN, position)
            values[position] = columns[position].convert(line, cells[position])
        event = dict(zip(names, values, strict=True))
        if None in values:
            event = {name: value for name, value in event.items() if value is not None}
        yield line, event


def _survey(source: TextSource, rows: Iterator[Row], columns: list[Column]) -> None:
    """Show each column its cells, a block at a time, since counting is then done in C."""
    unnamed: dict[int, int] = {}
    last: Row = (0, [""])
    while block := _next_block(source, rows):
        last = block[-1]
        lines, table = zip(*block, strict=True)
        for position, cells in enumerate(zip(*table, strict=True)):
            columns[position].observe(lines, cells)
            if not columns[position].name and any(cells):
                unnamed.setdefault(position, next(itertools.compress(lines, cells)))
    for position, line in unnamed.items():
        source.note(line, f"column {position + 1} has no name, so is left out")
    if last[1][0].lower().rstrip(":") in ("total", "totals", "sum"):
        source.note(last[0], "this looks like a row of totals, but is read as an event")


def _next_block(source: TextSource, rows: Iterator[Row]) -> list[Row]:
    """It ends with the chunk, so that long rows take no more memory than short ones."""
    block, position = [], source.position
    for row in itertools.islice(rows, _BLOCK_ROWS):
        block.append(row)
        if source.position != position:
            break
    return block


def _read_ahead(
    source: TextSource, chunks: Iterator[str], header_line: int | None
) -> tuple[str, str]:
    """A header and a row, and whatever else has arrived. Then the same, less any part-line."""
    pieces, length, empty_length, has_a_row = [], 0, 0, False
    # One deadline for the whole, or a steady trickle would be held back for ever.
    deadline = time.monotonic() + _PIPE_WAIT_SECONDS
    for chunk in chunks:
        pieces.append(chunk)
        length += len(chunk)
        empty_length += 0 if _REST_OF_A_FILLED_LINE.search(chunk) else len(chunk)
        has_a_row = has_a_row or ("\n" in chunk and _has_a_row("".join(pieces), header_line or 1))
        most = _SAMPLE_LENGTH if has_a_row else MAX_LINE_LENGTH
        is_enough = length > most or empty_length > _MAX_EMPTY_LENGTH
        left = deadline - time.monotonic()
        if is_enough or (
            has_a_row and not (source.is_file or (left > 0 and source.has_more(left)))
        ):
            text = "".join(pieces)
            return text, text[: text.rfind("\n") + 1] or text
    text = "".join(pieces)
    return text, text


def _has_a_row(text: str, header_line: int) -> bool:
    """Whether two whole lines hold anything, from that line on."""
    rest = text.split("\n", min(header_line - 1, len(text)))[-1]
    filled = _REST_OF_A_FILLED_LINE.finditer(rest, 0, rest.rfind("\n") + 1)
    return len(list(itertools.islice(filled, 2))) == 2


def _name_columns(
    source: TextSource, header: Row, delimiter: str, options: ReadOptions
) -> list[Column]:
    line, names = header
    if len(names) > MAX_COLUMNS:
        raise source.error(
            line,
            f"the header has over {MAX_COLUMNS:,} columns, which is the most: drop some, or pass "
            "--delimiter if that was misjudged",
        )
    if len(names) == 1 and len(names[0].split()) > 1 and options.delimiter is None:
        source.note(line, f"{names[0][:40]!r} is read as the only column. If not, pass --delimiter")
    for name, count in Counter(filter(None, names)).items():
        if count > 1:
            raise source.error(line, f"{count} columns are named {name!r}: give each its own name")
    for name in options.text_columns:
        if name not in names:
            raise source.error(line, f"--text {name!r} names no column: {suggest(name, names)}")
    absent = {"", *options.missing}
    return [
        Column(source, name, delimiter, absent, is_text=not name or name in options.text_columns)
        for name in names
    ]


def _body(
    source: TextSource, text: Iterable[str], delimiter: str, header: Row, *, marks_quotes: bool
) -> Iterator[Row]:
    """The rows under the header, each exactly as wide as it."""
    header_line, names = header
    width = len(names)
    named_width = max(position for position, name in enumerate(names, 1) if name)
    # A title may hold stray quotes, so it is not parsed again.
    lines = itertools.chain(
        itertools.repeat("\n", header_line - 1),
        itertools.islice(source.lines(text), header_line - 1, None),
    )
    for line, cells in split_rows(source, lines, delimiter, strict=True, marks_quotes=marks_quotes):
        # Files joined end to end repeat the header.
        if line == header_line or (cells == names and width > 1):
            continue
        if len(cells) != width:
            if len(cells) < named_width or any(cells[width:]):
                raise source.error(line, _wrong_width(len(cells), header, delimiter))
            cells = (cells + [""] * width)[:width]
        yield line, cells


def _wrong_width(count: int, header: Row, delimiter: str) -> str:
    line, names = header
    fix = f"quote any cell that holds {delimiter!r}" if count > len(names) else "complete the row"
    return (
        f"this row has {count} cell{'s' * (count != 1)}, but the header on line {line} has "
        f"{len(names)}: {fix}, or pass --delimiter or --header-line if those were misjudged"
    )


def _until_fault(rows: Iterator[Row]) -> Iterator[Row]:
    """The start of a pipe may end inside a quoted cell. A real fault will be met again."""
    try:
        yield from rows
    except InputError:
        return
