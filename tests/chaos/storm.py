"""A random cluster, and the faults that befall it. A subclass says what its clients do."""

import random
from collections import Counter
from dataclasses import replace

import networkx

from contrada.client.core.session import Session
from contrada.protocol.address import Address
from contrada.protocol.limits import Limits, Retention
from contrada.simulations.client_node import ClientNode
from contrada.simulations.network import Network
from contrada.topology.model import Broker, Cluster, Link
from contrada.topology.strategy import parse_strategy
from tests.chaos.losses import Losses
from tests.far_node import FarNode

STORM_SECONDS = 14
EXACT_STRATEGIES = ["covering+advertisements"] * 6 + [
    "merging+advertisements",
    "covering",
    "simple",
]
STRATEGIES = [*EXACT_STRATEGIES, "hierarchical", "flooding"]


class Storm:
    command = "tests.chaos"
    steps_clocks = True

    def __init__(self, seed, tuning):
        self.rng = rng = random.Random(seed)
        self.names = names = [f"b{n}" for n in range(rng.randint(2, 6))]
        self.graph = graph = networkx.Graph()
        for n, name in enumerate(names[1:], 1):
            graph.add_edge(name, rng.choice(names[:n]))
        graph.add_edges_from(rng.sample(names, 2) for _ in range(rng.randint(0, 3)))
        for _, _, link in graph.edges(data=True):
            link["delay_ms"] = rng.choice([0.1, 2, 30, 150])
            if rng.random() < 0.2:
                link["bandwidth_mbps"] = rng.choice([0.05, 0.5])
        leaves = [name for name in names if name not in networkx.articulation_points(graph)]
        self.no_transit = rng.choice(leaves) if rng.random() < 0.2 else None
        brokers = {
            name: Broker(
                name,
                limits=Limits(
                    max_queue_size=rng.choice([1, 1500, 10**6]), stall_timeout=rng.choice([0.01, 1])
                ),
                transit=name != self.no_transit,
                retention=rng.choice([Retention(600.0, 10**8)] * 5 + [Retention(5.0, 4000)]),
            )
            for name in names
        }
        brokers = {name: self.shape(each) for name, each in brokers.items()}
        links = tuple(Link(*rng.sample(ends, 2), rng.randint(1, 3)) for ends in graph.edges)
        # By the seed alone, so that the other choices are the same with it and without.
        self.is_thin = seed % 5 == 4
        if self.is_thin:
            links = tuple(replace(link, via=Address("tunnel", 1)) for link in links)
        self.strategy = rng.choice(STRATEGIES)
        self.cluster = Cluster("chaos", brokers, links, parse_strategy(self.strategy))
        self.disks = set(filter(self.has_disk, names))
        skews = {name: self.skew() for name in names}
        self.network = Network(self.cluster, graph, None, self.disks, skews, tuning)
        self.clock = self.network.clock
        self.nodes = []
        self.first_logs = {name: node.log for name, node in self.network.brokers.items()}
        self.losses = Losses(self)
        self.notes = Counter()
        self.faults = [
            self.crash,
            self.crash,
            self.freeze,
            self.cut,
            self.cut,
            self.roam,
            self.fill_disk,
        ]
        if self.steps_clocks:
            self.faults += [self.step_broker_clock, self.step_client_clock]

    def shape(self, broker):
        return broker

    def has_disk(self, name):
        return self.rng.random() < 0.5

    def keeps_disk(self, name):
        return name in self.disks and self.rng.random() < 0.8

    def skew(self):
        return self.rng.uniform(-3600, 3600)

    def run(self):
        rng, clock = self.rng, self.clock
        clock.run_to(2)
        self.begin()
        # Trouble comes in knots, as the races are where things happen together.
        knots = [rng.uniform(2.1, 2 + STORM_SECONDS) for _ in range(4)]
        actions = rng.choices(self.faults, k=rng.randint(1, 6)) + rng.choices(self.changes, k=8)
        for action in actions + [self.publish] * 25:
            clock.at(rng.choice(knots) + rng.expovariate(rng.choice([0.7, 5, 50])) % 3, action)
        self.calm_at = 5 + STORM_SECONDS
        while clock.now < self.calm_at:
            clock.run_to(self.calm_at)
        self.heal()

    def client(self, state=None, skew=0.0):
        def session(clock):
            return Session("client", self.rng.getrandbits(62), state, clock=clock)

        kind = FarNode if self.is_thin else ClientNode
        self.nodes.append(kind(self.network, session, self.paths(), self.on_change, skew))
        return self.nodes[-1]

    def paths(self):
        # Some clients are a link away from their broker, so their frames take time too.
        brokers = self.rng.sample(self.names, self.rng.randint(1, 2))
        far = self.rng.random() < 0.5
        return [[self.rng.choice(sorted(self.graph[b])), b] if far else [b] for b in brokers]

    def later(self, action, party=None):
        """`party` is the broker or link that is out of service until then."""
        time = self.clock.now + self.rng.choice([0.001, 0.05, 0.5, 3, 9])
        self.losses.outages[party].append((self.clock.now, time))
        self.calm_at = max(self.calm_at, time)
        self.clock.at(time, action)
        # The races are in the moments after a fault begins or ends.
        for moment in (self.clock.now, time):
            for change in (self.publish, self.publish, self.rng.choice(self.changes)):
                delay = self.rng.expovariate(self.rng.choice([2, 20, 500])) % 2
                self.calm_at = max(self.calm_at, moment + delay)
                self.clock.at(moment + delay, change)

    def crash(self):
        node = self.network.brokers[self.rng.choice(self.names)]
        keeps_disk = self.keeps_disk(node.name)
        self.losses.crashes[node.name].append(self.clock.now)
        node.crash(keeps_disk, silently=self.rng.random() < 0.3)
        self.later(node.start, node.name)

    def freeze(self):
        node = self.network.brokers[self.rng.choice(self.names)]
        node.freeze()
        self.later(node.thaw, node.name)

    def cut(self):
        ends = self.rng.choice(list(self.graph.edges))
        self.network.cut(*ends, silently=self.rng.random() < 0.3)
        self.later(lambda: self.network.mend(*ends), frozenset(ends))

    def roam(self):
        self.rng.choice(self.nodes).roam(self.paths(), silently=self.rng.random() < 0.3)

    def some_step(self):
        return self.rng.choice([-1, 1, 1]) * self.rng.choice([0.05, 3, 3600, 30 * 86400])

    def step_broker_clock(self):
        """It often comes with another fault."""
        self.rng.choice([self.crash, self.cut, self.roam, lambda: None])()
        node, step = self.network.brokers[self.rng.choice(self.names)], self.some_step()
        node.skew += step
        self.losses.steps[node.name].append((self.clock.now, step))
        self.notes["clocks stepped"] += 1
        self.later(lambda: None)

    def step_client_clock(self):
        node, step = self.rng.choice(self.nodes), self.some_step()
        node.skew += (step := step if self.may_step_back(node) else abs(step))
        self.losses.client_clock_went_forward |= step > 0
        self.notes["clocks stepped"] += 1
        self.later(lambda: None)

    def may_step_back(self, node):
        return True

    def fill_disk(self):
        node = self.network.brokers[self.rng.choice(self.names)]
        node.disk_is_full = True
        self.later(lambda: setattr(node, "disk_is_full", False))
