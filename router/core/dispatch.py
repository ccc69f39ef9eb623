"""Which part handles which frame and which signal. This is all the wiring between the layers."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from contrada.errors import ProtocolError
from contrada.protocol import frames
from contrada.protocol.layouts import wire_name
from contrada.router.core.context import Reloaded
from contrada.router.core.feature import Feature, Handlers, Released
from contrada.router.core.inputs import Reload, Stored
from contrada.router.core.overlay.membership import (
    LinksChanged,
    LogLost,
    ServersChanged,
    StreamsAnnounced,
    TreeChanged,
)
from contrada.router.core.overlay.neighbours import LinkJoined, LinkLeft, Neighbour, NextHopsChanged
from contrada.router.core.parts import Parts
from contrada.router.core.queries.topics import Queries
from contrada.router.core.scheduler import Signal
from contrada.router.core.sessions.catch_up import PageAccepted
from contrada.router.core.sessions.clients import Client, ClientLeft
from contrada.router.core.streams.feeds import Arrived, Begun, FeedAdded, Interrupted, Withheld
from contrada.router.core.streams.pages import PageRead
from contrada.router.core.streams.repair import AnswerArrived, EpochChanged, FetchArrived
from contrada.router.core.transport.access import DeniedError
from contrada.router.core.transport.connection import Connection
from contrada.router.core.transport.connections import STOPPING, Closed
from contrada.router.core.transport.send_queue import Stalled

_Table = dict[type, list[Callable[..., Any]]]


class Dispatch:
    def __init__(self, parts: Parts, features: Sequence[Feature]) -> None:
        self._parts = parts
        added = [each.handlers() for each in features]
        commands = _merged(each.commands for each in added)
        own = self._own_handlers(Queries(parts, features, commands))
        # So that no feature decodes a batch that is past a limit.
        guards = Handlers(from_client={frames.Publish: parts.publishing.check})
        handlers = [guards, *added, own]
        self._from_client = _merged(each.from_client for each in handlers)
        self._past_guards = _merged(each.from_client for each in handlers[1:])
        self._from_link = _merged(each.from_link for each in handlers)
        self._from_neighbour = _merged(each.from_neighbour for each in handlers)
        self._signals = _merged(each.signals for each in handlers)

    def on_signal(self, signal: Signal) -> None:
        """Hand it to the features that listen, and then to the parts."""
        for handler in self._signals.get(type(signal), ()):
            if handler(signal) is True:
                return

    def on_frame(self, connection: Connection, frame: frames.Frame) -> None:
        """Handle it, and all that it signals. A fault in it ends the connection."""
        parts = self._parts
        try:
            if type(frame) is frames.Goodbye:
                self._on_goodbye(connection, frame)
            elif connection.role == "client":
                client = parts.clients.by_connection[connection.number]
                _hand_out(self._from_client, client, frame, "a client")
            elif connection.role == "link":
                self._on_brokers_frame(parts.neighbours.by_connection[connection.number], frame)
            else:
                self._on_first_frame(connection, frame)
            parts.context.scheduler.flush_signals()
        except DeniedError as error:
            parts.connections.cut_off(connection, "denied", str(error), frames.DENIED)
        except ProtocolError as error:
            parts.connections.on_protocol_error(connection, str(error))

    def _own_handlers(self, queries: Queries) -> Handlers:
        p = self._parts
        return Handlers(
            from_client={
                frames.Publish: p.publishing.on_publish,
                frames.Checkpoint: p.publishing.on_checkpoint,
                frames.Advertise: p.advertisements.on_advertise,
                frames.Unadvertise: p.advertisements.on_unadvertise,
                frames.MoreFilters: lambda client, f: p.subscriptions.stage(client, f.filters),
                frames.Subscribe: p.subscriptions.on_subscribe,
                frames.Unsubscribe: p.subscriptions.on_unsubscribe,
                frames.Pause: p.subscriptions.on_pause,
                frames.Survey: queries.from_client,
                frames.Ack: self._on_clients_ack,
                frames.Pace: lambda client, frame: client.connection.on_pace(frame.compress),
                frames.Echo: lambda client, frame: client.connection.on_echo(frame),
                frames.Heartbeat: lambda client, frame: None,
                frames.Reached: lambda client, frame: None,  # Every client sends it.
            },
            from_link={
                frames.Routes: p.propagation.on_frame,
                frames.Withdraw: p.propagation.on_frame,
                frames.InForce: p.propagation.on_frame,
                frames.Events: p.feeds.on_events,
                frames.Marks: p.feeds.on_marks,
                frames.Begin: p.feeds.on_begin,
                frames.Interrupt: p.feeds.on_interrupt,
                frames.Probe: p.repair.on_request,
                frames.Fetch: p.repair.on_request,
                frames.Reading: p.repair.on_answer,
                frames.Page: p.repair.on_answer,
                frames.Survey: queries.from_link,
            },
            from_neighbour={
                frames.Heartbeat: lambda _, frame: p.context.hear_time(frame.clock),
                frames.Checkpoint: _on_flow_control,
                frames.Ack: _on_flow_control,
                frames.Records: lambda n, f: p.membership.on_records(f.records, _connection(n)),
                frames.Admit: p.neighbours.on_admit,
                frames.Report: lambda _, frame: p.surveys.on_report(frame),
                frames.Done: lambda n, frame: p.surveys.on_done(_connection(n), frame.request),
            },
            signals={
                Reload: lambda signal: p.context.reload(signal.cluster),
                Reloaded: self._on_reloaded,
                Stored: lambda signal: p.writers[signal.priority].on_stored(signal.floor),
                # From transport
                Closed: self._on_closed,
                Stalled: self._on_stalled,
                # From overlay
                LinksChanged: lambda _: p.convergence.on_links_changed(),
                TreeChanged: lambda _: p.neighbours.follow_tree(),
                LinkJoined: lambda signal: p.propagation.on_link_joined(signal.link),
                LinkLeft: self._on_link_left,
                NextHopsChanged: lambda _: p.feeds.follow_next_hops(),
                ServersChanged: lambda _: p.feeds.follow_next_hops(),
                StreamsAnnounced: lambda signal: p.feeds.on_announced(signal.record),
                LogLost: lambda signal: p.resuming.on_log_lost(signal.record),
                # From streams
                Arrived: self._on_arrived,
                Withheld: p.readers.on_withheld,
                FeedAdded: lambda signal: p.readers.on_feed_added(signal.feed),
                Begun: p.resuming.on_begun,
                Interrupted: self._on_interrupted,
                EpochChanged: p.readers.on_epoch_changed,
                FetchArrived: lambda signal: p.pages.read(signal.fetch),
                PageRead: lambda signal: p.repair.answer(signal.page),
                AnswerArrived: self._on_answer,
                # From sessions
                PageAccepted: p.catch_up.on_page_accepted,
                ClientLeft: self._on_client_left,
                # From features
                Released: self._on_released,
            },
        )

    # Frames

    def _on_first_frame(self, connection: Connection, frame: frames.Frame) -> None:
        parts, context = self._parts, self._parts.context
        is_broker = connection.dialled or (isinstance(frame, frames.Hello) and frame.peering)
        if context.draining and not (is_broker and context.takes_links):
            parts.connections.dismiss(connection, STOPPING)
        elif connection.dialled and isinstance(frame, frames.Welcome):
            parts.handshake.on_welcome(connection, frame)
        elif connection.dialled or not isinstance(frame, frames.Hello):
            expected = "Welcome" if connection.dialled else "Hello"
            raise ProtocolError(f"the first frame must be {expected}, not {wire_name(type(frame))}")
        elif frame.peering:
            parts.handshake.on_hello(connection, frame, frame.peering)
        else:
            parts.clients.on_hello(connection, frame)

    def _on_brokers_frame(self, neighbour: Neighbour, frame: frames.Frame) -> None:
        if type(frame) not in self._from_link:
            _hand_out(self._from_neighbour, neighbour, frame, "a broker")
            return
        if type(frame) is frames.Begin:
            # It may come right behind the record that first puts its origin in the tree.
            self._parts.membership.derive_tree()
            self._parts.context.scheduler.flush_signals()
        if neighbour.current:
            _hand_out(self._from_link, neighbour.current, frame, "a broker")

    def _on_released(self, signal: Released) -> None:
        try:
            _hand_out(self._past_guards, signal.client, signal.frame, "a client")
        except ProtocolError as error:
            self._parts.connections.on_protocol_error(signal.client.connection, str(error))

    def _on_goodbye(self, connection: Connection, goodbye: frames.Goodbye) -> None:
        if client := self._parts.clients.by_connection.get(connection.number):
            client.has_left = True
        reason = f"it said: {goodbye.reason}" if goodbye.reason else "it closed the connection"
        self._parts.connections.close(connection, reason, goodbye.code)

    def _on_clients_ack(self, client: Client, ack: frames.Ack) -> None:
        if client.connection.on_ack(ack):
            self._parts.readers.on_room()

    # Signals that concern several parts

    def _on_reloaded(self, signal: Reloaded) -> None:
        self._parts.connections.reload()
        self._parts.neighbours.reload()
        for writer in self._parts.writers:
            writer.reload()
        self._parts.clients.reload(signal.before)

    def _on_closed(self, signal: Closed) -> None:
        self._parts.neighbours.on_closed(signal)
        self._parts.clients.on_closed(signal)

    def _on_stalled(self, signal: Stalled) -> None:
        parts = self._parts
        if client := parts.clients.by_connection.get(signal.connection):
            parts.readers.on_stalled(client, signal.priority)
        elif (other := parts.neighbours.by_connection.get(signal.connection)) and other.link:
            parts.feeds.on_stalled(other.link, signal.priority)

    def _on_link_left(self, signal: LinkLeft) -> None:
        self._parts.propagation.on_link_left(signal.link)
        self._parts.feeds.on_link_left(signal.link)
        self._parts.surveys.on_link_left(signal.link)

    def _on_arrived(self, signal: Arrived) -> None:
        self._parts.readers.on_arrived(signal)
        self._parts.holding.on_arrived(signal)

    def _on_answer(self, signal: AnswerArrived) -> None:
        self._parts.catch_up.on_answer(signal)
        self._parts.waiting.on_answer(signal)

    def _on_interrupted(self, signal: Interrupted) -> None:
        self._parts.removals.on_interrupted(signal.feed)
        self._parts.readers.on_interrupted(signal)

    def _on_client_left(self, signal: ClientLeft) -> None:
        self._parts.grace_periods.on_client_left(signal.client)
        self._parts.advertisements.on_client_left(signal.client)
        self._parts.subscriptions.on_client_left(signal.client)
        self._parts.publishing.on_client_left(signal.client)


def _merged(tables: Iterable[dict[type, Any]]) -> _Table:
    merged: _Table = defaultdict(list)
    for table in tables:
        for kind, handler in table.items():
            merged[kind].append(handler)
    for_all = merged.pop(object, [])
    return {kind: for_all + handlers for kind, handlers in merged.items()}


def _hand_out(table: _Table, sender: object, frame: frames.Frame, role: str) -> None:
    if (handlers := table.get(type(frame))) is None:
        raise ProtocolError(f"{role} may not send {wire_name(type(frame))}")
    for handler in handlers:
        if handler(sender, frame) is True:
            return


def _connection(neighbour: Neighbour) -> Connection:
    assert neighbour.connection
    return neighbour.connection


def _on_flow_control(neighbour: Neighbour, frame: frames.Checkpoint | frames.Ack) -> None:
    if isinstance(frame, frames.Ack):
        _connection(neighbour).on_ack(frame)
    else:
        _connection(neighbour).queue(frame.priority).on_checkpoint(frame.position)
