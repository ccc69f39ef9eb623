"""The event path's shortcuts give what the plain way would."""

import enum
import math
import random
import struct
from datetime import UTC, datetime

import cbor2
import pytest

import contrada
from contrada.client.core.sending.outbox import Outbox
from contrada.client.core.sending.rows import RowEncoder
from contrada.protocol import frames, values
from contrada.protocol.batch import Batch
from contrada.protocol.event import unpack
from contrada.protocol.instant import Instant
from contrada.protocol.priorities import NORMAL
from tests.network import Subscriber, chain

STAMP = frames.Stamp("a", 1, 0, "p", 0, 0, 0)


class Name(enum.StrEnum):
    PRICE = "price"


def random_value(rng):
    return rng.choice(
        [
            rng.randrange(-(2**64), 2**64),
            struct.unpack("d", rng.randbytes(8))[0],
            rng.choice([math.nan, math.inf, -0.0, None, True, "", "é\x7e", [1, {"a": math.nan}]]),
            bytes(rng.choices(b"\xc2\xc3\xf9\x7e\x00\x49", k=4)),
        ]
    )


def random_event(rng):
    pool = rng.choice([["a", "b", Name.PRICE, "größe"], [f"n{n}" for n in range(300)]])
    return {name: random_value(rng) for name in rng.sample(pool, rng.randrange(5))}


def plainly(event):
    converted = {str(name): values.plain(value, name) for name, value in event.items()}
    return {name: value for name, value in converted.items() if value is not None}


def like(rng, event):
    """Mostly, events are like the one before."""
    return {name: random_value(rng) if rng.random() < 0.1 else 1.5 for name in event}


@pytest.mark.parametrize("seed", range(10))
def test_events_come_out_as_they_went_in_however_they_are_batched_and_resent(seed):
    rng = random.Random(seed)
    outbox = Outbox(1, max_buffered=10_000, when_full="wait", state=None)
    published, arrived, event = [], {}, {}
    if seed % 2:
        outbox.on_welcome(frames.Welcome(2, [], "test", "a", 2.0, 2**23, 1, False), False)

    def send():
        for frame in outbox.take_frames(Instant(0, 0)):
            if isinstance(frame, frames.Publish):
                arrived.update(enumerate(unpack(STAMP, None, frame.batch, None), frame.number))
            elif rng.random() < 0.5:
                outbox.on_ack(frames.Ack(frame.position))

    for _ in range(400):
        event = like(rng, event) if rng.random() < 0.8 else random_event(rng)
        payload = rng.choice([None] * 6 + [b"", bytes(rng.randrange(30_000))])
        outbox.add(event, payload, None)
        published.append((plainly(event), payload))
        if rng.random() < 0.1:
            send()
        if rng.random() < 0.03:
            outbox.start_over()
    while outbox.held:
        outbox.start_over()
        send()
    assert sorted(arrived) == list(range(400))
    for number, (expected, payload) in enumerate(published):
        event = arrived[number]
        assert (dict(event), event.to_dict(), event.payload) == (expected, expected, payload)
        assert (len(event), "a" in event) == (len(expected), "a" in expected)


@pytest.mark.parametrize("number", [2**64, -(2**64) - 1, 10**400, 10**200_000], ids=lambda _: "")
def test_an_integer_that_would_need_a_tag_is_found_at_any_size(number):
    with pytest.raises(contrada.EventError, match="more than 64 bits"):
        RowEncoder().encode({"a": 1.5, "n": number})


@pytest.mark.parametrize("offers", [1, 10])
def test_an_event_like_the_last_is_still_checked(brokers, offers):
    with contrada.connect_sync(brokers.url(), max_buffered=10**6) as client:
        for n in range(offers):
            client.advertise(f"x = {n}")
        for n in range(2000):
            client.publish({"x": n % offers})
            for bad in [-1, 2**64, "\ud800"] if n % 100 == 99 else []:
                with pytest.raises(contrada.EventError):
                    client.publish({"x": bad})


def test_a_flat_batch_gives_the_same_dicts():
    rows = [[1, "a", True], [2.5, b"b", False]]
    batch = Batch(cbor2.dumps([["x", "y", "z"], rows, None]))
    expected = [dict(zip("xyz", row, strict=True)) for row in rows]
    assert [event.to_dict() for event in unpack(STAMP, None, batch, None)] == expected


@pytest.mark.parametrize("name", ["$contrada.x", 5, "\ud800"])
def test_a_bad_name_among_usual_ones_is_refused(name):
    with pytest.raises(contrada.EventError):
        RowEncoder().encode({"a": 1, name: 2})


def test_a_name_that_is_unlike_its_own_text_spoils_no_later_event():
    class Odd(str):
        def __hash__(self):
            return 1

    outbox = Outbox(1, max_buffered=10, when_full="wait", state=None)
    outbox.on_welcome(frames.Welcome(2, [], "test", "a", 2.0, 2**23, 1, False), False)
    outbox.add({"a": 1}, None, None)
    outbox.add({Odd("a"): 2, Odd("b"): 3}, None, None)
    with pytest.raises(contrada.EventError, match="two attributes"):
        outbox.add({Odd("c"): 4, "c": 5}, None, None)
    outbox.add({"a": 6}, None, None)
    batches = [f.batch for f in outbox.take_frames(Instant(0, 0)) if type(f) is frames.Publish]
    events = [event for batch in batches for event in unpack(STAMP, None, batch, None)]
    assert events == [{"a": 1}, {"a": 2, "b": 3}, {"a": 6}]


@pytest.mark.parametrize("size", [0, 200_000])
def test_an_advertised_event_is_converted_only_once(brokers, size):
    class Noon(datetime):
        def astimezone(self, zone):
            conversions.append(self)
            return super().astimezone(zone)

    conversions, events = [], [{"at": Noon(2024, 5, 1, 12, tzinfo=UTC), "data": bytes(size)}] * 20
    with contrada.connect_sync(brokers.url()) as client:
        client.advertise("at > '2024'")
        client.publish_many(events)
        assert len(conversions) == 20
        with pytest.raises(contrada.EventError, match="outside what this client advertised"):
            client.publish_many([*events, {"at": Noon(2023, 5, 1, 12, tzinfo=UTC)}])


def test_a_run_of_large_events_soon_lets_go_of_the_client(brokers):
    with contrada.connect_sync(brokers.url()) as client:
        client.publish({})
        assert 0 < client._driver.publish_run([{"data": bytes(60_000)}] * 500, NORMAL) < 50


def test_names_that_only_look_reserved_when_joined_are_fine():
    encoder = RowEncoder()
    encoder.encode({"a$con": 1, "trada": 2})
    assert cbor2.loads(encoder.encoded_names) == ["a$con", "trada"]


def test_clients_that_share_deliveries_each_get_their_own_rows():
    network = chain("a")
    wants = [("n < 5", range(5)), ("n < 5", range(5)), ("n <= 4", range(5)), ("n > 6", [7, 8, 9])]
    subscribers = [Subscriber(network, "a", filter) for filter, _ in wants]
    # The same rows, under another subscription number and beside other rows.
    second, _ = network.subscribe(subscribers[3].session, "n < 5")
    network.settle()
    publisher = network.client("a")
    for n in range(10):
        publisher.publish({"n": n}, None)
    network.settle()
    assert [each.received for each in subscribers] == [list(numbers) for _, numbers in wants]
    assert [event["n"] for event in network.read(subscribers[3].session, second)] == [*range(5)]
