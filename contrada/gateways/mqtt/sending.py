"""Messages on their way to a device, within its Receive Maximum and Maximum Packet Size."""

import math
from collections import deque

from contrada.client.core.consuming import QueuedEvent
from contrada.gateways.mqtt import packets
from contrada.gateways.mqtt.fields import Property
from contrada.gateways.mqtt.messages import Outgoing
from contrada.gateways.mqtt.reasons import Reason, violation
from contrada.gateways.mqtt.replies import Replies, packet, sized
from contrada.gateways.mqtt.session_state import SessionState
from contrada.protocol.limits import MIB

MAX_IN_FLIGHT = 1024
_MAX_IN_FLIGHT_BYTES = 1 * MIB
_DUPLICATE = 0x08
_MAX_ALIASES = 256
_ALIAS_SIZE, _LONGEST_ALIASED = 3, 512


class Sending:
    def __init__(
        self, state: SessionState, replies: Replies, window: int, aliases: int, output: list[bytes]
    ) -> None:
        self._state = state
        self._replies = replies
        self._window = min(window, MAX_IN_FLIGHT)
        self._max_aliases = min(aliases, _MAX_ALIASES)
        self._aliases: dict[bytes, bytes] = {}
        """By topic, the property that stands for it on this connection. The first keep theirs."""
        self._output = output
        self._in_flight_bytes = sum(map(_size, state.in_flight.values()))
        self._to_resend = deque(state.in_flight)
        """What an earlier connection left unanswered. This one's window may be smaller."""

    def send(self, room: int, steady: float) -> int:
        """Send what waits, until `room` bytes are used or the window is full. Returns the rest."""
        if self._to_resend and not self._resend(steady):
            return 0
        state = self._state
        waiting, in_flight = state.waiting, state.in_flight
        while waiting and room > 0:
            message, packet_id = waiting[0], 0
            if message.qos:
                if len(in_flight) >= self._window or self._in_flight_bytes > _MAX_IN_FLIGHT_BYTES:
                    break
                packet_id = self._next_packet_id()
            waiting.popleft()
            has_expired = message.expires_at is not None and message.expires_at <= steady
            data = b"" if has_expired else self._encode(message, packet_id, steady)
            if not 0 < len(data) <= self._replies.max_size:
                message.end_lease()
                continue
            self._output.append(data)
            room -= len(data)
            if packet_id:
                in_flight[packet_id] = message
                self._in_flight_bytes += _size(message)
                state.must_save |= message.qos == 2
            elif type(message.event) is QueuedEvent:
                message.end_lease()
        return room

    def on_answer(self, first: int, packet_id: int, reason: int) -> None:
        """To a PUBACK, PUBREC or PUBCOMP."""
        in_flight = self._state.in_flight
        if packet_id not in in_flight:
            if first == packets.PUBREC and reason < Reason.UNSPECIFIED:
                self._release(packet_id, Reason.PACKET_ID_NOT_FOUND)
            return
        sent = in_flight[packet_id]
        is_qos_1 = sent is not None and sent.qos == 1
        if (first == packets.PUBACK) != is_qos_1 or (first == packets.PUBCOMP and sent):
            raise violation(f"that is not the answer which message {packet_id} awaits")
        del in_flight[packet_id]
        if sent:
            sent.end_lease()
        self._in_flight_bytes -= _size(sent)
        self._state.is_unsaved = True
        self._state.must_save |= first == packets.PUBREC
        if self._to_resend and packet_id in self._to_resend:
            self._to_resend.remove(packet_id)
        if first == packets.PUBREC and reason < Reason.UNSPECIFIED:
            in_flight[packet_id] = None
            self._release(packet_id)

    def _resend(self, steady: float) -> bool:
        in_flight, due = self._state.in_flight, self._to_resend
        while due:
            if (message := in_flight[due[0]]) is None:
                self._release(due.popleft())
                continue
            if len(in_flight) - len(due) >= self._window:
                # A full window holds up only PUBLISH.
                for packet_id in [each for each in due if in_flight[each] is None]:
                    due.remove(packet_id)
                    self._release(packet_id)
                return False
            data = self._encode(message, packet_id := due.popleft(), steady, _DUPLICATE)
            if len(data) <= self._replies.max_size:
                self._output.append(data)
            else:
                self._in_flight_bytes -= _size(in_flight.pop(packet_id))
        return True

    def _release(self, packet_id: int, reason: int = 0) -> None:
        self._output.append(self._replies.acknowledge(packets.PUBREL, packet_id, reason))

    def _next_packet_id(self) -> int:
        state = self._state
        while True:
            state.last_packet_id = number = state.last_packet_id % 0xFFFF + 1
            if number not in state.in_flight:
                return number

    def _encode(self, message: Outgoing, packet_id: int, steady: float, flags: int = 0) -> bytes:
        """A packet that is within the device's size must be sent, as it may set an alias."""
        if self._max_aliases:
            topic, aliases = message.topic, self._aliases
            if alias := aliases.get(topic):
                message = message._replace(topic=b"\0\0", properties=message.properties + alias)
            elif (
                len(aliases) < self._max_aliases
                and _ALIAS_SIZE + 2 < len(topic) <= _LONGEST_ALIASED
            ):
                alias = Property.TOPIC_ALIAS.encode((len(aliases) + 1).to_bytes(2))
                setting = message._replace(properties=message.properties + alias)
                data = self._packet(setting, packet_id, steady, flags)
                if len(data) <= self._replies.max_size:
                    aliases[topic] = alias
                    return data
        return self._packet(message, packet_id, steady, flags)

    def _packet(self, message: Outgoing, packet_id: int, steady: float, flags: int) -> bytes:
        head, payload, qos, retain, properties, expires_at, _, _ = message
        if qos:
            head += packet_id.to_bytes(2)
        if self._replies.is_v5:
            if expires_at is not None:
                left = min(max(0, math.ceil(expires_at - steady)), packets.FOREVER)
                properties += Property.MESSAGE_EXPIRY.encode(left.to_bytes(4))
            head += sized(properties)
        return packet(packets.PUBLISH | flags | qos << 1 | retain, head + payload)


def _size(message: Outgoing | None) -> int:
    return len(message.topic) + len(message.payload) + len(message.properties) if message else 0
