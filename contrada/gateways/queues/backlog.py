"""The events that a queue has collected, and is not yet done with."""

import math
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import count, takewhile
from typing import Any, NamedTuple

from sortedcontainers import SortedDict

from contrada.covering.filter import EVERYTHING, Filter
from contrada.protocol import cbor
from contrada.protocol.batch import Batch
from contrada.protocol.event import Event, unpack
from contrada.protocol.frames import Held, Stamp
from contrada.protocol.priorities import priority_of

# About what an item takes in memory, besides its body.
_OVERHEAD = 500
# The broker does nothing else meanwhile, so a long backlog is searched a slice at a time.
_SEARCHED_PER_TURN = 4000


@dataclass(eq=False, slots=True)
class Item:
    id: str
    stamp: Stamp
    offset: int
    body: bytes
    """The event as a batch of one."""
    expires_at: float
    tries: int = 0
    place: tuple[int, int] = (0, 0)
    """The lowest goes out first."""
    was_leased: bool = False
    is_done: bool = False

    @property
    def size(self) -> int:
        return len(self.body) + _OVERHEAD

    def decode(self) -> Event:
        return unpack(self.stamp, [self.offset], Batch(self.body), None)[0]

    def is_allowed_by(self, permission: Filter) -> bool:
        return permission is EVERYTHING or permission.matches(self.decode()._with_reserved())


class Wish(NamedTuple):
    """What a consumer may take, and what it asks for."""

    permission: Filter
    selector: Filter

    def is_met_by(self, event: dict[str, Any]) -> bool:
        return self.selector.matches(event) and self.permission.matches(event)


@dataclass(slots=True)
class _View:
    """The waiting items that meet a wish, among those that have been searched."""

    items: "SortedDict[tuple[int, int], Item]" = field(default_factory=SortedDict)
    searched_to: tuple[Any, int] = (-math.inf, 0)


class Backlog:
    def __init__(self) -> None:
        self.items: dict[str, Item] = {}
        self.sizes: Counter[int] = Counter()
        """By priority."""
        self.changed: dict[Item, None] = {}
        """Those that are new, tried or done since the last save. New ones are in their order."""
        self._orders = count()
        self._by_stream: dict[str, dict[Item, None]] = {}
        self._expiring: SortedDict[tuple[float, int], Item] = SortedDict()
        self._waiting: SortedDict[tuple[int, int], Item] = SortedDict()
        """In the order in which they go out."""
        self._views: dict[Wish, _View] = {}
        self._searches_left = _SEARCHED_PER_TURN

    @property
    def waiting(self) -> int:
        return len(self._waiting)

    def in_order(self) -> Iterator[Item]:
        """Those that wait, the next first."""
        return iter(self._waiting.values())

    def held(self) -> Iterator[Held]:
        for stream, items in self._by_stream.items():
            if items:
                yield Held(stream, len(items), next(iter(items)).stamp.microseconds)

    def add(self, event: Event) -> Item:
        self.hold(item := item_of(event))
        self.changed[item] = None
        return item

    def hold(self, item: Item) -> None:
        priority = priority_of(item.stamp.stream)
        item.place = -priority, next(self._orders)
        self.items[item.id] = item
        self._by_stream.setdefault(item.stamp.stream, {})[item] = None
        self.sizes[priority] += item.size

    def set_tries(self, item: Item, tries: int) -> None:
        item.tries, self.changed[item] = tries, None

    def finish(self, item: Item) -> None:
        self.take(item)
        del self.items[item.id], self._by_stream[item.stamp.stream][item]
        self.sizes[-item.place[0]] -= item.size
        item.is_done, self.changed[item] = True, None

    def put(self, item: Item) -> None:
        """Let it wait, in its old place if it had one."""
        if item.expires_at < math.inf:
            self._expiring[item.expires_at, item.place[1]] = item
        self._waiting[item.place], event = item, None
        for wish, view in self._views.items():
            if item.place <= view.searched_to:
                event = event or item.decode()._with_reserved()
                if wish.is_met_by(event):
                    view.items[item.place] = item

    def take(self, item: Item) -> None:
        if self._waiting.pop(item.place, None):
            if item.expires_at < math.inf:
                del self._expiring[item.expires_at, item.place[1]]
            for view in self._views.values():
                view.items.pop(item.place, None)

    def begin_turn(self) -> None:
        self._searches_left = _SEARCHED_PER_TURN

    def first(self, permission: Filter, selector: Filter) -> Item | None:
        """None too if it has not been found in this turn."""
        items = self._waiting
        if not (permission is selector is EVERYTHING):
            if (view := self._views.get(wish := Wish(permission, selector))) is None:
                view = self._views[wish] = _View()
            if not (items := view.items) and view.searched_to[0] < math.inf:
                self._search(wish, view)
        return items.peekitem(0)[1] if items else None

    def _search(self, wish: Wish, view: _View) -> None:
        for place in self._waiting.irange(view.searched_to, inclusive=(False, True)):
            if view.items or not self._searches_left:
                return
            self._searches_left, view.searched_to = self._searches_left - 1, place
            if wish.is_met_by((item := self._waiting[place]).decode()._with_reserved()):
                view.items[place] = item
        view.searched_to = (math.inf, 0)

    def keep_views(self, wishes: set[Wish]) -> None:
        for unused in self._views.keys() - wishes:
            del self._views[unused]

    def expired(self, steady: float) -> list[Item]:
        """Those that wait, for the caller to finish."""
        return list(takewhile(lambda item: item.expires_at <= steady, self._expiring.values()))


def item_of(event: Event) -> Item:
    stamp = event._source.stamp
    return Item(event._trusted_id, stamp, event._offset, _alone(event), event._expires_at)


def _alone(event: Event) -> bytes:
    """With none of the names that only its neighbours use."""
    columns, row = event._columns, event._row
    if len(columns) < len(row) or None in row:
        everything = columns | event._source.reserved
        columns = {name: at for name, at in everything.items() if row[at] is not None}
        row = [row[at] for at in columns.values()]
    return cbor.encode([list(columns), [row], None if event.payload is None else [event.payload]])
