"""One alternative of a filter's normal form: a box, with a value set along each dimension.

A dimension is an attribute, a path, or a `Part` of a value. Parts make topic patterns, suffixes,
times and networks into plain value sets, so that covering and the indexes need no case for them.

Dimensions are compared as if they were independent. That imagines events that cannot exist, which
can only turn a `covers` to no or an `overlaps` to yes. `Conjunction.along` wins back the ties that
matter: a path is absent unless its parents are maps, and a known value has known parts.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple, TypeAlias

from contrada.covering.algebra import value_set
from contrada.covering.algebra.residual import NO_RESIDUALS, Residual, all_follow
from contrada.covering.algebra.value_set import ANY_VALUE, ONLY_ABSENT, OTHER, ValueSet
from contrada.covering.language.functions import Function
from contrada.covering.language.syntax import Path

REVERSED = -1
_MAX_VALUES_TAKEN_APART = 256


class Part(NamedTuple):
    """A string's topic level, counted from 0; the string `REVERSED`; or a function of a value."""

    path: Dimension
    level: int | Function

    def of(self, value: object) -> Any:
        level = self.level
        if not isinstance(level, int):
            return None if value is None or value != value else level.evaluate(value)
        if type(value) is not str:
            return None
        if level == REVERSED:
            return value[::-1]
        levels = value.split("/", level + 1)
        return levels[level] if level < len(levels) else None


Dimension: TypeAlias = Path | Part


class Conjunction:
    """An immutable box, hashed by identity. If it lists `attributes`, all others are absent."""

    __slots__ = ("attributes", "residuals", "sets")

    def __init__(
        self,
        sets: dict[Dimension, ValueSet],
        residuals: Mapping[str, Residual] = NO_RESIDUALS,
        attributes: frozenset[str] | None = None,
    ) -> None:
        self.sets = sets
        self.residuals = residuals
        self.attributes = attributes

    def along(self, dimension: Dimension) -> ValueSet:
        """The values that a matching event may have there, whether or not it is named here."""
        values = self.sets.get(dimension)
        if values is not None:
            return values
        if type(dimension) is str:
            listed = self.attributes
            return ANY_VALUE if listed is None or dimension in listed else ONLY_ABSENT
        if isinstance(dimension, Part):
            return _parts_of(self.along(dimension.path), dimension)
        return ONLY_ABSENT if self.rules_out(dimension) else ANY_VALUE

    def is_plain(self) -> bool:
        """Whether it has just one value or range along each dimension, as most have.

        An index files such a box as it is.
        """
        for values in self.sets.values():
            cuts = values.numbers or values.strings
            if values.hull is not cuts and (
                not values.hull or len(cuts) > 1 or value_set.is_endless(cuts)
            ):
                return False
        return not self.residuals

    def rules_out(self, path: Path) -> bool:
        """Whether the list of attributes, or what is known of a parent, makes this path absent."""
        if self.attributes is not None and top_name(path) not in self.attributes:
            return True
        return not isinstance(path, str) and any(
            not self.sets.get(parent, ANY_VALUE).flags & OTHER for parent in parents(path)
        )

    def covers(self, other: Conjunction) -> bool:
        """Whether each set here holds the other's, and each residual here follows from its."""
        theirs = other.sets
        for dimension, values in self.sets.items():
            inner = theirs.get(dimension)
            if inner is None:
                inner = other.along(dimension)
            if inner is not values and not values.covers(inner):
                return False
        if self.residuals and not all_follow(self.residuals, other.residuals):
            return False
        if self.attributes is None:
            return True
        return other.attributes is not None and all(
            ONLY_ABSENT.covers(other.along(name)) for name in other.attributes - self.attributes
        )

    def overlaps(self, other: Conjunction) -> bool:
        """Whether the two share a value along every dimension. Residuals are taken to hold."""
        ours, theirs = self.sets, other.sets
        for dimension, values in ours.items():
            met = theirs.get(dimension)
            if not values.overlaps(other.along(dimension) if met is None else met):
                return False
        for dimension, values in theirs.items():
            if dimension not in ours and not values.overlaps(self.along(dimension)):
                return False
        return True


def conjoin(parts: list[Conjunction]) -> Conjunction | None:
    """Return the AND of the parts, or None if nothing matches it."""
    if len(parts) == 1:
        return parts[0]
    if len(parts) == 2:
        return conjoin_pair(*parts)
    sets: dict[Dimension, ValueSet] = {}
    repeated: dict[Dimension, list[ValueSet]] = {}
    residuals: dict[str, Residual] = {}
    for part in parts:
        if part.residuals:
            residuals.update(part.residuals)
        for dimension, values in part.sets.items():
            if dimension in sets:
                repeated.setdefault(dimension, [sets[dimension]]).append(values)
            else:
                sets[dimension] = values
    for dimension, group in repeated.items():
        sets[dimension] = values = value_set.intersection(group)
        if not values:
            return None
    return Conjunction(sets, residuals or NO_RESIDUALS)


def conjoin_pair(left: Conjunction, right: Conjunction) -> Conjunction | None:
    sets = left.sets | right.sets
    if len(sets) < len(left.sets) + len(right.sets):
        for dimension in left.sets.keys() & right.sets.keys():
            values = value_set.intersection((left.sets[dimension], right.sets[dimension]))
            if not values:
                return None
            sets[dimension] = values
    if left.residuals or right.residuals:
        return Conjunction(sets, {**left.residuals, **right.residuals})
    return Conjunction(sets)


def top_name(dimension: Dimension) -> str:
    while not isinstance(dimension, str):
        dimension = dimension[0]
    return dimension


def parents(path: tuple[str, ...]) -> list[Path]:
    return [path[0], *(path[:length] for length in range(2, len(path)))]


def _parts_of(whole: ValueSet, part: Part) -> ValueSet:
    """A set that holds this part of every value in `whole`."""
    if whole.points is not None and len(whole.points) <= _MAX_VALUES_TAKEN_APART:
        found = [part.of(point[0] if type(point) is tuple else point) for point in whole.points]
        present = value_set.one_of(value for value in found if value is not None)
        return value_set.union([present, ONLY_ABSENT]) if None in found else present
    if not isinstance(part.level, int):
        return ONLY_ABSENT if ONLY_ABSENT.covers(whole) else ANY_VALUE
    if not whole.strings:
        return ONLY_ABSENT
    if whole.hull is not None and part.level != REVERSED and not len(whole.strings) & 1:
        low, high = whole.hull
        differences = (i for i, (a, b) in enumerate(zip(low, high, strict=False)) if a != b)
        shared = low[: next(differences, len(low))]
        if value_set.starting_with(longer := low[: len(shared) + 1]).covers(whole):
            shared = longer
        *complete, begun = shared.split("/")
        if part.level < len(complete):
            return value_set.compared("=", complete[part.level])
        if part.level == len(complete):
            return value_set.starting_with(begun)
    return ANY_VALUE
