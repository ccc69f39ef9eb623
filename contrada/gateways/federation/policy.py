"""What may come in from one peer, and what its events become here.

An event never enters a cluster twice, nor comes by way of one peer after passing through another
that we import from. Filters carry the same condition outward, so they cannot go round a cycle.

An event's number here is its sequence number at the peer, or a little below the next one's. So the
log's highest number for a far stream says exactly which of its events are already in.
"""

import re
from collections.abc import Callable, Iterator
from hashlib import blake2b
from typing import Any, NamedTuple

from contrada.client.core.receiving.cursor import Gap
from contrada.client.driving.clock import steady
from contrada.covering.advertisement import Advertisement
from contrada.covering.filter import Filter
from contrada.covering.reserved import CARRIED, EXPIRES, FROM, GROUP, ID, MQTT
from contrada.errors import FilterError
from contrada.protocol.advertisements import AdvertisementSet
from contrada.protocol.batch import Batch, Contents
from contrada.protocol.event import Event
from contrada.protocol.federation import NOTHING, VIA, not_via, via
from contrada.protocol.instant import microseconds
from contrada.protocol.priorities import priority_of
from contrada.topology.model import Cluster, PeerCluster

_KEPT_RESERVED = (*CARRIED, EXPIRES, MQTT)
_ORIGIN = re.compile(r"(\w[\w.-]{0,62})/\w[\w.-]{0,62}")
_MAX_ID_LENGTH = 128


class ImportPolicy:
    """What may come in from one peer. Two are equal if they let in the same events."""

    def __init__(self, cluster: Cluster, peer: PeerCluster) -> None:
        self.peer = peer
        others = (p.name for p in cluster.peers.values() if p is not peer and p.imports != NOTHING)
        self.excluded = frozenset({cluster.name, *others})
        self._guard = not_via(self.excluded)
        self.everything = peer.imports & self._guard
        """As the peer is asked for it."""
        self.advertisement = Advertisement(self.everything & via(peer.name))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, ImportPolicy) and (self.peer, self.advertisement) == (
            other.peer,
            other.advertisement,
        )

    def __hash__(self) -> int:
        return hash(self.advertisement)

    def narrow(self, text: str) -> Filter | None:
        """What to ask the peer for, on behalf of this filter."""
        try:
            if not self.advertisement.overlaps(wanted := Filter(text)):
                return None
            within = self._guard if self.peer.imports.covers(wanted) else self.everything
            return Filter(str(wanted & within))
        except FilterError:
            return self.everything

    def has_relayed(self, events: list[Event]) -> bool:
        """Whether any of these, which were delivered together, was published beyond the peer."""
        own = f"{self.peer.name}/"
        is_marked = FROM in events[0]._source.reserved
        return is_marked and not all(event.origin.startswith(own) for event in events)

    def admits_origin(self, origin: str) -> bool:
        found = _ORIGIN.fullmatch(origin)
        return bool(found and found[1] not in self.excluded)

    def admits_gap(self, gap: Gap) -> bool:
        """One that has `lapsed` is of a whole cluster, as `NAME/*`."""
        return self.admits_origin(re.sub(r"/\*\Z", "/any", gap.origin))


class NumberedBatch(NamedTuple):
    publisher: str
    number: int
    batch: Batch
    priority: int
    sent_microseconds: int


class Oversized(NamedTuple):
    stream: str
    start: int
    end: int


def publishers_clock(event: Event) -> int:
    """Deadlines stay by the publisher's clock, so a batch that is passed on says what it reads."""
    return microseconds(event._source.clock_offset / 1e6 + steady())


class Translator:
    def __init__(
        self, policy: ImportPolicy, secret: bytes, next_number: Callable[[str, int], int]
    ) -> None:
        self.dropped = 0
        self._policy = policy
        self._secret = secret
        self._next_number = next_number
        self._advertisements = AdvertisementSet()
        self._advertisements.add(0, policy.advertisement)

    def translate(self, events: list[Event], max_size: int) -> Iterator[NumberedBatch | Oversized]:
        """Turn the events of one delivery into batches to publish here."""
        priority = priority_of((stamp := events[0]._source.stamp).stream)
        stream = f"{stamp.stream} {stamp.epoch}".encode()
        publisher = blake2b(stream, digest_size=16, key=self._secret).hexdigest()
        first_new = self._next_number(publisher, priority) - stamp.sequence
        if not (events := [event for event in events if event._offset >= first_new]):
            return
        names, rows = self._table(events)
        allowed = self._allowed(names, rows)
        self.dropped += len(rows) - len(allowed)
        payloads = [event.payload for event in events]
        has_payloads = any(each is not None for each in payloads)
        whole = Batch(contents=Contents(names, rows, payloads if has_payloads else None))
        clock = publishers_clock(events[0])
        waiting = [allowed] if allowed else []
        while waiting:
            positions = waiting.pop()
            batch = whole.part(positions).without_unused_names()
            end = stamp.sequence + events[positions[-1]]._offset + 1
            if len(batch.body) <= max_size and not batch.excess:
                yield NumberedBatch(publisher, end - len(positions), batch, priority, clock)
            elif len(positions) > 1 and not events[0].transaction:
                waiting += positions[len(positions) // 2 :], positions[: len(positions) // 2]
            else:
                self.dropped += len(positions)
                yield Oversized(stamp.stream, stamp.sequence + events[positions[0]]._offset, end)

    def _table(self, events: list[Event]) -> tuple[tuple[str, ...], list[list[Any]]]:
        first, last_hop = events[0], VIA + self._policy.peer.name
        kept = first._columns | {
            name: column
            for name, column in first._source.reserved.items()
            if name in _KEPT_RESERVED or (name.startswith(VIA) and name != last_hop)
        }
        columns, transaction = list(kept.values()), first.transaction
        rows = [
            [
                *map(event._row.__getitem__, columns),
                True,
                event.origin,
                event._unique_id,
                transaction,
            ]
            for event in events
        ]
        return (*kept, last_hop, FROM, ID, GROUP), rows

    def _allowed(self, names: tuple[str, ...], rows: list[list[Any]]) -> list[int]:
        """The peer is not trusted to have kept to what it was asked for."""
        origins = {row[-3] for row in rows}
        hops = {
            origin: names.index(hop)
            for origin in filter(self._policy.admits_origin, origins)
            if (hop := VIA + origin.partition("/")[0]) in names
        }
        all_fit = self._advertisements.admit(names, rows)
        return [
            position
            for position, row in enumerate(rows)
            if row[-3] in hops
            and row[hops[row[-3]]] is not None
            and len(row[-2]) <= _MAX_ID_LENGTH
            and (all_fit or self._advertisements.admit(names, [row]))
        ]
