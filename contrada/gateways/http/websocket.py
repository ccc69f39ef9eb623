"""A WebSocket on /events, which publishes and subscribes. docs/http.md has its messages."""

import dataclasses
import json
from typing import Any, cast

import trio
from starlette.websockets import WebSocket

from contrada.client.api.asynchronous import Client
from contrada.errors import DisconnectedError, Error, InputError, RefusedError
from contrada.gateways.http.admission import Admission, PermissionCheck
from contrada.gateways.http.bodies import parse_object
from contrada.gateways.http.event_stream import STREAMS
from contrada.gateways.http.middleware import refusal
from contrada.gateways.http.options import PUBLISHING, SUBSCRIBING, Options
from contrada.gateways.http.posted import Attributes
from contrada.gateways.http.publishing import check
from contrada.gateways.http.remote_subscription import HEARTBEAT_SECONDS
from contrada.gateways.http.remote_view import Remote, remote_for
from contrada.gateways.http.server.connection import ANSWER_SECONDS
from contrada.protocol.reasons import first_error
from contrada.router.core.transport.connections import STOPPING
from contrada.router.server.broker import Server

MAX_SUBSCRIPTIONS = 32

_HELLO_SECONDS = 5.0
_CLOSING_SECONDS = 2.0
_MAX_ID_LENGTH = 256
_MAX_UNANSWERED = 1024
_MAX_REASON_SIZE = 123

_UNSUPPORTED_DATA, _INVALID_DATA, _POLICY_VIOLATION = 1003, 1007, 1008
_INTERNAL_ERROR, _SERVICE_RESTART, _TRY_AGAIN_LATER = 1011, 1012, 1013
_CODES = {429: _TRY_AGAIN_LATER, 500: _INTERNAL_ERROR, 503: _TRY_AGAIN_LATER}

_Id = str | int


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
        token, name = await _hello(socket)
        may_see = admission.permission_check(socket, token)
        async with admission.client(
            socket, name, STREAMS, token, protocol="websocket", close_timeout=_CLOSING_SECONDS
        ) as client:
            await _Conversation(server, socket, client, may_see).run()
    except* _CloseError as errors:
        error = cast(_CloseError, first_error(errors))
        await _close(socket, error.code, error.reason)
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


async def _hello(socket: WebSocket) -> tuple[str | None, str]:
    """The token, if it is not in a header, and the client's name."""
    with trio.move_on_after(_HELLO_SECONDS):
        if (message := await _receive(socket)).pop("type", None) == "hello":
            options = Options(message, ["token", "name"])
            token, name = options.text("token"), options.client_name("websocket")
            return token and token.encode(errors="replace").decode(), name
    raise _CloseError(_POLICY_VIOLATION, 'begin with {"type": "hello"}, and any "token"')


class _Conversation:
    _nursery: trio.Nursery

    def __init__(
        self, server: Server, socket: WebSocket, client: Client, may_see: PermissionCheck
    ) -> None:
        self._may_see = may_see
        self._server = server
        self._socket = socket
        self._client = client
        self._subscriptions: dict[_Id, trio.CancelScope] = {}
        self._queued, self._unanswered = trio.open_memory_channel[tuple[_Id, int]](_MAX_UNANSWERED)

    async def run(self) -> None:
        await self._say("welcome", broker=self._client.broker)
        async with trio.open_nursery() as self._nursery:
            self._nursery.start_soon(self._send_heartbeats)
            self._nursery.start_soon(self._acknowledge)
            while True:
                await self._handle(await _receive(self._socket))

    async def _handle(self, message: dict[str, Any]) -> None:
        kind, id = message.pop("type", None), message.pop("id", None)
        if type(id) not in (str, int) or len(str(id)) > _MAX_ID_LENGTH:
            text = (
                f'a message needs an "id": a string or integer of up to {_MAX_ID_LENGTH} characters'
            )
            raise _CloseError(_POLICY_VIOLATION, text)
        try:
            match kind:
                case "publish":
                    await self._publish(id, message)
                case "subscribe":
                    self._subscribe(id, Options(message, SUBSCRIBING))
                case "unsubscribe":
                    if scope := self._subscriptions.pop(id, None):
                        scope.cancel()
                    await self._say("unsubscribed", id=id)
                case _:
                    raise InputError("type is publish, subscribe or unsubscribe")
        except Error as error:
            await self._refuse(id, error)

    async def _publish(self, id: _Id, message: dict[str, Any]) -> None:
        events = message.pop("events", None)
        options = Options(message, ("events", *PUBLISHING)).for_publish()
        if not (isinstance(events, list) and all(isinstance(each, dict) for each in events)):
            raise InputError('events is a list of objects, such as [{"price": 5}]')
        good: list[Attributes] = []
        try:
            await check(self._client, events, options, good)
        except (InputError, RefusedError) as error:
            await self._refuse(id, error, event=len(good) + 1, published=0)
            return
        if reason := self._server.lack_of_mirror:
            await self._refuse(id, DisconnectedError(reason), published=0)
            return
        try:
            for event in events:
                await self._client.publish(event, **options)
        except Error as error:
            raise _CloseError(_TRY_AGAIN_LATER, str(error)) from None
        await self._queued.send((id, len(events)))

    async def _acknowledge(self) -> None:
        async for first in self._unanswered:
            waiting = self._unanswered.statistics().current_buffer_used
            answered = [first, *(self._unanswered.receive_nowait() for _ in range(waiting))]
            try:
                await self._flush()
            except Error as error:
                raise _CloseError(_TRY_AGAIN_LATER, str(error)) from None
            if self._client.events_dropped:
                raise _CloseError(_TRY_AGAIN_LATER, "a reload has changed what may be published")
            for id, count in answered:
                await self._say("published", id=id, published=count)

    async def _flush(self) -> None:
        while True:
            with trio.move_on_after(ANSWER_SECONDS):
                return await self._client.flush()
            if reason := self._server.lack_of_mirror:
                raise DisconnectedError(reason)

    def _subscribe(self, id: _Id, options: Options) -> None:
        if id in self._subscriptions:
            raise InputError("a subscription has this id already: unsubscribe it first")
        if len(self._subscriptions) == MAX_SUBSCRIPTIONS:
            raise RefusedError(
                f"a WebSocket holds {MAX_SUBSCRIPTIONS} subscriptions: end one first"
            )
        subscription = remote_for(self._server, options, options.text("last_event_id"))
        scope = self._subscriptions[id] = trio.CancelScope()
        self._nursery.start_soon(self._follow, id, subscription, scope)

    async def _follow(self, id: _Id, subscription: Remote, scope: trio.CancelScope) -> None:
        with scope:
            try:
                async with subscription.subscribed(self._client):
                    await self._say("subscribed", id=id, last_event_id=subscription.first_bookmark)
                    while True:
                        await self._relay(id, subscription)
            except* Error as errors:
                if self._subscriptions.get(id) is scope:
                    del self._subscriptions[id]
                await self._refuse(id, errors)

    async def _relay(self, id: _Id, subscription: Remote) -> None:
        gaps, pieces, progress, news = await subscription.next_update(self._may_see)
        for gap in gaps:
            await self._say("gap", id=id, **dataclasses.asdict(gap))
        for piece in pieces:
            events = ", ".join([entry.json for entry in piece])
            await self._socket.send_text(
                f'{{"type": "events", "id": {json.dumps(id)}, "events": [{events}], '
                f'"last_event_id": "{piece[-1].bookmark}"}}'
            )
        if news:
            await self._say(news[0], id=id, **news[1])
        if progress:
            await self._say("progress", id=id, last_event_id=progress)

    async def _send_heartbeats(self) -> None:
        driver = self._client._driver
        while not driver.session.end:
            with trio.move_on_after(HEARTBEAT_SECONDS):
                await driver.until(driver.session, lambda: driver.session.end)
                break
            await self._say("heartbeat")
        if driver.session.kicked:
            raise _CloseError(_TRY_AGAIN_LATER, str(driver.session.end))
        raise _CloseError(_POLICY_VIOLATION, "the broker no longer admits this user")

    async def _refuse(self, id: _Id, error: Exception, **more: object) -> None:
        failure = refusal(self._server, error)
        await self._say("error", id=id, status=failure.status_code, error=failure.detail, **more)

    async def _say(self, kind: str, **fields: object) -> None:
        await self._socket.send_text(json.dumps({"type": kind, **fields}))
