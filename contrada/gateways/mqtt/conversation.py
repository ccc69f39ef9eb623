"""One admitted device, as a state machine between its packets and its client's session.

Packets are dealt with in order. One that needs the broker's word holds up those behind it, so that
a device which subscribes and publishes in one breath gets its own message.
"""

import math
from collections.abc import Callable, Generator, Iterator
from typing import NamedTuple

from contrada.client.core.session import Session
from contrada.covering.filter import Filter
from contrada.gateways.mqtt import packets
from contrada.gateways.mqtt.fields import Property, string
from contrada.gateways.mqtt.following import Following
from contrada.gateways.mqtt.memory import Memory
from contrada.gateways.mqtt.reasons import MqttError, Reason, malformed, violation
from contrada.gateways.mqtt.receiving import MAX_TOPIC_ALIASES, Receiving
from contrada.gateways.mqtt.replies import Replies, packet
from contrada.gateways.mqtt.saving import Saving
from contrada.gateways.mqtt.sending import MAX_IN_FLIGHT, Sending
from contrada.protocol.instant import Instant

_ANSWERS = (packets.PUBACK, packets.PUBREC, packets.PUBCOMP)
_GRACE = 1.5
# What an event takes besides its message's topic, payload and properties.
_EVENT_OVERHEAD = 128
_PACKETS_PER_TURN = 2000
_READS_PER_TURN = 64
_MAX_OTHER_SIZE = 128 * 1024


class Admission(NamedTuple):
    connect: packets.Connect
    client_id: str
    signature: bytes
    may_receive: Filter
    longest_expiry_seconds: int
    is_resumed: bool
    save: Callable[[], Saving | None]
    on_partial: Callable[[str, str], None]


class Conversation:
    def __init__(
        self, admission: Admission, splitter: packets.Splitter, session: Session, memory: Memory
    ) -> None:
        connect, signature = admission.connect, admission.signature
        self.is_over = False
        self.fault: MqttError | None = None
        self.wants_bytes = False
        self.has_more = False
        """Whether another turn would get further, even with no new input."""
        self._admission = admission
        self._splitter = splitter
        self._session = session
        self._memory = memory
        self._output: list[bytes] = []
        self._replies = replies = Replies.to(connect)
        window = connect.properties.values.get(Property.RECEIVE_MAXIMUM, MAX_IN_FLIGHT)
        self._receiving = Receiving(session, memory, replies, signature, admission.on_partial)
        self._sending = Sending(memory, replies, window, self._output)
        self._following = Following(
            session, memory, replies, signature, admission.may_receive, may_last(connect)
        )
        self._is_accepted = False
        self._steps: Iterator[None] | None = self._accept()
        splitter.max_size = largest_packet(session)

    @property
    def patience_seconds(self) -> float:
        return self._admission.connect.keep_alive_seconds * _GRACE or math.inf

    @property
    def is_settled(self) -> bool:
        """Whether no message is under way, in either direction."""
        memory = self._memory
        is_busy = self._steps or memory.waiting or memory.in_flight or memory.unreleased
        return not (is_busy or self.has_more or self._session.outbox.held)

    def turn(self, room: int, now: Instant) -> bytes:
        """Do what can be done, and return what to send: with at most about `room` of messages."""
        self.has_more = False
        if not self.is_over:
            self._following.now = now
            try:
                self._take_packets(now.wall)
                self._output += self._receiving.take_answers()
                if self._is_accepted and not self.is_over:
                    self._deliver(room, now.wall)
            except MqttError as error:
                self.end(error)
        data = b"".join(self._output)
        self._output.clear()
        return data

    def end(self, error: MqttError | None = None) -> None:
        """The next turn has the last words, if there is an error to tell."""
        if self.is_over:
            return
        self.is_over, self.fault, self._steps = True, error, None
        if error and self._is_accepted:
            self._output += [*self._receiving.take_answers(), self._replies.disconnect(error)]
        elif error:
            # Some reasons for a disconnection may not stand in a CONNACK.
            is_fit = error.reason in (Reason.NOT_AUTHORIZED, Reason.QUOTA_EXCEEDED)
            refusal = error if is_fit else MqttError(Reason.UNAVAILABLE, str(error))
            self._output.append(self._replies.refuse(refusal))

    def leave(self) -> None:
        """Call this last, when the broker has taken all that it will."""
        self._receiving.abandon()

    def _accept(self) -> Iterator[None]:
        yield from self._following.resume()
        admission, expiry = self._admission, self._memory.expiry_seconds
        properties = [
            Property.MAXIMUM_PACKET_SIZE.encode(self._splitter.max_size.to_bytes(4)),
            Property.TOPIC_ALIAS_MAXIMUM.encode(MAX_TOPIC_ALIASES.to_bytes(2)),
            Property.SHARED_SUBSCRIPTIONS.encode(b"\0"),
        ]
        if expiry != admission.connect.expiry_seconds:
            properties.append(Property.SESSION_EXPIRY.encode(expiry.to_bytes(4)))
        if not admission.connect.client_id:
            properties.append(Property.ASSIGNED_CLIENT_ID.encode(string(admission.client_id)))
        self._output.append(self._replies.accept(admission.is_resumed, b"".join(properties)))
        self._memory.will, self._memory.is_unsaved = admission.connect.will, True
        self._is_accepted = True

    def _take_packets(self, wall: float) -> None:
        receiving, take = self._receiving, self._splitter.take
        self.wants_bytes = False
        self._output += receiving.take_answers()
        for _ in range(_PACKETS_PER_TURN):
            if self._steps:
                if next(self._steps, True) is None:
                    return
                self._steps = None
                # What an earlier connection left unanswered goes before any new answer.
                self._sending.send(0, wall)
            if self.is_over or not receiving.has_room:
                return
            if (taken := take()) is None:
                self.wants_bytes = True
                return
            first, body = taken
            if first & 0xF0 == packets.PUBLISH:
                receiving.on_publish(first, body, wall)
            else:
                self._on_control(first, body)
        self.has_more = True

    def _on_control(self, first: int, body: bytes) -> None:
        is_v5, following = self._replies.is_v5, self._following
        if first in _ANSWERS:
            self._sending.on_answer(first, *packets.acknowledgement(body, is_v5))
        elif first == packets.PUBREL:
            self._receiving.on_release(packets.acknowledgement(body, is_v5)[0])
        elif len(body) > _MAX_OTHER_SIZE:
            text = f"it has {len(body):,} bytes, and only PUBLISH may have over {_MAX_OTHER_SIZE:,}"
            raise MqttError(Reason.TOO_LARGE, text)
        elif first == packets.SUBSCRIBE:
            self._steps = self._answer(following.subscribe(packets.subscribe(body, is_v5)))
        elif first == packets.UNSUBSCRIBE:
            self._steps = self._answer(following.unsubscribe(*packets.unsubscribe(body, is_v5)))
        elif first == packets.PINGREQ and not body:
            self._output.append(packet(packets.PINGRESP, b""))
        elif first == packets.DISCONNECT:
            self._on_disconnect(*packets.disconnect(body, is_v5))
        elif first in (packets.CONNECT, packets.AUTH):
            raise violation("a connection is authenticated once, by its first packet")
        else:
            raise malformed(f"a device sends no such packet: it starts with {first:#04x}")

    def _answer(self, steps: Generator[None, None, bytes]) -> Iterator[None]:
        answer = yield from steps
        yield from self._send_when_saved(self._admission.save(), [answer])

    def _send_when_saved(self, saving: Saving | None, held: list[bytes]) -> Iterator[None]:
        if saving:
            while not saving.is_done:
                yield
            saving.check()
        self._output += [*self._receiving.take_answers(), *held]

    def _on_disconnect(self, reason: int, expiry_seconds: int | None) -> None:
        memory = self._memory
        if expiry_seconds is not None:
            if expiry_seconds and not memory.expiry_seconds:
                raise violation("a session that began with no expiry interval cannot be given one")
            memory.expiry_seconds = min(expiry_seconds, self._admission.longest_expiry_seconds)
        if reason == Reason.SUCCESS:
            memory.will = None
        self.end()

    def _deliver(self, room: int, wall: float) -> None:
        if room <= 0 or self._steps:
            return
        sending, output = self._sending, self._output
        start, sent_at_qos_2 = len(output), sending.sent_at_qos_2
        for _ in range(_READS_PER_TURN):
            if (room := sending.send(room, wall)) <= 0:
                self.has_more |= bool(output)
                break
            if self._memory.waiting or not self._following.read():
                break
        else:
            self.has_more = True
        # If a crash forgot an identifier that the device holds, the next message to be given it
        # would be dropped there as a duplicate.
        if sending.sent_at_qos_2 > sent_at_qos_2 and (saving := self._admission.save()):
            self._steps = self._send_when_saved(saving, output[start:])
            del output[start:]


def largest_packet(session: Session) -> int:
    assert session.welcome
    return session.welcome.max_event_size - _EVENT_OVERHEAD


def may_last(connect: packets.Connect) -> bool:
    """Whether it may take up or leave a cursor."""
    return bool(connect.expiry_seconds) or not connect.clean_start
