"""HTTP/1.1 (RFC 9112): one request after another, until one of them opens a WebSocket."""

from functools import lru_cache

import h11
import trio
from starlette.types import Message

from contrada.gateways.http.server.connection import MAX_HEAD_SIZE, Connection
from contrada.gateways.http.server.websockets import WebSocket


async def serve_http1(connection: Connection) -> None:
    parser = h11.Connection(h11.SERVER, MAX_HEAD_SIZE)
    unsent: list[bytes] = []

    async def next_event() -> object:
        while (event := parser.next_event()) is h11.NEED_DATA:
            parser.receive_data(await connection.read())
        return event

    def put(event: h11.Event) -> None:
        unsent.append(parser.send(event) or b"")

    async def flush() -> None:
        data = b"".join(unsent)
        unsent.clear()
        await connection.write(data)

    async def receive() -> Message:
        if parser.they_are_waiting_for_100_continue:
            put(h11.InformationalResponse(status_code=100, headers=[]))
            await flush()
        if parser.their_state is h11.SEND_BODY:
            try:
                event = await next_event()
            except h11.RemoteProtocolError:
                return {"type": "http.disconnect"}
            body = event.data if isinstance(event, h11.Data) else b""
            return {"type": "http.request", "body": body, "more_body": isinstance(event, h11.Data)}
        if not parser.trailing_data[0]:
            parser.receive_data(await connection.read())
        if parser.trailing_data[0]:
            await trio.sleep_forever()  # The next request has begun, and must wait.
        return {"type": "http.disconnect"}

    async def send(message: Message) -> None:
        if "status" in message:
            put(_response(message["status"], tuple(message["headers"])))
            # A body of known length is ready, and can share the head's write.
            if b"content-length" not in dict(message["headers"]):
                await flush()
            return
        if body := message.get("body"):
            put(h11.Data(body))
        if not message.get("more_body"):
            put(h11.EndOfMessage())
        await flush()

    try:
        while isinstance(request := await next_event(), h11.Request):
            method, target, headers = request.method, request.target, request.headers
            if method == b"GET" and dict(headers).get(b"upgrade", b"").lower() == b"websocket":
                await WebSocket(connection, send).serve(request, parser.trailing_data[0])
                return
            await connection.answer("http", method, target, headers, receive, send)
            # The application may have had no use for the body, or for its end.
            while parser.their_state is h11.SEND_BODY and parser.next_event() is not h11.NEED_DATA:
                pass
            if not parser.our_state is parser.their_state is h11.DONE:
                return
            parser.start_next_cycle()
    except h11.RemoteProtocolError as error:
        if parser.our_state in (h11.IDLE, h11.SEND_RESPONSE):
            closing = [(b"content-length", b"0"), (b"connection", b"close")]
            await send({"status": error.error_status_hint, "headers": closing})
            await send({"body": b""})


@lru_cache(maxsize=64)
def _response(status: int, headers: tuple[tuple[bytes, bytes], ...]) -> h11.Response:
    """h11 checks every header, and most answers have the same ones as the last."""
    return h11.Response(status_code=status, headers=list(headers))
