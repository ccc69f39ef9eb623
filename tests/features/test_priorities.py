"""Priorities and expiry, with the order of every frame in the test's hands."""

import time
from datetime import timedelta

import pytest

import contrada
import contrada.testing
from contrada.client.driving.state_file import StateFile
from contrada.covering.reserved import EXPIRES
from contrada.protocol import frames
from contrada.protocol.instant import microseconds
from contrada.protocol.limits import WINDOW_SIZE
from contrada.protocol.priorities import HIGH, LOW, NORMAL
from contrada.router.core import inputs
from tests.network import Network, Publisher, Subscriber, chain
from tests.processes import wait_until

SIZE = 100_000
WINDOW = WINDOW_SIZE // SIZE + 1


def send(publisher, n, priority=NORMAL, size=0, ttl=None):
    marks = ttl and {EXPIRES: microseconds(publisher.network.now.wall + ttl)}
    assert publisher.session.publish({"n": n}, bytes(size), priority, marks)
    publisher.network.settle()


def warmed(**settings):
    network = chain("a", "b", "c", stall_timeout=30, **settings)
    subscriber, publisher = Subscriber(network, "c"), Publisher(network, "a")
    for priority in (LOW, NORMAL, HIGH):
        send(publisher, -1, priority)
    assert subscriber.received == [-1] * 3
    subscriber.received.clear()
    return network, publisher, subscriber


@pytest.mark.parametrize(("backlog", "urgent"), [(LOW, NORMAL), (NORMAL, HIGH)])
@pytest.mark.parametrize("hop", [("client1", "a"), ("a", "b"), ("b", "c"), ("c", "client0")])
def test_an_urgent_event_waits_behind_one_window_at_most(hop, backlog, urgent):
    """The backlog fills every queue before the hop, and the publisher's own."""
    network, publisher, subscriber = warmed(max_queue_size=300_000)
    network.wire(*hop).paused = True
    for n in range(100):
        send(publisher, n, backlog, SIZE)
    assert publisher.session.outbox.send_queues[backlog].unsent
    send(publisher, 1000, urgent)
    network.wire(*hop).paused = False
    network.run_until(lambda: len(subscriber.received) == 101)
    assert subscriber.received.index(1000) <= WINDOW
    assert [n for n in subscriber.received if n != 1000] == list(range(100))


def test_unread_events_are_read_most_urgent_first():
    _, publisher, subscriber = warmed()
    for n, priority in enumerate([LOW, NORMAL, HIGH] * 2):
        send(publisher, n, priority)
    assert subscriber.received == [2, 5, 1, 4, 0, 3]


def test_every_priority_fails_over_and_survives_a_restart(tmp_path):
    ring = [("a", "b"), ("b", "c"), ("a", "d", 5), ("d", "c", 5)]
    network = Network(ring, disks={"a": tmp_path})
    subscriber, publisher = Subscriber(network, "c"), Publisher(network, "a")
    for n in range(30):
        if n == 5:
            network.wire("b", "c").paused = True
        elif n == 10:
            network.crash("b")
        elif n == 20:
            network.disconnect(subscriber.session)
        send(publisher, n, n % 3)
    network.restart("a")
    network.roam(subscriber.session, "d")
    network.advance(3)
    for priority in range(3):
        assert [n for n in subscriber.received if n % 3 == priority] == [*range(priority, 30, 3)]
    assert (subscriber.gaps, subscriber.inbox.pending_origins) == ([], frozenset())


def test_a_withdrawal_waits_behind_every_priority():
    network, publisher, subscriber = warmed()
    network.wire("a", "b").paused = True
    for n in range(30):
        send(publisher, n, LOW, SIZE)
    network.disconnect(publisher.session)
    network.settle()
    network.release("a", "b")
    kinds = [type(f) for f in network.crossed("a", "b", (frames.Events, frames.Withdraw))]
    assert (kinds[-1], subscriber.received) == (frames.Withdraw, list(range(30)))


def test_a_link_that_stays_saturated_still_moves_a_lower_priority():
    network, publisher, subscriber = warmed()
    answers = network.wire("b", "a")
    answers.paused = True
    for n in range(30):
        send(publisher, n, HIGH, SIZE)
    send(publisher, 1000, LOW)
    for n in range(30, 120):
        send(publisher, n, HIGH, SIZE)
        network.advance(0.001)
        if n % 3 == 0:
            network.deliver(answers)
        assert network.link("a", "b")["queued_bytes"] > SIZE
    assert 1000 in subscriber.received


def test_a_drain_survives_the_first_event_of_a_priority():
    network = chain("a", "b")
    subscriber, publisher = Subscriber(network, "b"), Publisher(network, "a")
    send(publisher, 0)
    network.wire(subscriber.name, "b").paused = True
    network.give("b", inputs.Drain())
    network.advance(0.2)
    send(publisher, 1, HIGH)
    network.release(subscriber.name, "b")
    network.run_until(lambda: subscriber.session.lost)
    assert subscriber.received == [1, 0]


@pytest.mark.parametrize("skew", [-3600, 0, 3600])
def test_expired_events_are_not_replayed_whatever_the_clocks_say(skew):
    network = chain("a", "b", skews={"a": skew, "b": -skew})
    subscriber, publisher = Subscriber(network, "b"), Publisher(network, "a")
    send(publisher, 0, ttl=5)
    assert subscriber.received == [0]
    network.sever("a", "b")
    for n, ttl in enumerate([5, 60, None, 5], 1):
        send(publisher, n, ttl=ttl)
    network.advance(10)
    network.heal("a", "b")
    assert (subscriber.received, subscriber.gaps) == ([0, 2, 3], [])
    assert network.status("a")["counters"]["events_expired"] == 2
    assert network.link("a", "b")["events_sent"] == 3


def test_waits_in_the_publisher_a_queue_and_the_subscriber_add_up():
    network, publisher, subscriber = warmed()
    network.disconnect(publisher.session)
    for _ in range(WINDOW):
        send(publisher, -1, size=SIZE)
    for n, ttl in enumerate([1, 3, 5, 7]):
        send(publisher, n, size=SIZE, ttl=ttl)
    network.advance(2)
    network.wire("b", "c").paused = True
    network.roam(publisher.session, "a")
    network.wire("c", "b").stops_at = frames.Ack
    network.release("b", "c")
    network.advance(2)
    network.release("c", "b")
    network.advance(2)
    assert subscriber.received == [-1] * WINDOW + [3]
    counted = network.status("b")["counters"]["events_expired"]
    assert (publisher.session.outbox.expired, counted, subscriber.inbox.expired) == (1, 1, 1)


def test_the_state_file_keeps_priorities_and_deadlines(tmp_path, brokers):
    with contrada.connect_sync(
        "127.0.0.1:1", wait=False, state_file=tmp_path / "s", close_timeout=0
    ) as c:
        c.publish({"n": 0}, priority="low", ttl=timedelta(hours=1))
        c.publish({"n": 1}, ttl=0.001)
        c.publish({"n": 2}, priority="high")
        expired_at = time.time() + 0.002
    wait_until(lambda: time.time() > expired_at)
    with contrada.connect_sync(brokers.url("c")) as reader, reader.subscribe() as events:
        with contrada.connect_sync(brokers.url("a"), state_file=tmp_path / "s") as client:
            client.flush()
            assert client.events_expired == 1
        got = [events.get(timeout=30) for _ in range(2)]
    assert sorted((dict(e)["n"], len(e), e.priority, e.origin) for e in got) == [
        (0, 1, "low", "test/a"),
        (2, 1, "high", "test/a"),
    ]
    state = StateFile(tmp_path / "s")
    assert [state.events(priority) for priority in range(3)] == [[], [], []]
    state.close()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"priority": "urgent"}, "priority is one of 'low', 'normal', 'high'"),
        ({"ttl": 0}, "ttl must be over 0 s"),
        ({"ttl": float("inf")}, "at most 100 years"),
        ({"ttl": "5s"}, "ttl is a number of seconds"),
        ({"retain_key": 5}, "a retain_key is text"),
        ({"retain_key": ""}, "a retain_key is text"),
    ],
)
def test_bad_options_publish_nothing(brokers, options, message):
    with contrada.connect_sync(brokers.url()) as client:
        with pytest.raises(contrada.InputError, match=message):
            client.publish({}, **options)
        assert client.events_unacknowledged == 0


def test_marks_cannot_be_forged_and_do_not_break_an_advertisement(brokers):
    with contrada.connect_sync(brokers.url()) as client, client.advertise(attributes=["n"]):
        client.publish({"n": 1}, ttl=60)
        with pytest.raises(contrada.EventError, match="is reserved"):
            client.publish({"n": 1, EXPIRES: 5})
        client.flush()
