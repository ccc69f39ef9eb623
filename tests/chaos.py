"""The real routers and sessions under random faults. The seed picks everything.

    python -m tests.chaos --seed 17         replays one trial
    python -m tests.chaos --seeds 10000     runs many, on all cores

The oracle knows each filter as a set of numbers, and watches what each log takes in.
"""

import argparse
import contextlib
import multiprocessing
import random
import sys
import traceback
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from unittest import mock

import networkx

from contrada.client import subscribing
from contrada.client.inbox import Inbox
from contrada.client.session import Session
from contrada.client.terms import Terms
from contrada.covering.advertisement import Offer
from contrada.covering.filter import parse_shared
from contrada.protocol.limits import Limits, Retention
from contrada.protocol.priorities import NORMAL
from contrada.router.core import connections, lane, pages, parts, propagation
from contrada.router.core.log import Log
from contrada.simulations.client_node import ClientNode
from contrada.simulations.network import Network
from contrada.topology.model import Broker, Cluster, Link
from contrada.topology.strategy import parse_strategy

VALUES = range(6)
STORM_SECONDS = 14
EXACT_STRATEGIES = ["covering+advertisements"] * 6 + [
    "merging+advertisements",
    "covering",
    "simple",
]
STRATEGIES = [*EXACT_STRATEGIES, "hierarchical", "flooding"]


class Cursors(dict):
    """A state file with no events in it."""

    load_cursor, save_cursor = dict.get, dict.__setitem__

    def events(self, priority):
        return ()

    def __bool__(self):
        return True


@dataclass(eq=False)
class Reader:
    node: ClientNode
    terms: Terms
    slow: bool
    filters: list
    """Sets of values. While `request` is unanswered, the last two may both be in force."""
    inbox: Inbox = None
    request: object = None
    owed: set = field(default_factory=set)
    received: list = field(default_factory=list)
    gaps: list = field(default_factory=list)


@dataclass(eq=False)
class Writer:
    node: ClientNode
    values: list
    advertisement: tuple = None


def text_of(values):
    return f"x BETWEEN {min(values)} AND {max(values)}"


class Trial:
    def __init__(self, seed):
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
        links = tuple(Link(*rng.sample(ends, 2), rng.randint(1, 3)) for ends in graph.edges)
        self.strategy = rng.choice(STRATEGIES)
        self.cluster = Cluster("chaos", brokers, links, parse_strategy(self.strategy))
        self.disks = {name for name in names if rng.random() < 0.5}
        skews = {name: rng.uniform(-3600, 3600) for name in names}
        self.network = Network(self.cluster, graph, None, self.disks, skews)
        self.clock = self.network.clock
        self.nodes, self.readers, self.events = [], [], []
        self.by_id = {}
        self.logged = defaultdict(list)
        """For each event: its origin, that origin's count of lost logs, and its sequence number."""
        self.lost_logs = Counter()
        self.notes = Counter()

    # The storm

    def run(self):
        rng, clock = self.rng, self.clock
        clock.run_to(2)
        self.writers = [Writer(self.client(), VALUES) for _ in range(rng.randint(1, 3))]
        self.homes = [self.client(Cursors()) for _ in range(rng.randint(1, 3))]
        self.subscribe()
        faults = [
            self.crash,
            self.crash,
            self.freeze,
            self.cut,
            self.cut,
            self.roam,
            self.fill_disk,
        ]
        self.changes = changes = [
            self.subscribe,
            self.subscribe,
            self.update,
            self.reopen,
            self.advertise,
        ]
        # Trouble comes in knots, as the races are where things happen together.
        knots = [rng.uniform(2.1, 2 + STORM_SECONDS) for _ in range(4)]
        actions = rng.choices(faults, k=rng.randint(1, 6)) + rng.choices(changes, k=8)
        for action in actions + [self.publish] * 25:
            clock.at(rng.choice(knots) + rng.expovariate(rng.choice([0.7, 5, 50])) % 3, action)
        self.calm_at = 5 + STORM_SECONDS
        while clock.now < self.calm_at:
            clock.run_to(self.calm_at)
        self.heal()

    def client(self, state=None):
        session = Session("client", self.rng.getrandbits(62), state)
        self.nodes.append(ClientNode(self.network, session, self.paths(), self.on_change))
        return self.nodes[-1]

    def paths(self):
        # Some clients are a link away from their broker, so their frames take time too.
        brokers = self.rng.sample(self.names, self.rng.randint(1, 2))
        far = self.rng.random() < 0.5
        return [[self.rng.choice(sorted(self.graph[b])), b] if far else [b] for b in brokers]

    def later(self, action):
        time = self.clock.now + self.rng.choice([0.001, 0.05, 0.5, 3, 9])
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
        keeps_disk = node.name in self.disks and self.rng.random() < 0.8
        self.lost_logs[node.name] += not keeps_disk
        node.crash(keeps_disk, silently=self.rng.random() < 0.3)
        self.later(node.start)

    def freeze(self):
        node = self.network.brokers[self.rng.choice(self.names)]
        node.freeze()
        self.later(node.thaw)

    def cut(self):
        ends = self.rng.choice(list(self.graph.edges))
        self.network.cut(*ends, silently=self.rng.random() < 0.3)
        self.later(lambda: self.network.mend(*ends))

    def roam(self):
        self.rng.choice(self.nodes).roam(self.paths(), silently=self.rng.random() < 0.3)

    def fill_disk(self):
        node = self.network.brokers[self.rng.choice(self.names)]
        node.disk_is_full = True
        self.later(lambda: setattr(node, "disk_is_full", False))

    # The clients

    def some_values(self):
        low, high = sorted(self.rng.choices(VALUES, k=2))
        return range(low, high + 1)

    def subscribe(self):
        rng = self.rng
        durable = f"d{len(self.readers)}" if rng.random() < 0.4 else None
        replay = rng.uniform(0, self.clock.now - 1.5) if rng.random() < 0.2 else None
        terms = Terms(durable, replay_seconds=replay, local=rng.random() < 0.3)
        reader = Reader(rng.choice(self.homes), terms, rng.random() < 0.25, [self.some_values()])
        self.readers.append(reader)
        self.open(reader)
        if replay:
            # Only what was published within that time is sure to be stamped within it.
            recent = (n for n, (_, x, at) in enumerate(self.events) if at > self.clock.now - replay)
            reader.owed = {n for n in recent if self.events[n][1] in reader.filters[-1]}

    def open(self, reader):
        texts, node = [text_of(reader.filters[-1])], reader.node
        reader.inbox, reader.request = node.session.subscribe(texts, reader.terms, node.now)
        node.wake_writer()

    def update(self):
        reader = self.rng.choice(self.readers)
        if reader.request.answered:
            reader.filters.append(values := self.some_values())
            reader.request = reader.node.session.update(reader.inbox, [text_of(values)])
            reader.node.wake_writer()
            reader.owed = {n for n in reader.owed if self.events[n][1] in values}

    def reopen(self):
        """A durable subscription closes with events unread, and resumes."""
        reader = self.rng.choice(self.readers)
        if reader.terms.durable and reader.request.answered:
            reader.gaps += reader.inbox.gaps
            reader.node.session.subscribing.unsubscribe(reader.inbox, cleanly=True)
            reader.filters.append(reader.filters[-1])
            self.open(reader)

    def advertise(self):
        writer = self.rng.choice(self.writers)
        session, old = writer.node.session, writer.advertisement
        if old and not old[1].answered:
            return
        if old:
            session.publishing.unadvertise(old[0])
        writer.values = self.some_values()
        writer.advertisement = session.advertise(Offer(parse_shared(text_of(writer.values))))
        writer.node.wake_writer()

    def publish(self, writer=None):
        writer = writer or self.rng.choice(self.writers)
        outbox = writer.node.session.outbox.lanes[NORMAL]
        for _ in range(self.rng.choice([1, 1, 2, 6])):
            x, number = self.rng.choice(writer.values), len(self.events)
            self.by_id[outbox.publisher, outbox.published] = number
            self.events.append((writer, x, self.clock.now))
            writer.node.session.publish({"x": x, "n": number}, None)
            for reader in self.readers:
                in_force = reader.filters[-1:] if reader.request.answered else reader.filters[-2:]
                is_open = reader.request.answered or len(reader.filters) > 1
                if is_open and all(x in values for values in in_force):
                    reader.owed.add(number)
        writer.node.wake_writer()

    def on_change(self, key):
        for reader in self.readers:
            if reader.inbox is key and not reader.slow:
                self.read(reader)

    def read(self, reader):
        while events := reader.node.session.subscribing.read(reader.inbox, True, self.clock.now):
            reader.received += [(event["n"], event.origin) for event in events]
            reader.node.wake_writer()

    def on_logged(self, entry):
        stamp = entry.stamp
        for offset in range(entry.rows):
            place = (stamp.origin, self.lost_logs[stamp.origin], stamp.sequence + offset)
            self.logged[self.by_id[stamp.publisher, stamp.number + offset]].append(place)

    # The calm

    def heal(self):
        for reader in self.readers:
            reader.slow = False
            self.read(reader)
        for _ in range(300):
            self.clock.run_to(self.clock.now + 0.5)
            if not (trouble := self.trouble()):
                return
        raise AssertionError(f"it never healed: {trouble}")

    def trouble(self):
        brokers = self.network.brokers.values()
        wires = [node.wire for node in self.nodes] + [w for b in brokers for w in b.wires.values()]
        if self.network.traffic.in_flight or any(not wire or wire.broken for wire in wires):
            return "frames are in flight, or a connection is dead"
        if any(not node.session.welcome or node.session.outbox.held for node in self.nodes):
            return "a client is offline, or has unacknowledged events"
        if any(not each.request.answered or each.inbox.pending_origins for each in self.readers):
            return "a subscription is not in force, or is catching up"
        statuses = [broker.router.status() for broker in brokers]
        if len({status["tree"] for status in statuses}) > 1 or statuses[0]["tree"] is None:
            return "the brokers disagree about the tree"
        if any(link["state"] == "down" for s in statuses for link in s["links"].values()):
            return "a link is down"
        return None

    def links(self):
        return {
            (name, peer): link
            for name, node in self.network.brokers.items()
            for peer, link in node.router.status()["links"].items()
        }

    def check_deliveries(self):
        for index, reader in enumerate(self.readers):
            numbers = [number for number, _ in reader.received]
            assert len(set(numbers)) == len(numbers), f"reader {index} got an event twice"
            for number in numbers:
                assert any(self.events[number][1] in values for values in reader.filters)
            latest = {}
            for number, origin in reader.received:
                name = origin.removeprefix("chaos/")
                if not self.lost_logs[name]:
                    key = self.events[number][0], name
                    assert number > latest.get(key, -1), f"reader {index} got {number} out of order"
                    latest[key] = number
            gaps = reader.gaps + reader.inbox.gaps
            for gap in gaps:
                name = gap.origin.removeprefix("chaos/")
                expired = self.network.brokers[name].router.parts.logs[NORMAL].floor.sequence
                assert self.lost_logs[name] or (gap.reason == "expired" and gap.end <= expired), gap
            for number in reader.owed - set(numbers):
                assert self.logged[number], f"event {number} was acknowledged and never logged"
                for place in self.logged[number]:
                    assert self.is_excused(place, gaps), (
                        f"reader {index} missed {number} at {place}"
                    )
            self.notes.update(deliveries=len(numbers), gaps=len(gaps))

    def is_excused(self, place, gaps):
        origin, life, sequence = place
        log_is_lost = life < self.lost_logs[origin]
        if log_is_lost and not self.network.brokers[origin].router.parts.membership.own.streams:
            # The documented limit: nobody who is left ever heard that this broker had a stream.
            self.notes["unreportable"] += 1
            return True
        return any(
            log_is_lost if gap.end is None else gap.start <= sequence < gap.end
            for gap in gaps
            if gap.origin == f"chaos/{origin}"
        )

    def check_tree_and_traffic(self):
        before = self.links()
        tree = networkx.Graph(ends for ends, link in before.items() if link["state"] == "active")
        assert networkx.is_tree(tree)
        assert len(tree) == len(self.names)
        assert self.no_transit is None or tree.degree(self.no_transit) == 1
        first = len(self.events)
        for writer in self.writers:
            self.publish(writer)
        self.heal()
        after = self.links()
        undisturbed = all(
            (after[e]["state"], after[e]["events_replayed"])
            == (link["state"], link["events_replayed"])
            for e, link in before.items()
        )
        if self.strategy not in EXACT_STRATEGIES or not undisturbed:
            return
        self.notes["traffic checked"] += 1
        for near, far in [*tree.edges, *(ends[::-1] for ends in tree.edges)]:
            rest = networkx.restricted_view(tree, [], [(near, far)])
            behind = networkx.node_connected_component(rest, far)
            wanted = [
                r.filters[-1] for r in self.readers if r.node.session.welcome.broker in behind
            ]
            crossing = sum(
                writer.node.session.welcome.broker not in behind and any(x in v for v in wanted)
                for writer, x, _ in self.events[first:]
            )
            sent = after[near, far]["events_sent"] - before[near, far]["events_sent"]
            assert sent == crossing, f"{near} sent {far} {sent} events, not {crossing}"

    def check_tables_empty(self):
        for reader in self.readers:
            reader.node.session.subscribing.unsubscribe(reader.inbox, cleanly=True)
            reader.node.wake_writer()
        self.readers = []
        self.heal()
        for node in self.network.brokers.values():
            assert not node.router.parts.table.filters
            assert not any(feed.behind for feed in node.router.parts.streams.feeds.values())
            assert not node.router.status()["counters"]["protocol_errors"], node.messages
        assert not any(link["filters_sent"] for link in self.links().values())


def run_trial(seed):
    """Raises if anything was wrong. Returns counts of what happened."""
    rng = random.Random(f"sizes {seed}")
    window = rng.choice([600, 3000, 10**6])
    sizes = [
        (lane, "WINDOW_SIZE", window),
        (lane, "_CHECKPOINT_SPACING", window // 4),
        (pages, "PAGE_SIZE", rng.choice([1, 1000, 10**5])),
        (parts, "TAIL_SIZE", rng.choice([800, 10**6])),
        (propagation, "_SLICE", rng.choice([1, 400])),
        (subscribing, "MAX_UNREAD", rng.choice([1000, 10**7])),
        (connections, "SILENT_BEATS_OF_CLIENT", 4),
    ]
    append = Log.append

    def watch(log, entry):
        trial.on_logged(entry)
        append(log, entry)

    with contextlib.ExitStack() as stack:
        for patch in [*sizes, (Log, "append", watch)]:
            stack.enter_context(mock.patch.object(*patch))
        try:
            trial = Trial(seed)
            trial.run()
            trial.check_tree_and_traffic()
            trial.check_deliveries()
            trial.check_tables_empty()
        except Exception as error:
            error.add_note(f"To replay it: python -m tests.chaos --seed {seed}")
            raise
    return trial.notes


def attempt(seed):
    try:
        return run_trial(seed)
    except Exception as error:
        print("".join(traceback.format_exception_only(error)), end="", flush=True)
        return Counter(failed=1)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--seed", type=int, help="replay this one")
    parser.add_argument("--seeds", type=int, default=1000, help="run this many")
    parser.add_argument("--first", type=int, default=0)
    options = parser.parse_args()
    if options.seed is not None:
        print(dict(run_trial(options.seed)))
        return
    seeds = range(options.first, options.first + options.seeds)
    with multiprocessing.Pool() as pool:
        total = sum(pool.imap_unordered(attempt, seeds, chunksize=20), Counter())
    print(f"{len(seeds) - total['failed']} passed, {total['failed']} failed", dict(total))
    sys.exit(total["failed"] > 0)


if __name__ == "__main__":
    main()
