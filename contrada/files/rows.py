"""The rows of a table, as the `csv` module cuts them. Events and edge lists are both read so."""

import csv
import re
from collections.abc import Iterable, Iterator
from typing import TypeAlias

from contrada.files.numbers import is_number
from contrada.files.text import MAX_LINE_LENGTH, Source

Row: TypeAlias = tuple[int, list[str]]
"""The line on which it starts, and its cells."""

DELIMITERS = "\t;,|"
SAMPLE_ROWS = 50
"""How many rows are looked at to find the delimiter and the header."""
EXCEL_DELIMITER_LINE = re.compile(r'"?sep=(.)"?[,;\t]*$', re.MULTILINE)

_QUOTED_NUMBER = re.compile(r'"\s*[-+\u2212]?(?:[.,]?\d|(?i:inf))')


class Quoted(str):
    """A cell that reads as a number, and stood in quotes."""

    __slots__ = ()


def split_rows(
    source: Source,
    lines: Iterable[str],
    delimiter: str,
    *,
    strict: bool = True,
    marks_quotes: bool = False,
) -> Iterator[Row]:
    """Yield the rows that hold anything, without the spaces around their cells."""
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
                _mark_quoted(text, row, cells)
            raw.clear()
            if any(cells):
                yield line, cells
            line, length = reader.line_num + 1, 0
    except csv.Error as error:
        raise source.error(
            line, f'bad quoting ({error}): close each quote, and write "" for one inside a cell'
        ) from None


def _mark_quoted(text: str, row: list[str], cells: list[str]) -> None:
    """The csv module does not say which cells were quoted, but their lengths lead to each."""
    at = 0
    for position, cell in enumerate(row):
        while text.startswith(" ", at):
            at += 1
        if text.startswith('"', at):
            at += 2 + cell.count('"')
            if is_number(cells[position]):
                cells[position] = Quoted(cells[position])
        at += len(cell) + 1
