"""Each limit on frames and events: at it, just past it and far past it, under caps."""

import math
import random
import re
import socket
from contextlib import closing
from datetime import timedelta
from functools import reduce
from unittest import mock

import cbor2
import pytest

import contrada
import contrada.testing
from contrada.client.core.session import Session
from contrada.client.core.state import Outgoing
from contrada.client.driving.state_file import StateFile
from contrada.covering.advertisement import ANYTHING
from contrada.protocol import cbor
from contrada.protocol.address import Address
from contrada.protocol.batch import Batch
from contrada.protocol.expiry import later
from contrada.protocol.frames import Advertise
from contrada.protocol.limits import MIB
from contrada.protocol.priorities import NORMAL
from tests.capped import capped
from tests.network import chain
from tests.processes import PATIENCE_SECONDS

HELLO = ["Hello", 2, 2, [], "raw"]
ADVERTISE = ["Advertise", 0, 0, "TRUE", None]
EVENT_SIZE = 2 * MIB
LIMITS = {"max_event_size": EVENT_SIZE, "max_subscriptions": 50, "max_advertisements": 50}


def framed(frame):
    body = frame if isinstance(frame, bytes) else cbor2.dumps(frame)
    return len(body).to_bytes(4) + body


def padded(size, make):
    """What `make` encodes from as many bytes as bring it to this size."""
    guess = max(0, size - 100)
    return make(bytes(guess + size - len(make(bytes(guess)))))


def frame_of(size, frame):
    return padded(size, lambda padding: cbor2.dumps([*frame, padding]))


def batch_of(size):
    return padded(size, lambda payload: cbor2.dumps([["n"], [[1]], [payload]]))


def publish(batch, publisher="p", number=0):
    body = batch if isinstance(batch, bytes) else cbor2.dumps([*batch, None])
    return [HELLO, ADVERTISE, ["Publish", publisher, 0, number, body]]


def nested_batch(depth):
    return b"\x83\x81\x61n\x81\x81" + b"\x81" * depth + b"\x01\xf6"


def list_of(count, item):
    return b"\x9a" + count.to_bytes(4) + item * count


def batch_with(value):
    return b"\x83\x81\x61n\x81\x81" + value + b"\xf6"


def subscribe(*options):
    return [HELLO, ["Subscribe", 0, 0, ["n = 1"], True, *options]]


def names(count):
    return [f"n{number}" for number in range(count)]


# The limit, the frames that try it with a number, what is far past it, and the reason then given.
RAW = {
    "handshake": (16384, lambda n: [frame_of(n, [*HELLO, None, "", 0])], MIB, "limit of 16,384"),
    "frame": (8 * MIB, lambda n: [HELLO, frame_of(n, ["Heartbeat", 0])], 20 * MIB, "of 8,388,608"),
    "event": (EVENT_SIZE, lambda n: publish(batch_of(n)), 7 * MIB, "limit of 2,097,152"),
    "rows": (4096, lambda n: publish([[], [[]] * n]), 100_000, "1 to 4,096 rows, not"),
    "nesting": (32, lambda n: publish(nested_batch(n)), 100_000, "nested more than 32 deep"),
    "lists": (
        (100_000, 110_000),
        lambda n: publish(batch_with(list_of(n, b"\x80"))),
        EVENT_SIZE - 100,
        "limit of (100,000 lists and maps|1,000,000 values)",
    ),
    "values": (
        (1_000_000, 1_010_000),
        lambda n: publish(batch_with(list_of(n, b"\x00"))),
        EVENT_SIZE - 100,
        "limit of 1,000,000 values",
    ),
    "lists in a frame": (
        99_998,
        lambda n: [HELLO, b"\x83\x69Heartbeat\x00" + list_of(n, b"\xa0")],
        999_000,
        "frame is over the limit of 100,000 lists and maps",
    ),
    "lists explained": (
        (100_000, 110_000),
        lambda n: [HELLO, ["Survey", 0, "explain", 1, batch_with(list_of(n, b"\x80"))]],
        999_000,
        "limit of 100,000 lists and maps",
    ),
    "key": (
        1024,
        lambda n: publish([["$contrada_key"], [["k" * n]]]),
        MIB,
        "key of .* limit of 1,024",
    ),
    "publisher": (64, lambda n: publish([[], [[]]], "p" * n), MIB, "publisher: .* limit of 64"),
    "number": (2**62 - 1, lambda n: publish([[], [[]]], "q", n), 2**64 - 1, "Publish.number: "),
    "integer": (2**63 - 1, lambda n: [HELLO, ["Unwatch", n]], 2**64 - 1, "not between 0 and"),
    "priority": (2, lambda n: [HELLO, ["Checkpoint", 1, n]], 2**60, "priority: .* 0 and 2"),
    "name": (256, lambda n: [[*HELLO[:4], "n" * n]], 16000, "Hello.name: .* limit of 256"),
    "mailbox": (256, lambda n: subscribe(None, "m" * n), MIB, "mailbox: .* limit of 256"),
    "durable": (256, lambda n: subscribe(None, None, None, "d" * n), MIB, "durable: .* of 256"),
    "thinning": (16, lambda n: subscribe(None, None, [names(n), 0]), 100_000, "16"),
    "origins": (
        10_000,
        lambda n: subscribe([[["x", 1, 1]] * n, 0, None]),
        50_000,
        "origins is over the limit of 10,000",
    ),
    "explained": (
        MIB,
        lambda n: [HELLO, ["Survey", 0, "explain", 1, batch_of(n)]],
        7 * MIB,
        "1,048,576 bytes",
    ),
    "subscriptions": (
        50,
        lambda n: [HELLO, ["Subscribe", 0, 0, names(n)]],
        100_000,
        "limit of 50.*limits.max_subscriptions",
    ),
    "advertisements": (
        50,
        lambda n: [HELLO, *(["Advertise", each, each, "TRUE", None] for each in range(n))],
        500,
        "limit of 50.*limits.max_advertisements",
    ),
}
LAST = 2**40


def raw_refusal(url, frames):
    """The first reason that the broker gives, or None if it still answers after all of them."""
    with (
        socket.create_connection(Address.parse(url), PATIENCE_SECONDS) as sock,
        sock.makefile("rb") as file,
    ):
        answers = map(cbor2.loads, iter(lambda: file.read(int.from_bytes(file.read(4))), b""))
        sock.sendall(framed(frames[0]))
        if (answer := next(answers))[0] == "Welcome":
            for frame in [*frames[1:], ["Unsubscribe", LAST, LAST]]:
                sock.sendall(framed(frame))
                if frame is ADVERTISE:
                    assert ["Done", 0] in (answer[:2] for answer in answers)
            ends = (a for a in answers if a[0] in ("Goodbye", "Refused") or a[:2] == ["Done", LAST])
            answer = next(ends)
        return {"Goodbye": answer[1], "Refused": answer[-1], "Done": None}[answer[0]]


def nested(depth):
    return reduce(lambda inner, _: [inner], range(depth), 1)


def transact(client, count, **event):
    with client.transaction() as events:
        for _ in range(count):
            events.publish(event)


# The same for calls. An event's size counts up to 32 bytes besides its payload.
CALLS = {
    "event": (
        (EVENT_SIZE - 32, EVENT_SIZE),
        lambda client, n: client.publish({"n": 1}, bytes(n)),
        100 * MIB,
        "limit of 2,097,152.*limits.max_event_size",
    ),
    "nesting": (32, lambda client, n: client.publish({"n": nested(n)}), 100_000, "than 32 deep"),
    "lists": (99_999, lambda client, n: client.publish({"n": [[]] * n}), 8_000_000, "limit of 1"),
    "shared lists": (
        (10, 17),
        lambda client, n: client.publish(reduce(lambda x, _: {"a": x, "b": x}, range(n), {})),
        31,
        "limit of 100,000 lists and maps",
    ),
    "lists of a transaction": (
        (2, 3),
        lambda client, n: transact(client, n, n=[[]] * 49_000),
        4,
        "limit of 100,000 lists and maps",
    ),
    "integer": (2**64 - 1, lambda client, n: client.publish({"n": n}), 10**5000, "64 bits"),
    "negative": (2**64, lambda client, n: client.publish({"n": -n}), 10**5000, "64 bits"),
    "key": (1024, lambda client, n: client.publish({}, retain_key="k" * n), 100 * MIB, "1,024"),
    "transaction": (4096, transact, 10**9, "4,096 events"),
    "name": (256, lambda n: {"name": "n" * n}, 10 * MIB, "256"),
    "token": (1024, lambda n: {"token": "t" * n}, 10 * MIB, "1,024"),
    "thinning": (16, lambda client, n: client.subscribe(latest_by=names(n)), 10_000, "16"),
    "attributes": (
        249_999,
        lambda client, n: client.advertise("", attributes=["a" * n]),
        10 * MIB,
        "250,000",
    ),
    "subscriptions": (50, lambda client, n: client.subscribe_many(names(n)), 5000, "limit of 50"),
}


def call_refusal(url, call, amount):
    """A call that takes no client gives the options to connect with."""
    options = call(amount) if call.__code__.co_argcount == 1 else {}
    try:
        with contrada.connect_sync(url, **options) as client:
            if not options:
                call(client, amount)
    except contrada.Error as error:
        return str(error)
    return None


def try_all(raw):
    """Each limit's reasons for refusing. A client beside them must get its event afterwards."""
    reasons = {}
    with (
        contrada.testing.cluster("a", "b", limits=LIMITS) as brokers,
        contrada.connect_sync(brokers.url("b")) as beside,
        beside.subscribe() as everything,
    ):
        url = brokers.url("a")
        for name, (limit, attempt, far, _) in (RAW if raw else CALLS).items():
            amounts = (*(limit if isinstance(limit, tuple) else (limit, limit + 1)), far)
            reasons[name] = [
                raw_refusal(url, attempt(n)) if raw else call_refusal(url, attempt, n)
                for n in amounts
            ]
        call_refusal(url, lambda client, n: client.publish({"last": n}), 1)
        while "last" not in everything.get(timeout=PATIENCE_SECONDS):
            pass
    return reasons


@pytest.mark.parametrize("table", [RAW, CALLS], ids=["raw frames", "the client"])
def test_each_limit_holds_and_is_named(table):
    reasons = capped(try_all, table is RAW, memory_mib=2048)
    for name, (within, *past) in reasons.items():
        assert within is None, name
        assert all(re.search(table[name][-1], str(each)) for each in past), (name, past)


def test_an_event_of_exactly_the_limit_crosses_three_brokers_live_and_from_the_disk(tmp_path):
    batch = batch_of(8 * MIB)
    [payload] = cbor2.loads(batch)[2]
    with (
        contrada.testing.cluster("a", "b", "c", data_dir=tmp_path) as brokers,
        contrada.connect_sync(brokers.url("c")) as client,
    ):
        with client.subscribe("n = 1") as live:
            assert raw_refusal(brokers.url("a"), publish(batch)) is None
            assert live.get(timeout=PATIENCE_SECONDS).payload == payload
        brokers.stop("a")
        brokers.start("a")
        with client.subscribe("n = 1", since=timedelta(hours=1)) as replay:
            assert replay.get(timeout=PATIENCE_SECONDS).payload == payload


def test_an_event_that_was_logged_before_values_were_limited_is_still_delivered(tmp_path):
    with contrada.testing.cluster("a", "b", data_dir=tmp_path) as brokers:
        with mock.patch.object(Batch, "excess", None):
            frames = publish(batch_with(list_of(150_000, b"\x80")))
            assert raw_refusal(brokers.url("a"), frames) is None
        with contrada.connect_sync(brokers.url("a")) as client:
            client.publish({"n": 0})  # Once this is acknowledged, the other is on disk too.
        brokers.stop("a")
        brokers.start("a")
        with (
            contrada.connect_sync(brokers.url("b")) as client,
            client.subscribe(since=timedelta(hours=1)) as replay,
        ):
            assert replay.get(timeout=PATIENCE_SECONDS)["n"] == [[]] * 150_000


def test_such_an_event_in_a_state_file_is_dropped_with_a_word_and_blocks_nothing(brokers, tmp_path):
    names, rows = cbor2.dumps(["kept"]), [[[[]] * 150_000], [1]]
    with closing(StateFile(tmp_path / "state")) as state:
        events = [
            Outgoing(n, "p", names, cbor2.dumps(row), None, False) for n, row in enumerate(rows)
        ]
        state.add_events(NORMAL, events)
    with (
        contrada.connect_sync(brokers.url()) as reader,
        reader.subscribe("kept = 1") as kept,
        contrada.connect_sync(brokers.url(), state_file=tmp_path / "state") as client,
    ):
        assert kept.get(timeout=PATIENCE_SECONDS)
        assert client.events_dropped == 1


def test_counting_without_decoding_agrees_with_counting_what_was_encoded():
    rng = random.Random(1)
    scalars = [None, True, 1.5, math.inf, *(sign * 2**n for n in range(64) for sign in (1, -1))]
    # They hold what would be the heads of lists.
    scalars += [each * n for each in (b"\x9a", "\x80", "a") for n in (*range(26), 256, 70_000)]

    def make(depth):
        """A value, how many lie inside it, and how many lists and maps it has."""
        if not depth or rng.random() < 0.5:
            return rng.choice(scalars), 0, 0
        made = [make(depth - 1) for _ in range(rng.choice([0, 1, 3, 25]))]
        items, inside, containers = ([each[at] for each in made] for at in range(3))
        if rng.random() < 0.5:
            return items, sum(inside) + len(items), sum(containers) + 1
        named = {f"k{at}": item for at, item in enumerate(items)}
        return named, sum(inside) + 2 * len(items), sum(containers) + 1

    for value, inside, containers in (make(3) for _ in range(40)):
        data = cbor2.dumps([bytes(100_000), value], canonical=rng.random() < 0.5)
        for name, count in (("MAX_VALUES", inside + 2), ("MAX_CONTAINERS", containers + 1)):
            for limit in (count, count - 1):
                with mock.patch.object(cbor, name, limit):
                    assert bool(cbor.excess(data)) == (limit < count)


@pytest.mark.parametrize("age_seconds", [1.7e308, -1.7e308])
def test_a_cursor_of_any_age_is_served(brokers, age_seconds):
    frames = [*publish([["n"], [[1]]]), subscribe([[], age_seconds, None])[1]]
    assert raw_refusal(brokers.url(), frames) is None
    assert raw_refusal(brokers.url(), [HELLO]) is None


@pytest.mark.parametrize(("count", "is_cut_off"), [(1024, False), (1025, True), (10_000, True)])
def test_unanswered_requests(count, is_cut_off):
    network = chain("a", "b")
    session = network.client("a", "eager")
    network.wire("b", "a").paused = True
    network.wire("eager", "a").frames += [Advertise(n, n, "TRUE", None) for n in range(count)]
    network.deliver_together(network.wire("eager", "a"))
    network.settle()
    assert ("1024 requests" in str(session.lost).replace(",", "")) == is_cut_off


def test_advertisements_that_quench():
    session = Session("sensor", 1)
    for _ in range(256):
        session.advertise(ANYTHING, quench=True)
    with pytest.raises(contrada.InputError, match="at most 256"):
        session.advertise(ANYTHING, quench=True)


def test_an_age_grows_no_further_than_a_frame_can_carry():
    assert (later(5, 1.0), later(2**63 - 2, 1.0)) == (1_000_005, 2**63 - 1)
