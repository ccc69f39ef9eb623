"""Totals in the `filter` property."""

import json

from tests.http.test_totals import allow_three_groups
from tests.mqtt.site import MqttSite

SUM = ("filter", "SELECT SUM(n) AS n WHERE n < 100 EVERY 100ms")
LASTING = {"clean": False, "SessionExpiryInterval": 300}


def take(device):
    message = device.get()
    if message.qos:
        device.answer(0x40, message.packet_id)
    return message.topic, json.loads(message.payload).get("n")


def test_each_topic_filter_has_its_own_rows_beside_ordinary_messages(chain, dial):
    device = dial().connect()
    assert device.subscribe({"sum/+/x": 1}, UserProperty=SUM, SubscriptionIdentifier=7) == [1]
    assert device.subscribe({"sum/b/#": 0}, UserProperty=SUM) == [0]
    assert device.subscribe({"sum/a/x": 0}) == [0]
    assert device.subscribe({"sum": 4}, UserProperty=SUM) == [0x83]
    assert "No Local" in device.told.ReasonString
    with chain.client("c") as client, client.transaction() as transaction:
        for topic, n in [("a/x", 1), ("b/x", 2), ("b/y", 4), ("c/y", 8), ("b/x", 100)]:
            transaction.publish({"topic": f"sum/{topic}", "n": n})
    got = {each.topic: each for each in (device.get() for _ in range(3))}
    sums = {topic: json.loads(each.payload)["n"] for topic, each in got.items()}
    assert sums == {"sum/a/x": 1, "sum/totals/x": 3, "sum/b/totals": 6}
    row = got["sum/totals/x"]
    assert (row.qos, row.properties.SubscriptionIdentifier) == (1, [7])
    assert json.loads(row.payload)["complete"] is True
    assert device.unsubscribe("sum/+/x") == [0]
    assert device.subscribe({"sum/b/#": 0}) == [0]
    dial().connect().publish("sum/b/x", b'{"n": 16}')
    assert take(device) == ("sum/b/x", 16)
    with chain.client() as client:
        assert client.status()["brokers"]["a"]["totals"]["subscriptions"] == 0


def test_a_session_gets_the_rows_that_it_missed_and_outlives_a_limit(tmp_path):
    site = MqttSite(tmp_path)
    by_n = ("filter", "SELECT n, COUNT(*) GROUP BY n EVERY 100ms")
    with site.broker():
        device = site.device().connect("meter", **LASTING)
        assert device.subscribe({"t/#": 1}, UserProperty=by_n) == [1]
        site.device().connect().publish("t/a", b'{"n": 1}')
        assert take(device) == ("t/totals", 1)
        device.leave()
        site.device().connect().publish("t/a", b'{"n": 2}')
    with site.broker(prepare=allow_three_groups), site.client() as client:
        device = site.device().connect("meter", **LASTING)
        assert take(device) == ("t/totals", 2)
        assert device.subscribe({"plain": 1}) == [1]
        with client.transaction() as transaction:
            for n in range(4):
                transaction.publish({"topic": "t/a", "n": n})
        first, body = device.read()
        assert (first, body[0], b"limit of 3 groups" in body) == (0xE0, 0x97, True)
        device = site.device().connect("meter", **LASTING)
        client.publish({"topic": "plain", "n": 3})
        assert take(device) == ("plain", 3)
        assert device.unsubscribe("t/#") == [0x11]
