"""Whoever may have wanted a quenched event is told, and nobody else."""

import random
from datetime import timedelta

import pytest

import contrada
from contrada.protocol.instant import microseconds
from contrada.protocol.limits import HEARTBEAT_SECONDS, LEASE_SECONDS
from contrada.router.core.sessions.clients import GRACE_SECONDS
from contrada.router.core.tuning import DEFAULT_TUNING, Tuning
from tests.features.test_quenching import is_quenched
from tests.features.test_quenching_races import Quencher, shuffle_through
from tests.network import Subscriber, chain
from tests.processes import wait_until


@pytest.fixture(params=["memory", "disk"])
def network(request, tmp_path):
    return chain("a", "b", disks={"a": tmp_path} if request.param == "disk" else {})


def reasons(reader):
    return [(gap.origin, gap.reason) for gap in reader.inbox.gaps]


def replay(network, filter="n >= 0", seconds=600):
    reader = Subscriber(network, "b", filter, replay_seconds=seconds)
    network.advance(LEASE_SECONDS + 1)
    assert not reader.inbox.pending_origins
    return [reason for _, reason in reasons(reader) if reason != "restarted"]


def test_real_clients_get_a_gap_for_a_replay_and_for_a_closed_durable(brokers, tmp_path):
    with (
        contrada.connect_sync(brokers.url("a")) as sensor,
        contrada.connect_sync(brokers.url("c"), state_file=tmp_path / "state") as reader,
        sensor.advertise("n >= 0", quench=True),
    ):
        with reader.subscribe("n = 1", durable="ones"):
            pass
        wait_until(lambda: is_quenched(sensor, {"n": 1}))
        for options in ({"durable": "ones"}, {"since": timedelta(minutes=5)}):
            with reader.subscribe("n = 1", **options) as ones:
                wait_until(lambda: not ones.pending_origins)
                assert [gap.reason for gap in ones.gaps].count("quenched") == 1


def test_a_replay_gets_a_gap_only_if_it_may_have_wanted_what_was_quenched(network):
    Subscriber(network, "b", "n > 100")
    publisher = Quencher(network, "a")
    assert replay(network, "n = 50") == []
    assert not publisher.sends(1)
    assert replay(network, "n = 1") == ["quenched"]
    assert replay(network, "n < 0") == []
    assert replay(network, "n > 200") == []
    assert replay(network, "n = 2", seconds=1) == []
    since = Subscriber(network, "b", "n = 3", since_microseconds=microseconds(network.now.wall))
    assert reasons(since) == []


@pytest.mark.parametrize("seconds", [GRACE_SECONDS / 2, GRACE_SECONDS + 1])
def test_a_subscriber_that_reconnects_has_the_event_or_a_gap(network, seconds):
    reader, publisher = Subscriber(network, "b", "n >= 0"), Quencher(network, "a")
    network.disconnect(reader.session)
    network.advance(seconds)
    is_sent = publisher.sends(1)
    network.roam(reader.session, "b")
    network.advance(1)
    assert is_sent == (seconds < GRACE_SECONDS)
    expected = ([1], []) if is_sent else ([], [("test/a", "quenched")])
    assert (reader.received, reasons(reader)) == expected


@pytest.mark.parametrize("local", [False, True])
@pytest.mark.parametrize("seed", range(15))
def test_in_any_order_of_frames_each_event_after_subscribing_arrives_or_is_reported(seed, local):
    network, chance = chain("a", "b", "c"), random.Random(seed)
    publisher, session = Quencher(network, "a"), network.client("c")
    inbox, request = network.subscribe(session, "n >= 0", local=local)
    owed, numbers = set(), iter(range(40))

    def publish():
        if (n := next(numbers, None)) is not None:
            publisher.sends(n)
            owed.update([n] if request.answered else [])

    shuffle_through(network, chance.choice, publish, seconds=1)
    missed = owed - {event["n"] for event in network.read(session, inbox)}
    if missed:
        assert [gap.reason for gap in inbox.gaps] == ["quenched"]
    if not local:
        assert (missed, inbox.gaps) == (set(), [])


def test_a_subscription_to_state_is_not_owed_what_was_quenched_as_it_began(network):
    publisher, session = Quencher(network, "a"), network.client("b")
    clocks = [(name, microseconds(network.now.wall)) for name in "ab"]
    network.advance(0.01)
    assert not publisher.sends(1)
    inbox, _ = network.subscribe(session, "n >= 0", current=True, clocks=clocks)
    network.advance(1)
    assert (inbox.gaps, inbox.pending_origins) == ([], set())


@pytest.mark.parametrize("end", ["leaves", "vanishes", "freezes", "withdraws"])
def test_the_last_event_is_reported_however_its_publisher_ends(network, end):
    publisher = Quencher(network, "a")
    assert not publisher.sends(1)
    if end == "leaves":
        network.leave(publisher.session)
    elif end == "vanishes":
        network.disconnect(publisher.session)
    elif end == "freezes":
        network.wire(publisher.name, "a").paused = True
    else:
        publisher.session.publishing.unadvertise(publisher.number)
    assert replay(network) == ["quenched"]


def test_a_publisher_that_quenched_nothing_and_left_gives_no_gap(network):
    network.leave(Quencher(network, "a").session)
    assert replay(network) == []


def test_quenching_is_reported_after_its_broker_crashed_with_a_disk(tmp_path):
    network = chain("a", "b", disks={"a": tmp_path})
    covered, publisher = Subscriber(network, "b", "n > 100"), Quencher(network, "a")
    assert not publisher.sends(1)
    for _ in range(2):
        network.restart("a")
        assert replay(network) == ["quenched"]
    assert covered.gaps == []
    assert network.status("a")["retained"]["keys"] == 0


def test_a_full_disk_neither_hides_the_gap_nor_holds_the_reader_up(tmp_path):
    network = chain("a", "b", disks={"a": tmp_path})
    publisher = Quencher(network, "a")
    assert not publisher.sends(1)
    network.disks["a"].failure = "the disk is full"
    assert replay(network) == ["quenched"]
    network.disks["a"].failure = None
    network.advance(2)
    network.restart("a")
    assert replay(network) == ["quenched"]


def test_nothing_more_is_quenched_until_the_disk_can_say_so(tmp_path):
    network = chain("a", "b", disks={"a": tmp_path})
    reader, publisher = Subscriber(network, "b", "n = 1"), Quencher(network, "a")
    network.disks["a"].failure = "the disk is full"
    network.leave(reader.session)
    network.advance(5)
    assert (publisher.wanted(1), publisher.wanted(2)) == (True, False)
    network.disks["a"].failure = None
    network.advance(5)
    assert not publisher.wanted(1)


def test_a_lease_that_outlasts_its_brokers_crash_is_reported(tmp_path):
    network = chain("a", "b", disks={"a": tmp_path})
    publisher = Quencher(network, "a")
    network.crash("a")
    network.wire("a", publisher.name).paused = True
    network.start("a")
    network.advance(1)
    reader = Subscriber(network, "b")
    assert not publisher.sends(1)
    network.advance(LEASE_SECONDS)
    assert reasons(reader) == [("test/a", "quenched")]


def test_filters_that_change_too_fast_stop_the_quenching_for_a_while():
    network = chain("a", "b", tuning=Tuning(quench_burst_size=2000))
    publisher = Quencher(network, "a")
    for n in range(100, 110):
        Subscriber(network, "b", f"n = {n}")
    assert publisher.sends(1)
    network.advance(DEFAULT_TUNING.return_seconds + HEARTBEAT_SECONDS)
    assert not publisher.sends(2)
