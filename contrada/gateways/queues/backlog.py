"""The events that a dispatcher has read from the logs, and is not yet done with."""

import math
from collections import Counter, deque
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import count

from sortedcontainers import SortedDict

from contrada.covering.filter import EVERYTHING, Filter
from contrada.protocol.batch import Batch, Contents
from contrada.protocol.event import Event
from contrada.protocol.limits import MIB
from contrada.protocol.priorities import priority_of

# How far it reads ahead, for each priority.
WINDOW_EVENTS = 10_000
_WINDOW_SIZE = 16 * MIB
_MAX_SIZE = 256 * MIB


@dataclass(eq=False, slots=True)
class Item:
    id: str
    event: Event
    body: bytes
    """The event as a batch of one."""
    priority: int
    order: int
    expires_at: float
    tries: int = 0
    was_leased: bool = False

    def is_allowed_by(self, permission: Filter) -> bool:
        return permission.matches(self.event._with_reserved())


class Backlog:
    def __init__(self) -> None:
        self.items: dict[str, Item] = {}
        self._orders = count()
        self._size = 0
        self._first_expiry = math.inf
        self._unpassed: deque[str] = deque()
        """From the oldest that is not done, which is where the cursor stands."""
        self._waiting_events: Counter[int] = Counter()
        self._waiting_bytes: Counter[int] = Counter()
        # Those that wait, in the order in which they go out, for each permission in use.
        self._views: dict[Filter, SortedDict[tuple[int, int], Item]] = {EVERYTHING: SortedDict()}

    @property
    def waiting(self) -> int:
        return len(self._views[EVERYTHING])

    def has_room(self, priority: int) -> bool:
        return (
            self._waiting_events[priority] < WINDOW_EVENTS
            and self._waiting_bytes[priority] < _WINDOW_SIZE
            and self._size < _MAX_SIZE
        )

    def add(self, event: Event) -> Item:
        priority, order = priority_of(event._source.stamp.stream), next(self._orders)
        item = Item(event._trusted_id, event, _alone(event), priority, order, event._expires_at)
        self.items[item.id] = item
        self._unpassed.append(item.id)
        self._size += len(item.body)
        return item

    def finish(self, item: Item) -> None:
        self.take(item)
        del self.items[item.id]
        self._size -= len(item.body)
        while self._unpassed and self._unpassed[0] not in self.items:
            self._unpassed.popleft()

    def beyond_cursor(self) -> Iterator[tuple[str, Item | None]]:
        """What would be read again after a restart. Those that are done have no item."""
        return ((id, self.items.get(id)) for id in self._unpassed)

    def put(self, item: Item) -> None:
        """Let it wait, in its old place if it had one."""
        self._first_expiry = min(self._first_expiry, item.expires_at)
        self._waiting_events[item.priority] += 1
        self._waiting_bytes[item.priority] += len(item.body)
        for permission, view in self._views.items():
            if permission is EVERYTHING or item.is_allowed_by(permission):
                view[_order_key(item)] = item

    def take(self, item: Item) -> None:
        if (key := _order_key(item)) in self._views[EVERYTHING]:
            self._waiting_events[item.priority] -= 1
            self._waiting_bytes[item.priority] -= len(item.body)
            for view in self._views.values():
                view.pop(key, None)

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
        if steady < self._first_expiry:
            return []
        waiting = self._views[EVERYTHING].values()
        later = (item.expires_at for item in waiting if item.expires_at > steady)
        self._first_expiry = min(later, default=math.inf)
        return [item for item in waiting if item.expires_at <= steady]


def _order_key(item: Item) -> tuple[int, int]:
    return -item.priority, item.order


def _alone(event: Event) -> bytes:
    """With none of the names that only its neighbours use."""
    columns, row = event._columns | event._source.reserved, event._row
    names = tuple(name for name, column in columns.items() if row[column] is not None)
    payloads: list[bytes | None] | None = None if event.payload is None else [event.payload]
    return Batch(contents=Contents(names, [[row[columns[n]] for n in names]], payloads)).body
