"""Whether `1.500` and `1,500` in an edge list are one and a half, or fifteen hundred.

Only the other delays and bandwidths can tell. Where they do not, the rule is that of a table of
events: a point is decimal between commas, refused between semicolons, and otherwise a guess.
"""

import re
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from contrada.files.columns import Shape, shape_of
from contrada.topology.formats.draft import Draft
from contrada.topology.measures import both_readings, is_measure_key

_NUMBER = re.compile(r"[-+]?[0-9.,]*(?:[eE][-+]?[0-9]+)?")


class _Measure(NamedTuple):
    line: int
    attributes: dict[str, Any]
    key: str
    number: str
    """The cell without its unit."""

    def __str__(self) -> str:
        return f"{self.key[:40]} is {self.attributes[self.key][:40]!r}"


def settle_marks(rows: Sequence[tuple[int, dict[str, Any]]], delimiter: str, draft: Draft) -> None:
    """Each row is a line and its attributes, where a comma shown to be decimal becomes a point."""
    first: dict[Shape, _Measure] = {}
    for measure in _measures(rows):
        first.setdefault(shape_of(measure.number), measure)
    shown = first.keys() & {Shape.POINT, Shape.COMMA}
    point, comma = first.get(Shape.UNCLEAR_POINT), first.get(Shape.UNCLEAR_COMMA)
    if shown == {Shape.COMMA}:
        if point:
            raise draft.error(point.line, f"{point} among decimal commas: write it with no point")
        for _, attributes, key, number in _measures(rows):
            if shape_of(number) is Shape.UNCLEAR_COMMA:
                attributes[key] = attributes[key].replace(",", ".")
    elif shown != {Shape.POINT}:
        if refused := comma or (point if delimiter == ";" else None):
            raise draft.error(refused.line, f"{refused}, which is ambiguous, as {_doubt(refused)}")
        if point and delimiter != ",":
            guess = f"{point}, and is read as {float(point.number):g}"
            draft.note(point.line, f"{guess}, though {_doubt(point)}")


def _measures(rows: Sequence[tuple[int, dict[str, Any]]]) -> Iterator[_Measure]:
    for line, attributes in rows:
        for key, cell in attributes.items():
            if isinstance(cell, str) and is_measure_key(key) and (found := _NUMBER.match(cell)):
                yield _Measure(line, attributes, key, found[0])


def _doubt(measure: _Measure) -> str:
    decimal, whole = both_readings(measure.number)
    return (
        "the file does not show which mark is the decimal one. Write thousands with no mark, as "
        f"in {whole}, or keep to one decimal mark and show it once, as in {decimal}"
    )
