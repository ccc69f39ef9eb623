"""The steps of docs/upgrading.md, on real processes of 0.1.0, whose clients run throughout."""

import json
import os
import shutil
import ssl
import subprocess
import sys
import threading
from collections import defaultdict
from contextlib import ExitStack, closing
from datetime import timedelta
from functools import partial
from pathlib import Path

import pytest

import contrada
from contrada.operations.ports import free_ports
from tests.compatibility.old_programs import KEYS
from tests.compatibility.record import stop
from tests.compatibility.scene import take
from tests.forking import forked, run
from tests.manual.pages import ROOT
from tests.mqtt.raw import Raw
from tests.processes import Running, wait_until

RELEASE = "fd147b9"
TOKEN = "shop-0123456789abcdef"
PROGRAMS = Path(__file__).with_name("old_programs.py")
READERS = ("staying", "moving", "durable")


@pytest.fixture
def old_python(tmp_path, monkeypatch):
    """Starts a Python that imports the release, and not this checkout."""
    archive = subprocess.run(["git", "-C", ROOT, "archive", RELEASE], capture_output=True)
    if archive.returncode:
        pytest.skip(f"needs a clone that has commit {RELEASE}")
    (tree := tmp_path / "release").mkdir()
    subprocess.run(["tar", "-x", "-C", tree], input=archive.stdout, check=True)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("CONTRADA_CA", "certs/ca.pem")
    monkeypatch.setenv("CONTRADA_TOKEN", TOKEN)
    env = {**os.environ, "PYTHONPATH": str(tree), "PYTHONDONTWRITEBYTECODE": ""}
    return partial(Running, command=(sys.executable, "-P"), env=env)


def listen(program):
    heard = defaultdict(list)

    def read():
        for who, what in map(json.loads, program.process.stdout):
            heard[who].append(what)

    threading.Thread(target=read, daemon=True).start()
    return heard


def pairs(events):
    return sorted([event["by"], event["n"]] for event in events)


def test_a_cluster_is_upgraded_under_its_old_clients_and_loses_nothing(tmp_path, old_python):
    *ports, mqtt = free_ports(4)
    urls = {name: f"127.0.0.1:{port}" for name, port in zip("abc", ports, strict=True)}
    brokers = {name: {"address": url, "data_dir": f"data/{name}"} for name, url in urls.items()}
    brokers["a"]["mqtt"] = f"127.0.0.1:{mqtt}"
    queues = {"jobs": {"broker": "a", "filter": "n >= 0"}}
    file = {"brokers": brokers, "links": [["a", "b"], ["c", "b"]], "queues": queues}
    file |= {"tls": {"dir": "certs"}, "users": {"shop": {"token": TOKEN}}}
    (path := tmp_path / "shop.yaml").write_text(json.dumps(file))

    def device(name):
        raw = Raw(mqtt, context=ssl.create_default_context(cafile="certs/ca.pem"))
        session = {"clean": False, "SessionExpiryInterval": 3600}
        return closing(raw.connect(name, login=("shop", TOKEN), **session))

    def wait_for_traffic():
        """Its publisher is at its own broker, so this reader has some during the split too."""
        before = len(heard["durable"])
        wait_until(lambda: len(heard["durable"]) > before + 20)

    with ExitStack() as stack:
        old_command = partial(old_python, "-m", "contrada")
        assert stack.enter_context(old_command("certs", path)).finish() == 0
        old = {n: stack.enter_context(old_command("broker", path, "--name", n)) for n in urls}
        for broker in old.values():
            broker.wait_for("ready")
        with pytest.raises(contrada.ConnectError, match="too old"):
            contrada.connect_sync(urls["a"]).__enter__()
        program = stack.enter_context(old_python(PROGRAMS, *urls.values()))
        heard = listen(program)
        wait_until(lambda: all({by for by, _ in heard[name]} > {"mover"} for name in READERS))
        with device("meter") as meter, device("boiler") as boiler:
            meter.subscribe({"plant/#": 2})
            meter.leave()
            boiler.publish("plant/boiler", b"before")

        assert run("check", path).returncode == 0
        for name in urls:
            stop(old[name])
            shutil.copytree(tmp_path / "data" / name, tmp_path / "copies" / name)
            stack.enter_context(forked("broker", path, "--name", name)).wait_for("ready")
            wait_for_traffic()

        print(file=program.process.stdin, flush=True)
        wait_until(lambda: len(heard["published"]) == 2)
        published = sorted([by, n] for by, count in heard["published"] for n in range(count))
        wait_until(lambda: all(len(heard[name]) >= len(published) for name in READERS))
        # A queue gives each event at least once.
        wait_until(lambda: {*map(tuple, heard["worker"])} == {*map(tuple, published)})
        print(file=program.process.stdin, flush=True)
        assert program.finish() == 0
        assert [sorted(heard[name]) for name in READERS] == [published] * 3
        assert heard["gap"] == []

        with device("boiler") as boiler, device("meter") as meter:
            boiler.publish("plant/boiler", b"after")
            assert [meter.get().payload for _ in range(2)] == [b"before", b"after"]

        def connect(state_file=None):
            return stack.enter_context(contrada.connect_sync(urls["b"], state_file=state_file))

        client = connect("stayer.db")
        away = connect("away.db").subscribe("n >= 0", durable="away")
        replay = client.subscribe("n >= 0", since=timedelta(hours=1))
        assert pairs(take(away, len(published))) == pairs(take(replay, len(published))) == published
        resumed = connect("durable.db").subscribe("n >= 0", durable="all")
        with client.view("TRUE") as view:
            view.wait_until_complete(60)
            newest = {f"{by}-{n % KEYS}": {"by": by, "n": n} for by, n in published}
            assert dict(view) == newest | {"attic": {"room": "attic", "celsius": 19}}
        client.publish({"by": "new", "n": 0})
        for subscription in (away, replay, resumed):
            assert (take(subscription, 1), [*subscription.gaps]) == ([{"by": "new", "n": 0}], [])
