"""An MQTT message as an event, and an event as an MQTT message.

The event's payload is the message's. What only MQTT subscribers need travels in one reserved
attribute: a byte for QoS and RETAIN, the sender's signature, and the encoded properties.
"""

import contextlib
import hashlib
from collections.abc import Mapping
from itertools import islice
from typing import Any, NamedTuple

from contrada.client.core.consuming import QueuedEvent
from contrada.client.core.session import Session
from contrada.client.core.typed import parse_lineage
from contrada.covering.reserved import EXPIRES, KEY, MQTT, MQTT_HEAD_SIZE, TRACE, TYPE
from contrada.errors import InputError
from contrada.files.json_lines import to_json
from contrada.gateways.messages import (
    BODY_FOR_MQTT,
    as_permissions_see,
    header_text,
    message_of,
    publish_message,
)
from contrada.gateways.mqtt.fields import (
    FORWARDED,
    MAX_USER_PROPERTIES,
    Property,
    is_string,
    read_properties,
    string,
)
from contrada.gateways.mqtt.packets import Message
from contrada.gateways.mqtt.reasons import MqttError
from contrada.gateways.payloads import read_fields
from contrada.protocol.event import Event
from contrada.protocol.instant import microseconds
from contrada.protocol.limits import MAX_KEY_LENGTH
from contrada.protocol.priorities import NORMAL
from contrada.protocol.queues import WORKING
from contrada.protocol.traces import packed, valid_trace

_SIGNATURE_SIZE = MQTT_HEAD_SIZE - 1
_RETAIN = 4
_TYPE = "contrada-type"
_OF_ANOTHER_PROTOCOL = BODY_FOR_MQTT[MQTT]
_AS_JSON = Property.PAYLOAD_FORMAT.encode(b"\1") + Property.CONTENT_TYPE.encode(
    string("application/json")
)


class Outgoing(NamedTuple):
    """A message for one device, whichever version it speaks by the time that it is sent."""

    topic: bytes
    """With its length in front."""
    payload: bytes
    qos: int
    retain: bool
    properties: bytes
    expires_at: float | None
    """By the steady clock."""
    event: Event | dict[str, Any]
    """It is judged again at each connection, since its user may have been narrowed."""
    is_selected: bool = False
    """A subscription's SELECT made it, so its event may lack what a permission tests."""

    @property
    def all_attributes(self) -> dict[str, Any]:
        """What a permission sees of it."""
        return self.event._with_reserved() if isinstance(self.event, Event) else self.event

    @property
    def is_leased(self) -> bool:
        """Whether it is of a shared subscription, whose group waits to hear that it is done."""
        return type(self.event) is QueuedEvent and self.event._outcome == WORKING

    def end_lease(self) -> None:
        if type(self.event) is QueuedEvent:
            self.event.ack()


def signature(*names: str) -> bytes:
    return hashlib.blake2b(repr(names).encode(), digest_size=_SIGNATURE_SIZE).digest()


def publish(session: Session, message: Message, sender: bytes, wall: float) -> str | None:
    """Returns why it is partial, if it is.

    Raises RefusedError if the user may not, and EventError if it is too large even bare.
    """
    topic, payload, properties = message.topic, message.payload, message.properties
    flags = message.qos | _RETAIN if message.retain else message.qos
    reserved: dict[str, object] = {MQTT: b"%c%b%b" % (flags, sender, properties.forwarded)}
    if message.retain and payload:
        reserved[KEY] = _key(topic)
    if properties.values and Property.MESSAGE_EXPIRY in properties.values:
        # With no time at all, it could not even reach those who are waiting for it.
        seconds = max(1, properties.values[Property.MESSAGE_EXPIRY])
        reserved[EXPIRES] = microseconds(unstepped_wall(session, wall) + seconds)
    headers, own = dict(properties.user), {"topic": topic}
    whole = reserved | _context_in(headers) if headers else reserved
    _, fault = publish_message(
        # When there is room only for its topic, there may be none for its trace.
        lambda kept, more: session.publish(
            kept, payload, NORMAL, (reserved if kept is own else whole) | more
        ),
        headers,
        read_fields(payload),
        own,
    )
    if message.retain and not payload:
        session.forget(_key(topic))
    return fault


def _context_in(headers: Mapping[str, str]) -> dict[str, object]:
    """Its trace and its class, as far as they are valid. They stay attributes in any case."""
    context: dict[str, object] = {TRACE: packed(trace)} if (trace := valid_trace(headers)) else {}
    if _TYPE in headers:
        with contextlib.suppress(InputError):
            context[TYPE] = parse_lineage(headers[_TYPE])
    return context


def unstepped_wall(session: Session, wall: float) -> float:
    """What the wall clock would read, had it not been set since the broker started."""
    return session.outbox.clocks.for_deadlines(session.outbox.send_queues[NORMAL].publisher, wall)


def all_attributes(message: Message) -> dict[str, Any]:
    """What a permission sees of it."""
    own = {"topic": message.topic}
    return as_permissions_see(dict(message.properties.user), message.payload, own)


def _key(topic: str) -> str:
    if len(topic) <= MAX_KEY_LENGTH:
        return topic
    # No topic holds a #, so this is no other's key.
    return f"#{hashlib.sha256(topic.encode()).hexdigest()}"


def contents(event: Event) -> tuple[bytes, int, bool, bytes, bytes]:
    """Its payload, QoS, RETAIN flag, sender's signature and properties."""
    extras = event._reserved(MQTT)
    if type(extras) is bytes and (len(extras) == MQTT_HEAD_SIZE or _has_sound_properties(extras)):
        flags, sender, properties = extras[0], extras[1:MQTT_HEAD_SIZE], extras[MQTT_HEAD_SIZE:]
        if (payload := event.payload) is None:  # A SELECT has left it out.
            payload, properties = as_json(event.to_dict(), event)
        elif extras == _OF_ANOTHER_PROTOCOL:
            properties = _headers_of(event)
        return payload, flags & 3, flags & _RETAIN != 0, sender, properties
    # A native event is as sure as any subscription can ask for.
    payload, properties = as_json(event.to_dict(), event)
    return payload, 2, event.retain_key is not None, b"", properties


def as_json(attributes: dict[str, Any], event: Event) -> tuple[bytes, bytes]:
    """Attributes of an event as a payload, and the properties that say what it is."""
    context = _user_properties(_context_of(event)) if event._source.reserved else b""
    return to_json(attributes).encode(), _AS_JSON + context


def _context_of(event: Event) -> dict[str, str]:
    return event.trace | ({_TYPE: kind} if (kind := event.event_type) else {})


def _headers_of(event: Event) -> bytes:
    """The attributes that its payload does not hold, as properties."""
    headers = {name: header_text(value) for name, value in message_of(event).headers.items()}
    headers.pop("topic", None)
    kind = headers.pop("content-type", None) or headers.get("datacontenttype")
    typed = Property.CONTENT_TYPE.encode(string(kind)) if kind and is_string(kind) else b""
    return typed + _user_properties((context := _context_of(event)) | headers | context)


def _user_properties(headers: Mapping[str, str]) -> bytes:
    """Those that MQTT can carry."""
    fit = (pair for pair in headers.items() if all(map(is_string, pair)))
    return b"".join(
        Property.USER.encode(string(name) + string(text))
        for name, text in islice(fit, MAX_USER_PROPERTIES)
    )


def _has_sound_properties(extras: bytes) -> bool:
    """Any client can write this, and must not be able to break a device's connection with it."""
    try:
        read_properties(extras[MQTT_HEAD_SIZE:], FORWARDED)
    except MqttError:
        return False
    return len(extras) > MQTT_HEAD_SIZE
