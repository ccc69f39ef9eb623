"""Finds which members of a set cover, are covered by, or overlap a given filter or advertisement.

A box tree narrows each search, and what it finds is then checked exactly. Two kinds of member would
defeat the tree, and so are filed twice:

- A member with alternatives, such as `to IN ('all', 'ann')`, may share one of them with every other
  member. But it is covered only if all of them are. So the search for what is covered looks only
  at its rarest alternative, its *representative*.
- A negated list, such as `to NOT IN ('all', 'ann')`, is the mirror image: it covers only what
  leaves out all of its values. So it is its own representative. For the search for what covers, it
  is filed *relaxed*, as if it left out only the rarest value.
"""

from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import chain
from typing import Any, Generic, TypeVar

from contrada.covering.advertisement import Advertisement
from contrada.covering.algebra import box_search, value_set
from contrada.covering.algebra.box_tree import Bucket, split_scattered, with_capped_lists
from contrada.covering.algebra.conjunction import Conjunction, Dimension
from contrada.covering.algebra.projections import with_projections
from contrada.covering.algebra.value_set import ANY_VALUE, Unlisted, ValueSet
from contrada.covering.filter import Filter

T = TypeVar("T", Filter, Advertisement)

# From each end of a list of alternatives.
_SAMPLED = 3
# In characters of filters.
_LONG = 256
MAX_EFFORT = 1_000_000
_EFFORT_PER_CHARACTER = 16


class _Effort:
    """What a search may spend on comparing one long filter with others, to no avail.

    No index finds the subsets of a long list quickly in every case. To give up is safe: a filter
    then crosses a link that it could have been spared.
    """

    __slots__ = ("_left", "_length")

    def __init__(self, query: Filter | Advertisement, least: int) -> None:
        self._length = query._length()
        self._left = min(MAX_EFFORT, least + _EFFORT_PER_CHARACTER * self._length)

    def is_spent_on(self, member: Filter | Advertisement, shares: int = 1) -> bool:
        if self._length > _LONG and (length := member._length()) > _LONG:
            self._left -= min(self._length // shares, length)
        return self._left < 0


class FilterIndex(Generic[T]):
    """Members are indexed by the first query that needs it, so adding costs next to nothing.

    Among many long members, a search for covering may miss some.
    Queries are lazy: finish or drop one before changing the set.
    """

    def __init__(self, bucket: type[Bucket] = Bucket, least_effort: int = 100_000) -> None:
        self._bucket = bucket
        self._least_effort = least_effort
        self.compared = 0
        """How many members the searches for covering have looked at."""
        # Each member's boxes, once it is filed. Of several, the last is the representative.
        self._members: dict[T, tuple[Conjunction, ...] | None] = {}
        self._pending: dict[T, None] = {}
        self._unsatisfiable: dict[T, None] = {}
        self._simple, self._compound, self._representatives = bucket(), bucket(), bucket()
        # How many representatives have each set of values.
        self._represented: Counter[int] = Counter()
        # How many negated lists leave out each value.
        self._left_out: Counter[Any] = Counter()
        # The simple boxes and the representatives, by what they name. Those that list attributes
        # are under None too, as they speak of all the others.
        self._naming: dict[Dimension | None, dict[Conjunction, T]] = {}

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
        boxes = self._members.pop(member)
        if len(self._members) == self._bucket.few:
            self._members = _compacted(self._members)
        if boxes is None:
            del self._pending[member]
        elif not boxes:
            del self._unsatisfiable[member]
        else:
            self._unfile(member, boxes)

    def covering(self, query: T) -> Iterator[T]:
        """Yield the members that cover the query."""
        form = query._normal_form()
        candidates: Iterable[T] = self._members
        if form.parts and self._use_tree():
            # Whatever covers the query is around each sample, so the shortest search will do.
            searches = list(map(self._around, _sample_all(form.parts)))
            candidates = searches[0] if len(searches) == 1 else _until_one_ends(searches)
        seen = set()
        effort = _Effort(query, self._least_effort)
        for member in candidates:
            self.compared += 1
            if id(member) in seen:
                continue
            seen.add(id(member))
            if member._normal_form().covers(form):
                yield member
            elif effort.is_spent_on(member):
                return

    def covered_by(self, query: T) -> Iterator[T]:
        """Yield the members that the query covers."""
        form = query._normal_form()
        effort = _Effort(query, self._least_effort)
        if form.is_everything() or not self._use_tree():
            for member in self._members:
                if member is query or form.covers(member._normal_form()):
                    yield member
                elif effort.is_spent_on(member):
                    return
            return
        yield from self._unsatisfiable
        seen = set()
        for part in form.parts:
            missed = set()
            for group in self._inside(part):
                self.compared += len(group)
                for box, member in group.items():
                    if id(member) in seen or box in missed:
                        continue
                    if member is query or part.covers(box):
                        seen.add(id(member))
                        if member is query or form.covers(member._normal_form()):
                            yield member
                            continue
                    missed.add(box)
                    # Of many alternatives, each makes a search of its own.
                    if effort.is_spent_on(member, len(form.parts)):
                        return

    def overlapping(self, query: Filter | Advertisement) -> Iterator[T]:
        form = query._normal_form()
        for member in self.near(query):
            if form.overlaps(member._normal_form()):
                yield member

    def near(self, query: Filter | Advertisement) -> Iterator[T]:
        """All that overlap the query, among others. Each comes once."""
        form = query._normal_form()
        if form.is_everything() or not self._use_tree():
            return iter(self._members)
        return _once(
            member
            for part in form.parts
            for tree in (self._simple, self._compound)
            for group in box_search.touching(tree, part)
            for member in group.values()
        )

    def prepare(self, budget: int) -> bool:
        """Index up to `budget` members ahead of a query. True when none is left."""
        if len(self._members) <= self._bucket.few:
            return True
        for _ in range(min(budget, len(self._pending))):
            self._file(self._pending.popitem()[0])
        return not self._pending

    def _around(self, part: Conjunction) -> Iterator[T]:
        for tree in (self._simple, self._compound):
            if tree.partitions or tree.entries:
                for group in box_search.around(tree, part):
                    yield from group.values()

    def _inside(self, part: Conjunction) -> Iterable[dict[Conjunction, T]]:
        # A tree cannot look for an attribute that it has had no reason to partition on.
        names = box_search.required_paths(part)
        if len(names) < len(part.sets) and None not in self._naming:
            names += (
                name
                for name, values in part.sets.items()
                if isinstance(name, str) and not values.covers(ANY_VALUE)
            )
        for name in names:
            if len(naming := self._naming.get(name, {})) <= 2 * self._bucket.few:
                return [naming]
        found = box_search.inside(self._simple, part)
        return (
            chain(found, box_search.inside(self._representatives, part))
            if self._represented
            else found
        )

    def _use_tree(self) -> bool:
        """Bring the trees up to date, unless there are so few members that a scan is quicker."""
        if len(self._members) <= self._bucket.few:
            return False
        while self._pending:
            self._file(self._pending.popitem()[0])
        return True

    def _file(self, member: T) -> None:
        boxes = member._normal_form().parts
        if len(boxes) == 1 and boxes[0].is_plain():
            self._simple.add(boxes[0], member)
        elif boxes:
            boxes = self._file_parts(member, split_scattered(boxes, len(self), self._bucket))
        else:
            self._unsatisfiable[member] = None
        self._members[member] = boxes
        for name in _names(boxes[-1]) if boxes else ():
            self._naming.setdefault(name, {})[boxes[-1]] = member

    def _file_parts(self, member: T, parts: tuple[Conjunction, ...]) -> tuple[Conjunction, ...]:
        left_out = _all_left_out(member, self._bucket)
        if left_out:
            self._left_out.update(left_out)
        boxes = tuple(map(with_projections, map(self._relaxed, parts) if left_out else parts))
        samples = _sample_all(parts)
        if len(samples) == 1 and not left_out:
            self._simple.add(boxes[0], member)
        else:
            for box in boxes:
                self._compound.add(box, member)
            representative = min(
                map(with_projections, samples), key=lambda box: self._represented[_key(box)]
            )
            self._representatives.add(representative, member)
            self._represented[_key(representative)] += 1
            boxes += (representative,)
        return boxes

    def _relaxed(self, box: Conjunction) -> Conjunction:
        sets = dict(box.sets)
        for dimension, values in box.sets.items():
            if listed := _left_out(values):
                rarest = min(listed, key=self._left_out.__getitem__)
                others = value_set.one_of(value for value in listed if value is not rarest)
                sets[dimension] = value_set.union([values, others])
        return Conjunction(sets, box.residuals, box.attributes)

    def _unfile(self, member: T, boxes: tuple[Conjunction, ...]) -> None:
        *whole, last = boxes
        for box in whole:
            self._compound.remove(box)
        (self._representatives if whole else self._simple).remove(last)
        if whole:
            _discount(self._represented, [_key(last)])
            _discount(self._left_out, _all_left_out(member, self._bucket))
        for name in _names(last):
            naming = self._naming[name]
            del naming[last]
            if not naming:
                del self._naming[name]
            elif len(naming) == 2 * self._bucket.few:
                self._naming[name] = _compacted(naming)


def _sample_all(parts: tuple[Conjunction, ...]) -> list[Conjunction]:
    """Some alternatives within these, of which one is likely to be rare."""
    if len(parts) == 1:
        return _samples(parts[0])
    return [sample for part in _ends(parts) for sample in _samples(part)]


def _ends(items: tuple[Any, ...]) -> tuple[Any, ...]:
    return items if len(items) <= 2 * _SAMPLED else items[:_SAMPLED] + items[-_SAMPLED:]


def _samples(box: Conjunction) -> list[Conjunction]:
    """The box, or if it has a list, a few that each have just one value of the longest."""
    longest: tuple[Any, ...] = ()
    for dimension, values in box.sets.items():
        if values.points and len(values.points) > len(longest):
            longest, listed = values.points, dimension
    if len(longest) < 2:
        return [box]
    sets = (value_set.one_of(each if type(each) is tuple else [each]) for each in _ends(longest))
    return [Conjunction(box.sets | {listed: each}, box.residuals, box.attributes) for each in sets]


def _all_left_out(member: Filter | Advertisement, bucket: type[Bucket]) -> list[Any]:
    return [
        value
        for part in with_capped_lists(member._normal_form().parts, bucket)
        for values in part.sets.values()
        if values.points is None
        for value in _left_out(values)
    ]


def _left_out(values: ValueSet) -> tuple[Any, ...]:
    """The values of a negated list, if this is one, with two or more."""
    for cuts in (values.strings, values.numbers):
        if len(cuts) > 3 and value_set.is_endless(cuts) and type(values) is not Unlisted:
            return value_set.on_line(cuts[1:]).points or ()
    return ()


def _discount(counts: Counter[Any], keys: Iterable[Any]) -> None:
    for key in keys:
        counts[key] -= 1
        if not counts[key]:
            del counts[key]


def _compacted(entries: dict[Any, Any]) -> dict[Any, Any]:
    """Scanning a dict takes as long as when it was at its largest."""
    return dict(entries.items())


def _key(box: Conjunction) -> int:
    """Boxes that are alike share it. A collision only makes for a worse representative."""
    return hash(tuple((d, v.numbers, v.strings, v.flags) for d, v in box.sets.items()))


def _names(box: Conjunction) -> Iterable[Dimension | None]:
    return box.sets if box.attributes is None else [*box.sets, None]


def _until_one_ends(searches: list[Iterator[T]]) -> Iterator[T]:
    """A step of each in turn, so the one that ends first has yielded all that it had."""
    return chain.from_iterable(zip(*searches, strict=False))


def _once(members: Iterable[T]) -> Iterator[T]:
    seen = set()
    for member in members:
        if (identity := id(member)) not in seen:
            seen.add(identity)
            yield member
