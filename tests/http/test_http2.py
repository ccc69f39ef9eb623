"""HTTP/2, which a browser needs for more than six streams; and HEAD."""

import json
import ssl
from collections import defaultdict
from contextlib import contextmanager
from functools import partial

import pytest
from h2 import events
from h2.connection import H2Connection

from tests.http.site import Site
from tests.http.test_time_limits import set_limits
from tests.processes import wait_until

OPEN_STREAMS = """
window.heard = new Set();
window.opened = 0;
for (let n = 0; n < 20; n++) {
  const source = new EventSource(`/events?filter=n=${n}`);
  source.onopen = () => opened++;
  source.onmessage = () => heard.add(n);
}
const socket = new WebSocket(`wss://${location.host}/events`);
socket.onopen = () => opened++;
"""


@pytest.fixture
def site(tmp_path, trusted):
    return Site(tmp_path, tls=trusted)


class Shared:
    """One connection. It opens no window but its own, and so reads 64 KiB of each stream."""

    def __init__(self, sock):
        self.sock, self.h2 = sock, H2Connection()
        self.statuses, self.bodies, self.ended = {}, defaultdict(bytes), set()
        self.h2.initiate_connection()
        self.h2.increment_flow_control_window(2**30)

    def ask(self, path, method="GET"):
        number = self.h2.get_next_available_stream_id()
        head = {":method": method, ":path": path, ":scheme": "https", ":authority": "localhost"}
        self.h2.send_headers(number, head.items(), end_stream=method != "POST")
        return number

    def until(self, condition):
        while not condition():
            self.sock.sendall(self.h2.data_to_send())
            if not (data := self.sock.recv(65_536)):
                raise ConnectionResetError
            for event in self.h2.receive_data(data):
                if isinstance(event, events.ResponseReceived):
                    self.statuses[event.stream_id] = int(dict(event.headers)[b":status"])
                elif isinstance(event, events.DataReceived):
                    self.bodies[event.stream_id] += event.data
                elif isinstance(event, events.StreamEnded):
                    self.ended.add(event.stream_id)

    def status(self, number):
        self.until(lambda: number in self.statuses)
        return self.statuses[number]


@contextmanager
def shared(site):
    context = ssl.create_default_context(cafile=site.authority)
    context.set_alpn_protocols(["h2", "http/1.1"])
    with context.wrap_socket(site.dial(), server_hostname="localhost") as sock:
        assert sock.selected_alpn_protocol() == "h2"
        yield Shared(sock)


def test_a_browser_gets_twenty_streams_and_a_web_socket(site, browser):
    with site.broker(), site.client(tls=site.authority) as client:
        browser.get(f"https://127.0.0.1:{site.port}/healthz")
        browser.execute_script(OPEN_STREAMS)
        wait_until(lambda: browser.execute_script("return opened") == 21)
        for n in range(20):
            client.publish({"n": n})
        wait_until(lambda: browser.execute_script("return heard.size") == 20)


def test_a_stream_outlasts_many_requests_and_those_that_are_refused_early(site):
    with site.broker(), shared(site) as connection, site.client(tls=site.authority) as client:
        stream = connection.ask("/events")
        assert connection.status(stream) == 200
        refused = connection.ask("/events?no_such=option", "POST")
        for _ in range(30):
            connection.h2.send_data(refused, b" ")
        assert connection.status(refused) == 400
        connection.until(lambda: refused in connection.ended)
        connection.h2.send_data(refused, b"the rest", end_stream=True)
        for _ in range(21):
            asked = [connection.ask("/healthz") for _ in range(50)]
            connection.until(partial(connection.ended.issuperset, asked))
        assert connection.status(connection.ask("/events?filter=" + "x" * 17_000)) == 431
        client.publish({"still": "there"})
        connection.until(lambda: b"there" in connection.bodies[stream])


def test_a_stream_that_is_not_read_is_cut_off_though_others_go_on(site):
    hasty = partial(set_limits, {"server.connection.PATIENCE_SECONDS": 1.5})
    with site.broker(prepare=hasty), shared(site) as connection:
        assert connection.status(connection.ask("/events")) == 200

        def keep_busy():
            client.publish({"text": "x" * 20_000})
            connection.status(connection.ask("/healthz"))

        with (
            site.client(tls=site.authority) as client,
            pytest.raises((ConnectionError, ssl.SSLError)),
        ):
            wait_until(keep_busy)


def test_a_large_body_arrives_and_a_stream_that_is_reset_ends_its_subscription(site):
    body = b'{"n": 1}\n' * 30_000
    with site.broker(), shared(site) as connection, site.client(tls=site.authority) as client:
        h2, stream = connection.h2, connection.ask("/events?filter=n=2")
        assert connection.status(stream) == 200
        post = connection.ask("/events", "POST")
        for start in range(0, len(body), 10_000):
            connection.until(lambda: h2.local_flow_control_window(post) >= 10_000)
            h2.send_data(post, body[start : start + 10_000])
        h2.end_stream(post)
        connection.until(lambda: post in connection.ended)
        assert connection.bodies[post] == b'{"published":30000}\n'
        h2.reset_stream(stream)
        assert connection.status(connection.ask("/healthz")) == 200
        wait_until(lambda: not client.status()["brokers"]["a"]["subscriptions"])


def test_a_stream_that_ends_while_its_window_is_shut_keeps_its_last_event_whole(site):
    with site.broker(), site.client(tls=site.authority) as client, shared(site) as connection:
        client.publish({"text": "x" * 100_000})
        client.flush()
        ticket = json.loads(site.ask("/tickets", {"ttl": 2})[1])["ticket"]
        stream = connection.ask(f"/events?since=1m&ticket={ticket}")
        connection.until(lambda: len(connection.bodies[stream]) == 65_535)
        wait_until(lambda: not client.status()["brokers"]["a"]["subscriptions"])
        connection.h2.increment_flow_control_window(2**20, stream)
        connection.until(lambda: stream in connection.ended)
    assert b"x" * 100_000 + b'"}\n\nevent: end' in connection.bodies[stream]


def test_head_ends_with_the_headers_of_get(open_site):
    head = "HEAD /events{} HTTP/1.1\r\nHost: localhost\r\n\r\n"
    with open_site.dial() as sock:
        sock.sendall((head.format("") + head.format("?filter=(")).encode())
        first, second, rest = sock.makefile("rb").read().split(b"\r\n\r\n")
    assert first.startswith(b"HTTP/1.1 200")
    assert b"text/event-stream" in first
    assert (second[:12], rest) == (b"HTTP/1.1 400", b"")
