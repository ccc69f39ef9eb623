"""The routing table: which filters and advertisements are due over which link.

- An advertisement is due on every link but the one it came over.
- A filter is due on another link while an advertisement from there may overlap it.
- A strategy with no advertisements treats a link as if anything had been advertised from there.

Each link's `Sent` boils what is due down to what must be sent. A change that may touch any number
of filters is a `Work`, so that events and heartbeats flow between its steps.
"""

from collections.abc import Iterator
from typing import Protocol

from contrada.covering.advertisement import ANYTHING, Advertisement
from contrada.covering.filter import Filter
from contrada.covering.tables.filter_index import FilterIndex
from contrada.router.core.routing.link import Multiset, TreeLink

Work = Iterator[int]
"""Does a job piece by piece, and yields the cost of each, in short filters handled."""

_INDEXED_AT_ONCE = 50


def cost_of(filter: Filter) -> int:
    return 1 + len(str(filter)) // 128


class Observer(Protocol):
    """Hears of each distinct filter that comes or goes."""

    def add(self, filter: Filter) -> None: ...
    def remove(self, filter: Filter) -> None: ...


class Table:
    """Throughout, a `source` of None means this broker's own clients."""

    def __init__(self) -> None:
        self.links: list[TreeLink] = []
        self.filters: Multiset[Filter] = Multiset()
        self.offers: Multiset[Advertisement] = Multiset()
        self.filter_index: FilterIndex[Filter] = FilterIndex()
        self.observer: Observer | None = None

    def add_link(self, link: TreeLink) -> Work:
        self.links.append(link)
        if link.takes_all_filters:
            yield from self._pull(link, ANYTHING)
        if link.takes_offers:
            for offer, total in self.offers.items():
                for _ in range(total):
                    link.offers_sent.add(offer)
                    yield 1

    def remove_link(self, link: TreeLink) -> Work:
        """Its tables are emptied piece by piece, as freeing them whole would be a long pause."""
        self.links.remove(link)
        link.pulls.clear()
        while link.pulled_by:
            filter = link.pulled_by.popitem()[0]
            for _ in range(self._wanted_here(filter, link)):
                link.filters_sent.remove(filter)
            yield 1
        for offer in link.offers_received.by_number.values():
            self._uncount_offer(offer, link)
            yield 1
        while link.filters_received.by_number:
            filter = link.filters_received.by_number.popitem()[1]
            self.remove_filter(filter, link)
            yield cost_of(filter)

    def add_filter(self, filter: Filter, source: TreeLink | None) -> None:
        if self.filters.add(filter):
            self.filter_index.add(filter)
            if self.observer:
                self.observer.add(filter)
        if source and source.filters_received.counts.add(filter):
            source.wanted.add(filter, None)
        for link in self.links:
            if link is not source and (filter in link.pulled_by or _find_puller(link, filter)):
                link.filters_sent.add(filter)

    def remove_filter(self, filter: Filter, source: TreeLink | None) -> None:
        if source and source.filters_received.counts.discard(filter):
            source.wanted.remove(filter, None)
        self._uncount_filter(filter, source)

    def add_offer(self, offer: Advertisement, source: TreeLink | None) -> Work:
        self.offers.add(offer)
        for link in self.links:
            if link is not source and link.takes_offers:
                link.offers_sent.add(offer)
        if source and source.offers_received.counts.add(offer):
            yield from self._pull(source, offer)

    def remove_offer(self, offer: Advertisement, source: TreeLink | None) -> Work:
        self._uncount_offer(offer, source)
        if source and source.offers_received.counts.discard(offer):
            yield from self._release(source, offer)

    def _uncount_offer(self, offer: Advertisement, source: TreeLink | None) -> None:
        self.offers.discard(offer)
        for link in self.links:
            if link is not source and link.takes_offers:
                link.offers_sent.remove(offer)

    def _uncount_filter(self, filter: Filter, source: TreeLink | None) -> None:
        if self.filters.discard(filter):
            self.filter_index.remove(filter)
            if self.observer:
                self.observer.remove(filter)
        for link in self.links:
            if link is not source and filter in link.pulled_by:
                link.filters_sent.remove(filter)
                if not self._wanted_here(filter, link):
                    del link.pulls[link.pulled_by.pop(filter)][filter]

    def _pull(self, link: TreeLink, offer: Advertisement) -> Work:
        link.offered.add(offer)
        pulled = link.pulls[offer] = {}
        while not self.filter_index.prepare(offer, _INDEXED_AT_ONCE):
            yield _INDEXED_AT_ONCE
        for filter in self.filter_index.near(offer):
            times = 0 if filter in link.pulled_by else self._wanted_here(filter, link)
            if times and offer.overlaps(filter):
                link.pulled_by[filter] = offer
                pulled[filter] = None
                for _ in range(times):
                    link.filters_sent.add(filter)
            yield cost_of(filter)

    def _release(self, link: TreeLink, offer: Advertisement) -> Work:
        link.offered.remove(offer)
        for filter in link.pulls.pop(offer):
            del link.pulled_by[filter]
            if not _find_puller(link, filter):
                for _ in range(self._wanted_here(filter, link)):
                    link.filters_sent.remove(filter)
            yield cost_of(filter)

    def _wanted_here(self, filter: Filter, link: TreeLink) -> int:
        """How many hold this filter on our side of the link."""
        return self.filters.get(filter, 0) - link.filters_received.counts.get(filter, 0)


def _find_puller(link: TreeLink, filter: Filter) -> bool:
    if link.pulls:
        for offer in link.offered.overlapping(filter):
            link.pulled_by[filter] = offer
            link.pulls[offer][filter] = None
            return True
    return False
