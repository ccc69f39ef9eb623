"""The handshake between two brokers: the dialler says `Hello`, and the listener `Welcome`.

A link needs the newest version. The dialler still offers the oldest, and refuses the `Welcome`:
only then does a listener that is too old show our reason in its status.
"""

from contrada.errors import ProtocolError
from contrada.protocol.frames import (
    COMPRESSION,
    NAME_TAKEN,
    NEWEST_VERSION,
    OLDEST_VERSION,
    RETIRED,
    Frame,
    Hello,
    Peering,
    Roster,
    Welcome,
    too_old,
)
from contrada.router.core.context import Context
from contrada.router.core.effects import Close
from contrada.router.core.overlay.neighbours import Neighbour, Neighbours
from contrada.router.core.transport.connection import Connection
from contrada.router.core.transport.connections import Closed, Connections, common_version


class Handshake:
    def __init__(self, context: Context, connections: Connections, neighbours: Neighbours) -> None:
        self._context = context
        self._connections = connections
        self._neighbours = neighbours

    def on_dialled(self, number: int, address: str, name: str) -> None:
        """Say `Hello` on a connection that we asked for, if we still want it."""
        context = self._context
        if (neighbour := self._neighbours.end_dial(name)) is None:
            context.effects.append(Close(number))
            return
        connection = self._connections.open(number, address, name)
        self._neighbours.by_connection[number] = neighbour
        cluster, heartbeat = context.cluster, float(neighbour.settings.heartbeat_seconds)
        peering = Peering(cluster.name, name, cluster.strategy.name, context.epoch, heartbeat)
        capabilities = [COMPRESSION] if self._asks_to_compress(neighbour) else []
        token = self._connections.access.own_token
        hello = Hello(OLDEST_VERSION, NEWEST_VERSION, capabilities, context.name, peering, token)
        hello.clock = context.hybrid_time()
        connection.send(hello)
        self._connections.keep_beating(connection, heartbeat)

    def on_dial_failed(self, name: str, reason: str) -> None:
        """Try again later, if the link is still wanted."""
        if neighbour := self._neighbours.end_dial(name):
            self._neighbours.lose(neighbour, reason)

    def on_hello(self, connection: Connection, hello: Hello, peering: Peering) -> None:
        """Welcome a broker that has dialled us, or refuse it."""
        connections = self._connections
        version = common_version(hello.oldest_version, hello.newest_version)
        connections.access.check_dialler(hello.name, hello.token, connection.certified)
        if self._is_forgotten(hello.name, peering):
            # It stops, or it would go on taking events that nobody else will get.
            reason = f"{hello.name} was retired: to bring it back, run contrada retire --undo"
            connections.cut_off(connection, "brokers_refused", reason, NAME_TAKEN)
            return
        neighbour = self._identify(hello.name, peering)
        if version < NEWEST_VERSION:
            reason = too_old(f"broker {neighbour.name}", version)
            neighbour.last_error = neighbour.last_error if neighbour.connection else reason
            connections.cut_off(connection, "brokers_refused", reason)
            return
        if old := neighbour.connection:
            if neighbour.epoch != peering.epoch:
                self._refuse_rival(connection, neighbour, old, peering.epoch)
                return
            # It would not dial again unless the old connection were dead at its end.
            connections.close(old, reason := "it dialled anew")
            self._neighbours.on_closed(Closed(old, reason, ""))
        self._context.hear_time(hello.clock)
        agrees = COMPRESSION in hello.capabilities and neighbour.settings.compression is not False
        capabilities = [COMPRESSION] if agrees else []
        connection.send(connections.welcome(version, capabilities, peering.heartbeat_seconds))
        self._finish(connection, neighbour, peering.epoch, capabilities)
        connections.keep_beating(connection, peering.heartbeat_seconds)

    def on_welcome(self, connection: Connection, welcome: Welcome) -> None:
        """The broker that we dialled has accepted us."""
        neighbour = self._neighbours.by_connection[connection.number]
        self._connections.access.check_certificate(neighbour.name, connection.certified)
        if common_version(welcome.version, welcome.version) < NEWEST_VERSION:
            reason = too_old(f"broker {neighbour.name}", welcome.version)
            self._connections.cut_off(connection, "brokers_refused", reason)
            return
        if neighbour.name not in self._neighbours.by_name:
            # It dials nobody, and would go on taking events that nobody else will get.
            connection.send(Roster(retirements=self._context.cluster.roster.retirements))
            self._connections.dismiss(connection, f"{neighbour.name} was retired")
            return
        self._context.hear_time(welcome.clock)
        self._finish(connection, neighbour, welcome.epoch, welcome.capabilities)

    def may_displace(self, frame: Frame) -> bool:
        """Whether this first frame may end a link's present connection."""
        if not (isinstance(frame, Hello) and frame.peering):
            return False
        neighbour = self._neighbours.by_name.get(frame.name)
        return bool(neighbour and neighbour.connection)

    def _asks_to_compress(self, neighbour: Neighbour) -> bool:
        link = neighbour.settings
        return (
            self._context.cluster.is_remote(link) if link.compression is None else link.compression
        )

    def _is_forgotten(self, name: str, theirs: Peering) -> bool:
        cluster = self._context.cluster
        is_retired = theirs.cluster == cluster.name and cluster.retirement_of(name) == RETIRED
        return is_retired and name not in cluster.brokers

    def _identify(self, name: str, theirs: Peering) -> Neighbour:
        """The neighbour that has dialled us, if its cluster file agrees with ours."""
        cluster, our_name = self._context.cluster, self._context.name
        if (theirs.cluster, theirs.listener) != (cluster.name, our_name):
            raise ProtocolError(
                f"{name!r} dialled for {theirs.listener!r} of cluster {theirs.cluster!r}, and "
                f"reached {our_name!r} of cluster {cluster.name!r}"
            )
        neighbour = self._neighbours.by_name.get(name)
        if neighbour is None or neighbour.we_dial:
            raise ProtocolError(f"{our_name}'s cluster file has no link on which {name!r} dials")
        if theirs.strategy != cluster.strategy.name:
            raise ProtocolError(
                f"the cluster files of {name} and {our_name} disagree about the strategy: "
                "give both the same file"
            )
        if theirs.heartbeat_seconds < 0.01:
            raise ProtocolError("a link's heartbeat must be at least 10 ms")
        return neighbour

    def _refuse_rival(
        self, connection: Connection, neighbour: Neighbour, old: Connection, epoch: int
    ) -> None:
        """It may be the same broker, restarted. It is not if the old one answers a ping."""
        if neighbour.rival is None or neighbour.rival[0] != epoch:
            neighbour.rival = epoch, old.ping()
        code = NAME_TAKEN if neighbour.rival[1]() else ""
        unless = "" if code else "unless this one has just restarted, "
        reason = f"another broker is connected as {neighbour.name}: {unless}give each its own name"
        self._connections.cut_off(connection, "brokers_refused", reason, code)

    def _finish(
        self, connection: Connection, neighbour: Neighbour, epoch: int, capabilities: list[str]
    ) -> None:
        connection.become_link(COMPRESSION in capabilities, neighbour.totals.bytes)
        self._neighbours.connect(neighbour, connection, epoch)
