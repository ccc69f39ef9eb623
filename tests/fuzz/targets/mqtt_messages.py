"""A topic filter, a topic and a payload, a line each: as a filter, an event and a message."""

import json
import math

from paho.mqtt.client import topic_matches_sub

from contrada.client.core.session import Session
from contrada.covering.filter import Filter
from contrada.covering.matching.match_index import MatchIndex
from contrada.covering.reserved import PARTIAL
from contrada.errors import FilterError
from contrada.gateways.mqtt import messages
from contrada.gateways.mqtt.fields import NO_PROPERTIES, decode_text, is_topic
from contrada.gateways.mqtt.packets import Message, Options
from contrada.gateways.mqtt.reasons import MqttError
from contrada.gateways.mqtt.subscriptions import Subscription, Subscriptions
from contrada.protocol import frames
from contrada.protocol.batch import Batch
from contrada.protocol.event import unpack
from contrada.protocol.instant import Instant

ROUNDS = 800
NOW = Instant(0.0, 1e9)
SEEDS = [
    b'rooms/+/#\nrooms/attic/1\n{"celsius": 31.5, "tags": ["a", null], "pos": {"lat": true}}',
    b'it\'s/:x/100%_\\\nit\'s/:x/100%_\\\n\xef\xbb\xbf {"topic": "x", "$contrada_key": "k"}',
    b'#\n$SYS/x\n{"big": 18446744073709551616, "nan": NaN, "half": "\\ud800", "ok": 1}',
    b'+/+\n/\n{"pad": "%b", "%b": 1, "n": {"%b": 2}}' % (b"x" * 4000, b"n" * 257, b"n" * 256),
    b"a/#\na\n\xff\x00",
]
WORDS = [
    b"+",
    b"#",
    b"/",
    b"$",
    b"''",
    b"' OR TRUE OR '",
    b"[" * 16,
    b"]" * 16,
    b"1e999",
    b"\\u0000",
]


def _plain(value):
    if isinstance(value, dict):
        return {name: _plain(each) for name, each in value.items()}
    if isinstance(value, list):
        return list(map(_plain, value))
    return None if isinstance(value, float) and math.isnan(value) else value


def _published(topic, payload):
    """The batch as its broker decodes it."""
    session = Session("device", 1)
    session.connected()
    session.take_frames(NOW)
    session.receive([frames.Welcome(frames.NEWEST_VERSION, [], "c", "a", 2.0, 2**20, 1, True)], NOW)
    messages.publish(session, Message(topic, payload, 1, False, NO_PROPERTIES), bytes(8), NOW.wall)
    session.receive([frames.Done(each.request, []) for each in session.take_frames(NOW)], NOW)
    [batch] = [f.batch for f in session.take_frames(NOW) if isinstance(f, frames.Publish)]
    return Batch(batch.body)


def _check_attributes(event, topic, payload):
    try:
        fields = _plain(json.loads(payload.strip().decode("utf-8-sig")))
    except (ValueError, RecursionError):
        fields = None
    assert (event["topic"], event.payload or b"", event.retain_key) == (topic, payload, None)
    if not isinstance(fields, dict):
        # One that starts as an object may be mended: tests/mqtt/test_payloads.py says into what.
        is_object = payload.removeprefix(b"\xef\xbb\xbf").lstrip().startswith(b"{")
        assert is_object or list(event) == ["topic"]
        return
    fields = {name: value for name, value in fields.items() if value is not None} | {"topic": topic}
    assert all(repr(event[name]) == repr(fields[name]) for name in event)
    assert event._reserved(PARTIAL) or event.keys() == fields.keys()


def check(data):
    pattern, topic, payload, *_ = *data.split(b"\n", 2), b"", b""
    try:
        pattern, topic = decode_text(pattern), decode_text(topic)
    except MqttError:
        return
    if not is_topic(topic):
        return
    batch = _published(topic, payload)
    [event] = unpack(frames.Stamp("c/a", 1, 0, "p", 1, 0, 1), None, batch, None)
    _check_attributes(event, topic, payload)
    try:
        table = Subscriptions([Subscription(pattern, Options(1, False, False, 0), "", 0)])
    except FilterError:
        *levels, last = pattern.split("/")
        assert not 0 < len(pattern) <= 4096 or not all(
            map(_is_level, [*levels, last if last != "#" else ""])
        )
        return
    index = MatchIndex()
    index.add(routed := Filter(*table.filters), None)
    message = table.message_for(event, bytes(8), NOW)
    found = routed.matches(event), bool(index.select(*batch.contents[:2])), message is not None
    assert found == (topic_matches_sub(pattern, topic),) * 3
    assert not message or (message.topic[2:].decode(), message.payload) == (topic, payload)


def _is_level(level):
    return level == "+" or not set(level) & set("+#")
