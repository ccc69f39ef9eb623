"""The packets that a device is sent, in its version and within the size that it takes."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

from contrada.gateways.mqtt import packets
from contrada.gateways.mqtt.fields import Property, string, varint
from contrada.gateways.mqtt.reasons import MqttError, Reason
from contrada.gateways.wording import one_line

_LARGEST_PACKET = 2**28 - 1
_LONGEST_EXPLANATION = 1000
_OLD_CONNACK_CODES = {
    Reason.UNSUPPORTED_VERSION: 1,
    Reason.BAD_CLIENT_ID: 2,
    Reason.UNAVAILABLE: 3,
    Reason.QUOTA_EXCEEDED: 3,
    Reason.BAD_USER_OR_PASSWORD: 4,
    Reason.NOT_AUTHORIZED: 5,
}


def packet(first: int, body: bytes) -> bytes:
    if (size := len(body)) < 0x80:
        return b"%c%c%b" % (first, size, body)
    if size < 0x4000:
        return b"%c%c%c%b" % (first, size & 0x7F | 0x80, size >> 7, body)
    return b"%c%b%b" % (first, varint(size), body)


def sized(properties: bytes) -> bytes:
    return varint(len(properties)) + properties if properties else b"\0"


@dataclass(frozen=True, slots=True)
class Replies:
    is_v5: bool = False
    max_size: int = _LARGEST_PACKET
    wants_explanations: bool = True

    @classmethod
    def to(cls, connect: packets.Connect) -> Self:
        asked = connect.properties.values
        max_size = min(_LARGEST_PACKET, asked.get(Property.MAXIMUM_PACKET_SIZE, _LARGEST_PACKET))
        return cls(connect.is_v5, max_size, asked.get(Property.REQUEST_PROBLEM_INFORMATION) != 0)

    def accept(self, is_resumed: bool, properties: bytes) -> bytes:
        head = bytes([is_resumed, Reason.SUCCESS])
        return self._fit(packet(packets.CONNACK, head + sized(properties) if self.is_v5 else head))

    def refuse(self, error: MqttError) -> bytes:
        """Version 3.1.1 has a code for only some faults, and answers the others with nothing."""
        if self.is_v5:
            refusal = self._explained(packets.CONNACK, bytes([0, error.reason]), str(error))
            return refusal if len(refusal) <= self.max_size else b""
        code = _OLD_CONNACK_CODES.get(error.reason)
        return packet(packets.CONNACK, bytes([0, code])) if code else b""

    def disconnect(self, error: MqttError) -> bytes:
        if not self.is_v5:
            return b""
        return self._explained(packets.DISCONNECT, bytes([error.reason]), str(error))

    def acknowledge(self, first: int, packet_id: int, reason: int = 0, text: str = "") -> bytes:
        if not (reason and self.is_v5):
            return bytes((first, 2, packet_id >> 8, packet_id & 0xFF))
        head = packet_id.to_bytes(2) + bytes([reason])
        return self._explained(first, head, text if self.wants_explanations else "")

    def suback(self, packet_id: int, codes: Sequence[int], text: str) -> bytes:
        head = packet_id.to_bytes(2)
        if not self.is_v5:
            return packet(packets.SUBACK, head + bytes(min(code, 0x80) for code in codes))
        text = text if self.wants_explanations else ""
        return self._fit(self._explained(packets.SUBACK, head, text, bytes(codes)))

    def unsuback(self, packet_id: int, codes: Sequence[int]) -> bytes:
        rest = b"\0" + bytes(codes) if self.is_v5 else b""
        return self._fit(packet(packets.UNSUBACK, packet_id.to_bytes(2) + rest))

    def _fit(self, answer: bytes) -> bytes:
        if len(answer) > self.max_size:
            text = f"an answer of {len(answer):,} bytes is over the device's Maximum Packet Size"
            raise MqttError(Reason.QUOTA_EXCEEDED, text)
        return answer

    def _explained(self, first: int, head: bytes, text: str, tail: bytes = b"") -> bytes:
        # The text may quote the device, and some clients refuse a control character.
        text = one_line(text, _LONGEST_EXPLANATION)
        explanation = Property.REASON_STRING.encode(string(text)) if text else b""
        whole = packet(first, head + sized(explanation) + tail)
        return whole if len(whole) <= self.max_size else packet(first, head + b"\0" + tail)
