"""The life of a device's connection: its CONNECT, its admission, its conversation and its end."""

import contextlib
import secrets
import socket
from collections.abc import Callable
from functools import partial

import trio

from contrada.gateways.local import named_user
from contrada.gateways.mqtt import messages, packets
from contrada.gateways.mqtt.broker_client import BrokerClient, Scheduler, logger
from contrada.gateways.mqtt.conversation import Admission, Conversation, largest_packet
from contrada.gateways.mqtt.device_socket import DeviceSocket
from contrada.gateways.mqtt.reasons import MqttError, Reason, violation
from contrada.gateways.mqtt.replies import Replies
from contrada.gateways.mqtt.sessions import Sessions
from contrada.protocol.instant import Instant
from contrada.protocol.limits import MAX_NAME_LENGTH, MAX_TOKEN_LENGTH, MIB
from contrada.protocol.tls import FIRST_BYTE
from contrada.router.core.features.unread_payloads import UnreadPayloads
from contrada.router.core.transport.access import DeniedError, certified_user
from contrada.router.server.lines import Caller
from contrada.topology.model import User

HANDSHAKE_SECONDS = 10.0

_LEAVING_SECONDS = 1.0
_MAX_UNREAD_ANSWERS = 4 * MIB
_ROUTINE = (Reason.SHUTTING_DOWN, Reason.TAKEN_OVER, Reason.ADMINISTRATIVE_ACTION)


class Connection:
    def __init__(
        self, sock: socket.socket, address: str, scheduler: Scheduler, sessions: Sessions
    ) -> None:
        self._socket = DeviceSocket(sock, scheduler.server, self._on_bytes, self._wake)
        self._address = address
        self._scheduler = scheduler
        self._sessions = sessions
        self._splitter = packets.Splitter()
        self._replies = Replies()
        self._changed = trio.Event()
        self._name = "an MQTT device"
        self._client: BrokerClient | None = None
        self._conversation: Conversation | None = None
        self._close_reason: MqttError | None = None
        self._waits_to_settle = False
        self._unread_answers = 0

    def close_with(self, error: MqttError, *, when_settled: bool = False) -> None:
        self._close_reason, self._waits_to_settle = error, when_settled
        self._wake()

    async def run(self, on_admitted: Callable[[], None]) -> None:
        async with trio.open_nursery() as nursery:
            await nursery.start(self._socket.run)
            try:
                if connect := await self._read_connect():
                    await self._serve(connect, on_admitted)
            except MqttError as error:
                self._socket.send(self._replies.refuse(error))
                self._report(error)
            if self._socket.failure:
                self._report(self._socket.failure)
            self._socket.close_soon()

    async def _read_connect(self) -> packets.Connect | None:
        with trio.move_on_after(HANDSHAKE_SECONDS):
            while not (self._socket.has_ended or self._close_reason):
                if (first := self._splitter.first_byte) == FIRST_BYTE:
                    raise violation("it uses TLS, and this cluster does not")
                if first not in (None, packets.CONNECT):
                    raise violation("the first packet must be CONNECT")
                if taken := self._splitter.take():
                    self._replies = Replies(packets.is_version_5(taken[1]))
                    connect = packets.connect(taken[1])
                    self._replies = Replies.to(connect)
                    return connect
                self._socket.want_bytes(True)
                self._changed = trio.Event()
                await self._changed.wait()
        return None

    async def _serve(self, connect: packets.Connect, on_admitted: Callable[[], None]) -> None:
        client_id, sessions = _client_id(connect), self._sessions
        self._name = f"the MQTT device {client_id!r}"
        token = connect.password[: 4 * MAX_TOKEN_LENGTH + 1].decode(errors="replace")
        if certified := None if token else self._certified_user(connect):
            token = certified.stand_in
        with contextlib.closing(
            BrokerClient(
                self._scheduler, client_id, token, Caller("mqtt", self._address), self._work
            )
        ) as client:
            user = await self._admit(client, connect, token, certified)
            on_admitted()
            key, longest = (user.name, client_id), sessions.longest_expiry_seconds
            taken_over = MqttError(Reason.TAKEN_OVER, "another connection has its identifier")
            async with sessions.hold(key, connect, lambda: self.close_with(taken_over)) as held:
                if client.session.lost:
                    raise MqttError(Reason.UNAVAILABLE, client.session.lost)
                state, is_resumed = held
                signature = sessions.signature(key)
                save = partial(sessions.save_soon, key, client.wake)
                admission = Admission(
                    connect,
                    client_id,
                    signature,
                    user,
                    longest,
                    is_resumed,
                    save,
                    partial(self._scheduler.server.feature(UnreadPayloads).add, client_id),
                    partial(sessions.enrol, key, client.wake),
                )
                conversation = Conversation(admission, self._splitter, client.session, state)
                self._client, self._conversation = client, conversation
                await self._converse(client, conversation)
                if conversation.leave_groups():
                    # Or what it has just acknowledged could go to another member.
                    with trio.move_on_after(_LEAVING_SECONDS):
                        session = client.session
                        await client.until(lambda: session.lost or not session.consuming.consumers)
                await client.flush(sessions.limits.drain_timeout)
                if (outbox := client.session.outbox).obstacle and outbox.held:
                    text = f"unacknowledged messages of {self._name} may not have been logged"
                    self._scheduler.warn("gaps", f"{text}: {outbox.obstacle}")
                client.close()

    def _certified_user(self, connect: packets.Connect) -> User | None:
        try:
            user = certified_user(self._scheduler.server.cluster, self._socket.certified_name)
        except DeniedError as error:
            raise MqttError(Reason.NOT_AUTHORIZED, str(error)) from None
        if user and connect.user and connect.user != user.name:
            text = f"its certificate is that of user {user.name!r}: give that name, or none"
            raise MqttError(Reason.BAD_USER_OR_PASSWORD, text)
        return user

    async def _admit(
        self, client: BrokerClient, connect: packets.Connect, token: str, certified: User | None
    ) -> User:
        session = client.session
        await client.until(lambda: session.welcome or session.lost)
        if session.lost and not session.denied:
            raise MqttError(Reason.UNAVAILABLE, session.lost)
        user = certified or named_user(self._scheduler.server.cluster, connect.user or "", token)
        if session.denied or user is None:
            reason = Reason.BAD_USER_OR_PASSWORD if token else Reason.NOT_AUTHORIZED
            raise MqttError(reason, "give a user's name, and its token as the password")
        if connect.will:
            _check_will(connect.will, user, largest_packet(session))
        return user

    async def _converse(self, client: BrokerClient, conversation: Conversation) -> None:
        patience, heard_at = conversation.patience_seconds, trio.current_time()
        while not conversation.is_over:
            with trio.move_on_at(heard_at + patience):
                await client.until(lambda: conversation.is_over)
            now = trio.current_time()
            # While it is we who do not listen, its silence says nothing.
            heard_at = now if self._socket.is_paused else self._socket.heard_at
            if now >= heard_at + patience:
                text = f"nothing was heard for {patience:g} s"
                conversation.end(MqttError(Reason.KEEP_ALIVE_TIMEOUT, text))
        if conversation.fault:
            self._report(conversation.fault)

    def _on_bytes(self, data: bytes) -> None:
        self._splitter.feed(data)
        self._socket.want_bytes(False)
        if self._client:
            self._scheduler.run(self._client)
        else:
            self._changed.set()

    def _wake(self) -> None:
        if self._client:
            self._client.wake()
        else:
            self._changed.set()

    def _work(self, now: Instant) -> None:
        client, conversation, device = self._client, self._conversation, self._socket
        if not (client and conversation):
            return  # It is not admitted yet.
        if lost := client.session.lost:
            # It was kicked or sent away, or a reload has changed its limits or its user.
            server = self._scheduler.server
            is_retiring = server.cluster.retirement_of(server.name)
            is_ordered = client.session.kicked or is_retiring or "limits." in lost
            reason = Reason.ADMINISTRATIVE_ACTION if is_ordered else Reason.NOT_AUTHORIZED
            conversation.end(MqttError(reason, lost))
        elif client.session.end:
            conversation.end(MqttError(Reason.QUOTA_EXCEEDED, str(client.session.end)))
        elif lack_of_mirror := client.session.outbox.obstacle:
            conversation.end(MqttError(Reason.QUOTA_EXCEEDED, lack_of_mirror))
        elif self._close_reason and not self._waits_to_settle:
            conversation.end(self._close_reason)
        try:
            data = conversation.step(room := device.room, now)
        except Exception:
            # A fault of ours with one device must not take the broker from all the others.
            logger.exception("%s: failed to serve %s", self._scheduler.server.name, self._name)
            conversation.end(MqttError(Reason.UNSPECIFIED, "the broker failed: see its log"))
            data = conversation.step(room := 0, now)
        client.is_held = conversation.is_saving
        self._unread_answers = self._unread_answers + len(data) if room <= 0 else 0
        if self._unread_answers > _MAX_UNREAD_ANSWERS:
            conversation.end(MqttError(Reason.QUOTA_EXCEEDED, "it reads no answers"))
        elif device.has_ended:
            conversation.end()
        elif self._close_reason and conversation.is_settled:
            conversation.end(self._close_reason)
        if conversation.is_over:
            device.send(data + conversation.step(0, now))
            device.close_soon()
            return
        if data:
            device.send(data)
        device.want_bytes(conversation.wants_bytes)
        if conversation.has_more:
            client.wake()

    def _report(self, error: Exception) -> None:
        if not (isinstance(error, MqttError) and error.reason in _ROUTINE):
            host = self._address.rpartition(":")[0]
            self._scheduler.warn("connections", f"cut off {self._name} at {host}: {error}")


def _check_will(will: packets.Message, user: User, max_size: int) -> None:
    if not user.publish.matches(messages.all_attributes(will)):
        text = f"the will is refused: this user may publish only what matches {user.publish}"
        raise MqttError(Reason.NOT_AUTHORIZED, text)
    size = len(will.topic.encode()) + len(will.payload) + len(will.properties.forwarded)
    if size > max_size:
        text = f"a will of {size:,} bytes is over the limit of {max_size:,} (limits.max_event_size)"
        raise MqttError(Reason.TOO_LARGE, text)


def _client_id(connect: packets.Connect) -> str:
    if (length := len(connect.client_id)) > MAX_NAME_LENGTH:
        text = f"a client identifier is at most {MAX_NAME_LENGTH} characters, not {length:,}"
        raise MqttError(Reason.BAD_CLIENT_ID, text)
    if not (connect.client_id or connect.clean_start or connect.is_v5):
        raise MqttError(Reason.BAD_CLIENT_ID, "a persistent session needs a client identifier")
    return connect.client_id or secrets.token_hex(11)
