"""A table's delimiter and header, judged from its first rows.

- The delimiter is the one that cuts the most rows to the same width.
- The header is the first row that is as wide as the table and over half full. The rows above it
  are titles, and are skipped with a warning.
- If another row could as well be the header, the file is refused. A wrong guess would misname
  every value.
"""

import itertools
from collections import Counter

from contrada.files.numbers import Shape, is_number, shape_of
from contrada.files.rows import DELIMITERS, EXCEL_DELIMITER_LINE, SAMPLE_ROWS, Row, split_rows
from contrada.files.text import Source

MAX_COLUMNS = 16_384


def find_delimiter(source: Source, text: str, header_line: int | None) -> str:
    if declared := EXCEL_DELIMITER_LINE.match(text):
        return declared[1]
    samples = {each: _sample(source, text, each, header_line) for each in DELIMITERS}
    scores = {each: _score(rows) for each, rows in samples.items()}
    best, second = sorted(DELIMITERS, key=scores.__getitem__, reverse=True)[:2]
    if scores[best] == scores[second] > (0, 0):
        source.warn(
            samples[best][0][0],
            f"both {best!r} and {second!r} cut the rows evenly, and {best!r} is taken. If that is "
            "wrong, pass --delimiter",
        )
    if scores[best] > (0, 0):
        return best
    first = text.lstrip().partition("\n")[0]
    # A lone column of numbers may have decimal commas.
    is_numbers = all(shape_of(row[0]) is not Shape.TEXT for _, row in samples[";"][1:])
    lone = ";" if is_numbers and any(len(row) > 1 for _, row in samples[","]) else ","
    return next((delimiter for delimiter in DELIMITERS if delimiter in first), lone)


def find_header(source: Source, text: str, delimiter: str, header_line: int | None) -> Row | None:
    """Return the row on `header_line`, if that is given, and None if the text holds no row."""
    rows = _sample(source, text, delimiter, header_line)
    if header_line is not None:
        if rows and rows[0][0] == header_line:
            return rows[0]
        raise source.error(
            header_line,
            f"--header-line must name a line that starts one of the first {SAMPLE_ROWS} rows",
        )
    if not (rows := rows[bool(EXCEL_DELIMITER_LINE.match(text)) :]):
        return None
    filled, width = [sum(map(bool, cells)) for _, cells in rows], _width(rows)
    fitting = (
        n for n, row in enumerate(rows) if len(row[1]) >= width and 2 * filled[n] > max(filled)
    )
    at = next(fitting, 0)
    if filled[0] > 1 and any(map(is_number, rows[at][1])):
        at = 0  # That row is data, so the fault is in its width.
    line, names = rows[at]
    if number := next(filter(is_number, names), None):
        raise source.error(
            line,
            f"expected the names of the columns, but found the number {number}. Add a header, or "
            "pass --header-line or --delimiter if those were misjudged",
        )
    # A row above may be a header with too few names, and this one may be a title.
    is_set_apart = 0 < at < len(rows) - 1 and line - rows[at - 1][0] > rows[at + 1][0] - line
    is_clear = is_set_apart or _looks_like_names(rows, at)
    rivals = [] if is_clear else [n for n in range(at) if filled[n] > 1]
    if at + 1 < len(rows) and rows[at + 1][1] != names:
        below = rows[at + 1][1][:width]
        if all(map(_is_word, below)) and _looks_like_names(rows, at + 1):
            rivals.append(at + 1)
    if rivals:
        first, second = sorted((line, rows[rivals[0]][0]))
        raise source.error(
            first,
            f"cannot tell whether the header is this line or line {second}: pass --header-line "
            f"{first} or --header-line {second}. The header must name every column, "
            "and have no units below it",
        )
    # Prose, such as "Sales, Q3", has a space after its commas, which the rows of its table lack.
    own, _, below_own = text.split("\n", line - 1)[-1].partition("\n")
    spaced = f"{delimiter} "
    if at or (spaced in own and below_own and spaced not in below_own.partition("\n")[0]):
        skipping = ", and skipping what is above it" if at else ", though it may be a title"
        source.warn(
            line, f"taking this line as the header{skipping}. If that is wrong, pass --header-line"
        )
    return rows[at]


def _sample(source: Source, text: str, delimiter: str, header_line: int | None) -> list[Row]:
    rows = split_rows(source, source.lines([text]), delimiter, strict=False)
    return [
        (line, cells[: MAX_COLUMNS + 1])
        for line, cells in itertools.islice(rows, SAMPLE_ROWS)
        if line >= (header_line or 0)
    ]


def _width(rows: list[Row]) -> int:
    """The commonest width, without any columns at the end that no row fills."""
    widths = Counter(len(cells) for _, cells in rows)
    used = max((n for _, cells in rows for n, cell in enumerate(cells, 1) if cell), default=0)
    return min(used, max(widths, key=lambda width: (widths[width], width), default=0))


def _score(rows: list[Row]) -> tuple[float, int]:
    """The share and the number of rows that are as wide as the table."""
    width = _width(rows)
    even = [cells for _, cells in rows if len(cells) >= width and not any(cells[width:])]
    cuts = width > 1 or 2 * sum(len(cells) > 1 for _, cells in rows) >= max(len(rows), 1)
    # Decimal commas cut rows evenly too, but then no row is made of names.
    if not cuts or all(any(map(is_number, cells)) for cells in even):
        return 0, 0
    return len(even) / len(rows), len(even)


def _looks_like_names(rows: list[Row], at: int) -> bool:
    """Whether no cell of a row recurs below it, and some word has only numbers or dates below."""
    names, has_values = rows[at][1], False
    for position, name in enumerate(names):
        cells = [row[position] for _, row in rows[at + 1 :] if position < len(row) and row != names]
        values = [cell for cell in cells if cell and shape_of(cell) is not Shape.BLANK]
        if name in values:
            return False
        has_values |= bool(values) and _is_word(name) and not any(map(_is_word, values))
    return has_values


def _is_word(cell: str) -> bool:
    return shape_of(cell) is Shape.TEXT and any(map(str.isalpha, cell[:2]))
