"""What a broker holds for a user when a reload narrows that user."""

import json
from functools import partial

import pytest
import trio

from contrada.gateways.http.remote_subscription import RemoteSubscription
from tests.http.site import Site
from tests.http.streams import stream, web_socket
from tests.mqtt.site import MqttSite
from tests.processes import PATIENCE_SECONDS, wait_until

LASTING = {"clean": False, "SessionExpiryInterval": 300}
OWNER, METER = ("owner", "owner-0123456789ab"), ("meter", "meter-0123456789ab")
OPEN = "open = TRUE"


def users(**rights):
    return {"owner": {"token": OWNER[1], "admin": True}, "meter": {"token": METER[1], **rights}}


def payload(n, is_open):
    return json.dumps({"n": n, "open": is_open}).encode()


@pytest.mark.parametrize("restarts", [False, True])
def test_a_session_is_sent_nothing_that_its_user_may_no_longer_see(tmp_path, restarts):
    site, narrowed = MqttSite(tmp_path, users=users()), users(subscribe=OPEN, publish=OPEN)

    def come_back():
        meter = site.device().connect("meter", login=METER, **LASTING)
        site.device().connect(login=OWNER).publish("t", payload("last", True))
        got = []
        while got[-1:] != ["last"]:
            first, body = meter.read()
            is_release = first == 0x62
            got.append(body if is_release else json.loads(meter.message(first, body).payload)["n"])
        assert got == [0, forbidden_at_qos_2.to_bytes(2), 4, 6, "last"]
        site.device().connect("mortal", login=METER)

    with site.broker() as broker:
        owner = site.device().connect(login=OWNER)
        for n, qos in enumerate([1, 1, 2, 2, 1, 1, 2, 0]):
            owner.publish(f"t/{n}", payload(n, n in (0, 4, 6)), qos, flags=1)
        meter = site.device().connect("meter", login=METER, ReceiveMaximum=3, **LASTING)
        meter.subscribe({"t/#": 2})
        forbidden_at_qos_2 = [meter.get() for _ in range(3)][2].packet_id
        owner.publish("t", payload("live", False))
        will = ("will", payload("will", False), 0x20, {"WillDelayInterval": 200})
        site.device().connect("mortal", login=METER, will=will, **LASTING).close()
        site.reload(broker, users=narrowed)
        assert meter.close_reason() == 0x87
        if not restarts:
            come_back()
    if restarts:
        with site.broker() as broker:
            come_back()
    broker.wait_for("[a] the will of 'mortal' was not published")


def hold_streams_until(path):
    """As a reader that is slow does, once its socket is full."""
    next_update = RemoteSubscription.next_update

    async def held(self, *arguments):
        while not path.exists():
            await trio.sleep(0.01)
        return await next_update(self, *arguments)

    RemoteSubscription.next_update = held


def test_a_slow_http_reader_is_sent_nothing_that_it_may_no_longer_see(tmp_path):
    site, go = Site(tmp_path, users=users()), tmp_path / "go"
    with (
        site.broker(prepare=partial(hold_streams_until, go)) as broker,
        site.client(token=OWNER[1]) as owner,
        stream(site, token=METER[1]) as reader,
        web_socket(site, METER[1]) as socket,
    ):
        assert socket.ask("subscribe", id=1)["type"] == "subscribed"
        for n in range(4):
            owner.publish({"n": n, "open": n % 2 == 1})
        wait_until(lambda: owner.status()["brokers"]["a"]["events_delivered"] == 8)
        site.reload(broker, users=users(subscribe=OPEN))
        go.touch()
        assert [event["n"] for event in reader.events(2)] == [1, 3]
        assert socket.receive()["events"][0]["n"] == 1


def test_a_queue_gives_a_narrowed_user_no_more_of_what_it_held(tmp_path):
    queues = {"q": {"broker": "a", "filter": "n >= 0"}}
    site = MqttSite(tmp_path, users=users(), queues=queues)
    with (
        site.broker() as broker,
        site.client(token=OWNER[1]) as owner,
        site.client(token=METER[1]) as meter,
        meter.consume("q") as jobs,
    ):
        owner.publish({"n": 0, "open": False})
        held = jobs.get(timeout=PATIENCE_SECONDS)
        site.reload(broker, users=users(subscribe=OPEN))
        held.release()
        wait_until(lambda: owner.status()["brokers"]["a"]["queues"]["q"]["waiting"] == 1)
        owner.publish({"n": 1, "open": True})
        assert jobs.get(timeout=PATIENCE_SECONDS)["n"] == 1
