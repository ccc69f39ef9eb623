"""One broker, as a state machine.

Each input takes something that happened and the time, and returns the effects to carry out.
`deadline` says when to call `tick`. The router only hands each frame to the part that owns it.
"""

import math
from collections.abc import Iterable
from typing import Any

from contrada.errors import ProtocolError
from contrada.protocol import frames
from contrada.protocol.frames import Frame
from contrada.protocol.instant import Instant
from contrada.router.core.context import Context
from contrada.router.core.drain import Drain
from contrada.router.core.edge.clients import Client
from contrada.router.core.effects import Close, Effect
from contrada.router.core.logs.log import Entry, Floor, History
from contrada.router.core.parts import Parts
from contrada.router.core.routing.link import TreeLink
from contrada.router.core.routing.peers import Peer
from contrada.router.core.surveys import questions, reports
from contrada.router.core.transport.channel import Channel
from contrada.router.core.transport.connections import Connection
from contrada.topology.model import Cluster


class Router:
    def __init__(self, cluster: Cluster, name: str, histories: list[History], now: Instant) -> None:
        """There is a history for each priority."""
        self._context = Context(cluster, name, histories[0].epochs[-1].epoch, now)
        self.parts = Parts(self._context, histories, self._fault)
        self._connections = self.parts.connections
        self._durable = histories[0].durable

    @property
    def deadline(self) -> float:
        """When `tick` is next due, on the steady clock."""
        return -math.inf if self.parts.propagation.busy else self._context.next_timer

    def max_frame_size(self, connection: int) -> int:
        """The largest frame that a driver should now read from this connection."""
        known = self._connections.by_number.get(connection)
        return self._connections.max_frame_size(known) if known else 0

    def status(self) -> dict[str, Any]:
        return reports.status(self.parts)

    # Inputs

    def connected(
        self, connection: int, address: str, now: Instant, dialled: str | None = None
    ) -> list[Effect]:
        """A connection was accepted, or made in answer to `Dial(dialled)`."""
        self._context.now = now
        peer = None if dialled is None else self.parts.peers.dialled(dialled)
        if dialled and not peer:
            return [Close(connection)]
        self._connections.open(connection, address, peer)
        return self._finish()

    def certified(self, connection: int, name: str | None) -> None:
        """Its TLS handshake is over, and showed a verified certificate with this name, or none."""
        if known := self._connections.by_number.get(connection):
            known.certified = name

    def has_admitted(self, connection: int) -> bool:
        known = self._connections.by_number.get(connection)
        return known is not None and known.party is not None

    def not_secured(self, connection: int, reason: str, now: Instant) -> list[Effect]:
        self._context.now = now
        if known := self._connections.by_number.get(connection):
            self._connections.cut_off(known, "handshakes_failed", reason)
        return self._finish()

    def reconfigure(self, cluster: Cluster, now: Instant) -> list[Effect]:
        """The cluster's name and strategy must be as they were."""
        self._context.now = now
        self.parts.reconfigure(cluster)
        return self._finish()

    def drain(self, now: Instant) -> list[Effect]:
        """Begin to stop. It ends with `Drained`."""
        self._context.now = now
        if not self._context.draining:
            Drain(self.parts).begin()
        return self._finish()

    def dial_failed(self, peer: str, reason: str, now: Instant) -> list[Effect]:
        self._context.now = now
        if known := self.parts.peers.dialled(peer):
            self.parts.peers.lose(known, reason)
        return self._finish()

    def disconnected(self, connection: int, reason: str, now: Instant) -> list[Effect]:
        self._context.now = now
        if known := self._connections.by_number.get(connection):
            self._connections.close(known, reason)
        return self._finish()

    def received(self, connection: int, arrived: Iterable[Frame], now: Instant) -> list[Effect]:
        """Bytes came, which completed these frames, if any. `arrived` may raise ProtocolError."""
        known = self._connections.by_number.get(connection)
        if known is None:
            return []
        self._context.now = now
        if known.party:
            known.silent_beats = 0
        try:
            for frame in arrived:
                self._handle(known, frame)
                if known.channel.closed:
                    break
        except ProtocolError as error:
            self._fault(known.channel, str(error))
        return self._finish()

    def stored(self, floor: Floor, now: Instant) -> list[Effect]:
        self._context.now = now
        self.parts.committing.popleft().stored(floor)
        return self._finish()

    def store_failed(self, reason: str, now: Instant) -> list[Effect]:
        self._context.now = now
        self.parts.committing.popleft().store_failed(reason)
        return self._finish()

    def loaded(
        self, request: int, floor: Floor, entries: list[Entry], now: Instant
    ) -> list[Effect]:
        self._context.now = now
        self.parts.pages.loaded(request, floor, entries)
        return self._finish()

    def tick(self, now: Instant) -> list[Effect]:
        self._context.now = now
        self._context.run_timers()
        if not self.parts.propagation.fresh:
            self.parts.propagation.work()
        return self._finish()

    def _finish(self) -> list[Effect]:
        """Do once what any number of frames may have called for."""
        parts = self.parts
        # A long job goes on only at ticks, so that it does not slow every input down.
        if parts.propagation.fresh:
            parts.propagation.work()
        if parts.catch_up.due:
            parts.catch_up.ask()
        if parts.membership.news:
            parts.membership.flood()
        if self._durable:
            for origin in reversed(parts.origins):
                origin.commit()
        effects = self._context.effects.copy()
        self._context.effects.clear()
        return effects

    # Who handles what

    def _handle(self, connection: Connection, frame: Frame) -> None:
        party = connection.party
        if type(frame) is frames.Events and type(party) is Peer:
            if party.current:
                self.parts.forwarding.relay(party.current, frame)
        elif type(frame) is frames.Goodbye:
            reason = f"it said: {frame.reason}" if frame.reason else "it closed the connection"
            if isinstance(party, Client):
                party.has_left = True
            self._connections.close(connection, reason, frame.code)
        elif party is None:
            self._connections.greet(connection, frame)
        elif isinstance(party, Client):
            if not party.user.peer or self.parts.border.lets_through(party, frame):
                self._from_client(party, frame)
        else:
            self._from_peer(party, connection.channel, frame)

    def _from_client(self, client: Client, frame: Frame) -> None:
        parts = self.parts
        match frame:
            case frames.Publish():
                parts.origins[frame.priority].publish(client, frame)
            case frames.Checkpoint():
                parts.origins[frame.priority].on_checkpoint(client, frame.position)
            case frames.Taken():
                if client.channel.on_taken(frame):
                    parts.catch_up.on_room()
            case frames.Heartbeat():
                pass
            case frames.MoreFilters():
                parts.subscribing.stage(client, frame.filters)
            case frames.Subscribe():
                parts.subscribing.subscribe(client, frame)
            case frames.Unsubscribe():
                parts.subscribing.unsubscribe(client, frame)
            case frames.Pause():
                parts.subscribing.pause(client, frame)
            case frames.Advertise():
                parts.advertising.advertise(client, frame)
            case frames.Unadvertise():
                parts.quenching.receive(client, frames.Unwatch(frame.advertisement))
                parts.advertising.unadvertise(client, frame)
            case frames.Watch() | frames.Unwatch() | frames.Heard():
                parts.quenching.receive(client, frame)
            case frames.Survey():
                questions.from_client(parts, client, frame)
            case frames.Join() | frames.Ask() | frames.Keep() | frames.Grant():
                parts.relay.from_client(client, frame)
            case _:
                raise ProtocolError(f"a client may not send {type(frame).__name__}")

    def _from_peer(self, peer: Peer, channel: Channel, frame: Frame) -> None:
        parts = self.parts
        if type(frame) in _ON_A_LINK:
            if type(frame) is frames.Begin:
                # It may come right behind the record that first puts its origin in the tree.
                parts.membership.derive_tree()
            if peer.current:
                self._from_link(peer.current, frame)
            return
        match frame:
            case frames.Heartbeat():
                pass
            case frames.Checkpoint():
                channel.lane(frame.priority).on_checkpoint(frame.position)
            case frames.Taken():
                channel.on_taken(frame)
            case frames.Records():
                parts.membership.hear(frame.records, channel)
            case frames.Admit():
                parts.peers.on_admit(peer, frame)
            case frames.Report():
                parts.surveys.pass_back(frame)
            case frames.Done():
                parts.surveys.finish(channel, frame.request)
            case frames.Ask() | frames.Left() | frames.Grant():
                parts.relay.pass_on(frame)
            case _:
                raise ProtocolError(f"a broker may not send {type(frame).__name__}")

    def _from_link(self, link: TreeLink, frame: Frame) -> None:
        parts = self.parts
        match frame:
            case frames.Routes() | frames.InForce() | frames.Withdraw():
                parts.propagation.submit(parts.propagation.receive(link, frame))
            case frames.Marks():
                parts.streams.on_marks(link, frame)
            case frames.Begin():
                parts.streams.on_begin(link, frame)
            case frames.Interrupt():
                parts.streams.on_interrupt(link, frame)
            case frames.Probe() | frames.Fetch():
                parts.streams.on_request(link, frame)
            case frames.Reading() | frames.Page():
                parts.streams.on_answer(link, frame)
            case frames.Survey():
                questions.from_link(parts, link.channel, frame)

    def _fault(self, channel: Channel, reason: str) -> None:
        if connection := self._connections.by_number.get(channel.connection):
            self._connections.cut_off(connection, "protocol_errors", reason)


# These belong to one incarnation of a link, as events do. The rest belong to the connection.
_ON_A_LINK = {
    *(frames.Routes, frames.InForce, frames.Withdraw, frames.Survey),
    *(frames.Begin, frames.Interrupt, frames.Marks),
    *(frames.Probe, frames.Reading, frames.Fetch, frames.Page),
}
