"""Each limit of the client: at it all is well, and past it the error names it."""

import functools
from dataclasses import make_dataclass

import pytest

import contrada
import contrada.testing
from tests.capped import capped

MIB = 1024 * 1024


def nest(client, depth):
    client.publish({"deep": functools.reduce(lambda inner, _: [inner], range(depth), 1)})


def transact(client, events, payload=None):
    with client.transaction() as group:
        for n in range(events):
            group.publish({"n": n}, payload)


def quench(client, count):
    for n in range(len(client._driver.session.interest._watches), count):
        client.advertise(f"n = {n}", quench=True)


def connect(client, **options):
    with contrada.connect_sync(client.url, **options):
        pass


def name_a_class(client, length):
    client.publish(make_dataclass("Long", [], namespace={"__event_name__": "x" * length})())


def pattern(shape):
    return lambda client, parts: client.subscribe(shape(*["n = 1"] * parts, within=1))


def names(count):
    return [f"{n:x}" for n in range(count)]


# What tries a size, the most that works, a size far beyond, and what the refusal says.
LIMITS = {
    "name": (lambda c, n: connect(c, name="x" * n), 256, 10**7, "1 to 256"),
    "token": (lambda c, n: connect(c, token="x" * n), 1024, 10**7, "at most 1,024"),
    "durable name": (lambda c, n: c.subscribe(durable="x" * n), 256, 10**7, "1 to 256"),
    "class name": (name_a_class, 256, 10**7, "1 to 256"),
    "retain_key": (lambda c, n: c.publish({}, retain_key="x" * n), 1024, 10**7, "1 to 1,024"),
    "nesting": (nest, 32, 100_000, "32"),
    "integer bits": (lambda c, n: c.publish({"n": 2**n - 1}), 64, 10**6, "64 bits"),
    # A batch's heads and the payload's take the rest.
    "event": (lambda c, n: c.publish({}, bytes(n)), 8 * MIB - 24, 64 * MIB, "limit of 8,388,608"),
    "ttl": (lambda c, n: c.publish({}, ttl=n), 100 * 365 * 86400, 10**400, "100 years"),
    "transaction events": (transact, 4096, 10**9, "at most 4,096 events"),
    "transaction MiB": (lambda c, n: transact(c, n, bytes(MIB)), 7, 10**6, "a transaction"),
    "attributes": (
        lambda c, n: c.advertise(attributes=["x" * (n - 1)]),
        250_000,
        10**7,
        "limit is 250,000",
    ),
    "latest_by": (lambda c, n: c.subscribe(latest_by=names(n)), 16, 10_000, "at most 16"),
    "sequence": (pattern(contrada.sequence), 32, 10**6, "2 to 32 parts"),
    "all_of": (pattern(contrada.all_of), 6, 10**6, "2 to 6 parts"),
    "quenched": (quench, 256, 10**9, "at most 256"),
    "prefetch": (lambda c, n: c.consume("jobs", prefetch=n), 1000, 10**400, "1 to 1,000"),
    "explained": (lambda c, n: c.explain({"b": bytes(n)}), MIB - 12, 10**7, "at most 1,048,576"),
}


def refusals(url, folder):
    """For each limit, the message for each size, or None. It runs under the caps."""
    found = {}
    for name, (attempt, most, far, _) in LIMITS.items():
        state = folder / "state" if name == "durable name" else None
        with contrada.connect_sync(url, state_file=state) as client:
            client.url, connection, found[name] = url, client._driver.sock, []
            for size in (most, most + 1, far):
                try:
                    attempt(client, size)
                    found[name].append(None)
                except contrada.InputError as error:
                    found[name].append(str(error))
            client.flush()
            assert client._driver.sock is connection, name
    return found


def test_each_limit(tmp_path):
    with contrada.testing.cluster(queues={"jobs": {"filter": "job = 1"}}) as brokers:
        found = capped(refusals, brokers.url(), tmp_path, memory_mib=1024, cpu_seconds=60)
    for name, (at, *past) in found.items():
        assert at is None, name
        assert all(message and LIMITS[name][3] in message for message in past), (name, past)
        assert max(map(len, past)) < 300, name


def test_the_buffer_holds_64_mib_of_each_priority():
    with contrada.testing.cluster() as brokers:
        brokers.stop("local")
        options = {"wait": False, "when_full": "raise", "close_timeout": 0}

        def fill():
            with contrada.connect_sync(brokers.url(), **options) as client:
                for _ in range(16):
                    client.publish({}, payload)
                with pytest.raises(contrada.BufferFullError, match="16 events"):
                    client.publish({})
                client.publish({}, priority="high")

        payload = bytes(4 * MIB)
        with pytest.raises(contrada.TimedOutError, match="the last 17 events"):
            fill()


def test_only_so_many_events_may_follow_one_that_is_not_acknowledged(brokers, tmp_path):
    most = 100_000
    with (
        contrada.connect_sync(brokers.url(), state_file=tmp_path / "state") as client,
        client.subscribe("n >= 0", durable="d", ack="manual") as events,
    ):
        held = []

        def hold_more(count):
            with contrada.connect_sync(brokers.url()) as publisher:
                for n in range(count):
                    publisher.publish({"n": n})
            held.extend(events.get(30) for _ in range(count))

        hold_more(most + 2)
        with pytest.raises(contrada.InputError, match="over 100,000 events follow"):
            hold_more(1)
        for event in reversed(held):
            event.ack()
        assert events.get(30)["n"] >= 0
