"""HTTP/2 (RFC 9113), without which a browser opens at most six event streams to a host.

Each request has a task. Flow control bounds what it holds: a body's window opens only as the
application reads, and a `send` returns only once the client's window has taken all of it.
A WebSocket is not offered here, so a browser opens a connection of HTTP/1.1 for each.
"""

from dataclasses import dataclass, field
from functools import partial

import trio
from h2 import events
from h2.config import H2Configuration
from h2.connection import H2Connection
from h2.errors import ErrorCodes
from h2.exceptions import ProtocolError
from h2.settings import SettingCodes
from starlette.types import Message

from contrada.gateways.http.server.connection import PIECE_SIZE, Connection

MAX_STREAMS = 100

_FRAME_SIZE = 16 * 1024
"""The largest that every client takes."""


@dataclass(slots=True)
class _Request:
    stream_id: int
    scope: trio.CancelScope = field(default_factory=trio.CancelScope)
    unread: bytearray = field(default_factory=bytearray)
    unsent: bytearray = field(default_factory=bytearray)
    """It outlasts a `send` that is cancelled, so that no piece of the answer is cut short."""
    has_arrived: bool = False
    is_read: bool = False
    is_answered: bool = False


class Http2:
    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._h2 = H2Connection(H2Configuration(client_side=False))
        self._requests: dict[int, _Request] = {}
        self._next_read = trio.lowlevel.ParkingLot()

    async def serve(self) -> None:
        self._h2.initiate_connection()
        self._h2.update_settings({SettingCodes.MAX_CONCURRENT_STREAMS: MAX_STREAMS})
        await self._flush()
        async with trio.open_nursery() as nursery:
            try:
                while data := await self._connection.read():
                    for event in self._h2.receive_data(data):
                        self._handle(event, nursery)
                    self._next_read.unpark_all()
                    await self._flush()
            except ProtocolError:
                pass  # h2 has queued a GOAWAY that says why.
            nursery.cancel_scope.cancel()
        await self._flush()

    def _handle(self, event: events.Event, nursery: trio.Nursery) -> None:
        request = self._requests.get(getattr(event, "stream_id", 0))
        match event:
            case events.RequestReceived():
                request = self._requests[event.stream_id] = _Request(event.stream_id)
                nursery.start_soon(self._answer, request, event.headers)
            case events.DataReceived():
                kept = event.data if request else b""
                if request:
                    request.unread += kept
                size = event.flow_controlled_length - len(kept)
                self._h2.acknowledge_received_data(size, event.stream_id)
            case events.StreamEnded() if request:
                request.has_arrived = True
            case events.StreamReset() if request:
                request.scope.cancel()
            case events.ConnectionTerminated():
                nursery.cancel_scope.cancel()

    async def _answer(self, request: _Request, fields: list[tuple[bytes, bytes]]) -> None:
        head = dict(fields)
        headers = [(b"host", head.get(b":authority") or head[b"host"])]
        headers += [each for each in fields if each[0] != b"host" and each[0][:1] != b":"]
        method, target = head[b":method"], head.get(b":path", b"")
        with request.scope:
            receive, send = partial(self._receive, request), partial(self._send, request)
            await self._connection.answer(
                "http", method, target, headers, receive, send, request.stream_id
            )
            await trio.lowlevel.checkpoint_if_cancelled()
            if not request.is_answered:
                self._h2.reset_stream(request.stream_id, ErrorCodes.INTERNAL_ERROR)
        del self._requests[request.stream_id]
        await self._take_body(request)

    async def _receive(self, request: _Request) -> Message:
        # After the body's end this waits for good, as a client that leaves cancels the request.
        while request.is_read or not (request.unread or request.has_arrived):
            await self._next_read.park()
        request.is_read = is_last = request.has_arrived
        body = await self._take_body(request)
        return {"type": "http.request", "body": body, "more_body": not is_last}

    async def _take_body(self, request: _Request) -> bytes:
        body, request.unread = bytes(request.unread), bytearray()
        self._h2.acknowledge_received_data(len(body), request.stream_id)
        await self._flush()
        return body

    async def _send(self, request: _Request, message: Message) -> None:
        h2, id, unsent = self._h2, request.stream_id, request.unsent
        if "status" in message:
            h2.send_headers(id, [(b":status", b"%d" % message["status"]), *message["headers"]])
        unsent += message.get("body", b"")
        while unsent:
            if (size := min(h2.local_flow_control_window(id), _FRAME_SIZE)) > 0:
                h2.send_data(id, bytes(unsent[:size]))
                del unsent[:size]
                await self._flush()
                if (len(unsent) + size) // PIECE_SIZE > len(unsent) // PIECE_SIZE:
                    self._connection.note_progress(id)
            else:
                await self._next_read.park()
                await trio.lowlevel.checkpoint_if_cancelled()
        if not ("status" in message or message.get("more_body")):
            h2.end_stream(id)
            request.is_answered = True
        await self._flush()

    async def _flush(self) -> None:
        if data := self._h2.data_to_send():
            await self._connection.write(data)
