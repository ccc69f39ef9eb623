"""Quenching and the list of advertisements, as users see them."""

import contextlib
import itertools
import random
import subprocess
import sys
from datetime import timedelta
from pathlib import Path

import pytest
import trio

import contrada
import contrada.testing
from contrada.covering.advertisement import Advertisement
from contrada.covering.tables.clipping import clip
from tests.processes import wait_until

USERS = {
    "ops": {"token": "ops", "admin": True},
    "eu": {"token": "eu", "publish": "region = 'eu'", "subscribe": "region = 'eu'"},
}


def is_quenched(client, event, **options):
    """Wait for this: a stalled machine lets a lease lapse, and then everything is wanted."""
    before = client.events_quenched
    client.publish(event, **options)
    return client.events_quenched > before


def test_only_wanted_events_leave_but_state_and_transactions_always_do(brokers):
    with (
        contrada.connect_sync(brokers.url("a")) as client,
        contrada.connect_sync(brokers.url("c")) as reader,
        client.advertise("n >= 0", quench=True) as ad,
    ):
        wait_until(lambda: is_quenched(client, {"n": 1}, ttl=60, priority="high"))
        assert not is_quenched(client, {"n": 1}, retain_key="kept")
        with client.transaction() as transaction:
            transaction.publish({"n": 2})
        for call in (client.publish, ad.wanted):
            with pytest.raises(contrada.EventError, match="outside what this client advertised"):
                call({"n": -1})
        with reader.subscribe("n > 5") as events:
            ad.wait_until_wanted(timeout=30)
            client.publish({"n": 6})
            assert events.get(timeout=30)["n"] == 6
            wait_until(lambda: not ad.wanted({"n": 5}))
        wait_until(lambda: not ad.wanted({"n": 6}))
        with reader.subscribe("n = 2", since=timedelta(minutes=5)) as replay:
            assert replay.get(timeout=30).transaction
    with pytest.raises(contrada.ClosedError, match="advertisement is closed"):
        ad.wanted({"n": 1})


async def test_any_advertisement_can_wait_until_it_is_wanted(brokers):
    async with (
        contrada.connect(brokers.url("a")) as client,
        contrada.connect(brokers.url("c")) as reader,
        client.advertise("kind = 'x'") as ad,
        reader.subscribe("kind = 'y'"),
    ):
        with trio.fail_after(60):
            while ad.wanted({"kind": "x"}):
                await trio.sleep(0.01)
            with contextlib.suppress(TimeoutError):
                while True:
                    await ad.wait_until_wanted(timeout=0.02)
            async with trio.open_nursery() as nursery:
                nursery.start_soon(ad.wait_until_wanted)
                await reader.subscribe("kind = 'x'")
        assert ad.wanted({"kind": "x"})


def test_a_restricted_user_learns_only_of_its_own_events():
    with (
        contrada.testing.cluster("a", "b", users=USERS) as brokers,
        contrada.connect_sync(brokers.url("a"), token="eu") as client,
        contrada.connect_sync(brokers.url("b"), token="ops") as ops,
        ops.subscribe("region IN ('eu', 'secret') AND n > 5 OR region = 'us' AND code = 'secret'"),
        client.advertise(quench=True) as ad,
        ops.advertise("region = 'us'"),
        ops.advertise("region = 'eu' AND n > 0"),
        ops.advertise("region IN ('eu', 'secret') AND n = 1 OR region = 'us' AND code = 'secret'"),
    ):
        wait_until(lambda: not ad.wanted({"region": "eu", "n": 5}))
        assert ad.wanted({"region": "eu", "n": 6})
        [watch] = client._bridge.driver.session.interest._watches.values()
        assert "secret" not in str(watch.filters)
        with pytest.raises(contrada.Error, match="may publish only"):
            client.publish({"region": "us"})
        listed = [(each.origin, str(each.filter)) for each in client.advertisements().get(30)]
        assert listed == [
            ("test/a", "region = 'eu'"),
            ("test/b", "region = 'eu' AND n = 1"),
            ("test/b", "region = 'eu' AND n > 0"),
        ]


def test_clipping_loses_no_event_of_the_advertisement():
    terms = ["a > 1", "a IN (0, 2)", "NOT (a <= 1)", "a IS NULL", "b LIKE 'x%'", "b LIKE '%y'"]
    terms += ["b MATCHES 'x/+'", "b <> 'xy'", "a + 1 = 3", "c.d = 1", "c IS NOT NULL"]
    values = [None, 0, 2, "x", True], [None, "xy", "x/y", 3], [None, {"d": 1}, 1]
    events = [dict(zip("abc", each, strict=True)) for each in itertools.product(*values)]
    chance = random.Random(1)

    def some_filter():
        alternatives = (" AND ".join(chance.sample(terms, 2)) for _ in range(chance.randint(1, 3)))
        return contrada.Filter(" OR ".join(alternatives))

    for _ in range(300):
        filter, advertisement = some_filter(), Advertisement(some_filter())
        clipped = list(map(contrada.Filter, clip(filter, advertisement)))
        for event in events:
            if filter.matches(event) and advertisement.admits(event):
                assert any(each.matches(event) for each in clipped), (filter, advertisement, event)


async def test_advertisements_are_listed_as_they_change(brokers):
    async with (
        contrada.connect(brokers.url("a")) as watcher,
        contrada.connect(brokers.url("c")) as client,
        client.advertise("n > 0"),
    ):
        wide = contrada.Offered(contrada.Filter("n > 0"), None, "test/c")
        narrow = contrada.Offered(contrada.Filter("n > 5"), frozenset("n"), "test/c")
        lists = watcher.advertisements()
        with trio.fail_after(60):
            async for offered in lists:
                if offered == [wide]:
                    break
        async with client.advertise("n > 5", attributes=["n"]):
            assert await lists.get(timeout=30) == [wide, narrow]
        assert await lists.get(timeout=30) == [wide]
        with pytest.raises(TimeoutError):
            await lists.get(timeout=0.01)


def test_permissions_advertisements_and_quenching_take_functions():
    users = {
        "van": {"token": "van", "publish": "IN_NETWORK(ip, '10.0.0.0/8')"},
        "desk": {"token": "desk", "subscribe": "'secret' NOT IN tags"},
    }
    report = {"ip": "10.0.0.1", "lat": 43.32, "lon": 11.33, "tags": []}
    with (
        contrada.testing.cluster("a", "b", users=users) as brokers,
        contrada.connect_sync(brokers.url("a"), token="van") as van,
        contrada.connect_sync(brokers.url("b"), token="desk") as desk,
        van.advertise("ABS(lat) <= 90", quench=True),
        desk.subscribe("DISTANCE(lat, lon, 43.32, 11.33) < 500") as near,
    ):
        with pytest.raises(contrada.Error, match="IN_NETWORK"):
            van.publish(report | {"ip": "11.0.0.1"})
        wait_until(lambda: is_quenched(van, report | {"lat": 43.33}))
        wait_until(lambda: is_quenched(van, report | {"tags": ["secret"]}))
        van.publish(report)
        assert near.get(timeout=30).to_dict() == report


def run_example(name):
    path = Path(__file__).parents[2] / "examples" / name
    return subprocess.check_output([sys.executable, path], text=True, timeout=120).splitlines()


def test_the_chat_example():
    assert run_example("chat.py") == [
        "owl hears jay's bot: buy seeds",
        "fox hears jay's bot: buy seeds",
        "fox hears jay's bot: buy more seeds",
        "owl hears fox in private: is it always like this?",
        "owl hears fox: good night",
        "jay's bot hears fox: good night",
    ]


def test_the_sensor_example():
    alarm, saving, *story = run_example("sensor.py")
    assert [alarm, *story] == ["alarm at 98", "offline, with 3 readings on disk", "the level is 60"]
    # All 98, unless the machine stalls for longer than a lease.
    assert int(saving.removesuffix(" samples never left the sensor")) <= 98
