"""A new cluster file, in the middle of a stream."""

import dataclasses
import random
from itertools import combinations

import networkx
import pytest

from contrada.router.core import inputs
from contrada.topology.model import Link
from tests.long import mostly_long
from tests.network import Network, Publisher, Subscriber

NAMES = "abcd"


def random_links(rng):
    while True:
        pairs = [rng.sample(pair, 2) for pair in combinations(NAMES, 2) if rng.random() < 0.6]
        graph = networkx.Graph(pairs)
        if len(graph) == len(NAMES) and networkx.is_connected(graph):
            costs = rng.sample(range(1, 20), len(pairs))
            return [
                Link(*pair, cost, heartbeat_seconds=rng.choice([1.0, 2.0]))
                for pair, cost in zip(pairs, costs, strict=True)
            ]


@pytest.mark.parametrize("seed", mostly_long(range(25), quick=10))
def test_brokers_take_up_new_links_one_by_one_with_nothing_lost(seed):
    rng = random.Random(seed)
    network = Network([dataclasses.astuple(link) for link in random_links(rng)], NAMES)
    publisher, subscriber = Publisher(network, "a"), Subscriber(network, "d")
    for round in range(3):
        links = random_links(rng)
        cluster = dataclasses.replace(network.cluster, links=tuple(links))
        for step, name in enumerate(rng.sample(NAMES, len(NAMES))):
            publisher.session.publish({"n": round * len(NAMES) + step}, None)
            for _ in range(rng.randrange(20)):
                if choices := network.ready():
                    network.step(rng.choice(choices))
            network.give(name, inputs.Reload(cluster))
            if rng.random() < 0.5:
                network.advance(rng.choice([0.01, 0.3]))
    network.advance(40)
    assert (subscriber.received, subscriber.gaps) == (list(range(3 * len(NAMES))), [])
    graph = networkx.Graph((link.dialler, link.listener, {"weight": link.cost}) for link in links)
    tree = networkx.minimum_spanning_tree(graph)
    for name in NAMES:
        states = {peer: link["state"] for peer, link in network.status(name)["links"].items()}
        assert states == {p: "active" if p in tree[name] else "standby" for p in graph[name]}
        connections = network.routers[name].parts.connections.by_number
        assert len(connections) == len(graph[name]) + (name in "ad")
