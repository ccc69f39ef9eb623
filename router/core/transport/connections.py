"""The life of a connection: the handshake, heartbeats, and its end.

Silence is counted in our own heartbeats, not in seconds. A broker that was itself paused thus
reads what has arrived before it blames anyone.
"""

from dataclasses import dataclass

from contrada.errors import ProtocolError
from contrada.protocol.frames import (
    COMPRESSION,
    DENIED,
    NAME_TAKEN,
    NEWEST_VERSION,
    OLDEST_VERSION,
    PLANNED,
    Frame,
    Goodbye,
    Heartbeat,
    Hello,
    Peering,
    Welcome,
)
from contrada.protocol.limits import (
    HEARTBEAT_SECONDS,
    MAX_FRAME_SIZE,
    MAX_HANDSHAKE_SIZE,
    MAX_NAME_LENGTH,
    MAX_REQUEST_SIZE,
    SILENT_BEATS,
    SILENT_BEATS_OF_CLIENT,
)
from contrada.router.core.context import Context
from contrada.router.core.edge.clients import Client, Clients
from contrada.router.core.effects import Close, Compress
from contrada.router.core.routing.peers import Peer, Peers
from contrada.router.core.transport.access import Access, DeniedError
from contrada.router.core.transport.channel import Channel
from contrada.router.core.transport.strangers import Strangers
from contrada.topology.model import Cluster

STOPPING = "the broker is stopping"


@dataclass(eq=False, slots=True)
class Connection:
    channel: Channel
    address: str
    dialled: Peer | None
    party: Client | Peer | None = None
    """None until the handshake is over."""
    silent_beats: int = 0
    certified: str | None = None
    """The name in its certificate."""


class Connections:
    def __init__(self, context: Context, clients: Clients, peers: Peers, durable: bool) -> None:
        self.by_number: dict[int, Connection] = {}
        self._context = context
        self._clients = clients
        self._peers = peers
        self._durable = durable
        self._access = Access(context.cluster, context.name)
        self._strangers: Strangers[Connection] = Strangers()
        context.every(HEARTBEAT_SECONDS, self._beat_for_clients)

    def open(self, number: int, address: str, dialled: Peer | None) -> None:
        channel = Channel(number, self._context)
        connection = self.by_number[number] = Connection(channel, address, dialled)
        if dialled:
            capabilities = [COMPRESSION] if dialled.settings.compression else []
            name, peering = self._context.name, self._peers.peering(dialled)
            token = self._access.own_token
            channel.send(Hello(OLDEST_VERSION, NEWEST_VERSION, capabilities, name, peering, token))
            self._keep_beating(connection, peering.heartbeat_seconds)
            return
        limit = self._context.limits.max_handshakes
        if oldest := self._strangers.add(connection, limit):
            reason = f"over {limit:,} connections are in their handshake (limits.max_handshakes)"
            self.cut_off(oldest, "handshakes_failed", reason)

    def follow_file(self, before: Cluster) -> None:
        """End each connection that was made on terms that the file no longer has."""
        context = self._context
        self._access = Access(context.cluster, context.name)
        size = before.brokers[context.name].limits.max_event_size
        stale = self._peers.follow_file()
        for connection in list(self.by_number.values()):
            party = connection.party or connection.dialled
            if party in stale:
                self.send_away(connection, "the cluster file has changed this link")
            elif not isinstance(party, Client):
                continue
            elif not self._access.still_admits(party.user):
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

    def greet(self, connection: Connection, frame: Frame) -> None:
        """Handle the first frame."""
        self._strangers.discard(connection)
        try:
            self._greet(connection, frame)
        except DeniedError as error:
            self.cut_off(connection, "denied", str(error), DENIED)

    def _greet(self, connection: Connection, frame: Frame) -> None:
        is_broker = connection.dialled or (isinstance(frame, Hello) and frame.peering)
        if self._context.draining and not (is_broker and self._context.takes_links):
            self.send_away(connection, STOPPING)
        elif connection.dialled and isinstance(frame, Welcome):
            self._access.check_certificate(connection.dialled.name, connection.certified)
            _common_version(frame.version, frame.version)
            self._link(connection, connection.dialled, frame.epoch, frame.capabilities)
        elif not connection.dialled and isinstance(frame, Hello):
            version = _common_version(frame.oldest_version, frame.newest_version)
            if len(frame.name) > MAX_NAME_LENGTH:
                raise ProtocolError(f"a name is at most {MAX_NAME_LENGTH} characters")
            if frame.peering:
                self._greet_broker(connection, version, frame, frame.peering)
            else:
                self._greet_client(connection, version, frame)
        else:
            expected = "Welcome" if connection.dialled else "Hello"
            raise ProtocolError(f"the first frame must be {expected}, not {type(frame).__name__}")

    def _greet_client(self, connection: Connection, version: int, hello: Hello) -> None:
        user = self._access.user_for(hello.token, connection.certified)
        if len(self._clients.connected) >= (limit := self._context.limits.max_connections):
            reason = f"the broker is full: it has {limit:,} clients (limits.max_connections)"
            self.cut_off(connection, "clients_refused", reason)
            return
        connection.party = Client(hello.name, user, connection.channel, self._context.now.steady)
        connection.party.is_insider = connection.certified == self._context.name
        self._clients.add(connection.party)
        self._welcome(connection, version, [], HEARTBEAT_SECONDS)

    def _greet_broker(
        self, connection: Connection, version: int, hello: Hello, peering: Peering
    ) -> None:
        self._access.check_dialler(hello.name, hello.token, connection.certified)
        peer = self._peers.identify(hello.name, peering)
        if peer.channel and peer.epoch != peering.epoch:
            code = NAME_TAKEN if self._peers.outlives_rival(peer, peering.epoch) else ""
            doubt = "" if code else "unless this one has just restarted, "
            reason = f"another broker is connected as {peer.name}: {doubt}give each its own name"
            self.cut_off(connection, "brokers_refused", reason, code)
            return
        if peer.channel:
            # It would not dial again unless the old connection were dead at its end.
            self.close(self.by_number[peer.channel.connection], "it dialled anew")
        capabilities = [name for name in hello.capabilities if name == COMPRESSION]
        self._welcome(connection, version, capabilities, peering.heartbeat_seconds)
        self._link(connection, peer, peering.epoch, capabilities)
        self._keep_beating(connection, peering.heartbeat_seconds)

    def _welcome(
        self, connection: Connection, version: int, capabilities: list[str], heartbeat: float
    ) -> None:
        context = self._context
        cluster, name, size = context.cluster.name, context.name, context.limits.max_event_size
        welcome = Welcome(
            version, capabilities, cluster, name, heartbeat, size, context.epoch, self._durable
        )
        if isinstance(connection.party, Client):
            welcome.may_publish = str(connection.party.user.publish)
        connection.channel.send(welcome)

    def _link(
        self, connection: Connection, peer: Peer, epoch: int, capabilities: list[str]
    ) -> None:
        connection.party, connection.silent_beats = peer, 0
        if COMPRESSION in capabilities:
            self._context.effects.append(Compress(connection.channel.connection))
        self._peers.connect(peer, connection.channel, epoch)

    def _keep_beating(self, connection: Connection, seconds: float) -> None:
        def beat() -> None:
            if not connection.channel.closed:
                self._beat(connection, seconds, SILENT_BEATS)
                self._context.after(seconds, beat)

        self._context.after(seconds, beat)

    def _beat_for_clients(self) -> None:
        """One timer serves them all, and also the strangers who have not yet said what they are."""
        for connection in list(self.by_number.values()):
            if isinstance(connection.party, Client):
                self._beat(connection, HEARTBEAT_SECONDS, SILENT_BEATS_OF_CLIENT)
            elif not (connection.party or connection.dialled):
                self._beat(connection, HEARTBEAT_SECONDS, SILENT_BEATS)

    def _beat(self, connection: Connection, seconds: float, patience: int) -> None:
        connection.silent_beats += 1
        if connection.silent_beats > patience:
            awaited = "nothing was heard" if connection.party else "no handshake came"
            self.cut_off(connection, "timeouts", f"{awaited} for {patience * seconds:g} s")
        elif connection.party:
            connection.channel.send(Heartbeat())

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
        self._strangers.discard(connection)
        channel.close()
        self._context.effects.append(Close(channel.connection))
        party = connection.party or connection.dialled
        if isinstance(party, Client):
            self._clients.remove(party)
        elif party:
            self._peers.lose(party, reason, code)


def _common_version(oldest: int, newest: int) -> int:
    version = min(newest, NEWEST_VERSION)
    if version < max(oldest, OLDEST_VERSION):
        raise ProtocolError(
            f"no protocol version in common: this broker speaks {OLDEST_VERSION} to "
            f"{NEWEST_VERSION}, and the other side {oldest} to {newest}"
        )
    return version
