"""A device's bytes: however they are cut they give the same packets, read as paho reads them.

The first byte chooses the version, and how the rest is cut.
"""

import random

from paho.mqtt.packettypes import PacketTypes
from paho.mqtt.properties import Properties

from contrada.gateways.mqtt import packets
from contrada.gateways.mqtt.fields import Property
from contrada.gateways.mqtt.reasons import MqttError
from tests.mqtt.raw import Packing, packet, text

MAX_SIZE = 3000
ROUNDS = 1000


def _seed(version):
    device, pairs = Packing(version), [("k", "1"), ("k", "é")]
    will = ("gone", "bye", 0x28, {"WillDelayInterval": 5, "ContentType": "x/y"})
    given = {"UserProperty": pairs, "TopicAlias": 3, "MessageExpiryInterval": 9}
    each = [
        device.hello("d", will=will, login=("u", "p"), SessionExpiryInterval=7, ReceiveMaximum=2),
        device.subscribing({"a/+": 1, "#": 2}, SubscriptionIdentifier=300),
        device.publishing("a/b", b"x" * 200, 1, ResponseTopic="r", CorrelationData=b"\0", **given),
        packet(0xA2, b"\0\1" + device.packed(PacketTypes.UNSUBSCRIBE) + text("#")),
        packet(0x50, b"\0\1" + b"\x80\0" * (version == 5)),
        packet(0xE0, b"\4\5\x11\0\0\0\1" * (version == 5)),
    ]
    return [bytes([version]) + data for data in [*each, b"".join(each)]]


SEEDS = [*_seed(4), *_seed(5)]
WORDS = [b"\xff\xff\xff\x7f", b"\x80\x00", b"\x26\0\1k\0\1v", b"\xef\xbf\xbf", b"\xed\xa0\x80"]


def cut_plainly(stream, max_size=MAX_SIZE):
    """The whole packets, and whether what follows them must be refused already."""
    found = []
    while True:
        digits = stream[1:5]
        count = next((at + 1 for at, digit in enumerate(digits) if digit < 128), None)
        if count is None:
            return found, len(digits) == 4
        end = 1 + count + sum(digit % 128 * 128**at for at, digit in enumerate(digits[:count]))
        if end > min(max_size, len(stream)):
            return found, end > max_size
        found.append((stream[0], stream[1 + count : end]))
        stream = stream[end:]


def _cut(stream, chance):
    splitter, found = packets.Splitter(), []
    splitter.max_size = MAX_SIZE
    try:
        while stream:
            size = chance.choice([1, 2, 3, 50, 10_000])
            splitter.feed(stream[:size])
            stream = stream[size:]
            # A conversation that is held up takes nothing between two reads.
            if not stream or chance.random() < 0.8:
                found += iter(splitter.take, None)
    except MqttError:
        return found, True
    return found, False


def _check_publish(first, body, is_v5):
    packet_id, message = packets.publish(first, body, is_v5)
    head = text(message.topic) + (packet_id.to_bytes(2) if message.qos else b"")
    assert body.startswith(head)
    assert first & 7 == message.qos * 2 + message.retain
    rest, theirs, ours = body[len(head) :], Properties(PacketTypes.PUBLISH), message.properties
    # Unlike the specification, paho refuses a byte-order mark in a string.
    if b"\xef\xbb\xbf" not in rest:
        assert message.payload == rest[theirs.unpack(rest)[1] if is_v5 else 0 :]
        assert ours.user == getattr(theirs, "UserProperty", [])
        assert ours.values.get(Property.TOPIC_ALIAS) == getattr(theirs, "TopicAlias", None)
        assert ours.values.get(Property.CONTENT_TYPE) == getattr(theirs, "ContentType", None)


def _check_packet(first, body, is_v5):
    if first >> 4 == 3:
        _check_publish(first, body, is_v5)
    elif first == 0x10:
        connect = packets.connect(body)
        assert text(connect.client_id) in body
        assert body.endswith(connect.password)
        assert (connect.is_v5, connect.keep_alive_seconds) == (
            body[6] == 5,
            body[8] * 256 + body[9],
        )
    elif first == 0x82:
        asked = packets.subscribe(body, is_v5).filters
        listed = (text(p) + bytes([o.qos + 4 * o[1] + 8 * o[2] + 16 * o[3]]) for p, o in asked)
        assert body.endswith(b"".join(listed))
    elif first == 0xA2:
        assert body.endswith(b"".join(map(text, packets.unsubscribe(body, is_v5)[1])))
    elif first == 0xE0:
        assert packets.disconnect(body, is_v5)[0] == (body or b"\0")[0]
    else:
        assert packets.acknowledgement(body, is_v5)[0].to_bytes(2) == body[:2]


def check(data):
    if not data:
        return
    expected = cut_plainly(data[1:])
    assert _cut(data[1:], random.Random(data[0])) == expected
    for first, body in expected[0]:
        try:
            _check_packet(first, body, is_v5=data[0] % 2 == 1)
        except MqttError as error:
            assert error.reason >= 0x80  # noqa: PT017 - most packets raise nothing.
