"""An OR of conjunctions, and when one covers or overlaps another.

Both answers err only on the safe side. `covers` may miss a covering that takes several conjunctions
together, and `overlaps` may report an overlap that no event shows. Either way a filter crosses a
link that it could have been spared, and no event is lost.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from contrada.covering.algebra import box_search
from contrada.covering.algebra.box_tree import Bucket, with_capped_lists
from contrada.covering.algebra.conjunction import Conjunction

_MAX_SCANNED = 32


class NormalForm:
    """An immutable OR of conjunctions. With no parts it matches nothing."""

    __slots__ = ("_tree", "parts")

    def __init__(self, parts: Iterable[Conjunction]) -> None:
        self.parts = tuple(parts)
        self._tree: Bucket | None = None

    def is_everything(self) -> bool:
        if len(self.parts) != 1:
            return False
        [part] = self.parts
        return not part.sets and not part.residuals and part.attributes is None

    def covers(self, other: NormalForm) -> bool:
        """Whether each part of the other lies within a single part of this one."""
        parts = self.parts
        if len(parts) == 1 == len(other.parts):
            return parts[0].covers(other.parts[0])
        for inner in other.parts:
            groups = (
                [parts] if len(parts) <= _MAX_SCANNED else box_search.around(self._index(), inner)
            )
            if not any(outer.covers(inner) for outer in _once(groups)):
                return False
        return True

    def overlaps(self, other: NormalForm) -> bool:
        parts = self.parts
        if len(parts) < len(other.parts):
            return other.overlaps(self)
        for box in other.parts:
            groups = (
                [parts] if len(parts) <= _MAX_SCANNED else box_search.touching(self._index(), box)
            )
            for part in parts if len(parts) == 1 else _once(groups):
                if part.overlaps(box):
                    return True
        return False

    def _index(self) -> Bucket:
        """Two long OR chains would otherwise be compared pair by pair."""
        if self._tree is None:
            tree = Bucket()
            for part in with_capped_lists(self.parts):
                tree.add(part, None)
            self._tree = tree
        return self._tree


def _once(groups: Iterable[Iterable[Conjunction]]) -> Iterator[Conjunction]:
    """A search finds a list once for each of its values."""
    seen = set()
    for group in groups:
        for box in group:
            if box not in seen:
                seen.add(box)
                yield box
