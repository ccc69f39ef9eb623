"""The server alone, with made-up applications, on a stream that has no buffer."""

from types import SimpleNamespace

import h11
import trio
import trio.testing
import wsproto
from h2.connection import H2Connection
from h2.events import DataReceived, StreamEnded
from starlette.responses import Response
from starlette.websockets import WebSocket
from wsproto.events import Request, TextMessage

from contrada.gateways.http.server.connection import PATIENCE_SECONDS, Connection
from contrada.gateways.http.server.http1 import serve_http1
from contrada.gateways.http.server.http2 import Http2

LARGE = "x" * 1_000_000
PIECE = 64 * 1024


class _Unconnected:
    def getpeername(self):
        raise OSError


def dial(nursery, app, serve=serve_http1):
    async def run():
        with connection.life:
            await serve(connection)

    async def close_at_the_end():
        async with far:
            while not connection.life.cancel_called:
                await trio.sleep(1)

    near, far = trio.testing.lockstep_stream_pair()
    connection = Connection(SimpleNamespace(socket=_Unconnected()), far, app)
    nursery.start_soon(run)
    nursery.start_soon(close_at_the_end)
    return near


async def read_slowly(stream):
    """Just above the slowest pace that docs/http.md allows."""
    data = await stream.receive_some(PIECE // 4)
    assert data, "the reader was cut off"
    await trio.sleep(0.7 * PATIENCE_SECONDS * len(data) / PIECE)
    return data


async def first_text(stream):
    client, text = wsproto.WSConnection(wsproto.ConnectionType.CLIENT), ""
    await stream.send_all(client.send(Request("localhost", "/")))
    while True:
        client.receive_data(await read_slowly(stream))
        for event in client.events():
            if isinstance(event, TextMessage):
                text += event.data
                if event.message_finished:
                    return text


async def test_a_cancelled_task_sends_nothing(nursery, autojump_clock):
    """Or else events could follow `unsubscribed`."""

    async def app(*asgi):
        await (socket := WebSocket(*asgi)).accept()
        with trio.CancelScope() as subscription:
            subscription.cancel()
            await socket.send_text("events")
        await socket.send_text("heartbeat")

    assert await first_text(dial(nursery, app)) == "heartbeat"


async def test_a_slow_reader_gets_a_large_message_on_a_websocket(nursery, autojump_clock):
    async def app(*asgi):
        await (socket := WebSocket(*asgi)).accept()
        await socket.send_text(LARGE)

    assert await first_text(dial(nursery, app)) == LARGE


async def test_a_slow_reader_gets_a_large_body_over_http1(nursery, autojump_clock):
    stream, client, body = dial(nursery, Response(LARGE)), h11.Connection(h11.CLIENT), b""
    await stream.send_all(b"GET / HTTP/1.1\r\nHost: localhost\r\n\r\n")
    while not isinstance(event := client.next_event(), h11.EndOfMessage):
        if event is h11.NEED_DATA:
            client.receive_data(await read_slowly(stream))
        body += getattr(event, "data", b"")
    assert body.decode() == LARGE


async def test_a_slow_reader_gets_a_large_body_over_http2(nursery, autojump_clock):
    stream = dial(nursery, Response(LARGE), lambda connection: Http2(connection).serve())
    client, events = H2Connection(), []
    client.initiate_connection()
    head = {":method": "GET", ":path": "/", ":scheme": "https", ":authority": "localhost"}
    client.send_headers(1, head.items(), end_stream=True)
    for window in (None, 1):
        client.increment_flow_control_window(len(LARGE), window)
    nursery.start_soon(stream.send_all, client.data_to_send())
    while not any(isinstance(each, StreamEnded) for each in events):
        events += client.receive_data(await read_slowly(stream))
    assert b"".join(x.data for x in events if isinstance(x, DataReceived)).decode() == LARGE
