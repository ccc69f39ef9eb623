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


def test_a_session_keeps_selected_messages_until_a_reload_hides_them(tmp_path):
    site = MqttSite(tmp_path, users=users(subscribe=OPEN))

    def come_back():
        meter = site.device().connect("meter", login=METER, **LASTING)
        site.device().connect(login=OWNER).publish("t/all", payload("last", True))
        got = []
        while not got or got[-1].get("n") != "last":
            got.append(json.loads((message := meter.get()).payload))
        meter.send(0x40, message.packet_id.to_bytes(2))
        meter.subscribe({"sync": 0})
        meter.close()
        return got

    with site.broker():
        meter = site.device().connect("meter", login=METER, **LASTING)
        meter.subscribe({"t/some": 1}, UserProperty=("filter", "SELECT pin"))
        site.device().connect(login=OWNER).publish("t/some", b'{"pin": 5, "open": true}')
        assert json.loads(meter.get().payload) == {"pin": 5}
        meter.subscribe({"t/all": 1})
    with site.broker() as broker:
        assert come_back() == [{"pin": 5}, {"n": "last", "open": True}]
        site.reload(broker, users=users(subscribe=f"SELECT topic, n WHERE {OPEN}"))
        assert come_back() == [{"n": "last", "topic": "t/all"}]


def test_a_device_that_may_see_only_some_attributes_is_still_served_as_mqtt_says(tmp_path):
    site = MqttSite(tmp_path, users=users(subscribe="SELECT topic, n", publish="TRUE"))
    with site.broker():
        meter, owner = site.device().connect(login=METER), site.device().connect(login=OWNER)
        for hidden in ("SELECT pin", "SELECT PAYLOAD()", "pin = 5", "LENGTH($contrada_mqtt) > 9"):
            assert meter.subscribe({"t": 1}, UserProperty=("filter", hidden)) == [0x87]
        no_local = 4
        assert meter.subscribe({"t": 1 | no_local}) == owner.subscribe({"t": no_local | 1}) == [1]
        meter.publish("t", b"", UserProperty=("pin", "5"))
        assert owner.get().payload == b""
        owner.publish("t", b'{"n": 1}', qos=0, UserProperty=("pin", "5"))
        message = meter.get()
        assert (json.loads(message.payload), message.qos) == ({"n": 1, "topic": "t"}, 0)
        assert b"pin" not in message.properties.pack()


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
        stream(site, token=METER[1], filter="SELECT n") as selecting,
        web_socket(site, METER[1]) as socket,
    ):
        assert socket.ask("subscribe", id=1)["type"] == "subscribed"
        for n in range(4):
            owner.publish({"n": n, "open": [False, True, None, True][n]})
        wait_until(lambda: owner.status()["brokers"]["a"]["events_delivered"] == 12)
        site.reload(broker, users=users(subscribe=OPEN))
        go.touch()
        assert [event["n"] for event in reader.events(2)] == [1, 3]
        assert socket.receive()["events"][0]["n"] == 1
        assert "rights have changed" in str(selecting.message())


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
