"""A session as it is stored. Its times are by the wall clock there, as no other outlasts a restart.

A record of release 0.1 lacks each moment's epochs, a message's last two items, and its last four.
"""

import contextlib
from collections import deque
from typing import Any

import cbor2

from contrada.gateways.mqtt import messages
from contrada.gateways.mqtt.fields import FORWARDED, Properties, Property, read_properties
from contrada.gateways.mqtt.messages import Outgoing
from contrada.gateways.mqtt.packets import Message, Options
from contrada.gateways.mqtt.reasons import MqttError
from contrada.gateways.mqtt.session_state import PendingRetained, SessionState
from contrada.gateways.mqtt.subscriptions import Moment, Subscription, Subscriptions
from contrada.protocol.instant import Instant


def encode(state: SessionState, now: Instant) -> bytes:
    to_wall = now.wall - now.steady
    by_moment: dict[Moment, list[object]] = {}
    for each in state.subscriptions.by_pattern.values():
        fields = [each.pattern, each.options, each.text, each.identifier]
        by_moment.setdefault(each.began, []).append(fields)
    subscriptions = [[at.clocks, at.latest, group, at.epochs] for at, group in by_moment.items()]
    will = None
    if message := state.will:
        given = message.properties
        properties = [given.values, given.user, given.forwarded]
        will = [message.topic, message.payload, message.qos, message.retain, properties]
    flow = [
        [_stored(each, to_wall) for each in state.waiting],
        [(number, sent and _stored(sent, to_wall)) for number, sent in state.in_flight.items()],
        state.last_packet_id,
        [[each.patterns, each.cursor] for each in state.pending_retained],
    ]
    life = [state.expiry_seconds, _moved(state.left_at, to_wall), will]
    received = [sorted(state.unreleased), state.publisher, state.unconfirmed]
    last = [state.permission, state.totals_cursors]
    return cbor2.dumps([*life, subscriptions, state.cursor, flow, *received, *last])


def decode(data: bytes, now: Instant) -> SessionState:
    to_steady = now.steady - now.wall
    expiry, left_at, will, subscriptions, cursor, flow, unreleased, *more = cbor2.loads(data)
    waiting, in_flight, last_packet_id, pending_retained = flow
    if will:
        topic, payload, qos, retain, properties = will
        will = Message(topic, payload, qos, retain, Properties(*properties))
    made = []
    for clocks, latest, group, *epochs in subscriptions:
        began = Moment(clocks, latest, *epochs)
        for pattern, options, content, identifier in group:
            made.append(Subscription(pattern, Options(*options), content, identifier, began))
    more += ("", {}, "TRUE", {})[len(more) :]
    publisher, unconfirmed, permission, totals_cursors = more
    return SessionState(
        expiry,
        now.steady if left_at is None else min(now.steady, left_at + to_steady),
        will,
        Subscriptions(made),
        cursor,
        totals_cursors,
        [PendingRetained(*each) for each in pending_retained],
        deque(_outgoing(each, to_steady) for each in waiting),
        {number: sent and _outgoing(sent, to_steady) for number, sent in in_flight},
        last_packet_id,
        set(unreleased),
        publisher,
        unconfirmed,
        permission,
        is_unsaved=left_at is None,
    )


def _stored(message: Outgoing, to_wall: float) -> Outgoing:
    return message._replace(
        expires_at=_moved(message.expires_at, to_wall), event=message.all_attributes
    )


def _outgoing(stored: list[Any], to_steady: float) -> Outgoing:
    topic, payload, qos, retain, properties, expires_at, *more = stored
    event = more[0] if more else _event_of(topic, payload, properties)
    expires_at = _moved(expires_at, to_steady)
    return Outgoing(topic, payload, qos, retain, properties, expires_at, event, *more[1:])


def _event_of(topic: bytes, payload: bytes, properties: bytes) -> dict[str, Any]:
    """For release 0.1, which did not keep it."""
    given = Properties()
    # Several subscription identifiers are more than a device may send, and so cannot be read.
    with contextlib.suppress(MqttError):
        given = read_properties(properties, {*FORWARDED, Property.SUBSCRIPTION_ID})
    return messages.all_attributes(Message(topic[2:].decode(), payload, 0, False, given))


def _moved(time: float | None, seconds: float) -> float | None:
    return None if time is None else time + seconds
