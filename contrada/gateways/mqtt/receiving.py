"""A device's messages on their way in. Each is answered in order, once the broker has it."""

from collections import deque
from collections.abc import Callable

from contrada.client.core.session import Session
from contrada.errors import EventError, RefusedError
from contrada.gateways.mqtt import messages, packets
from contrada.gateways.mqtt.fields import Property
from contrada.gateways.mqtt.reasons import MqttError, Reason, violation
from contrada.gateways.mqtt.replies import Replies
from contrada.gateways.mqtt.session_state import SessionState
from contrada.protocol.limits import MIB
from contrada.protocol.priorities import NORMAL

MAX_TOPIC_ALIASES = 256

# Both are far below the session's own limits, so it never declines a message for want of room.
_MAX_HELD = 10_000
_MAX_HELD_BYTES = 2 * MIB


class Receiving:
    def __init__(
        self,
        session: Session,
        state: SessionState,
        replies: Replies,
        sender: bytes,
        on_partial: Callable[[str, str], None],
    ) -> None:
        """`on_partial` is given a message's topic, and why some of its fields were not read."""
        self._session = session
        self._queue = session.outbox.send_queues[NORMAL]
        self._state = state
        state.publisher = self._queue.publisher
        self._replies = replies
        self._sender = sender
        self._on_partial = on_partial
        self._aliases: dict[int, str] = {}
        self._answers: deque[tuple[int, bytes, int]] = deque()
        """How many events must be acknowledged first, the packet, and a new QoS 2 identifier."""

    @property
    def has_room(self) -> bool:
        queue = self._queue
        return queue.held + len(self._answers) < _MAX_HELD and queue.held_bytes < _MAX_HELD_BYTES

    def on_publish(self, first: int, body: bytes, wall: float) -> None:
        packet_id, message = packets.publish(first, body, self._replies.is_v5)
        if message.properties.values:
            self._apply_alias(message)
        if not message.topic:
            raise violation("a message needs a topic, or an alias")
        qos, unreleased = message.qos, self._state.unreleased
        answer = packets.PUBACK if qos == 1 else packets.PUBREC
        if qos == 2 and packet_id in unreleased:
            self._answer(self._replies.acknowledge(answer, packet_id))
            return
        try:
            fault = messages.publish(self._session, message, self._sender, wall)
        except EventError as error:
            raise MqttError(Reason.TOO_LARGE, str(error)) from None
        except RefusedError as error:
            # Where no answer can say so, closing is the only way not to lose it in silence.
            if not (qos and self._replies.is_v5):
                raise MqttError(Reason.NOT_AUTHORIZED, str(error)) from None
            refusal = Reason.NOT_AUTHORIZED, str(error)
            self._answer(self._replies.acknowledge(answer, packet_id, *refusal))
            return
        if fault:
            self._on_partial(message.topic, fault)
        if qos == 2:
            unreleased.add(packet_id)
            self._state.unconfirmed[packet_id] = self._queue.published
            self._state.must_save = True
        if qos:
            self._answer(self._replies.acknowledge(answer, packet_id), packet_id if qos == 2 else 0)

    def on_release(self, packet_id: int) -> None:
        state, reason = self._state, Reason.PACKET_ID_NOT_FOUND
        if packet_id in state.unreleased:
            state.unreleased.remove(packet_id)
            state.unconfirmed.pop(packet_id, None)
            state.must_save, reason = True, Reason.SUCCESS
        self._answer(self._replies.acknowledge(packets.PUBCOMP, packet_id, reason))

    def take_answers(self) -> list[bytes]:
        answers, acknowledged, due = self._answers, self._queue.acknowledged, []
        while answers and answers[0][0] <= acknowledged:
            count, packet, packet_id = answers.popleft()
            due.append(packet)
            if packet_id and self._state.unconfirmed.get(packet_id) == count:
                # The log forgets a publisher along with its events.
                del self._state.unconfirmed[packet_id]
                self._state.is_unsaved = True
        return due

    def _answer(self, packet: bytes, packet_id: int = 0) -> None:
        self._answers.append((self._queue.published, packet, packet_id))

    def _apply_alias(self, message: packets.Message) -> None:
        if (alias := message.properties.values.get(Property.TOPIC_ALIAS)) is None:
            return
        if not 0 < alias <= MAX_TOPIC_ALIASES:
            text = f"a topic alias is from 1 to {MAX_TOPIC_ALIASES}, not {alias}"
            raise MqttError(Reason.BAD_TOPIC_ALIAS, text)
        if message.topic:
            self._aliases[alias] = message.topic
        elif alias in self._aliases:
            message.topic = self._aliases[alias]
        else:
            raise violation(f"alias {alias} stands for no topic yet")
