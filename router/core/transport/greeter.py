"""The first frame of a connection, which makes it a client's or a broker's, or ends it."""

from operator import countOf

from contrada.errors import ProtocolError
from contrada.protocol.frames import (
    COMPRESSION,
    DENIED,
    FRAGMENTS,
    NAME_TAKEN,
    NEWEST_VERSION,
    OLDEST_VERSION,
    Frame,
    Hello,
    Peering,
    Welcome,
)
from contrada.protocol.layouts import wire_name
from contrada.protocol.limits import HEARTBEAT_SECONDS
from contrada.router.core.context import Context
from contrada.router.core.edge.clients import Client, Clients
from contrada.router.core.effects import Compress
from contrada.router.core.routing.peers import Peer, Peers
from contrada.router.core.transport.access import DeniedError
from contrada.router.core.transport.connections import STOPPING, Connection, Connections
from contrada.topology.model import User

# In microseconds. No client can move the hybrid clock further ahead, and so to its end.
_CENTURY = 100 * 365 * 86_400 * 10**6


class Greeter:
    def __init__(
        self,
        context: Context,
        connections: Connections,
        clients: Clients,
        peers: Peers,
        durable: bool,
    ) -> None:
        self._context = context
        self._connections = connections
        self._clients = clients
        self._peers = peers
        self._durable = durable

    def may_displace(self, frame: Frame) -> bool:
        """Whether greeting this may end a link's present connection."""
        peer = isinstance(frame, Hello) and frame.peering and self._peers.by_name.get(frame.name)
        return bool(peer and peer.channel)

    def greet(self, connection: Connection, frame: Frame) -> None:
        self._connections.strangers.discard(connection)
        try:
            self._greet(connection, frame)
        except DeniedError as error:
            self._connections.cut_off(connection, "denied", str(error), DENIED)

    def _greet(self, connection: Connection, frame: Frame) -> None:
        is_broker = connection.dialled or (isinstance(frame, Hello) and frame.peering)
        if self._context.draining and not (is_broker and self._context.takes_links):
            self._connections.send_away(connection, STOPPING)
        elif connection.dialled and isinstance(frame, Welcome):
            self._connections.access.check_certificate(
                connection.dialled.name, connection.certified
            )
            _common_version(frame.version, frame.version)
            self._context.hear_time(frame.clock)
            self._link(connection, connection.dialled, frame.epoch, frame.capabilities)
        elif not connection.dialled and isinstance(frame, Hello):
            version = _common_version(frame.oldest_version, frame.newest_version)
            if frame.peering:
                self._greet_broker(connection, version, frame, frame.peering)
            else:
                self._greet_client(connection, version, frame)
        else:
            expected = "Welcome" if connection.dialled else "Hello"
            raise ProtocolError(f"the first frame must be {expected}, not {wire_name(type(frame))}")

    def _greet_client(self, connection: Connection, version: int, hello: Hello) -> None:
        user = self._connections.access.user_for(hello.token, connection.certified)
        is_insider = connection.certified == self._context.name
        connection.has_reserved_room = self._is_expected_peer(user)
        reason = connection.lack_of_room
        limit = self._context.limits.max_connections
        if len(self._clients.connected) >= limit and not is_insider:
            reason = f"the broker is full: it has {limit:,} clients (limits.max_connections)"
        if reason and not connection.has_reserved_room:
            self._connections.cut_off(connection, "clients_refused", reason)
            return
        connection.party = Client(hello.name, user, connection.channel, self._context.now.steady)
        connection.party.is_insider = is_insider
        self._clients.add(connection.party)
        self._context.hear_time(min(hello.clock, self._context.read_clock() + _CENTURY))
        self._welcome(connection, version, [], HEARTBEAT_SECONDS)

    def _is_expected_peer(self, user: User) -> bool:
        """It has one connection, and may dial again before the old one is known to be dead."""
        connected = (client.user.peer for client in self._clients.connected)
        return bool(user.peer) and countOf(connected, user.peer) < 2

    def _greet_broker(
        self, connection: Connection, version: int, hello: Hello, peering: Peering
    ) -> None:
        self._connections.access.check_dialler(hello.name, hello.token, connection.certified)
        peer = self._peers.identify(hello.name, peering)
        if peer.channel and peer.epoch != peering.epoch:
            code = NAME_TAKEN if self._peers.outlives_rival(peer, peering.epoch) else ""
            doubt = "" if code else "unless this one has just restarted, "
            reason = f"another broker is connected as {peer.name}: {doubt}give each its own name"
            self._connections.cut_off(connection, "brokers_refused", reason, code)
            return
        if peer.channel:
            # It would not dial again unless the old connection were dead at its end.
            self._connections.close(
                self._connections.by_number[peer.channel.connection], "it dialled anew"
            )
        self._context.hear_time(hello.clock)
        capabilities = [name for name in hello.capabilities if name in (COMPRESSION, FRAGMENTS)]
        self._welcome(connection, version, capabilities, peering.heartbeat_seconds)
        self._link(connection, peer, peering.epoch, capabilities)
        self._connections.keep_beating(connection, peering.heartbeat_seconds)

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
        welcome.clock = context.hybrid_time()
        connection.channel.send(welcome)

    def _link(
        self, connection: Connection, peer: Peer, epoch: int, capabilities: list[str]
    ) -> None:
        connection.party, connection.silent_beats = peer, 0
        connection.has_reserved_room = True
        connection.channel.become_link(FRAGMENTS in capabilities)
        if COMPRESSION in capabilities:
            self._context.effects.append(Compress(connection.channel.connection))
        self._peers.connect(peer, connection.channel, epoch)


def _common_version(oldest: int, newest: int) -> int:
    version = min(newest, NEWEST_VERSION)
    if version < max(oldest, OLDEST_VERSION):
        raise ProtocolError(
            f"no protocol version in common: this broker speaks {OLDEST_VERSION} to "
            f"{NEWEST_VERSION}, and the other side {oldest} to {newest}: upgrade the older"
        )
    return version
