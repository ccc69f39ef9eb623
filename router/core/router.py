"""One broker, as a state machine.

Each method takes something that happened and the time, and returns the effects to carry out.
`deadline` says when to call `tick`. The router only hands each frame to the part that owns it:

    connections   handshakes and heartbeats      peers         dialling other brokers
    clients       subscribing and advertising    propagation   spreading those along the tree
    forwarding    events                         surveys       status and routes
"""

import math
from collections import Counter
from collections.abc import Iterable
from typing import Any

from contrada.errors import ProtocolError
from contrada.protocol import frames
from contrada.protocol.frames import Frame
from contrada.protocol.limits import HEARTBEAT_SECONDS
from contrada.router.core import reports
from contrada.router.core.channel import Channel
from contrada.router.core.clients import Client, Clients
from contrada.router.core.connections import Connection, Connections
from contrada.router.core.effects import Effect, Instant
from contrada.router.core.forwarding import Forwarding
from contrada.router.core.link import TreeLink
from contrada.router.core.peers import Peers
from contrada.router.core.propagation import Propagation
from contrada.router.core.survey import Surveys
from contrada.router.core.table import Table
from contrada.topology.model import Cluster


class Router:
    def __init__(self, cluster: Cluster, name: str, epoch: int, now: Instant) -> None:
        """`epoch` is a random number that tells this run of the broker from its others."""
        limits = cluster.brokers[name].limits
        self._now = now
        self._next_beat = now.steady + HEARTBEAT_SECONDS
        self._effects: list[Effect] = []
        self._counters: Counter[str] = Counter()
        self.table = Table()
        self._propagation = Propagation(self.table, self._fault)
        self._clients = Clients(limits, self.table, self._propagation, self._counters)
        self._peers = Peers(cluster, name, self._propagation, self._effects)
        self._surveys = Surveys(name)
        self._forwarding = Forwarding(
            f"{cluster.name}/{name}", epoch, limits.max_event_size, self.table, self._clients
        )
        self._connections = Connections(
            cluster.name,
            name,
            limits,
            self._clients,
            self._peers,
            self._surveys,
            self._counters,
            self._effects,
        )

    @property
    def deadline(self) -> float:
        """When `tick` is next due, on the steady clock."""
        return -math.inf if self._propagation.busy else min(self._next_beat, self._peers.deadline)

    def max_frame_size(self, connection: int) -> int:
        """The largest frame that a driver should now read from this connection."""
        known = self._connections.by_number.get(connection)
        return self._connections.max_frame_size(known) if known else 0

    def status(self) -> dict[str, Any]:
        return reports.status(self._clients, self._peers, self._forwarding, self._counters)

    # Inputs

    def connected(
        self, connection: int, address: str, now: Instant, dialled: str | None = None
    ) -> list[Effect]:
        """A connection was accepted, or made in answer to `Dial(dialled)`."""
        peer = None if dialled is None else self._peers.by_name[dialled]
        self._connections.open(connection, address, peer)
        return self._finish(now)

    def dial_failed(self, peer: str, reason: str, now: Instant) -> list[Effect]:
        self._peers.lose(self._peers.by_name[peer], reason, now.steady)
        return self._finish(now)

    def disconnected(self, connection: int, reason: str, now: Instant) -> list[Effect]:
        if known := self._connections.by_number.get(connection):
            self._connections.close(known, reason, now.steady)
        return self._finish(now)

    def received(self, connection: int, arrived: Iterable[Frame], now: Instant) -> list[Effect]:
        """Bytes came, which completed these frames, if any. `arrived` may raise ProtocolError."""
        known = self._connections.by_number.get(connection)
        if known is None:
            return []
        self._now = now
        if known.party:
            known.silent_beats = 0
        try:
            for frame in arrived:
                self._handle(known, frame)
                if known.channel.closed:
                    break
        except ProtocolError as error:
            self._fault(known.channel, str(error))
        return self._finish(now)

    def tick(self, now: Instant) -> list[Effect]:
        if now.steady >= self._next_beat:
            self._next_beat = now.steady + HEARTBEAT_SECONDS
            self._connections.beat(now.steady)
        if now.steady >= self._peers.deadline:
            self._peers.dial_due(now.steady)
        self._now = now
        self._propagation.work()
        return self._finish(now)

    # Who handles what

    def _handle(self, connection: Connection, frame: Frame) -> None:
        party = connection.party
        match frame:
            case frames.Events() if not isinstance(party, Client) and party and party.link:
                self._forwarding.relay(party.link, frame)
            case frames.Goodbye():
                reason = f"it said: {frame.reason}" if frame.reason else "it closed the connection"
                self._connections.close(connection, reason, self._now.steady)
            case _ if party is None:
                self._connections.greet(connection, frame, self._now.steady)
            case frames.Heartbeat():
                pass
            case frames.Checkpoint():
                connection.channel.on_checkpoint(frame.position)
            case frames.Taken():
                connection.channel.on_taken(frame.position)
            case _ if isinstance(party, Client):
                self._from_client(party, frame)
            case _ if party and party.link:
                self._from_link(party.link, frame)
            case _:
                raise ProtocolError(f"a link that stands by may not carry {type(frame).__name__}")

    def _from_client(self, client: Client, frame: Frame) -> None:
        match frame:
            case frames.Publish():
                self._forwarding.publish(client, frame, self._now.wall)
            case frames.MoreFilters():
                self._clients.stage(client, frame.filters)
            case frames.Subscribe():
                self._clients.subscribe(client, frame)
            case frames.Unsubscribe():
                self._clients.unsubscribe(client, frame)
            case frames.Advertise():
                self._clients.advertise(client, frame)
            case frames.Unadvertise():
                self._clients.unadvertise(client, frame)
            case frames.Survey():
                client.begin_request()
                facts = self._facts(frame)
                self._surveys.start(client.channel, frame, facts, self._tree(), client.end_request)
            case _:
                raise ProtocolError(f"a client may not send {type(frame).__name__}")

    def _from_link(self, link: TreeLink, frame: Frame) -> None:
        match frame:
            case frames.Routes() | frames.Withdraw() | frames.InForce():
                self._propagation.submit(self._propagation.receive(link, frame))
            case frames.Survey():
                self._surveys.start(link.channel, frame, self._facts(frame), self._tree())
            case frames.Report():
                self._surveys.pass_back(frame)
            case frames.Done():
                self._surveys.finish(link.channel, frame.request)
            case _:
                raise ProtocolError(f"a broker may not send {type(frame).__name__}")

    def _facts(self, survey: frames.Survey) -> dict[str, Any]:
        if survey.topic == "routes":
            return reports.routes(self._peers, survey.limit)
        # A topic from a later version gets no facts from us, and is still passed on.
        return self.status() if survey.topic == "status" else {}

    def _tree(self) -> list[Channel]:
        return [peer.link.channel for peer in self._peers.by_name.values() if peer.link]

    def _fault(self, channel: Channel, reason: str) -> None:
        if connection := self._connections.by_number.get(channel.connection):
            self._connections.cut_off(connection, "protocol_errors", reason, self._now.steady)

    def _finish(self, now: Instant) -> list[Effect]:
        self._now = now
        # A long job goes on only at ticks, so that it does not slow every input down.
        if self._propagation.fresh:
            self._propagation.work()
        effects = self._effects.copy()
        self._effects.clear()
        return effects
