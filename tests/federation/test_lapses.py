"""Whoever misses a peer's events because they were not asked for, or quenched, gets a gap."""

import signal
import socket
import time
from contextlib import closing
from datetime import timedelta

import pytest

import contrada
from contrada.operations.ports import free_ports
from tests.federation.world import World, read, site_at
from tests.http.streams import stream
from tests.processes import wait_until
from tests.recovery.proxy import Proxy

LAPSED = [contrada.Gap("shop/*", 0, None, "lapsed")]
MONTH = 30 * 86_400
PEERS = {"shop": {"depot": {"export": "TRUE"}}, "depot": {"shop": {"import": "here IS NULL"}}}


@pytest.fixture
def world(tmp_path):
    brokers = {"depot": {"hub": {"http": f"127.0.0.1:{free_ports(1)[0]}"}}}
    with World(tmp_path, dict(PEERS), tls=False, brokers=brokers, absence=0.3) as world:
        world.start()
        world.wait_until_connected()
        world.wait_for("shop", "depot", filters_received=0)
        yield world


def publish(world, *numbers):
    with world.connect("shop") as shop:
        for n in numbers:
            shop.publish({"n": n})


def forget_after(world, text):
    world.settings["depot"] = {"limits": {"forget_after": text}}
    world.reload("depot")


def restart_depot(world):
    world.kill("depot")
    world.start(("depot", "hub"))
    world.wait_until_connected()


def test_raising_forget_after_or_setting_clocks_back_hides_no_gap(world, tmp_path, monkeypatch):
    forget_after(world, "0.5s")
    with world.connect("depot", state_file=tmp_path / "state") as depot:
        depot.subscribe("n > 0", durable="away").close()
        depot.subscribe("here = 1", durable="local").close()
    world.wait_for("shop", "depot", filters_received=0)
    publish(world, 1)
    forget_after(world, "7d")
    world.step_clock("depot", -MONTH)
    restart_depot(world)
    monkeypatch.setattr(time, "time", lambda real=time.time: real() - MONTH)
    with world.connect("depot", state_file=tmp_path / "state") as depot:
        other, local = depot.subscribe("n > 0"), depot.subscribe("here = 1", durable="local")
        with depot.subscribe("n > 0", durable="away") as back:
            assert wait_until(lambda: back.gaps) == LAPSED
            publish(world, 2)
            assert read(back, 1) == read(other, 1) == [2]
        with depot.subscribe("n > 0", durable="away") as again:
            publish(world, 3)
            assert read(again, 1) == [3]
        assert again.gaps == other.gaps == local.gaps == []


def test_setting_clocks_forward_makes_no_filter_lapse(world, tmp_path, monkeypatch):
    with world.connect("depot", state_file=tmp_path / "state") as depot:
        depot.subscribe("n > 0", durable="away").close()
        # Another that comes and goes shows when the closed one would have been withdrawn.
        with depot.subscribe("n = 0"):
            world.wait_for("shop", "depot", filters_received=2)
            world.step_clock("depot", MONTH)
        world.wait_for("shop", "depot", filters_received=1)
    publish(world, 1)
    monkeypatch.setattr(time, "time", lambda real=time.time: real() + MONTH)
    with (
        world.connect("depot", state_file=tmp_path / "state") as depot,
        depot.subscribe("n > 0", durable="away") as back,
    ):
        assert (read(back, 1), back.gaps) == ([1], [])
    world.step_clock("depot", MONTH + 86_400)
    forget_after(world, "1h")
    restart_depot(world)
    with (
        world.connect("depot", state_file=tmp_path / "state") as depot,
        depot.subscribe("n > 0", durable="away") as back,
    ):
        publish(world, 2)
        assert (read(back, 1), back.gaps) == ([2], [])


def test_setting_clocks_back_hides_no_gap_from_a_client_or_an_http_stream(world, monkeypatch):
    site = site_at(world.brokers["depot"]["hub"]["http"])
    with closing(Proxy()) as proxy, socket.socket() as dead_end:
        dead_end.bind(("127.0.0.1", 0))
        proxy.target = world.urls["depot", "hub"]
        with contrada.connect_sync(proxy.url) as depot, depot.subscribe("n > 0") as far:
            with stream(site, filter="n > 0") as reader:
                proxy.target = f"127.0.0.1:{dead_end.getsockname()[1]}"
                proxy.reset()
            world.step_clock("depot", -MONTH)
            monkeypatch.setattr(time, "time", lambda real=time.time: real() - MONTH)
            world.wait_for("shop", "depot", filters_received=0)
            proxy.target = world.urls["depot", "hub"]
            assert wait_until(lambda: far.gaps) == LAPSED
    with stream(site, reader.last_id, filter="n > 0") as reader:
        kind, gap = reader.message()
    assert (kind, gap["origin"], gap["reason"]) == ("gap", "shop/*", "lapsed")


def test_of_those_from_before_the_first_peer_only_a_closed_one_gets_a_gap(world, tmp_path):
    world.arrange({"shop": PEERS["shop"], "depot": {}})
    with world.connect("depot", state_file=tmp_path / "state") as depot:
        depot.subscribe("n < 0", durable="closed").close()
        stayed = depot.subscribe("n > 0", durable="open")
        world.peers = PEERS
        world.reload("depot")
        world.wait_until_connected()
        closed = depot.subscribe("n < 0", durable="closed")
        assert wait_until(lambda: closed.gaps) == LAPSED
        publish(world, 1)
        assert (read(stayed, 1), stayed.gaps) == ([1], [])


def test_a_replay_gets_a_gap_for_what_never_crossed(world):
    publish(world, 1)
    with world.connect("depot") as depot:
        local = depot.subscribe("here = 1", since=timedelta(hours=1))
        far = depot.subscribe("n > 0", since=timedelta(hours=1))
        assert wait_until(lambda: [gap for gap in far.gaps if "shop" in gap.origin]) == LAPSED
        assert [gap for gap in local.gaps if "shop" in gap.origin] == []


@pytest.mark.parametrize("current", [False, True])
def test_one_whose_filter_reaches_the_peer_late_gets_a_gap(world, current):
    shop = world.running["shop", "hub"].process
    with world.connect("depot") as depot, depot.subscribe("n > 0") as early:
        shop.send_signal(signal.SIGSTOP)
        try:
            late = depot.subscribe("n < 0", current=current)
            # Its wait is no lapse in itself, as the peer might have answered just in time.
            depot.publish({"n": -1})
            assert (read(late, 1), late.gaps) == ([-1], [])
        finally:
            shop.send_signal(signal.SIGCONT)
        assert wait_until(lambda: late.gaps) == LAPSED
        publish(world, 1)
        assert (read(early, 1), early.gaps) == ([1], [])


def quench_one(shop, advertisement, n):
    wait_until(lambda: not advertisement.wanted({"n": n}))
    before = shop.events_quenched
    shop.publish({"n": n})
    assert shop.events_quenched == before + 1


def test_what_a_peers_publisher_quenched_is_a_gap_only_for_those_it_was_owed(tmp_path):
    with closing(Proxy()) as proxy, socket.socket() as dead_end:
        dead_end.bind(("127.0.0.1", 0))
        peers = PEERS | {"depot": {"shop": {"import": "TRUE", "address": proxy.url}}}
        with World(tmp_path, peers, tls=False) as world:
            proxy.target = world.urls["shop", "hub"]
            world.start()
            world.wait_until_connected()
            with world.connect("shop") as shop, world.connect("depot") as depot:
                advertisement, readers = shop.advertise("n > 0", quench=True), []
                for n in (1, 2):
                    quench_one(shop, advertisement, n)
                    readers.append(depot.subscribe(f"n = {n}"))
                    shop.publish({"n": n})
                    assert read(readers[-1], 1) == [n]
                assert [reader.gaps for reader in readers] == [[], []]
                proxy.target = f"127.0.0.1:{dead_end.getsockname()[1]}"
                proxy.reset()
                quench_one(shop, advertisement, 1)
                proxy.target = world.urls["shop", "hub"]
                [gap] = wait_until(lambda: readers[0].gaps)
                assert (gap.origin, gap.reason) == ("shop/hub", "quenched")
