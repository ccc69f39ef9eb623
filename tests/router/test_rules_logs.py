"""What an origin's log promises across restarts, and what a subscriber is told when it cannot."""

import dataclasses
import shutil

import pytest

from contrada.protocol.frames import Position, Stamp
from contrada.protocol.limits import MIB, Retention
from contrada.protocol.priorities import PRIORITIES
from contrada.protocol.spans import MAX_SPANS, Spans
from contrada.router.core.tuning import Tuning
from tests.network import Publisher, Subscriber, chain

BRIEF = Retention(max_age=2, max_size=MIB)


@pytest.fixture
def network(tmp_path):
    """A chain a - b, where a has a disk."""
    network = chain("a", "b", disks={"a": tmp_path / "a"})
    yield network
    network.crash("a")


# With a disk


def test_an_event_is_neither_forwarded_nor_acknowledged_before_its_commit(network):
    publisher, subscriber = Publisher(network, "a"), Subscriber(network, "b")
    network.disks["a"].paused = True
    publisher.publish(0, 1)
    assert (subscriber.received, publisher.lane.acknowledged) == ([], 0)
    network.disks["a"].paused = False
    network.settle()
    assert (subscriber.received, publisher.lane.acknowledged) == ([0, 1], 2)


def test_a_cursor_stays_good_through_restarts_with_a_disk(network):
    publisher, subscriber = Publisher(network, "a"), Subscriber(network, "b")
    publisher.publish(0)
    network.sever("a", "b")
    for n in (1, 2):
        publisher.publish(n)
        network.restart("a")
        network.roam(publisher.session, "a")
    publisher.publish(3)
    network.heal("a", "b")
    assert (subscriber.received, subscriber.gaps) == ([0, 1, 2, 3], [])


def test_what_was_committed_is_not_logged_again_when_resent_after_a_restart(network):
    publisher = Publisher(network, "a")
    publisher.publish(0)
    network.wire("a", publisher.name).paused = True
    publisher.publish(1, 2)
    network.restart("a")
    network.roam(publisher.session, "a")
    publisher.publish(3)
    assert network.status("a")["log"]["events"] == 4
    assert network.status("a")["counters"]["resends_dropped"] == 2
    assert publisher.session.outbox.held == 0


def test_a_failed_commit_is_retried_and_nothing_overtakes_it(network):
    publisher, subscriber = Publisher(network, "a"), Subscriber(network, "b")
    publisher.publish(0)
    disk = network.disks["a"]
    # One event is in the commit that fails, one waits behind it, and one is sent after it.
    disk.paused, disk.failure = True, "the disk is full"
    network.wire("a", publisher.name).paused = True
    publisher.publish(1, 2)
    network.step(disk)
    disk.paused, disk.failure = False, None
    publisher.publish(3)
    network.release("a", publisher.name)
    assert "cannot write its log: the disk is full" in str(publisher.session.outbox.refusal)
    assert subscriber.received == [0]
    network.advance(2)
    assert (subscriber.received, subscriber.gaps) == ([0, 1, 2, 3], [])
    assert publisher.session.outbox.held == 0


def test_a_restored_backup_gives_a_gap_and_hides_no_later_event(network, tmp_path):
    publisher, subscriber = Publisher(network, "a"), Subscriber(network, "b")
    publisher.publish(0)
    shutil.copytree(tmp_path / "a", tmp_path / "backup")
    publisher.publish(1, 2)
    network.sever("a", "b")
    network.crash("a")
    shutil.rmtree(tmp_path / "a")
    (tmp_path / "backup").rename(tmp_path / "a")
    network.start("a")
    Publisher(network, "a").publish(3, 4, 5)
    network.heal("a", "b")
    assert subscriber.received == [0, 1, 2, 3, 4, 5]
    assert subscriber.gaps == [("test/a", 3, None, "restarted")]


# Without one


def test_a_restart_without_a_disk_gives_an_open_ended_gap():
    network = chain("a", "b")
    publisher, subscriber = Publisher(network, "a"), Subscriber(network, "b")
    publisher.publish(0)
    network.sever("a", "b")
    publisher.publish(1)
    network.restart("a")
    Publisher(network, "a").publish(2, 3)
    network.heal("a", "b")
    assert subscriber.received == [0, 2, 3]
    assert subscriber.gaps == [("test/a", 1, None, "restarted")]


@pytest.mark.parametrize("publishes_again", ["before", "after"])
def test_a_subscription_older_than_the_epoch_gets_a_gap_though_it_saw_nothing(publishes_again):
    network = chain("a", "b")
    subscriber = Subscriber(network, "b")
    network.sever("a", "b")
    Publisher(network, "a").publish(0)
    network.restart("a")
    if publishes_again == "after":
        network.heal("a", "b")
    Publisher(network, "a").publish(1)
    if publishes_again == "before":
        network.heal("a", "b")
    assert subscriber.received == [1]
    assert subscriber.gaps == [("test/a", 0, None, "restarted")]


def test_a_log_that_no_longer_reaches_the_cursor_names_the_events_missed():
    network = chain("a", "b", retention=BRIEF)
    publisher, subscriber = Publisher(network, "a"), Subscriber(network, "b")
    publisher.publish(0)
    network.sever("a", "b")
    publisher.publish(1, 2)
    network.advance(5)
    network.mend("a", "b")
    publisher.publish(3)
    network.advance(0.1)
    assert subscriber.received == [0, 3]
    assert subscriber.gaps == [("test/a", 1, 3, "expired")]


def test_a_broker_that_is_gone_for_good_leaves_the_cursors_with_a_gap():
    network = chain("a", "b", retention=BRIEF, forget_after=40)
    publisher, subscriber = Publisher(network, "a"), Subscriber(network, "b")
    publisher.publish(0)
    network.crash("a")
    network.advance(39)
    assert (list(subscriber.inbox.cursor.positions), subscriber.gaps) == (["test/a"], [])
    network.advance(31)
    assert subscriber.gaps == [("test/a", 1, None, "gone")]
    assert not subscriber.inbox.cursor.positions
    assert not subscriber.inbox.pending_origins


# A publisher that fails over


def test_a_publisher_sends_again_what_was_not_acknowledged():
    network = chain("a", "b")
    publisher, subscriber = Publisher(network, "a"), Subscriber(network, "b")
    publisher.publish(0)
    network.wire(publisher.name, "a").paused = True
    publisher.publish(1)
    network.roam(publisher.session, "b")
    publisher.publish(2)
    assert subscriber.received == [0, 1, 2]


def test_an_event_logged_by_two_origins_arrives_once():
    network = chain("a", "b", "c")
    publisher, subscriber = Publisher(network, "a"), Subscriber(network, "b")
    publisher.publish(0)
    network.wire("a", publisher.name).paused = True
    publisher.publish(1, 2)
    network.roam(publisher.session, "c")
    publisher.publish(3)
    assert [network.status(name)["events_published"] for name in "ac"] == [3, 3]
    assert subscriber.received == [0, 1, 2, 3]


def test_earlier_events_from_an_origin_that_comes_back_are_not_taken_for_duplicates():
    network = chain("a", "b", "c")
    publisher, subscriber = Publisher(network, "a"), Subscriber(network, "b")
    network.sever("a", "b")
    publisher.publish(0, 1)
    network.wire("a", publisher.name).paused = True
    publisher.publish(2)
    network.roam(publisher.session, "c")
    publisher.publish(3)
    network.heal("a", "b")
    assert subscriber.received == [2, 3, 0, 1]


def test_an_event_lost_in_a_gap_is_taken_from_the_next_origin():
    network = chain("a", "b", "c", retention=Retention(max_age=600, max_size=500))
    publisher, subscriber = Publisher(network, "a"), Subscriber(network, "b")
    publisher.publish(0)
    network.wire("a", publisher.name).paused = True
    network.sever("a", "b")
    publisher.publish(1, 2)
    network.heal("a", "b")
    assert (subscriber.received, subscriber.gaps) == ([0, 2], [("test/a", 1, 2, "expired")])
    network.roam(publisher.session, "c")
    network.settle()
    assert subscriber.received == [0, 2, 1]


def test_spans_do_not_grow_with_skipped_events_nor_without_bound():
    spans = Spans()
    for number in range(0, 100, 2):
        spans.extend(Stamp("a", 1, 0, "first", 7, 0, 0), number, number)
    assert spans.by_publisher == {"first": [[7, 0, 98]]}
    for publisher in range(MAX_SPANS):
        spans.extend(Stamp("a", 1, 0, str(publisher), 7, 0, 0), 0, 0)
    assert list(spans.by_publisher) == [str(publisher) for publisher in range(MAX_SPANS)]


@pytest.mark.parametrize("terms", [{}, {"current": True}], ids=["plain", "looking back"])
def test_a_start_that_is_estimated_early_does_not_seem_older_than_a_young_log(terms):
    network = chain("a", "b", "c")
    subscriber = Subscriber(network, "b", **terms)
    # As if its next Welcome had been a second on its way.
    subscriber.inbox.start = dataclasses.replace(
        subscriber.inbox.start, steady=subscriber.inbox.start.steady - 1
    )
    network.roam(subscriber.session, "b")
    network.advance(1)
    Publisher(network, "a").publish(0)
    network.advance(1)
    assert (subscriber.received, subscriber.gaps) == ([0], [])


def test_one_made_offline_does_not_seem_older_than_a_log_that_its_client_knew_of():
    network = chain("a", "b")
    session = Subscriber(network, "b").session
    network.crash("b")
    network.settle()
    inbox, _ = network.subscribe(session, "")
    inbox.start = dataclasses.replace(inbox.start, steady=inbox.start.steady - 1)
    network.advance(0.1)
    network.start("b")
    network.advance(0.5)
    network.roam(session, "b")
    Publisher(network, "a").publish(0)
    network.advance(1)
    assert ([event["n"] for event in network.read(session, inbox)], inbox.gaps) == ([0], [])


@pytest.mark.parametrize("failure", [None, "the disk is full"])
@pytest.mark.parametrize("priority", PRIORITIES)
def test_an_advertisement_outlasts_its_publisher_until_the_commit(network, priority, failure):
    publisher, subscriber = Publisher(network, "a"), Subscriber(network, "b")
    disk = network.disks["a"]
    for n in range(3):
        # The last is still gathering while the one before is being committed.
        disk.paused = n > 0
        publisher.session.publish({"n": n}, None, priority)
        network.advance(0.1)
    network.disconnect(publisher.session)
    network.settle()
    disk.paused, disk.failure = False, failure
    network.settle()
    assert network.link("b", "a")["filters_sent"] == 0

    disk.failure = None
    network.roam(publisher.session, "a")
    network.advance(0.1)
    assert (subscriber.received, subscriber.gaps) == ([0, 1, 2], [])


def test_cursors_cannot_make_a_broker_follow_ever_more_origins():
    network = chain("a", "b", tuning=Tuning(max_feeds=2))
    subscriber = Subscriber(network, "b")
    network.disconnect(subscriber.session)
    subscriber.inbox.cursor.positions.update({f"test/{name}": Position(1, 7) for name in "xyz"})
    network.roam(subscriber.session, "b")
    Publisher(network, "a").publish(0)
    network.advance(1)
    assert (subscriber.received, subscriber.gaps) == ([0], [("test/z", 7, None, "gone")])


def test_a_witness_whose_record_is_outnumbered_still_proves_a_lost_log(tmp_path):
    network = chain("a", "b", "c", disks={"a": tmp_path})
    Publisher(network, "a").publish(0)
    network.sever("b", "c")
    network.crash("a")
    network.restart("b")
    for file in tmp_path.iterdir():
        file.unlink()
    network.advance(1)
    network.start("a")
    # Each change of its links raises its record, in the end above the one that c has.
    for _ in range(3):
        network.advance(2.5)
        network.cut("a", "b")
    network.advance(2.5)
    reader = Subscriber(network, "a", replay_seconds=60)
    assert reader.gaps == []
    network.heal("b", "c")
    assert ("test/a", 0, None, "restarted") in reader.gaps
    network.crash("a")
