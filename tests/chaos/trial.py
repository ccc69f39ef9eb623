"""Plain events in a storm: who publishes and subscribes, and what each must have got."""

from collections import defaultdict
from dataclasses import dataclass, field, replace

import networkx

from contrada.client.core.receiving.inbox import Inbox
from contrada.client.core.receiving.spec import SubscriptionSpec
from contrada.client.core.receiving.subscribing import NewGap
from contrada.covering.advertisement import Advertisement
from contrada.covering.filter import parse_shared
from contrada.gateways.cursors import CursorsInMemory
from contrada.protocol.aliases import publisher_alias
from contrada.protocol.priorities import NORMAL
from contrada.router.core.sessions.clients import GRACE_SECONDS
from contrada.simulations.allowed_losses import Reported
from contrada.simulations.client_node import ClientNode
from tests.chaos.storm import EXACT_STRATEGIES, Storm

VALUES = range(6)


@dataclass(eq=False)
class Reader:
    node: ClientNode
    terms: SubscriptionSpec
    slow: bool
    filters: list
    """Sets of values. While `request` is unanswered, the last two may both be in force."""
    inbox: Inbox = None
    request: object = None
    opened_at: float | None = None
    owed: set = field(default_factory=set)
    received: list = field(default_factory=list)
    gaps: list = field(default_factory=list)


@dataclass(eq=False)
class Writer:
    node: ClientNode
    values: list
    advertisement: tuple = None
    priority: int = NORMAL


def text_of(values):
    return f"x BETWEEN {min(values)} AND {max(values)}"


class Trial(Storm):
    def __init__(self, seed, tuning):
        super().__init__(seed, tuning)
        self.readers, self.events = [], []
        self.by_id = {}
        self.logged = defaultdict(set)
        """The places of each event."""
        self.changes = [self.subscribe, self.subscribe, self.update, self.reopen, self.advertise]

    def begin(self):
        rng = self.rng
        self.writers = [Writer(self.client(), VALUES) for _ in range(rng.randint(1, 3))]
        self.homes = [self.client(CursorsInMemory()) for _ in range(rng.randint(1, 3))]
        self.subscribe()

    # The clients

    def some_values(self):
        low, high = sorted(self.rng.choices(VALUES, k=2))
        return range(low, high + 1)

    def query(self, reader, values):
        return text_of(values)

    def attributes(self, x, number):
        return {"x": x, "n": number}

    def check_event(self, reader, event):
        assert event.to_dict() == self.attributes(self.events[event["n"]][1], event["n"])

    def subscribe(self):
        rng = self.rng
        durable = f"d{len(self.readers)}" if rng.random() < 0.4 else None
        replay = rng.uniform(0, self.clock.now - 1.5) if rng.random() < 0.2 else None
        terms = SubscriptionSpec(durable, replay_seconds=replay, local=rng.random() < 0.3)
        terms = replace(terms, asks_clocks=bool(durable))
        reader = Reader(rng.choice(self.homes), terms, rng.random() < 0.25, [self.some_values()])
        self.readers.append(reader)
        self.open(reader)
        if replay:
            # Only what was published within that time is sure to be stamped within it.
            recent = (n for n, (_, x, at) in enumerate(self.events) if at > self.clock.now - replay)
            reader.owed = {n for n in recent if self.events[n][1] in reader.filters[-1]}

    def open(self, reader):
        texts, node = [self.query(reader, reader.filters[-1])], reader.node
        reader.opened_at = reader.opened_at or self.clock.now
        reader.inbox, reader.request = node.session.subscribe(texts, reader.terms, node.now)
        node.wake_writer()

    def update(self):
        reader = self.rng.choice(self.readers)
        if reader.request.answered:
            reader.filters.append(values := self.some_values())
            reader.request = reader.node.session.update(reader.inbox, [self.query(reader, values)])
            reader.node.wake_writer()
            reader.owed = {n for n in reader.owed if self.events[n][1] in values}

    def reopen(self):
        """A durable subscription closes with events unread, and resumes."""
        reader = self.rng.choice(self.readers)
        if reader.terms.durable and reader.request.answered:
            reader.node.session.subscribing.unsubscribe(reader.inbox, cleanly=True)
            reader.filters.append(reader.filters[-1])
            self.open(reader)

    def may_step_back(self, node):
        """Not while a durable subscription knows its start at some origin only by this clock."""
        durables = (each for each in self.readers if each.node is node and each.terms.durable)
        return all(len(each.inbox.start.clocks or ()) == len(self.names) for each in durables)

    def advertise(self):
        writer = self.rng.choice(self.writers)
        session, old = writer.node.session, writer.advertisement
        if old and not old[1].answered:
            return
        if old:
            session.publishing.unadvertise(old[0])
        writer.values = self.some_values()
        writer.advertisement = session.advertise(
            Advertisement(parse_shared(text_of(writer.values)))
        )
        writer.node.wake_writer()

    def publish(self, writer=None):
        writer = writer or self.rng.choice(self.writers)
        outbox = writer.node.session.outbox.send_queues[writer.priority]
        for _ in range(self.rng.choice([1, 1, 2, 6])):
            x, number = self.rng.choice(writer.values), len(self.events)
            self.by_id[publisher_alias(outbox.publisher), outbox.published] = number
            self.note_event(writer, x)
            writer.node.session.publish(self.attributes(x, number), None, writer.priority)
        writer.node.wake_writer()

    def note_event(self, writer, x):
        for reader in self.readers:
            in_force = reader.filters[-1:] if reader.request.answered else reader.filters[-2:]
            is_open = reader.request.answered or len(reader.filters) > 1
            if is_open and all(x in values for values in in_force):
                reader.owed.add(len(self.events))
        self.events.append((writer, x, self.clock.now))

    def on_change(self, key):
        for reader in self.readers:
            if isinstance(key, NewGap) and reader.inbox is key.inbox:
                reader.gaps.append(Reported(key.gap, self.clock.now))
            if reader.inbox is key and not reader.slow:
                self.read(reader)

    def read(self, reader):
        while events := reader.node.session.subscribing.read(reader.inbox, True, self.clock.now):
            for event in events:
                self.check_event(reader, event)
            reader.received += [(event["n"], self.losses.log_of(event)) for event in events]
            reader.node.wake_writer()

    def on_logged(self, entry):
        stamp = entry.stamp
        for number, place in enumerate(self.losses.note(entry), stamp.number):
            self.logged[self.by_id[stamp.publisher, number]].add(place)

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
        if any(broker.router.parts.context.scheduler.is_busy for broker in brokers):
            return "a broker is still matching"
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

    def check(self):
        self.check_tree_and_traffic()
        self.check_deliveries()
        self.check_tables_empty()

    def check_deliveries(self):
        for index, reader in enumerate(self.readers):
            numbers = [number for number, _ in reader.received]
            assert len(set(numbers)) == len(numbers), f"reader {index} got an event twice"
            for number in numbers:
                assert any(self.events[number][1] in values for values in reader.filters)
            latest = {}
            for number, log in reader.received:
                key = self.events[number][0], log
                assert number > latest.get(key, -1), f"reader {index} got {number} out of order"
                latest[key] = number
            for reported in reader.gaps:
                self.losses.check_is_true(reported)
            for number in reader.owed - set(numbers):
                assert self.logged[number], f"event {number} was acknowledged and never logged"
                for place in self.logged[number]:
                    assert self.losses.is_excused(place, reader.gaps, reader), (
                        f"reader {index} missed {number} at {place}"
                    )
            self.notes.update(deliveries=len(numbers), gaps=len(reader.gaps))

    def come_to_rest(self):
        self.heal()
        # The filters of a client that has vanished stand for this long.
        self.clock.run_to(self.clock.now + GRACE_SECONDS)
        self.heal()

    def check_tree_and_traffic(self):
        self.come_to_rest()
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
            readers = [r for r in self.readers if r.node.session.welcome.broker in behind]
            wanting = [
                [each for each in readers if x in each.filters[-1]]
                for writer, x, _ in self.events[first:]
                if writer.node.session.welcome.broker not in behind
            ]
            # An event that is wanted only conflated may be replaced at its origin.
            least = sum(any(not r.terms.conflation for r in those) for those in wanting)
            crossing = sum(map(bool, wanting))
            sent = after[near, far]["events_sent"] - before[near, far]["events_sent"]
            assert least <= sent <= crossing, f"{near} sent {far} {sent} events, not {crossing}"

    def check_tables_empty(self):
        for reader in self.readers:
            reader.node.session.subscribing.unsubscribe(reader.inbox, cleanly=True)
            reader.node.wake_writer()
        self.readers = []
        self.come_to_rest()
        for node in self.network.brokers.values():
            assert not node.router.parts.table.subscriptions
            assert not any(feed.behind for feed in node.router.parts.readers)
            assert not node.router.status()["counters"]["protocol_errors"], node.messages
        assert not any(link["filters_sent"] for link in self.links().values())
