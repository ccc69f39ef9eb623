"""A far end that shakes hands and then drops the connection, as a failing proxy does."""

import json
import socket
import time

import pytest

from contrada.protocol import frames, wire
from tests.forking import forked
from tests.processes import PATIENCE_SECONDS


def welcome_and_drop(listener, cluster):
    """Returns how long the dialler had left us waiting."""
    since = time.monotonic()
    with listener.accept()[0] as plug:
        waited = time.monotonic() - since
        plug.recv(65_536)
        plug.sendall(wire.encode(frames.Welcome(2, [], cluster, "b", 2.0, 2**20, 1, True)))
        time.sleep(0.15)
    return waited


@pytest.mark.parametrize("cluster", ["ours", "theirs"])
def test_a_link_and_a_peer_are_redialled_ever_more_slowly(tmp_path, cluster):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.settimeout(PATIENCE_SECONDS)
        address = f"127.0.0.1:{listener.getsockname()[1]}"
        file = {"cluster": "ours", "brokers": {"a": {"listen": "127.0.0.1:0"}}}
        if cluster == "ours":
            file["brokers"]["b"], file["links"] = {"address": address}, [["a", "b"]]
        else:
            file["peers"] = {"theirs": {"broker": "a", "address": address, "import": "TRUE"}}
        (path := tmp_path / "c.yaml").write_text(json.dumps(file))
        with forked("broker", path, "--name", "a"):
            waits = [welcome_and_drop(listener, cluster) for _ in range(6)]
    # The wait doubles from 0.05 s, so this one is at least 0.8 s.
    assert waits[-1] > 0.4
