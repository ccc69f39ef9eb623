"""What a broker keeps when its file says nothing about data_dir."""

import os
import stat
from datetime import UTC, datetime
from functools import partial

import pytest

import contrada
from contrada.operations.ports import free_ports
from contrada.operations.service import choice
from tests import forking
from tests.mqtt.site import MqttSite
from tests.processes import PATIENCE_SECONDS, wait_until

LASTING = {"clean": False, "SessionExpiryInterval": 3600}


def test_events_values_queues_and_sessions_survive_a_kill(tmp_path):
    site = MqttSite(tmp_path, queues={"jobs": {"broker": "a", "filter": "job >= 0"}})
    began = datetime.now(UTC)
    with site.broker() as broker:
        with site.client() as client:
            (device := site.device().connect("device", **LASTING)).subscribe({"orders": 1})
            device.leave()
            client.publish({"topic": "orders"})
            client.publish({"door": "open"}, retain_key="door")
            for job in range(3):
                client.publish({"job": job})
            client.flush(durable=True)
        broker.process.kill()
    with site.broker(), site.client() as client:
        with client.subscribe("job >= 0", since=began) as events:
            assert [events.get(PATIENCE_SECONDS)["job"] for _ in range(3)] == [0, 1, 2]
        with client.subscribe("door IS NOT NULL", current=True) as doors:
            assert doors.get(PATIENCE_SECONDS) == {"door": "open"}
        wait_until(lambda: client.status()["brokers"]["a"]["queues"]["jobs"]["waiting"] == 3)
        assert site.device().connect("device", **LASTING).get().payload == b'{"topic": "orders"}'
    assert stat.S_IMODE((tmp_path / "cluster.data/a").stat().st_mode) == 0o700


def move_to(folder, url):
    os.chdir(folder)
    choice.DEFAULT_URL = url


@pytest.mark.parametrize(
    ("options", "logs"),
    [
        ([], ["contrada.data/local/log.sqlite"]),
        (["--data-dir", "mine"], ["mine/log.sqlite"]),
        (["--data-dir", "none"], []),
    ],
)
def test_a_broker_with_no_file(tmp_path, options, logs):
    url = f"127.0.0.1:{free_ports(1)[0]}"
    with forking.forked("broker", *options, prepare=partial(move_to, tmp_path, url)) as broker:
        broker.wait_for("ready")
        with contrada.connect_sync(url) as client:
            assert client.status()["brokers"]["local"]["log"]["on_disk"] == bool(logs)
    assert [str(log.relative_to(tmp_path)) for log in tmp_path.rglob("*.sqlite")] == logs


def test_a_default_that_cannot_be_written_is_refused_by_its_key(tmp_path):
    (path := tmp_path / "shop.yaml").write_text("brokers: {hub: {listen: '127.0.0.1:0'}}")
    (tmp_path / "shop.data").write_text("in the way")
    result = forking.run("broker", path)
    assert result.returncode == 2
    assert f"hub cannot keep its data in {tmp_path}/shop.data/hub" in result.stderr
    assert "Set data_dir" in result.stderr
