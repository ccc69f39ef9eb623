"""For each advertisement that a client watches, the covering set of the filters that overlap it."""

from contrada.covering.advertisement import Advertisement
from contrada.covering.filter import EVERYTHING, Filter
from contrada.covering.query import without_needs
from contrada.covering.reserved import TO
from contrada.covering.tables.clipping import clip
from contrada.covering.tables.covering_set import CoveringSet
from contrada.covering.tables.filter_index import FilterIndex
from contrada.protocol.limits import MAX_TOLD, MAX_TOLD_TEXT
from contrada.router.core.routing.interface import emptying
from contrada.router.core.routing.table import Table, cost_of
from contrada.router.core.scheduler import Work

ALL = frozenset({str(EVERYTHING)})

_UNADDRESSED = Filter(f'"{TO}" IS NULL')
_SLICE = 200


class Demand:
    """Shared by the watchers of equal advertisements."""

    def __init__(self, advertisement: Advertisement) -> None:
        self.advertisement = advertisement
        self.members: set[Filter] = set()
        self.summary: CoveringSet[Filter] = CoveringSet()
        self._texts: frozenset[str] = frozenset()
        self._clipped: frozenset[str] | None = None

    def texts(self, clipped: bool) -> frozenset[str]:
        """The filters to tell. Clipped, they say nothing of events outside the advertisement."""
        if not clipped or self._texts is ALL:
            return self._texts
        if self._clipped is None:
            parts = (clip(Filter(text), self.advertisement) for text in self._texts)
            self._clipped = bounded([text for each in parts for text in each])
        return self._clipped

    def sum_up(self, overflows: bool) -> None:
        """Work out the texts anew."""
        self.summary.changes()
        texts = [str(f) for f, _ in zip(self.summary.maximal(), range(MAX_TOLD + 1), strict=False)]
        self._texts, self._clipped = ALL if overflows else bounded(texts), None


class Demands:
    """Follows the table through a journal, which is kept only while there is some demand."""

    def __init__(self, table: Table, max_tracked: int) -> None:
        self.by_advertisement: dict[Advertisement, Demand] = {}
        self._table = table
        self._max_tracked = max_tracked
        self._journal: list[tuple[Filter, bool]] = []
        self._index: FilterIndex[Advertisement] = FilterIndex()
        self._holders: dict[Filter, set[Demand]] = {}
        self._changed: dict[Demand, None] = {}
        self._removals = 0
        self._overflowed: dict[Demand, int] = {}
        """Those with too many filters to track, and after how many removals to count again."""

    def open(self, advertisement: Advertisement) -> Work:
        """Begin to follow an advertisement, unless an equal one is followed."""
        if advertisement not in self.by_advertisement:
            if not self.by_advertisement:
                self._table.journals.append(self._journal)
            yield from self._read_journal()
            self.by_advertisement[advertisement] = demand = Demand(advertisement)
            yield from self._fill(demand)

    def close(self, demand: Demand) -> None:
        """Nobody watches it any more."""
        if self._overflowed.pop(demand, None) is None:
            self._empty(demand)
        self._changed.pop(demand, None)
        del self.by_advertisement[demand.advertisement]
        if not self.by_advertisement:
            self._table.journals[:] = [j for j in self._table.journals if j is not self._journal]
            self._journal.clear()

    def _read_journal(self) -> Work:
        for filter, is_added in emptying(self._journal):
            if is_added:
                for advertisement in list(self._index.overlapping(filter)):
                    self._take(self.by_advertisement[advertisement], filter)
            else:
                self._remove(filter)
            yield cost_of(filter)

    def _remove(self, filter: Filter) -> None:
        self._removals += 1
        for demand in self._holders.pop(filter, ()):
            demand.members.remove(filter)
            demand.summary.remove(without_needs(filter))
            self._changed[demand] = None

    def settle(self, changed: list[Demand]) -> Work:
        """Bring all up to date, and list those that may have changed."""
        yield from self._read_journal()
        for demand in [d for d, due in self._overflowed.items() if due <= self._removals]:
            del self._overflowed[demand]
            yield from self._fill(demand)
        changed += self._changed
        self._changed.clear()
        for demand in changed:
            while not demand.summary.settle(_SLICE):
                yield _SLICE
            demand.sum_up(demand in self._overflowed)
            yield 1 + min(len(demand.members), MAX_TOLD) // 16

    def _fill(self, demand: Demand) -> Work:
        advertisement = demand.advertisement
        self._index.add(advertisement)
        self._changed[demand] = None
        for filter in (yield from self._table.subscriptions_near(advertisement)):
            if advertisement.overlaps(filter):
                self._take(demand, filter)
            if demand in self._overflowed:
                return
            yield cost_of(filter)

    def _take(self, demand: Demand, filter: Filter) -> None:
        # A mailbox takes only replies, and its name is its owner's secret.
        if TO in str(filter) and not filter.overlaps(_UNADDRESSED):
            return
        self._changed[demand] = None
        if len(demand.members) == self._max_tracked:
            self._empty(demand)
            self._overflowed[demand] = self._removals + self._max_tracked // 2
            return
        demand.members.add(filter)
        demand.summary.add(without_needs(filter))
        self._holders.setdefault(filter, set()).add(demand)

    def _empty(self, demand: Demand) -> None:
        self._index.remove(demand.advertisement)
        for filter in demand.members:
            self._holders[filter].remove(demand)
            if not self._holders[filter]:
                del self._holders[filter]
        demand.members, demand.summary = set(), CoveringSet()


def bounded(texts: list[str]) -> frozenset[str]:
    """These filters, or TRUE if they are too many to tell."""
    fits = len(texts) <= MAX_TOLD and sum(map(len, texts)) <= MAX_TOLD_TEXT
    return frozenset(texts) if fits else ALL
