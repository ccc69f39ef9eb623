"""Real MQTT clients, with native ones two hops away, and what an event makes of a message."""

import json
import queue
import shutil
import subprocess

import pytest
from paho.mqtt import client as paho

from tests.mqtt.raw import unique
from tests.processes import PATIENCE_SECONDS as PATIENCE


@pytest.fixture
def far(chain):
    with chain.client("c") as client:
        yield client


@pytest.mark.parametrize("qos", [0, 1, 2])
def test_paho_exchanges_events_with_a_native_client(chain, far, version, qos):
    topic, news = unique(), queue.Queue()
    device = paho.Client(paho.CallbackAPIVersion.VERSION2, protocol=version)
    device.on_subscribe = lambda *_: news.put("subscribed")
    device.on_message = lambda _, __, message: news.put((message.qos, json.loads(message.payload)))
    device.connect("127.0.0.1", chain.mqtt_port)
    device.loop_start()
    try:
        device.subscribe(f"{topic}/+/down", qos)
        assert news.get(timeout=PATIENCE) == "subscribed"
        sent = [{"topic": f"{topic}/{n}/down", "n": n} for n in range(200)]
        with far.subscribe(f"topic = '{topic}' AND n >= 100") as high:
            for event in sent:
                far.publish(event)
                device.publish(topic, json.dumps({"n": event["n"]}), qos)
            assert [high.get(timeout=PATIENCE)["n"] for _ in range(100)] == list(range(100, 200))
        assert [news.get(timeout=PATIENCE) for _ in sent] == [(qos, event) for event in sent]
    finally:
        device.disconnect()
        device.loop_stop()


@pytest.mark.skipif(not shutil.which("mosquitto_pub"), reason="apt-get install mosquitto-clients")
@pytest.mark.parametrize("name", ["mqttv311", "mqttv5"])
def test_mosquittos_commands_exchange_events_with_a_native_client(chain, far, name):
    topic = unique()
    options = ["-h", "127.0.0.1", "-p", str(chain.mqtt_port), "-V", name, "-q", "2", "-t", topic]
    with far.subscribe(f"topic = '{topic}' AND celsius > 20") as warm:
        subprocess.run(["mosquitto_pub", *options, "-m", '{"celsius":21}'], check=True)
        assert warm.get(timeout=PATIENCE).payload == b'{"celsius":21}'
    far.publish({"topic": topic, "celsius": 3}, retain_key=topic)
    far.flush()
    output = subprocess.check_output(["mosquitto_sub", *options, "-C", "1"], timeout=PATIENCE)
    assert json.loads(output) == {"topic": topic, "celsius": 3}


ODD_PAYLOADS = [
    (b"", {}),
    (b"\xff\x00{", {}),
    (b"[1]", {}),
    (b'{"a": 1} and more', {}),
    (b'{"a": "\xff"}', {"a": "ÿ"}),
    (b' {"a": 1.0,\n "b": {"c": [null]}, "d": null}\n', {"a": 1.0, "b": {"c": [None]}}),
    (b'\xef\xbb\xbf{"a": 1}\r\n', {"a": 1}),
    (b'{"topic": "elsewhere", "a": 1}', {"a": 1}),
    (b'{"$contrada_key": "k", "$contrada_mqtt": 1, "$contradaX": 1, "a": 1}', {"a": 1}),
    (b'{"$contrada_forget": "k"}', {}),
    (b'{"big": %d, "a": 1}' % 2**64, {"a": 1}),
    (b'{"big": %b, "a": 1}' % (b"9" * 9000), {"a": 1}),
    (b'{"nan": NaN, "a": 1e999}', {"a": float("inf")}),
    (b'{"half": "\\ud800", "\\udc00": 1, "a": 1}', {"a": 1}),
    (b'{"deep": %b%b, "a": 1}' % (b"[" * 40, b"]" * 40), {"a": 1}),
    (b'{"deep": %b%b}' % (b"[" * 100_000, b"]" * 100_000), {}),
    (b'{"%b": [%b1]}' % (b"n" * 100_000, b"1," * 50_000), {"n" * 100_000: [1] * 50_001}),
    (b'{"a": "%b"}' % (b"x" * 900_000), {}),
]


def test_no_payload_changes_the_topic_or_fails_the_publish(dial, far):
    topic, sender, receiver = unique(), dial().connect(), dial(4).connect()
    receiver.subscribe({topic: 0})
    with far.subscribe(f"topic = '{topic}'") as events:
        for payload, fields in ODD_PAYLOADS:
            sender.publish(topic, payload)
            event = events.get(timeout=PATIENCE)
            assert (event.to_dict(), event.retain_key) == ({"topic": topic, **fields}, None)
            assert (event.payload or b"") == receiver.get().payload == payload


def test_3_3_2_17_and_18_user_properties_keep_their_order_and_become_attributes(dial, far):
    topic, sender, receiver = unique(), dial().connect(), dial().connect()
    pairs = [("k", "1"), ("topic", "x"), ("a", "text"), ("k", "2"), ("$contrada_key", "k")]
    given = {"ContentType": "x/y", "ResponseTopic": "r", "CorrelationData": b"\0\1"}
    given |= {"PayloadFormatIndicator": 1, "UserProperty": pairs}
    receiver.subscribe({topic: 0})
    with far.subscribe(f"topic = '{topic}'") as events:
        sender.publish(topic, b'{"a": 1}', **given)
        assert events.get(timeout=PATIENCE).to_dict() == {"topic": topic, "k": "2", "a": 1}
    got = receiver.get().properties
    assert {name: getattr(got, name) for name in given} == given


def test_a_content_filter_is_routed_and_a_bad_one_explained(chain, dial, far):
    topic, device = unique(), dial().connect()
    assert device.subscribe({topic: 0}, UserProperty=("filter", "n >")) == [0x83]
    assert "column" in device.told.ReasonString
    assert device.subscribe(
        {topic: 0}, UserProperty=[("filter", "n > 5"), ("filter", "n < 7")]
    ) == [0]
    for n in [*range(10), 6]:
        far.publish({"topic": topic, "n": n})
    assert [json.loads(device.get().payload)["n"] for _ in range(2)] == [6, 6]
    assert f"topic MATCHES '{topic}' AND n > 5" in str(far.routes()).replace("\\", "")


def test_a_content_filter_may_test_a_payloads_lists_and_places(dial):
    topic, device = unique(), dial().connect()
    filter = "'hot' IN tags AND DISTANCE(lat, lon, 43.32, 11.33) < 500"
    assert device.subscribe({topic: 0}, UserProperty=("filter", filter)) == [0]
    sender = dial().connect()
    for n, (tag, lat) in enumerate([("cold", 43.32), ("hot", 43.33), ("hot", 43.321)]):
        sender.publish(
            topic, json.dumps({"n": n, "tags": [tag], "lat": lat, "lon": 11.33}).encode()
        )
    assert json.loads(device.get().payload)["n"] == 2


def test_a_query_gives_the_selected_fields_as_json(dial):
    topic, device, sender = unique(), dial().connect(), dial().connect()
    assert device.subscribe({topic: 1}, UserProperty=("filter", "SELECT a WHERE n > 1")) == [1]
    for n in (1, 2):
        sender.publish(topic, json.dumps({"n": n, "a": -n, "b": 0}).encode(), qos=0)
    message = device.get()
    assert (json.loads(message.payload), message.qos) == ({"a": -2}, 0)
    assert device.subscribe({f"{topic}/whole": 0}) == [0]
    for each in (topic, f"{topic}/whole"):
        sender.publish(each, b'{"n": 2, "a": 1}')
    assert [json.loads(device.get().payload) for _ in range(2)] == [{"a": 1}, {"n": 2, "a": 1}]


def test_a_topic_filter_stays_text_and_topics_that_mqtt_cannot_carry_are_left_out(dial, far):
    topic, device = f"{unique()}' OR TRUE OR topic = '", dial().connect()
    device.subscribe({f"{topic}/#": 0})
    for other in ["x", 5, f"{topic}/+", f"{topic}/\n", f"{topic}/{'x' * 70_000}", f"{topic}/é"]:
        far.publish({"topic": other})
    assert device.get().topic == f"{topic}/é"


def test_a_slow_reader_loses_nothing_and_holds_nobody_up(dial):
    topic, sender, slow = unique(), dial().connect(), dial().connect()
    slow.subscribe({topic: 0})
    for n in range(100):
        sender.publish(topic, bytes([n]) * 500_000)
    assert [slow.get().payload[0] for _ in range(100)] == list(range(100))
