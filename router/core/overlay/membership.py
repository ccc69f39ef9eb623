"""Who is in the cluster, and the tree that follows from that.

This is link-state routing, as in OSPF (RFC 2328), but with one tree that all brokers share.

- Each broker floods a record of its live links. A link counts only if both ends list it, so a dead
  broker's last record joins nothing.
- Every broker derives the same minimum-cost tree from the same records, once per burst of changes.
- A restarted broker numbers its record above any old copy that it hears. If its record is raised
  above in turn, then two brokers run under one name, and the younger stops.
- An old copy is also the proof that a broker has lost a log. So one that is already outnumbered is
  still flooded, once, until it reaches that broker.
"""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from itertools import chain

from contrada.protocol.frames import Extent, LogCopy, Record, Records
from contrada.protocol.priorities import NORMAL
from contrada.protocol.wire import chunks
from contrada.router.core.context import Context
from contrada.router.core.effects import Stop
from contrada.router.core.overlay import derived
from contrada.router.core.scheduler import Signal
from contrada.router.core.storage import History
from contrada.router.core.transport.connection import Connection
from contrada.topology.tree import NextHops, Tree

_GATHERING_SECONDS = 0.02
# Time for every neighbour that is running to have redialled.
_RECALL_SECONDS = 5.0


@dataclass(slots=True)
class LinksChanged(Signal):
    """Some link in the cluster may have come or gone, if only for a moment."""


@dataclass(slots=True)
class TreeChanged(Signal):
    """`Membership.next_hops` has been derived anew."""


@dataclass(slots=True)
class ServersChanged(Signal):
    """`Membership.server_of` may now name another broker, though the tree is the same."""


@dataclass(slots=True)
class LogLost(Signal):
    """A broker that we knew has only now been found to have lost a log."""

    record: Record


@dataclass(slots=True)
class StreamsAnnounced(Signal):
    """A record has come that lists some streams, which may be new."""

    record: Record


class Membership:
    def __init__(self, context: Context, histories: list[History]) -> None:
        streams = [priority for priority, each in enumerate(histories) if each.epochs[-1].sequence]
        broker = context.broker
        own = Record(
            broker.name,
            1,
            context.epoch,
            0,
            broker.transit,
            streams,
            float(broker.retention.max_age),
            [],
        )
        self.records = {broker.name: own}
        self.tree = Tree(broker.name, {})
        """Its members are this broker and those within reach."""
        self.next_hops = NextHops(self.tree, broker.name)
        """For each reachable broker, the neighbour that leads to it."""
        self.fingerprint = 0
        """Brokers that agree on the tree have the same."""
        self.settled = True
        """Whether the tree has been derived from the latest records."""
        self.unsent: dict[str, Connection | None] = {}
        """Records to flood, each with where it came from."""
        self.started_at = context.now.steady
        self._context = context
        self._name = broker.name
        self._history = histories[NORMAL]
        self._neighbours: dict[Connection, str] = {}
        self._outnumbered: dict[str, Record] = {}
        """For each broker, the highest record of another run that it may not have heard."""
        self._first_heard = {broker.name: context.now.steady}
        """When we heard of each present run. Those given to `begin_with` have no entry."""
        self._first_epochs: dict[str, int] = {}
        """Only for brokers whose record is no longer of the first run that we heard of."""
        self._unreachable_since: dict[str, float] = {}
        self._earlier_runs: list[Record] = []

    @property
    def own(self) -> Record:
        return self.records[self._name]

    def epoch_running_at(self, broker: str, time: float) -> int:
        """The broker's present epoch, if we had heard of it by then. Otherwise 0."""
        return self.records[broker].epoch if self._heard_at(broker) <= time else 0

    def has_lost_log(self, broker: str, since: float, before_we_met: bool) -> bool:
        """As far as is remembered, and only if its present run is not much older than that time.

        With `before_we_met`, that must also be the first run of it that this broker has heard of.
        """
        record = self.records.get(broker)
        if not record or (before_we_met and record.epoch != self._first_epoch(broker)):
            return False
        is_recent = self._heard_at(broker) > since - _RECALL_SECONDS
        return is_recent and record.lost_log

    def running_at(self, time: float) -> list[tuple[str, int]]:
        """The epochs of the brokers within reach, if we had heard of them by then.

        An origin that is out of reach has 0, so that the subscription at least remembers it.
        """
        running = derived.running(list(self.records.values()), self.tree)
        if max(self._first_heard.values()) <= time:
            return running
        return [
            (name, epoch)
            for name, epoch in running
            if self._heard_at(name) <= time or not self._serves_itself(name)
        ]

    def server_of(self, origin: str) -> str:
        """Who serves its streams: itself, or else the mirror within reach that has most of them.

        Empty if it is waiting for its mirrors, and none can serve meanwhile.
        """
        if self._serves_itself(origin):
            return origin
        if copies := self.copies_of(origin):
            return max(copies, key=lambda name: (copies[name], name))
        return "" if self._reaches(origin) else origin

    def copies_of(self, origin: str) -> dict[str, Extent]:
        """What its mirrors within reach have announced."""
        broker = self._context.cluster.brokers.get(origin)
        return {
            mirror.broker: extent
            for mirror in (broker.mirrors if broker else ())
            if self._reaches(mirror.broker)
            for name, extent in self.records[mirror.broker].copies
            if name == origin
        }

    def first_epoch_since(self, broker: str, time: float) -> int:
        """The broker's earliest epoch that we know of, if we have been running since then."""
        return self._first_epoch(broker) if self.started_at <= time else 0

    def is_remembered(self, neighbours: Iterable[str]) -> bool | None:
        """Whether the cluster knew an earlier run of this broker. None while it may yet say so."""
        if self.own.outnumbers:
            return True
        waited = self._context.now.steady - self.started_at > _RECALL_SECONDS
        return False if waited or all(name in self.records for name in neighbours) else None

    def patience_for(self, broker: str) -> float:
        """How long it may be unreachable. By then, all that we had from its log has left it."""
        record = self.records.get(broker)
        return max(self._context.limits.forget_after, 2 * record.retention_seconds if record else 0)

    def is_given_up(self, broker: str) -> bool:
        """Whether it has been removed from the cluster, or out of reach for too long."""
        if self._reaches(broker):
            return False
        if self.is_removed(broker):
            return True
        running_seconds = self._context.now.steady - self.started_at
        return broker not in self.records and running_seconds > self.patience_for(broker)

    def is_removed(self, broker: str) -> bool:
        """Whether it has retired or left, or else is in no broker's file."""
        cluster = self._context.cluster
        if broker in cluster.brokers:
            return False
        return bool(cluster.retirement_of(broker) or cluster.member(broker)) or self.is_whole()

    def knows(self, broker: str) -> bool:
        """Whether it is in this broker's file, or has been heard of from others."""
        return broker in self.records or broker in self._context.cluster.brokers

    def add_neighbour(self, name: str, connection: Connection) -> None:
        """Send it the records that we have, and flood later ones to it."""
        self._neighbours[connection] = name
        now = self._context.now.steady
        # Records near the end of their time are not passed on, or they would never be forgotten.
        records = (
            record
            for each, record in chain(self.records.items(), self._outnumbered.items())
            if now - self._unreachable_since.get(each, now) < self.patience_for(each) / 2
        )
        for chunk in chunks(records, _size):
            connection.send(Records(chunk))

    def remove_neighbour(self, connection: Connection) -> None:
        """Flood nothing more to it."""
        del self._neighbours[connection]

    def set_links(self, links: list[tuple[str, float]], missing: list[str]) -> None:
        """Announce our live links with their costs, and the neighbours that are missing."""
        broker = self._context.broker
        changed = self.own._replace(
            version=self.own.version + 1,
            transit=broker.transit,
            retention_seconds=float(broker.retention.max_age),
            links=links,
            missing=missing,
        )
        self._accept(changed, None)

    def announce_stream(self, priority: int) -> None:
        """Announce that we have, or have had, events of this priority."""
        if priority not in (own := self.own).streams:
            streams = [*own.streams, priority]
            self._accept(own._replace(version=own.version + 1, streams=streams), None)

    def announce_end(self, heads: list[int]) -> None:
        """Announce where our logs end, as this broker is stopping."""
        self._accept(self.own._replace(version=self.own.version + 1, final_heads=heads), None)

    def announce_syncing(self, is_syncing: bool) -> None:
        """Announce that our log waits for its mirrors, or that it is now served."""
        own = self.own._replace(version=self.own.version + 1, is_syncing=is_syncing)
        if not is_syncing:
            own = own._replace(lost_log=any(map(self._shows_loss, self._earlier_runs)))
        self._accept(own, None)

    def announce_copy(self, origin: str, extent: Extent | None) -> None:
        """Announce how far our copy of its log goes, or with None that we cannot serve one."""
        others = [each for each in self.own.copies if each.owner != origin]
        if (
            copies := sorted([*others, LogCopy(origin, extent)] if extent else others)
        ) != self.own.copies:
            self._accept(self.own._replace(version=self.own.version + 1, copies=copies), None)

    def is_whole(self) -> bool:
        """Whether all that any broker's file names are within reach. Any other has been removed."""
        reached = (record for name, record in self.records.items() if self._reaches(name))
        missing = (name for record in reached for name in record.missing)
        return self.settled and all(
            map(self._reaches, chain(self._context.cluster.brokers, missing))
        )

    def on_records(self, records: list[Record], source: Connection) -> None:
        """Keep those that are newer than ours, to be flooded."""
        corrections = []
        for record in records:
            known = self.records.get(record.broker)
            if record is known:
                continue
            if record.broker == self._name:
                self._hear_of_self(record)
            elif known is None or record[1:3] > known[1:3]:
                self._accept(record, source)
            elif record.epoch != known.epoch:
                # It may have restarted, and must hear its old number to rise above it.
                corrections.append(known)
                if record.broker != self._neighbours[source]:
                    self._pass_on_old(record, known, source)
        if corrections:
            source.send(Records(corrections))

    def begin_with(self, records: Mapping[str, Record]) -> None:
        """Take every broker's record at once, as the flood would bring them in a new cluster.

        This spares a simulation that flood, whose work grows with the square of the brokers.
        It is for the instant of the start: no tree is derived yet, and no record has streams.
        """
        assert self._context.now.steady == self.started_at
        self.records = dict(records)

    def flood(self) -> None:
        """Send the new records to every neighbour but the one that each came from."""
        if not self.unsent:
            return
        news, self.unsent = self.unsent, {}
        for connection in self._neighbours:
            records = (
                self.records[name] for name, source in news.items() if source is not connection
            )
            for chunk in chunks(records, _size):
                connection.send(Records(chunk))

    def forget_unreachable(self) -> None:
        """Drop the records of the brokers that have been out of reach for too long."""
        now = self._context.now.steady
        for name, since in list(self._unreachable_since.items()):
            if now - since > self.patience_for(name) and self.settled:
                del self.records[name], self._unreachable_since[name]
                self._first_heard.pop(name, None)
                self._first_epochs.pop(name, None)
                self._outnumbered.pop(name, None)

    def derive_tree(self) -> None:
        """Work out the tree and the next hops, if any link has changed."""
        if self.settled:
            return
        self.settled = True
        trees = derived.trees(list(self.records.values()))
        self.tree = next(tree for tree in trees if self._name in tree.members)
        self.next_hops = NextHops(self.tree, self._name)
        self.fingerprint = self.tree.fingerprint
        self._unreachable_since = {
            name: self._unreachable_since.get(name, self._context.now.steady)
            for tree in trees
            if tree is not self.tree
            for name in tree.members
        }
        self._context.emit(TreeChanged())

    def _reaches(self, name: str) -> bool:
        return name in self.tree.members

    def _heard_at(self, name: str) -> float:
        return self._first_heard.get(name, self.started_at if name in self.records else math.inf)

    def _first_epoch(self, name: str) -> int:
        record = self.records.get(name)
        return self._first_epochs.get(name, record.epoch if record and not record.is_syncing else 0)

    def _serves_itself(self, name: str) -> bool:
        return self._reaches(name) and not self.records[name].is_syncing

    def _shows_loss(self, earlier: Record) -> bool:
        """Whether this record of an earlier run shows that our log lacks some of its events."""
        if earlier.is_syncing:
            # That run logged nothing, but it may have heard of one that did.
            return bool(earlier.streams) and len(self._history.epochs) == 1
        return earlier.lost_log or not self._history.spans(earlier.epoch)

    def _pass_on_old(self, old: Record, known: Record, source: Connection) -> None:
        passed = self._outnumbered.get(old.broker)
        is_news = old.streams and not known.lost_log and known.outnumbers != old.epoch
        if is_news and (passed is None or old[1:3] > passed[1:3]):
            self._outnumbered[old.broker] = old
            # Behind what outnumbers it, so that nobody takes it for the latest.
            for connection in self._neighbours:
                if connection is not source:
                    connection.send(Records([known, old]))

    def _hear_of_self(self, record: Record) -> None:
        own = self.own
        if record.epoch == own.epoch:
            return
        if record.outnumbers == own.epoch:
            message = f"another broker is running as {self._name}: give each its own name"
            if record.epoch < own.epoch:
                self._context.effects.append(Stop(message))
                return
            self._context.log("error", message)
        if own.is_syncing:
            self._earlier_runs = [
                *self._earlier_runs[-9:],
                record,
            ]  # Its mirrors may make up for it.
        lost_log = own.lost_log or (not own.is_syncing and self._shows_loss(record))
        if record[1:3] > own[1:3] or not own.outnumbers or lost_log != own.lost_log:
            version = max(own.version, record.version) + 1
            raised = own._replace(version=version, outnumbers=record.epoch, lost_log=lost_log)
            self._accept(raised, None)
        for priority in record.streams:
            # Those who missed the end of that stream must learn that it is gone.
            self.announce_stream(priority)

    def _accept(self, record: Record, source: Connection | None) -> None:
        known = self.records.get(record.broker)
        self.records[record.broker] = record
        self.unsent[record.broker] = source
        if record.is_syncing:
            # No cursor may rely on an epoch that no mirror has.
            self._first_heard[record.broker] = math.inf
        elif known is None or known.epoch != record.epoch or known.is_syncing:
            self._first_heard[record.broker] = self._context.now.steady
        if known and not known.is_syncing and (record.is_syncing or record.epoch != known.epoch):
            self._first_epochs.setdefault(record.broker, known.epoch)
        same_links = known and (known.links, known.transit) == (record.links, record.transit)
        if not (same_links and known and _only_announces(known, record)):
            self._context.emit(LinksChanged())
        if self.settled and not same_links:
            self.settled = False
            self._context.scheduler.after(_GATHERING_SECONDS, self.derive_tree)
        if record.lost_log and known and not known.lost_log:
            self._context.emit(LogLost(record))
        if (record.is_syncing, record.copies) != (
            (known.is_syncing, known.copies) if known else (False, [])
        ):
            self._context.emit(ServersChanged())
        if record.streams or record.copies:
            self._context.emit(StreamsAnnounced(record))


def _only_announces(old: Record, new: Record) -> bool:
    added = len(new.streams) - len(old.streams)
    return old.epoch == new.epoch and new.version - old.version == added


def _size(record: Record) -> int:
    return 64 * (1 + len(record.links))
