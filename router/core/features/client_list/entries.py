"""What is known of each client, and how a broker picks the ones that an admin asks for."""

from collections.abc import Callable, Iterable
from heapq import nlargest, nsmallest
from operator import attrgetter, itemgetter
from typing import Any

from contrada.covering.filter import Filter
from contrada.protocol.client_list import FIELDS, NUMBER_FIELDS, Selector, fields_in
from contrada.protocol.commands import ListClients
from contrada.protocol.instant import Instant
from contrada.router.core.sessions.clients import Client

SAMPLE_SECONDS = 5.0
"""A rate is taken from the last sample but one, and so over one to two such periods."""

# Or a newcomer's first event would pass for a flood.
_SHORTEST_RATE_SECONDS = 1.0


def host_of(address: str) -> str:
    return address.rpartition(":")[0].strip("[]") or address


class Entry:
    """A connection, or a visitor, who has a client for each request that is under way."""

    def __init__(self, id: str, who: Selector, protocol: str, address: str, now: Instant) -> None:
        self.id = id
        self.who = who
        self.protocol = protocol
        self.address = address
        self.since = now
        self.clients: list[Client] = []
        self.events_published = self.bytes_published = 0
        self._older = self._newer = (now.steady, 0, 0)

    def total(self, count: Callable[[Client], int]) -> int:
        return sum(map(count, self.clients))

    def sample(self, now: float) -> None:
        self._older, self._newer = self._newer, (now, self.events_published, self.total(_DELIVERED))

    def published_per_second(self, now: float) -> float:
        return self._rate(self.events_published - self._older[1], now)

    def delivered_per_second(self, now: float) -> float:
        return self._rate(self.total(_DELIVERED) - self._older[2], now)

    def _rate(self, events: int, now: float) -> float:
        return events and round(events / max(now - self._older[0], _SHORTEST_RATE_SECONDS), 1)


_DELIVERED, _FILTERS, _QUEUED, _HELD = map(
    attrgetter, ("events_delivered", "filter_count", "connection.queued_bytes", "held_bytes")
)


class Table:
    """The entries' fields at one moment. With thousands, only those that are needed are read."""

    def __init__(self, broker: str, now: float) -> None:
        self._columns: dict[str, Callable[[Entry], Any]] = {
            "name": lambda each: each.who.name,
            "user": lambda each: each.who.user or None,
            "broker": lambda _: broker,
            "host": lambda each: each.who.host,
            "age_seconds": lambda each: round(now - each.since.steady, 1),
            "subscriptions": lambda each: each.total(_FILTERS),
            "events_delivered": lambda each: each.total(_DELIVERED),
            "published_per_second": lambda each: each.published_per_second(now),
            "delivered_per_second": lambda each: each.delivered_per_second(now),
            "queued_bytes": lambda each: each.total(_QUEUED),
            "held_bytes": lambda each: each.total(_HELD),
        }
        self._columns = {name: self._columns.get(name, attrgetter(name)) for name in FIELDS}

    def row(self, entry: Entry) -> dict[str, Any]:
        return {name: read(entry) for name, read in self._columns.items()}

    def page(self, entries: Iterable[Entry], command: ListClients) -> dict[str, Any]:
        """Raises FilterError if its filter is bad."""
        matching = self._matching(entries, command.where)
        keyed = list(zip(self._keys(matching, command.sort), matching, strict=True))
        if after := command.after:
            keyed = [e for e in keyed if (e[0] < after if command.reverse else e[0] > after)]
        first = (nlargest if command.reverse else nsmallest)(command.limit, keyed, itemgetter(0))
        return {"matching": len(matching), "clients": [[key, self.row(e)] for key, e in first]}

    def _matching(self, entries: Iterable[Entry], where: str) -> list[Entry]:
        named = fields_in(where)
        columns = [(name, read) for name, read in self._columns.items() if name in named]
        matches = Filter(where).matches
        return [each for each in entries if matches({name: read(each) for name, read in columns})]

    def _keys(self, entries: list[Entry], sort: str) -> list[tuple[float, str, str, str]]:
        """As `SortKey`. The largest number comes first."""
        read = self._columns[sort]
        if sort == "age_seconds":  # It would change from one page to the next.
            return [(each.since.wall, "", each.who.name, each.id) for each in entries]
        if sort in NUMBER_FIELDS:
            return [(-read(each), "", each.who.name, each.id) for each in entries]
        return [(0, read(each) or "", each.who.name, each.id) for each in entries]
