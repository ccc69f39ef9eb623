"""Three clusters, with and without transit."""

import time

import pytest

import contrada
from tests.federation.world import OPEN, World, read
from tests.processes import PATIENCE_SECONDS, wait_until

TRANSIT = OPEN | {"transit": True}
NAMES = ("a", "b", "c")
SMALL = {"limits": {"max_event_size": "4KiB"}}
CHAIN = {
    "a": {"b": {"export": "TRUE"}},
    "b": {"a": {"import": "TRUE"}, "c": {"export": "TRUE", "transit": True}},
    "c": {"b": {"import": "TRUE"}},
}


@pytest.fixture(scope="module")
def world(tmp_path_factory):
    peers, brokers = {name: {} for name in NAMES}, {"b": {"hub": SMALL}}
    with World(tmp_path_factory.mktemp("three"), peers, brokers=brokers) as world:
        world.start()
        yield world


def arrange(world, peers):
    world.arrange(peers)
    world.wait_until_connected()
    wait_until_nothing_is_wanted(world)


def wait_until_nothing_is_wanted(world):
    for name, peers in world.peers.items():
        for peer in peers:
            world.wait_for(name, peer, filters_sent=0, filters_received=0)


def count_exports(world):
    return {
        name + peer: facts["events_exported"]
        for name in NAMES
        for peer, facts in world.status(name).items()
    }


def exports_since(world, before):
    now = count_exports(world)
    return {link: now[link] - before[link] for link in now if now[link] != before[link]}


def test_what_is_imported_is_not_exported(world):
    arrange(world, {"a": {"b": OPEN}, "b": {"a": OPEN, "c": OPEN}, "c": {"b": OPEN}})
    before = count_exports(world)
    with (
        world.connect("a") as a,
        world.connect("b") as b,
        world.connect("c") as c,
        c.subscribe() as at_c,
    ):
        assert world.status("b")["a"]["filters_sent"] == 0
        with b.subscribe("n = 1") as at_b:
            a.publish({"n": 1})
            assert read(at_b, 1) == [1]
        b.publish({"n": 2})
        assert read(at_c, 1) == [2]
    assert exports_since(world, before) == {"ab": 1, "bc": 1}


def test_in_a_triangle_each_event_arrives_once_and_interest_ends(world):
    arrange(world, {name: {peer: TRANSIT for peer in NAMES if peer != name} for name in NAMES})
    before = count_exports(world)
    with world.connect("a") as a, world.connect("b") as b, world.connect("c") as c:
        subscriptions = [client.subscribe() for client in (a, b, c)]
        # A repeat of the first round would arrive ahead of the second.
        for round in range(2):
            for client in (a, b, c):
                client.publish({"n": round})
            for each in subscriptions:
                events = [each.get(timeout=PATIENCE_SECONDS) for _ in NAMES]
                found = sorted((event.origin, event["n"]) for event in events)
                assert found == [(f"{name}/hub", round) for name in NAMES]
    wait_until_nothing_is_wanted(world)
    assert exports_since(world, before) == dict.fromkeys(before, 2)


def test_round_a_ring_each_hop_applies_its_filters_and_interest_ends(world):
    def exporting(text):
        return {"export": text, "transit": True}

    arrange(
        world,
        {
            "a": {"b": exporting("n <> 1"), "c": {"import": "TRUE"}},
            "b": {"c": exporting("n <> 3"), "a": {"import": "n <> 2"}},
            "c": {"a": exporting("TRUE"), "b": {"import": "n <> 4"}},
        },
    )
    before = count_exports(world)
    with (
        world.connect("a") as a,
        world.connect("c") as c,
        c.subscribe("n > 0") as at_c,
        a.subscribe("n > 0") as at_a,
    ):
        world.wait_for("a", "b", filters_received=1)
        for n in range(1, 6):
            a.publish({"n": n})
        here = [at_a.get(timeout=PATIENCE_SECONDS) for _ in range(5)][-1]
        there = at_c.get(timeout=PATIENCE_SECONDS)
        assert (there["n"], there.id, there.origin) == (5, here.id, "a/hub")
        c.publish({"n": 6})
        assert read(at_a, 1) == [6]
    wait_until_nothing_is_wanted(world)
    assert exports_since(world, before) == {"ab": 1, "bc": 1, "ca": 1}


def test_a_gap_is_relayed_in_transit(world):
    arrange(world, CHAIN)
    with world.connect("a") as a, world.connect("c") as c, c.subscribe("n > 0") as at_c:
        world.wait_for("a", "b", filters_received=1)
        a.publish({"n": 1}, bytes(8000))
        a.publish({"n": 2})
        assert read(at_c, 1) == [2]
        [gap] = wait_until(lambda: at_c.gaps)
    assert (gap.origin, gap.reason, gap.end - gap.start) == ("a/hub", "oversized", 1)
    wait_until_nothing_is_wanted(world)


def test_interest_is_kept_up_in_transit_while_its_cluster_is_away(world):
    arrange(world, CHAIN)
    with world.connect("a") as a, world.connect("c") as c, c.subscribe("n > 100") as at_c:
        world.wait_for("a", "b", filters_received=1)
        world.kill("c")
        world.wait_for("b", "c", admitted=False)
        time.sleep(10 * world.linger)
        a.publish({"n": 101})
        a.flush()
        world.start(("c", "hub"))
        assert read(at_c, 1) == [101]


def test_a_cluster_that_was_away_until_its_interest_lapsed_gets_a_gap(world, monkeypatch):
    monkeypatch.setitem(world.brokers["b"], "hub", {"limits": {"forget_after": "1s"}})
    arrange(world, CHAIN)
    with world.connect("c") as c, c.subscribe("n > 200") as at_c:
        world.wait_for("a", "b", filters_received=1)
        world.kill("c")
        world.wait_for("a", "b", filters_received=0)
        world.start(("c", "hub"))
        assert wait_until(lambda: at_c.gaps) == [contrada.Gap("a/*", 0, None, "lapsed")]
