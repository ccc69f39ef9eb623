"""A real broker that may open few files."""

import resource
import socket
from contextlib import ExitStack
from functools import partial

import pytest

import contrada
import contrada.testing
from contrada.operations.ports import free_ports
from contrada.protocol import frames, wire
from contrada.protocol.address import Address
from contrada.protocol.federation import PEER
from tests.http.site import Site
from tests.mqtt.raw import Packing, unique
from tests.processes import COMMAND, PATIENCE_SECONDS, Running, wait_until, write_cluster

OPEN_FILES = 64


@pytest.fixture
def cramped(tmp_path):
    path, urls = write_cluster(tmp_path, [], {"a": {}})
    command = ("sh", "-c", f'ulimit -n {OPEN_FILES} && exec "$@"', "sh", *COMMAND)
    with Running("broker", path, command=command) as broker:
        broker.wait_for("ready")
        yield broker, urls["a"]


def test_pending_handshakes_cannot_take_every_descriptor(cramped):
    broker, url = cramped
    with contrada.connect_sync(url) as early, ExitStack() as crowd:
        for _ in range(2 * OPEN_FILES):
            crowd.enter_context(socket.create_connection(Address.parse(url), PATIENCE_SECONDS))
        with contrada.connect_sync(url) as late, early.subscribe() as seen:
            late.publish({"n": 1})
            assert seen.get(timeout=PATIENCE_SECONDS) == {"n": 1}
    assert "ulimit -n" in broker.wait_for("[a] cut off")
    assert not [line for line in broker.messages if "must wait" in line]


def test_pending_handshakes_are_limited_and_evict_only_each_other():
    with (
        contrada.testing.cluster("a", limits={"max_handshakes": 3}) as brokers,
        contrada.connect_sync(brokers.url("a")) as known,
        ExitStack() as crowd,
    ):
        dial = partial(socket.create_connection, Address.parse(brokers.url("a")), PATIENCE_SECONDS)
        pending = [crowd.enter_context(dial()) for _ in range(10)]
        for each in pending[:7]:
            assert b"over 3 connections are in their handshake" in each.recv(1000)
        assert all(map(greet_natively, pending[7:]))
        status = known.status()["brokers"]["a"]
        assert (status["clients"], status["counters"]["handshakes_failed"]) == (4, 7)


def test_those_who_were_refused_are_evicted_before_a_slow_handshake():
    with (
        contrada.testing.cluster("a", limits={"max_handshakes": 3}) as brokers,
        ExitStack() as crowd,
    ):
        dial = partial(socket.create_connection, Address.parse(brokers.url("a")), PATIENCE_SECONDS)
        slow = crowd.enter_context(dial())
        for _ in range(5):
            (refused := crowd.enter_context(dial())).sendall(wire.encode(frames.Heartbeat()))
            assert b"the first frame must be Hello" in refused.recv(1000)
        slow.sendall(wire.encode(frames.Hello(2, 2, [], "slow")))
        assert b"Welcome" in slow.recv(1000)


def test_running_out_is_one_line_and_passes(cramped):
    broker, url = cramped
    resource.prlimit(broker.process.pid, resource.RLIMIT_NOFILE, (1, OPEN_FILES))
    with socket.create_connection(Address.parse(url), PATIENCE_SECONDS):
        assert "ulimit -n" in broker.wait_for("[a] new connections must wait")
    resource.prlimit(broker.process.pid, resource.RLIMIT_NOFILE, (OPEN_FILES, OPEN_FILES))
    with contrada.connect_sync(url) as client:
        assert list(client.status()["brokers"]) == ["a"]
    assert sum("must wait" in line for line in broker.messages) == 1


def greet_natively(sock):
    sock.sendall(wire.encode(frames.Hello(2, 2, [], "one of many")))
    return b"the broker is full" not in sock.recv(1000)


def greet_by_mqtt(sock):
    sock.sendall(Packing(4).hello(unique()))
    return {0: True, 3: False}[sock.recv(4)[3]]


def greet_by_http(sock):
    sock.sendall(b"GET /events HTTP/1.1\r\nHost: localhost\r\n\r\n")
    return {b"200": True, b"503": False}[sock.recv(12)[9:]]


@pytest.mark.parametrize(
    ("greet", "fewest"), [(greet_natively, 55), (greet_by_mqtt, 55), (greet_by_http, 18)]
)
def test_clients_leave_room_for_links_peers_reloads_and_probes(tmp_path, greet, fewest):
    mqtt, *_ = free_ports(1)
    site = Site(tmp_path, [["a", "out"], ["in", "a"]], {"mqtt": f"127.0.0.1:{mqtt}"})
    site.write(peers={"abroad": {"broker": "a", "export": "TRUE"}})
    ports = {greet_natively: Address.parse(site.urls["a"]).port, greet_by_mqtt: mqtt}
    cramp = partial(resource.setrlimit, resource.RLIMIT_NOFILE, (128, 128))
    with ExitStack() as stack, ExitStack() as crowd:

        def dial(port):
            return crowd.enter_context(socket.create_connection(("127.0.0.1", port), 60))

        broker = stack.enter_context(site.broker(prepare=cramp))
        admitted = sum(greet(dial(ports.get(greet, site.port))) for _ in range(140))
        assert fewest <= admitted < 128
        for port in [*ports.values(), site.port] * 40:
            dial(port)
        site.reload(broker, queues={"jobs": {"broker": "a", "filter": "job > 0"}})
        for name in ("in", "out"):
            stack.enter_context(site.broker(name))
        with site.client("in") as sender, site.client("out") as reader, reader.subscribe() as seen:
            sender.publish({"job": 1})
            assert seen.get(PATIENCE_SECONDS) == {"job": 1}
            with reader.consume("jobs") as jobs:
                jobs.get(timeout=PATIENCE_SECONDS).ack()
        assert [site.ask(path)[0] for path in ("/healthz", "/metrics")] == [200, 200]
        peer = dial(ports[greet_natively])
        peer.sendall(wire.encode(frames.Hello(2, 2, [], "gateway", None, f"{PEER}abroad")))
        assert isinstance(next(iter(wire.FrameReader().feed(peer.recv(1000)))), frames.Welcome)
        with pytest.raises(contrada.ConnectError, match=r"full.*ulimit -n"):
            site.client().__enter__()
        crowd.close()
        wait_until(lambda: greet(dial(ports.get(greet, site.port))))
    assert not [line for line in broker.messages if "must wait" in line]
