"""Sharing out the files that a process may open, among all of a broker's listeners.

- The broker first sets aside what it needs for its links, queues, peers, files and reloads.
- Clients may have most of the rest. Further ones are refused, and told why.
- Strangers, who have yet to be admitted, have what is left. One more pushes the oldest out. So
  every listener keeps accepting, and a broker that dials in is always heard.
"""

import contextlib
import logging
import math
import resource
import socket
from collections import defaultdict
from collections.abc import Callable

import trio

from contrada.topology.model import Cluster

logger = logging.getLogger("contrada.broker")

# Standard streams, the event loop, listeners and SQLite, and for a moment a reload or a look-up.
_OWN = 32
# An old connection, and dials to an IPv4 and an IPv6 address.
_PER_LINK = 3
# A state file, its write-ahead log, and both ends of a client within the process.
_PER_QUEUE = 4
# As for a queue, with a connection each way and their replacements.
_PER_PEER = 8
_FEWEST_STRANGERS, _MOST_KEPT_FOR_STRANGERS = 4, 64
_INCIDENT_SECONDS = 60.0


class Descriptors:
    def __init__(self, cluster: Cluster, name: str) -> None:
        self.name = name
        self.held_by_clients = 0
        self.strangers: defaultdict[object, dict[Guest, None]] = defaultdict(dict)
        """For each listener, the oldest first."""
        self._quiet_until = -math.inf
        self.follow_file(cluster)

    def follow_file(self, cluster: Cluster) -> None:
        links = sum(self.name in (link.dialler, link.listener) for link in cluster.links)
        queues = sum(queue.broker == self.name for queue in cluster.queues.values())
        peers = len(cluster.peers_of(self.name))
        self._reserved = _OWN + links * _PER_LINK + queues * _PER_QUEUE + peers * _PER_PEER

    def refusal(self) -> str | None:
        """Why there is no room for another client."""
        room = self._room()
        if self.held_by_clients < room - min(room / 4, _MOST_KEPT_FOR_STRANGERS):
            return None
        return "the broker is full: it may open no more files (ulimit -n)"

    async def make_room(self) -> None:
        """The busiest listener gives way, so that a storm at one leaves the others open."""
        count = sum(map(len, self.strangers.values()))
        if count <= max(self._room() - self.held_by_clients, _FEWEST_STRANGERS):
            return
        busiest = max(self.strangers.values(), key=len)
        oldest = next(iter(busiest))
        oldest.hold(0)
        oldest.push_out()
        self.warn("connections are dropped in their handshake")
        with trio.move_on_after(0.1):
            await oldest.closed.wait()

    def warn(self, trouble: str) -> None:
        if trio.current_time() >= self._quiet_until:
            self._quiet_until = trio.current_time() + _INCIDENT_SECONDS
            logger.error("%s: %s, for want of open files: raise ulimit -n", self.name, trouble)

    def _room(self) -> float:
        files, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
        if files == resource.RLIM_INFINITY:
            return math.inf
        return max(files - self._reserved, files // 4)


class Guest:
    """A connection that the broker did not ask for. It begins as a stranger."""

    def __init__(self, plug: socket.socket, descriptors: Descriptors, listener: object) -> None:
        self.plug = plug
        self.closed = trio.Event()
        self.push_out: Callable[[], None] = self._hang_up
        self._descriptors = descriptors
        self._strangers = descriptors.strangers[listener]
        self._held = 0
        self.become_stranger()

    def admit(self) -> str | None:
        """Count it as a client, or else say why not."""
        if not self._held:
            if refusal := self._descriptors.refusal():
                return refusal
            self.hold(1)
        return None

    def hold(self, count: int) -> None:
        """Take so many of the clients' descriptors. It is then no stranger."""
        self._strangers.pop(self, None)
        self._descriptors.held_by_clients += count - self._held
        self._held = count

    def become_stranger(self) -> None:
        self.hold(0)
        self._strangers[self] = None

    def close(self) -> None:
        self.hold(0)
        self.plug.close()
        self.closed.set()

    def _hang_up(self) -> None:
        """Whoever reads it then finds its end, and tidies up."""
        with contextlib.suppress(OSError):
            self.plug.shutdown(socket.SHUT_RDWR)
