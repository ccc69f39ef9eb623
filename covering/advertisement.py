"""What a publisher promises about its events.

As in Siena, a subscription is forwarded only toward advertisements that overlap it, and an
advertisement is not forwarded on a link where one that covers it already was.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from contrada.covering.algebra.normal_form import NormalForm
from contrada.covering.algebra.normalization import with_implied
from contrada.covering.filter import EVERYTHING, Filter
from contrada.covering.language.conversion import plain
from contrada.covering.reserved import IMPLICIT


class Advertisement:
    """Events that match `filter` and, if `attributes` is given, carry no others. Immutable."""

    __slots__ = ("_attributes", "_filter", "_form", "_hash")

    def __init__(self, filter: Filter, attributes: frozenset[str] | None = None) -> None:
        self._filter = filter
        self._attributes = None if attributes is None else frozenset(attributes)
        self._hash = hash((filter, self._attributes))
        self._form: NormalForm | None = None

    @property
    def filter(self) -> Filter:
        return self._filter

    @property
    def attributes(self) -> frozenset[str] | None:
        return self._attributes

    def admits(self, event: Mapping[str, Any]) -> bool:
        listed = self._attributes
        if listed is not None and not listed.issuperset(event):
            for name, value in event.items():
                if name not in listed and name not in IMPLICIT and plain(value, name) is not None:
                    return False
        return self._filter.matches(event)

    def covers(self, other: Advertisement) -> bool:
        """True only if this admits every event that `other` does."""
        return self._normal_form().covers(other._normal_form())

    def overlaps(self, other: Filter | Advertisement) -> bool:
        """False only if `other` takes none of the events that this admits."""
        return self._normal_form().overlaps(other._normal_form())

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Advertisement):
            return NotImplemented
        return self._filter == other._filter and self._attributes == other._attributes

    def __hash__(self) -> int:
        return self._hash

    def __repr__(self) -> str:
        listed = "" if self._attributes is None else f", {sorted(self._attributes)}"
        return f"Advertisement({self._filter!r}{listed})"

    def __reduce__(self) -> tuple[type[Advertisement], tuple[Filter, frozenset[str] | None]]:
        return Advertisement, (self._filter, self._attributes)

    def _length(self) -> int:
        return self._filter._length()

    def _normal_form(self) -> NormalForm:
        if self._form is None:
            listed = None if self._attributes is None else self._attributes | IMPLICIT
            parts = (with_implied(part, listed) for part in self._filter._normal_form().parts)
            self._form = NormalForm(part for part in parts if part is not None)
        return self._form


ANYTHING = Advertisement(EVERYTHING)
