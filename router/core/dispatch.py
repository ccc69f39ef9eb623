"""Which part of the router handles which frame, and who may send it."""

from contrada.errors import ProtocolError
from contrada.protocol import frames
from contrada.protocol.frames import Frame
from contrada.protocol.layouts import wire_name
from contrada.router.core.edge.clients import Client
from contrada.router.core.parts import Parts
from contrada.router.core.routing.link import TreeLink
from contrada.router.core.routing.peers import Peer
from contrada.router.core.surveys import questions
from contrada.router.core.transport.channel import Channel
from contrada.router.core.transport.connections import Connection


def handle(parts: Parts, connection: Connection, frame: Frame) -> None:
    try:
        _hand_out(parts, connection, frame)
    except ProtocolError as error:
        parts.connections.on_fault(connection.channel, str(error))


def _hand_out(parts: Parts, connection: Connection, frame: Frame) -> None:
    party = connection.party
    if type(frame) is frames.Events and type(party) is Peer:
        if party.current:
            parts.forwarding.relay(party.current, frame)
    elif type(frame) is frames.Goodbye:
        reason = f"it said: {frame.reason}" if frame.reason else "it closed the connection"
        if isinstance(party, Client):
            party.has_left = True
        parts.connections.close(connection, reason, frame.code)
    elif party is None:
        parts.greeter.greet(connection, frame)
    elif isinstance(party, Client):
        if not party.user.peer or parts.border.lets_through(party, frame):
            _from_client(parts, party, frame)
    else:
        _from_peer(parts, party, connection.channel, frame)


def _from_client(parts: Parts, client: Client, frame: Frame) -> None:
    match frame:
        case frames.Publish():
            parts.origins[frame.priority].publish(client, frame)
        case frames.Checkpoint():
            parts.origins[frame.priority].on_checkpoint(client, frame.position)
        case frames.Ack():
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
            raise ProtocolError(f"a client may not send {wire_name(type(frame))}")


def _from_peer(parts: Parts, peer: Peer, channel: Channel, frame: Frame) -> None:
    if type(frame) in _ON_A_LINK:
        if type(frame) is frames.Begin:
            # It may come right behind the record that first puts its origin in the tree.
            parts.membership.derive_tree()
        if peer.current:
            _from_link(parts, peer.current, frame)
        return
    match frame:
        case frames.Heartbeat():
            parts.context.hear_time(frame.clock)
        case frames.Checkpoint():
            channel.lane(frame.priority).on_checkpoint(frame.position)
        case frames.Ack():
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
            raise ProtocolError(f"a broker may not send {wire_name(type(frame))}")


def _from_link(parts: Parts, link: TreeLink, frame: Frame) -> None:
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


# These belong to one incarnation of a link, as events do. The rest belong to the connection.
_ON_A_LINK = {
    *(frames.Routes, frames.InForce, frames.Withdraw, frames.Survey),
    *(frames.Begin, frames.Interrupt, frames.Marks),
    *(frames.Probe, frames.Reading, frames.Fetch, frames.Page),
}
