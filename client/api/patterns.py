"""Composite events, as the application describes and receives them."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from contrada.client.api import arguments
from contrada.client.api.arguments import Names, Seconds
from contrada.client.api.selecting import FilterLike, as_filter, class_of
from contrada.client.core.receiving.detector import Shape
from contrada.covering.filter import Filter
from contrada.errors import InputError

MAX_HELD = 100_000
PATIENCE_SECONDS = 10.0
# Giving events to the parts of an all_of is a search.
_MAX_PARTS = {"sequence": 32, "all_of": 6, "absence": 2}


@dataclass(frozen=True, slots=True)
class Plan:
    shape: Shape
    filters: tuple[Filter, ...]
    classes: tuple[type | None, ...]
    within_seconds: float
    same: tuple[str, ...]
    patience_seconds: float | None
    max_held: int


@dataclass(frozen=True, slots=True)
class Pattern:
    """What `sequence`, `all_of` and `absence` return, to subscribe to."""

    _plan: Plan


@dataclass(frozen=True, slots=True)
class Match:
    """A composite event. It unpacks into its events."""

    events: tuple[Any, ...]
    """One for each part, an instance where that is a class. An absence has only its first."""
    at: datetime
    """When its last event was published, or an absence's window ended."""
    uncertain: bool = False
    """For an absence: what would have cancelled it may have been missed."""

    def __iter__(self) -> Iterator[Any]:
        return iter(self.events)

    def __getitem__(self, part: int) -> Any:
        return self.events[part]

    def __len__(self) -> int:
        return len(self.events)


def sequence(
    *parts: FilterLike,
    within: Seconds,
    same: Names = None,
    patience: Seconds | None = PATIENCE_SECONDS,
    max_held: int = MAX_HELD,
) -> Pattern:
    """An event for each part, in this order, that agree on the attributes in `same`."""
    return _pattern("sequence", parts, within, same, patience, max_held)


def all_of(
    *parts: FilterLike,
    within: Seconds,
    same: Names = None,
    patience: Seconds | None = PATIENCE_SECONDS,
    max_held: int = MAX_HELD,
) -> Pattern:
    """An event for each part, in any order, that agree on the attributes in `same`."""
    return _pattern("all_of", parts, within, same, patience, max_held)


def absence(
    first: FilterLike,
    expected: FilterLike,
    *,
    within: Seconds,
    same: Names = None,
    patience: Seconds | None = None,
    max_held: int = MAX_HELD,
) -> Pattern:
    """An event of `first` that none of `expected` follows in time."""
    return _pattern("absence", (first, expected), within, same, patience, max_held)


def _pattern(
    shape: Shape,
    parts: tuple[FilterLike, ...],
    within: Seconds,
    same: Names,
    patience: Seconds | None,
    max_held: int,
) -> Pattern:
    if not 2 <= len(parts) <= _MAX_PARTS[shape]:
        raise InputError(f"{shape} takes 2 to {_MAX_PARTS[shape]} parts, not {len(parts)}")
    if any(isinstance(part, Pattern) for part in parts):
        raise InputError("patterns do not nest: publish the inner one's matches as events")
    plan = Plan(
        shape,
        tuple(map(as_filter, parts)),
        tuple(map(class_of, parts)),
        arguments.period("within", within),
        tuple(arguments.key_names("same", same)),
        None if patience is None else arguments.period("patience", patience),
        arguments.count("max_held", max_held, least=len(parts)),
    )
    return Pattern(plan)
