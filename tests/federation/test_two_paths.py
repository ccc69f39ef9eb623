"""The farm's events reach the shop by way of both east and west, at two different borders."""

import itertools
import json
from contextlib import closing

import pytest

import contrada
from contrada.gateways.federation import relayed
from contrada.operations.ports import free_ports
from contrada.protocol.address import Address
from tests.federation.test_failures import load_from
from tests.federation.world import World, read, site_at
from tests.http.streams import stream
from tests.mqtt.raw import Raw
from tests.processes import PATIENCE_SECONDS, wait_until

IMPORTS = {"import": "TRUE"}
RELAYS = ("east", "west")


@pytest.fixture(scope="module")
def world(tmp_path_factory):
    peers = {
        "farm": {name: {"export": "TRUE"} for name in RELAYS},
        **{
            name: {"farm": IMPORTS, "shop": {"export": f"only IS NULL OR only = '{name}'"}}
            for name in RELAYS
        },
        "shop": {"east": IMPORTS, "west": IMPORTS | {"broker": "yard"}},
    }
    for name in RELAYS:
        peers[name]["shop"]["transit"] = True
    mqtt, http = (f"127.0.0.1:{port}" for port in free_ports(2))
    brokers = {"shop": {"yard": {"mqtt": mqtt, "http": http}}}
    with World(tmp_path_factory.mktemp("four"), peers, tls=False, brokers=brokers) as world:
        world.settings["shop"] = {"queues": {"jobs": {"broker": "yard", "filter": "job = 1"}}}
        world.write("shop")
        world.start()
        with world.connect("shop") as shop, shop.subscribe():
            for name in RELAYS:
                world.wait_for("farm", name, filters_received=1)
            wait_until(lambda: all(each["state"] == "connected" for each in borders(world)))
            yield world


def borders(world):
    with world.connect("shop") as shop:
        brokers = shop.status()["brokers"].values()
    return [facts for broker in brokers for facts in broker["peers"].values()]


def send(world, numbers, **attributes):
    """Then one more by each path alone, behind which no copy can still be on its way."""
    with world.connect("farm") as farm:
        for n in numbers:
            farm.publish({"n": n, **attributes})
        for name in RELAYS:
            farm.publish({"n": -1, "only": name, **attributes})


def until_the_end(numbers):
    got = []
    while got.count(-1) < len(RELAYS):
        got.append(next(numbers))
    return [n for n in got if n != -1]


def numbers_of(reader):
    return (read(reader, 1)[0] for _ in itertools.count())


def test_every_kind_of_reader_gets_each_event_once(world):
    yard = world.brokers["shop"]["yard"]
    with (
        world.connect("shop") as shop,
        shop.subscribe("job = 1") as plain,
        shop.consume("jobs", prefetch=100) as jobs,
        stream(site_at(yard["http"]), filter="job = 1") as browser,
        closing(Raw(Address.parse(yard["mqtt"]).port)) as device,
    ):
        device.connect().subscribe({"barn": 1})
        send(world, range(20), job=1, topic="barn")
        for numbers in (
            numbers_of(plain),
            numbers_of(jobs),
            (browser.events(1)[0]["n"] for _ in itertools.count()),
            (json.loads(device.get().payload)["n"] for _ in itertools.count()),
        ):
            assert until_the_end(numbers) == list(range(20))
        assert plain.gaps == []


def test_what_only_one_path_lets_through_arrives_as_it_was_published(world):
    with world.connect("shop") as shop, shop.subscribe("part = 1") as reader:
        with world.connect("farm") as farm, farm.transaction() as together:
            for n, only in enumerate(["east", None, "west", None, "east"]):
                together.publish({"n": n, "only": only, "part": 1}, bytes([n]))
        events = [reader.get(timeout=PATIENCE_SECONDS) for _ in range(5)]
        send(world, [], part=1)
        assert until_the_end(numbers_of(reader)) == []
    assert sorted((e["n"], e.payload) for e in events) == [(n, bytes([n])) for n in range(5)]
    assert {(e.origin, e.transaction) for e in events} == {("farm/hub", events[0].transaction)}


def test_a_path_that_fails_loses_nothing_and_repeats_nothing_after_restarts(world, tmp_path):
    def reopened():
        return world.connect("shop", "yard", state_file=tmp_path / "state")

    with reopened() as shop, shop.subscribe("late = 1", durable="d") as reader:
        world.kill("east")
        send(world, range(10), late=1)
        assert read(reader, 11) == [*range(10), -1]
    world.kill("shop")
    world.start(("shop", "hub"), ("east", "hub"))
    with reopened() as shop, shop.subscribe("late = 1", durable="d") as reader:
        assert reader.get(timeout=PATIENCE_SECONDS)["only"] == "east"
        assert reader.gaps == []


def test_a_crash_of_either_border_under_load_loses_and_repeats_nothing(world):
    urls = [world.urls["shop", name] for name in ("hub", "yard")]
    with contrada.connect_sync(urls) as shop, shop.subscribe("n IS NOT NULL") as reader:
        with world.connect("farm") as farm, load_from(farm):
            seen = []
            for border in ("hub", "yard"):
                seen += read(reader, 300)
                world.kill("shop", border)
                world.start(("shop", border))
        while (last := reader.get(timeout=PATIENCE_SECONDS))["n"] >= 0:
            seen.append(last["n"])
        assert seen == list(range(last["count"]))
        send(world, [])
        assert until_the_end(numbers_of(reader)) == []
        assert reader.gaps == []


def test_only_events_that_reached_the_log_are_remembered_and_only_the_latest(tmp_path):
    a, b, c = ((1, id) for id in (b"a", b"b", b"c"))
    with closing(relayed.Relayed(tmp_path / "file", capacity=2)) as events:
        assert events.admit([a, a, b]) == [0, None, 1]
    with closing(relayed.Relayed(tmp_path / "file", capacity=2)) as events:
        events.go_on_from([0, 1, 0])
        assert events.admit([a, c, b]) == [None, 1, 2]
        assert events.admit([b, c, a]) == [None, None, 3]
