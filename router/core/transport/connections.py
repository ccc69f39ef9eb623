"""The life of a connection: its opening, its heartbeats, and its end.

Silence is counted in our own heartbeats, not in seconds. A broker that was itself paused thus
reads what has arrived before it blames anyone.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from contrada.protocol.frames import (
    COMPRESSION,
    FRAGMENTS,
    NEWEST_VERSION,
    OLDEST_VERSION,
    PLANNED,
    Goodbye,
    Heartbeat,
    Hello,
)
from contrada.protocol.limits import (
    HEARTBEAT_SECONDS,
    MAX_FRAME_SIZE,
    MAX_HANDSHAKE_SIZE,
    MAX_REQUEST_SIZE,
    SILENT_BEATS,
    SILENT_BEATS_OF_CLIENT,
)
from contrada.router.core.context import Context
from contrada.router.core.edge.clients import Client, Clients
from contrada.router.core.effects import Close
from contrada.router.core.routing.peers import Peer, Peers
from contrada.router.core.transport.access import Access
from contrada.router.core.transport.channel import Channel
from contrada.router.core.transport.strangers import Strangers
from contrada.router.core.turns import Backlog
from contrada.topology.model import Cluster

STOPPING = "the broker is stopping"


@dataclass(eq=False, slots=True)
class Connection:
    channel: Channel
    address: str
    dialled: Peer | None
    backlog: Backlog
    party: Client | Peer | None = None
    """None until the handshake is over."""
    silent_beats: int = 0
    certified: str | None = None
    """The name in its certificate."""
    lack_of_room: str | None = None
    has_reserved_room: bool = False
    """Links and peers get in however many clients there are."""


class Connections:
    def __init__(self, context: Context, clients: Clients, peers: Peers) -> None:
        self.by_number: dict[int, Connection] = {}
        self._context = context
        self._clients = clients
        self._peers = peers
        self.access = Access(context.cluster, context.name)
        self.strangers: Strangers[Connection] = Strangers()
        context.every(HEARTBEAT_SECONDS, self._beat_for_clients, punctual=True)

    def open(self, number: int, address: str, dialled: Peer | None) -> None:
        channel = Channel(number, self._context)
        connection = Connection(channel, address, dialled, Backlog(self._context.turns))
        self.by_number[number] = connection
        if dialled:
            capabilities = [FRAGMENTS, COMPRESSION] if dialled.settings.compression else [FRAGMENTS]
            name, peering = self._context.name, self._peers.peering(dialled)
            token = self.access.own_token
            hello = Hello(OLDEST_VERSION, NEWEST_VERSION, capabilities, name, peering, token)
            hello.clock = self._context.hybrid_time()
            channel.send(hello)
            self.keep_beating(connection, peering.heartbeat_seconds)
            return
        limit = self._context.limits.max_handshakes
        if oldest := self.strangers.add(connection, limit):
            reason = f"over {limit:,} connections are in their handshake (limits.max_handshakes)"
            self.cut_off(oldest, "handshakes_failed", reason)

    def follow_file(self, before: Cluster) -> None:
        """End each connection that was made on terms that the file no longer has."""
        context = self._context
        self.access = Access(context.cluster, context.name)
        size = before.brokers[context.name].limits.max_event_size
        stale = self._peers.follow_file()
        for connection in list(self.by_number.values()):
            party = connection.party or connection.dialled
            if party in stale:
                self.send_away(connection, "the cluster file has changed this link")
            elif not isinstance(party, Client):
                continue
            elif not self.access.still_admits(party.user):
                self.cut_off(connection, "clients_refused", "its user was changed or removed")
            elif size != context.limits.max_event_size:
                self.send_away(connection, "limits.max_event_size has changed")
            elif party.user.peer and (
                before.peers[party.user.peer].authority
                != context.cluster.peers[party.user.peer].authority
            ):
                self.send_away(connection, "its ca has changed")
            elif party.subscriptions and context.cluster.peers and not before.peers:
                # As they resume, they are set up to hear from peers.
                self.send_away(connection, "the cluster has its first peer")

    def max_frame_size(self, connection: Connection) -> int:
        if connection.dialled or isinstance(connection.party, Peer):
            return MAX_FRAME_SIZE
        if connection.party and connection.certified == self._context.name:
            return MAX_FRAME_SIZE  # A queue's keeper passes on what other origins took.
        if connection.party:
            return max(MAX_REQUEST_SIZE, self._context.limits.max_event_size + MAX_HANDSHAKE_SIZE)
        return MAX_HANDSHAKE_SIZE

    def in_turn(self, connection: Connection, action: Callable[[], None]) -> None:
        """Act now, or after all that came from it before. The end of a stranger harms no job."""
        if self._context.turns.is_busy and (connection.party or connection.backlog):
            connection.backlog.add(action)
        else:
            action()

    def keep_beating(self, connection: Connection, seconds: float) -> None:
        def beat() -> None:
            if not connection.channel.closed:
                self._beat(connection, seconds, SILENT_BEATS)
                self._context.after(seconds, beat, punctual=True)

        self._context.after(seconds, beat, punctual=True)

    def _beat_for_clients(self) -> None:
        """One timer serves them all, and also the strangers who have not yet said what they are."""
        for connection in list(self.by_number.values()):
            if isinstance(connection.party, Client):
                self._beat(connection, HEARTBEAT_SECONDS, SILENT_BEATS_OF_CLIENT)
            elif not (connection.party or connection.dialled):
                self._beat(connection, HEARTBEAT_SECONDS, SILENT_BEATS)

    def _beat(self, connection: Connection, seconds: float, patience: int) -> None:
        # With a backlog, it may not be being read.
        connection.silent_beats = 0 if connection.backlog else connection.silent_beats + 1
        if connection.silent_beats > patience:
            awaited = "nothing was heard" if connection.party else "no handshake came"
            reason = f"{awaited} for {patience * seconds:g} s"
            self.in_turn(connection, partial(self.cut_off, connection, "timeouts", reason))
        elif isinstance(connection.party, Peer):
            connection.channel.send(Heartbeat(self._context.hybrid_time()))
        elif connection.party:
            connection.channel.send(Heartbeat())

    def tell_time(self) -> None:
        for peer in self._peers.by_name.values():
            if peer.channel:
                peer.channel.send(Heartbeat(self._context.hybrid_time()))

    def on_fault(self, channel: Channel, reason: str) -> None:
        if connection := self.by_number.get(channel.connection):
            self.cut_off(connection, "protocol_errors", reason)

    def cut_off(self, connection: Connection, counter: str, reason: str, code: str = "") -> None:
        """End a connection for a fault of the other side, and tell it why."""
        self._context.counters[counter] += 1
        if not (connection.dialled or isinstance(connection.party, Peer)):
            name = f"{connection.party.name!r} at " if connection.party else ""
            incident = (name, connection.address.rpartition(":")[0], reason)
            self._context.warn_once(incident, f"cut off {name}{connection.address}: {reason}")
        connection.channel.send(Goodbye(reason, code))
        self.close(connection, reason)

    def send_away(self, connection: Connection, reason: str) -> None:
        """End a connection because the operator wants it so."""
        connection.channel.send(Goodbye(reason, PLANNED))
        self.close(connection, reason, PLANNED)

    def close(self, connection: Connection, reason: str, code: str = "") -> None:
        channel = connection.channel
        del self.by_number[channel.connection]
        self.strangers.discard(connection)
        connection.backlog.clear()
        channel.close()
        self._context.effects.append(Close(channel.connection))
        party = connection.party or connection.dialled
        if isinstance(party, Client):
            self._clients.remove(party)
        elif party:
            self._peers.lose(party, reason, code)
