"""Adding, restarting and removing brokers gives a gap only where events may be lost."""

import dataclasses
import json
import signal
from datetime import timedelta

import pytest

import contrada
from contrada.protocol.limits import HEARTBEAT_SECONDS
from contrada.router.core import inputs
from tests.forking import forked
from tests.network import Publisher, Subscriber, chain
from tests.processes import PATIENCE_SECONDS, Brokers, wait_until

NOTICED_SECONDS = 3 * HEARTBEAT_SECONDS


def without(cluster, name):
    return dataclasses.replace(
        cluster,
        brokers={each: broker for each, broker in cluster.brokers.items() if each != name},
        links=tuple(link for link in cluster.links if name not in (link.dialler, link.listener)),
    )


def reload(network, cluster, names):
    for name in names:
        network.give(name, inputs.Reload(cluster))
    network.advance(NOTICED_SECONDS)


def remove(network, name, drains=True):
    if drains:
        network.give(name, inputs.Drain())
        network.run_until(lambda: not network.routers[name].parts.connections.by_number)
        network.settle()
    network.crash(name)
    reload(network, without(network.cluster, name), network.routers)


@pytest.mark.parametrize("has_disk", [False, True])
def test_a_new_brokers_first_start_gives_no_gap(tmp_path, has_disk):
    network = chain("a", "b", "c", disks={"c": tmp_path} if has_disk else {})
    # Nobody may remember it.
    for name in "abc":
        network.crash(name)
    for file in tmp_path.iterdir():
        file.unlink()
    for name in "ab":
        network.start(name)
    network.advance(1)
    live, away = Subscriber(network, "a"), Subscriber(network, "b")
    network.disconnect(away.session)
    network.advance(100)
    network.start("c")
    network.advance(3)
    Publisher(network, "c").publish(1)
    network.roam(away.session, "b")
    network.advance(1)
    for each in (live, away, Subscriber(network, "a", replay_seconds=50)):
        assert (each.received, each.gaps) == ([1], [])


def test_a_replay_from_before_a_disks_first_start_gives_no_gap(tmp_path):
    network = chain("a", disks={"a": tmp_path})
    Publisher(network, "a").publish(1)
    network.restart("a")
    reader = Subscriber(network, "a", replay_seconds=3600)
    assert (reader.received, reader.gaps) == ([1], [])


def test_a_wiped_disk_is_reported_though_every_broker_restarted(tmp_path):
    network = chain("a", "b", disks={name: tmp_path / name for name in "ab"})
    reader = Subscriber(network, "b")
    network.disconnect(reader.session)
    Publisher(network, "a").publish(1)
    for name in "ab":
        network.crash(name)
    for file in (tmp_path / "a").iterdir():
        file.unlink()
    network.advance(1)
    for name in "ab":
        network.start(name)
    network.roam(reader.session, "b")
    network.advance(10)
    assert (reader.received, reader.gaps) == ([], [("test/a", 0, None, "restarted")])


def test_a_wiped_disk_is_reported_to_a_replay_that_was_served_before_anyone_said_so(tmp_path):
    network = chain("a", "b", disks={"a": tmp_path})
    Publisher(network, "a").publish(1)
    network.sever("a", "b")
    network.crash("a")
    for file in tmp_path.iterdir():
        file.unlink()
    network.advance(1)
    network.start("a")
    Publisher(network, "a").publish(2)
    replay, fresh = Subscriber(network, "a", replay_seconds=60), Subscriber(network, "a")
    assert (replay.received, replay.gaps) == ([2], [])
    network.heal("a", "b")
    assert (replay.gaps, fresh.gaps) == ([("test/a", 0, None, "restarted")], [])


def test_only_those_who_missed_a_removed_brokers_events_get_a_gap_and_only_once(tmp_path):
    network = chain("a", "b", "c", disks={name: tmp_path / name for name in "abc"})
    live, choosy, away = (Subscriber(network, "a", text) for text in ("", "n = 9", ""))
    publisher = Publisher(network, "c")
    publisher.publish(1)
    network.disconnect(away.session)
    publisher.publish(2)
    remove(network, "c")
    fresh, replay = Subscriber(network, "a"), Subscriber(network, "b", replay_seconds=60)
    for broker in "ab":
        for each in (live, choosy, away, fresh, replay):
            network.roam(each.session, broker)
            network.settle()
            assert not each.inbox.pending_origins
    assert live.gaps == choosy.gaps == fresh.gaps == []
    assert (away.gaps, replay.gaps) == (
        [("test/c", 1, None, "gone")],
        [("test/c", 0, None, "gone")],
    )


def test_a_broker_that_is_removed_after_a_crash_gives_a_gap():
    network = chain("a", "b")
    reader = Subscriber(network, "a")
    Publisher(network, "b").publish(1)
    remove(network, "b", drains=False)
    assert (reader.gaps, reader.inbox.pending_origins) == ([("test/b", 1, None, "gone")], set())


@pytest.mark.parametrize("restarts", [False, True])
@pytest.mark.parametrize("begins", ["before its stream", "while it is cut off"])
def test_events_of_a_broker_that_was_cut_off_and_removed_are_reported_once(
    tmp_path, restarts, begins
):
    network = chain("a", "b", disks={"a": tmp_path})
    publisher, reader = Publisher(network, "b"), Subscriber(network, "a")
    network.disconnect(reader.session)
    publisher.publish(0)
    network.sever("a", "b")
    if begins == "while it is cut off":
        reader = Subscriber(network, "a")
    publisher.publish(1)
    network.crash("b")
    network.cluster = without(network.cluster, "b")
    if restarts:
        network.restart("a")
    reload(network, network.cluster, "a")
    for _ in range(2):
        network.roam(reader.session, "a")
        network.advance(NOTICED_SECONDS)
        assert (reader.gaps, reader.inbox.pending_origins) == ([("test/b", 0, None, "gone")], set())


def test_a_broker_that_ran_on_while_it_was_removed_is_read_from_where_it_was_left():
    network = chain("a", "b")
    reader, publisher = Subscriber(network, "a"), Publisher(network, "b")
    publisher.publish(1)
    reload(network, without(network.cluster, "b"), "a")
    network.disconnect(reader.session)
    publisher.publish(2)
    reload(network, network.cluster, "a")
    publisher.publish(3)
    network.roam(reader.session, "a")
    network.advance(1)
    assert (reader.received, reader.gaps) == ([1, 2, 3], [("test/b", 1, None, "gone")])


def test_a_broker_that_only_a_stale_file_lacks_is_waited_for():
    network = chain("a", "b", "c", "d")
    reload(network, without(without(network.cluster, "c"), "d"), "a")
    reader = Subscriber(network, "a")
    Publisher(network, "d").publish(1)
    network.sever("b", "c")
    network.advance(NOTICED_SECONDS)
    assert (reader.gaps, reader.inbox.pending_origins) == ([], {"test/d"})


@pytest.mark.parametrize("moves", [False, True])
def test_a_broker_that_is_put_back_with_its_disk_repeats_nothing(tmp_path, moves):
    network = chain("a", "b", "c", disks={"c": tmp_path})
    reader = Subscriber(network, "a")
    Publisher(network, "c").publish(1)
    remove(network, "c")
    if moves:
        network.roam(reader.session, "b")
    network.start("c")
    reload(network, network.cluster, "ab")
    Publisher(network, "c").publish(2)
    assert (reader.received, reader.gaps, reader.inbox.pending_origins) == ([1, 2], [], set())


def test_an_absence_fires_after_a_real_broker_is_drained_and_removed(tmp_path):
    with Brokers(tmp_path, [("a", "b")], launch=forked) as brokers:
        brokers.start()
        with contrada.connect_sync(brokers.urls["b"]) as client:
            client.publish({"kind": "beat"})
        brokers.signal("b", signal.SIGTERM)
        assert brokers.running.pop("b").finish() == 0
        settings = json.loads(brokers.path.read_text())
        del settings["brokers"]["b"], settings["links"]
        brokers.path.write_text(json.dumps(settings))
        brokers.signal("a", signal.SIGHUP)
        pattern = contrada.absence("kind = 'call'", "kind = 'answer'", within=0.1)
        with contrada.connect_sync(brokers.urls["a"]) as client, client.subscribe(pattern) as calls:
            wait_until(lambda: not calls.pending_origins)
            client.publish({"kind": "call"})
            assert calls.get(timeout=PATIENCE_SECONDS)
            assert calls.gaps == []
            with client.subscribe("kind = 'beat'", since=timedelta(minutes=5)) as beats:
                assert [gap.reason for gap in wait_until(lambda: beats.gaps)] == ["gone"]
