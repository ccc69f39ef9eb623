"""One admitted device, as a state machine between its packets and its client's session.

Packets are dealt with in order. One that needs the broker's word holds up those behind it, so that
a device which subscribes and publishes in one breath gets its own message. While a change to the
session must reach the disk, nothing is done, and nothing goes to the device or to the broker.
"""

import math
from collections.abc import Callable, Generator, Iterator
from typing import NamedTuple

from contrada.client.core.session import Session
from contrada.errors import RefusedError
from contrada.gateways.mqtt import packets
from contrada.gateways.mqtt.fields import Property, string
from contrada.gateways.mqtt.reasons import MqttError, Reason, malformed, violation
from contrada.gateways.mqtt.receiving import MAX_TOPIC_ALIASES, Receiving
from contrada.gateways.mqtt.replies import Replies, packet
from contrada.gateways.mqtt.sending import MAX_IN_FLIGHT, Sending
from contrada.gateways.mqtt.session_state import PendingSave, SessionState
from contrada.gateways.mqtt.shares import Enrol, Shares
from contrada.gateways.mqtt.subscriber import Subscriber
from contrada.protocol.instant import Instant
from contrada.topology.model import User

_ANSWERS = (packets.PUBACK, packets.PUBREC, packets.PUBCOMP)
_GRACE = 1.5
# What an event takes besides its message's topic, payload and properties.
_EVENT_OVERHEAD = 128
_PACKETS_PER_STEP = 2000
_READS_PER_STEP = 64
_MAX_OTHER_SIZE = 128 * 1024


class Admission(NamedTuple):
    connect: packets.Connect
    client_id: str
    signature: bytes
    user: User
    longest_expiry_seconds: int
    is_resumed: bool
    save: Callable[[], PendingSave | None]
    on_partial: Callable[[str, str], None]
    enrol: Enrol


class Conversation:
    def __init__(
        self,
        admission: Admission,
        splitter: packets.Splitter,
        session: Session,
        state: SessionState,
    ) -> None:
        connect, signature = admission.connect, admission.signature
        self.fault: MqttError | None = None
        self.wants_bytes = False
        self.has_more = False
        """Whether another step would get further, even with no new input."""
        self._has_ended = False
        self._saving: PendingSave | None = None
        self._admission = admission
        self._splitter = splitter
        self._session = session
        self._state = state
        self._output: list[bytes] = []
        self._replies = replies = Replies.to(connect)
        window = connect.properties.values.get(Property.RECEIVE_MAXIMUM, MAX_IN_FLIGHT)
        self._receiving = Receiving(session, state, replies, signature, admission.on_partial)
        state.drop_forbidden(admission.user)
        aliases = connect.properties.values.get(Property.TOPIC_ALIAS_MAXIMUM, 0)
        self._sending = Sending(state, replies, window, aliases, self._output)
        self._shares = Shares(session, state, admission.user, admission.enrol, window)
        self._subscriber = Subscriber(
            session, state, replies, signature, admission.user, may_persist(connect), self._shares
        )
        self._is_accepted = False
        self._was_heard = False
        """Whether its CONNACK has gone out."""
        self._in_progress: Iterator[None] | None = self._accept()
        splitter.max_size = largest_packet(session)

    @property
    def is_over(self) -> bool:
        return self._has_ended and not self._saving

    @property
    def is_saving(self) -> bool:
        """The session's frames must wait meanwhile."""
        return self._saving is not None

    @property
    def patience_seconds(self) -> float:
        return self._admission.connect.keep_alive_seconds * _GRACE or math.inf

    @property
    def is_settled(self) -> bool:
        """Whether no message is under way, in either direction."""
        state = self._state
        is_busy = self._in_progress or state.waiting or state.in_flight or state.unreleased
        return not (is_busy or self._saving or self.has_more or self._session.outbox.held)

    def step(self, room: int, now: Instant) -> bytes:
        """Do what can be done, and return what to send: with at most about `room` of messages."""
        self.has_more = False
        if self._saving:
            self._check_saving(self._saving)
        elif not self._has_ended:
            self._work(room, now)
        if self._state.must_save:
            self._state.must_save, self._saving = False, self._admission.save()
        if self._saving:
            self.wants_bytes = self.has_more = False
            return b""
        data = b"".join(self._output)
        self._was_heard |= bool(data)
        self._output.clear()
        return data

    def end(self, error: MqttError | None = None) -> None:
        """A later step has the last words, if there is an error to tell."""
        if self._has_ended:
            return
        self._has_ended, self.fault, self._in_progress = True, error, None
        if error and self._is_accepted:
            self._output += [*self._receiving.take_answers(), self._replies.disconnect(error)]
        elif error:
            # Some reasons for a disconnection may not stand in a CONNACK.
            is_fit = error.reason in (Reason.NOT_AUTHORIZED, Reason.QUOTA_EXCEEDED)
            refusal = error if is_fit else MqttError(Reason.UNAVAILABLE, str(error))
            self._output.append(self._replies.refuse(refusal))

    def leave_groups(self) -> bool:
        """Call this once it is over. Returns whether a group has yet to hear of that."""
        return self._shares.leave()

    def _work(self, room: int, now: Instant) -> None:
        self._subscriber.now = now
        try:
            self._take_packets(now)
            if self._shares.is_in_use:
                self._shares.follow(now.steady)
            self._output += self._receiving.take_answers()
            if self._is_accepted and not self._has_ended:
                self._deliver(room, now.steady)
        except MqttError as error:
            self.end(error)

    def _check_saving(self, saving: PendingSave) -> None:
        """This step does no more, so that what has waited goes before the next save holds it."""
        if not saving.is_done:
            return
        self._saving, self.has_more = None, True
        try:
            saving.check()
        except MqttError as error:
            self._session.finish(RefusedError(str(error)))
            self._has_ended, self.fault, self._in_progress = True, error, None
            last = self._replies.disconnect if self._was_heard else self._replies.refuse
            self._output[:] = [last(error)]

    def _accept(self) -> Iterator[None]:
        yield from self._subscriber.resume()
        admission, expiry = self._admission, self._state.expiry_seconds
        properties = [
            Property.MAXIMUM_PACKET_SIZE.encode(self._splitter.max_size.to_bytes(4)),
            Property.TOPIC_ALIAS_MAXIMUM.encode(MAX_TOPIC_ALIASES.to_bytes(2)),
        ]
        if expiry != admission.connect.expiry_seconds:
            properties.append(Property.SESSION_EXPIRY.encode(expiry.to_bytes(4)))
        if not admission.connect.client_id:
            properties.append(Property.ASSIGNED_CLIENT_ID.encode(string(admission.client_id)))
        self._output.append(self._replies.accept(admission.is_resumed, b"".join(properties)))
        self._state.will, self._state.is_unsaved = admission.connect.will, True
        self._is_accepted = True

    def _take_packets(self, now: Instant) -> None:
        receiving, take = self._receiving, self._splitter.take
        self.wants_bytes = False
        self._output += receiving.take_answers()
        for _ in range(_PACKETS_PER_STEP):
            if self._in_progress:
                if next(self._in_progress, True) is None:
                    return
                self._in_progress = None
                # What an earlier connection left unanswered goes before any new answer.
                self._sending.send(0, now.steady)
            if self._has_ended or not receiving.has_room:
                return
            if (taken := take()) is None:
                self.wants_bytes = True
                return
            first, body = taken
            if first & 0xF0 == packets.PUBLISH:
                receiving.on_publish(first, body, now.wall)
            else:
                self._on_control(first, body)
        self.has_more = True

    def _on_control(self, first: int, body: bytes) -> None:
        is_v5, subscriber = self._replies.is_v5, self._subscriber
        if first in _ANSWERS:
            self._sending.on_answer(first, *packets.acknowledgement(body, is_v5))
        elif first == packets.PUBREL:
            self._receiving.on_release(packets.acknowledgement(body, is_v5)[0])
        elif len(body) > _MAX_OTHER_SIZE:
            text = f"it has {len(body):,} bytes, and only PUBLISH may have over {_MAX_OTHER_SIZE:,}"
            raise MqttError(Reason.TOO_LARGE, text)
        elif first == packets.SUBSCRIBE:
            self._in_progress = self._answer(subscriber.subscribe(packets.subscribe(body, is_v5)))
        elif first == packets.UNSUBSCRIBE:
            self._in_progress = self._answer(
                subscriber.unsubscribe(*packets.unsubscribe(body, is_v5))
            )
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
        self._output += [*self._receiving.take_answers(), answer]
        self._state.must_save = True

    def _on_disconnect(self, reason: int, expiry_seconds: int | None) -> None:
        state = self._state
        if expiry_seconds is not None:
            if expiry_seconds and not state.expiry_seconds:
                raise violation("a session that began with no expiry interval cannot be given one")
            state.expiry_seconds = min(expiry_seconds, self._admission.longest_expiry_seconds)
        if reason == Reason.SUCCESS and state.will:
            state.will, state.must_save = None, True
        self.end()

    def _deliver(self, room: int, steady: float) -> None:
        if room <= 0 or self._in_progress:
            return
        sending, output = self._sending, self._output
        for _ in range(_READS_PER_STEP):
            if (room := sending.send(room, steady)) <= 0:
                self.has_more |= bool(output)
                break
            if self._state.waiting or not self._subscriber.read():
                break
        else:
            self.has_more = True


def largest_packet(session: Session) -> int:
    assert session.welcome
    return session.welcome.max_event_size - _EVENT_OVERHEAD


def may_persist(connect: packets.Connect) -> bool:
    """Whether it may take up or leave a cursor."""
    return bool(connect.expiry_seconds) or not connect.clean_start
