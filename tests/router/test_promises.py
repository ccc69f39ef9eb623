"""Exact delivery and no wasted traffic, on random trees with messages in flight.

The oracle shares nothing with the router. Each filter and advertisement is made as a box over a
small grid, along with the set of the grid's points that it holds.
"""

import itertools
import random
from dataclasses import dataclass, field

import networkx
import pytest

from contrada.covering.advertisement import Advertisement
from contrada.covering.filter import Filter
from tests.long import mostly_long
from tests.network import Network

GRID = list(itertools.product("pq", range(5), range(3)))


def random_box(rng):
    terms, points = [], set(GRID)
    if rng.random() < 0.5:
        kind = rng.choice("pq")
        terms.append(f"kind = '{kind}'")
        points &= {point for point in GRID if point[0] == kind}
    for axis, name, size in ((1, "x", 5), (2, "y", 3)):
        if rng.random() < 0.6:
            low, high = sorted((rng.randrange(size), rng.randrange(size)))
            terms.append(f"{name} BETWEEN {low} AND {high}")
            points &= {point for point in GRID if low <= point[axis] <= high}
    return Box(str(Filter(" AND ".join(terms))), frozenset(points), frozenset(t[0] for t in terms))


@dataclass(frozen=True)
class Box:
    text: str
    points: frozenset
    constrained: frozenset

    def covers(self, other):
        # An event may lack an attribute, or lie off the grid, so holding the points is not enough.
        return self.points >= other.points and self.constrained <= other.constrained


@dataclass(eq=False)
class Subscriber:
    broker: str
    session: object
    inbox: object
    request: object
    boxes: list
    """The filter in force is the last, unless `request` is unanswered."""
    required: dict = field(default_factory=dict)
    received: list = field(default_factory=list)


class Trial:
    def __init__(self, seed):
        self.rng = rng = random.Random(seed)
        names = [f"b{i}" for i in range(rng.randint(2, 7))]
        links = [(name, rng.choice(names[:i])) for i, name in enumerate(names) if i]
        self.tree = networkx.Graph(links)
        self.network = Network(links, max_queue_size=rng.choice([1, 10_000]))
        self.clients = [(b, self.network.client(b)) for b in rng.choices(names, k=6)]
        self.subscribers = []
        self.ads = []
        self.events = []

    def run(self):
        actions = [self.subscribe, self.update, self.unsubscribe, self.advertise, self.withdraw]
        for action in self.rng.choices([*actions, self.publish], [4, 2, 1, 2, 1, 16], k=150):
            action()
            for _ in range(self.rng.choice([0, 0, 1, 3, 10])):
                if ready := self.network.ready():
                    self.network.step(self.rng.choice(ready))

    def subscribe(self):
        broker, session = self.rng.choice(self.clients)
        box = random_box(self.rng)
        inbox, request = self.network.subscribe(session, box.text)
        self.subscribers.append(Subscriber(broker, session, inbox, request, [box]))

    def update(self):
        if settled := [each for each in self.subscribers if each.request.answered]:
            each, box = self.rng.choice(settled), random_box(self.rng)
            each.boxes.append(box)
            each.request = each.session.update(each.inbox, [box.text])
            # What is still on its way is owed only if it matches the new filter too.
            each.required = {n: None for n in each.required if self.events[n][1] in box.points}

    def unsubscribe(self):
        if self.subscribers:
            each = self.subscribers.pop(self.rng.randrange(len(self.subscribers)))
            self.check_received(each)
            each.session.subscribing.unsubscribe(each.inbox, cleanly=True)

    def advertise(self):
        broker, session = self.rng.choice(self.clients)
        box = random_box(self.rng)
        self.ads.append((broker, session, *session.advertise(Advertisement(Filter(box.text))), box))

    def withdraw(self):
        if self.ads:
            _, session, number, _, _ = self.ads.pop(self.rng.randrange(len(self.ads)))
            session.publishing.unadvertise(number)

    def publish(self, client=None):
        broker, session = client or self.rng.choice(self.clients)
        boxes = [box for _, s, _, request, box in self.ads if s is session and request.answered]
        point = self.rng.choice(sorted(self.rng.choice(boxes).points) if boxes else GRID)
        number = len(self.events)
        self.events.append((session, point))
        session.publish(dict(zip(("kind", "x", "y"), point, strict=True), n=number), None)
        for each in self.subscribers:
            if each.request.answered:
                owed = point in each.boxes[-1].points
            else:
                owed = len(each.boxes) > 1 and all(point in b.points for b in each.boxes[-2:])
            if owed:
                each.required[number] = None
        return broker, point

    def check_received(self, each):
        each.received += [event["n"] for event in self.network.read(each.session, each.inbox)]
        assert len(set(each.received)) == len(each.received), "an event came twice"
        for number in each.received:
            assert any(self.events[number][1] in box.points for box in each.boxes)
        for _, session in self.clients:
            theirs = [number for number in each.received if self.events[number][0] is session]
            assert theirs == sorted(theirs), "a publisher's events came out of order"

    def sides(self):
        """Each link in each direction, with the brokers behind it."""
        for near, far in [*self.tree.edges, *(edge[::-1] for edge in self.tree.edges)]:
            rest = networkx.restricted_view(self.tree, [], [(near, far)])
            yield near, far, networkx.node_connected_component(rest, far)


@pytest.mark.usefixtures("tiny_slices", "tiny_windows")
@pytest.mark.parametrize("seed", mostly_long(range(150), quick=25))
def test_promises_hold_under_churn(seed):
    trial = Trial(seed)
    trial.run()
    trial.network.settle()
    check_delivery(trial)
    check_traffic(trial)
    check_tables_end_empty(trial)
    assert not [line for line in trial.network.log if "cut off" in line or "down" in line]


def check_delivery(trial):
    for each in trial.subscribers:
        assert each.request.answered
        trial.check_received(each)
        assert not set(each.required) - set(each.received), "an event was missed"


def check_traffic(trial):
    network = trial.network
    # From here on every client has an advertisement, so the oracle knows them all.
    for broker, session in trial.clients:
        box = random_box(trial.rng)
        trial.ads.append(
            (broker, session, *session.advertise(Advertisement(Filter(box.text))), box)
        )
    network.settle()
    before = {(a, b): network.link(a, b)["events_sent"] for a, b, _ in trial.sides()}
    first = len(trial.events)
    published = [trial.publish() for _ in range(30)]
    network.settle()
    for each in trial.subscribers:
        late = {event["n"] for event in network.read(each.session, each.inbox)}
        wanted = {
            n for n, (_, point) in enumerate(published, first) if point in each.boxes[-1].points
        }
        assert late == wanted
    for near, far, behind in trial.sides():
        wanted = [each.boxes[-1] for each in trial.subscribers if each.broker in behind]
        crossing = sum(
            origin not in behind and any(point in box.points for box in wanted)
            for origin, point in published
        )
        assert network.link(near, far)["events_sent"] - before[near, far] == crossing

        offered = [box for broker, *_, box in trial.ads if broker in behind]
        ours = {each.boxes[-1] for each in trial.subscribers if each.broker not in behind}
        due = {box for box in ours if any(box.points & ad.points for ad in offered)}
        widest = {box.text for box in due if not any(o.covers(box) for o in due - {box})}
        link = next(
            link
            for link in network.routers[near].parts.table.interfaces
            if link.link.neighbour == far
        )
        assert set(map(str, link.subscriptions_out.forwarded.values())) == widest


def check_tables_end_empty(trial):
    for each in trial.subscribers:
        each.session.subscribing.unsubscribe(each.inbox, cleanly=True)
    for _, session, number, _, _ in trial.ads:
        session.publishing.unadvertise(number)
    trial.network.settle()
    for router in trial.network.routers.values():
        assert not router.parts.table.subscriptions
        assert not router.parts.table.advertisements
        for link in router.parts.table.interfaces:
            assert not (link.wanted)
            assert not (link.advertised)
            assert not (link.attracts)
            assert not (link.attracted_by)
            for received in (link.subscriptions_in, link.advertisements_in):
                assert not (received.by_number)
                assert not (received.counts)
            for sent in (link.subscriptions_out, link.advertisements_out):
                assert not (sent.forwarded)
                assert not (sent.total)
