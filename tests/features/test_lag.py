"""Lag is the matching events that the application has yet to process, wherever they wait."""

import random
from dataclasses import replace

import pytest

from contrada.client.api.lag import merge_lag
from contrada.client.api.surveys import gather
from contrada.covering.reserved import EXPIRES, TO
from contrada.gateways.cursors import CursorsInMemory
from contrada.protocol import frames
from contrada.protocol.commands import MeasureLag
from contrada.protocol.instant import microseconds
from contrada.protocol.limits import MIB, Retention
from contrada.protocol.priorities import HIGH, LOW, NORMAL
from contrada.router.core.tuning import DEFAULT_TUNING
from contrada.topology.model import Mirror
from tests.network import Publisher, Subscriber, chain

SMALL_STEPS = replace(DEFAULT_TUNING, window_size=4096, replay_step_size=2048, tail_size=8192)


def ask(network, broker, make):
    network.advance(0.01)
    admin = network.client(broker)
    request = make(admin.requests)
    network.run_until(lambda: request.answered, 10)
    report = gather(admin.welcome, request.reports)
    network.leave(admin)
    return report


def lag(network, broker="a", name=""):
    return merge_lag(ask(network, broker, lambda requests: requests.command(MeasureLag(name))))


def only(network, broker="a"):
    [row] = lag(network, broker)["readers"]
    return row


def count(row):
    return row["events_behind"], row["accuracy"]


@pytest.mark.parametrize("seed", range(3))
def test_it_is_what_was_published_less_what_was_read_wherever_the_rest_waits(tmp_path, seed):
    rng = random.Random(seed)
    network = chain("a", "b", "c", disks={"a": tmp_path}, tuning=SMALL_STEPS, max_queue_size=8192)
    publishers = {name: Publisher(network, name) for name in "ac"}
    reader = Subscriber(network, "b", "n < 3")
    owed = {"a": 0, "c": 0}
    for _ in range(5):
        match rng.choice(["inbox", "send queue", "logs"]):
            case "send queue":
                network.wire(reader.name, "b").frames = Without(frames.Ack)
            case "logs" if not reader.inbox.paused:
                reader.session.subscribing.pause(reader.inbox, True)
        for _ in range(30):
            origin, priority = rng.choice("ac"), rng.choice([LOW, NORMAL, HIGH])
            for n in (numbers := [rng.randrange(10) for _ in range(rng.randint(1, 5))]):
                publishers[origin].session.publish({"n": n}, bytes(100), priority)
            owed[origin] += sum(n < 3 for n in numbers)
            network.settle()
        network.advance(1.5)
        for _ in range(rng.randrange(30)):
            for event in reader.session.subscribing.read(reader.inbox, False, network.seconds):
                owed[event.origin.removeprefix("test/")] -= 1
        row = only(network)
        assert count(row) == (sum(owed.values()), "exact")
        by_origin = {name: each["events_behind"] for name, each in row["origins"].items()}
        assert by_origin == {name: events for name, events in owed.items() if events}


class Without(list):
    """A wire's frames, of which one kind is never sent."""

    def __init__(self, kind):
        self.kind = kind

    def __iadd__(self, more):
        self.extend(each for each in more if not isinstance(each, self.kind))
        return self

    def popleft(self):
        return self.pop(0)


def test_a_reader_that_keeps_up_is_not_behind_however_much_it_does_not_match():
    network = chain("a", "b")
    publisher, reader = Publisher(network, "a"), Subscriber(network, "b", "n = 0")
    publisher.publish(*range(50))
    assert reader.received == [0]
    row = only(network)
    assert (*count(row), row["seconds_behind"], row["origins"]) == (0, "exact", 0, {})


def test_a_client_that_does_not_answer_is_counted_from_where_it_last_was():
    network = chain("a", "b")
    publisher, reader = Publisher(network, "a"), Subscriber(network, "b", "n < 40")
    publisher.publish(*range(10))
    assert len(reader.received) == 10
    network.advance(2)
    network.wire("b", reader.name).paused = network.wire(reader.name, "b").paused = True
    publisher.publish(*range(10, 50))
    network.advance(1)
    row = only(network)
    assert (*count(row), row["state"]) == (30, "at most", "silent")
    assert row["seconds_behind"] == pytest.approx(2, abs=0.1)
    [lagging] = ask(network, "a", lambda r: r.survey("status", 0))["brokers"]["b"]["lagging"]
    assert (lagging["client"], lagging["events_behind"]) == (reader.name, 30)


def test_a_client_that_never_says_where_it_is_has_at_least_what_it_has_not_been_sent():
    network = chain("a")
    publisher, session = Publisher(network, "a"), network.client("a")
    network.wire(network.name_of(session), "a").frames = Without(frames.Reached)
    inbox, _ = network.subscribe(session, "")
    network.settle()
    publisher.publish(1, 2)
    session.subscribing.pause(inbox, True)
    network.settle()
    publisher.publish(3, 4, 5)
    assert count(only(network)) == (3, "at least")
    assert not network.crossed("a", network.name_of(session), frames.Locate)


def test_it_names_the_origins_that_could_not_be_asked():
    network = chain("a", "b", "c")
    near, far, reader = Publisher(network, "a"), Publisher(network, "c"), Subscriber(network, "a")
    near.publish(1, 2)
    network.sever("b", "c")
    far.publish(3)
    report = lag(network)
    [row] = report["readers"]
    assert (*count(row), row["unasked"], report["unreachable"]) == (2, "at least", ["c"], ["c"])
    network.heal("b", "c")
    assert reader.received == [1, 2, 3]
    assert count(only(network)) == (0, "exact")


def test_a_mirror_counts_for_its_origin(tmp_path):
    disks = {name: tmp_path / name for name in "ab"}
    for folder in disks.values():
        folder.mkdir()
    network = chain("a", "b", disks=disks, mirrors={"a": [Mirror("b")]})
    network.advance(3)
    publisher, reader = Publisher(network, "a"), Subscriber(network, "b")
    publisher.publish(0)
    reader.session.subscribing.pause(reader.inbox, True)
    network.settle()
    publisher.publish(1, 2)
    network.crash("a")
    network.advance(3)
    row = only(network, "b")
    assert (*count(row), row["unasked"]) == (3, "exact", [])
    assert row["origins"] == {"a": {"events_behind": 3, "events_in_log": 2, "is_counted": True}}


def test_a_count_that_runs_out_of_time_says_at_least_and_the_next_goes_on_from_there(tmp_path):
    network = chain("a", disks={"a": tmp_path}, tuning=SMALL_STEPS)
    publisher, reader = Publisher(network, "a"), Subscriber(network, "a")
    reader.session.subscribing.pause(reader.inbox, True)
    network.settle()
    publisher.publish(*range(60), size=2000)
    work = network._work

    def work_slowly(disk):
        network.pass_time(0.05)
        work(disk)

    network._work = work_slowly
    rows = [only(network) for _ in range(5)]
    assert [row["origins"]["a"]["is_counted"] for row in (rows[0], rows[-1])] == [False, True]
    counts = list(map(count, rows))
    assert counts == sorted(counts)
    assert 0 < counts[0][0] < 60
    assert (counts[0][1], counts[-1]) == ("at least", (60, "exact"))


def test_replies_forgotten_keys_and_expired_events_are_not_owed():
    network = chain("a")
    publisher, reader = Publisher(network, "a"), Subscriber(network, "a")
    reader.session.subscribing.pause(reader.inbox, True)
    network.settle()
    publisher.publish(1)
    publisher.session.publish({"n": 2}, None, NORMAL, {TO: "another"})
    publisher.session.publish({"n": 3}, None, NORMAL, {EXPIRES: microseconds(network.now.wall + 1)})
    publisher.session.forget("key")
    network.advance(1.5)
    assert count(only(network)) == (1, "exact")


def test_a_durable_subscription_is_behind_by_what_it_has_not_acknowledged():
    network = chain("a")
    publisher, session = Publisher(network, "a"), network.client("a", state=CursorsInMemory())
    inbox, _ = network.subscribe(session, "", durable="d", manual_ack=True)
    network.settle()
    publisher.publish(*range(5))
    events = network.read(session, inbox)
    events[1].ack()
    events[4].ack()
    assert count(only(network)) == (3, "exact")


@pytest.mark.parametrize(
    ("retention", "seconds_left"),
    # The log has taken a tenth of its size in 100 s.
    [(Retention(300.0, 1000 * MIB), 200), (Retention(10_000.0, MIB), 900)],
)
def test_the_time_left_follows_the_age_and_the_size_of_the_retention(retention, seconds_left):
    network = chain("a", retention=retention)
    publisher, reader = Publisher(network, "a"), Subscriber(network, "a", "n = 1")
    reader.session.subscribing.pause(reader.inbox, True)
    network.settle()
    publisher.publish(1, 2, size=MIB // 20)
    network.advance(100)
    row = only(network)
    assert (row["seconds_left"], row["has_gap"]) == (pytest.approx(seconds_left, rel=0.02), False)
    publisher.publish(2, size=MIB)
    network.advance(210)
    row = only(network)
    assert (row["events_behind"], row["has_gap"]) == (0, True)


def test_totals_are_behind_by_their_open_window_and_then_by_their_unread_rows():
    network = chain("a", "b")
    publisher = Publisher(network, "a")
    reader = Subscriber(network, "b", "SELECT COUNT(*) WHERE n < 3 EVERY 10s")
    network.advance(11)
    network.read(reader.session, reader.inbox)
    publisher.publish(1, 2, 3)
    assert count(only(network)) == (2, "exact")
    network.advance(11)
    assert count(only(network)) == (1, "exact")


def test_conflation_makes_it_a_bound():
    network = chain("a")
    publisher = Publisher(network, "a")
    Subscriber(network, "a", conflation=frames.Conflation(["key"], 0.0))
    publisher.publish(1, 2, key="same")
    assert count(only(network)) == (2, "at most")


def test_the_status_of_an_idle_cluster_asks_no_client_and_no_origin():
    network = chain("a", "b")
    publisher, reader = Publisher(network, "a"), Subscriber(network, "b")
    publisher.publish(1)
    assert reader.received == [1]
    for _ in range(2):
        network.sent.clear()
        ask(network, "a", lambda requests: requests.survey("status", 0))
    assert not network.crossed("b", reader.name, frames.Locate)
    assert not network.crossed("b", "a", frames.Survey)
