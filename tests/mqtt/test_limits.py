"""Each limit of docs/mqtt.md: at it, just past it, and far past it."""

import pytest

from tests.capped import MIB, capped
from tests.fuzz.targets.mqtt_conversation import Device
from tests.mqtt.raw import packet, text

LARGEST = 8 * MIB - 128
USER_PROPERTY = b"\x26\0\1k\0\1v"


def answer_to(data, device=None):
    """The last packet's last reason code, and its words."""
    device = device or Device(5)
    device.splitter.feed(data)
    first, body = device.settle()[-1]
    code = {0x40: (body + b"\0")[2], 0x90: body[-1], 0xB0: body[-1], 0xE0: body[0]}[first]
    return code, body.decode(errors="replace")


def sized(properties):
    return packet(0, properties)[1:]


def large_publish(size):
    """With all that makes an event larger than its message."""
    if size > 2 * LARGEST:
        return answer_to(b"\x32\xff\xff\xff\x7f")
    head = text("rooms/attic") + b"\0\1" + sized(b"\2\0\0\0\x09") + b"{"
    return answer_to(packet(0x33, head.ljust(size - 5)))


def large_unsubscribe(size):
    count, rest = divmod(size - 6, 1000)
    return answer_to(packet(0xA2, b"\0\1\0" + text("t" * 998) * count + text("t" * (rest + 1))))


def subscriptions(count):
    return answer_to(Device(5).subscribing({f"{n:x}": 0x20 for n in range(count)}))


def filter_text(length):
    device = Device(5)
    for start in range(0, length, 4000):
        pattern = f"{start}/".ljust(min(4000, length - start), "t")
        answer = answer_to(device.subscribing({pattern: 0x20}), device)
    return answer


def topic_filter(length):
    return answer_to(Device(5).subscribing({"t" * length: 0}))


def alias(number):
    return answer_to(Device(5).publishing("t", b"", 1, TopicAlias=number))


def user_properties(count):
    return answer_to(packet(0x32, text("t") + b"\0\1" + sized(USER_PROPERTY * count)))


# How to try it, the limit, far past it, and the refusal.
LIMITS = [
    (large_publish, LARGEST, 256 * MIB, 0x95, "over the limit of 8,388,480"),
    (large_unsubscribe, 128 * 1024, 2_000_000, 0x95, "only PUBLISH may have over 131,072"),
    (subscriptions, 1000, 15_000, 0x97, "1,000 subscriptions"),
    (filter_text, 262_144, 600_000, 0x97, "262,144 characters"),
    (topic_filter, 4096, 65_535, 0x97, "at most 4,096 characters"),
    (alias, 256, 65_535, 0x94, "from 1 to 256"),
    (user_properties, 1024, 1_000_000, 0x82, "1,024 user properties"),
]


def is_looked_into(payload):
    device = Device(5)
    answer_to(device.subscribing({"t": 0}, UserProperty=("filter", "a IS NOT NULL")), device)
    device.splitter.feed(device.publishing("t", payload, 1))
    kinds = [first for first, _ in device.settle()]
    assert 0x40 in kinds
    return 0x30 in kinds


# A payload, by its measure, and the largest whose field becomes an attribute.
FIELD_LIMITS = [
    (lambda size: b'{"a": 1}'.ljust(size), 256 * 1024, 8_000_000),
    (lambda depth: b'{"a": %b%b}' % (b"[" * depth, b"]" * depth), 32, 100_000),
    (lambda bits: b'{"a": %d}' % (2**bits - 1), 64, 10_000),
]


def try_all():
    answers = [[attempt(n) for n in (most, most + 1, far)] for attempt, most, far, *_ in LIMITS]
    fields = [[is_looked_into(make(n)) for n in (m, m + 1, far)] for make, m, far in FIELD_LIMITS]
    return answers, fields


@pytest.fixture(scope="module")
def outcomes():
    return capped(try_all)


@pytest.mark.parametrize("row", range(len(LIMITS)), ids=[each[0].__name__ for each in LIMITS])
def test_a_packet_at_a_limit_is_taken_and_one_past_it_is_told_why_not(outcomes, row):
    *_, reason, words = LIMITS[row]
    (at, _), *past = outcomes[0][row]
    assert at < 0x80
    assert [(code, words in said) for code, said in past] == [(reason, True)] * 2


def test_a_field_past_a_limit_is_left_out_and_its_message_is_published(outcomes):
    assert outcomes[1] == [[True, False, False]] * len(FIELD_LIMITS)


def test_a_client_identifier(dial):
    devices = [dial().connect("é" * length) for length in (256, 257, 32_000)]
    assert [device.code for device in devices] == [0, 0x85, 0x85]
    assert "at most 256 characters, not 32,000" in devices[-1].told.ReasonString


@pytest.mark.parametrize(("size", "most"), [(1, 1024), (300_000, 4)])
def test_unanswered_messages(dial, size, most):
    reader, sender = dial().connect(), dial().connect()
    reader.subscribe({(topic := f"unanswered/{size}"): 1})
    sender.socket.sendall(sender.publishing(topic, bytes(size), 1) * (most + 1))
    assert [sender.read()[0] for _ in range(most + 1)] == [0x40] * (most + 1)
    got = [reader.get() for _ in range(most)]
    reader.ping()
    reader.answer(0x40, got[0].packet_id)
    assert reader.get().payload == bytes(size)
