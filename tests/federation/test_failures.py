"""Outages and crashes lose nothing and repeat nothing, or else say so."""

import itertools
import shutil
import socket
import threading
import time
from contextlib import closing, contextmanager
from functools import partial

import pytest

import contrada
from contrada.client.driving.state_file import StateFile
from contrada.operations.ports import free_ports
from contrada.protocol import frames, wire
from contrada.protocol.address import Address
from contrada.protocol.batch import Batch, Contents
from tests.federation.hasty import hasten
from tests.federation.world import OPEN, World, ask_over, read, site_at
from tests.http.streams import stream
from tests.processes import PATIENCE_SECONDS, wait_until
from tests.recovery.proxy import Proxy


@contextmanager
def load_from(client):
    """Publishes 0, 1, 2 and so on, with others between, and at the end -1."""
    done = threading.Event()

    def publish():
        for n in itertools.count():
            client.publish({"n": n})
            client.publish({"unwanted": n})
            if n % 20 == 0:
                time.sleep(0.01)
            if done.is_set():
                client.publish({"n": -1, "count": n + 1})
                return

    (thread := threading.Thread(target=publish)).start()
    try:
        yield
    finally:
        done.set()
        thread.join()


def test_an_outage_and_a_crash_of_either_border_lose_and_repeat_nothing(tmp_path):
    with closing(Proxy()) as proxy:
        peers = {"shop": {"depot": {"export": "TRUE"}}, "depot": {"shop": {"import": "TRUE"}}}
        peers["depot"]["shop"]["address"] = proxy.url
        with World(tmp_path, peers, brokers={"shop": {"till": {}}}, linger=1) as world:
            proxy.target = world.urls["shop", "hub"]
            world.start()
            world.wait_until_connected()
            with world.connect("shop", "till") as till, world.connect("depot") as depot:
                numbers = depot.subscribe("n IS NOT NULL")
                with load_from(till):
                    seen = read(numbers, 300)
                    proxy.reset()
                    wait_until(lambda: proxy.resets)
                    for border in ("shop", "depot"):
                        before = world.status("depot")["shop"]["events_imported"]
                        wait_until(
                            lambda n=before: world.status("depot")["shop"]["events_imported"] > n
                        )
                        world.kill(border)
                        world.start((border, "hub"))
                while (last := numbers.get(timeout=PATIENCE_SECONDS))["n"] >= 0:
                    seen.append(last["n"])
                assert seen == list(range(last["count"]))
                assert numbers.gaps == []
                # A subscriber could have dropped repeats, but the log has none.
                assert depot.status()["brokers"]["hub"]["log"]["events"] == len(seen) + 1


def test_a_mirrored_border_that_loses_its_disk_loses_and_repeats_nothing(tmp_path):
    peers = {"shop": {"depot": {"export": "TRUE"}}, "depot": {"shop": {"import": "TRUE"}}}
    brokers = {"depot": {"hub": {"mirrors": ["yard"]}, "yard": {}}}
    with World(tmp_path, peers, brokers=brokers, linger=1, tls=False) as world:
        world.start()
        world.wait_until_connected()
        with world.connect("shop") as shop, world.connect("depot", "yard") as depot:
            numbers = depot.subscribe("n IS NOT NULL")
            for n in range(20):
                if n == 10:
                    seen = read(numbers, 10)
                    world.kill("depot")
                    shutil.rmtree(tmp_path / "depot/hub")
                shop.publish({"n": n})
                shop.flush()
            world.start(("depot", "hub"))
            assert (seen + read(numbers, 10), numbers.gaps) == ([*range(20)], [])
            assert depot.status()["brokers"]["hub"]["log"]["events"] == 20


@pytest.fixture(scope="module")
def running(tmp_path_factory):
    brokers = {"depot": {"yard": {"http": f"127.0.0.1:{free_ports(1)[0]}"}}}
    folder, peers = tmp_path_factory.mktemp("pair"), {"shop": {}, "depot": {}}
    with World(folder, peers, tls=False, brokers=brokers, linger=0.5) as world:
        world.start()
        yield world


@pytest.fixture
def importing(running):
    """Filters outlast their tests, so each test imports by an attribute of its own."""

    def arrange(text):
        running.arrange({"shop": {"depot": OPEN}, "depot": {"shop": {"import": text}}})
        running.wait_for("depot", "shop", state="connected")
        return running

    return arrange


def publish_after_a_while(world, event):
    time.sleep(1.5 * world.linger)
    with world.connect("shop") as shop:
        shop.publish(event)


def exported(world):
    return world.status("shop")["depot"]["events_exported"]


def test_one_who_subscribes_while_the_border_is_down_is_served(importing):
    world = importing("test = 'down'")
    world.wait_for("depot", "shop", filters_sent=0)
    before = exported(world)
    world.kill("depot")
    with world.connect("depot", "yard") as yard, yard.subscribe("test = 'down' AND n > 0") as late:
        with world.connect("shop") as shop:
            shop.publish({"test": "down", "n": 0})
            shop.publish({"test": "down", "n": 1})
        world.start(("depot", "hub"))
        assert read(late, 1) == [1]
    assert exported(world) - before == 1


def test_an_http_stream_that_is_soon_resumed_misses_nothing(importing):
    world = importing("test = 'http'")
    site = site_at(world.brokers["depot"]["yard"]["http"])
    with stream(site, filter="test = 'http'") as reader:
        pass
    publish_after_a_while(world, event := {"test": "http"})
    with stream(site, reader.last_id, filter="test = 'http'") as reader:
        assert reader.events(1) == [event]


def test_subscribers_who_are_cut_off_within_their_cluster_are_still_served(importing):
    world = importing("test = 'cut'")
    with closing(Proxy()) as proxy, socket.socket() as dead_end:
        dead_end.bind(("127.0.0.1", 0))
        proxy.target = world.urls["depot", "yard"]
        with contrada.connect_sync(proxy.url) as yard, yard.subscribe("test = 'cut'") as numbers:
            # First its own connection is lost, then its broker, and then that has forgotten it.
            proxy.target = f"127.0.0.1:{dead_end.getsockname()[1]}"
            proxy.reset()
            wait_until(lambda: not yard.connected)
            publish_after_a_while(world, {"test": "cut", "n": 1})
            world.wait_for("depot", "shop", events_imported=1)
            world.kill("depot", "yard")
            publish_after_a_while(world, {"test": "cut", "n": 2})
            world.start(("depot", "yard"))
            with world.connect("depot") as depot, depot.advertise("probe = 1") as probe:
                wait_until(lambda: not probe.wanted({"probe": 1}))
            publish_after_a_while(world, {"test": "cut", "n": 3})
            proxy.target = world.urls["depot", "yard"]
            assert read(numbers, 3) == [1, 2, 3]


def test_a_gap_at_the_peer_reaches_open_and_closed_subscriptions(importing, tmp_path):
    world = importing("test = 'gap'")
    with world.connect("depot", state_file=tmp_path / "state") as depot:
        depot.subscribe("test = 'gap'", durable="closed").close()
        numbers = depot.subscribe("test = 'gap'")
        with world.connect("shop") as shop:
            shop.publish({"test": "gap", "n": 1})
        assert read(numbers, 1) == [1]
        world.kill("shop")
        world.brokers["shop"]["hub"]["data_dir"] = "another-disk"
        world.write("shop")
        world.start(("shop", "hub"))
        with world.connect("shop") as shop:
            shop.publish({"test": "gap", "n": 2})
        assert read(numbers, 1) == [2]
        closed = depot.subscribe("test = 'gap'", durable="closed")
        assert read(closed, 2) == [1, 2]
        for each in (numbers, closed):
            assert {(gap.origin, gap.reason) for gap in each.gaps} == {("shop/hub", "restarted")}


def test_a_reload_adds_changes_and_removes_a_peer_even_without_tls(running):
    world = running
    world.arrange({"shop": {}, "depot": {"shop": OPEN}})
    wait_until(lambda: "under peers" in (world.status("depot")["shop"]["last_error"] or ""))
    before = world.status("depot")["shop"]["events_exported"]
    with world.connect("shop") as shop, world.connect("depot") as depot:
        seen = shop.subscribe()
        for wanted, other in (("n = 1", "n = 2"), ("n = 2", "n = 1")):
            world.peers["shop"] = {"depot": {"import": wanted}}
            world.reload("shop")
            wait_until(lambda text=wanted: text in str(depot.explain({"n": 0})))
            wait_until(lambda text=other: text not in str(depot.explain({"n": 0})))
            depot.publish({"n": 1})
            depot.publish({"n": 2})
            assert read(seen, 1) == [int(wanted[-1])]
        world.peers["shop"] = {}
        world.reload("shop")
        world.wait_for("depot", "shop", admitted=False, events_exported=before + 2)
        assert world.status("shop") == {}


def fail_to_delete(*_):
    raise contrada.FileError("the disk is full")


def hasten_with_a_full_disk(*seconds):
    hasten(*seconds)
    StateFile.delete_cursor = fail_to_delete


def test_a_full_disk_does_not_end_a_border_whose_peer_is_removed(tmp_path, monkeypatch):
    monkeypatch.setattr("tests.federation.world.hasten", hasten_with_a_full_disk)
    peers = {"shop": {}, "depot": {"shop": {"import": "TRUE"}}}
    with World(tmp_path, peers, tls=False) as world:
        world.start(("depot", "hub"))
        world.peers = {"shop": {}, "depot": {}}
        world.reload("depot")
        world.running["depot", "hub"].wait_for("[hub] peer shop: its cursor is still stored")
        assert world.status("depot") == {}


def hasten_without_the_limit_on_values(*seconds):
    hasten(*seconds)
    Batch.excess = None


def test_an_event_of_an_old_log_that_is_over_the_limit_on_values_is_a_gap(tmp_path, monkeypatch):
    peers = {"shop": {"depot": {"export": "TRUE"}}, "depot": {"shop": {"import": "TRUE"}}}
    with World(tmp_path, peers, tls=False) as world:
        world.start()
        world.wait_until_connected()
        with world.connect("depot", state_file=tmp_path / "state") as depot:
            depot.subscribe(durable="away").close()
            wait_until(lambda: depot.status()["brokers"]["hub"]["events_published"])
        world.kill("depot")
        world.kill("shop")
        with monkeypatch.context() as as_in_release_0_1:
            as_in_release_0_1.setattr(
                "tests.federation.world.hasten", hasten_without_the_limit_on_values
            )
            world.start(("shop", "hub"))
        batch = Batch(contents=Contents(("n",), [[0], [[[]] * 150_000], [2]], None))
        address = Address.parse(world.urls["shop", "hub"])
        with socket.create_connection(address, PATIENCE_SECONDS) as sock:
            ask = partial(ask_over, sock, wire.FrameReader(), [])
            ask(frames.Hello(2, 2, [], "old", None, ""))
            ask(frames.Advertise(1, 1, "TRUE", None), until=frames.Done)
            sock.sendall(wire.encode(frames.Publish("p", 1, 0, batch)))
            ask(frames.Checkpoint(1), until=frames.Ack)
        world.kill("shop")
        world.start()
        with world.connect("depot", state_file=tmp_path / "state") as depot:
            back = depot.subscribe(durable="away")
            assert read(back, 2) == [0, 2]
            assert back.gaps == [contrada.Gap("shop/hub", 1, 2, "oversized")]
