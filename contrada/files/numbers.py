"""Numbers as spreadsheets write them: with a decimal point or comma, and with thousands marks.

`1,234` and `1.234` can each be read two ways. Only the other numbers of the file can show which
mark is the decimal one. Where they do not, the file is refused or the reading gets a warning.
"""

import enum
import functools
import math
import re
from collections.abc import Mapping

from contrada.files.text import Source

BLANKS = frozenset({"na", "n/a", "#n/a", "n.a.", "nan", "null", "none", "\\n", "-", "\u2013"})
"""What people write for no value, in lower case."""
LONGEST_NUMBER = 64


class Shape(enum.IntEnum):
    """What a cell looks like, taken by itself."""

    BLANK = enum.auto()  # One of BLANKS, which is absent among numbers, but text among text
    INTEGER = enum.auto()
    POINT = enum.auto()  # 1.5 or 1,234.5
    COMMA = enum.auto()  # 1,5 or 1.234,5
    UNCLEAR_POINT = enum.auto()  # 1.234
    UNCLEAR_COMMA = enum.auto()  # 1,234
    BOOLEAN = enum.auto()
    CODE = enum.auto()  # Digits that would lose something as a number, such as 01234
    NEARLY_A_NUMBER = enum.auto()  # Digits among symbols, such as $5: text, perhaps by mistake
    TEXT = enum.auto()


_EITHER_MARK = frozenset({Shape.INTEGER, Shape.UNCLEAR_POINT, Shape.UNCLEAR_COMMA})
NUMBERS = {
    ".": _EITHER_MARK | {Shape.POINT},
    ",": _EITHER_MARK | {Shape.COMMA},
    None: _EITHER_MARK | {Shape.POINT, Shape.COMMA},
}
"""The shapes that are numbers under each decimal mark, and under either."""

_SIGN = "[-+\u2212]?"
_SPACERS = " '\xa0\u202f\u2019"
_TO_PLAIN = {
    mark: str.maketrans(mark + "\u2212", ".-", other + _SPACERS) for mark, other in (".,", ",.")
}


def _number_pattern(mark: str, other: str) -> str:
    grouped = "|".join(rf"(?:[{each}]\d{{3}})+" for each in other + _SPACERS)
    whole = rf"0|[1-9]\d*|[1-9]\d{{0,2}}(?:{grouped})"
    return rf"{_SIGN}(?:(?:{whole})(?:[{mark}]\d+)?|[{mark}]\d+)(?:[eE][-+]?\d{{1,3}})?"


# The first that fits counts. They are joined into one expression, as one call is far quicker.
_SHAPES = (
    (r"-?0\d+|\+\d{8,}", Shape.CODE),
    (rf"{_SIGN}[1-9]\d{{0,2}}\.\d{{3}}", Shape.UNCLEAR_POINT),
    (rf"{_SIGN}[1-9]\d{{0,2}},\d{{3}}", Shape.UNCLEAR_COMMA),
    (r"\d{1,3}(?:\.\d{1,3}){3}", Shape.TEXT),  # An IP address, not billions
    (rf"(?=[^.,]*$){_number_pattern('.', ',')}|{_SIGN}(?i:inf|infinity)", Shape.INTEGER),
    (_number_pattern(".", ","), Shape.POINT),
    (_number_pattern(",", "."), Shape.COMMA),
    (r"(?i:true|false)", Shape.BOOLEAN),
    (r"(?=.*[^\d.])\W{0,3}\d[\d.,]*\W{0,2}", Shape.NEARLY_A_NUMBER),
)
_ANY_SHAPE = re.compile("|".join(f"({pattern})" for pattern, _ in _SHAPES), re.ASCII)


def shape_of(cell: str) -> Shape:
    return Shape.TEXT if len(cell) > LONGEST_NUMBER else _shape_of_short(cell)


@functools.lru_cache(maxsize=65_536)
def _shape_of_short(cell: str) -> Shape:
    if cell.lower() in BLANKS:
        return Shape.BLANK
    found = _ANY_SHAPE.fullmatch(cell)
    shape = _SHAPES[found.lastindex - 1][1] if found and found.lastindex else Shape.TEXT
    if shape in NUMBERS[None] and (len(cell) >= len(str(2**63)) or "e" in cell.lower()):
        number = to_number(cell, "," if shape is Shape.COMMA else ".")
        if isinstance(number, int) and not -(2**63) <= number < 2**63:
            return Shape.CODE
        # No float holds 12e456, so it is a hash or a part number rather than infinity.
        if math.isinf(number):
            return Shape.TEXT
    return shape


def is_number(cell: str) -> bool:
    return shape_of(cell) in NUMBERS[None]


def to_number(cell: str, mark: str) -> int | float:
    """The cell's shape must be one of `NUMBERS[mark]`."""
    plain = cell.translate(_TO_PLAIN[mark])
    return int(plain) if plain.lstrip("+-").isdigit() else float(plain)


def decimal_mark(
    source: Source, examples: Mapping[Shape, tuple[int, str]], delimiter: str, fix: str
) -> str | None:
    """Find a file's decimal mark from the line and text of its first number of each shape.

    Returns None if no number needs one. `fix` tells the user how to settle an ambiguity.
    """
    point, comma = examples.get(Shape.POINT), examples.get(Shape.COMMA)
    if point and (not comma or delimiter == ","):
        return "."
    if comma and (not point or delimiter == ";"):
        mark, unusual = ",", comma if delimiter == "," else None
    else:
        unclear_point = examples.get(Shape.UNCLEAR_POINT)
        unclear = comma or examples.get(Shape.UNCLEAR_COMMA) or (delimiter == ";" and unclear_point)
        if unclear:
            raise source.error(
                unclear[0],
                f"{unclear[1]!r} is ambiguous, as the file does not show which mark is the "
                f"decimal one: {fix}",
            )
        if not unclear_point:
            return None
        mark, unusual = ".", unclear_point if delimiter != "," else None
    if unusual:
        line, cell = unusual
        reading = f"{cell!r} is read as the number {to_number(cell, mark)}"
        source.warn(line, f"{reading}. If that is wrong, {fix}")
    return mark
