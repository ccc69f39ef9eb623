"""A real broker that may open few files."""

import socket
from contextlib import ExitStack

import pytest

import contrada
from contrada.protocol import frames, wire
from contrada.protocol.address import Address
from tests.processes import COMMAND, PATIENCE_SECONDS, Running, write_cluster

OPEN_FILES = 64


@pytest.fixture
def cramped(tmp_path):
    path, urls = write_cluster(tmp_path, [], {"a": {}})
    command = ("sh", "-c", f'ulimit -n {OPEN_FILES} && exec "$@"', "sh", *COMMAND)
    with Running("broker", path, command=command) as broker:
        broker.wait_for("ready")
        yield broker, urls["a"]


def test_strangers_cannot_take_every_descriptor(cramped):
    broker, url = cramped
    with contrada.connect_sync(url) as early, ExitStack() as crowd:
        for _ in range(2 * OPEN_FILES):
            crowd.enter_context(socket.create_connection(Address.parse(url), PATIENCE_SECONDS))
        with contrada.connect_sync(url) as late, early.subscribe() as seen:
            late.publish({"n": 1})
            assert seen.get(timeout=PATIENCE_SECONDS) == {"n": 1}
    assert "ulimit -n" in broker.wait_for("[a] cut off")
    assert not [line for line in broker.messages if "must wait" in line]


def test_running_out_is_one_line_and_passes(cramped):
    broker, url = cramped
    hello = wire.encode(frames.Hello(1, 1, [], "one of many"))
    with ExitStack() as crowd:
        for _ in range(OPEN_FILES):
            plug = socket.create_connection(Address.parse(url), PATIENCE_SECONDS)
            crowd.enter_context(plug).sendall(hello)
        assert "ulimit -n" in broker.wait_for("[a] new connections must wait")
    with contrada.connect_sync(url) as client:
        assert list(client.status()["brokers"]) == ["a"]
    assert sum("must wait" in line for line in broker.messages) == 1
