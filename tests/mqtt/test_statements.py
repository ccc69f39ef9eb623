"""Named after the normative statements of MQTT 5.0. Those of 3.1.1 alone are marked v3."""

import random

import pytest

from tests.mqtt.raw import packet, text, unique
from tests.processes import wait_until

RETAIN, DUPLICATE = 1, 8
NO_LOCAL, AS_PUBLISHED, IF_NEW, NEVER = 4, 8, 16, 32
LASTING = {"clean": False, "SessionExpiryInterval": 300}


@pytest.fixture
def sender(dial):
    return dial().connect()


@pytest.fixture
def topic():
    return unique()


# Connecting


@pytest.mark.parametrize(
    ("sent", "answer"),
    [
        pytest.param(packet(0xC0), None, id="3_1_0_1 CONNECT comes first"),
        pytest.param(b"GET / HTTP/1.1\r\n", None, id="another protocol"),
        pytest.param(packet(0x10, text("MQXX") + b"\4\2\0\0\0\0"), None, id="3_1_2_1 name"),
        pytest.param(packet(0x10, text("MQTT") + b"\6\2\0\0\0\0"), 1, id="v3 3_1_2_2 version"),
        pytest.param(packet(0x10, text("MQIsdp") + b"\3\2\0\0\0\0"), 1, id="version 3.1"),
        pytest.param(packet(0x10, text("MQTT") + b"\5\3\0\0\0\0\0"), 0x81, id="3_1_2_3 reserved"),
        pytest.param(packet(0x10, text("MQTT") + b"\5\x0a\0\0\0\0\0"), 0x81, id="3_1_2_11 QoS"),
        pytest.param(packet(0x10, text("MQTT") + b"\5\x22\0\0\0\0\0"), 0x81, id="3_1_2_13 retain"),
        pytest.param(packet(0x10, text("MQTT") + b"\4\0\0\0\0\0"), 2, id="v3 3_1_3_8 no name"),
        pytest.param(
            packet(0x10, text("MQTT") + b"\5\2\0\0\4\x15\0\1x\0\0"), 0x8C, id="4_12_0_1 method"
        ),
        pytest.param(b"\x10\xff\xff\xff\x7f", None, id="too large"),
    ],
)
def test_a_bad_beginning_is_refused(dial, sent, answer):
    (device := dial()).socket.sendall(sent)
    if answer:
        first, body = device.read()
        assert (first, body[:2]) == (0x20, bytes([0, answer]))
    assert device.read() is None


@pytest.mark.parametrize(
    ("sent", "reason"),
    [
        pytest.param(packet(0x30, text(b"\xed\xa0\x80") + b"\0"), 0x81, id="1_5_4_1 UTF-8"),
        pytest.param(packet(0x30, text("a\0") + b"\0"), 0x81, id="1_5_4_2 null"),
        pytest.param(packet(0x30, text("a\n") + b"\0"), 0x81, id="control character"),
        pytest.param(b"\x30\xff\xff\xff\xff\1", 0x81, id="length"),
        pytest.param(packet(0x60, b"\0\1"), 0x81, id="2_1_3_1 flags"),
        pytest.param(packet(0x32, text("a") + b"\0\0\0"), 0x82, id="2_2_1_3 identifier"),
        pytest.param(packet(0x10, text("MQTT") + b"\5\2\0\0\0\0\0"), 0x82, id="3_1_0_2 again"),
        pytest.param(b"\x30\x80\x80\x40", 0x95, id="3_2_2_15 size"),
        pytest.param(packet(0x38, text("a") + b"\0"), 0x81, id="3_3_1_2 DUP"),
        pytest.param(packet(0x36, text("a") + b"\0\1\0"), 0x81, id="3_3_1_4 QoS"),
        pytest.param(packet(0x30, text("a/+") + b"\0"), 0x90, id="3_3_2_2 wildcard"),
        pytest.param(packet(0x30, text("a") + b"\3\x23\0\0"), 0x94, id="3_3_2_8 alias 0"),
        pytest.param(packet(0x30, text("a") + b"\3\x23\2\0"), 0x94, id="3_3_2_9 alias"),
        pytest.param(packet(0x30, text("") + b"\3\x23\0\1"), 0x82, id="unknown alias"),
        pytest.param(packet(0x30, text("a") + b"\4\x08\0\1#"), 0x82, id="3_3_2_14 response"),
        pytest.param(packet(0x30, text("a") + b"\2\x0b\1"), 0x82, id="3_3_4_6 identifier"),
        pytest.param(packet(0x30, text("a") + b"\4\1\0\1\0"), 0x82, id="property twice"),
        pytest.param(packet(0x30, b"\0\x09a"), 0x81, id="cut short"),
        pytest.param(packet(0x82, b"\0\1\0"), 0x82, id="3_8_3_2 no filter"),
        pytest.param(packet(0x82, b"\0\1\0" + text("a") + b"\x40"), 0x81, id="3_8_3_5 bits"),
        pytest.param(packet(0x82, b"\0\1\0" + text("$share/g/a") + b"\4"), 0x82, id="3_8_3_4"),
        pytest.param(packet(0xA2, b"\0\1\0"), 0x82, id="3_10_3_2 no filter"),
        pytest.param(packet(0xE0, b"\0\5\x11\0\0\0\1"), 0x82, id="late expiry"),
        pytest.param(packet(0xF0), 0x82, id="AUTH"),
        pytest.param(packet(0xD0), 0x81, id="a server's packet"),
    ],
)
def test_4_13_1_1_a_bad_packet_costs_only_its_own_connection(dial, sender, sent, reason):
    (device := dial().connect()).socket.sendall(sent)
    assert device.close_reason() == reason
    sender.ping()


def test_damaged_packets_never_meet_a_fault_of_the_brokers(dial, version, topic):
    generator = random.Random(version)
    for _ in range(100):
        device = dial(version)
        given = {"UserProperty": ("filter", "a > 1")}
        data = bytearray(
            device.hello(unique(), will=(topic, "w", 8, {"WillDelayInterval": 1}), ReceiveMaximum=2)
            + device.subscribing({f"{topic}/#": 2}, SubscriptionIdentifier=3, **given)
            + device.publishing(f"{topic}/a", b'{"a": 2}', 2, TopicAlias=1, **given)
            + packet(0x62, b"\0\1")
            + packet(0x50, b"\0\1")
        )
        data[generator.randrange(len(data))] = generator.choice([0, 1, 2, 3, 0x7F, 0x80, 0xFF])
        device.socket.sendall(data)
        device.socket.shutdown(1)
        while answer := device.read():
            assert b"the broker failed" not in answer[1], data
        device.close()


def test_3_2_2_16_an_identifier_is_assigned_and_what_is_missing_declared(dial):
    one, other = dial().connect("").told, dial().connect("").told
    assert one.AssignedClientIdentifier != other.AssignedClientIdentifier
    assert (getattr(one, "SharedSubscriptionAvailable", 1), one.TopicAliasMaximum) == (1, 256)


def test_3_1_2_22_silence_ends_the_connection_and_3_1_2_8_publishes_the_will(dial, sender, topic):
    sender.subscribe({topic: 0})
    assert dial().connect(keep_alive=1, will=(topic, "gone", 0, {})).close_reason() == 0x8D
    assert sender.get().payload == b"gone"


def test_3_14_4_3_only_a_normal_disconnect_drops_the_will(dial, sender, topic):
    sender.subscribe({topic: 2})
    dial().connect("polite", will=(topic, "no", 0, {})).leave()
    dial().connect("polite", will=(topic, "asked for", 16 | 32, {"ContentType": "w"})).leave(b"\4")
    got = sender.get()
    assert (got.payload, got.qos, got.properties.ContentType) == (b"asked for", 2, "w")
    (late := dial().connect()).subscribe({topic: 0})
    assert late.get().retain


def test_3_1_4_3_a_take_over_puts_the_old_will_before_the_new_messages(
    dial, sender, version, topic
):
    sender.subscribe({topic: 0})
    old, new = dial(version).connect(topic, will=(topic, "offline", 0, {})), dial(version)
    new.socket.sendall(new.hello(topic) + new.publishing(topic, b"online"))
    assert old.close_reason() == (0x8E if version == 5 else None)
    assert [sender.get().payload, sender.get().payload] == [b"offline", b"online"]


def test_3_1_3_9_a_delayed_will_is_dropped_by_a_return_and_due_at_the_end(dial, sender, topic):
    sender.subscribe({topic: 0})
    for payload in ["dropped", "at the session's end"]:
        dial().connect(
            topic, will=(topic, payload, 0, {"WillDelayInterval": 99}), **LASTING
        ).close()
    dial().connect(
        topic, will=(topic, "after 1 s", 0, {"WillDelayInterval": 1}), **LASTING | {"clean": True}
    ).close()
    assert [sender.get().payload, sender.get().payload] == [b"at the session's end", b"after 1 s"]


# Subscribing


def test_3_8_4_8_qos_is_the_lower_of_the_two(dial, sender, version, topic):
    device = dial(version).connect()
    assert device.subscribe({f"{topic}/{qos}": qos for qos in range(3)}) == [0, 1, 2]
    for granted in range(3):
        for qos in range(3):
            sender.publish(f"{topic}/{granted}", b"x", qos)
            assert device.get().qos == min(qos, granted)


def test_3_3_4_2_and_4_overlapping_subscriptions_share_one_message(dial, sender, topic):
    device = dial().connect()
    device.subscribe({f"{topic}/+": 0}, SubscriptionIdentifier=1)
    device.subscribe({f"{topic}/#": 1}, SubscriptionIdentifier=2**27)
    sender.publish(f"{topic}/a", b"both")
    sender.publish(topic, b"one")
    got = [device.get(), device.get()]
    assert [(m.qos, m.properties.SubscriptionIdentifier) for m in got] == [
        (1, [1, 2**27]),
        (1, [2**27]),
    ]


def test_4_7_2_1_a_wildcard_at_the_start_skips_dollar_topics(dial, sender, topic):
    (device := dial().connect()).subscribe({f"+/{topic}": 0, f"$a/{topic}": 0})
    for first in ["$b", "$a", "c"]:
        sender.publish(f"{first}/{topic}", b"")
    assert [device.get().topic, device.get().topic] == [f"$a/{topic}", f"c/{topic}"]


def test_4_7_1_1_a_bad_topic_filter_is_refused(dial):
    assert dial().connect().subscribe({"a/#/b": 0, "fine": 1, "": 0}) == [0x8F, 1, 0x8F]
    old = dial(4).connect()
    old.socket.sendall(old.subscribing({"a+": 0}))
    assert old.read() is None
    assert dial().connect().unsubscribe("a+", "", "fine") == [0x8F, 0x8F, 0x11]
    (old := dial(4).connect()).send(0xA2, b"\0\1" + text("a+"))
    assert old.read() is None


def test_3_8_3_3_no_local(dial, sender, topic):
    (device := dial().connect()).subscribe({topic: NO_LOCAL})
    device.publish(topic, b"own")
    sender.publish(topic, b"another's")
    assert device.get().payload == b"another's"


def test_3_10_4_unsubscribing_is_answered_and_ends_the_flow(dial, sender, version, topic):
    (device := dial(version).connect()).subscribe({topic: 0})
    assert device.unsubscribe(topic, "none") == ([0, 0x11] if version == 5 else [])
    sender.publish(topic, b"unwanted")
    device.subscribe({topic: 0})
    sender.publish(topic, b"wanted")
    assert device.get().payload == b"wanted"


def test_packets_take_effect_in_order_however_their_bytes_are_cut(dial, version, topic):
    device = dial(version)
    data = device.hello(topic) + device.publishing(topic, b"kept" * 50, flags=RETAIN)
    data += device.subscribing({topic: 0}) + device.publishing(topic, b"live")
    for piece in [data] if version == 4 else (data[n : n + 1] for n in range(len(data))):
        device.socket.sendall(piece)
    assert [device.read()[0], device.read()[0]] == [0x20, 0x90]
    assert [device.get()[1:4], device.get()[1:4]] == [(b"kept" * 50, 0, True), (b"live", 0, False)]


@pytest.mark.parametrize("tail", ["", "/" + "x" * 2000])
def test_3_3_1_5_to_7_a_retained_message_is_replaced_and_removed(dial, sender, topic, tail):
    topic += tail
    for payload in [b"old", b"new"]:
        sender.publish(topic, payload, flags=RETAIN)
    sender.publish(topic, b"3_3_1_8 not retained")
    (device := dial().connect()).subscribe({topic: 1})
    assert device.get()[1:4] == (b"new", 1, True)
    sender.publish(topic, b"", flags=RETAIN)
    assert device.get()[1:4] == (b"", 1, False)
    device.subscribe({topic: 1})
    sender.publish(topic, b"next")
    assert device.get().payload == b"next"


def test_3_3_1_9_to_13_retain_handling_and_retain_as_published(dial, sender, topic):
    sender.publish(topic, b"kept", flags=RETAIN)
    device = dial().connect()
    for options, is_sent in [(IF_NEW, True), (IF_NEW, False), (0, True), (NEVER, False)]:
        device.subscribe({topic: options})
        sender.publish(topic, b"live")
        expected = [b"kept", b"live"] if is_sent else [b"live"]
        assert [device.get().payload for _ in expected] == expected
    device.subscribe({topic: NEVER | AS_PUBLISHED})
    sender.publish(topic, b"changed", flags=RETAIN)
    assert device.get()[1:4] == (b"changed", 0, True)


def test_retained_messages_of_every_broker_come_before_live_ones(chain, dial, topic):
    for broker in "abc":
        with chain.client(broker) as client:
            for n in range(500):
                client.publish({"topic": f"{topic}/{broker}/{n}"}, retain_key=f"{topic}{broker}{n}")
    device = dial().connect()
    device.socket.sendall(device.subscribing({f"{topic}/#": 0}) + device.publishing(topic, b""))
    assert device.read()[0] == 0x90
    assert len({got.topic for got in [device.get() for _ in range(1500)] if got.retain}) == 1500
    assert device.get().topic == topic


def test_3_3_1_9_retained_messages_go_on_where_a_connection_left_them(chain, dial, topic):
    for broker in "abc":
        with chain.client(broker) as client:
            for n in range(40):
                name = f"{topic}/{broker}/{n}"
                client.publish({"topic": name, "text": "x" * 10_000}, retain_key=name)
    (device := dial().connect(topic, ReceiveMaximum=1, **LASTING)).subscribe({f"{topic}/#": 1})
    device.post(topic, b"live", 1)
    assert {device.read()[0] >> 4, device.read()[0] >> 4} == {3, 4}
    got = []
    while topic not in got:
        device.send(0xE0)
        while device.read():
            pass
        device = dial().connect(topic, ReceiveMaximum=1, **LASTING)
        message = device.get()
        while len(got) % 7 < 6 and message.topic != topic:
            got.append(message.topic)
            device.answer(0x40, message.packet_id)
            message = device.get()
        got.append(message.topic)
        device.answer(0x40, message.packet_id)
    assert sorted(got[:-1]) == sorted(f"{topic}/{b}/{n}" for b in "abc" for n in range(40))


def test_requests_for_retained_messages_cannot_pile_up(dial, sender, topic):
    for name in "ab":
        sender.publish(f"{topic}/{name}", b"kept", flags=RETAIN)
    (device := dial().connect(ReceiveMaximum=1)).subscribe({f"{topic}/+": 1})
    device.get()
    many = {f"{topic}/{n}": 0 for n in range(600)}
    assert [set(device.subscribe(many)) for _ in range(3)] == [{0}, {0}, {0x97}]


# Limits that a device sets


def test_3_3_4_9_receive_maximum(dial, sender, topic):
    (device := dial().connect(ReceiveMaximum=2)).subscribe({topic: 1})
    for payload in [b"1", b"2", b"3"]:
        sender.publish(topic, payload)
    first, _ = device.get(), device.get()
    device.ping()
    device.answer(0x40, first.packet_id)
    assert device.get().payload == b"3"


def test_3_1_2_24_and_25_what_is_too_large_is_skipped(dial, sender, topic):
    (device := dial().connect(MaximumPacketSize=40, ReceiveMaximum=1)).subscribe({topic: 1})
    assert device.subscribe({"a": 0}, UserProperty=("filter", "n >")) == [0x83]
    assert not hasattr(device.told, "ReasonString")
    sender.publish(topic, b"x" * 40)
    sender.publish(topic, b"small")
    assert device.get().payload == b"small"


def test_3_1_2_24_an_answer_that_would_be_too_large_ends_the_connection(dial):
    assert dial().connect(MaximumPacketSize=10).code == 0x97
    device = dial().connect(MaximumPacketSize=20)
    device.socket.sendall(device.subscribing({str(n): 0 for n in range(20)}))
    assert device.close_reason() == 0x97


def test_3_3_4_10_a_smaller_window_holds_up_no_pubrel(dial, sender, topic):
    (device := dial().connect(topic, **LASTING)).subscribe({topic: 2})
    for qos in [1, 1, 2]:
        sender.publish(topic, b"", qos)
    device.answer(0x50, [device.get() for _ in range(3)][-1].packet_id)
    pubrel = device.read()
    device = dial().connect(topic, ReceiveMaximum=1, **LASTING)
    assert device.get().duplicate
    assert device.read() == pubrel


def test_3_3_2_12_a_topic_alias_stands_for_its_latest_topic(dial, sender, topic):
    (device := dial().connect()).subscribe({f"{topic}/+": 0})
    for name in [f"{topic}/a", "", f"{topic}/b", ""]:
        sender.publish(name, b"", TopicAlias=256)
    assert [device.get().topic[-1] for _ in range(4)] == list("aabb")


# Sessions


def test_3_3_2_5_and_6_messages_and_sessions_expire(dial, sender, topic):
    (device := dial().connect(topic, **LASTING)).subscribe({topic: 1})
    device.leave()
    for seconds in [1, 100]:
        sender.publish(topic, b"%d" % seconds, MessageExpiryInterval=seconds)
    # This will tells when more than a second has passed.
    sender.subscribe({f"{topic}/will": 0})
    will = (f"{topic}/will", "", 0, {"WillDelayInterval": 99})
    dial().connect(f"{topic}-brief", will=will, SessionExpiryInterval=1).close()
    sender.get()
    assert not dial().connect(f"{topic}-brief", clean=False).is_resumed
    got = dial().connect(topic, **LASTING).get()
    assert got.payload == b"100"
    assert 30 < got.properties.MessageExpiryInterval < 100


def test_4_4_0_1_a_session_resumes_with_its_backlog_and_3_1_2_4_starts_clean(
    chain, dial, sender, version, topic
):
    device = dial(version).connect(topic, **LASTING)
    assert (device.is_resumed, device.subscribe({topic: 2})) == (0, [2])
    for payload, qos in [(b"done", 1), (b"unanswered", 1), (b"released", 2)]:
        sender.publish(topic, payload, qos)
    done, unanswered, released = device.get(), device.get(), device.get()
    device.answer(0x40, done.packet_id)
    device.answer(0x50, released.packet_id)
    pubrel = device.read()
    device.leave()
    sender.publish(topic, b"at most once", 0)
    sender.publish(topic, b"missed")
    device = dial(version).connect(topic, **LASTING)
    assert device.is_resumed
    assert device.get()[:6] == unanswered._replace(duplicate=True)[:6]
    assert device.read() == pubrel == (0x62, released.packet_id.to_bytes(2))
    assert device.get().payload == b"missed"
    sender.publish(topic, b"live", 0)
    assert device.get().payload == b"live"
    device = dial(version).connect(topic)
    assert not device.is_resumed
    device.leave()
    assert not dial(version).connect(topic, **LASTING).is_resumed


def test_4_3_3_10_qos_2_is_published_once_through_reconnects(dial, sender, version, topic):
    sender.subscribe({topic: 0})
    for flags in [0, DUPLICATE, DUPLICATE]:
        (device := dial(version).connect(topic, **LASTING)).post(topic, b"once", 2, flags)
    assert device.read() == (0x50, b"\0\1")
    for _ in range(2):
        device.answer(0x62, 1)
        assert device.read()[0] == 0x70
    device.publish(topic, b"the same identifier", 2)
    assert [sender.get().payload, sender.get().payload] == [b"once", b"the same identifier"]


def test_a_session_gets_each_qos_2_message_once_and_in_order_however_it_is_cut(chain, dial, topic):
    generator, got, held = random.Random(1), [], set()
    (device := dial().connect(topic, ReceiveMaximum=7, **LASTING)).subscribe({topic: 2})
    with chain.client("c") as far:
        for n in range(600):
            far.publish({"topic": topic, "n": n})
    read = type(device).read
    while len(got) < 600:
        if generator.random() < 0.03:
            device.close()
            device = dial().connect(topic, ReceiveMaximum=generator.randint(1, 9), **LASTING)
        first, body = read(device)
        if first == 0x62:
            held.discard(number := int.from_bytes(body[:2]))
            device.answer(0x70, number)
            continue
        device.read = lambda taken=(first, body): taken
        if (message := device.get()).packet_id not in held:
            held.add(message.packet_id)
            got.append(int(message.payload.split()[-1][:-1]))
        device.answer(0x50, message.packet_id)
    assert got == list(range(600))


def test_a_device_that_has_gone_leaves_no_routes(chain, dial, topic):
    (device := dial().connect(**LASTING)).subscribe({f"{topic}/gone": 1})
    with chain.client("c") as client, client.advertise(f"topic = '{topic}/gone'"):
        assert f"MATCHES '{topic}/gone" in str(client.routes())
        device.close()
        wait_until(lambda: f"MATCHES '{topic}/gone" not in str(client.routes()))
