"""The packets that a device sends: cutting them from its bytes, and decoding them."""

from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

from contrada.gateways.mqtt.fields import (
    FORWARDED,
    NO_PROPERTIES,
    Properties,
    Property,
    Reader,
    decode_text,
    is_topic,
)
from contrada.gateways.mqtt.reasons import MqttError, Reason, malformed, violation

# A packet's first byte. That of PUBLISH has flags in its lower half.
CONNECT, CONNACK, PUBLISH = 0x10, 0x20, 0x30
PUBACK, PUBREC, PUBREL, PUBCOMP = 0x40, 0x50, 0x62, 0x70
SUBSCRIBE, SUBACK, UNSUBSCRIBE, UNSUBACK = 0x82, 0x90, 0xA2, 0xB0
PINGREQ, PINGRESP, DISCONNECT, AUTH = 0xC0, 0xD0, 0xE0, 0xF0

MAX_CONNECT_SIZE = 128 * 1024
FOREVER = 0xFFFF_FFFF

_LONGEST_CACHED_TOPIC = 256
_OF_CONNECT = {
    Property.SESSION_EXPIRY,
    Property.RECEIVE_MAXIMUM,
    Property.MAXIMUM_PACKET_SIZE,
    Property.TOPIC_ALIAS_MAXIMUM,
    Property.REQUEST_RESPONSE_INFORMATION,
    Property.REQUEST_PROBLEM_INFORMATION,
    Property.AUTHENTICATION_METHOD,
    Property.AUTHENTICATION_DATA,
}
_OF_WILL = {*FORWARDED, Property.MESSAGE_EXPIRY, Property.WILL_DELAY}
_OF_PUBLISH = {*FORWARDED, Property.MESSAGE_EXPIRY, Property.TOPIC_ALIAS, Property.SUBSCRIPTION_ID}
_OF_DISCONNECT = {Property.SESSION_EXPIRY, Property.REASON_STRING, Property.SERVER_REFERENCE}


class Splitter:
    """Cuts bytes into packets. One that is too large is refused by its header alone."""

    def __init__(self) -> None:
        self.max_size = MAX_CONNECT_SIZE
        self._data = b""
        self._position = 0
        self._pieces: list[bytes] = []
        self._missing = 0

    def feed(self, data: bytes) -> None:
        self._pieces.append(data)
        self._missing -= len(data)
        # Joining at each read would take quadratic time for a large packet.
        if self._missing <= 0:
            self._data = b"".join([self._data[self._position :], *self._pieces])
            self._position, self._pieces = 0, []

    @property
    def first_byte(self) -> int | None:
        return self._data[self._position] if self._position < len(self._data) else None

    def take(self) -> tuple[int, bytes] | None:
        """The next packet's first byte and body, if all of it is here."""
        data, first = self._data, self._position
        try:
            size, start = data[first + 1], first + 2
            if size > 0x7F:
                size &= 0x7F
                for shift in (7, 14, 21):
                    size |= (data[start] & 0x7F) << shift
                    start += 1
                    if data[start - 1] < 0x80:
                        break
                else:
                    raise malformed("a packet's length has more than four bytes")
        except IndexError:
            self._data, self._position = data[first:], 0
            return None
        if (end := start + size) - first > self.max_size:
            text = f"a packet of {end - first:,} bytes is over the limit of {self.max_size:,}"
            raise MqttError(Reason.TOO_LARGE, text)
        if end > len(data):
            if not self._pieces:
                self._missing = end - len(data)
            return None
        self._position = end
        return data[first], data[start:end]


@dataclass(slots=True)
class Message:
    topic: str
    payload: bytes
    qos: int
    retain: bool
    properties: Properties


@dataclass(frozen=True, slots=True)
class Connect:
    is_v5: bool
    client_id: str
    clean_start: bool
    keep_alive_seconds: int
    user: str | None
    password: bytes
    will: Message | None
    properties: Properties

    @property
    def expiry_seconds(self) -> int:
        if self.is_v5:
            return int(self.properties.values.get(Property.SESSION_EXPIRY, 0))
        return 0 if self.clean_start else FOREVER


class Options(NamedTuple):
    qos: int
    no_local: bool
    retain_as_published: bool
    retain_handling: int

    def wants_retained(self, is_new: bool) -> bool:
        return self.retain_handling == 0 or (self.retain_handling == 1 and is_new)


class Subscribe(NamedTuple):
    packet_id: int
    filters: list[tuple[str, Options]]
    properties: Properties


def is_version_5(body: bytes) -> bool:
    """Of a CONNECT. Any other version is refused in the words of 3.1.1."""
    reader = Reader(body)
    name, level = reader.binary(), reader.byte()
    if name not in (b"MQTT", b"MQIsdp"):
        raise malformed("the protocol's name is not MQTT")
    if name != b"MQTT" or level not in (4, 5):
        raise MqttError(Reason.UNSUPPORTED_VERSION, "this broker speaks MQTT 3.1.1 and 5")
    return level == 5


def connect(body: bytes) -> Connect:
    is_v5, reader = is_version_5(body), Reader(body, 7)
    flags, keep_alive = reader.byte(), reader.short()
    has_user, has_password, has_will = flags & 0x80, flags & 0x40, flags & 0x04
    will_qos = flags >> 3 & 3
    if flags & 1 or will_qos == 3 or (flags & 0x38 and not has_will):
        raise malformed(f"CONNECT cannot have the flags {flags:#04x}")
    if has_password and not (has_user or is_v5):
        raise malformed("a password needs a user name")
    properties = reader.properties(_OF_CONNECT) if is_v5 else NO_PROPERTIES
    client_id, will = reader.text(), None
    if has_will:
        of_will = reader.properties(_OF_WILL) if is_v5 else NO_PROPERTIES
        will = Message(reader.text(), reader.binary(), will_qos, bool(flags & 0x20), of_will)
        check_topic(will.topic)
    user = reader.text() if has_user else None
    password = reader.binary() if has_password else b""
    reader.finish()
    if Property.AUTHENTICATION_METHOD in properties.values:
        text = "there is no enhanced authentication: give the user's token as the password"
        raise MqttError(Reason.BAD_AUTHENTICATION_METHOD, text)
    if Property.AUTHENTICATION_DATA in properties.values:
        raise violation("authentication data needs a method")
    return Connect(is_v5, client_id, bool(flags & 2), keep_alive, user, password, will, properties)


def check_topic(topic: str) -> None:
    if not is_topic(topic):
        raise MqttError(Reason.BAD_TOPIC, "a topic cannot be empty, or hold + or #")


def _topic(data: bytes) -> str:
    if text := decode_text(data):
        check_topic(text)
    return text


_cached_topic = lru_cache(maxsize=4096)(_topic)


def publish(first: int, body: bytes, is_v5: bool) -> tuple[int, Message]:
    """With its packet identifier, or 0. The topic may be empty, as an alias may stand for it."""
    qos, packet_id, properties = first >> 1 & 3, 0, NO_PROPERTIES
    if qos == 3 or first & 0x0E == 0x08:
        raise malformed(f"PUBLISH cannot have the flags {first & 0x0F:#04x}")
    end = 2 + int.from_bytes(body[:2])
    topic = body[2:end]
    if qos:
        packet_id = int.from_bytes(body[end : end + 2])
        end += 2
    if end + is_v5 > len(body):
        raise malformed("a packet ends in the middle of a field")
    if qos and not packet_id:
        raise violation("a packet identifier cannot be 0")
    if is_v5 and body[end]:
        reader = Reader(body, end)
        properties, end = reader.properties(_OF_PUBLISH), reader.position
        if Property.SUBSCRIPTION_ID in properties.values:
            raise violation("a device's message cannot have a subscription identifier")
    else:
        end += is_v5
    text = _cached_topic(topic) if len(topic) <= _LONGEST_CACHED_TOPIC else _topic(topic)
    return packet_id, Message(text, body[end:], qos, first & 1 == 1, properties)


def acknowledgement(body: bytes, is_v5: bool) -> tuple[int, int]:
    """The packet identifier and reason of a PUBACK, PUBREC, PUBREL or PUBCOMP."""
    if len(body) == 2:
        return int.from_bytes(body), 0
    reader = Reader(body)
    packet_id, reason = reader.short(), reader.byte() if is_v5 else 0
    if is_v5 and reader.has_more:
        reader.properties({Property.REASON_STRING})
    reader.finish()
    return packet_id, reason


def subscribe(body: bytes, is_v5: bool) -> Subscribe:
    reader, filters = Reader(body), []
    packet_id = reader.packet_id()
    properties = reader.properties({Property.SUBSCRIPTION_ID}) if is_v5 else NO_PROPERTIES
    while reader.has_more:
        pattern, bits = reader.text(), reader.byte()
        if bits & (0xC0 if is_v5 else 0xFC):
            raise malformed("a subscription's options have reserved bits set")
        options = Options(bits & 3, bool(bits & 4), bool(bits & 8), bits >> 4)
        if 3 in (options.qos, options.retain_handling):
            raise violation("neither QoS nor Retain Handling can be 3")
        filters.append((pattern, options))
    if not filters:
        raise violation("SUBSCRIBE needs a topic filter")
    return Subscribe(packet_id, filters, properties)


def unsubscribe(body: bytes, is_v5: bool) -> tuple[int, list[str]]:
    reader, patterns = Reader(body), []
    packet_id = reader.packet_id()
    if is_v5:
        reader.properties(())
    while reader.has_more:
        patterns.append(reader.text())
    if not patterns:
        raise violation("UNSUBSCRIBE needs a topic filter")
    return packet_id, patterns


def disconnect(body: bytes, is_v5: bool) -> tuple[int, int | None]:
    """Its reason, and the session's new expiry if it gives one."""
    reader = Reader(body)
    reason = reader.byte() if is_v5 and body else 0
    properties = reader.properties(_OF_DISCONNECT) if is_v5 and reader.has_more else NO_PROPERTIES
    reader.finish()
    return reason, properties.values.get(Property.SESSION_EXPIRY)
