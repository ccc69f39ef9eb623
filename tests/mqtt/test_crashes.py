"""QoS 2 through kill -9, just before and just after each write to the disk.

The devices keep the state that the specification gives them, and reuse identifiers at once.
"""

import itertools
import os
import signal
from contextlib import suppress
from datetime import timedelta
from functools import partial

import pytest

from contrada.router.disk_log import DiskLog
from tests.mqtt.site import MqttSite
from tests.processes import PATIENCE_SECONDS

LASTING = {"clean": False, "SessionExpiryInterval": 300}
PUBREC, PUBREL, PUBCOMP, DUPLICATE, RETAIN = 0x50, 0x62, 0x70, 8, 1
PAYLOADS = [b"%d" % n for n in range(6)]


def die_at(moment):
    """Moments are counted from when the test makes the file `armed`."""
    moments = itertools.count()

    def pass_moment(path):
        if (path.parents[2] / "armed").exists() and next(moments) == moment:
            os.kill(os.getpid(), signal.SIGKILL)

    def store(self, job, write=DiskLog.store):
        pass_moment(self._path)
        result = write(self, job)
        pass_moment(self._path)
        return result

    DiskLog.store = store


def through_crashes(site, converse, **options):
    """Returns the number of crashes."""
    armed = site.path.with_name("armed")
    for crashes in range(100):
        with site.broker(prepare=partial(die_at, crashes % 8)) as broker:
            device = site.device().connect("device", **LASTING, **options)
            armed.touch()
            with suppress(ConnectionError):
                converse(device)
                armed.unlink()
                return crashes
            assert broker.finish() == -signal.SIGKILL
            armed.unlink()
    pytest.fail("the device never finished")


def read(device):
    if (packet := device.read()) is None:
        raise ConnectionError
    return packet


def logged(site):
    with site.client() as client, client.subscribe(since=timedelta(hours=1)) as events:
        client.publish({"last": True})
        everything = iter(lambda: events.get(PATIENCE_SECONDS), None)
        return [each.payload for each in itertools.takewhile(lambda e: "topic" in e, everything)]


def test_a_message_from_a_device_is_logged_once(tmp_path):
    unsent, unanswered, released = list(PAYLOADS), {}, set()

    def converse(device):
        for packet_id in released:
            device.answer(PUBREL, packet_id)
        for packet_id, payload in unanswered.items():
            device.post("t", payload, 2, DUPLICATE, packet_id)
        while unsent or unanswered or released:
            for packet_id in sorted({1, 2} - released - unanswered.keys())[: len(unsent)]:
                unanswered[packet_id] = unsent.pop(0)
                device.post("t", unanswered[packet_id], 2, 0, packet_id)
            first, body = read(device)
            if first == PUBREC:
                del unanswered[body[1]]
                released.add(body[1])
                device.answer(PUBREL, body[1])
            else:
                assert first == PUBCOMP
                released.remove(body[1])

    site = MqttSite(tmp_path)
    assert through_crashes(site, converse) >= 4
    with site.broker():
        assert logged(site) == PAYLOADS


@pytest.mark.parametrize("retained", [False, True])
def test_a_message_to_a_device_comes_once(tmp_path, retained):
    got, held, site = [], set(), MqttSite(tmp_path)

    def converse(device):
        while b"last" not in got:
            first, body = read(device)
            if first == PUBREL:
                held.discard(packet_id := int.from_bytes(body[:2]))
                device.answer(PUBCOMP, packet_id)
                continue
            if (message := device.message(first, body)).packet_id not in held:
                held.add(message.packet_id)
                got.append(message.payload)
            device.answer(PUBREC, message.packet_id)

    with site.broker() as broker:
        device = site.device().connect("device", ReceiveMaximum=2, **LASTING)
        writer = site.device().connect()
        for payload in PAYLOADS * retained:
            writer.publish(b"t/" + payload, payload, 2, flags=RETAIN)
        device.subscribe({"t/#": 2})
        for payload in [*PAYLOADS * (not retained), b"last"]:
            writer.publish("t", payload, 2)
        broker.process.kill()
    assert through_crashes(site, converse, ReceiveMaximum=2) >= 3
    assert got == [*PAYLOADS, b"last"]


@pytest.mark.parametrize("moment", [1, 3, 4])
def test_a_will_is_logged_once(tmp_path, moment):
    site = MqttSite(tmp_path)
    with site.broker(prepare=partial(die_at, moment)) as broker:
        device = site.device().connect("device", will=("t", "gone", 16, {}), **LASTING)
        device.subscribe({"saved": 0})
        site.path.with_name("armed").touch()
        device.close()
        assert broker.finish() == -signal.SIGKILL
    with site.broker():
        site.device().connect("device", **LASTING)
        assert logged(site) == [b"gone"]
