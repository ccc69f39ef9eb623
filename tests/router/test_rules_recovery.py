"""The orderings that make catching up exact: probes, fetches, fences, interruptions and marks."""

import random

import pytest

from contrada.covering.advertisement import Advertisement
from contrada.covering.filter import Filter
from contrada.protocol.batch import Batch, Contents
from contrada.protocol.frames import (
    Events,
    Fetch,
    Interrupt,
    Marks,
    Page,
    Position,
    Probe,
    Reading,
    Stamp,
)
from contrada.protocol.limits import MIB, Retention
from tests.network import TREE_SECONDS, Network, Publisher, Subscriber, chain

# Probes and fetches


@pytest.mark.usefixtures("tiny_slices")
@pytest.mark.parametrize("cut", ["ab", "bc"])
@pytest.mark.parametrize("seed", range(10))
def test_a_fence_comes_only_after_the_subscription_is_back_at_the_origin(cut, seed):
    network = chain("a", "b", "c")
    publisher = Publisher(network, "a")
    for x in range(20):
        publisher.session.advertise(Advertisement(Filter(f"x = {x}")))
    subscriber = Subscriber(network, "c", *(f"x = {x}" for x in range(20)))
    network.sever(*cut)
    network.mend(*cut)
    network.settle()
    # Time passes with no step taken, so that the whole repair happens among the events.
    network.seconds += TREE_SECONDS
    published = publisher.publish_at_every_step(random.Random(seed).choice, x=19)
    assert not subscriber.inbox.pending_origins
    assert subscriber.received == published


def test_a_publisher_that_came_and_went_during_a_cut_is_heard():
    network = chain("a", "b", "c")
    subscriber = Subscriber(network, "c")
    network.sever("a", "b")
    publisher = Publisher(network, "a")
    publisher.publish(0, 1)
    network.disconnect(publisher.session)
    network.heal("a", "b")
    assert network.link("b", "a")["filters_sent"] == 0
    assert (subscriber.received, subscriber.gaps) == ([0, 1], [])


@pytest.mark.usefixtures("tiny_windows")
def test_a_page_does_not_overtake_the_live_events_queued_before_it():
    network = chain("a", "b")
    publisher = Publisher(network, "a")
    publisher.publish(0)
    Subscriber(network, "b")
    network.wire("b", "a").stops_at = Fetch
    late = Subscriber(network, "b", since_microseconds=0)
    publisher.publish(*range(1, 10))
    assert network.link("a", "b")["queued_bytes"] > 0
    network.release("b", "a")
    assert late.received == list(range(10))


def test_subscriptions_at_the_same_place_share_a_fetch():
    network = chain("a", "b")
    publisher = Publisher(network, "a")
    subscribers = [Subscriber(network, "b", f"n = {n}") for n in range(10)]
    publisher.publish(0)
    network.sever("a", "b")
    publisher.publish(*range(1, 12))
    network.sent.clear()
    network.heal("a", "b")
    assert [each.received for each in subscribers] == [[n] for n in range(10)]
    assert len(network.crossed("b", "a", Fetch)) == 1
    assert network.link("a", "b")["events_replayed"] == 9


def test_one_probe_names_all_the_origins_behind_a_link():
    network = Network([("edge", "hub"), *(("hub", name) for name in "abcd")])
    subscriber = Subscriber(network, "edge")
    publishers = [Publisher(network, name) for name in "abcd"]
    for n in range(8):
        if n == 4:
            network.sever("edge", "hub")
        publishers[n % 4].publish(n)
    network.sent.clear()
    network.heal("edge", "hub")
    [probe] = network.crossed("edge", "hub", Probe)
    assert sorted(probe.streams) == list("abcd")
    assert sorted(subscriber.received) == list(range(8))


def test_an_unreachable_origin_delays_only_its_own_stream():
    network = chain("a", "b", "c")
    far, near, subscriber = (
        Publisher(network, "a"),
        Publisher(network, "c"),
        Subscriber(network, "b"),
    )
    far.publish(0)
    network.sever("a", "b")
    far.publish(1)
    near.publish(2)
    assert subscriber.received == [0, 2]
    assert subscriber.inbox.pending_origins == {"test/a"}


# Interruptions


def test_an_interruption_voids_the_requests_made_before_it():
    network = chain("a", "b", "c")
    publisher = Publisher(network, "a")
    publisher.publish(0)
    network.wire("a", "b").stops_at = Page
    subscriber = Subscriber(network, "c", since_microseconds=0)
    # The page is lost. As c hears of the cut and of its end together, its tree never changes.
    network.wire("b", "c").paused = True
    network.sever("a", "b")
    network.heal("a", "b")
    network.release("b", "c")
    assert subscriber.received == [0]


@pytest.mark.parametrize("kind", [Interrupt, Page, Marks, Events], ids=lambda kind: kind.__name__)
def test_news_of_a_stream_counts_only_from_the_link_toward_its_origin(kind):
    network = chain("a", "b", "c")
    publisher, subscriber = Publisher(network, "a"), Subscriber(network, "b")
    publisher.publish(0)
    epoch = publisher.session.welcome.epoch
    batch = Batch(contents=Contents(("n",), [[99]], None))
    stray = {
        Interrupt: Interrupt(["a"]),
        Page: Page(1, [], "a", [], [], Position(epoch, 2), True),
        Marks: Marks([("a", epoch, 2)]),
        Events: Events(Stamp("a", epoch, 1, "p", 0, 0, 0), None, batch),
    }
    network.sent.clear()
    network.wire("c", "b").frames.append(stray[kind])
    network.settle()
    assert not network.crossed("b", "a", Probe)
    network.sever("a", "b")
    publisher.publish(1)
    network.heal("a", "b")
    assert subscriber.received == [0, 1]


@pytest.mark.usefixtures("tiny_windows")
def test_a_thin_link_falls_behind_and_holds_up_nobody_else():
    network = chain("thin", "a", "wide", max_queue_size=1000)
    publisher = Publisher(network, "a")
    slow, fast = Subscriber(network, "thin"), Subscriber(network, "wide")
    publisher.publish(0)
    network.wire("a", "thin").paused = True
    publisher.publish(*range(1, 20))
    network.advance(1.1)
    queued = network.link("a", "thin")["queued_bytes"]
    publisher.publish(*range(20, 100))
    assert fast.received == list(range(100))
    assert publisher.session.outbox.held == 0
    assert network.link("a", "thin")["queued_bytes"] == queued
    network.release("a", "thin")
    assert (slow.received, slow.gaps) == (list(range(100)), [])


@pytest.mark.usefixtures("tiny_windows")
def test_a_dropped_page_is_asked_for_again():
    network = chain("a", "b", max_queue_size=1000)
    Publisher(network, "a").publish(*range(20))
    network.wire("b", "a").stops_at = Fetch
    # Each starts from another time, and so has a page of its own.
    subscribers = [Subscriber(network, "b", since_microseconds=t, local=True) for t in range(4)]
    network.release("b", "a")
    assert network.status("a")["counters"]["pages_dropped"] > 0
    assert [each.received for each in subscribers] == [list(range(20))] * 4


# Fences


def test_a_subscription_ignores_the_live_feed_until_its_fence():
    network = chain("a", "b")
    publisher, live = Publisher(network, "a"), Subscriber(network, "b")
    publisher.publish(0)
    network.wire("b", "a").stops_at = Fetch
    late = Subscriber(network, "b", since_microseconds=0)
    publisher.publish(1)
    assert (live.received, late.received) == ([0, 1], [])
    network.release("b", "a")
    publisher.publish(2)
    assert (live.received, late.received) == ([0, 1, 2], [0, 1, 2])


def test_a_link_carries_no_live_events_until_a_fence_has_crossed_it(open_windows):
    network = chain("a", "b")
    publisher, subscriber = Publisher(network, "a"), Subscriber(network, "b")
    publisher.publish(0)
    network.sever("a", "b")
    # More than a page, so that the first one is no fence.
    publisher.publish(1, 2, size=300_000)
    network.mend("a", "b")
    network.sent.clear()
    network.run_until(lambda: network.crossed("b", "a", Fetch))
    network.wire("b", "a").stops_at = Fetch
    publisher.publish(3)
    network.wire("a", "b").paused = True
    network.release("b", "a")
    publisher.publish(4)
    assert [page.fence for page in network.crossed("a", "b", Page)] == [False]
    assert network.link("a", "b")["filters_received"] == 1
    assert not network.crossed("a", "b", Events)
    network.release("a", "b")
    publisher.publish(5)
    assert len(network.crossed("a", "b", Events)) == 1
    assert subscriber.received == [0, 1, 2, 3, 4, 5]


def test_a_new_subscription_starts_live_where_its_broker_is_fenced():
    network = chain("a", "b")
    publisher = Publisher(network, "a")
    publisher.publish(0)
    subscriber = Subscriber(network, "b")
    publisher.publish(1)
    assert subscriber.received == [1]
    assert not network.crossed("b", "a", Probe | Fetch)


def test_a_new_subscription_catches_up_where_its_broker_is_not_fenced():
    network = chain("a", "b")
    publisher = Publisher(network, "a")
    publisher.publish(0)
    network.sever("a", "b")
    subscriber = Subscriber(network, "b")
    assert subscriber.request.done.pending_streams == ["a"]
    publisher.publish(1)
    network.heal("a", "b")
    assert subscriber.received == [1]


def test_a_resumed_subscription_fetches_even_at_a_broker_that_is_fenced():
    network = chain("a", "b", "c")
    publisher, subscriber = Publisher(network, "a"), Subscriber(network, "c")
    publisher.publish(0)
    network.crash("c")
    publisher.publish(1)
    network.roam(subscriber.session, "b")
    publisher.publish(2)
    assert (subscriber.received, subscriber.gaps) == ([0, 1, 2], [])


# Marks


@pytest.mark.parametrize("trouble", ["cut", "roam"])
def test_marks_keep_a_subscription_that_matches_nothing_clear_of_expiry(trouble):
    network = chain("a", "b", retention=Retention(max_age=5, max_size=MIB))
    publisher, subscriber = Publisher(network, "a"), Subscriber(network, "b", "n >= 100")
    publisher.publish(0, 1, 2)
    network.advance(9)
    assert network.status("a")["log"]["events"] == 0
    if trouble == "cut":
        network.sever("a", "b")
        network.heal("a", "b")
    else:
        network.roam(subscriber.session, "a")
    publisher.publish(100)
    assert (subscriber.received, subscriber.gaps) == ([100], [])


@pytest.mark.usefixtures("tiny_windows")
def test_a_mark_does_not_overtake_the_events_that_it_counts():
    network = chain("a", "b")
    publisher, subscriber = Publisher(network, "a"), Subscriber(network, "b")
    publisher.publish(0)
    network.wire("b", "a").paused = True
    publisher.publish(*range(1, 10))
    network.advance(2.5)
    assert network.link("a", "b")["queued_bytes"] > 0
    network.sever("a", "b")
    network.heal("a", "b")
    assert subscriber.received == list(range(10))


def test_marks_do_not_move_a_cursor_that_is_catching_up():
    network = chain("a", "b")
    publisher = Publisher(network, "a")
    publisher.publish(0, 1)
    network.wire("b", "a").stops_at = Fetch
    subscriber = Subscriber(network, "b", since_microseconds=0)
    network.advance(4.5)
    network.roam(subscriber.session, "a")
    network.settle()
    assert subscriber.received == [0, 1]


# Where a subscription starts


@pytest.mark.parametrize("skew_seconds", [-3600, 3600])
def test_an_unknown_stream_is_read_from_the_start_by_its_origins_clock(skew_seconds):
    network = chain("a", "b", skews={"a": skew_seconds})
    network.sever("a", "b")
    publisher = Publisher(network, "a")
    publisher.publish(0)
    network.advance(1)
    subscriber = Subscriber(network, "b")
    publisher.publish(1)
    network.advance(1)
    network.heal("a", "b")
    assert (subscriber.received, subscriber.gaps) == ([1], [])


def test_a_late_answer_to_a_probe_makes_the_start_early_and_never_late():
    network = chain("a", "b")
    network.sever("a", "b")
    publisher = Publisher(network, "a")
    publisher.publish(0)
    network.advance(3)
    publisher.publish(1)
    network.advance(0.5)
    subscriber = Subscriber(network, "b")
    publisher.publish(2)
    network.mend("a", "b")
    network.wire("a", "b").stops_at = Reading
    network.advance(1)
    network.release("a", "b")
    assert subscriber.received == [1, 2]


def test_a_subscription_keeps_its_start_when_it_moves_to_another_broker():
    network = chain("a", "b")
    network.sever("a", "b")
    publisher = Publisher(network, "a")
    publisher.publish(0)
    network.advance(1)
    subscriber = Subscriber(network, "b")
    publisher.publish(1)
    network.advance(1)
    network.roam(subscriber.session, "a")
    network.settle()
    assert subscriber.received == [1]


# Changing a subscription's filters


@pytest.mark.usefixtures("tiny_slices")
@pytest.mark.parametrize("broker", ["a", "c"])
def test_an_update_neither_loses_nor_repeats_what_matches_both_filters(broker):
    network = chain("a", "b", "c")
    publisher = Publisher(network, "a")
    subscriber = Subscriber(network, broker, "x < 10", "y = 1", "y = 2")
    publisher.publish(0, x=7)
    subscriber.session.update(subscriber.inbox, ["y = 3", "y = 4", "x > 5"])
    published = publisher.publish_at_every_step(x=7)
    assert subscriber.received == [0, *published]


def test_an_update_holds_from_its_return():
    network = chain("a", "b", "c")
    publisher, subscriber = Publisher(network, "a"), Subscriber(network, "c", "x = 1")
    publisher.publish(0, x=1)
    request = subscriber.session.update(subscriber.inbox, ["x = 2"])
    network.wire("b", "a").paused = True
    network.settle()
    assert not request.answered
    network.wire("b", "a").paused = False
    network.run_until(lambda: request.answered)
    publisher.publish(1, x=1)
    publisher.publish(2, x=2)
    assert subscriber.received == [0, 2]


def test_an_update_voids_a_fetch_made_with_the_old_filters():
    network = chain("a", "b")
    publisher = Publisher(network, "a")
    publisher.publish(0, x=0)
    network.wire("b", "a").stops_at = Fetch
    subscriber = Subscriber(network, "b", "x = 1", local=True)
    request = subscriber.session.update(subscriber.inbox, ["x = 2"])
    network.settle()
    assert request.answered
    publisher.publish(1, x=2)
    network.release("b", "a")
    assert subscriber.received == [1]


def test_an_origin_that_only_one_cursor_names_concerns_nobody_else():
    network = chain("a", "b")
    earlier, odd = Subscriber(network, "b"), Subscriber(network, "b")
    odd.inbox.cursor.positions["test/invented"] = Position(1, 1)
    network.roam(odd.session, "b")
    network.settle()
    later = Subscriber(network, "b")
    assert [each.inbox.pending_origins for each in (earlier, later)] == [set(), set()]
    assert odd.inbox.pending_origins == {"test/invented"}
    network.disconnect(odd.session)
    network.advance(31)
    assert (network.routers["b"].parts.feeds.by_stream, earlier.gaps, later.gaps) == ({}, [], [])
