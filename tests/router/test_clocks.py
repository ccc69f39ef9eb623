"""No step of a wall clock changes what is delivered, or which value is the newest."""

import random
from itertools import permutations

import pytest

from contrada.client.core.receiving.spec import SubscriptionSpec
from contrada.client.core.session import Session
from contrada.covering.reserved import EXPIRES, KEY
from contrada.gateways.cursors import CursorsInMemory
from contrada.protocol import frames
from contrada.protocol.instant import Instant, microseconds
from contrada.protocol.priorities import NORMAL
from contrada.protocol.versions import Version
from contrada.router.core.clock import MAX_SEGMENTS, LogClock
from tests.network import Network, Publisher, Subscriber, chain

DAY = 86_400
STEPS = [30 * DAY, 5, -5, -30 * DAY]


@pytest.mark.parametrize("seed", range(20))
def test_the_logs_clock_never_runs_back_and_measures_ages_through_any_steps(seed):
    chance, steady, skew = random.Random(seed), 0.0, 1.8e9
    clock, readings = LogClock([], 0, 1, Instant(steady, skew)), []
    for _ in range(100):
        steady += chance.choice([0.001, 0.5, 40])
        skew += chance.choice([0] * 8 + [0.2, -0.2, *STEPS])
        readings.append((steady, reading := clock.stamp(Instant(steady, steady + skew))))
        assert reading >= microseconds(steady + skew)
    assert sorted(each for _, each in readings) == [each for _, each in readings]
    for then, earlier in readings:
        age = microseconds(steady - then)
        assert clock.between(earlier, reading) == pytest.approx(age, abs=50)
        assert clock.before(reading, age + 50) <= earlier <= clock.before(reading, age - 50)


@pytest.mark.parametrize("restarts", [False, True])
def test_a_step_forward_that_dated_nothing_is_undone(tmp_path, restarts):
    network = chain("a", disks={"a": tmp_path})
    Publisher(network, "a").publish(1)
    network.skews["a"] = 365 * DAY
    network.advance(5)
    network.skews["a"] = 0
    for _ in range(2):
        if restarts:
            network.restart("a")
        network.advance(5)
        reader = Subscriber(
            network, "a", since_microseconds=(now := microseconds(network.now.wall))
        )
        Publisher(network, "a").publish(2)
        [event] = network.read(reader.session, reader.inbox)
        assert event.published_at.timestamp() == pytest.approx(now / 1e6, abs=0.001)
        restarts = True
    assert Subscriber(network, "a", replay_seconds=60).received == [1, 2, 2]


def test_an_idle_clock_that_drifts_for_long_can_still_be_set_back():
    clock = LogClock([], 0, 1, Instant(0, 1000))
    for steady in range(1, 2 * MAX_SEGMENTS):
        clock.read(Instant(steady, 1000 + 1.01 * steady))
    assert clock.stamp(Instant(steady + 1, 1000)) < clock.stamp(Instant(steady + 2, 1001))


def test_a_clock_that_was_set_back_is_followed_again_in_the_end():
    clock = LogClock([], 0, 1, Instant(0, 1000))
    readings = [clock.read(Instant(steady, 990 + steady)) for steady in range(1, 120)]
    assert readings[-1] == microseconds(990 + 119)


@pytest.mark.parametrize("step", STEPS)
@pytest.mark.parametrize("restarts", ["never", "after the step", "into the step"])
def test_a_reader_that_was_away_gets_the_events_on_both_sides_of_a_step(tmp_path, step, restarts):
    network = chain("a", "b", disks={"a": tmp_path})
    network.advance(20)
    reader = Subscriber(network, "b")
    network.disconnect(reader.session)
    network.advance(1)
    (publisher := Publisher(network, "a")).publish(1)
    if restarts == "into the step":
        network.crash("a")
        network.skews["a"] = step
        network.start("a")
    else:
        network.skews["a"] = step
        network.advance(3)
    if restarts == "after the step":
        network.restart("a")
    network.roam(publisher.session, "a")
    publisher.publish(2)
    network.roam(reader.session, "b")
    network.advance(3)
    assert reader.received[-1:] == [2]
    # The retention can only trust the wall clock for the time that a broker was down.
    if restarts == "into the step" and step > DAY:
        assert (reader.received, reader.gaps) == ([2], [("test/a", 0, 1, "expired")])
    else:
        assert (reader.received, reader.gaps) == ([1, 2], [])


@pytest.mark.parametrize("step", STEPS)
@pytest.mark.parametrize("restarts", [False, True])
def test_a_replay_and_a_time_to_live_count_seconds_that_really_passed(tmp_path, step, restarts):
    network = chain("a", "b", disks={"a": tmp_path})
    network.advance(100)
    (publisher := Publisher(network, "a")).publish(1)
    network.advance(20)
    for n, ttl in [(2, 5), (3, 30)]:
        expires = {EXPIRES: microseconds(network.now.wall + ttl)}
        publisher.session.publish({"n": n}, None, NORMAL, expires)
    network.advance(1)
    network.skews["a"] = step
    network.advance(3)
    if restarts:
        network.crash("a")
    network.advance(4)
    if restarts:
        network.start("a")
    network.advance(3)
    reader = Subscriber(network, "b", replay_seconds=15)
    assert (reader.received, reader.gaps) == ([3], [])


@pytest.mark.parametrize("local", [False, True])
def test_a_durable_start_outlasts_its_clients_clock_being_set_back(local):
    network, state = chain("a", "b"), CursorsInMemory()
    (publisher := Publisher(network, "a")).publish(0)
    terms = SubscriptionSpec("d", local=local, asks_clocks=True)
    for name, skew in [("first", 0), ("second", -DAY)]:
        network.advance(1)
        network.skews[None] = skew
        session = network.sessions[name] = Session(name, 1, state)
        network.roam(session, "b")
        inbox, _ = session.subscribe(["TRUE"], terms, network.now)
        network.settle()
        if name == "first":
            session.subscribing.unsubscribe(inbox, cleanly=True)
            publisher.publish(1)
    assert [event["n"] for event in network.read(session, inbox)] == [1]


# Versions


def retain(publisher, n):
    publisher.session.publish({"n": n}, None, NORMAL, {KEY: "k"})
    publisher.network.settle()


def values(network):
    """As each broker gives the key out."""
    network.advance(1)
    return [Subscriber(network, name, current=True).received for name in network.routers]


def test_versions_have_no_cycle():
    versions = Version(10, "x", "P", 2), Version(30, "y", "P", 1), Version(20, "z", "Q", 1)
    for a, b, c in permutations(versions):
        assert a.outdates(b) != b.outdates(a)
        assert a.outdates(c) or not (a.outdates(b) and b.outdates(c))


@pytest.mark.parametrize("step", STEPS)
@pytest.mark.parametrize("is_watched", [False, True])
def test_the_later_value_wins_whichever_clock_is_ahead(step, is_watched):
    network = chain("a", "b", "c")
    first, second = Publisher(network, "a"), Publisher(network, "c")
    if is_watched:
        Subscriber(network, "c")
    network.skews["a"] = step
    for n in (1, 3):
        retain(first, n)
        network.advance(0 if is_watched else 0.01)
        retain(second, n + 1)
        assert values(network) == [[n + 1]] * 3


@pytest.mark.parametrize("skew", [0, DAY, -DAY])
@pytest.mark.parametrize("is_apart", [False, True])
@pytest.mark.parametrize("late_seconds", [0, 1, 50])
def test_a_value_that_an_old_broker_logs_late_loses_to_the_next(skew, is_apart, late_seconds):
    network = Network([("x", "y")], skews={"x": skew})
    if is_apart:
        network.sever("x", "y")
        network.skews["x"] = 2 * skew
    publisher = Publisher(network, "x")
    retain(publisher, 0)
    (old := network.wire(publisher.name, "x")).paused = True
    retain(publisher, 1)
    delayed = list(old.frames)
    network.roam(publisher.session, "y")
    retain(publisher, 2)
    network.advance(late_seconds)
    old.frames.extendleft(reversed(delayed))
    old.paused = False
    network.settle()
    if is_apart:
        network.heal("x", "y")
    assert values(network) == [[2], [2]]


@pytest.mark.parametrize("is_acknowledged_there", [False, True])
@pytest.mark.parametrize("reconnects", [0, 1])
def test_the_last_value_wins_if_its_publisher_returns_from_a_broker_that_logged_an_earlier_one(
    is_acknowledged_there, reconnects
):
    network = chain("x", "y")
    reader, publisher = Subscriber(network, "y"), Publisher(network, "x")

    def send_to(broker, batches, is_acknowledged=False):
        """Only this many of the attempt's batches get there."""
        network.roam(publisher.session, broker)
        there, back = network.wire(publisher.name, broker), network.wire(broker, publisher.name)
        while (ready := network.ready()) and frames.Publish not in map(type, there.frames):
            network.step(ready[0])
        there.paused, back.paused = True, not is_acknowledged
        published = [each for each in there.frames if type(each) is frames.Publish]
        there.frames.clear()
        there.frames += [*published[:batches], frames.Checkpoint(published[batches - 1].number + 1)]
        there.paused = False
        network.settle()

    def hold(n):
        # A payload of this size gives each value a batch of its own.
        publisher.session.publish({"n": n}, bytes(40_000), NORMAL, {KEY: "k"})

    retain(publisher, 0)
    network.disconnect(publisher.session)
    hold(1)
    hold(2)
    send_to("x", 2)
    send_to("y", 1, is_acknowledged_there)
    if reconnects:
        hold(3)
        send_to("x", 3 - is_acknowledged_there)
    network.roam(publisher.session, "x")
    assert values(network) == [[2 + reconnects]] * 2
    assert reader.received == list(range(3 + reconnects))


def test_a_value_that_is_longer_on_its_way_than_its_fence_allows_is_sent_again():
    network = chain("a", "b")
    reader, publisher = Subscriber(network, "b"), Publisher(network, "a")
    retain(publisher, 0)
    network.wire(publisher.name, "a").paused = True
    retain(publisher, 1)
    network.skews["b"] = DAY
    network.advance(3)
    network.release(publisher.name, "a")
    assert len(network.crossed("a", publisher.name, frames.Nack)) == 1
    assert (reader.received, publisher.session.outbox.refusal) == ([0, 1], None)


def test_the_order_of_values_outlasts_a_restart_with_an_earlier_clock(tmp_path):
    network = chain("a", "b", disks={"a": tmp_path / "a", "b": tmp_path / "b"}, skews={"a": DAY})
    retain(Publisher(network, "a"), 1)
    network.advance(1)
    retain(Publisher(network, "b"), 2)
    for name in "ab":
        network.crash(name)
    network.skews = {}
    for name in "ab":
        network.start(name)
    assert values(network) == [[2], [2]]
    retain(Publisher(network, "a"), 3)
    assert values(network) == [[3], [3]]
