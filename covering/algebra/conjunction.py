"""One alternative of a filter's normal form: a box, with a value set along each dimension.

A dimension is an attribute, a path, or a `Part` of a string. Parts make topic patterns and
suffixes into plain value sets, so that covering and the indexes need no case for them.

Dimensions are compared as if they were independent. That imagines events that cannot exist, which
can only turn a `covers` to no or an `overlaps` to yes. `Conjunction.along` wins back the ties that
matter: a path is absent unless its parents are maps, and a known string has known parts.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple, TypeAlias

from contrada.covering.algebra import value_set
from contrada.covering.algebra.value_set import ABSENT, ANY_VALUE, ONLY_ABSENT, OTHER, ValueSet
from contrada.covering.language.evaluation import Evaluator, compile_condition
from contrada.covering.language.syntax import Node, Path

REVERSED = -1
_MAX_STRINGS_TAKEN_APART = 256


class Part(NamedTuple):
    """One topic level of a string attribute, counted from 0, or the string `REVERSED`."""

    path: Path
    level: int

    def of(self, value: object) -> str | None:
        if type(value) is not str:
            return None
        if self.level == REVERSED:
            return value[::-1]
        levels = value.split("/", self.level + 1)
        return levels[self.level] if self.level < len(levels) else None


Dimension: TypeAlias = Path | Part


class Residual:
    """A predicate that no value set expresses, such as `a + b > 5`. It implies only itself."""

    __slots__ = ("_evaluate", "node", "text")

    def __init__(self, node: Node, text: str) -> None:
        self.node = node
        self.text = text
        self._evaluate: Evaluator | None = None

    def holds(self, event: Mapping[str, Any]) -> bool:
        if self._evaluate is None:
            self._evaluate = compile_condition(self.node)
        return self._evaluate(event) is True


NO_RESIDUALS: Mapping[str, Residual] = {}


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

    def rules_out(self, path: Path) -> bool:
        """Whether the list of attributes, or what is known of a parent, makes this path absent."""
        if self.attributes is not None and top_name(path) not in self.attributes:
            return True
        return not isinstance(path, str) and any(
            not self.sets.get(parent, ANY_VALUE).flags & OTHER for parent in parents(path)
        )

    def covers(self, other: Conjunction) -> bool:
        """Whether each set here holds the other's, and each residual here is also the other's."""
        theirs = other.sets
        for dimension, values in self.sets.items():
            inner = theirs.get(dimension)
            if inner is None:
                inner = other.along(dimension)
            if inner is not values and not values.covers(inner):
                return False
        if self.residuals and not self.residuals.keys() <= other.residuals.keys():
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


def top_name(dimension: Dimension) -> str:
    path = dimension.path if isinstance(dimension, Part) else dimension
    return path if isinstance(path, str) else path[0]


def parents(path: tuple[str, ...]) -> list[Path]:
    return [path[0], *(path[:length] for length in range(2, len(path)))]


def _parts_of(whole: ValueSet, part: Part) -> ValueSet:
    """A set that holds this part of every value in `whole`."""
    if not whole.strings:
        return ONLY_ABSENT
    if whole.points is not None and len(whole.points) <= _MAX_STRINGS_TAKEN_APART:
        found = [part.of(point) for point in whole.points]
        strings = value_set.one_of(text for text in found if text is not None).strings
        return ValueSet((), strings, ABSENT if None in found else 0)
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
