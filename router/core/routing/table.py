"""The routing table: which subscriptions and advertisements must be known over which link.

- An advertisement goes out on every interface but the one that it came from.
- A subscription goes out on another interface while an advertisement from there overlaps it. That
  advertisement *attracts* it.
- A strategy with no advertisements treats an interface as if anything had been advertised there.

Nothing is sent from here, and nothing here knows of covering: see `interface.py`. A change that may
touch any number of subscriptions is a background job, so that events flow between its steps.
"""

from collections.abc import Generator, Iterable

from contrada.covering.advertisement import ANYTHING, Advertisement
from contrada.covering.filter import Filter
from contrada.covering.query import NO_EVENTS, needs_of
from contrada.covering.tables.filter_index import FilterIndex
from contrada.covering.tags import tag_of
from contrada.router.core.routing.held_filters import HeldFilters
from contrada.router.core.routing.interface import Interface, Multiset
from contrada.router.core.scheduler import Work

_INDEXED_AT_ONCE = 50
_LISTED_PER_UNIT = 32


def cost_of(filter: Filter) -> int:
    """What handling it takes of a background job's slice."""
    return 1 + filter._length() // 128


class Table:
    """Throughout, a `source` of None means this broker's own clients."""

    def __init__(self) -> None:
        self.interfaces: list[Interface] = []
        self.subscriptions = HeldFilters()
        self.advertisements: Multiset[Advertisement] = Multiset()
        self.journals: list[list[tuple[Filter, bool]]] = []
        """Each distinct subscription is noted in these as it comes (True) and goes (False)."""
        self._index: FilterIndex[Filter] | None = None
        """Over the distinct subscriptions, from the first time that it is needed."""

    # Subscriptions

    def add_subscription(self, filter: Filter, source: Interface | None) -> None:
        """Send matching events to `source`, and pass the subscription on toward publishers."""
        if self.subscriptions.add(filter):
            if self._index is not None:
                self._index.add(filter)
            for journal in self.journals:
                journal.append((filter, True))
        for each in self.interfaces:
            if each is not source and (filter in each.attracted_by or _find_overlap(each, filter)):
                each.subscriptions_out.add(filter, source.link if source else None)
        if source and source.subscriptions_in.counts.add(filter):
            if (needs := needs_of(filter)) != NO_EVENTS:
                source.wanted.add(filter, filter)
            if needs and needs != NO_EVENTS:
                source.needs[filter] = needs
            if tag := tag_of(filter):
                source.tags[filter] = tag

    def remove_subscription(self, filter: Filter, source: Interface | None) -> None:
        """Undo one `add_subscription`."""
        is_last = source and source.subscriptions_in.counts.discard(filter)
        if source and is_last and needs_of(filter) != NO_EVENTS:
            source.wanted.remove(filter, filter)
            source.needs.pop(filter, None)
            source.tags.pop(filter, None)
        if self.subscriptions.discard(filter):
            if self._index is not None:
                self._index.remove(filter)
            for journal in self.journals:
                journal.append((filter, False))
        for each in self.interfaces:
            if each is not source and filter in each.attracted_by:
                each.subscriptions_out.remove(filter)
                if not self._holders(filter, each):
                    del each.attracts[each.attracted_by.pop(filter)][filter]

    def subscriptions_near(
        self, advertisement: Advertisement
    ) -> Generator[int, None, Iterable[Filter]]:
        """A job's part, which returns all that overlap it, among others."""
        if advertisement._normal_form().is_everything():
            return self.subscriptions
        if self._index is None:
            self._index = FilterIndex()
            for count, filter in enumerate(self.subscriptions):
                self._index.add(filter)
                yield count % _LISTED_PER_UNIT == 0
        while not self._index.prepare(_INDEXED_AT_ONCE):
            yield _INDEXED_AT_ONCE
        return self._index.near(advertisement)

    # Advertisements

    def add_advertisement(self, advertisement: Advertisement, source: Interface | None) -> Work:
        """Pass it on, and send the subscriptions that it overlaps back to `source`."""
        self.advertisements.add(advertisement)
        for each in self.interfaces:
            if each is not source and each.takes_advertisements:
                each.advertisements_out.add(advertisement)
        if source and source.advertisements_in.counts.add(advertisement):
            yield from self._attract(source, advertisement)

    def remove_advertisement(self, advertisement: Advertisement, source: Interface | None) -> Work:
        """Withdraw it, and retract the subscriptions that nothing else from `source` overlaps."""
        self._withdraw(advertisement, source)
        if source and source.advertisements_in.counts.discard(advertisement):
            yield from self._release(source, advertisement)

    def _withdraw(self, advertisement: Advertisement, source: Interface | None) -> None:
        self.advertisements.discard(advertisement)
        for each in self.interfaces:
            if each is not source and each.takes_advertisements:
                each.advertisements_out.remove(advertisement)

    def _attract(self, interface: Interface, advertisement: Advertisement) -> Work:
        interface.advertised.add(advertisement)
        attracted = interface.attracts[advertisement] = {}
        for filter in (yield from self.subscriptions_near(advertisement)):
            holders = 0 if filter in interface.attracted_by else self._holders(filter, interface)
            if holders and advertisement.overlaps(filter):
                interface.attracted_by[filter] = advertisement
                attracted[filter] = None
                for _ in range(holders):
                    interface.subscriptions_out.add(filter)
            yield cost_of(filter)

    def _release(self, interface: Interface, advertisement: Advertisement) -> Work:
        interface.advertised.remove(advertisement)
        for filter in interface.attracts.pop(advertisement):
            del interface.attracted_by[filter]
            if not _find_overlap(interface, filter):
                for _ in range(self._holders(filter, interface)):
                    interface.subscriptions_out.remove(filter)
            yield cost_of(filter)

    def _holders(self, filter: Filter, interface: Interface) -> int:
        """How many hold this subscription on our side of the link."""
        return self.subscriptions.count(filter) - interface.subscriptions_in.counts.get(filter, 0)

    # Links

    def add_interface(self, interface: Interface) -> Work:
        """A link has joined the tree, and must learn all that is on our side."""
        self.interfaces.append(interface)
        if interface.takes_all_subscriptions:
            yield from self._attract(interface, ANYTHING)
        if interface.takes_advertisements:
            for advertisement, total in self.advertisements.items():
                for _ in range(total):
                    interface.advertisements_out.add(advertisement)
                    yield 1

    def remove_interface(self, interface: Interface) -> Work:
        """A link has left the tree, and all that came over it goes.

        Its tables are emptied piece by piece, as freeing them whole would be a long pause.
        """
        self.interfaces.remove(interface)
        interface.attracts.clear()
        while interface.attracted_by:
            filter = interface.attracted_by.popitem()[0]
            for _ in range(self._holders(filter, interface)):
                interface.subscriptions_out.remove(filter)
            yield 1
        for advertisement in interface.advertisements_in.by_number.values():
            self._withdraw(advertisement, interface)
            yield 1
        while interface.subscriptions_in.by_number:
            filter = interface.subscriptions_in.by_number.popitem()[1]
            self.remove_subscription(filter, interface)
            yield cost_of(filter)


def _find_overlap(interface: Interface, filter: Filter) -> bool:
    """Whether an advertisement from there attracts this subscription. If so, note which."""
    for advertisement in interface.advertised.near(filter) if interface.attracts else ():
        if advertisement.overlaps(filter):
            interface.attracted_by[filter] = advertisement
            interface.attracts[advertisement][filter] = None
            return True
    return False
