"""What a command loads as it starts, and what a signal does meanwhile."""

import os
import signal
import subprocess
import sys
from functools import partial

import pytest
import trio

from tests.forking import forked
from tests.processes import COMMAND, PATIENCE_SECONDS, Running

SLOW_TO_LOAD = {
    *("networkx", "pydantic", "rich", "sqlite3", "trio", "yaml"),
    *("contrada.router", "contrada.simulations", "contrada.topology", "contrada.files.events"),
}


@pytest.mark.parametrize(
    "command",
    [
        (sys.executable, "-c", "import contrada"),
        (*COMMAND, "pub", "x=1"),
        (*COMMAND, "sub", "x = 1", "--count", "0"),
        (*COMMAND, "status"),
    ],
    ids=["import", "pub", "sub", "status"],
)
def test_clients_load_only_what_they_use(brokers, command):
    result = subprocess.run(
        command,
        env=os.environ | {"PYTHONPROFILEIMPORTTIME": "1", "CONTRADA_URL": brokers.url("a")},
        capture_output=True,
        text=True,
        timeout=PATIENCE_SECONDS,
        check=True,
    )
    loaded = {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}
    assert "contrada.client.core.session" in loaded
    assert not loaded & SLOW_TO_LOAD


def signalled_while_importing(name, *arguments):
    program = f"""
import signal, sys

class Finder:
    def find_spec(self, module, *_):
        if module == "contrada":
            signal.raise_signal(signal.{name})

signal.signal(signal.SIGHUP, signal.SIG_DFL)
signal.signal(signal.SIGINT, signal.default_int_handler)
sys.meta_path.insert(0, Finder())
from _contrada_start import start
start()
"""
    return Running(*arguments, command=(sys.executable, "-c", program))


def test_an_interrupt_during_the_imports_prints_nothing():
    with signalled_while_importing("SIGINT", "covers", "a = 1", "a = 2") as covers:
        assert (covers.finish(), covers.messages) == (130, [])


@pytest.fixture
def path(tmp_path):
    (path := tmp_path / "one.yaml").write_text("brokers: {solo: {listen: '127.0.0.1:0'}}")
    return path


@pytest.mark.parametrize("command", ["broker", "up"])
def test_a_hangup_during_a_services_imports_is_a_reload(path, command):
    with signalled_while_importing("SIGHUP", command, path) as service:
        service.wait_for("[solo] reloaded")


def signal_as_the_event_loop_starts(number):
    run = trio.run
    trio.run = lambda *arguments: (signal.raise_signal(number), run(*arguments))


def test_a_stop_that_comes_as_the_event_loop_starts_is_not_lost(path):
    prepare = partial(signal_as_the_event_loop_starts, signal.SIGTERM)
    with forked("broker", path, prepare=prepare) as broker:
        broker.wait_for("[solo] stopped")
        assert broker.finish() == 0
