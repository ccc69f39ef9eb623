"""Version 1 misreads our filters. So only its clients are served, and they are given none."""

import json
import socket
import threading
from contextlib import contextmanager, suppress

import cbor2
import pytest

import contrada
import contrada.testing
from contrada.operations.ports import free_ports
from tests.compatibility.test_frames import dial, framed
from tests.forking import forked
from tests.processes import PATIENCE_SECONDS, wait_until

TOO_OLD = "is too old: it speaks protocol version 1"
SINCE_NOON = "t >= '2026-03-01T12:00:00Z'"


@contextmanager
def old_broker(cluster="ours"):
    """Welcomes all comers as version 1. Gives its address, and the arrays that they then send."""
    heard = []

    def serve():
        with suppress(OSError):
            while True:
                with listener.accept()[0] as sock, sock.makefile("rb") as file:
                    file.read(int.from_bytes(file.read(4)))
                    sock.sendall(framed(["Welcome", 1, [], cluster, "b", 2.0, 2**20, 1, True]))
                    while body := file.read(int.from_bytes(file.read(4))):
                        heard.append(cbor2.loads(body))

    with socket.create_server(("127.0.0.1", 0)) as listener:
        (thread := threading.Thread(target=serve, daemon=True)).start()
        try:
            yield f"127.0.0.1:{listener.getsockname()[1]}", heard
        finally:
            listener.shutdown(socket.SHUT_RDWR)
            thread.join(PATIENCE_SECONDS)


@contextmanager
def broker_a(folder, others=(), **keys):
    """Gives the process, its URL, and a way to read its status."""
    url = f"127.0.0.1:{free_ports(1)[0]}"
    file = {"cluster": "ours", "brokers": {"a": {"address": url}, **dict(others)}, **keys}
    (path := folder / "c.yaml").write_text(json.dumps(file))
    with forked("broker", path, "--name", "a") as broker:
        broker.wait_for("ready")
        with contrada.connect_sync(url) as client:
            yield broker, url, lambda: client.status()["brokers"]["a"]


def test_an_old_broker_that_we_dial_is_told_why_there_is_no_link(tmp_path):
    with (
        old_broker() as (address, heard),
        broker_a(tmp_path, {"b": {"address": address}}, links=[["a", "b"]]) as (broker, _, status),
    ):
        broker.wait_for(f"[a] no link to b yet: broker b {TOO_OLD}")
        link = status()["links"]["b"]
        wait_until(lambda: heard)
    assert link["state"] == "down"
    assert link["last_error"].endswith("Upgrade it")
    assert {tuple(array) for array in heard} == {("Goodbye", link["last_error"], "")}


def test_an_old_broker_that_dials_us_is_told_why_there_is_no_link(tmp_path):
    others, peering = {"b": {"listen": "127.0.0.1:0"}}, ["ours", "a", "simple", 1, 2.0]
    with (
        broker_a(tmp_path, others, links=[["b", "a"]], strategy="simple") as (broker, url, status),
        dial(url) as (sock, arriving),
    ):
        sock.sendall(framed(["Hello", 1, 1, [], "b", peering]))
        [[name, reason, _]] = arriving
        link = status()["links"]["b"]
        assert broker.wait_for("[a] cut off").endswith(reason)
    assert (name, link["state"], link["last_error"]) == ("Goodbye", "down", reason)
    assert reason.startswith(f"broker b {TOO_OLD}")


def test_nothing_is_imported_from_an_old_peer_and_status_says_why(tmp_path):
    with old_broker("theirs") as (address, heard):
        peers = {"theirs": {"broker": "a", "address": address, "import": "TRUE"}}
        with broker_a(tmp_path, peers=peers) as (_, _, status):
            error = wait_until(lambda: status()["peers"]["theirs"]["last_error"])
    assert f"broker b {TOO_OLD}" in error
    assert heard == []


def test_an_old_peer_may_not_import(tmp_path):
    with (
        broker_a(tmp_path, peers={"theirs": {"broker": "a", "export": "TRUE"}}) as (broker, url, _),
        dial(url) as (sock, arriving),
    ):
        sock.sendall(framed(["Hello", 1, 1, [], "theirs/b", None, "peer/theirs"]))
        [[_, reason, _]] = arriving
        assert broker.wait_for("[a] cut off").endswith(reason)
    assert reason.startswith(f"the border broker of cluster theirs {TOO_OLD}")


def test_a_client_refuses_an_old_broker_and_goes_on_to_the_next(brokers):
    with old_broker() as (address, heard):
        with (
            pytest.raises(contrada.ConnectError, match=f"broker b {TOO_OLD}.*Upgrade it"),
            contrada.connect_sync(address),
        ):
            pass
        with contrada.connect_sync([address, brokers.url("c")]) as client:
            assert "c" in client.status()["brokers"]
    assert heard == []


def test_a_client_that_does_not_wait_warns_of_an_old_broker(caplog):
    with old_broker() as (address, _), contrada.connect_sync(address, wait=False):
        [record] = wait_until(lambda: [r for r in caplog.records if TOO_OLD in r.getMessage()])
    assert record.levelname == "WARNING"


def until(name, arriving):
    """The arrays up to and including the first with this name."""
    heard = [next(arriving)]
    while heard[-1][0] != name:
        heard.append(next(arriving))
    return heard


@pytest.mark.parametrize(("version", "told"), [(1, []), (2, [["n > 1"]])])
def test_an_old_client_is_not_told_what_is_wanted(version, told):
    with (
        contrada.testing.cluster() as brokers,
        contrada.connect_sync(brokers.url()) as client,
        client.subscribe("n > 1"),
        dial(brokers.url()) as (sock, arriving),
    ):
        sock.sendall(framed(["Hello", 1, version, [], "edge"]))
        assert next(arriving)[:2] == ["Welcome", version]
        sock.sendall(framed(["Advertise", 1, 1, "TRUE", None]))
        until("Done", arriving)
        sock.sendall(framed(["Watch", 2, 1, 0, False]))
        assert [array[3] for array in until("Done", arriving) if array[0] == "Wanted"] == told


@pytest.mark.parametrize(
    ("version", "publish", "answer"),
    [
        (1, SINCE_NOON, "Goodbye"),
        (2, SINCE_NOON, "Welcome"),
        (1, "day = '2026-03-01'", "Welcome"),
        (1, "'a' IN tags", "Goodbye"),
    ],
)
def test_an_old_client_is_denied_if_it_would_misread_its_permission(version, publish, answer):
    with (
        contrada.testing.cluster(users={"edge": {"token": "secret", "publish": publish}}) as site,
        dial(site.url()) as (sock, arriving),
    ):
        sock.sendall(framed(["Hello", 1, version, [], "edge", None, "secret"]))
        name, *fields = next(arriving)
    assert name == answer
    if name == "Goodbye":
        assert TOO_OLD in fields[0]
        assert fields[1] == "denied"


def test_an_old_client_that_breaks_its_advertisement_is_told_to_upgrade(brokers):
    with dial(brokers.url()) as (sock, arriving):
        sock.sendall(framed(["Hello", 1, 1, [], "edge"]))
        until("Welcome", arriving)
        sock.sendall(framed(["Advertise", 1, 1, SINCE_NOON, None]))
        until("Done", arriving)
        batch = cbor2.dumps([["t"], [["2025-03-01T12:00:00Z"]], None])
        sock.sendall(framed(["Publish", "edge", 0, 0, batch]))
        assert "upgrade this client" in until("Goodbye", arriving)[-1][1]
