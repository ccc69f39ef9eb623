"""Short commands start quickly because of what they leave unloaded."""

import os
import subprocess
import sys

import pytest

from tests.processes import COMMAND, PATIENCE_SECONDS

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
