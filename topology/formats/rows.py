"""Cutting an edge list into rows and cells."""

import csv
import itertools
import re
from collections import Counter
from collections.abc import Iterator

from contrada.topology.formats.draft import Draft, numbered_lines

SPACES = " "
DELIMITERS = ("\t", ";", ",", "|", SPACES)

_MAX_LINES_IN_CELL = 50
# A comment, Excel's note of the delimiter, or a row of empty cells.
_NOT_A_ROW = re.compile(r"\s*+(\"?#.*|%.*|\"?sep=.\"?|[\s,;|\"]*)")
_QUOTED_OR_COMMENT = re.compile(r'("[^"]*")|\s#\s.*')
_QUOTED_OR_BRACE = re.compile(r'"[^"]*"|\{')
_WORD = re.compile(r"""(?:"([^"]*)"|'([^']*)'|([^\s"]+))(?:\s+|$)""")
_WORDS = re.compile(f"(?:{_WORD.pattern})*+")
_ENDS_IN_DELAY = re.compile(r"\S*[^\s,] +\S*[^\s,] +[0-9]\S*")
_CURLY = "\u2018\u2019\u201c-\u201e"
_IN_CURLY_QUOTES = re.compile(rf"(?<!\S)[{_CURLY}]([^{_CURLY}]+)[{_CURLY}](?!\S)")
_IN_OTHER_QUOTES = re.compile(f"'.+'|[{_CURLY}].+[{_CURLY}]")
_QUOTED_NAME_WITH_HASH = re.compile(r'\s*"#[^"]*"[\s,;|]+[^\s,;|]')
_OPEN_CELL = re.compile(r'(^|[,;\t|])"[^"]*$')


def rows_of(text: str, draft: Draft) -> Iterator[tuple[int, str]]:
    """Without comments and empty rows. A quoted cell may go on over several lines."""
    lines = numbered_lines(text, draft)
    for line, row in lines:
        if _NOT_A_ROW.fullmatch(row) and not _QUOTED_NAME_WITH_HASH.match(row):
            continue
        if row.count('"') % 2 and _OPEN_CELL.search(row):
            for _, more in itertools.islice(lines, _MAX_LINES_IN_CELL):
                row += " " + more
                if more.count('"') % 2:
                    break
        yield line, row


def commonest_delimiter(sample: list[tuple[int, str]]) -> str:
    def delimiter_of(row: str) -> str:
        cells = _IN_CURLY_QUOTES.sub("x", split_off_braces(row)[0])
        bare = re.sub(r'"[^"]*"', "x", cells).strip()
        # Rocketfuel's names hold commas, as in `Perth,+Australia4162`, and so may a delay.
        if ",+" in bare or _ENDS_IN_DELAY.fullmatch(bare):
            bare = bare.replace(",", "")
        return next((each for each in DELIMITERS if each in bare), SPACES)

    votes = Counter(delimiter_of(row) for _, row in sample)
    return max(DELIMITERS, key=votes.__getitem__)


def split_off_braces(row: str) -> tuple[str, str]:
    """The cells, and the `{...}` that networkx writes after them, if any. Drops a comment."""
    row = _without_comment(row)
    braces = (found.start() for found in _QUOTED_OR_BRACE.finditer(row) if found[0] == "{")
    start = next(braces, len(row))
    return row[:start], row[start:]


def _without_comment(row: str) -> str:
    return _QUOTED_OR_COMMENT.sub(r"\1", row) if "#" in row else row


def checked_cells(line: int, row: str, delimiter: str, draft: Draft) -> list[str]:
    cells = cells_of(row, delimiter)
    if cells is None:
        raise draft.error(line, f"bad quoting in {row[:60]!r}: put quotes around whole cells")
    return cells


def cells_of(row: str, delimiter: str) -> list[str] | None:
    """None if its quotes do not pair up."""
    if delimiter == SPACES:
        row = _IN_CURLY_QUOTES.sub(r'"\1"', _without_comment(row).strip())
        cells = ["".join(word) for word in _WORD.findall(row)] if _WORDS.fullmatch(row) else None
    elif (cells := _split(row, delimiter)) is None:
        # Spaces may follow a closing quote. Where the row is sound, they are inside a cell.
        cells = _split(re.sub(rf'"[ \xa0]+(?={re.escape(delimiter)}|$)', '"', row), delimiter)
    return None if cells is None else [_unquoted(" ".join(cell.split())) for cell in cells]


def _split(row: str, delimiter: str) -> list[str] | None:
    try:
        return next(csv.reader([row], delimiter=delimiter, skipinitialspace=True, strict=True))
    except csv.Error:
        return None


def _unquoted(cell: str) -> str:
    return cell[1:-1] if _IN_OTHER_QUOTES.fullmatch(cell) else cell
