"""The events that a queue has collected, and is not yet done with."""

import math
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import count, takewhile

from sortedcontainers import SortedDict

from contrada.covering.filter import EVERYTHING, Filter
from contrada.protocol import cbor
from contrada.protocol.batch import Batch
from contrada.protocol.event import Event, unpack
from contrada.protocol.frames import Held, Stamp
from contrada.protocol.priorities import priority_of

# About what an item takes in memory, besides its body.
_OVERHEAD = 500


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
        # Those that wait, in the order in which they go out, for each permission in use.
        self._views: dict[Filter, SortedDict[tuple[int, int], Item]] = {EVERYTHING: SortedDict()}

    @property
    def waiting(self) -> int:
        return len(self._views[EVERYTHING])

    def in_order(self) -> Iterator[Item]:
        """Those that wait, the next first."""
        return iter(self._views[EVERYTHING].values())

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
        for permission, view in self._views.items():
            if item.is_allowed_by(permission):
                view[item.place] = item

    def take(self, item: Item) -> None:
        if item.place in self._views[EVERYTHING]:
            if item.expires_at < math.inf:
                del self._expiring[item.expires_at, item.place[1]]
            for view in self._views.values():
                view.pop(item.place, None)

    def first(self, permission: Filter) -> Item | None:
        if (view := self._views.get(permission)) is None:
            everything = self._views[EVERYTHING].items()
            allowed = ((key, item) for key, item in everything if item.is_allowed_by(permission))
            view = self._views[permission] = SortedDict(allowed)
        return view.peekitem(0)[1] if view else None

    def keep_views(self, permissions: set[Filter]) -> None:
        for unused in self._views.keys() - permissions - {EVERYTHING}:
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
