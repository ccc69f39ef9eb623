"""Devices at a mirrored broker, and the sessions that release 0.1 kept in a file."""

import os
import shutil
import signal
from functools import partial
from pathlib import Path

import pytest

from contrada.router.disk_log import DiskLog
from tests.forking import forked
from tests.mqtt.site import MqttSite

LASTING = {"clean": False, "SessionExpiryInterval": 300}
PUBACK, PUBREC, PUBREL, PUBCOMP, DUPLICATE = 0x40, 0x50, 0x62, 0x70, 8
UNAVAILABLE, QUOTA_EXCEEDED = 0x88, 0x97
OLD_FILE = Path(__file__).parents[1] / "compatibility/release-0.1/shop/mqtt.sqlite"


@pytest.fixture
def site(tmp_path):
    return MqttSite(tmp_path, [["a", "m"]], own={"data_dir": "a", "mirrors": ["m"]})


def payloads_until_last(device):
    """As a device takes them that keeps to the specification."""
    got = []
    while b"last" not in got:
        first, body = device.read()
        if first == PUBREL:
            device.answer(PUBCOMP, int.from_bytes(body[:2]))
            continue
        start = 2 + int.from_bytes(body[:2])
        device.answer(PUBREC if first & 4 else PUBACK, int.from_bytes(body[start : start + 2]))
        got.append(body[start + 3 + body[start + 2] :])
    return got


def test_a_session_and_its_messages_outlive_the_disk(site, tmp_path):
    with site.broker("m"):
        with site.broker() as broker:
            reader = site.device().connect("reader", **LASTING)
            reader.subscribe({"t": 2})
            reader.leave()
            writer = site.device().connect("writer", **LASTING)
            writer.publish("t", b"one", 1)
            writer.post("t", b"two", 2, 0, 7)
            assert writer.read()[0] == PUBREC
            broker.process.kill()
            broker.finish()
        shutil.rmtree(tmp_path / "a")
        with site.broker() as broker:
            broker.wait_for("[a] MQTT at")
            writer = site.device().connect("writer", **LASTING)
            writer.post("t", b"two", 2, DUPLICATE, 7)
            assert writer.read()[0] == PUBREC
            writer.publish("t", b"last", 1)
            reader = site.device().connect("reader", **LASTING)
            assert reader.is_resumed
            assert payloads_until_last(reader) == [b"one", b"two", b"last"]


def test_with_no_mirror_devices_are_told_why_and_a_will_waits(site):
    with forked("broker", site.path, "--name", "m") as mirror, site.broker() as broker:
        broker.wait_for("[a] MQTT at")
        watcher = site.device().connect()
        watcher.subscribe({"will": 0})
        dying = site.device().connect(will=("will", b"gone", 0, {}))
        plain, lasting = site.device().connect(), site.device().connect("lasting", **LASTING)
        mirror.process.kill()
        mirror.finish()
        plain.post("t", b"", 1)
        lasting.post("t", b"", 2)
        for device in (plain, lasting):
            first, body = device.read()
            assert (first, body[0]) == (0xE0, QUOTA_EXCEEDED)
            assert b"takes no events until mirror m" in body
        dying.close()
        assert site.device().connect("lasting", **LASTING).code == UNAVAILABLE
        assert site.device().connect().code == 0
        with site.broker("m"):
            assert watcher.get().payload == b"gone"
            assert site.device().connect("lasting", **LASTING).is_resumed


def die_at_first_rows(is_committed):
    def store(self, job, write=DiskLog.store):
        result = write(self, job) if is_committed or not job.kept else None
        if job.kept:
            os.kill(os.getpid(), signal.SIGKILL)
        return result

    DiskLog.store = store


@pytest.mark.parametrize("is_committed", [False, True])
def test_a_crash_in_the_migration_loses_no_session(tmp_path, is_committed):
    site, file = MqttSite(tmp_path, own={"data_dir": "a"}), tmp_path / "a/mqtt.sqlite"
    die = partial(die_at_first_rows, is_committed)
    file.parent.mkdir()
    shutil.copy(OLD_FILE, file)
    with forked("broker", site.path, "--name", "a", prepare=die) as broker:
        assert broker.finish() == -signal.SIGKILL
    with site.broker():
        assert not file.exists()
        assert site.device().connect("meter", **LASTING).is_resumed
        site.device().connect("meter").leave()
    shutil.copy(OLD_FILE, file)
    with site.broker():
        assert not site.device().connect("meter", **LASTING).is_resumed
