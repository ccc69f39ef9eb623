"""Devices, queues and HTTP streams across a border, and readers who stay away for long."""

import socket
from contextlib import closing
from functools import partial

import pytest

import contrada
from contrada.operations.ports import free_ports
from contrada.protocol import frames, wire
from contrada.protocol.address import Address
from contrada.protocol.batch import Batch, Contents
from tests.federation.world import World, ask_over, read, site_at
from tests.http.streams import stream
from tests.mqtt.raw import Raw
from tests.processes import PATIENCE_SECONDS, wait_until
from tests.recovery.proxy import Proxy


@pytest.fixture(scope="module")
def running(tmp_path_factory):
    peers = {"shop": {"depot": {"export": "TRUE"}}, "depot": {"shop": {"import": "here IS NULL"}}}
    first, second, third = (f"127.0.0.1:{port}" for port in free_ports(3))
    brokers = {"shop": {"hub": {"mqtt": first}}, "depot": {"hub": {"mqtt": second, "http": third}}}
    folder = tmp_path_factory.mktemp("pair")
    with World(folder, peers, tls=False, brokers=brokers, absence=0.3) as world:
        world.start()
        world.wait_until_connected()
        yield world


@pytest.fixture
def world(running):
    wait_until_nothing_is_wanted(running)
    return running


def wait_until_nothing_is_wanted(world):
    world.wait_for("shop", "depot", filters_received=0)


def device(world, name):
    return closing(Raw(Address.parse(world.brokers[name]["hub"]["mqtt"]).port))


def count_notes(client):
    """Nothing else is published there meanwhile."""
    return client.status()["brokers"]["hub"]["events_published"]


def change_depot(world, **settings):
    world.settings["depot"] = settings
    world.reload("depot")


def test_a_subscriber_whose_filter_has_lapsed_gets_a_gap(world):
    with closing(Proxy()) as proxy, socket.socket() as dead_end:
        dead_end.bind(("127.0.0.1", 0))
        proxy.target = world.urls["depot", "hub"]
        with contrada.connect_sync(proxy.url) as depot:
            only_local, far = depot.subscribe("here = 1"), depot.subscribe("n > 0")
            world.wait_for("shop", "depot", filters_received=1)
            proxy.target = f"127.0.0.1:{dead_end.getsockname()[1]}"
            proxy.reset()
            wait_until_nothing_is_wanted(world)
            proxy.target = world.urls["depot", "hub"]
            assert wait_until(lambda: far.gaps) == [contrada.Gap("shop/*", 0, None, "lapsed")]
            assert only_local.gaps == []


def test_a_conflating_subscriber_gets_a_peers_events(world):
    with (
        contrada.connect_sync(world.urls["depot", "hub"]) as depot,
        contrada.connect_sync(world.urls["shop", "hub"]) as shop,
    ):
        latest = depot.subscribe("n > 0", latest_by="n", min_interval=60)
        world.wait_for("shop", "depot", filters_received=1)
        shop.publish({"n": 1})
        assert read(latest, 1) == [1]


def test_an_http_stream_whose_filter_has_lapsed_gets_a_gap(world):
    site = site_at(world.brokers["depot"]["hub"]["http"])
    with stream(site, filter="n > 0") as reader:
        world.wait_for("shop", "depot", filters_received=1)
    wait_until_nothing_is_wanted(world)
    with stream(site, reader.last_id, filter="n > 0") as reader:
        kind, gap = reader.message()
    assert (kind, gap["origin"], gap["reason"]) == ("gap", "shop/*", "lapsed")


def test_a_persistent_mqtt_session_gets_far_messages_as_they_were_sent(world):
    lasting = {"name": "same", "clean": False, "SessionExpiryInterval": 600}
    no_local_at_qos_2 = 4 | 2
    with device(world, "depot") as listener:
        listener.connect(**lasting).subscribe({"door/#": no_local_at_qos_2})
    # Another that vanishes later shows when an ordinary filter would have lapsed.
    with stream(site_at(world.brokers["depot"]["hub"]["http"]), filter="n = 0"):
        world.wait_for("shop", "depot", filters_received=2)
    world.wait_for("shop", "depot", filters_received=1)
    with device(world, "shop") as sender:
        sender.connect("same").publish("door/1", b"\xff\0", 1, ContentType="raw")
    with device(world, "depot") as listener:
        got = listener.connect(**lasting).get()
        assert (got.topic, got.payload, got.qos) == ("door/1", b"\xff\0", 1)
        assert got.properties.ContentType == "raw"
    with device(world, "depot") as afresh:
        afresh.connect("same")
        wait_until_nothing_is_wanted(world)


def test_a_durable_subscriptions_announcement_is_renewed_and_then_expires_with_a_gap(
    world, tmp_path
):
    change_depot(world, limits={"forget_after": "1s"})
    with world.connect("depot", state_file=tmp_path / "state") as depot:
        with depot.subscribe("n > 0", durable="left") as left, world.connect("shop") as shop:
            world.wait_for("shop", "depot", filters_received=1)
            shop.publish({"n": 1})
            assert read(left, 1) == [1]
            before = count_notes(depot)
            wait_until(lambda: count_notes(depot) > before + 2)
            assert left.gaps == []
        wait_until_nothing_is_wanted(world)
    with world.connect("depot", state_file=tmp_path / "state") as depot:
        with depot.subscribe("n > 0", durable="left") as back:
            assert wait_until(lambda: back.gaps) == [contrada.Gap("shop/*", 0, None, "lapsed")]
        depot.delete_durable("left")
    change_depot(world)


def test_a_queue_keeps_two_clusters_events_of_one_id_and_all_is_in_the_metrics(world):
    change_depot(world, queues={"jobs": {"broker": "hub", "filter": "job = 1"}})
    with world.connect("shop") as shop:
        wait_until(lambda: "job = 1" in str(shop.explain({"job": 2})))
    for n, name in enumerate(("shop", "depot")):
        address = Address.parse(world.urls[name, "hub"])
        with socket.create_connection(address, PATIENCE_SECONDS) as sock:
            ask = partial(ask_over, sock, wire.FrameReader(), [])
            ask(frames.Hello(2, 2, [], "twin", None, ""))
            ask(frames.Advertise(1, 1, "TRUE", None), until=frames.Done)
            batch = Batch(contents=Contents(("job", "n"), [[1, n]], None))
            sock.sendall(wire.encode(frames.Publish("p", 1, 0, batch)))
            ask(frames.Checkpoint(1), until=frames.Ack)
    site = site_at(world.brokers["depot"]["hub"]["http"])

    def shows(line):
        return line in str(site.ask("/metrics")[1])

    wait_until(lambda: shows('contrada_queue_waiting{queue="jobs"} 2.0'))
    with world.connect("depot") as depot, depot.consume("jobs", prefetch=2) as jobs:
        events = [jobs.get(timeout=PATIENCE_SECONDS) for _ in range(2)]
        assert ({e["n"] for e in events}, len({e.id for e in events})) == ({0, 1}, 1)
        for event in events:
            event.ack()
        wait_until(lambda: shows('contrada_queue_acknowledged_total{queue="jobs"} 2.0'))
    imported = world.status("depot")["shop"]["events_imported"]
    assert shows(f'contrada_peer_events_imported_total{{peer="shop"}} {imported}.0')
    assert shows('contrada_peer_connected{peer="shop"} 1.0')
