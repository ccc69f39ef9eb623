"""A feature can be added to a router, or taken out of it, with no other change."""

from collections import Counter
from dataclasses import replace

import pytest

from contrada.protocol import frames
from contrada.protocol.batch import Batch
from contrada.router.core import inputs
from contrada.router.core.effects import DurableFilters, Send
from contrada.router.core.feature import Feature, Handlers
from contrada.router.core.features import FEATURES
from contrada.router.core.sessions.publishing import Published
from contrada.topology.model import PeerCluster
from tests.network import Network, Publisher, Subscriber, chain


class Census(Feature):
    """Counts each client's events, and refuses subscriptions to everything."""

    def __init__(self, parts):
        super().__init__(parts)
        self.events = Counter()

    def handlers(self):
        return Handlers(from_client={frames.Subscribe: self.guard}, signals={Published: self.count})

    def status(self):
        return {"census": dict(self.events)}

    def count(self, published):
        self.events[published.client.name] += len(published.batch.contents.rows)

    def guard(self, client, request):
        if is_refused := "TRUE" in request.filters:
            self.parts.subscriptions.on_subscribe(client, request, "ask for less")
        return is_refused


def test_a_new_feature_sees_frames_and_signals(monkeypatch):
    monkeypatch.setattr(Network, "features", [*FEATURES, Census])
    network = chain("a", "b")
    greedy, modest = Subscriber(network, "b", "TRUE"), Subscriber(network, "b", "n > 1")
    (publisher := Publisher(network, "a")).publish(1, 2, 3)
    [refusal] = network.crossed("b", greedy.name, frames.Refused)
    assert (refusal.reason, modest.received) == ("ask for less", [2, 3])
    assert network.status("a")["census"] == {publisher.name: 3}


@pytest.mark.parametrize("left_out", FEATURES, ids=lambda each: each.__name__)
def test_events_are_routed_and_repaired_without(left_out, monkeypatch):
    monkeypatch.setattr(Network, "features", [each for each in FEATURES if each is not left_out])
    network = chain("a", "b", "c")
    subscriber, publisher = Subscriber(network, "c", "n > 1"), Publisher(network, "a")
    publisher.publish(1, 2)
    network.sever("a", "b")
    publisher.publish(0, 3)
    network.heal("a", "b")
    publisher.publish(4)
    assert (subscriber.received, subscriber.gaps) == ([2, 3, 4], [])
    assert network.link("a", "b")["events_sent"] == 3


def effects_of(network, broker, session, *arrived):
    """What a broker does when these frames of a client's come in one read."""
    number = network.wire(network.name_of(session), broker).number
    return network.routers[broker].step(inputs.Received(number, arrived), network.now)


def test_no_feature_decodes_a_batch_that_is_past_a_limit():
    network = chain("a", max_event_size=1000)
    # Decoding it would fail for another reason.
    publish = frames.Publish("p", 1, 0, Batch(b"\xff" * 1001))
    effects = effects_of(network, "a", network.client("a"), publish)
    [goodbye] = [each.frame for each in effects if isinstance(each, Send)]
    assert "over the limit of 1,000" in goodbye.reason


def test_a_signal_is_handled_before_the_next_routing_change():
    network = chain("a")
    network.give(
        "a", inputs.Reload(replace(network.cluster, peers={"far": PeerCluster("far", "a")}))
    )
    opening, closing = frames.Subscribe(1, 7, ["n > 1"], durable="d"), frames.Unsubscribe(2, 7)
    effects = effects_of(network, "a", network.client("a"), opening, closing)
    assert [each.filters for each in effects if isinstance(each, DurableFilters)] == [["n > 1"]]
