"""A set of filters or offers that finds which of them cover, are covered by, or overlap another."""

from collections.abc import Iterable, Iterator
from typing import Generic, TypeVar

from contrada.covering import box_search
from contrada.covering.advertisement import Offer
from contrada.covering.box_tree import BUCKET_SIZE, Bucket, pieces
from contrada.covering.conjunction import Conjunction, Dimension
from contrada.covering.filter import Filter

T = TypeVar("T", Filter, Offer)

_RARE = 16


class FilterIndex(Generic[T]):
    """Members are indexed by the first query that needs it, so adding costs next to nothing.

    Queries are lazy: finish or drop one before changing the set.
    """

    __slots__ = ("_filed", "_members", "_naming", "_pending", "_tree", "_unsatisfiable")

    def __init__(self) -> None:
        self._members: dict[T, None] = {}
        self._pending: dict[T, None] = {}
        self._filed: dict[T, tuple[Conjunction, ...]] = {}
        self._unsatisfiable: dict[T, None] = {}
        self._naming: dict[Dimension, dict[Conjunction, T]] = {}
        self._tree = Bucket()

    def __len__(self) -> int:
        return len(self._members)

    def __contains__(self, member: object) -> bool:
        return member in self._members

    def __iter__(self) -> Iterator[T]:
        return iter(self._members)

    def add(self, member: T) -> None:
        if member not in self._members:
            self._members[member] = self._pending[member] = None

    def remove(self, member: T) -> None:
        """Raises KeyError if it is not a member."""
        del self._members[member]
        boxes = self._filed.pop(member, None)
        if boxes is None:
            del self._pending[member]
        elif not boxes:
            del self._unsatisfiable[member]
        for box in boxes or ():
            self._tree.remove(box)
            for dimension in box.sets:
                naming = self._naming[dimension]
                del naming[box]
                if not naming:
                    del self._naming[dimension]

    def covering(self, query: T) -> Iterator[T]:
        form = query._normal_form()
        candidates: Iterable[T] = self._members
        if form.parts and self._use_tree():
            first = box_search.marked(form.parts[0])
            groups = box_search.around(self._tree, first)
            candidates = _once(member for group in groups for member in group.values())
        for member in candidates:
            if member._normal_form().covers(form):
                yield member

    def covered_by(self, query: T) -> Iterator[T]:
        form = query._normal_form()
        candidates: Iterable[T] = self._members
        if not form.is_everything() and self._use_tree():
            yield from self._unsatisfiable
            candidates = _once(
                member
                for part in form.parts
                for group in self._inside(box_search.marked(part))
                for box, member in group.items()
                if part.covers(box)
            )
        for member in candidates:
            if form.covers(member._normal_form()):
                yield member

    def overlapping(self, query: Filter | Offer) -> Iterator[T]:
        form = query._normal_form()
        if form.is_everything():
            return (member for member in self._members if member._normal_form().parts)
        if not self._use_tree():
            return (member for member in self._members if form.overlaps(member._normal_form()))
        candidates = _once(
            member
            for part in form.parts
            for group in box_search.touching(self._tree, part)
            for member in group.values()
        )
        return (member for member in candidates if form.overlaps(member._normal_form()))

    def prepare(self, query: Filter | Offer, budget: int) -> bool:
        """Index up to `budget` members ahead of `overlapping(query)`. True when none is left."""
        if len(self._members) <= BUCKET_SIZE or query._normal_form().is_everything():
            return True
        self._file(min(budget, len(self._pending)))
        return not self._pending

    def _inside(self, part: Conjunction) -> Iterable[dict[Conjunction, T]]:
        # The tree cannot look for an attribute that it has had no reason to partition on.
        for dimension in box_search.required_paths(part):
            naming = self._naming.get(dimension, {})
            if len(naming) <= _RARE:
                return [naming]
        return box_search.inside(self._tree, part)

    def _use_tree(self) -> bool:
        """Bring the tree up to date, unless there are so few members that a scan is quicker."""
        if len(self._members) <= BUCKET_SIZE:
            return False
        if self._pending:
            self._file(len(self._pending))
        return True

    def _file(self, count: int) -> None:
        for _ in range(count):
            member = self._pending.popitem()[0]
            parts = member._normal_form().parts
            if any(part.leftovers for part in parts):
                parts = tuple(map(box_search.marked, parts))
            boxes = self._filed[member] = pieces(parts, len(self._members))
            if not boxes:
                self._unsatisfiable[member] = None
            for box in boxes:
                self._tree.add(box, member)
                for dimension in box.sets:
                    self._naming.setdefault(dimension, {})[box] = member


def _once(members: Iterable[T]) -> Iterator[T]:
    seen = set()
    for member in members:
        if (identity := id(member)) not in seen:
            seen.add(identity)
            yield member
