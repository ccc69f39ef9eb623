"""What packets are made of: numbers, strings and properties."""

import re
from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from enum import IntEnum
from typing import Any

from contrada.gateways.mqtt.reasons import malformed, violation

MAX_STRING_SIZE = 65_535
MAX_USER_PROPERTIES = 1024

# Many clients close their connection at these, so one message could shut its subscribers out.
_NONCHARACTERS = "".join(chr(plane << 16 | end) for plane in range(17) for end in (0xFFFE, 0xFFFF))
_DISALLOWED = re.compile(f"[\0-\x1f\x7f-\x9f\ufdd0-\ufdef{_NONCHARACTERS}]").search


class Property(IntEnum):
    PAYLOAD_FORMAT = 0x01
    MESSAGE_EXPIRY = 0x02
    CONTENT_TYPE = 0x03
    RESPONSE_TOPIC = 0x08
    CORRELATION_DATA = 0x09
    SUBSCRIPTION_ID = 0x0B
    SESSION_EXPIRY = 0x11
    ASSIGNED_CLIENT_ID = 0x12
    AUTHENTICATION_METHOD = 0x15
    AUTHENTICATION_DATA = 0x16
    REQUEST_PROBLEM_INFORMATION = 0x17
    WILL_DELAY = 0x18
    REQUEST_RESPONSE_INFORMATION = 0x19
    SERVER_REFERENCE = 0x1C
    REASON_STRING = 0x1F
    RECEIVE_MAXIMUM = 0x21
    TOPIC_ALIAS_MAXIMUM = 0x22
    TOPIC_ALIAS = 0x23
    USER = 0x26
    MAXIMUM_PACKET_SIZE = 0x27

    def encode(self, value: bytes) -> bytes:
        return bytes([self]) + value


FORWARDED = frozenset(
    {
        Property.PAYLOAD_FORMAT,
        Property.CONTENT_TYPE,
        Property.RESPONSE_TOPIC,
        Property.CORRELATION_DATA,
        Property.USER,
    }
)
"""A message's subscribers get these unaltered."""


@dataclass(frozen=True, slots=True)
class Properties:
    values: dict[int, Any] = field(default_factory=dict)
    user: list[tuple[str, str]] = field(default_factory=list)
    forwarded: bytes = b""
    """Encoded, in the order in which they came."""


NO_PROPERTIES = Properties()


def varint(number: int) -> bytes:
    encoded = bytearray()
    while number > 0x7F:
        encoded.append(number & 0x7F | 0x80)
        number >>= 7
    encoded.append(number)
    return bytes(encoded)


def string(text: str) -> bytes:
    return len(data := text.encode()).to_bytes(2) + data


def decode_text(data: bytes) -> str:
    try:
        text = data.decode()
    except UnicodeDecodeError:
        raise malformed("a string is not valid UTF-8") from None
    if not text.isprintable() and _DISALLOWED(text):
        raise malformed("a string holds a control character, or a noncharacter")
    return text


def is_string(text: str) -> bool:
    return not _DISALLOWED(text) and len(text.encode()) <= MAX_STRING_SIZE


def is_topic(text: str) -> bool:
    is_odd = "+" in text or "#" in text or (not text.isprintable() and _DISALLOWED(text))
    return bool(text) and not is_odd


class Reader:
    """Takes fields off a packet's body. Whatever is wrong with it raises MqttError."""

    __slots__ = ("_data", "position")

    def __init__(self, data: bytes, position: int = 0) -> None:
        self._data = data
        self.position = position

    @property
    def has_more(self) -> bool:
        return self.position < len(self._data)

    def finish(self) -> None:
        if self.has_more:
            raise malformed("a packet goes on after its last field")

    def take(self, size: int) -> bytes:
        start = self.position
        self.position += size
        if self.position > len(self._data):
            raise malformed("a packet ends in the middle of a field")
        return self._data[start : self.position]

    def byte(self) -> int:
        return self.take(1)[0]

    def short(self) -> int:
        return int.from_bytes(self.take(2))

    def long(self) -> int:
        return int.from_bytes(self.take(4))

    def varint(self) -> int:
        number = 0
        for shift in (0, 7, 14, 21):
            number |= ((byte := self.byte()) & 0x7F) << shift
            if byte < 0x80:
                return number
        raise malformed("a variable-length number has more than four bytes")

    def binary(self) -> bytes:
        return self.take(self.short())

    def text(self) -> str:
        return decode_text(self.binary())

    def packet_id(self) -> int:
        if not (number := self.short()):
            raise violation("a packet identifier cannot be 0")
        return number

    def properties(self, allowed: Collection[int]) -> Properties:
        """User properties are always allowed."""
        size = self.varint()
        return read_properties(self.take(size), allowed) if size else NO_PROPERTIES


_READERS: dict[int, Callable[[Reader], Any]] = {
    Property.PAYLOAD_FORMAT: Reader.byte,
    Property.MESSAGE_EXPIRY: Reader.long,
    Property.CONTENT_TYPE: Reader.text,
    Property.RESPONSE_TOPIC: Reader.text,
    Property.CORRELATION_DATA: Reader.binary,
    Property.SUBSCRIPTION_ID: Reader.varint,
    Property.SESSION_EXPIRY: Reader.long,
    Property.AUTHENTICATION_METHOD: Reader.text,
    Property.AUTHENTICATION_DATA: Reader.binary,
    Property.REQUEST_PROBLEM_INFORMATION: Reader.byte,
    Property.WILL_DELAY: Reader.long,
    Property.REQUEST_RESPONSE_INFORMATION: Reader.byte,
    Property.SERVER_REFERENCE: Reader.text,
    Property.REASON_STRING: Reader.text,
    Property.RECEIVE_MAXIMUM: Reader.short,
    Property.TOPIC_ALIAS_MAXIMUM: Reader.short,
    Property.TOPIC_ALIAS: Reader.short,
    Property.MAXIMUM_PACKET_SIZE: Reader.long,
}
_IS_VALID: dict[int, Callable[[Any], bool]] = {
    Property.PAYLOAD_FORMAT: (0, 1).__contains__,
    Property.REQUEST_PROBLEM_INFORMATION: (0, 1).__contains__,
    Property.REQUEST_RESPONSE_INFORMATION: (0, 1).__contains__,
    Property.RESPONSE_TOPIC: is_topic,
    Property.SUBSCRIPTION_ID: bool,
    Property.RECEIVE_MAXIMUM: bool,
    Property.MAXIMUM_PACKET_SIZE: bool,
}


def read_properties(data: bytes, allowed: Collection[int]) -> Properties:
    reader, user, forwarded = Reader(data), list[tuple[str, str]](), []
    values: dict[int, Any] = {}
    while reader.has_more:
        start, key = reader.position, reader.byte()
        if key == Property.USER:
            if len(user) == MAX_USER_PROPERTIES:
                raise violation(
                    f"a packet may have at most {MAX_USER_PROPERTIES:,} user properties"
                )
            user.append((reader.text(), reader.text()))
        elif key not in allowed:
            raise malformed(f"property {key:#04x} does not belong in this packet")
        elif key in values:
            raise violation(f"property {key:#04x} is given twice")
        else:
            values[key] = _READERS[key](reader)
            if key in _IS_VALID and not _IS_VALID[key](values[key]):
                raise violation(f"property {key:#04x} has a value that it may not have")
        if key in FORWARDED:
            forwarded.append(data[start : reader.position])
    return Properties(values, user, b"".join(forwarded))
