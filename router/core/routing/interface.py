"""What a broker knows of one link of the tree: what came over it, and what it forwarded there.

Covering happens here. Everything that the neighbour must know of goes into an `Outgoing`, whose
summary keeps only the entries that no other one covers. Those are forwarded. The rest are
remembered, so that when a forwarded entry is removed, the widest of those that it covered are
*uncovered*, and forwarded in its place.

The summary is the strategy's choice. By default it is `covering/tables/covering_set.py`.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import count
from typing import Generic, TypeVar

from contrada.covering.advertisement import Advertisement
from contrada.covering.filter import Filter
from contrada.covering.language.selection import Selection
from contrada.covering.matching.match_index import MatchIndex
from contrada.covering.tables.covering_set import CoveringSet
from contrada.covering.tables.filter_index import FilterIndex
from contrada.errors import ProtocolError
from contrada.router.core.overlay.link import TreeLink
from contrada.topology.strategy import Strategy, Summary

T = TypeVar("T", Filter, Advertisement)
Item = TypeVar("Item")


@dataclass(eq=False, slots=True)
class Rounds:
    """Each `Routes` frame is a numbered round, which `InForce` acknowledges."""

    sent: int = 0
    in_force: int = 0


class Interface:
    """It starts empty with each incarnation of its link."""

    def __init__(self, link: TreeLink, strategy: Strategy) -> None:
        self.link = link

        # What the strategy means for this link
        upward = strategy.hierarchical and link.rootward
        self.takes_all_events = strategy.summary is None or upward
        self.takes_advertisements = strategy.advertisements and not strategy.hierarchical
        takes_subscriptions = strategy.summary is not None and (upward or not strategy.hierarchical)
        self.takes_all_subscriptions = takes_subscriptions and not self.takes_advertisements

        self.subscriptions_in: Incoming[Filter] = Incoming()
        self.subscriptions_out: Outgoing[Filter] = Outgoing((strategy.summary or CoveringSet)())
        self.advertisements_in: Incoming[Advertisement] = Incoming()
        self.advertisements_out: Outgoing[Advertisement] = Outgoing(CoveringSet())

        self.wanted: MatchIndex[Filter] = MatchIndex()
        """Over the incoming subscriptions. It selects the events that go over this link."""
        self.needs: dict[Filter, Selection] = {}
        """For those of them that need only some attributes."""
        self.tags: dict[Filter, int] = {}
        """For those of them whose subscribers conflate."""
        self.advertised: FilterIndex[Advertisement] = FilterIndex()
        """Over the incoming advertisements. It selects the subscriptions that do."""
        self.attracted_by: dict[Filter, Advertisement] = {}
        """For each outgoing subscription, one incoming advertisement that overlaps it."""
        self.attracts: dict[Advertisement, dict[Filter, None]] = {}
        """The same, the other way round."""

        self.rounds = Rounds()
        self.last_opening_round = 0
        """The rounds up to this one carried all that was due when the link joined the tree."""
        self.last_advertising_round = 0
        """Until this one is in force, subscriptions to our publishers' events may be missing."""
        self.last_late_round = 0
        """The last such round that a publisher did not wait for."""
        self.needs_round = True
        """Whether to send a round even if there is nothing to say."""

    @property
    def is_ready(self) -> bool:
        """Whether the routes that it opened with are in force beyond it."""
        return 0 < self.last_opening_round <= self.rounds.in_force


class Incoming(Generic[T]):
    """The neighbour's entries, by the numbers that it gave them."""

    def __init__(self) -> None:
        self.by_number: dict[int, T] = {}
        self.counts: Multiset[T] = Multiset()

    def put(self, number: int, entry: T) -> None:
        """Note an entry, or raise ProtocolError if its number is in use."""
        if number in self.by_number:
            raise ProtocolError(f"routing entry {number} is already in use")
        self.by_number[number] = entry

    def pop(self, number: int) -> T:
        """Take back an entry, or raise ProtocolError if there is none."""
        if number not in self.by_number:
            raise ProtocolError(f"there is no routing entry {number} to take back")
        return self.by_number.pop(number)


class Outgoing(Generic[T]):
    """All that the neighbour must know of, and the fewer entries that are forwarded for it."""

    def __init__(self, summary: Summary[T]) -> None:
        self.summary: Summary[T] = summary
        self.total = 0
        """Covered or not."""
        self.forwarded: dict[int, T] = {}
        self.additions = self.removals = 0
        """Since the changes were last taken."""
        self._numbers_of: dict[T, list[int]] = {}
        self._numbers = count()
        self._only_source: TreeLink | None = None
        """The link over which all the entries came, if there is one."""

    @property
    def has_changed(self) -> bool:
        return bool(self.additions or self.removals)

    def add(self, entry: T, source: TreeLink | None = None) -> None:
        """It will be forwarded unless another covers it."""
        if source is not self._only_source:
            self._only_source = None if self.total else source
        if self._only_source and isinstance(self.summary, CoveringSet):
            self.summary.add_maximal(entry)
        else:
            self.summary.add(entry)
        self.total += 1
        self.additions += 1

    def remove(self, entry: T) -> None:
        """If it was forwarded, it will be retracted, and what it covered will be uncovered."""
        self.summary.remove(entry)
        self.total -= 1
        self.removals += 1

    def take_changes(self) -> tuple[Iterator[tuple[int, T]], Iterator[int]]:
        """The entries to forward, numbered, and the numbers to retract. Exhaust both."""
        self.additions = self.removals = 0
        added, retracted = self.summary.changes()
        return map(self._number, added), map(self._unnumber, emptying(retracted))

    def _number(self, entry: T) -> tuple[int, T]:
        number = next(self._numbers)
        self.forwarded[number] = entry
        self._numbers_of.setdefault(entry, []).append(number)
        return number, entry

    def _unnumber(self, entry: T) -> int:
        numbers = self._numbers_of[entry]
        number = numbers.pop()
        if not numbers:
            del self._numbers_of[entry]
        del self.forwarded[number]
        return number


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


def emptying(items: list[Item]) -> Iterator[Item]:
    """Its items, in order. Freeing very many filters at the end would be one long pause."""
    items.reverse()
    while items:
        yield items.pop()
