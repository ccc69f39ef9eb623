"""The type of a table's column, judged from all the cells seen, and the value of each cell.

- A column holds numbers, or booleans, if every cell that has a value is one. Otherwise it is text.
- If a few odd cells are all that makes it text, they are more likely mistakes, and are refused.
- If a table writes its numbers without quotes, a column of quoted ones is text.
"""

import re
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from typing import TypeAlias

from contrada.files import numbers
from contrada.files.numbers import LONGEST_NUMBER, NUMBERS, Shape, is_number, shape_of
from contrada.files.rows import Quoted
from contrada.files.text import Source

Cell: TypeAlias = str | int | float | bool | None

_MAX_KNOWN = 8192
# Odd cells are mistakes beside this share of numbers, or beside half if they have so few values.
_SURELY_NUMBERS = 0.9
_FEW_ODD_VALUES = 3
_BOOLEANS = frozenset({Shape.BOOLEAN})
_NEED_A_MARK = NUMBERS[None] - {Shape.INTEGER}
_SPREADSHEET_ERROR = re.compile(r"#[A-Z/0]+[!?]|#+|Err:\d+")
# No program writes a number so, but part numbers look like it.
_EXPONENT_CODE = re.compile(r"[0-9]+E[0-9]+")
# Writers quote a number that holds one of these, whatever their delimiter.
_CALLS_FOR_QUOTES = re.compile(r"[,\s]")


class Column:
    """Call `observe` with the cells at hand, then `settle_types`, then `convert` with each cell."""

    def __init__(
        self, source: Source, name: str, delimiter: str, absent: Collection[str], *, is_text: bool
    ) -> None:
        self.name = name
        self.known: dict[str, Cell] = {}
        """Cells that `convert` has seen. Most recur, and a look-up is far cheaper than a call."""
        self._source = source
        self._delimiter = delimiter
        self._absent = absent
        self._is_text = is_text
        self._allowed: frozenset[Shape] | None = None
        self._mark: str | None = None
        self._quotes_mean_text = False
        # What has been observed. An example is a line and a cell.
        self._counts: Counter[Shape] = Counter()
        self._examples: dict[Shape, tuple[int, str]] = {}
        self._values: dict[Shape, set[str]] = {}
        self._exponent_code: tuple[int, str] | None = None
        self._quoted_number: tuple[int, str] | None = None
        self._has_bare_numbers = False

    def observe(self, lines: Sequence[int], cells: Sequence[str]) -> None:
        """Take note of some of the column's cells, each with its line."""
        bare: Iterable[str] = cells
        if Quoted in map(type, cells):
            bare = (cell for cell in cells if type(cell) is not Quoted)
            for line, cell in zip(lines, cells, strict=True) if not self._quoted_number else ():
                if type(cell) is Quoted and not (
                    cell in self._absent or _CALLS_FOR_QUOTES.search(cell)
                ):
                    self._quoted_number = line, cell
                    break
        if not self._has_bare_numbers:
            self._has_bare_numbers = any(map(is_number, set(bare).difference(self._absent)))
        for cell, count in () if self._is_text else Counter(cells).items():
            if cell in self._absent:
                continue
            self._counts[shape := shape_of(cell)] += count
            if (values := self._values.get(shape)) is None:
                values = self._values[shape] = set()
                self._examples[shape] = lines[cells.index(cell)], cell
            if len(values) <= _FEW_ODD_VALUES:
                values.add(cell[: 2 * LONGEST_NUMBER])
            if "E" in cell and not self._exponent_code and _EXPONENT_CODE.fullmatch(cell):
                self._exponent_code = lines[cells.index(cell)], cell

    def convert(self, line: int, cell: str) -> Cell:
        """Return None for a cell with no value. Raises FileError if it does not fit the column."""
        value = None if cell in self._absent or not self.name else self._convert(line, cell)
        # An NA is absent only until the column turns out to be text.
        is_final = self._is_text or self._allowed is not None or cell in self._absent
        if is_final and len(cell) <= LONGEST_NUMBER and len(self.known) < _MAX_KNOWN:
            self.known[cell] = value
        return value

    def _convert(self, line: int, cell: str) -> Cell:
        if self._is_text:
            return str(cell)
        if (shape := shape_of(cell)) is Shape.BLANK:
            return None
        # In a pipe, a column may have been empty, or all whole numbers, until now.
        if self._allowed is None or (self._allowed is NUMBERS[None] and shape in _NEED_A_MARK):
            self.observe([line], [cell])
            settle_types([self], self._mark)
        if self._allowed is None:
            return str(cell)
        if shape not in self._allowed:
            raise self._source.error(line, self._misfit(cell, self._allowed))
        if shape is Shape.BOOLEAN:
            return cell.lower() == "true"
        return numbers.to_number(cell, self._mark or ".")

    def _may_be_numbers(self) -> bool:
        return not self._is_text and self._examples.keys() <= NUMBERS[None] | {Shape.BLANK}

    def _take_quotes_for_text(self) -> None:
        self._quotes_mean_text = True
        if self._quoted_number and not self._has_bare_numbers and self._allowed is None:
            # Some writers quote a number once they have formatted it.
            if self._may_be_numbers():
                reason = "is quoted and other numbers are not. For numbers, remove its quotes"
                self._warn(self._quoted_number, "is read as text, because {} " + reason)
            self._is_text = True

    def _settle(self, mark: str | None) -> None:
        self._mark = mark
        shapes = self._examples.keys() - {Shape.BLANK}
        if not shapes:
            self._warn(self._examples.get(Shape.BLANK), "holds only {}, which is read as absent")
        elif shapes <= NUMBERS[mark]:
            if self._allowed is None and self._has_bare_numbers:
                self._warn(self._quoted_number, "is read as numbers, even the quoted {}")
            self._warn(self._exponent_code, "is read as numbers, even {}, which may be a code")
            self._allowed = NUMBERS[mark]
        elif shapes == _BOOLEANS:
            self._allowed = _BOOLEANS
        else:
            self._is_text = True
            # Whole numbers beside 01234 are codes too, but 1.5 is not.
            if Shape.CODE not in shapes or shapes & _NEED_A_MARK:
                self._check_odd_cells(shapes)

    def _check_odd_cells(self, shapes: set[Shape]) -> None:
        """Speak up if text looks meant for numbers or booleans, as no such filter will match it."""
        total = self._counts.total() - self._counts[Shape.BLANK]
        is_boolean = self._counts[Shape.BOOLEAN] > total / 2
        usual = _BOOLEANS if is_boolean else NUMBERS[self._mark]
        odd = shapes - usual
        line, cell = min(self._examples[shape] for shape in odd)
        share = sum(self._counts[shape] for shape in usual) / total
        values = [value for shape in odd for value in self._values[shape]]
        if (
            (share >= _SURELY_NUMBERS and Shape.CODE not in odd)
            or (share >= 0.5 and len(values) <= _FEW_ODD_VALUES)
            or (share and all(map(_SPREADSHEET_ERROR.fullmatch, values)))
        ):
            raise self._source.error(line, self._misfit(cell, usual))
        numeric = self._counts[Shape.NEARLY_A_NUMBER] + sum(
            self._counts[shape] for shape in NUMBERS[None]
        )
        if max(numeric, self._counts[Shape.BOOLEAN]) >= total / 2:
            advice = "Write such cells plainly, or name those that mean no value with --missing"
            self._warn((line, cell), "is read as text, because of {}. " + advice)

    def _warn(self, example: tuple[int, str] | None, reading: str) -> None:
        """`reading` has a place for the example's cell."""
        if example:
            self._source.warn(
                example[0],
                f"column {self.name!r} {reading.format(repr(example[1][:40]))}. "
                f"To keep it as text with no warning, pass --text {self.name!r}",
            )

    def _misfit(self, cell: str, usual: frozenset[Shape]) -> str:
        other = "--decimal to name the decimal mark"
        if not is_number(cell):
            other = f"--missing {cell[:40]!r} if it stands for no value"
        return (
            f"column {self.name!r} holds {'true and false' if usual is _BOOLEANS else 'numbers'}, "
            f"but here it has {cell[:40]!r}. Correct it or delete its row, or pass "
            f"--text {self.name!r} to read the column as text, or {other}"
        )


def settle_types(columns: Sequence[Column], mark: str | None) -> None:
    """Give each column its type. With no decimal `mark`, it is found from their numbers."""
    # A table that quotes every cell says nothing by its quotes.
    if any(column._has_bare_numbers or column._quotes_mean_text for column in columns):
        for column in columns:
            column._take_quotes_for_text()
    if mark is None:
        examples: dict[Shape, tuple[int, str]] = {}
        for column in filter(Column._may_be_numbers, columns):
            for shape, example in column._examples.items():
                examples[shape] = min(example, examples.get(shape, example))
        fix = "pass --decimal ',' or --decimal '.', or --text and its column"
        mark = numbers.decimal_mark(columns[0]._source, examples, columns[0]._delimiter, fix)
    for column in columns:
        if not column._is_text:
            column._settle(mark)
