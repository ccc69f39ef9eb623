"""What a command loads as it starts, and what a signal does meanwhile."""

import os
import subprocess
import sys

import pytest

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


def test_a_hangup_during_a_brokers_imports_is_a_reload(tmp_path):
    (path := tmp_path / "one.yaml").write_text("brokers: {solo: {listen: '127.0.0.1:0'}}")
    with signalled_while_importing("SIGHUP", "broker", path) as broker:
        broker.wait_for("[solo] reloaded")
