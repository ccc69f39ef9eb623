"""Bad, slow, large and numerous requests, and more events than a page can show."""

import contextlib
import json
import socket

import pytest
import trio
import trio.testing
from starlette.routing import Route

from contrada.gateways.http import watching
from contrada.gateways.http.bodies import MAX_BODY_SIZE, Stream
from contrada.gateways.http.middleware import Middleware
from contrada.gateways.http.server import listening
from contrada.gateways.http.server.connection import MAX_ANONYMOUS_CONNECTIONS, PATIENCE_SECONDS
from contrada.gateways.http.serving import serve_http
from contrada.gateways.local import connect_locally
from contrada.protocol.address import Address
from contrada.router.server.accepting import listen
from contrada.router.server.broker import serve
from contrada.topology.model import Broker, Cluster
from tests.processes import wait_until

LOOPBACK = Address("127.0.0.1", 0)
POST = b"POST /dashboard/status HTTP/1.1\r\nHost: localhost\r\nContent-Type: application/json\r\n"
UPGRADE = b"GET /healthz HTTP/1.1\r\nHost: localhost\r\nConnection: Upgrade\r\nUpgrade: "


@pytest.mark.parametrize(
    "data",
    [
        b"\x16\x03\x01\x02\x00" + bytes(range(256)),
        b"GET /\xff\xfe HTTP/1.1\r\nHost: localhost\r\n\r\n",
        b"GET /%ff%00 HTTP/1.1\r\nHost: \xff\r\nAuthorization: Bearer \xff\r\n\r\n",
        b"GET /metrics HTTP/1.0\r\n\r\n",
        b"GET /dashboard/../serving.py HTTP/1.1\r\nHost: localhost\r\n\r\n",
        b"GET / HTTP/1.1\r\nHost: localhost\r\nLong: " + b"x" * 200_000,
        b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n" + bytes(range(256)),
        POST + b"Content-Length: -1\r\n\r\n",
        POST + b"Content-Length: 100\r\n\r\n{",
        POST + b"Transfer-Encoding: chunked\r\n\r\nzz\r\n",
        UPGRADE + b"websocket\r\nSec-WebSocket-Version: 13\r\nSec-WebSocket-Key: a\r\n\r\n",
    ],
    ids=lambda data: repr(data[:24] + data[-16:]),
)
def test_malformed_requests_leave_the_broker_well(open_site, data):
    # The broker may hang up before all is sent.
    with open_site.dial() as connection, contextlib.suppress(OSError):
        connection.sendall(data)
        connection.shutdown(socket.SHUT_WR)
        assert not connection.recv(100).startswith(b"HTTP/1.1 200")
    assert open_site.ask("/readyz") == (200, "ok\n")


def test_an_upgrade_to_cleartext_http2_is_declined_and_the_request_answered(open_site):
    with open_site.dial() as connection:
        connection.sendall(UPGRADE + b"h2c\r\nHTTP2-Settings: \xff!\r\n\r\n")
        assert connection.recv(100).startswith(b"HTTP/1.1 200")


def test_one_connection_serves_a_body_that_waits_for_leave_and_then_pipelined_requests(open_site):
    with open_site.dial() as connection, connection.makefile("rb") as answers:
        connection.sendall(POST + b"Expect: 100-continue\r\nTransfer-Encoding: chunked\r\n\r\n")
        assert answers.readline().startswith(b"HTTP/1.1 100")
        get = b"GET /healthz HTTP/1.1\r\nHost: localhost\r\n"
        connection.sendall(
            b"2\r\n{}\r\n0\r\n\r\n" + get + b"\r\n" + get + b"Connection: close\r\n\r\n"
        )
        rest = answers.read()
    assert (rest.count(b"HTTP/1.1 200"), rest.count(b"\r\ndate: ")) == (3, 3)
    assert b'"brokers"' in rest


@pytest.mark.parametrize(
    ("route", "body", "status", "words"),
    [
        ("explain", b"{price: 5}", 400, "not valid JSON"),
        ("explain", b"\xff\xff", 400, "not valid JSON"),
        ("explain", b"[]", 400, "a JSON object"),
        ("explain", b"[" * 50_000, 400, "nested too deeply"),
        ("explain", b'{"n": 100000000000000000000000}', 400, "more than 64 bits"),
        ("explain", b'{"s": "\\ud800"}', 400, "lone surrogate"),
        ("explain", b" " * (MAX_BODY_SIZE + 1), 413, "at most 65,536 bytes"),
        ("link", b'{"one": []}', 400, "'one', as a string"),
        ("watch", b"{}", 400, "'filter', as a string"),
        ("watch", b'{"filter": "a = = 1"}', 400, "  a = = 1\n      ^"),
        ("watch", b'{"filter": "a = \'\\ud800\'"}', 400, ""),
    ],
    ids=lambda value: repr(value)[:24],
)
def test_a_bad_body_is_told_why(open_site, route, body, status, words):
    answer = open_site.ask(f"/dashboard/{route}", body)
    assert answer[0] == status
    assert words in json.loads(answer[1])["error"]


def test_explain_keeps_values_that_javascript_would_not(open_site):
    with open_site.client(name="picky") as client, client.subscribe("n < 5 AND x < 5"):
        _, text = open_site.ask("/dashboard/explain", b'{"n": 9007199254740993, "x": 1e999}')
    [miss] = [m for m in json.loads(text)["brokers"]["a"]["misses"] if m["client"] == "picky"]
    found = [pair for fail in miss["fails"] for pair in fail["found"]]
    assert ["n", "9007199254740993"] in found


def test_anonymous_connections_push_out_each_other_but_not_a_watch(open_site):
    with open_site.watch("crowd = TRUE") as updates, contextlib.ExitStack() as stack:
        count = MAX_ANONYMOUS_CONNECTIONS + 20
        strangers = [stack.enter_context(open_site.dial()) for _ in range(count)]
        for stranger in strangers:
            with contextlib.suppress(ConnectionError):
                stranger.sendall(b"GET /healthz HTTP/1.1\r\n")
        assert open_site.ask("/healthz")[0] == 200
        strangers[0].setblocking(False)
        with contextlib.suppress(ConnectionError):
            assert strangers[0].recv(1) == b""
        with open_site.client() as client:
            client.publish({"crowd": True})
        assert any(update["events"] for update in updates)


def test_a_burst_is_sampled_and_counted_exactly(open_site):
    total, seen = 20_000, 0
    with open_site.watch("burst >= 0") as updates:
        with open_site.client() as client:
            for n in range(total):
                client.publish({"burst": n})
        while seen < total:
            update = next(updates)
            assert len(update["events"]) <= watching.EVENTS_PER_UPDATE
            seen += len(update["events"]) + update["skipped"]
    assert seen == total
    assert update["events"][-1]["attributes"] == [["burst", str(total - 1)]]
    with open_site.client() as client:
        wait_until(lambda: not client.status()["brokers"]["a"]["subscriptions"])


def test_a_small_event_is_shown_exactly_and_a_large_one_abridged(open_site):
    small = {"size": 2**63, "tags": ["é", 1.5, None], "map": {'"': True}}
    large = [{"text": "x" * 10**6}, {"list": [[0] * 999] * 99}, {str(n): n for n in range(999)}]
    shown = []
    with open_site.watch("size > 0") as updates:
        with open_site.client() as client:
            for event in [small, *({"size": 1, **each} for each in large)]:
                client.publish(event, b"12345")
        while len(shown) < 4:
            shown += next(updates)["events"]
    assert {name: json.loads(text) for name, text in shown[0]["attributes"]} == small
    assert [(each["whole"], each["payload_size"]) for each in shown] == [(True, 5)] + [
        (False, 5)
    ] * 3
    assert max(len(json.dumps(each)) for each in shown) < 5000


# These hold the clock, so their broker is in this process.


@pytest.fixture
async def server(nursery):
    cluster = Cluster("test", {"a": Broker("a", LOOPBACK, http=LOOPBACK)})
    return await nursery.start(serve, cluster, "a")


async def test_a_firehose_ends_its_watch(server, nursery, mock_clock):
    address, _ = await nursery.start(serve_http, server)
    body = b'{"filter": ""}'
    head = POST.replace(b"status", b"watch") + b"Connection: close\r\nContent-Length: 14\r\n\r\n"
    async with await trio.open_tcp_stream(*address) as stream:
        await stream.send_all(head + body)
        assert b" 200 " in await stream.receive_some()
        async with connect_locally(server) as client:
            for n in range(6 * watching.MAX_RATE):
                await client.publish({"n": n})
        await trio.testing.wait_all_tasks_blocked()
        mock_clock.rate = 1
        assert b"narrow the filter" in b"".join([piece async for piece in stream])
    assert server.status()["subscriptions"] == 0


async def test_a_request_that_trickles_is_cut_off(server, nursery, mock_clock):
    address, _ = await nursery.start(serve_http, server)
    async with await trio.open_tcp_stream(*address) as stream:
        await stream.send_all(POST + b"Expect: 100-continue\r\nContent-Length: 1000\r\n\r\n")
        assert b" 100 " in await stream.receive_some()

        async def trickle(seconds):
            for _ in range(seconds):
                await stream.send_all(b" ")
                mock_clock.jump(1)
                await trio.testing.wait_all_tasks_blocked()

        await trickle(int(PATIENCE_SECONDS) - 1)
        with pytest.raises(trio.BrokenResourceError):
            await trickle(900)


async def test_a_reader_that_stops_is_cut_off(server, nursery, mock_clock):
    began, ended = trio.Event(), trio.Event()

    async def flood(write):
        began.set()
        try:
            for _ in range(1000):
                await write(bytes(1_000_000))
        finally:
            ended.set()

    app = Middleware(server, probes=[], routes=[Route("/", Stream("text/plain", flood))])
    listeners = await listen("a", LOOPBACK)
    nursery.start_soon(listening.serve_connections, server, app, listeners)
    async with await trio.open_tcp_stream(*listeners[0].socket.getsockname()) as stream:
        await stream.send_all(b"GET / HTTP/1.1\r\nHost: localhost\r\n\r\n")
        await began.wait()
        while not ended.is_set():
            await trio.testing.wait_all_tasks_blocked()
            mock_clock.jump(1)
    assert PATIENCE_SECONDS <= trio.current_time() < 3 * PATIENCE_SECONDS


async def test_a_connection_that_breaks_as_it_is_pushed_out_harms_no_other(
    server, nursery, monkeypatch
):
    async def app(scope, receive, send):
        await send({"type": "http.response.start", "status": 200, "headers": []})
        try:
            await trio.sleep_forever()
        finally:
            raise trio.BrokenResourceError

    monkeypatch.setattr(listening, "MAX_ANONYMOUS_CONNECTIONS", 1)
    listeners = await listen("a", LOOPBACK)
    nursery.start_soon(listening.serve_connections, server, app, listeners)
    async with contextlib.AsyncExitStack() as stack:
        for _ in range(3):
            stream = await trio.open_tcp_stream(*listeners[0].socket.getsockname())
            await stack.enter_async_context(stream)
            await stream.send_all(b"GET / HTTP/1.1\r\nHost: localhost\r\n\r\n")
            assert b" 200 " in await stream.receive_some()
