"""A WebSocket on /events, which publishes and subscribes. docs/http.md has its messages."""

import json
from typing import Any, cast

import trio
from starlette.exceptions import HTTPException
from starlette.websockets import WebSocket

from contrada.client.api.asynchronous import Client
from contrada.errors import DisconnectedError, Error, InputError, RefusedError
from contrada.gateways.http.admission import Admission, PermissionCheck
from contrada.gateways.http.bodies import parse_object
from contrada.gateways.http.event_stream import STREAMS
from contrada.gateways.http.middleware import refusal
from contrada.gateways.http.options import FILTERING, Options
from contrada.gateways.http.remote_publisher import IDENTIFYING, RemotePublisher
from contrada.gateways.http.remote_subscription import HEARTBEAT_SECONDS
from contrada.gateways.http.socket_publishing import BadEventError, BrokenOffError, Id, Publishing
from contrada.gateways.http.socket_reading import Reading
from contrada.protocol.priorities import NAMES
from contrada.protocol.reasons import first_error
from contrada.router.core.transport.connections import STOPPING
from contrada.router.server.broker import Server

MAX_SUBSCRIPTIONS = 32
SILENCE_SECONDS = 120.0
"""Time for the longest message to cross a link of 10 kB/s."""

_HELLO_SECONDS = 5.0
_CLOSING_SECONDS = 2.0
_SHORTEST_HEARTBEAT_SECONDS = 0.05
_MAX_ID_LENGTH = 256
_MAX_INQUIRIES = 256
_TYPES = ("publish", "forget", "subscribe", "update", "credit", "unsubscribe", "listeners")
_MAX_REASON_SIZE = 123

_UNSUPPORTED_DATA, _INVALID_DATA, _POLICY_VIOLATION = 1003, 1007, 1008
_INTERNAL_ERROR, _SERVICE_RESTART, _TRY_AGAIN_LATER = 1011, 1012, 1013
_CODES = {429: _TRY_AGAIN_LATER, 500: _INTERNAL_ERROR, 503: _TRY_AGAIN_LATER}


class _CloseError(Exception):
    def __init__(self, code: int, reason: str) -> None:
        self.code, self.reason = code, reason


async def converse(admission: Admission, socket: WebSocket) -> None:
    await socket.accept()
    with admission.shutdown.stream() as until_stop:
        with until_stop:
            await _serve(admission, socket)
        if until_stop.cancelled_caught:
            await _close(socket, _SERVICE_RESTART, STOPPING)


async def _serve(admission: Admission, socket: WebSocket) -> None:
    server = admission.server
    try:
        hello = await _hello(socket)
        token, name = hello.text("token"), hello.client_name("websocket")
        token = token and token.encode(errors="replace").decode()
        may_see = admission.permission_check(socket, token)
        async with admission.client(
            socket, name, STREAMS, token, protocol="websocket", close_timeout=_CLOSING_SECONDS
        ) as client:
            await _Conversation(server, socket, client, may_see, hello).run()
    except* _CloseError as errors:
        error = cast(_CloseError, first_error(errors))
        await _close(socket, error.code, error.reason)
    except* BrokenOffError as errors:
        await _close(socket, _TRY_AGAIN_LATER, str(first_error(errors)))
    except* Exception as errors:
        failure = refusal(server, errors)
        await _close(socket, _CODES.get(failure.status_code, _POLICY_VIOLATION), failure.detail)


async def _close(socket: WebSocket, code: int, reason: str) -> None:
    if socket.application_state.name == "CONNECTED":
        short = reason.encode(errors="replace")[:_MAX_REASON_SIZE].decode(errors="ignore")
        await socket.close(code, short)


async def _receive(socket: WebSocket) -> dict[str, Any]:
    message = await socket.receive()
    if message["type"] == "websocket.disconnect":
        raise _CloseError(1000, "")
    if message.get("text") is None:
        raise _CloseError(_UNSUPPORTED_DATA, "send JSON as text, not as binary")
    try:
        return parse_object(message["text"])
    except InputError as error:
        raise _CloseError(_INVALID_DATA, str(error)) from None


async def _hello(socket: WebSocket) -> Options:
    with trio.move_on_after(_HELLO_SECONDS):
        if (message := await _receive(socket)).pop("type", None) == "hello":
            return Options(message, ("token", "name", "heartbeat", *IDENTIFYING))
    raise _CloseError(_POLICY_VIOLATION, 'begin with {"type": "hello"}, and any "token"')


class _Conversation:
    _nursery: trio.Nursery

    def __init__(
        self,
        server: Server,
        socket: WebSocket,
        client: Client,
        may_see: PermissionCheck,
        hello: Options,
    ) -> None:
        self._may_see = may_see
        self._server = server
        self._socket = socket
        self._client = client
        self._readings: dict[Id, Reading] = {}
        self._inquiries = 0
        asked = hello.seconds("heartbeat") or HEARTBEAT_SECONDS
        self._heartbeat_seconds = min(max(asked, _SHORTEST_HEARTBEAT_SECONDS), HEARTBEAT_SECONDS)
        self._until_heartbeat = trio.CancelScope()
        self._publisher = None
        if hello.text("publisher") is not None:
            outbox = client._driver.session.outbox
            self._publisher = RemotePublisher(server, outbox, hello, self._hasten_heartbeat)
        self._publishing = Publishing(server, client, self._publisher)

    async def run(self) -> None:
        more: dict[str, object] = {}
        if self._publisher:
            queues = self._client._driver.session.outbox.send_queues
            more["id_prefixes"] = {NAMES[each.priority]: each.id_prefix for each in queues}
        await self._say("welcome", broker=self._client.broker, **more, **self._clock())
        async with trio.open_nursery() as self._nursery:
            self._nursery.start_soon(self._send_heartbeats)
            self._nursery.start_soon(self._publishing.acknowledge, self._say_published)
            while True:
                await self._handle(await self._next_message())

    async def _next_message(self) -> dict[str, Any]:
        """A publisher answers heartbeats. Only TCP can tell that any other client has gone."""
        if not self._publisher:
            return await _receive(self._socket)
        with trio.move_on_after(SILENCE_SECONDS):
            return await _receive(self._socket)
        raise _CloseError(_TRY_AGAIN_LATER, "the heartbeats were not sent back")

    async def _handle(self, message: dict[str, Any]) -> None:
        kind, id = message.pop("type", None), message.pop("id", None)
        if kind == "heartbeat" and self._publisher:
            self._publisher.on_heartbeat(Options(message, ["clock"]))
            self._client._driver.call(self._client._driver.session.outbox.retry)
            return
        if type(id) not in (str, int) or len(str(id)) > _MAX_ID_LENGTH:
            text = (
                f'a message needs an "id": a string or integer of up to {_MAX_ID_LENGTH} characters'
            )
            raise _CloseError(_POLICY_VIOLATION, text)
        try:
            match kind:
                case "publish" | "forget":
                    await self._publish(id, kind, message)
                case "subscribe":
                    self._subscribe(id, message)
                case "unsubscribe":
                    if reading := self._readings.pop(id, None):
                        reading.scope.cancel()
                    await self._say("unsubscribed", id=id)
                case "credit":
                    if reading := self._readings.get(id):
                        reading.add_credit(Options(message, ["credit"]))
                case "update" | "listeners" if self._inquiries < _MAX_INQUIRIES:
                    self._inquiries += 1
                    self._nursery.start_soon(self._inquire, id, kind, message)
                case "listeners":
                    await self._say("listeners", id=id, nobody=False)
                case "update":
                    raise DisconnectedError("too many messages wait for an answer: try again")
                case _:
                    raise InputError(f"type is one of {', '.join(_TYPES)}")
        except Error as error:
            await self._refuse(id, error)

    async def _publish(self, id: Id, kind: str, message: dict[str, Any]) -> None:
        try:
            if not await self._publishing.take(id, kind, message):
                text = "an earlier message of this attempt was refused: begin a new attempt"
                await self._refuse(id, HTTPException(409, text), published=0)
        except BadEventError as bad:
            await self._refuse(id, bad.error, event=bad.place, published=0)
        except DisconnectedError as error:
            await self._refuse(id, error, published=0)

    async def _say_published(self, id: Id, count: int) -> None:
        await self._say("published", id=id, published=count, **self._clock())

    def _subscribe(self, id: Id, message: dict[str, Any]) -> None:
        if id in self._readings:
            raise InputError("a subscription has this id already: unsubscribe it first")
        if len(self._readings) == MAX_SUBSCRIPTIONS:
            raise RefusedError(
                f"a WebSocket holds {MAX_SUBSCRIPTIONS} subscriptions: end one first"
            )
        reading = self._readings[id] = Reading(self._server, id, message, self._socket.send_text)
        self._nursery.start_soon(self._follow, id, reading)

    async def _follow(self, id: Id, reading: Reading) -> None:
        with reading.scope:
            try:
                await reading.run(self._client, self._may_see)
            except* Error as errors:
                if self._readings.get(id) is reading:
                    del self._readings[id]
                await self._refuse(id, errors)

    async def _inquire(self, id: Id, kind: str, message: dict[str, Any]) -> None:
        """These wait for other brokers, and must not hold up the messages behind them."""
        try:
            if kind == "listeners":
                nobody = await self._publishing.nobody_listens(message)
                await self._say("listeners", id=id, nobody=nobody)
                return
            options, which = (
                Options(message, ("subscription", *FILTERING)),
                message.get("subscription"),
            )
            if type(which) not in (str, int) or which not in self._readings:
                raise InputError("subscription is the id of an open subscription")
            await self._readings[which].update(options)
            await self._say("updated", id=id)
        except Error as error:
            await self._refuse(id, error)
        finally:
            self._inquiries -= 1

    async def _send_heartbeats(self) -> None:
        driver = self._client._driver
        while not driver.session.end:
            with trio.move_on_after(self._heartbeat_seconds) as self._until_heartbeat:
                await driver.until(driver.session, lambda: driver.session.end)
                break
            await self._say("heartbeat", **self._clock())
        if driver.session.kicked:
            raise _CloseError(_TRY_AGAIN_LATER, str(driver.session.end))
        raise _CloseError(_POLICY_VIOLATION, "the broker no longer admits this user")

    def _hasten_heartbeat(self) -> None:
        soon = trio.current_time() + _SHORTEST_HEARTBEAT_SECONDS
        self._until_heartbeat.deadline = min(soon, self._until_heartbeat.deadline)

    def _clock(self) -> dict[str, str]:
        return {"clock": str(self._server.hybrid_time())} if self._publisher else {}

    async def _refuse(self, id: Id, error: Exception, **more: object) -> None:
        failure = refusal(self._server, error)
        await self._say("error", id=id, status=failure.status_code, error=failure.detail, **more)

    async def _say(self, kind: str, **fields: object) -> None:
        await self._socket.send_text(json.dumps({"type": kind, **fields}))
