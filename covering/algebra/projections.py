"""Derived dimensions, by which a box tree can sort what it otherwise could not.

A tree cannot tell `x <> 1` from `x <> 2`, nor file a set that holds unlike types or the absent
value. But it can file one *projection* of such a set: its numbers, say, or the numbers that it
leaves out. If one set covers another, then so does each projection, except that with what is left
out it is the other way round. The regions of residuals are filed by their projections too.
"""

from collections.abc import Iterator
from itertools import islice
from typing import Any, NamedTuple

from contrada.covering.algebra.conjunction import Conjunction, Dimension
from contrada.covering.algebra.value_set import (
    ANY_VALUE,
    TRUE,
    Unlisted,
    ValueSet,
    intersection,
    is_endless,
    on_line,
)

# No filter can hold a lone surrogate, so no attribute's name starts with one.
_MARK = "\ud800"
_RESIDUAL, _NUMBERS, _STRINGS, _NUMBERS_OUT, _STRINGS_OUT, _ANY_OUT = (_MARK + c for c in "LNSnsa")
_LEFT_OUT = (_NUMBERS_OUT, _STRINGS_OUT, _ANY_OUT)
_MAX_REGIONS = 8
_YES, _NO = ValueSet(flags=TRUE), ValueSet()


class View(NamedTuple):
    values: ValueSet
    inverted: bool
    """The wider box has the narrower set here."""


class RegionProjection(NamedTuple):
    """What the regions of one family of residuals have in common, along one of their dimensions."""

    kind: str
    family: str | None
    dimension: Dimension

    def of(self, box: Conjunction, as_covered: bool) -> ValueSet:
        regions = [r.region.parts for r in box.residuals.values() if r.family == self.family]
        if not regions or any(len(parts) != 1 for parts in regions):
            return _NO if as_covered else ANY_VALUE
        sets = [_along(part, self.dimension, as_covered) for [part] in regions]
        return _projection(self.kind, intersection(sets))


def with_projections(box: Conjunction) -> Conjunction:
    """The box as it should be filed. Each residual gets a dimension too."""
    projections = dict(_of_residuals(box)) if box.residuals else {}
    for dimension, values in box.sets.items():
        if type(values) is Unlisted:
            continue
        if values.points is None and (values.hull is None or _has_holes(values)):
            for kind in _telling_kinds(values):
                projections[_name(kind, dimension)] = _projection(kind, values)
    return (
        Conjunction(box.sets | projections, box.residuals, box.attributes) if projections else box
    )


def is_projection(dimension: Dimension) -> bool:
    first = dimension if isinstance(dimension, str) else dimension[0]
    return first[:1] == _MARK


def view(box: Conjunction, projection: Any, as_covered: bool) -> View:
    """Project a plain box onto a derived dimension. One that covers asks only what it names."""
    if isinstance(projection, RegionProjection):
        return View(projection.of(box, as_covered), inverted=False)
    kind, dimension = (
        (projection[:2], projection[2:]) if isinstance(projection, str) else projection
    )
    if kind == _RESIDUAL:
        is_named = dimension in box.residuals or (
            dimension[0] == "?" and any(r.family == dimension for r in box.residuals.values())
        )
        return View(_YES if is_named else _NO, inverted=True)
    return View(_projection(kind, _along(box, dimension, as_covered)), kind in _LEFT_OUT)


def residual_names(box: Conjunction) -> list[Dimension]:
    return [_RESIDUAL + name for each in box.residuals.values() for name in each.names()]


def names(box: Conjunction) -> Iterator[Dimension]:
    """All the attributes, real or derived, that a box around this one may be filed by."""
    yield from box.sets
    yield from residual_names(box)
    for dimension in box.sets:
        if isinstance(dimension, str):
            yield from (kind + dimension for kind in (_NUMBERS, _STRINGS, *_LEFT_OUT))


def _of_residuals(box: Conjunction) -> Iterator[tuple[Any, ValueSet]]:
    yield from ((name, _YES) for name in residual_names(box))
    regions = dict.fromkeys(
        RegionProjection(_NUMBERS if values.numbers else _STRINGS, residual.family, dimension)
        for residual in islice(box.residuals.values(), _MAX_REGIONS)
        if residual.subject is not None
        for part in residual.region.parts[:1]
        for dimension, values in part.sets.items()
        if values.hull
    )
    for region in regions:
        if values := region.of(box, as_covered=True):
            yield region, values


def _along(box: Conjunction, dimension: Dimension, as_covered: bool) -> ValueSet:
    return box.along(dimension) if as_covered else box.sets.get(dimension, ANY_VALUE)


def _name(kind: str, dimension: Any) -> Dimension:
    return kind + dimension if isinstance(dimension, str) else (kind, dimension)


def _has_holes(values: ValueSet) -> bool:
    return is_endless(values.numbers) or is_endless(values.strings)


def _telling_kinds(values: ValueSet) -> list[str]:
    """The projections that are not empty, and that say most."""
    kinds = []
    for cuts, held, left_out in (
        (values.numbers, _NUMBERS, _NUMBERS_OUT),
        (values.strings, _STRINGS, _STRINGS_OUT),
    ):
        if cuts and not is_endless(cuts):
            kinds.append(held)
        elif len(cuts) > 1:
            kinds.append(left_out)
    return kinds or ([] if values.covers(ANY_VALUE) else [_ANY_OUT])


def _projection(kind: str, values: ValueSet) -> ValueSet:
    if kind == _ANY_OUT:
        return _NO if values.covers(ANY_VALUE) else _YES
    if kind in _LEFT_OUT:
        values = values.complement()
    return on_line(values.numbers if kind in (_NUMBERS, _NUMBERS_OUT) else values.strings)
