"""An event that somebody wants is never quenched, in whatever order frames arrive."""

import dataclasses
import random
from operator import itemgetter

import pytest

from contrada.client.core.sending.interest import TRIAL_BEATS
from contrada.covering.advertisement import Advertisement
from contrada.covering.filter import Filter
from contrada.protocol import frames
from contrada.protocol.limits import HEARTBEAT_SECONDS, LEASE_SECONDS
from contrada.router.core.sessions.clients import GRACE_SECONDS
from contrada.router.core.tuning import DEFAULT_TUNING, Tuning
from contrada.topology.strategy import STRATEGIES
from tests.network import TREE_SECONDS, Network, Publisher, Subscriber, chain

TRIANGLE = [("a", "b"), ("b", "c"), ("c", "d"), ("b", "d", 10)]


class Quencher(Publisher):
    def __init__(self, network, broker, quench=True):
        super().__init__(network, broker)
        self.number, _ = self.session.advertise(Advertisement(Filter("n >= 0")), quench)
        self.session.interest.try_out(self.number)
        network.settle()

    def wanted(self, n):
        return self.session.publishing.wanted(self.number, {"n": n})

    def sends(self, n):
        before = self.lane.published
        self.session.publish({"n": n}, None)
        return self.lane.published > before


def shuffle_through(network, choose, check, seconds=0.0):
    """Take one step at a time, in any order, and check after each."""
    end = network.seconds + seconds
    while (choices := network.ready()) or network.seconds < end:
        if choices:
            network.step(choose(choices))
        else:
            network._wait(end)
        check()


def nobody_listens(network, asker, n, choose=itemgetter(0)):
    survey = asker.survey(frames.LISTENERS, 0, asker.prepare_request({"n": n}, None))
    shuffle_through(network, choose, lambda: None)
    assert survey.answered
    return all(facts["nobody"] for facts in survey.reports.values())


def with_strategy(network, name):
    network.cluster = dataclasses.replace(network.cluster, strategy=STRATEGIES[name])
    for broker in list(network.routers):
        network.crash(broker)
    network.wires.clear()
    for broker in network.cluster.brokers:
        network.start(broker)
    network.advance(0.5)
    return network


@pytest.mark.parametrize("strategy", STRATEGIES)
def test_once_subscribe_has_returned_its_events_are_sent(strategy):
    for seed in range(12):
        chance = random.Random(seed)
        network = with_strategy(chain("a", "b", "c"), strategy)
        publisher = Quencher(network, chance.choice("abc"))
        is_exact = strategy not in ("flooding", "hierarchical", "centralized")
        assert not (is_exact and publisher.sends(0))
        # The second is covered by the first, and the third by neither.
        waiting = {}
        for n, text in [(1, "n < 5"), (2, "n = 2"), (7, "n = 7")]:
            session = network.client(chance.choice("abc"))
            waiting[n] = session, text
        waiting = {n: (s, *network.subscribe(s, text)) for n, (s, text) in waiting.items()}
        sent = []

        def check(waiting=waiting, sent=sent, publisher=publisher):
            for n, (_, _, request) in waiting.items():
                if request.answered and n not in sent:
                    sent.append(n)
                    assert publisher.sends(n)

        shuffle_through(network, chance.choice, check)
        for n, (session, inbox, _) in waiting.items():
            assert n in [event["n"] for event in network.read(session, inbox)], seed
        assert not (is_exact and "merging" not in strategy and publisher.sends(9))


@pytest.mark.parametrize("seed", range(30))
def test_a_subscription_older_than_the_advertisement_is_never_unwanted(seed):
    network = chain("a", "b", "c")
    Subscriber(network, "c", "n = 1")
    session = network.client("a")
    number, request = session.advertise(Advertisement(Filter("n >= 0")), True)

    def check():
        assert not request.answered or session.publishing.wanted(number, {"n": 1})

    shuffle_through(network, random.Random(seed).choice, check)
    assert not session.publishing.wanted(number, {"n": 2})


@pytest.mark.parametrize("strategy", ["covering+advertisements", "covering"])
@pytest.mark.parametrize("seed", range(20))
def test_nothing_wanted_is_quenched_while_links_fail_and_return(seed, strategy):
    chance = random.Random(seed)
    network = with_strategy(Network(TRIANGLE), strategy)
    publisher, subscriber = Quencher(network, "a"), Subscriber(network, "d", "n = 1")

    def check():
        assert publisher.wanted(1)

    for _ in range(4):
        link = chance.choice(TRIANGLE)[:2]
        network.refusing = {link} if chance.random() < 0.5 else set()
        network.cut(*link)
        shuffle_through(network, chance.choice, check, chance.choice([0.01, TREE_SECONDS, 0.6]))
    network.refusing = set()
    shuffle_through(network, chance.choice, check, 5)
    assert (publisher.sends(2), publisher.sends(1)) == (False, True)
    network.settle()
    assert subscriber.received == [1]


def test_everything_is_wanted_until_the_filters_have_come_over_a_standby_link():
    network = Network(TRIANGLE)
    publisher = Quencher(network, "a")
    Subscriber(network, "d", "n = 1")
    network.wire("d", "b").stops_at = frames.Routes
    network.sever("c", "d")
    network.advance(2)
    assert publisher.wanted(1)
    network.release("d", "b")
    network.advance(1)
    assert (publisher.wanted(1), publisher.wanted(2)) == (True, False)


def test_one_who_subscribes_beyond_a_partition_gets_what_was_published_meanwhile():
    network = chain("a", "b", "c")
    publisher = Quencher(network, "a")
    network.sever("b", "c")
    subscriber = Subscriber(network, "c", "n = 1")
    network.advance(20)
    publisher.publish(1)
    network.heal("b", "c")
    network.advance(1)
    assert (subscriber.received, publisher.wanted(2)) == ([1], False)


def test_the_subscribers_of_a_restarted_broker_get_time_to_return():
    network = chain("a", "b")
    publisher, subscriber = Quencher(network, "a"), Subscriber(network, "b", "n = 1")
    network.restart("b")
    network.advance(DEFAULT_TUNING.return_seconds / 2)
    publisher.publish(1)
    network.roam(subscriber.session, "b")
    network.advance(DEFAULT_TUNING.return_seconds)
    assert (subscriber.received, publisher.wanted(2)) == ([1], False)


@pytest.mark.parametrize("old", "abc")
@pytest.mark.parametrize("new", "abc")
def test_a_subscriber_that_is_moving_still_wants_its_events_and_requests(old, new):
    network = chain("a", "b", "c")
    publisher, subscriber = Quencher(network, "a"), Subscriber(network, old, "n = 1")
    network.disconnect(subscriber.session)
    network.advance(GRACE_SECONDS - 0.1)
    publisher.publish(1)
    assert not nobody_listens(network, publisher.session, 1)
    network.roam(subscriber.session, new)
    network.advance(GRACE_SECONDS)
    assert (subscriber.received, subscriber.gaps, publisher.wanted(1)) == ([1], [], True)
    network.disconnect(subscriber.session)
    network.advance(GRACE_SECONDS + 0.1)
    assert not publisher.wanted(1)
    assert nobody_listens(network, publisher.session, 1)


@pytest.mark.parametrize("frozen_at", [0.1, 1.9, 2.1])
def test_a_frozen_publisher_holds_one_subscription_up_briefly_and_loses_nothing(frozen_at):
    network = chain("a", "b")
    publisher = Quencher(network, "a")
    network.advance(frozen_at)
    network.wire("a", publisher.name).paused = True
    frozen = network.seconds
    subscriber = Subscriber(network, "b", "n = 1")
    assert not subscriber.request.answered
    network.run_until(lambda: subscriber.request.answered)
    assert network.seconds - frozen <= LEASE_SECONDS
    assert publisher.sends(1)
    network.release("a", publisher.name)
    network.advance(HEARTBEAT_SECONDS)
    assert (subscriber.received, publisher.wanted(1), publisher.wanted(2)) == ([1], True, False)


def test_a_silent_publisher_holds_up_nobody_and_is_told_when_it_wakes():
    network = chain("a", "b")
    publisher = Quencher(network, "a")
    network.wire(publisher.name, "a").paused = True
    network.advance(LEASE_SECONDS + 0.1)
    assert Subscriber(network, "b", "n = 1").request.answered
    network.release(publisher.name, "a")
    assert (publisher.wanted(1), publisher.wanted(2)) == (True, False)


def test_offline_everything_is_sent_and_the_next_broker_is_asked():
    network = chain("a", "b")
    publisher = Quencher(network, "a")
    network.disconnect(publisher.session)
    assert Subscriber(network, "b", "n = 1").request.answered
    assert publisher.sends(2)
    network.roam(publisher.session, "b")
    network.settle()
    assert (publisher.sends(1), publisher.sends(2)) == (True, False)


@pytest.mark.parametrize("tracked", [300, 10_000])
def test_with_too_many_filters_everything_is_wanted_until_they_leave(tracked):
    network = chain("a", "b", tuning=Tuning(max_quench_filters=tracked))
    publisher = Quencher(network, "a")
    Subscriber(network, "b", "n = 0.5")
    many = Subscriber(network, "b", *(f"n = {n}" for n in range(400)))
    assert publisher.wanted(1000)
    assert max(len(f.added) for f in network.crossed("a", publisher.name, frames.Wanted)) <= 256
    network.leave(many.session)
    network.settle()
    assert (publisher.wanted(0.5), publisher.wanted(1)) == (True, False)


def test_an_advertisement_that_never_asks_soon_costs_nothing():
    network = chain("a", "b")
    publisher = Quencher(network, "a", quench=False)
    network.advance((TRIAL_BEATS + 1) * HEARTBEAT_SECONDS)
    network.sent.clear()
    Subscriber(network, "b", "n = 1")
    network.advance(2 * HEARTBEAT_SECONDS)
    assert network.routers["a"].parts.table.journals == []
    assert not network.crossed("a", publisher.name, frames.Wanted | frames.Lease)
    assert publisher.wanted(2)
    network.settle()
    assert (publisher.wanted(1), publisher.wanted(2), publisher.sends(2)) == (True, False, True)


@pytest.mark.parametrize("strategy", STRATEGIES)
def test_a_request_finds_whether_anyone_listens(strategy):
    for seed in range(6):
        chance = random.Random(seed)
        network = with_strategy(chain("a", "b", "c"), strategy)
        asker = network.client("abc"[seed % 3])
        Subscriber(network, chance.choice("abc"), "n = 1")
        assert [nobody_listens(network, asker, n, chance.choice) for n in (1, 2)] == [False, True]
        network.sever("b", "c")
        assert not nobody_listens(network, asker, 2, chance.choice)


@pytest.mark.parametrize("topic", [frames.CLOCK, frames.WATERMARK, frames.ADVERTISEMENTS])
def test_a_survey_that_anyone_may_make_carries_nothing_of_theirs_to_other_brokers(topic):
    network = chain("a", "b")
    survey = network.client("a").survey(topic, 0, bytes(100_000), "x" * 100_000)
    network.settle()
    assert sorted(survey.reports) == ["a", "b"]
    assert [(f.event, f.client) for f in network.crossed("a", "b", frames.Survey)] == [(b"", "")]
