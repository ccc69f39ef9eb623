"""Sharing out the files that a process may open, among all of a broker's listeners.

- The broker first sets aside what it needs for its links, queues, peers, files and reloads.
- Clients may have most of the rest. Further ones are refused, and told why.
- Pending handshakes have what is left, up to a limit for each port. One more evicts the oldest, as
  refusing the newest would let anyone lock the door. So every listener keeps accepting, and a
  broker that dials in is always heard. One that is refused but keeps its socket goes first.
"""

import logging
import math
import socket
import sys
from collections import OrderedDict
from dataclasses import dataclass, field

import trio

from contrada.topology.model import Cluster

logger = logging.getLogger("contrada.broker")

# Standard streams, the event loop, listeners and SQLite, and for a moment a reload or a look-up.
_OWN = 32
# An old connection, and dials to an IPv4 and an IPv6 address.
_PER_LINK = 3
# A state file, its write-ahead log, and both ends of a client within the process.
_PER_QUEUE = 4
# Both ends of its consumer, besides its connections to the endpoint.
_PER_WEBHOOK = 2
# As for a queue, with a connection each way and their replacements.
_PER_PEER = 8
_FEWEST_PENDING, _MOST_KEPT_FOR_PENDING = 4, 64
_INCIDENT_SECONDS = 60.0
_CROWDED = "too many connections are in their handshake, for the limit on open files (ulimit -n)"


@dataclass(slots=True)
class Port:
    """The pending handshakes of one protocol, in the order in which they would be evicted."""

    limit: int | None = None
    """By default, `limits.max_handshakes`."""
    pending: OrderedDict["Inbound", None] = field(default_factory=OrderedDict)


class Descriptors:
    def __init__(self, cluster: Cluster, name: str) -> None:
        self.name = name
        self.held_by_clients = 0
        self.ports: list[Port] = []
        self._quiet_until = -math.inf
        self.reload(cluster)

    def reload(self, cluster: Cluster) -> None:
        """Work out what the broker must set aside under this cluster file."""
        self.max_handshakes = cluster.brokers[self.name].limits.max_handshakes
        links = sum(self.name in (link.dialler, link.listener) for link in cluster.links)
        queues = sum(queue.broker == self.name for queue in cluster.queues.values())
        peers = len(cluster.peers_of(self.name))
        self._reserved = _OWN + links * _PER_LINK + queues * _PER_QUEUE + peers * _PER_PEER
        for webhook in cluster.webhooks.values():
            if webhook.queue.broker == self.name:
                self._reserved += _PER_WEBHOOK + webhook.concurrency

    def refusal(self) -> str | None:
        """Why there is no room for another client."""
        room = self._room()
        if self.held_by_clients < room - min(room / 4, _MOST_KEPT_FOR_PENDING):
            return None
        return "the broker is full: it may open no more files (ulimit -n)"

    async def make_room(self) -> None:
        """If files are short, the busiest port gives way, so that a storm leaves others open."""
        count = sum(len(port.pending) for port in self.ports)
        if count <= max(self._room() - self.held_by_clients, _FEWEST_PENDING):
            return
        busiest = max(self.ports, key=lambda port: len(port.pending))
        oldest = next(iter(busiest.pending))
        oldest.evict(_CROWDED)
        self.warn("connections are dropped in their handshake")
        with trio.move_on_after(0.1):
            await oldest.closed.wait()

    def warn(self, trouble: str) -> None:
        """Log a shortage of files, at most once a minute."""
        if trio.current_time() >= self._quiet_until:
            self._quiet_until = trio.current_time() + _INCIDENT_SECONDS
            logger.error("%s: %s, for want of open files: raise ulimit -n", self.name, trouble)

    def _room(self) -> float:
        if sys.platform == "win32":
            return math.inf
        import resource

        files, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
        if files == resource.RLIM_INFINITY:
            return math.inf
        return max(files - self._reserved, files // 4)


class Inbound:
    """A connection that the broker did not ask for. It begins as a pending handshake."""

    def __init__(self, sock: socket.socket, descriptors: Descriptors, port: Port) -> None:
        self.socket = sock
        self.scope = trio.CancelScope()
        """It is served in this scope, which an eviction cancels."""
        self.eviction: str | None = None
        """Why it was evicted."""
        self.closed = trio.Event()
        self._descriptors = descriptors
        self._port = port
        self._held = 0

    @property
    def is_pending(self) -> bool:
        return self in self._port.pending

    def admit(self) -> str | None:
        """Count it as a client, or else say why not."""
        if not self._held:
            if refusal := self.eviction or self._descriptors.refusal():
                return refusal
            self.hold(1)
        return None

    def hold(self, count: int) -> None:
        """Take so many of the clients' descriptors. It is then no longer pending."""
        self._port.pending.pop(self, None)
        self._descriptors.held_by_clients += count - self._held
        self._held = count

    def become_pending(self) -> None:
        """If its port has too many, the oldest is evicted."""
        if self.eviction:
            return
        self.hold(0)
        (pending := self._port.pending)[self] = None
        if len(pending) > (limit := self._port.limit or self._descriptors.max_handshakes):
            reason = f"over {limit:,} connections are in their handshake (limits.max_handshakes)"
            next(iter(pending)).evict(reason)

    def mark_refused(self) -> None:
        """It may keep its socket for a moment, but never at the cost of another's handshake."""
        self._port.pending.move_to_end(self, last=False)

    def evict(self, reason: str) -> None:
        """End it, to make room for another."""
        self.hold(0)
        self.eviction = reason
        self.scope.cancel()

    def close(self) -> None:
        self.hold(0)
        self.socket.close()
        self.closed.set()
