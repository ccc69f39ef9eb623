"""A step of a broker's wall clock, as when NTP first answers."""

import json
import time
from functools import partial

import pytest

from tests.mqtt.site import MqttSite
from tests.processes import wait_until

LASTING = {"clean": False, "SessionExpiryInterval": 300}
DAY = 86_400


def follow_steps(path):
    real = time.time
    time.time = lambda: real() + int(path.readlink().name)


def as_after_a_sleep():
    """`time.monotonic` stands still while a machine sleeps, and so lags the clients' clock."""
    real = time.monotonic
    time.monotonic = lambda: real() - DAY


@pytest.fixture
def site(tmp_path):
    site, link = MqttSite(tmp_path, [["b", "a"]]), tmp_path / "step"

    def step(seconds):
        (new := tmp_path / "new").symlink_to(str(seconds))
        new.replace(link)

    site.step, site.stepping = step, partial(follow_steps, link)
    step(0)
    return site


@pytest.mark.parametrize("seconds", [DAY, -DAY])
@pytest.mark.parametrize("restarts", [False, True])
def test_sessions_wills_and_messages_keep_their_time(site, seconds, restarts):
    def come_back():
        (watcher := site.device().connect()).subscribe({"will": 0})
        reader = site.device().connect("reader", **LASTING)
        assert reader.is_resumed
        site.device().connect().publish("t", b"after", MessageExpiryInterval=100)
        got = [reader.get() for _ in range(4)]
        assert [each.payload for each in got] == [b"in flight", b"waiting", b"logged", b"after"]
        assert all(30 < each.properties.MessageExpiryInterval <= 100 for each in got)
        assert site.device().connect("mortal", **LASTING).is_resumed
        watcher.ping()
        watcher.subscribe({"will": 0})
        watcher.ping()

    with site.broker(prepare=site.stepping):
        (reader := site.device().connect("reader", ReceiveMaximum=1, **LASTING)).subscribe({"t": 1})
        writer = site.device().connect()
        for payload in [b"in flight", b"waiting"]:
            writer.publish("t", payload, MessageExpiryInterval=100)
        reader.get()
        reader.leave()
        writer.publish("t", b"logged", MessageExpiryInterval=100)
        will = ("will", "gone", 0x20, {"WillDelayInterval": 200})
        site.device().connect("mortal", will=will, **LASTING).leave(b"\4")
        site.step(seconds)
        writer.publish("other", b"")
        if not restarts:
            come_back()
    if restarts:
        with site.broker(prepare=site.stepping):
            come_back()


@pytest.mark.parametrize("seconds", [DAY, -DAY])
@pytest.mark.parametrize("is_known", [False, True])
def test_an_absent_session_gets_what_another_origin_first_logged(site, seconds, is_known):
    def leave():
        (reader := site.device().connect("reader", **LASTING)).subscribe({"t": 1})
        reader.leave()

    with site.broker(prepare=site.stepping):
        if not is_known:
            leave()
        with site.broker("b", site.stepping), site.client("b") as client:
            wait_until(lambda: client.status()["brokers"].get("a", {}).get("tree"))
            if is_known:
                leave()
            for n in range(2):
                client.publish({"topic": "t", "n": n})
                client.flush()
                site.step(seconds)
            reader = site.device().connect("reader", **LASTING)
            client.publish({"topic": "t", "n": 2})
            assert [json.loads(reader.get().payload)["n"] for _ in range(3)] == [0, 1, 2]


def test_a_clock_that_is_set_back_over_a_restart_hides_nothing(site):
    with site.broker(prepare=site.stepping):
        site.step(DAY)
        site.device().connect("reader", **LASTING).subscribe({"t": 1})
    site.step(0)
    with site.broker(prepare=site.stepping):
        site.device().connect().publish("t", b"earlier by the clock")
        assert site.device().connect("reader", **LASTING).get().payload == b"earlier by the clock"


def test_messages_flow_on_a_machine_that_has_slept(tmp_path):
    site = MqttSite(tmp_path)
    with site.broker(prepare=as_after_a_sleep):
        (reader := site.device().connect()).subscribe({"t": 1})
        site.device().connect().publish("t", b"awake")
        assert reader.get().payload == b"awake"
