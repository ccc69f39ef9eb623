"""Which targets want which events of a batch.

A target is whatever a filter was added for, such as a subscription. An event is a row of cells.

- Each conjunction of each filter is filed in a box tree, as a rule flattened (`flat_box.py`).
- A row walks down that tree (`walk.py`). At each partition, its value leads to the few buckets that
  may match.
- In a bucket, slabs of bitmaps test the row against all the entries at once (`slabs.py`). Entries
  that are not yet packed into a slab (`packing.py`) are tested one by one.
- Residual predicates are evaluated last, and at most once for each row. Hints narrow them down.
- The result is always what `Filter.matches` would give.
"""

import sys
from collections.abc import Generator, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Generic, TypeAlias, TypeVar

from contrada.covering.algebra.box_tree import split_scattered
from contrada.covering.filter import Filter
from contrada.covering.matching.flat_box import flattened
from contrada.covering.matching.hints import for_matching
from contrada.covering.matching.packing import SlabBucket
from contrada.covering.matching.walk import Search, Targets, walk

K = TypeVar("K", bound=Hashable)
Rows: TypeAlias = Sequence[Sequence[object]]


@dataclass(slots=True)
class Budget:
    """How much work may be done before a pause: a unit for each row, slab, residual and hit.

    Packing costs one for each cut.
    """

    left: int = sys.maxsize


class MatchIndex(Generic[K]):
    """A set of (filter, target) pairs.

    A batch is `names` and rows of as many cells, which hold built-in types only.
    """

    __slots__ = ("_count", "_filters", "_tree", "_unconditional")

    def __init__(self, bucket: type[SlabBucket] = SlabBucket) -> None:
        self._filters: dict[Filter, Targets[K]] = {}
        self._tree = bucket()
        # For each target, how many of its filters match everything.
        self._unconditional: dict[K, int] = {}
        self._count = 0

    def __len__(self) -> int:
        return self._count

    def add(self, filter: Filter, target: K) -> None:
        targets = self._filters.get(filter)
        if targets is None:
            targets = self._filters[filter] = self._file(filter, target)
        elif target in (many := targets.spread()):
            return
        else:
            many[target] = None
        self._count += 1
        if targets.box is None and filter._normal_form().parts:
            self._unconditional[target] = self._unconditional.get(target, 0) + 1

    def remove(self, filter: Filter, target: K) -> None:
        """Raises KeyError if the pair is not there."""
        targets = self._filters[filter]
        many = targets.spread()
        del many[target]
        self._count -= 1
        if targets.box is None and filter._normal_form().parts:
            self._unconditional[target] -= 1
            if not self._unconditional[target]:
                del self._unconditional[target]
        if not many:
            del self._filters[filter]
            for box in () if targets.box is None else (targets.box, *targets.more_boxes):
                self._tree.remove(box)
            targets.box, targets.more_boxes = None, ()

    def match(self, names: tuple[str, ...], rows: Rows) -> dict[K, list[int]]:
        """For each target that wants any, the numbers of its rows, ascending and each once.

        Targets may share a list, so the lists must not be changed.
        """
        if search := self._search(names, rows, any_will_do=False):
            walk(search, rows, 0, sys.maxsize)
        return self._by_target(search, len(rows))

    def select(self, names: tuple[str, ...], rows: Rows) -> list[int]:
        """The numbers of the rows that any target wants."""
        if self._unconditional:
            return list(range(len(rows)))
        if search := self._search(names, rows, any_will_do=True):
            walk(search, rows, 0, sys.maxsize)
        return search.selected if search else []

    def match_within(
        self, budget: Budget, names: tuple[str, ...], rows: Rows
    ) -> Generator[None, None, dict[K, list[int]]]:
        """As `match`, but yields whenever the budget is spent. Change nothing meanwhile."""
        if search := self._search(names, rows, any_will_do=False):
            yield from _in_slices(search, rows, budget)
        return self._by_target(search, len(rows))

    def select_within(
        self, budget: Budget, names: tuple[str, ...], rows: Rows
    ) -> Generator[None, None, list[int]]:
        """Do as `select` does, but yield whenever the budget is spent."""
        if self._unconditional:
            return list(range(len(rows)))
        if search := self._search(names, rows, any_will_do=True):
            yield from _in_slices(search, rows, budget)
        return search.selected if search else []

    def _file(self, filter: Filter, target: K) -> Targets[K]:
        form = filter._normal_form(keep=False)
        boxes = () if form.is_everything() else for_matching(form.parts)
        boxes = split_scattered(boxes, len(self._filters), type(self._tree))
        targets = Targets(target, boxes := tuple(map(flattened, boxes)))
        for box in boxes:
            self._tree.add(box, targets)
        return targets

    def _search(self, names: tuple[str, ...], rows: Rows, any_will_do: bool) -> Search[K] | None:
        tree = self._tree
        is_empty = not (tree.entries or tree.partitions)
        return None if is_empty else Search(tree, names, len(rows), any_will_do)

    def _by_target(self, search: Search[K] | None, rows: int) -> dict[K, list[int]]:
        found = search.found if search else {}
        if search and search.shared:
            _share(search.shared, found)
        if self._unconditional and rows:
            all_rows = list(range(rows))
            for target in self._unconditional:
                found[target] = all_rows
        return found


def _in_slices(search: Search[K], rows: Rows, budget: Budget) -> Iterator[None]:
    done = 0
    while done < len(rows):
        done, budget.left = walk(search, rows, done, budget.left)
        if budget.left < 0:
            yield


def _share(shared: dict[Targets[K], list[int]], found: dict[K, list[int]]) -> None:
    """Give all the targets of a filter the same list, unless they have other rows too."""
    further: dict[K, list[Iterable[int]]] = {}
    for targets, numbers in shared.items():
        for target in targets.many or ():
            if found.setdefault(target, numbers) is not numbers:
                further.setdefault(target, []).append(numbers)
    for target, lists in further.items():
        found[target] = sorted(set(chain(found[target], *lists)))
