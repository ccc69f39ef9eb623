"""What a broker knows of one link of the tree: what came over it, and what it sent there."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import count
from typing import Generic, TypeVar

from contrada.covering.advertisement import Advertisement
from contrada.covering.filter import Filter
from contrada.covering.matching.match_index import MatchIndex
from contrada.covering.tables.covering_set import CoveringSet
from contrada.covering.tables.filter_index import FilterIndex
from contrada.errors import ProtocolError
from contrada.protocol.frames import Frame, Position
from contrada.router.core.transport.channel import Channel
from contrada.topology.strategy import Strategy, Summary

T = TypeVar("T", Filter, Advertisement)
Item = TypeVar("Item")


def emptying(items: list[Item]) -> Iterator[Item]:
    """Its items, in order. Freeing very many filters at the end would be one long pause."""
    items.reverse()
    while items:
        yield items.pop()


class Multiset(dict[T, int]):
    """How many there are of each, with no entry for none."""

    def add(self, item: T) -> bool:
        """True if it is the first."""
        self[item] = total = self.get(item, 0) + 1
        return total == 1

    def discard(self, item: T) -> bool:
        """True if it was the last."""
        if total := self[item] - 1:
            self[item] = total
        else:
            del self[item]
        return not total


class Received(Generic[T]):
    """The peer's entries, by the numbers that it gave them."""

    def __init__(self) -> None:
        self.by_number: dict[int, T] = {}
        self.counts: Multiset[T] = Multiset()

    def put(self, number: int, item: T) -> None:
        if number in self.by_number:
            raise ProtocolError(f"routing entry {number} already stands")
        self.by_number[number] = item

    def take(self, number: int) -> T:
        if number not in self.by_number:
            raise ProtocolError(f"there is no routing entry {number} to take back")
        return self.by_number.pop(number)


class Sent(Generic[T]):
    """All that the peer must know of, and the fewer entries that stand there for it."""

    def __init__(self, summary: Summary[T]) -> None:
        self.summary: Summary[T] = summary
        self.candidates = 0
        self.standing: dict[int, T] = {}
        self._numbers_of: dict[T, list[int]] = {}
        self.additions = self.removals = 0
        """Since the changes were last taken."""
        self._numbers = count()

    @property
    def changed(self) -> bool:
        return bool(self.additions or self.removals)

    def add(self, item: T) -> None:
        self.summary.add(item)
        self.candidates += 1
        self.additions += 1

    def remove(self, item: T) -> None:
        self.summary.remove(item)
        self.candidates -= 1
        self.removals += 1

    def take_changes(self) -> tuple[Iterator[tuple[int, T]], Iterator[int]]:
        """The entries to add, numbered, and the numbers to take back. Exhaust both."""
        self.additions = self.removals = 0
        added, retracted = self.summary.changes()
        return map(self._number, added), map(self._unnumber, emptying(retracted))

    def _number(self, item: T) -> tuple[int, T]:
        number = next(self._numbers)
        self.standing[number] = item
        self._numbers_of.setdefault(item, []).append(number)
        return number, item

    def _unnumber(self, item: T) -> int:
        numbers = self._numbers_of[item]
        number = numbers.pop()
        if not numbers:
            del self._numbers_of[item]
        del self.standing[number]
        return number


@dataclass(slots=True)
class LinkTotals:
    """Over all the incarnations of a link."""

    events_sent: int = 0
    events_replayed: int = 0
    """Those of the events sent that came from a log."""
    events_spared: int = 0


class TreeLink:
    """Lives from the link's admission to the tree until it leaves. Nothing carries over."""

    def __init__(
        self, peer: str, channel: Channel, totals: LinkTotals, strategy: Strategy, rootward: bool
    ) -> None:
        self.peer = peer
        self.channel = channel
        self.totals = totals
        self.closed = False

        # What the strategy means for this link
        self.takes_all_events = strategy.summary is None or (strategy.hierarchical and rootward)
        takes_filters = strategy.summary is not None and (rootward or not strategy.hierarchical)
        self.takes_offers = strategy.advertisements and not strategy.hierarchical
        self.takes_all_filters = takes_filters and not self.takes_offers

        self.filters_received: Received[Filter] = Received()
        self.offers_received: Received[Advertisement] = Received()
        self.filters_sent: Sent[Filter] = Sent((strategy.summary or CoveringSet)())
        self.offers_sent: Sent[Advertisement] = Sent(CoveringSet())

        self.wanted: MatchIndex[None] = MatchIndex()
        """Selects the events that go over this link."""
        self.offered: FilterIndex[Advertisement] = FilterIndex()
        self.pulled_by: dict[Filter, Advertisement] = {}
        """For each filter due over this link, one advertisement from there that overlaps it."""
        self.pulls: dict[Advertisement, dict[Filter, None]] = {}
        """The same, the other way round."""

        self.round_sent = 0
        self.round_in_force = 0
        self.last_opening_round = 0
        """The rounds up to this one carried all that was due when the link was admitted."""
        self.last_pulling_round = 0
        """Until this one is in force, filters that our publishers' events need may be missing."""
        self.doubted_round = 0
        """The last such round for which those beyond were told to catch up."""
        self.needs_round = True
        """Whether to send a round even if there is nothing to say."""

        self.streams: dict[str, bool] = {}
        """The streams asked for over this link, each with whether it carries their live events."""
        self.marked: dict[str, Position] = {}

    @property
    def ready(self) -> bool:
        return 0 < self.last_opening_round <= self.round_in_force

    def send(self, frame: Frame) -> None:
        """The connection may outlive this incarnation, and must then carry nothing of it."""
        if not self.closed:
            self.channel.send(frame)

    def enqueue(self, frame: Frame) -> None:
        if not self.closed:
            self.channel.enqueue(frame)

    def close(self) -> None:
        self.closed = True
        self.streams.clear()
        self.channel.clear()
