"""The life of a connection: the handshake, heartbeats, and its end.

Silence is counted in our own heartbeats, not in seconds. A broker that was itself paused thus
reads what has arrived before it blames anyone.
"""

from collections import Counter
from dataclasses import dataclass

from contrada.errors import ProtocolError
from contrada.protocol.frames import (
    NEWEST_VERSION,
    OLDEST_VERSION,
    Frame,
    Goodbye,
    Heartbeat,
    Hello,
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
    Limits,
)
from contrada.router.core.channel import Channel
from contrada.router.core.clients import Client, Clients
from contrada.router.core.effects import Close, Effect, Log
from contrada.router.core.peers import Peer, Peers
from contrada.router.core.survey import Surveys


@dataclass(eq=False, slots=True)
class Connection:
    channel: Channel
    address: str
    dialled: Peer | None
    party: Client | Peer | None = None
    """None until the handshake is over."""
    silent_beats: int = 0


@dataclass(eq=False)
class Connections:
    cluster: str
    broker: str
    limits: Limits
    clients: Clients
    peers: Peers
    surveys: Surveys
    counters: Counter[str]
    effects: list[Effect]

    def __post_init__(self) -> None:
        self.by_number: dict[int, Connection] = {}

    def open(self, number: int, address: str, dialled: Peer | None) -> None:
        channel = Channel(number, self.effects, self.limits.max_queue_size)
        self.by_number[number] = Connection(channel, address, dialled)
        if dialled:
            peering = self.peers.peering(dialled)
            channel.send(Hello(OLDEST_VERSION, NEWEST_VERSION, [], self.broker, peering))

    def max_frame_size(self, connection: Connection) -> int:
        if connection.dialled or isinstance(connection.party, Peer):
            return MAX_FRAME_SIZE
        if connection.party:
            return max(MAX_REQUEST_SIZE, self.limits.max_event_size + MAX_HANDSHAKE_SIZE)
        return MAX_HANDSHAKE_SIZE

    def greet(self, connection: Connection, frame: Frame, now: float) -> None:
        """Handle the first frame."""
        if connection.dialled and isinstance(frame, Welcome):
            _common_version(frame.version, frame.version)
            connection.party = connection.dialled
            self.peers.connect(connection.dialled, connection.channel, now)
        elif not connection.dialled and isinstance(frame, Hello):
            self._welcome(connection, frame, now)
        else:
            expected = "Welcome" if connection.dialled else "Hello"
            raise ProtocolError(f"the first frame must be {expected}, not {type(frame).__name__}")

    def _welcome(self, connection: Connection, hello: Hello, now: float) -> None:
        version = _common_version(hello.oldest_version, hello.newest_version)
        if len(hello.name) > MAX_NAME_LENGTH:
            raise ProtocolError(f"a name is at most {MAX_NAME_LENGTH} characters")
        if hello.peering:
            peer = connection.party = self.peers.identify(hello.name, hello.peering)
            if peer.channel:
                # It would not dial again unless the old connection were dead at its end.
                self.close(self.by_number[peer.channel.connection], "it dialled anew", now)
            self.peers.connect(peer, connection.channel, now)
        elif len(self.clients.connected) < self.limits.max_connections:
            connection.party = Client(hello.name, connection.channel)
            self.clients.add(connection.party)
        else:
            reason = f"it has {self.limits.max_connections:,} clients (limits.max_connections)"
            self.cut_off(connection, "clients_refused", f"the broker is full: {reason}", now)
            return
        size = self.limits.max_event_size
        connection.channel.send(
            Welcome(version, [], self.cluster, self.broker, HEARTBEAT_SECONDS, size)
        )

    def beat(self, now: float) -> None:
        for connection in list(self.by_number.values()):
            party = connection.party
            patience = SILENT_BEATS_OF_CLIENT if isinstance(party, Client) else SILENT_BEATS
            connection.silent_beats += 1
            if connection.silent_beats > patience:
                awaited = "nothing was heard" if party else "no handshake came"
                reason = f"{awaited} for {patience * HEARTBEAT_SECONDS:g} s"
                self.cut_off(connection, "timeouts", reason, now)
            elif isinstance(party, Client) and self._has_stalled(party):
                reason = (
                    f"the client held up others for {self.limits.stall_timeout:g} s by not reading "
                    "its events: read every subscription, or close it (limits.stall_timeout)"
                )
                self.cut_off(connection, "clients_stalled", reason, now)
            elif party:
                connection.channel.send(Heartbeat())

    def _has_stalled(self, client: Client) -> bool:
        if client.channel.congested and client.channel.taken_bytes == client.taken_at_last_beat:
            client.stalled_seconds += HEARTBEAT_SECONDS
        else:
            client.stalled_seconds = 0.0
        client.taken_at_last_beat = client.channel.taken_bytes
        # The first beat that counts may have come just after the queue filled.
        return client.stalled_seconds > self.limits.stall_timeout

    def cut_off(self, connection: Connection, counter: str, reason: str, now: float) -> None:
        """End a connection for a fault of the other side, and tell it why."""
        self.counters[counter] += 1
        connection.channel.send(Goodbye(reason))
        if not (connection.dialled or isinstance(connection.party, Peer)):
            name = f"{connection.party.name!r} at " if connection.party else ""
            self.effects.append(Log("warning", f"cut off {name}{connection.address}: {reason}"))
        self.close(connection, reason, now)

    def close(self, connection: Connection, reason: str, now: float) -> None:
        channel = connection.channel
        del self.by_number[channel.connection]
        channel.close()
        self.effects.append(Close(channel.connection))
        party = connection.party or connection.dialled
        if isinstance(party, Client):
            self.clients.remove(party)
        elif party:
            self.surveys.forget(channel)
            self.peers.lose(party, reason, now)


def _common_version(oldest: int, newest: int) -> int:
    version = min(newest, NEWEST_VERSION)
    if version < max(oldest, OLDEST_VERSION):
        raise ProtocolError(
            f"no protocol version in common: this broker speaks {OLDEST_VERSION} to "
            f"{NEWEST_VERSION}, and the other side {oldest} to {newest}"
        )
    return version
