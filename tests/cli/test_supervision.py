"""broker, up and demo: processes that start, die and stop."""

import os
import signal
import socket

import psutil
import pytest

import contrada
from contrada.operations.ports import free_ports
from contrada.protocol.address import Address
from tests.processes import (
    PATIENCE_SECONDS,
    Running,
    cluster_up,
    has_ended,
    run,
    wait_until,
    write_cluster,
)


def test_a_lone_broker_needs_no_name_and_stops_on_a_signal(tmp_path):
    (tmp_path / "one.yaml").write_text("brokers: {solo: {listen: '127.0.0.1:0'}}")
    with Running("broker", tmp_path / "one.yaml") as broker:
        broker.wait_for("ready")
        with contrada.connect_sync(
            broker.wait_for("[solo] broker solo listens").split()[-1]
        ) as client:
            assert list(client.status()["brokers"]) == ["solo"]
        broker.process.terminate()
        assert broker.finish() == 0


@pytest.mark.parametrize("command", [["up"], ["broker", "--name", "b"]])
def test_a_port_in_use_is_one_line_and_leaves_nothing_running(tmp_path, command):
    path, urls = write_cluster(tmp_path, [("b", "a")])
    with socket.create_server(Address.parse(urls["b"])):
        result = run(*command, path)
    assert result.returncode == 1
    assert [urls["b"] in line for line in result.stderr.splitlines()] == [True]
    socket.create_server(Address.parse(urls["a"])).close()


@pytest.mark.parametrize(
    ("how", "code"), [(signal.SIGINT, 0), (signal.SIGTERM, 0), (signal.SIGKILL, -signal.SIGKILL)]
)
def test_no_broker_outlives_up(tmp_path, how, code):
    with cluster_up(tmp_path, [("a", "b")]) as cluster:
        children = psutil.Process(cluster.up.process.pid).children()
        assert len(children) == 2
        cluster.up.process.send_signal(how)
        assert cluster.up.finish() == code
        wait_until(lambda: all(map(has_ended, children)))


def test_a_crashed_broker_is_restarted_and_gets_its_routes_back(tmp_path):
    with (
        cluster_up(tmp_path, [("a", "b")]) as cluster,
        contrada.connect_sync(cluster.urls["a"]) as reader,
        reader.subscribe("n = 1") as events,
    ):
        children = psutil.Process(cluster.up.process.pid).children()
        next(child for child in children if "b" in child.cmdline()).kill()
        cluster.up.wait_for("broker b was ended by signal 9")
        cluster.up.wait_for("[b] broker b listens")
        wait_until(lambda: "b" in reader.status()["brokers"])
        assert run("pub", "--url", cluster.urls["b"], "n=1").returncode == 0
        assert events.get(timeout=PATIENCE_SECONDS).to_dict() == {"n": 1}


def test_the_demo_runs_anywhere_and_checks_itself(tmp_path):
    result = run(
        "demo",
        cwd=tmp_path,
        env=os.environ | {"CONTRADA_CA": "absent.pem", "CONTRADA_TOKEN": "a\nb"},
    )
    assert result.returncode == 0, result.stderr
    for expected in (
        "held at milan: covered by symbol = 'ACME'",
        "held at hub: covered by symbol = 'ACME'",
        "held at denver: nobody advertises it",
        "Checked: each subscriber got exactly its quotes",
    ):
        assert expected in result.stdout
    *_, fields, totals, view = result.stdout.splitlines()
    assert ("EVERY 1s" in totals, "live view" in view) == (True, True)
    spared = [float(line.split()[-1].rstrip("%")) for line in (fields, totals, view)]
    assert spared[0] > 60
    assert min(spared[1:]) > 99
    assert list(tmp_path.iterdir()) == []


def test_up_leaves_other_hosts_brokers_and_their_variables_alone(tmp_path):
    # The far broker is the one that dials, so nothing is ever sent to its address.
    (tmp_path / "two.yaml").write_text(
        "brokers:\n"
        f"  near: {{address: 127.0.0.1:{free_ports(1)[0]}}}\n"
        "  far: {address: 192.0.2.1:7470, limits: {stall_timeout: '${ONLY_SET_FAR_AWAY}'}}\n"
        "links: [[far, near]]\n"
        "insecure: true\n"
    )
    with Running("up", tmp_path / "two.yaml") as up:
        up.wait_for("ready")
        assert len(psutil.Process(up.process.pid).children()) == 1
    assert " INFO broker far is not on this host" in up.messages[0]
