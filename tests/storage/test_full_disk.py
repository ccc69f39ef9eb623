"""A real broker on a small disk, which is mounted in a namespace of its own."""

import subprocess
import sys
from datetime import UTC, datetime
from pathlib import Path

import pytest

import contrada
from tests.mqtt.site import MqttSite
from tests.processes import COMMAND, PATIENCE_SECONDS, Running, wait_until


class Disk:
    def __init__(self, holder, folder):
        self._enter = ("nsenter", "-t", str(holder.pid), "-U", "-m", "--preserve-credentials")
        self._filler = Path(f"/proc/{holder.pid}/root{folder}/filler")

    def broker(self, path):
        return Running("broker", path, command=(*self._enter, *COMMAND))

    def fill(self):
        with pytest.raises(OSError, match="No space"), self._filler.open("ab") as file:
            file.write(bytes(8 << 20))

    def free(self):
        self._filler.unlink()


@pytest.fixture
def disk(tmp_path):
    if sys.platform != "linux":
        pytest.skip("needs Linux")
    (folder := tmp_path / "cluster.data").mkdir()
    script = 'mount -t tmpfs -o size=4m small "$0" && echo mounted && read -r _'
    command = ("unshare", "-rm", "sh", "-c", script, folder)
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        if not holder.stdout.readline():
            pytest.skip("needs user namespaces")
        yield Disk(holder, folder)


def test_it_starts_serves_what_it_has_and_refuses_publishers(tmp_path, disk):
    """After a stop, and then after a crash."""
    site = MqttSite(tmp_path, queues={"jobs": {"broker": "a", "filter": "n > 0"}})
    with disk.broker(site.path) as broker:
        broker.wait_for("ready")
        began = datetime.now(UTC)
        with site.client() as client:
            client.publish({"n": 1}, retain_key="first")
    disk.fill()
    state = {"state_file": tmp_path / "reader"}
    with disk.broker(site.path) as broker:
        broker.wait_for("ready")
        with site.client(**state) as client, client.subscribe(since=began, durable="d") as events:
            assert events.get(PATIENCE_SECONDS) == {"n": 1}
            assert client.subscribe(current=True).get(PATIENCE_SECONDS) == {"n": 1}
            wait_until(lambda: client.status()["brokers"]["a"]["queues"]["jobs"]["waiting"])
            assert events.gaps == []
        broker.process.kill()
    disk.fill()
    with disk.broker(site.path) as broker:
        broker.wait_for("ready")
        with site.client(**state) as client, client.subscribe(durable="d") as events:
            client.publish({"n": 2})
            with pytest.raises(contrada.RefusedError, match="see that its disk has room"):
                client.flush()
            disk.free()
            while (event := events.get(PATIENCE_SECONDS)) != {"n": 2}:
                assert event == {"n": 1}
            assert events.gaps == []


def test_a_first_start_says_why_it_fails_and_is_worth_retrying(tmp_path, disk):
    disk.fill()
    with disk.broker(MqttSite(tmp_path).path) as broker:
        assert broker.finish() == 1
    assert "see that its disk has room" in broker.messages[-1]
