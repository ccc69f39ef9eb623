"""Brokers join and leave in good order, whatever arrives first."""

import dataclasses
import random
from itertools import pairwise

import pytest

from contrada.router.core import inputs
from contrada.topology.model import Broker, Link
from tests.long import mostly_long
from tests.network import Publisher, Subscriber, chain

NAMES = "abcd"
# Four fill a window, so that events wait in queues, and some of those stall.
PAYLOAD = bytes(300_000)


@pytest.mark.parametrize("seed", mostly_long(range(30), quick=12))
def test_what_stopping_brokers_have_acknowledged_reaches_every_subscriber(seed):
    rng = random.Random(seed)
    network = chain(*NAMES, max_queue_size=len(PAYLOAD), stall_timeout=0.05, drain_timeout=60.0)
    subscribers = [Subscriber(network, name) for name in NAMES]
    origin = rng.choice(NAMES)
    publisher = Publisher(network, origin)
    publisher.publish(0)
    hops = [*pairwise(NAMES), *pairwise(reversed(NAMES))]
    hops += [(name, each.name) for name, each in zip(NAMES, subscribers, strict=True)]
    slow = [network.wire(*hop) for hop in rng.sample(hops, 3)]
    for wire in slow:
        wire.paused = True
    publisher.publish(*range(1, 20), size=len(PAYLOAD))
    network.run_until(lambda: publisher.lane.acknowledged == 20)

    stopping = {origin, *rng.sample(NAMES, rng.randrange(len(NAMES) + 1))}
    for name in rng.sample(sorted(stopping), len(stopping)):
        network.give(name, inputs.Drain())
        network.advance(rng.choice([0, 0, 0.03, 0.15]))
    for wire in slow:
        network.advance(rng.choice([0, 0.1, 0.8]))
        wire.paused = False
    while any(network.routers[name].parts.connections.by_number for name in stopping):
        while choices := network.ready():
            network.step(rng.choice(choices))
        network.advance(0.02)
    network.advance(1)
    assert not [line for line in network.log if "drain_timeout" in line]
    for each in subscribers:
        assert (each.received, each.gaps) == (list(range(20)), [])


@pytest.mark.parametrize("skew_seconds", [0.03, 0.4])
def test_a_lagging_subscriber_is_kept_for_an_origin_that_hears_of_the_stop_a_moment_later(
    skew_seconds,
):
    network = chain("a", "b", max_queue_size=len(PAYLOAD), stall_timeout=0.05, drain_timeout=60.0)
    subscriber, publisher = Subscriber(network, "b"), Publisher(network, "a")
    publisher.publish(0)
    (reading := network.wire("b", subscriber.name)).paused = True
    publisher.publish(*range(1, 20), size=len(PAYLOAD))
    network.run_until(lambda: publisher.lane.acknowledged == 20)
    network.give("b", inputs.Drain())
    network.advance(skew_seconds)
    network.give("a", inputs.Drain())
    network.advance(1)
    # It takes what was queued for it, while the rest is still in the origin's log.
    reading.paused, (pages := network.wire("a", "b")).paused = False, True
    network.advance(0.1)
    pages.paused = False
    network.advance(2)
    assert not any(router.parts.connections.by_number for router in network.routers.values())
    assert (subscriber.received, subscriber.gaps) == (list(range(20)), [])


@pytest.mark.parametrize("origin", "ac")
@pytest.mark.parametrize("comes_back", [True, False])
def test_events_from_an_outage_get_one_more_chance_to_leave(origin, comes_back):
    network = chain("a", "b", "c")
    publisher, subscriber = Publisher(network, origin), Subscriber(network, "b")
    publisher.publish(0)
    network.sever(origin, "b")
    publisher.publish(1)
    network.advance(4)
    if comes_back:
        network.refusing.clear()
    network.give(origin, inputs.Drain())
    network.advance(3.5)
    assert not network.routers[origin].parts.connections.by_number
    assert subscriber.received == ([0, 1] if comes_back else [0])
    warned = any(line.startswith(f"{origin}: stopping with no link to b") for line in network.log)
    assert warned != comes_back


@pytest.mark.parametrize("has_published", [True, False])
def test_a_restart_without_a_disk_is_a_gap_only_after_a_publisher(has_published):
    network = chain("a", "b")
    subscriber = Subscriber(network, "b")
    if has_published:
        Publisher(network, "a").publish(0)
    network.give("a", inputs.Drain())
    network.advance(0.5)
    network.restart("a")
    network.advance(10)
    assert subscriber.received == [0] * has_published
    assert [reason for *_, reason in subscriber.gaps] == ["restarted"] * has_published


def test_a_subscriber_that_moves_to_a_broker_just_added_is_told_of_no_gap():
    network = chain("a", "b")
    publisher, subscriber = Publisher(network, "a"), Subscriber(network, "b")
    publisher.publish(0)
    assert subscriber.received == [0]
    network.advance(1)
    network.cluster = dataclasses.replace(
        network.cluster,
        brokers={**network.cluster.brokers, "new": Broker("new")},
        links=(*network.cluster.links, Link("new", "b")),
    )
    network.give("b", inputs.Reload(network.cluster))
    network.start("new")
    network.roam(subscriber.session, "new")
    publisher.publish(1)
    network.advance(10)
    assert (subscriber.received, subscriber.gaps) == ([0, 1], [])
