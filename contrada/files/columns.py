"""What type a table's column has, judged from all the cells seen, and the value of each cell."""

import enum
import functools
import math
import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Sequence
from typing import TypeAlias

from contrada.files.text import TextSource

Cell: TypeAlias = str | int | float | bool | None


class Quoted(str):
    """A cell that reads as a number, and stood in quotes."""

    __slots__ = ()


class Shape(enum.IntEnum):
    BLANK = enum.auto()  # NA and its kin: absent among numbers, but text among text
    INTEGER = enum.auto()
    POINT = enum.auto()  # 1.5 or 1,234.5
    COMMA = enum.auto()  # 1,5 or 1.234,5
    UNCLEAR_POINT = enum.auto()  # 1.234
    UNCLEAR_COMMA = enum.auto()  # 1,234
    BOOLEAN = enum.auto()
    CODE = enum.auto()  # 01234, a telephone number, or more digits than a number holds
    AMOUNT = enum.auto()  # $5, 12% or (4.75): text, though perhaps not meant so
    TEXT = enum.auto()


BLANKS = frozenset({"na", "n/a", "#n/a", "n.a.", "nan", "null", "none", "\\n", "-", "\u2013"})
"""What people write for no value, in lower case."""

_EITHER_MARK = frozenset({Shape.INTEGER, Shape.UNCLEAR_POINT, Shape.UNCLEAR_COMMA})
_NUMBERS = {".": _EITHER_MARK | {Shape.POINT}, ",": _EITHER_MARK | {Shape.COMMA}}
_ANY_NUMBER = _NUMBERS["."] | _NUMBERS[","]
_MARKED = _ANY_NUMBER - {Shape.INTEGER}
_SPACERS = " '\xa0\u202f\u2019"
_TO_PLAIN = {
    mark: str.maketrans(mark + "\u2212", ".-", other + _SPACERS) for mark, other in (".,", ",.")
}
_SIGN = "[-+\u2212]?"


def _number_pattern(mark: str, other: str) -> str:
    grouped = "|".join(rf"(?:[{each}]\d{{3}})+" for each in other + _SPACERS)
    whole = rf"0|[1-9]\d*|[1-9]\d{{0,2}}(?:{grouped})"
    return rf"{_SIGN}(?:(?:{whole})(?:[{mark}]\d+)?|[{mark}]\d+)(?:[eE][-+]?\d{{1,3}})?"


_POINT, _COMMA = _number_pattern(".", ","), _number_pattern(",", ".")
# The first that fits counts. They are joined into one expression, as one call is far quicker.
_SHAPES = (
    (r"-?0\d+|\+\d{8,}|-?\d{20,}", Shape.CODE),
    (rf"{_SIGN}[1-9]\d{{0,2}}\.\d{{3}}", Shape.UNCLEAR_POINT),
    (rf"{_SIGN}[1-9]\d{{0,2}},\d{{3}}", Shape.UNCLEAR_COMMA),
    (r"\d{1,3}(?:\.\d{1,3}){3}", Shape.TEXT),  # an IP address, not billions
    (rf"(?=[^.,]*$){_POINT}|{_SIGN}(?i:inf|infinity)", Shape.INTEGER),
    (_POINT, Shape.POINT),
    (_COMMA, Shape.COMMA),
    (r"(?i:true|false)", Shape.BOOLEAN),
    (r"[-(]?[$€£¥]? ?-?\d[\d.,]* ?[$€£¥%)-]|-?[$€£¥] ?-?\d[\d.,]*", Shape.AMOUNT),
    (r"-?\d\d?(?:,\d\d)+,\d{3}(?:\.\d+)?", Shape.AMOUNT),  # grouped in lakhs
)
_ANY_SHAPE = re.compile("|".join(f"({pattern})" for pattern, _ in _SHAPES), re.ASCII)
# No program writes a number so, but part numbers look like it.
_EXPONENT_CODE = re.compile(r"[0-9]+E[0-9]+")
_LONGEST_NUMBER = 64
_LONG_INTEGER_DIGITS = 19
_MAX_KNOWN = 8192
# With this share of numbers, the odd cell out is more likely a slip than a sign of a text column.
_SURELY_NUMBERS = 0.9
# So it is with half, if the others are only this many different cells.
_FEW_ODD_CELLS = 3
_SPREADSHEET_ERROR = re.compile(r"#[A-Z/0]+[!?]|#+|Err:\d+")
# Writers quote a number that holds one of these, whatever their delimiter.
_CALLS_FOR_QUOTES = re.compile(r"[,\s]")


def shape_of(cell: str) -> Shape:
    return Shape.TEXT if len(cell) > _LONGEST_NUMBER else _shape_of_short(cell)


@functools.lru_cache(maxsize=65_536)
def _shape_of_short(cell: str) -> Shape:
    if cell.lower() in BLANKS:
        return Shape.BLANK
    found = _ANY_SHAPE.fullmatch(cell)
    shape = _SHAPES[found.lastindex - 1][1] if found and found.lastindex else Shape.TEXT
    if shape in _ANY_NUMBER and (len(cell) >= _LONG_INTEGER_DIGITS or "e" in cell.lower()):
        number = _number(cell, "," if shape is Shape.COMMA else ".")
        if isinstance(number, int) and not -(2**63) <= number < 2**63:
            return Shape.CODE
        # No float holds 12e456, so it is a hash or a part number rather than infinity.
        if math.isinf(number):
            return Shape.TEXT
    return shape


def is_number(cell: str) -> bool:
    return shape_of(cell) in _ANY_NUMBER


def _number(cell: str, mark: str) -> int | float:
    plain = cell.translate(_TO_PLAIN[mark])
    return int(plain) if plain.lstrip("+-").isdigit() else float(plain)


class Column:
    """Call `observe` with the cells at hand, then `settle`, then `convert` with every cell."""

    def __init__(
        self,
        source: TextSource,
        name: str,
        delimiter: str,
        absent: Collection[str],
        *,
        is_text: bool,
    ) -> None:
        self.name = name
        self.known: dict[str, Cell] = {}
        """Cells that `convert` has seen. Most recur, and a look-up is far cheaper than a call."""
        self._absent = absent
        self._source = source
        self._is_text = is_text
        self._allowed: frozenset[Shape] | None = None
        self._delimiter = delimiter
        self._mark: str | None = None
        self._counts: Counter[Shape] = Counter()
        self._first: dict[Shape, tuple[int, str]] = {}
        self._examples: defaultdict[Shape, set[str]] = defaultdict(set)
        self._exponent_code: tuple[int, str] | None = None
        self.has_bare_numbers = False
        self._needlessly_quoted: tuple[int, str] | None = None
        self._quotes_mean_text = False

    def observe(self, lines: Sequence[int], cells: Sequence[str]) -> None:
        self._observe_quotes(lines, cells)
        if self._is_text:
            return
        for cell, count in Counter(cells).items():
            if cell not in self._absent:
                shape = shape_of(cell)
                self._counts[shape] += count
                if "E" in cell and not self._exponent_code and _EXPONENT_CODE.fullmatch(cell):
                    self._exponent_code = lines[cells.index(cell)], cell
                if shape not in self._first:
                    self._first[shape] = lines[cells.index(cell)], cell
                if len(examples := self._examples[shape]) <= _FEW_ODD_CELLS:
                    examples.add(cell[: 2 * _LONGEST_NUMBER])

    def _observe_quotes(self, lines: Sequence[int], cells: Sequence[str]) -> None:
        bare: Iterable[str] = cells
        if Quoted in map(type, cells):
            bare = (cell for cell in cells if type(cell) is not Quoted)
            needless = (
                (line, cell)
                for line, cell in zip(lines, cells, strict=True)
                if type(cell) is Quoted
                and cell not in self._absent
                and not _CALLS_FOR_QUOTES.search(cell)
            )
            self._needlessly_quoted = self._needlessly_quoted or next(needless, None)
        if not self.has_bare_numbers:
            self.has_bare_numbers = any(map(is_number, set(bare).difference(self._absent)))

    def take_quotes_for_text(self) -> None:
        """For a table that leaves its numbers bare. One that quotes everything tells nothing."""
        self._quotes_mean_text = True
        if self._is_text or self.has_bare_numbers or not self._needlessly_quoted:
            return
        # Some writers quote a number once they have formatted it.
        if self.example(*_ANY_NUMBER):
            line, cell = self._needlessly_quoted
            self._source.note(
                line,
                f"column {self.name!r} is read as text, because {cell!r} is quoted and other "
                f"numbers are not. For numbers, remove its quotes. For text, --text {self.name!r} "
                "silences this",
            )
        self._is_text = True

    def example(self, *shapes: Shape) -> tuple[int, str] | None:
        """The first cell of one of these shapes, if this may be a column of numbers."""
        if self._is_text or not self._first.keys() <= _ANY_NUMBER | {Shape.BLANK}:
            return None
        return min((self._first[shape] for shape in shapes if shape in self._first), default=None)

    def settle(self, mark: str | None) -> None:
        """`mark` is None if no cell so far has needed one."""
        if self._is_text:
            return
        self._mark = mark
        numbers = _NUMBERS[mark] if mark else _ANY_NUMBER
        shapes = self._first.keys() - {Shape.BLANK}
        if not shapes:
            if self._first:
                line, cell = self._first[Shape.BLANK]
                self._source.note(
                    line,
                    f"column {self.name!r} holds only {cell!r}, which is read as absent. To keep "
                    f"it, pass --text {self.name!r}",
                )
        elif shapes <= numbers:
            if self._allowed is None and self.has_bare_numbers and self._needlessly_quoted:
                line, cell = self._needlessly_quoted
                self._source.note(
                    line,
                    f"the quoted {cell!r} is read as a number, like the bare ones in its column. "
                    f"If they are codes, pass --text {self.name!r}",
                )
            self._allowed = numbers
            if self._exponent_code:
                line, cell = self._exponent_code
                self._source.note(
                    line,
                    f"{cell!r} is read as the number {float(cell):g}. If it is a code, pass "
                    f"--text {self.name!r}",
                )
        elif shapes == {Shape.BOOLEAN}:
            self._allowed = frozenset(shapes)
        else:
            self._is_text = True
            self._question(shapes, numbers)

    def _question(self, shapes: set[Shape], numbers: frozenset[Shape]) -> None:
        """Speak up if the column looks meant for numbers or booleans: no such filter will match."""
        # Whole numbers beside 01234 are codes too, but 1.5 is not.
        if Shape.CODE in shapes and not shapes & _MARKED:
            return
        total = self._counts.total() - self._counts[Shape.BLANK]
        is_boolean = self._counts[Shape.BOOLEAN] > total / 2
        usual = {Shape.BOOLEAN} if is_boolean else numbers
        line, cell = min(self._first[shape] for shape in shapes - usual)
        if self._are_slips(shapes - usual, self._count(usual) / total):
            kind = "true and false" if is_boolean else "numbers"
            raise self._source.error(line, self._misfit(cell, kind))
        if self._count(_ANY_NUMBER | {Shape.AMOUNT}) >= total / 2:
            advice = "For numbers, write them plainly"
        elif self._counts[Shape.BOOLEAN] >= total / 2:
            line, cell = min(self._first[shape] for shape in shapes - {Shape.BOOLEAN})
            advice = "For booleans, write only true and false"
        else:
            return
        self._source.note(
            line,
            f"column {self.name!r} is read as text, because of {cell[:40]!r}. {advice}, or name "
            f"cells that stand for no value with --missing. For text, --text {self.name!r} "
            "silences this",
        )

    def _are_slips(self, odd: set[Shape], usual_share: float) -> bool:
        """Whether cells of these shapes are more likely faults than signs of a text column."""
        cells = [cell for shape in odd for cell in self._examples[shape]]
        if usual_share >= 0.5 and len(cells) <= _FEW_ODD_CELLS:
            return True
        if usual_share and all(map(_SPREADSHEET_ERROR.fullmatch, cells)):
            return True
        return usual_share >= _SURELY_NUMBERS and Shape.CODE not in odd

    def _count(self, shapes: Iterable[Shape]) -> int:
        return sum(self._counts[shape] for shape in shapes)

    def convert(self, line: int, cell: str) -> Cell:
        value = None if cell in self._absent or not self.name else self._convert(line, cell)
        # An NA is absent only until the column turns out to be text.
        is_final = self._is_text or self._allowed is not None or cell in self._absent
        if is_final and len(cell) <= _LONGEST_NUMBER and len(self.known) < _MAX_KNOWN:
            self.known[cell] = value
        return value

    def _convert(self, line: int, cell: str) -> Cell:
        if self._is_text:
            return str(cell)
        shape = shape_of(cell)
        if shape is Shape.BLANK:
            return None
        if self._allowed is None or (self._mark is None and shape in _MARKED):
            self._settle_late(line, cell)
        if self._allowed is None:
            return str(cell)
        if shape not in self._allowed:
            kind = "true and false" if Shape.BOOLEAN in self._allowed else "numbers"
            raise self._source.error(line, self._misfit(cell, kind))
        if shape is Shape.BOOLEAN:
            return cell.lower() == "true"
        return _number(cell, self._mark or ".")

    def _settle_late(self, line: int, cell: str) -> None:
        """In a pipe, a column may have been empty, or all whole numbers, until now."""
        if self._allowed is None or Shape.INTEGER in self._allowed:
            self.observe([line], [cell])
            if self._allowed is None and self._quotes_mean_text:
                self.take_quotes_for_text()
            mark = self._mark or decimal_mark(self._source, [self], self._delimiter)
            self.settle(mark)

    def _misfit(self, cell: str, kind: str) -> str:
        other = "--decimal to name the decimal mark"
        if not is_number(cell):
            other = f"--missing {cell[:40]!r} if it stands for no value"
        return (
            f"column {self.name!r} holds {kind}, but here it has {cell[:40]!r}. Correct it or "
            "delete its row, or "
            f"pass --text {self.name!r} to read the column as text, or {other}"
        )


def decimal_mark(source: TextSource, columns: Iterable[Column], delimiter: str) -> str | None:
    """The mark that the table's numbers show it to use, if any. Refuses to guess at `1,234`."""
    columns = list(columns)

    def first(*shapes: Shape) -> tuple[int, str] | None:
        return min(filter(None, (column.example(*shapes) for column in columns)), default=None)

    point, comma = first(Shape.POINT), first(Shape.COMMA)
    if point and (not comma or delimiter == ","):
        return "."
    if comma and (not point or delimiter == ";"):
        if delimiter == ",":
            source.note(comma[0], _guessed_mark(comma[1], ",", "."))
        return ","
    unclear = comma or first(Shape.UNCLEAR_COMMA)
    if delimiter == ";":
        unclear = unclear or first(Shape.UNCLEAR_POINT)
    if unclear:
        raise source.error(
            unclear[0],
            f"{unclear[1]!r} is ambiguous, as the file does not show which mark is the decimal "
            "one. Pass --decimal ',' or --decimal '.'",
        )
    if (guess := first(Shape.UNCLEAR_POINT)) and delimiter != ",":
        source.note(guess[0], _guessed_mark(guess[1], ".", ","))
    return "." if guess else None


def _guessed_mark(cell: str, mark: str, other: str) -> str:
    return (
        f"{cell!r} is read as the number {_number(cell, mark)}. If that is wrong, pass "
        f"--decimal {other!r}, or --text and its column"
    )
