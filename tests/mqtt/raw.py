"""A device of one bare socket, for what a library would not send. It shares no code with ours."""

import itertools
import socket
import struct
from typing import NamedTuple

from paho.mqtt.packettypes import PacketTypes
from paho.mqtt.properties import Properties

from tests.processes import PATIENCE_SECONDS

_numbers = itertools.count()


def unique(prefix="t"):
    return f"{prefix}{next(_numbers)}"


def text(value):
    data = value.encode() if isinstance(value, str) else value
    return struct.pack("!H", len(data)) + data


def packet(first, body=b""):
    size, length = len(body), b""
    while True:
        size, digit = divmod(size, 128)
        length += bytes([digit + 128 * bool(size)])
        if not size:
            return bytes([first]) + length + body


def properties(kind, **given):
    made = Properties(kind)
    for name, value in given.items():
        setattr(made, name, value)
    return made


class Got(NamedTuple):
    topic: str
    payload: bytes
    qos: int
    retain: bool
    duplicate: bool
    packet_id: int
    properties: Properties


class Packing:
    def __init__(self, version):
        self.version = version

    def packed(self, kind, **given):
        return properties(kind, **given).pack() if self.version == 5 else b""

    def unpacked(self, kind, data):
        found = Properties(kind)
        return (found, data[found.unpack(data)[1] :]) if self.version == 5 else (found, data)

    def hello(self, name, clean=True, keep_alive=0, login=None, will=None, **given):
        """`will` is (topic, payload, further flags, properties)."""
        flags, rest = 2 * clean, text(name)
        if will:
            flags |= 4 | will[2]
            rest += self.packed(PacketTypes.WILLMESSAGE, **will[3]) + text(will[0]) + text(will[1])
        if login:
            flags, rest = flags | 0xC0, rest + text(login[0]) + text(login[1])
        head = text("MQTT") + struct.pack("!BBH", self.version, flags, keep_alive)
        return packet(0x10, head + self.packed(PacketTypes.CONNECT, **given) + rest)

    def subscribing(self, filters, **given):
        listed = b"".join(text(pattern) + bytes([bits]) for pattern, bits in filters.items())
        return packet(0x82, b"\0\7" + self.packed(PacketTypes.SUBSCRIBE, **given) + listed)

    def publishing(self, topic, payload, qos=0, flags=0, packet_id=1, **given):
        head = text(topic) + (struct.pack("!H", packet_id) if qos else b"")
        body = head + self.packed(PacketTypes.PUBLISH, **given) + payload
        return packet(0x30 | qos << 1 | flags, body)

    def message(self, first, body):
        assert first >> 4 == 3, (first, body)
        end, qos = 2 + int.from_bytes(body[:2]), first >> 1 & 3
        packet_id = int.from_bytes(body[end : end + 2]) if qos else 0
        found, payload = self.unpacked(PacketTypes.PUBLISH, body[end + 2 * bool(qos) :])
        flags = bool(first & 1), bool(first & 8)
        return Got(body[2:end].decode(), payload, qos, *flags, packet_id, found)


class Raw(Packing):
    def __init__(self, port, version=5, context=None):
        super().__init__(version)
        self.socket = socket.create_connection(("127.0.0.1", port), PATIENCE_SECONDS)
        self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        if context:
            self.socket = context.wrap_socket(self.socket, server_hostname="127.0.0.1")
        self._file = self.socket.makefile("rb")

    def close(self):
        self._file.close()
        self.socket.close()

    def send(self, first, body=b""):
        self.socket.sendall(packet(first, body))

    def read(self):
        """None once the broker has closed."""
        try:
            if not (first := self._file.read(1)):
                return None
        except ConnectionResetError:
            return None
        size = 0
        for shift in itertools.count(0, 7):
            size |= ((digit := self._file.read(1)[0]) & 127) << shift
            if digit < 128:
                return first[0], self._file.read(size)
        return None

    def connect(self, name=None, **options):
        self.socket.sendall(self.hello(unique("device") if name is None else name, **options))
        first, body = self.read()
        assert first == 0x20
        self.is_resumed, self.code = body[:2]
        self.told = self.unpacked(PacketTypes.CONNACK, body[2:])[0]
        return self

    def subscribe(self, filters, **given):
        self.socket.sendall(self.subscribing(filters, **given))
        first, body = self.read()
        assert (first, body[:2]) == (0x90, b"\0\7")
        self.told, codes = self.unpacked(PacketTypes.SUBACK, body[2:])
        return list(codes)

    def unsubscribe(self, *patterns):
        listed = b"".join(map(text, patterns))
        self.send(0xA2, b"\0\x08" + self.packed(PacketTypes.UNSUBSCRIBE) + listed)
        first, body = self.read()
        assert (first, body[:2]) == (0xB0, b"\0\x08")
        return list(self.unpacked(PacketTypes.UNSUBACK, body[2:])[1])

    def post(self, *arguments, **options):
        self.socket.sendall(self.publishing(*arguments, **options))

    def publish(self, topic, payload, qos=1, **options):
        """Through to its last answer."""
        self.post(topic, payload, qos, **options)
        if qos:
            assert self.read() == (0x40 if qos == 1 else 0x50, b"\0\1")
        if qos == 2:
            self.answer(0x62, 1)
            assert self.read() == (0x70, b"\0\1")

    def answer(self, first, packet_id):
        self.send(first, struct.pack("!H", packet_id))

    def get(self):
        return self.message(*self.read())

    def ping(self):
        """Nothing else may come first."""
        self.send(0xC0)
        assert self.read() == (0xD0, b"")

    def leave(self, body=b""):
        self.send(0xE0, body)
        assert self.read() is None

    def close_reason(self):
        """The reason for which the broker closes. Version 3.1.1 is given none."""
        last = self.read()
        if last is None:
            return None
        assert (last[0], self.read()) == (0xE0, None), last
        return last[1][0]
