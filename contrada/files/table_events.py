"""Events from CSV and its kin: a row each, named by the header.

A file is read twice, first to check its rows and type its columns, so a bad table yields nothing.
A pipe can be read only once, so there the rows that arrive first settle the types.
"""

import csv
import io
import itertools
import re
import time
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass
from typing import Any, TypeAlias

from contrada.errors import InputError
from contrada.files.columns import Column, Shape, decimal_mark, is_number, shape_of
from contrada.files.spelling import suggest
from contrada.files.text import MAX_LINE_LENGTH, TextSource

Row: TypeAlias = tuple[int, list[str]]

_DELIMITERS = "\t;,|"
_SAMPLE_ROWS = 50
_BLOCK_ROWS = 512
_UNKNOWN = object()
_SAMPLE_LENGTH = 1_000_000
_PIPE_WAIT_SECONDS = 0.25
_EXCEL_DELIMITER_LINE = re.compile(r'"?sep=(.)"?\n')


@dataclass(frozen=True, slots=True)
class TableOptions:
    """Each settles what would otherwise be inferred from the table."""

    delimiter: str | None = None
    decimal: str | None = None
    header_line: int | None = None
    text_columns: Collection[str] = ()
    missing: Collection[str] = ()
    """Cells that stand for no value, in any column."""

    def __post_init__(self) -> None:
        if self.delimiter is not None and (len(self.delimiter) != 1 or self.delimiter in '"\r\n'):
            raise InputError(f"--delimiter takes one character, or tab, not {self.delimiter!r}")
        if self.decimal not in (None, ".", ","):
            raise InputError(f"--decimal takes '.' or ',', not {self.decimal!r}")


def read_table(
    source: TextSource, chunks: Iterator[str], options: TableOptions, notify: Callable[[str], None]
) -> Iterator[tuple[int, dict[str, Any]]]:
    start, whole_lines = _read_ahead(source, chunks)
    delimiter = options.delimiter or _find_delimiter(whole_lines, options.header_line)
    header = _find_header(source, _sample(whole_lines, delimiter), options, notify)
    if header is None:
        return
    columns = _name_columns(source, header, delimiter, options)

    def body(text: Iterable[str]) -> Iterator[Row]:
        return _body(source, text, delimiter, header)

    everything: Iterable[str] = itertools.chain([start], chunks)
    if source.is_file:
        surveyed = body(everything)
        everything = source.chunks()
    else:
        surveyed = _until_fault(body([whole_lines]))
    _survey(surveyed, columns, lambda line, note: notify(f"{source.name}:{line}: {note}"))
    mark = options.decimal or decimal_mark(source, columns, delimiter)
    for column in columns:
        column.settle(mark, notify)

    names, known = header[1], [column.known for column in columns]
    for line, cells in body(everything):
        values: list[Any] = list(map(dict.get, known, cells, itertools.repeat(_UNKNOWN)))
        while _UNKNOWN in values:
            position = values.index(_UNKNOWN)
            values[position] = columns[position].convert(line, cells[position])
        event = dict(zip(names, values, strict=True))
        if None in values:
            event = {name: value for name, value in event.items() if value is not None}
        yield line, event


def _survey(rows: Iterator[Row], columns: list[Column], note: Callable[[int, str], None]) -> None:
    """Show each column its cells, a block at a time, since counting is then done in C."""
    unnamed: dict[int, int] = {}
    last: Row = (0, [""])
    while block := list(itertools.islice(rows, _BLOCK_ROWS)):
        last = block[-1]
        lines, table = zip(*block, strict=True)
        for position, cells in enumerate(zip(*table, strict=True)):
            if columns[position].name:
                columns[position].observe(lines, cells)
            elif any(cells):
                unnamed.setdefault(position, next(itertools.compress(lines, cells)))
    for position, line in unnamed.items():
        note(line, f"column {position + 1} has no name, so is left out")
    if last[1][0].lower().rstrip(":") in ("total", "totals", "sum"):
        note(last[0], "this looks like a row of totals, but is read as an event")


def _read_ahead(source: TextSource, chunks: Iterator[str]) -> tuple[str, str]:
    """A header and a row, and whatever else has arrived. Then the same, less any part-line."""
    text = ""
    # One deadline for the whole, or a steady trickle would be held back for ever.
    deadline = time.monotonic() + _PIPE_WAIT_SECONDS
    for chunk in chunks:
        text += chunk
        has_a_row = sum(1 for line in text.split("\n")[:-1] if line.strip()) >= 2
        is_enough = len(text) >= (_SAMPLE_LENGTH if has_a_row else MAX_LINE_LENGTH)
        left = deadline - time.monotonic()
        if is_enough or (
            has_a_row and not (source.is_file or (left > 0 and source.has_more(left)))
        ):
            return text, text[: text.rfind("\n") + 1] or text
    return text, text


def _rows(lines: Iterable[str], delimiter: str, *, strict: bool) -> Iterator[Row]:
    """The rows that hold anything, each with the line on which it starts."""
    csv.field_size_limit(max(csv.field_size_limit(), MAX_LINE_LENGTH))
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=strict)
    line = 1
    try:
        for row in reader:
            cells = list(map(str.strip, row))
            if any(cells):
                yield line, cells
            line = reader.line_num + 1
    except csv.Error as error:
        raise csv.Error(line, str(error)) from None


def _sample(text: str, delimiter: str) -> list[Row]:
    return list(itertools.islice(_rows(io.StringIO(text), delimiter, strict=False), _SAMPLE_ROWS))


def _usual_width(rows: list[Row]) -> tuple[int, int]:
    """How many rows have the commonest width, and that width."""
    widths = Counter(len(cells) for _, cells in rows)
    return max(((count, width) for width, count in widths.items()), default=(0, 0))


def _needed_width(rows: list[Row]) -> int:
    """How wide a header must be: as most rows are, less the columns at the end that none fills."""
    last_filled = max(
        (position for _, cells in rows for position, cell in enumerate(cells, 1) if cell), default=0
    )
    return min(_usual_width(rows)[1], last_filled)


def _find_delimiter(text: str, header_line: int | None) -> str:
    if declared := _EXCEL_DELIMITER_LINE.match(text):
        return declared[1]

    def fit(delimiter: str) -> tuple[bool, int]:
        rows = [row for row in _sample(text, delimiter) if row[0] >= (header_line or 0)]
        count, width = _usual_width(rows)
        # Decimal commas cut rows evenly too, but then no row is made of names.
        widths = range(max(_needed_width(rows), 2), width + 1)
        has_names = any(len(row) in widths and not any(map(is_number, row)) for _, row in rows)
        if width == 1:
            return False, 0
        return has_names, count

    best = max(_DELIMITERS, key=fit)
    if fit(best)[1]:
        return best
    first = text.lstrip().partition("\n")[0]
    return next((delimiter for delimiter in _DELIMITERS if delimiter in first), ",")


def _find_header(
    source: TextSource, rows: list[Row], options: TableOptions, notify: Callable[[str], None]
) -> Row | None:
    if options.header_line is not None:
        for row in rows:
            if row[0] == options.header_line:
                return row
        raise source.error(
            options.header_line, f"--header-line must name one of the first {_SAMPLE_ROWS} rows"
        )
    rows = [row for row in rows if not row[1][0].startswith("sep=")]
    if not rows:
        return None
    width = _needed_width(rows)
    filled = [sum(map(bool, cells)) for _, cells in rows]
    # A title is narrower than the table or, if a spreadsheet padded it, mostly empty.
    position = next(
        (
            position
            for position, (_, cells) in enumerate(rows)
            if filled[position] > max(filled) / 2 and len(cells) >= width
        ),
        0,
    )
    if filled[0] > 1 and _looks_like_data(rows[position][1], rows[position + 1 :]):
        position = 0
    line, names = rows[position]
    if number := next(filter(is_number, names), None):
        raise source.error(
            line,
            f"expected the names of the columns, but found the number {number}. Add a header, or "
            "pass --header-line with the number of the line that holds it",
        )
    if rival := _rival_header(rows, position):
        raise source.error(
            line,
            f"cannot tell whether the header is this line, with {len(names)} cells, or line "
            f"{rival[0]}, with {sum(map(bool, rival[1]))} names. If line {rival[0]} is a title, "
            f"pass --header-line {line}. If it is the header, give every column a name there",
        )
    if position:
        notify(
            f"{source.name}:{line}: taking this line as the header, and skipping what is above "
            "it. If that is wrong, pass --header-line"
        )
    return line, names


def _rival_header(rows: list[Row], position: int) -> Row | None:
    """A row above the chosen one that could as well be a header with too few names."""
    line, names = rows[position]
    below = rows[position + 1 :]
    if not position or _heads_values(names, below):
        return None
    is_set_apart = line - rows[position - 1][0] > (below[0][0] - line if below else 1)
    if is_set_apart and not _looks_like_data(names, below):
        return None
    for row in rows[:position]:
        if sum(map(bool, row[1])) > 1 and not any(map(is_number, row[1])):
            return row
    return None


def _heads_values(names: list[str], below: list[Row]) -> bool:
    """Whether some word stands over only numbers, dates or the like, as a name would."""

    def is_word(cell: str) -> bool:
        return shape_of(cell) is Shape.TEXT and any(map(str.isalpha, cell[:2]))

    for position, name in enumerate(names):
        cells = [row[position] for _, row in below if position < len(row) and row[position]]
        values = [cell for cell in cells if shape_of(cell) is not Shape.BLANK]
        if is_word(name) and values and not any(map(is_word, values)):
            return True
    return False


def _looks_like_data(cells: list[str], below: list[Row]) -> bool:
    """Names are not numbers, and do not turn up again among their own values."""
    return any(map(is_number, cells)) or any(
        cell and cell == other
        for _, row in below
        if row != cells
        for cell, other in zip(cells, row, strict=False)
    )


def _name_columns(
    source: TextSource, header: Row, delimiter: str, options: TableOptions
) -> list[Column]:
    line, names = header
    for name, count in Counter(filter(None, names)).items():
        if count > 1:
            raise source.error(line, f"{count} columns are named {name!r}: give each its own name")
    for name in options.text_columns:
        if name not in names:
            raise source.error(line, f"--text {name!r} names no column: {suggest(name, names)}")
    absent = {"", *options.missing}
    return [
        Column(source, name, delimiter, absent, is_text=name in options.text_columns)
        for name in names
    ]


def _body(source: TextSource, text: Iterable[str], delimiter: str, header: Row) -> Iterator[Row]:
    """The rows under the header, each exactly as wide as it."""
    header_line, names = header
    width = len(names)
    named_width = max(position for position, name in enumerate(names, 1) if name)
    # A title may hold stray quotes, so it is not parsed again.
    lines = itertools.chain(
        ["\n"] * (header_line - 1), itertools.islice(source.lines(text), header_line - 1, None)
    )
    try:
        for line, cells in _rows(lines, delimiter, strict=True):
            # Files joined end to end repeat the header.
            if line == header_line or (cells == names and width > 1):
                continue
            if len(cells) != width:
                if len(cells) < named_width or any(cells[width:]):
                    raise source.error(line, _wrong_width(len(cells), header, delimiter))
                cells = (cells + [""] * width)[:width]
            yield line, cells
    except csv.Error as error:
        line, reason = error.args
        raise source.error(
            line, f'bad quoting ({reason}): close each quote, and write "" for one inside a cell'
        ) from None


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
