"""What the broker adds to a message: aliases, traces, classes and other protocols' headers."""

import json

import pytest

from contrada.client.core.typed import Marked
from contrada.gateways.messages import BODY_FOR_MQTT
from tests.mqtt.raw import unique
from tests.processes import PATIENCE_SECONDS

TRACE = {"traceparent": f"00-{'1' * 32}-{'2' * 16}-01", "tracestate": "a=b"}
CONTEXT = [*TRACE.items(), ("contrada-type", "Sale/Order")]


@pytest.fixture(scope="module")
def far(chain):
    with chain.client("c") as client:
        yield client


def alias_of(got):
    return got.topic, getattr(got.properties, "TopicAlias", None)


def test_3_3_2_11_aliases_stay_within_the_devices_maximum_and_its_connection(dial):
    first, second = unique("rooms/"), unique("rooms/")
    options = {"clean": False, "SessionExpiryInterval": 60, "TopicAliasMaximum": 1}
    device, sender = dial().connect(name := unique(), **options), dial().connect()
    device.subscribe({first: 1, second: 1})
    for topic in (first, second, first):
        sender.publish(topic, b"")
    got = [device.get() for _ in range(3)]
    assert list(map(alias_of, got)) == [(first, 1), (second, None), ("", 1)]
    device.answer(0x40, got[0].packet_id)
    device.leave()
    device = dial().connect(name, **options)
    assert [alias_of(device.get()) for _ in range(2)] == [(second, 1), (first, None)]


def test_a_message_that_is_too_large_for_an_alias_sets_none(dial):
    topic, sender = unique("rooms/"), dial().connect()
    device = dial().connect(MaximumPacketSize=100, TopicAliasMaximum=1)
    device.subscribe({topic: 0})
    for size in (200, 95 - len(topic), 0):
        sender.publish(topic, b"x" * size)
    assert [alias_of(device.get()) for _ in range(2)] == [(topic, None), (topic, 1)]


def test_a_devices_trace_and_class_become_the_events_and_stay_attributes(dial, far):
    topic, device = unique(), dial().connect()
    invalid = [("traceparent", "00-nonsense"), ("contrada-type", "//")]
    device.subscribe({topic: 0})
    with far.subscribe(f"topic = '{topic}'") as events:
        for given, context in [(CONTEXT, (TRACE, "Sale/Order")), (invalid, ({}, None))]:
            device.publish(topic, b"1", 0, UserProperty=given)
            event = events.get(timeout=PATIENCE_SECONDS)
            assert (event.trace, event.event_type) == context
            assert event == dict(given) | {"topic": topic}
            assert device.get().properties.UserProperty == given


def test_an_events_trace_and_class_reach_a_device(dial, far):
    topic, whole, selecting = unique(), dial().connect(), dial().connect()
    whole.subscribe({topic: 0})
    selecting.subscribe({topic: 0}, UserProperty=("filter", "SELECT n"))
    far.publish({"topic": topic, "n": 1}, b"left out", trace=TRACE, event_type="Sale/Order")
    for device, fields in [(whole, {"topic": topic, "n": 1}), (selecting, {"n": 1})]:
        got = device.get()
        assert (json.loads(got.payload), got.properties.UserProperty) == (fields, CONTEXT)


def test_another_protocols_message_keeps_its_body_and_the_headers_that_mqtt_can_carry(dial, far):
    topic, device = unique(), dial().connect()
    device.subscribe({topic: 0})
    headers = {"content-type": "image/png", "n": 1, "odd": "a\nb", "long": "é" * 40_000}
    far.publish(Marked({"topic": topic, **headers}, BODY_FOR_MQTT), b"\x89PNG", trace=TRACE)
    got = device.get()
    assert (got.payload, got.properties.ContentType) == (b"\x89PNG", "image/png")
    assert got.properties.UserProperty == [*TRACE.items(), ("n", "1")]
