"""Where a table is in its file: the delimiter and the header, judged from the first rows.

The header is the first row that is about as wide and as full as the table. What stands above it is
a title. Skipping a title is noted. Where a skipped row could as well be the header, the file is
refused, since a wrong guess would misname every value.
"""

import csv
import itertools
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import NamedTuple, TypeAlias

from contrada.files.columns import Quoted, Shape, is_number, shape_of
from contrada.files.text import MAX_LINE_LENGTH, TextSource

Row: TypeAlias = tuple[int, list[str]]
"""The line on which it starts, and its cells."""

MAX_COLUMNS = 16_384
SAMPLE_ROWS = 50
DELIMITERS = "\t;,|"

_EXCEL_DELIMITER_LINE = re.compile(r'"?sep=(.)"?[,;\t]*\n')
_QUOTED_NUMBER = re.compile(r'"\s*[-+\u2212]?(?:[.,]?\d|(?i:inf))')


def split_rows(
    source: TextSource,
    lines: Iterable[str],
    delimiter: str,
    *,
    strict: bool,
    marks_quotes: bool = False,
) -> Iterator[Row]:
    """The rows that hold anything. To mark `Quoted` cells, it must be strict."""
    csv.field_size_limit(max(csv.field_size_limit(), MAX_LINE_LENGTH))
    line, length = 1, 0
    raw: list[str] = []

    def within_limit() -> Iterator[str]:
        """Quoted cells can join any number of lines into one row."""
        nonlocal length
        for text in lines:
            length += len(text)
            if length > MAX_LINE_LENGTH and length - text.endswith("\n") > MAX_LINE_LENGTH:
                raise source.error(
                    line,
                    f"this row is over {MAX_LINE_LENGTH:,} characters long, which is the most: "
                    "split it, or close a quote that was left open",
                )
            raw.append(text)
            yield text

    reader = csv.reader(within_limit(), delimiter=delimiter, skipinitialspace=True, strict=strict)
    try:
        for row in reader:
            cells = list(map(str.strip, row))
            if marks_quotes and _QUOTED_NUMBER.search(text := "".join(raw)):
                _mark_quoted(text, row, cells, delimiter)
            raw.clear()
            if any(cells):
                yield line, cells
            line, length = reader.line_num + 1, 0
    except csv.Error as error:
        raise source.error(
            line, f'bad quoting ({error}): close each quote, and write "" for one inside a cell'
        ) from None


def _mark_quoted(text: str, row: list[str], cells: list[str], delimiter: str) -> None:
    """The csv module does not say which cells were quoted, but their lengths lead to each."""
    at = 0
    for position, cell in enumerate(row):
        while text.startswith(" ", at):
            at += 1
        if text.startswith('"', at):
            at += 2 + cell.count('"')
            if is_number(cells[position]):
                cells[position] = Quoted(cells[position])
        at += len(cell) + len(delimiter)


def _sample(source: TextSource, text: str, delimiter: str) -> list[Row]:
    rows = split_rows(source, source.lines([text]), delimiter, strict=False)
    return [(line, cells[: MAX_COLUMNS + 1]) for line, cells in itertools.islice(rows, SAMPLE_ROWS)]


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


def find_delimiter(source: TextSource, text: str, header_line: int | None) -> str:
    if declared := _EXCEL_DELIMITER_LINE.match(text):
        return declared[1]
    samples = {
        delimiter: [row for row in _sample(source, text, delimiter) if row[0] >= (header_line or 0)]
        for delimiter in DELIMITERS
    }
    fits = {delimiter: _fit(rows) for delimiter, rows in samples.items()}
    best, second = sorted(DELIMITERS, key=fits.__getitem__, reverse=True)[:2]
    if fits[best].has_names and fits[second] == fits[best]:
        source.note(
            samples[best][0][0],
            f"both {best!r} and {second!r} cut the rows evenly, and {best!r} is taken. If that is "
            "wrong, pass --delimiter",
        )
    if best == "," and not fits[best].has_names and _is_one_column_of_numbers(samples[";"]):
        return ";"
    if fits[best].cuts:
        return best
    first = text.lstrip().partition("\n")[0]
    return next((delimiter for delimiter in DELIMITERS if delimiter in first), ",")


class _Fit(NamedTuple):
    """How well a delimiter suits the rows. The weightiest sign comes first."""

    cuts: bool = False
    has_names: bool = False
    unbrokenness: int = 0
    """Less one for each odd row within the table. Those above it may be titles."""
    evenness: int = 0
    """Rows of the usual width, less the others, as a wrong delimiter splits multi-line cells."""
    first_is_usual: bool = False


def _fit(rows: list[Row]) -> _Fit:
    count, width = _usual_width(rows)
    if width <= 1:
        return _Fit()
    # Decimal commas cut rows evenly too, but then no row is made of names.
    widths = range(max(_needed_width(rows), 2), width + 1)
    has_names = any(len(row) in widths and not any(map(is_number, row)) for _, row in rows)
    table = list(itertools.dropwhile(lambda row: len(row[1]) != width, rows))
    return _Fit(
        True, has_names, count - len(table), 2 * count - len(rows), len(rows[0][1]) == width
    )


def _is_one_column_of_numbers(rows: list[Row]) -> bool:
    cells = [cell for _, row in rows for cell in row]
    return (
        len(cells) == len(rows) > 1
        and "," not in cells[0]
        and all(is_number(cell) or shape_of(cell) is Shape.BLANK for cell in cells[1:])
    )


def find_header(source: TextSource, text: str, delimiter: str, named: int | None) -> Row | None:
    """The row on line `named`, if that is given. None if the text holds no row."""
    rows = _sample(source, text, delimiter)
    if named is not None:
        for row in rows:
            if row[0] == named:
                return row
        raise source.error(
            named, f"--header-line must name a line that starts one of the first {SAMPLE_ROWS} rows"
        )
    if rows and rows[0][1][0].startswith("sep="):
        del rows[0]
    if not rows:
        return None
    position = _header_position(rows)
    is_prose = _is_prose(source, text, delimiter, rows, position)
    if is_prose:
        later = position + 1 + _header_position(rows[position + 1 :])
        if _is_plainly_a_header(rows, later):
            position, is_prose = later, False
    _refuse_doubt(source, rows, position)
    if is_prose or _is_plainly_a_header(rows, position + 1):
        source.note(
            rows[position][0],
            "taking this line as the header, though it may be a title. If so, pass "
            f"--header-line {rows[position + 1][0]}",
        )
    elif position:
        source.note(
            rows[position][0],
            "taking this line as the header, and skipping what is above it. If that is wrong, "
            "pass --header-line",
        )
    return rows[position]


def _header_position(rows: list[Row]) -> int:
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
    # One that is nearly as wide, such as "Exported;2026-01-31", shows by what follows it.
    if _is_plainly_a_header(rows, position + 1):
        cells = rows[position][1][:width]
        if not cells[-1] or any(cell[:1].isdigit() for cell in cells):
            return position + 1
    return position


def _is_prose(
    source: TextSource, text: str, delimiter: str, rows: list[Row], position: int
) -> bool:
    """Whether a space follows its delimiters, as in "Sales, Q3", and none in the row below."""
    if position + 1 >= len(rows) or len(rows[position][1]) < 2:
        return False
    lines = list(itertools.islice(source.lines([text]), rows[position + 1][0]))
    own, below = lines[rows[position][0] - 1], lines[-1]
    spaced = f"{delimiter} "
    return own.count(spaced) == len(rows[position][1]) - 1 and spaced not in below


def _refuse_doubt(source: TextSource, rows: list[Row], position: int) -> None:
    line, names = rows[position]
    if number := next(filter(is_number, names), None):
        raise source.error(
            line,
            f"expected the names of the columns, but found the number {number}. Add a header, or "
            "pass --header-line or --delimiter if those were misjudged",
        )
    if rival := _rival_header(rows, position):
        raise source.error(
            line,
            f"cannot tell whether the header is this line, with {len(names)} cells, or line "
            f"{rival[0]}, with {sum(map(bool, rival[1]))} names. If line {rival[0]} is a title, "
            f"pass --header-line {line}. If it is the header, give every column a name there",
        )
    if _is_plainly_a_header(rows, position + 1) and _is_set_apart(rows, position + 1):
        other = rows[position + 1][0]
        raise source.error(
            line,
            f"cannot tell whether this line is the header, or a title above line {other}: pass "
            f"--header-line {line} or --header-line {other}",
        )


def _rival_header(rows: list[Row], position: int) -> Row | None:
    """A row above the chosen one that could as well be a header with too few names."""
    names, below = rows[position][1], rows[position + 1 :]
    if not position or _heads_values(names, below):
        return None
    if _is_set_apart(rows, position) and not _looks_like_data(names, below):
        return None
    for row in rows[:position]:
        if sum(map(bool, row[1])) > 1 and not any(map(is_number, row[1])):
            return row
    return None


def _is_set_apart(rows: list[Row], position: int) -> bool:
    """Whether more blank lines come before it than after."""
    line = rows[position][0]
    after = rows[position + 1][0] - line if position + 1 < len(rows) else 1
    return line - rows[position - 1][0] > after


def _is_plainly_a_header(rows: list[Row], position: int) -> bool:
    if position >= len(rows):
        return False
    names, below = rows[position][1][: _needed_width(rows)], rows[position + 1 :]
    return (
        names != rows[position - 1][1][: len(names)]
        and all(map(_is_word, names))
        and _heads_values(names, below)
        and not _looks_like_data(names, below)
    )


def _is_word(cell: str) -> bool:
    return shape_of(cell) is Shape.TEXT and any(map(str.isalpha, cell[:2]))


def _heads_values(names: list[str], below: list[Row]) -> bool:
    """Whether some word stands over only numbers, dates or the like, as a name would."""
    for position, name in enumerate(names):
        cells = [row[position] for _, row in below if position < len(row) and row[position]]
        values = [cell for cell in cells if shape_of(cell) is not Shape.BLANK]
        if _is_word(name) and values and not any(map(_is_word, values)):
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
