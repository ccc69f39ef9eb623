"""What happens as each time limit runs out. A broker starts with just that limit cut short."""

import json
import signal
from contextlib import contextmanager
from functools import partial
from importlib import import_module

from contrada.operations.service.readiness import what_is_awaited
from tests.http.site import Site
from tests.http.streams import post, stream, web_socket
from tests.processes import wait_until

LONG_SECONDS = 3600


def set_limits(limits):
    for path, seconds in limits.items():
        module_name, name = path.rsplit(".", 1)
        module = import_module(f"contrada.gateways.http.{module_name}")
        assert hasattr(module, name)
        setattr(module, name, seconds)


@contextmanager
def hasty(site, *names):
    """The limit on any request is lifted, so that it cannot be what ends the wait."""
    limits = {"server.connection.PATIENCE_SECONDS": LONG_SECONDS} | dict.fromkeys(names, 0.1)
    with site.broker(prepare=partial(set_limits, limits)):
        yield site


def test_a_connection_that_is_idle_or_does_not_finish_its_head_is_closed(tmp_path):
    head = b"GET /healthz HTTP/1.1\r\nHost: localhost\r\n"
    with hasty(Site(tmp_path), "server.connection.IDLE_SECONDS") as site:
        for sent, said in [(b"", b""), (head, b""), (head + b"\r\n", b"HTTP/1.1 200")]:
            with site.dial() as connection, connection.makefile("rb") as answer:
                connection.sendall(sent)
                assert answer.read()[:12] == said


def test_a_websocket_that_says_no_hello_is_closed(tmp_path):
    with (
        hasty(Site(tmp_path), "websocket._HELLO_SECONDS") as site,
        web_socket(site, greet=False) as socket,
    ):
        assert socket.receive() == 1008


def test_quiet_readers_get_heartbeats(tmp_path):
    limits = ("remote_subscription.HEARTBEAT_SECONDS", "websocket.HEARTBEAT_SECONDS")
    with hasty(Site(tmp_path), *limits) as site, stream(site) as reader, web_socket(site) as socket:
        assert [reader.block() for _ in range(2)] == [{"": ""}] * 2
        assert [json.loads(socket.raw.recv()) for _ in range(2)] == [{"type": "heartbeat"}] * 2


def test_a_posts_client_ends_when_idle_and_the_next_post_gets_another(tmp_path):
    with hasty(Site(tmp_path), "client_pool._IDLE_SECONDS") as site, site.client() as client:
        for _ in range(2):
            assert post(site, {"n": 1}) == (200, {"published": 1})
            wait_until(lambda: client.status()["brokers"]["a"]["clients"] == 1)


def test_a_cluster_that_does_not_answer_is_a_503(tmp_path):
    site = Site(tmp_path, [{"between": ["b", "a"], "heartbeat": "1m"}])
    limits = ("publishing.ANSWER_SECONDS", "remote_subscription.ANSWER_SECONDS")
    with hasty(site, *limits), site.broker("b") as far, site.client("b") as client:
        wait_until(lambda: not what_is_awaited(client.status()["brokers"], ["a", "b"], ["a", "b"]))
        client.advertise("n > 0")
        far.process.send_signal(signal.SIGSTOP)
        try:
            (status, answer), subscribing = post(site, [{"n": 1}, {"n": 2}]), site.ask("/events")
        finally:
            far.process.send_signal(signal.SIGCONT)
    assert "not acknowledged within 0.1 s" in answer["error"]
    assert (status, answer["published"], answer["unconfirmed"]) == (503, 0, 2)
    assert subscribing[0] == 503
    assert "did not take the subscription in time" in subscribing[1]
