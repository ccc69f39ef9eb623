"""Handshakes, heartbeats, backpressure and limits, in virtual time."""

import pytest

from contrada.client.core.receiving import subscribing
from contrada.covering.advertisement import ANYTHING, Advertisement
from contrada.covering.filter import Filter
from contrada.protocol import frames
from contrada.protocol.batch import Batch, Contents
from contrada.protocol.limits import MIB, WINDOW_SIZE
from contrada.protocol.priorities import NORMAL
from contrada.router.core import inputs
from contrada.router.core.effects import Send
from tests.network import Network, chain

STRATEGY = "covering+advertisements"


def answer_to_hello(network, broker, hello):
    router = network.routers[broker]
    router.step(inputs.Connected(999, "stranger"), network.now)
    effects = router.step(inputs.Received(999, [hello]), network.now)
    return next(e.frame for e in effects if isinstance(e, Send) and e.connection == 999)


def test_the_newest_common_version_is_chosen():
    welcome = answer_to_hello(chain("a"), "a", frames.Hello(1, 9, ["teleport"], "future"))
    assert (welcome.version, welcome.capabilities) == (2, [])


@pytest.mark.parametrize(
    ("hello", "reason"),
    [
        (frames.Hello(7, 9, [], "x"), "speaks 1 to 2, and the other side 7 to 9"),
        (frames.Heartbeat(), "the first frame must be Hello"),
        (
            frames.Hello(2, 2, [], "a", frames.Peering("other", "b", STRATEGY, 1, 2.0)),
            "of cluster 'other'",
        ),
        (
            frames.Hello(2, 2, [], "z", frames.Peering("test", "b", STRATEGY, 1, 2.0)),
            "no link on which 'z'",
        ),
        (frames.Hello(2, 2, [], "a", frames.Peering("test", "b", STRATEGY, 1, 0.0)), "10 ms"),
        (frames.Hello(2, 2, [], "a", frames.Peering("test", "b", STRATEGY, 1, 2.0)), "own name"),
        (frames.Hello(2, 2, [], "a", frames.Peering("test", "b", "simple", 1, 2.0)), "disagree"),
    ],
)
def test_a_bad_hello_is_told_why_and_disturbs_no_link(hello, reason):
    network = chain("a", "b")
    assert reason in answer_to_hello(network, "b", hello).reason
    assert network.link("b", "a")["state"] == "active"


def test_a_connection_that_never_says_hello_is_closed():
    network = chain("a")
    router = network.routers["a"]
    router.step(inputs.Connected(999, "stranger"), network.now)
    effects = [
        e for t in (2, 4, 6, 8) for e in router.step(inputs.Tick(), network.now._replace(steady=t))
    ]
    assert Send(999, frames.Goodbye("no handshake came for 6 s")) in effects


def test_heartbeats_keep_an_idle_link_and_silence_ends_it():
    network = chain("a", "b")
    network.advance(30)
    assert network.link("a", "b")["state"] == "active"
    network.wire("b", "a").paused = True
    network.refusing.add("b")
    network.advance(8.5)
    assert "a: the link to b is down: nothing was heard for 6 s" in network.log
    network.refusing.clear()
    network.advance(2.1)
    assert network.link("a", "b")["state"] == "active"


def test_the_dearest_link_of_a_ring_stands_by():
    network = Network([("a", "b", 5), ("b", "c", 1), ("c", "a", 1)])
    assert [network.link("a", peer)["state"] for peer in "bc"] == ["standby", "active"]


def test_a_client_notices_a_silent_broker():
    session = chain("a").client("a")
    for _ in range(4):
        session.beat()
    assert session.lost == "nothing was heard for 6 s"
    assert session.end is None


def flood(network, publisher, count):
    sent = 0
    while sent < count and publisher.outbox.held < 20:
        publisher.publish({"n": publisher.outbox.send_queues[NORMAL].published}, bytes(100_000))
        sent += 1
        network.settle()
    return sent


@pytest.fixture
def congested(monkeypatch):
    monkeypatch.setattr(subscribing, "MAX_UNREAD", MIB)
    network = chain("a", "b", max_queue_size=MIB, stall_timeout=10)
    publisher, subscriber = network.client("a"), network.client("b")
    inbox, _ = network.subscribe(subscriber, "")
    network.settle()
    assert flood(network, publisher, 1000) < 150, "nothing held the publisher back"
    return network, publisher, subscriber, inbox


def test_a_slow_reader_holds_the_publisher_back_and_loses_nothing(congested):
    network, publisher, subscriber, inbox = congested
    assert network.link("a", "b")["queued_bytes"] < MIB + 2 * WINDOW_SIZE
    received = []
    while events := network.read(subscriber, inbox):
        received += [event["n"] for event in events]
        network.settle()
    assert received == list(range(publisher.outbox.send_queues[NORMAL].published))
    assert (
        publisher.outbox.send_queues[NORMAL].acknowledged
        == publisher.outbox.send_queues[NORMAL].published
    )


def test_heartbeats_and_subscriptions_pass_a_full_queue(congested):
    network, *_ = congested
    network.client("b").advertise(ANYTHING)
    _, request = network.subscribe(network.client("a"), "x = 1")
    network.advance(9)
    assert request.answered
    assert network.link("a", "b")["queued_bytes"] > MIB
    assert network.link("b", "a")["state"] == "active"


def test_a_reader_that_stalls_lets_the_others_go_on_and_catches_up_later(congested):
    network, publisher, subscriber, inbox = congested
    network.advance(14.5)
    assert (
        publisher.outbox.send_queues[NORMAL].acknowledged
        == publisher.outbox.send_queues[NORMAL].published
    )
    assert network.routers["b"].status()["counters"]["clients_stalled"] == 1
    received = []
    while events := network.read(subscriber, inbox):
        received += [event["n"] for event in events]
        network.settle()
    assert received == list(range(publisher.outbox.send_queues[NORMAL].published))
    assert not inbox.gaps


def test_a_request_past_a_limit_is_refused_and_changes_nothing():
    network = chain("a", max_subscriptions=3, max_advertisements=1)
    session = network.client("a")
    inbox, _ = network.subscribe(session, "x = 1", "x = 2")
    _, too_many = network.subscribe(session, "x = 3", "x = 4")
    unparsable = session.update(inbox, ["x = 5", "x ="])
    session.advertise(ANYTHING)
    _, second_ad = session.advertise(Advertisement(Filter("x = 1")))
    network.settle()
    assert "4 subscriptions, over the limit of 3" in str(too_many.error)
    assert "column 4" in str(unparsable.error)
    assert "limits.max_advertisements" in str(second_ad.error)
    for x in range(6):
        session.publish({"x": x}, None)
    network.settle()
    assert network.read(session, inbox) == [{"x": 1}, {"x": 2}]


def test_subscriptions_without_filters_are_limited_too():
    network = chain("a", max_subscriptions=3)
    session = network.client("a")
    requests = [network.subscribe(session)[1] for _ in range(4)]
    network.settle()
    assert [bool(each.error) for each in requests] == [False, False, False, True]


def test_a_full_broker_says_so():
    network = chain("a", max_connections=1)
    first, second = network.client("a"), network.client("a")
    assert first.lost is None
    assert "the broker is full" in second.lost


def test_more_requests_than_the_broker_takes_at_once_wait_in_the_client():
    network = chain("a")
    session = network.client("a")
    requests = [network.subscribe(session, f"x = {i}")[1] for i in range(1500)]
    network.settle()
    assert all(request.answered and not request.error for request in requests)


ONE_EVENT = Batch(contents=Contents(("x",), [[1]], None))


@pytest.mark.parametrize(
    ("frame", "reason"),
    [
        (frames.Publish("p", 0, 0, ONE_EVENT), "no advertisement admits"),
        (frames.Publish("p", 0, 0, Batch(b"\x80")), "a batch must be"),
        (frames.Routes(1), "a client may not send Routes"),
        (frames.Ack(5), "not outstanding"),
    ],
)
def test_a_client_that_breaks_the_protocol_is_cut_off_alone(frame, reason):
    network = chain("a")
    good, bad = network.client("a", "good"), network.client("a", "bad")
    network.wire("bad", "a").frames.append(frame)
    network.settle()
    assert reason in bad.lost
    assert good.lost is None


@pytest.mark.parametrize(
    "frame",
    [
        frames.Routes(9, subscriptions=[(70, "x = 1"), (71, "x =")]),
        frames.Routes(9, subscriptions=[(70, "x = 1"), (70, "x = 2")]),
        frames.Routes(9, retractions=[70]),
        frames.Withdraw([70]),
        frames.InForce(70),
        frames.Events(frames.Stamp("o", 0, 0, "p", 0, 0, 0), [0, 1], ONE_EVENT),
    ],
)
def test_a_broker_that_breaks_the_protocol_leaves_no_routes_behind(frame):
    network = chain("a", "b")
    network.wire("a", "b").frames.append(frame)
    network.settle()
    assert network.link("b", "a")["state"] == "down"
    assert not network.routers["b"].parts.table.subscriptions
    network.advance(0.2)
    assert network.link("b", "a")["state"] == "active"
