"""Events from CSV and its kin: one for each row, with the header's names for attributes.

A file is read twice, first to check its rows and type its columns, so a bad table yields nothing.
A pipe can be read only once, so there the rows that arrive first settle the types.
"""

import contextlib
import itertools
import re
import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from contrada.errors import FileError
from contrada.files.columns import Column, settle_types
from contrada.files.read_options import ReadOptions
from contrada.files.rows import DELIMITERS, Row, split_rows
from contrada.files.spelling import suggest
from contrada.files.table_header import MAX_COLUMNS, find_delimiter, find_header
from contrada.files.text import MAX_LINE_LENGTH, Source, TextFile

_BLOCK_ROWS = 512
_SAMPLE_LENGTH = 1_000_000
_PIPE_WAIT_SECONDS = 0.25
_UNKNOWN = object()
_REST_OF_A_FILLED_LINE = re.compile(rf'[^\s"{DELIMITERS}].*')


def read_table(
    file: TextFile,
    chunks: Iterator[str],
    read_again: Callable[[], Iterator[str]],
    options: ReadOptions,
) -> Iterator[tuple[int, dict[str, Any]]]:
    """Yield each event, after the line on which it starts."""
    start, sample = _read_ahead(file, chunks, options.header_line or 1)
    delimiter = options.delimiter or find_delimiter(file, sample, options.header_line)
    header = find_header(file, sample, delimiter, options.header_line)
    if header is None:
        if any(map(str.strip, itertools.chain([start[len(sample) :]], chunks))):
            raise file.error(1, "found no header, only empty rows: remove those at the top")
        return
    columns = _name_columns(file, header, delimiter, options)
    chunks = itertools.chain([start], chunks)
    if file.is_pipe:
        rows: list[Row] = []
        # The sample may end inside a quoted cell. A real fault will be met again.
        with contextlib.suppress(FileError):
            rows += _body(file, [sample], delimiter, header, marks_quotes=True)
        _observe(file, iter(rows), columns)
    else:
        _observe(file, _body(file, chunks, delimiter, header, marks_quotes=True), columns)
        chunks = read_again()
    settle_types(columns, options.decimal)

    names, known = header[1], [column.known for column in columns]
    for line, cells in _body(file, chunks, delimiter, header, marks_quotes=file.is_pipe):
        values: list[Any] = list(map(dict.get, known, cells, itertools.repeat(_UNKNOWN)))
        position = 0
        for _ in range(values.count(_UNKNOWN)):
            position = values.index(_UNKNOWN, position)
            values[position] = columns[position].convert(line, cells[position])
        event = dict(zip(names, values, strict=True))
        if None in values:
            event = {name: value for name, value in event.items() if value is not None}
        yield line, event


def _read_ahead(file: TextFile, chunks: Iterator[str], header_line: int) -> tuple[str, str]:
    """Read a header, a row, and what else has arrived. Return that, and its whole lines."""
    text, empty_length, has_a_row = "", 0, False
    # One deadline for the whole, or a steady trickle would be held back for ever.
    deadline = time.monotonic() + _PIPE_WAIT_SECONDS
    for chunk in chunks:
        text += chunk
        empty_length += 0 if _REST_OF_A_FILLED_LINE.search(chunk) else len(chunk)
        if "\n" in chunk and not has_a_row:
            rest = text.split("\n", min(header_line - 1, len(text)))[-1]
            filled = _REST_OF_A_FILLED_LINE.finditer(rest, 0, rest.rfind("\n") + 1)
            has_a_row = len(list(itertools.islice(filled, 2))) == 2
        left = deadline - time.monotonic()
        if (
            len(text) > (_SAMPLE_LENGTH if has_a_row else MAX_LINE_LENGTH)
            or empty_length > _SAMPLE_LENGTH
            or (has_a_row and file.is_pipe and not (left > 0 and file.has_more(left)))
        ):
            return text, text[: text.rfind("\n") + 1] or text
    return text, text


def _name_columns(
    source: Source, header: Row, delimiter: str, options: ReadOptions
) -> list[Column]:
    line, names = header
    if len(names) > MAX_COLUMNS:
        raise source.error(
            line,
            f"the header has over {MAX_COLUMNS:,} columns, which is the most: drop some, or pass "
            "--delimiter if that was misjudged",
        )
    if len(names) == 1 and len(names[0].split()) > 1 and options.delimiter is None:
        source.warn(line, f"{names[0][:40]!r} is read as the only column. If not, pass --delimiter")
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
    source: Source, chunks: Iterable[str], delimiter: str, header: Row, *, marks_quotes: bool
) -> Iterator[Row]:
    """Yield the rows under the header, each exactly as wide as it."""
    header_line, names = header
    width = len(names)
    named_width = max(position for position, name in enumerate(names, 1) if name)
    # A title may hold stray quotes, so it is not parsed again.
    lines = itertools.chain(
        itertools.repeat("\n", header_line - 1),
        itertools.islice(source.lines(chunks), header_line - 1, None),
    )
    for line, cells in split_rows(source, lines, delimiter, marks_quotes=marks_quotes):
        # Files joined end to end repeat the header.
        if line == header_line or (cells == names and width > 1):
            continue
        if (count := len(cells)) != width:
            if count < named_width or any(cells[width:]):
                fix = f"quote any cell that holds {delimiter!r}" if count > width else "complete it"
                raise source.error(
                    line,
                    f"this row has {count} cell{'s' * (count != 1)}, but the header on line "
                    f"{header_line} has {width}: {fix}, or pass --delimiter or --header-line if "
                    "those were misjudged",
                )
            cells = (cells + [""] * width)[:width]
        yield line, cells


def _observe(source: Source, rows: Iterator[Row], columns: list[Column]) -> None:
    """Show each column its cells, a block at a time, since counting is then done in C."""
    last: Row = (0, [""])
    while block := _next_block(rows):
        last = block[-1]
        lines, table = zip(*block, strict=True)
        for position, cells in enumerate(zip(*table, strict=True)):
            columns[position].observe(lines, cells)
            if not columns[position].name and any(cells):
                line = next(itertools.compress(lines, cells))
                source.warn(line, f"column {position + 1} has no name, so is left out")
    if last[1][0].lower().rstrip(":") in ("total", "totals", "sum"):
        source.warn(last[0], "this looks like a row of totals, but is read as an event")


def _next_block(rows: Iterator[Row]) -> list[Row]:
    """A block of long rows is cut short, so that it takes no more memory than one of short rows."""
    block, length = [], 0
    for row in itertools.islice(rows, _BLOCK_ROWS):
        block.append(row)
        if (length := length + len("".join(row[1]))) > _SAMPLE_LENGTH:
            break
    return block
