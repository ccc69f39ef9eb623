"""For each advertisement that a client watches, the covering set of the filters that overlap it."""

from contrada.covering.advertisement import Advertisement
from contrada.covering.filter import EVERYTHING, Filter
from contrada.covering.reserved import TO
from contrada.covering.tables.clipping import clip
from contrada.covering.tables.covering_set import CoveringSet
from contrada.covering.tables.filter_index import FilterIndex
from contrada.router.core.routing.table import Table, Work, cost_of

ALL = frozenset({str(EVERYTHING)})
MAX_TOLD = 256
MAX_TOLD_TEXT = 32 * 1024
MAX_TRACKED = 10_000

_UNADDRESSED = Filter(f'"{TO}" IS NULL')
_SLICE = 200


class Demand:
    """Shared by the watchers of equal advertisements."""

    def __init__(self, offer: Advertisement) -> None:
        self.offer = offer
        self.members: set[Filter] = set()
        self.summary: CoveringSet[Filter] = CoveringSet()
        self._texts: frozenset[str] = frozenset()
        self._clipped: frozenset[str] | None = None

    def texts(self, clipped: bool) -> frozenset[str]:
        """With `clipped`, they say nothing of events outside the advertisement."""
        if not clipped or self._texts is ALL:
            return self._texts
        if self._clipped is None:
            parts = (clip(Filter(text), self.offer) for text in self._texts)
            self._clipped = bounded([text for each in parts for text in each])
        return self._clipped

    def sum_up(self, overflows: bool) -> None:
        self.summary.changes()
        texts = [str(f) for f, _ in zip(self.summary.maximal(), range(MAX_TOLD + 1), strict=False)]
        self._texts, self._clipped = ALL if overflows else bounded(texts), None


class Demands:
    """Follows the table, which is told of it only while there is something to follow."""

    def __init__(self, table: Table) -> None:
        self.by_offer: dict[Advertisement, Demand] = {}
        self._table = table
        self._index: FilterIndex[Advertisement] = FilterIndex()
        self._holders: dict[Filter, set[Demand]] = {}
        self._changed: dict[Demand, None] = {}
        self._removals = 0
        self._overflowed: dict[Demand, int] = {}
        """Those with too many filters to track, and after how many removals to count again."""

    def open(self, offer: Advertisement) -> Work:
        if offer not in self.by_offer:
            self.by_offer[offer] = demand = Demand(offer)
            self._table.observer = self
            yield from self._fill(demand)

    def close(self, demand: Demand) -> None:
        if self._overflowed.pop(demand, None) is None:
            self._empty(demand)
        self._changed.pop(demand, None)
        del self.by_offer[demand.offer]
        if not self.by_offer:
            self._table.observer = None

    def add(self, filter: Filter) -> None:
        for offer in list(self._index.overlapping(filter)):
            self._take(self.by_offer[offer], filter)

    def remove(self, filter: Filter) -> None:
        self._removals += 1
        for demand in self._holders.pop(filter, ()):
            demand.members.remove(filter)
            demand.summary.remove(filter)
            self._changed[demand] = None

    def settle(self, changed: list[Demand]) -> Work:
        """Bring all up to date, and list those that may have changed."""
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
        index, offer = self._table.filter_index, demand.offer
        self._index.add(offer)
        self._changed[demand] = None
        while not index.prepare(offer, _SLICE):
            yield _SLICE
        for filter in index.near(offer):
            if offer.overlaps(filter):
                self._take(demand, filter)
            if demand in self._overflowed:
                return
            yield cost_of(filter)

    def _take(self, demand: Demand, filter: Filter) -> None:
        # A mailbox takes only replies, and its name is its owner's secret.
        if TO in str(filter) and not filter.overlaps(_UNADDRESSED):
            return
        self._changed[demand] = None
        if len(demand.members) == MAX_TRACKED:
            self._empty(demand)
            self._overflowed[demand] = self._removals + MAX_TRACKED // 2
            return
        demand.members.add(filter)
        demand.summary.add(filter)
        self._holders.setdefault(filter, set()).add(demand)

    def _empty(self, demand: Demand) -> None:
        self._index.remove(demand.offer)
        for filter in demand.members:
            self._holders[filter].remove(demand)
            if not self._holders[filter]:
                del self._holders[filter]
        demand.members, demand.summary = set(), CoveringSet()


def bounded(texts: list[str]) -> frozenset[str]:
    fits = len(texts) <= MAX_TOLD and sum(map(len, texts)) <= MAX_TOLD_TEXT
    return frozenset(texts) if fits else ALL
