"""A broker that takes long over a batch keeps its connections, and its order."""

import pytest

import contrada
import contrada.testing
from contrada.covering.matching import derived, flat_box, slabs, walk
from contrada.covering.reserved import EXPIRES, KEY
from contrada.protocol import frames
from contrada.protocol.instant import microseconds
from contrada.protocol.limits import HEARTBEAT_SECONDS
from contrada.router.core.tuning import Tuning
from contrada.router.server import broker, sockets
from tests.network import Publisher, Subscriber, chain
from tests.processes import PATIENCE_SECONDS

# No index serves these. Only the first ever holds.
FILTERS = ["n % 2 = zero", *(f"n * {k} + zero = -1" for k in range(1, 40))]
EVEN = list(range(0, 200, 2))
EVALUATION_SECONDS = 0.008


@pytest.fixture(autouse=True)
def short_slices(tune):
    tune(matching_slice=100)


class Toil:
    """Runs a network in which each evaluation of such a filter takes time."""

    def __init__(self, network, monkeypatch):
        self.network, self.evaluations, self.longest_step_seconds = network, 0, 0

        def count(*arguments):
            self.evaluations += 1
            return derived.derive(*arguments)

        for module in (flat_box, slabs, walk):
            monkeypatch.setattr(module, "derive", count)

    def run(self, until=lambda: False):
        network = self.network
        while not until() and (choices := network.ready()):
            for choice in choices:
                before = self.evaluations
                network.step(choice)
                seconds = (self.evaluations - before) * EVALUATION_SECONDS
                self.longest_step_seconds = max(self.longest_step_seconds, seconds)
                network.pass_time(seconds)

    def run_until_held(self, name):
        self.run(until=lambda: self.network.routers[name].parts.context.scheduler.is_matching)

    def check_that_nobody_noticed(self):
        network = self.network
        assert network.seconds > 10 * HEARTBEAT_SECONDS
        assert self.longest_step_seconds < HEARTBEAT_SECONDS
        assert not any(session.lost for session in network.sessions.values())
        assert not any(network.status(name)["counters"]["timeouts"] for name in network.routers)


def burst(publisher, numbers, retained=False):
    for n in numbers:
        marks = {KEY: str(n)} if retained else None
        publisher.session.publish({"n": n, "zero": 0}, None, reserved=marks)


@pytest.mark.parametrize("on_disk", [False, True], ids=["in memory", "on disk"])
@pytest.mark.parametrize("home", "ac", ids=["at the origin", "two links away"])
def test_a_burst(home, on_disk, monkeypatch, tmp_path):
    network = chain("a", "b", "c", disks={"a": tmp_path} if on_disk else {})
    subscriber, publisher = Subscriber(network, home, *FILTERS), Publisher(network, "a")
    toil = Toil(network, monkeypatch)
    burst(publisher, range(200))
    toil.run_until_held("a")
    burst(publisher, range(200, 220))
    toil.run()
    toil.check_that_nobody_noticed()
    assert (subscriber.received, subscriber.gaps) == (list(range(0, 220, 2)), [])


@pytest.mark.parametrize("terms", [{"since_microseconds": 1}, {"current": True}], ids=str)
@pytest.mark.parametrize("home", "ab")
def test_catching_up(home, terms, monkeypatch):
    network = chain("a", "b")
    burst(Publisher(network, "a"), range(200), retained=True)
    network.advance(0.1)
    session, toil = network.client(home), Toil(network, monkeypatch)
    inbox, _ = network.subscribe(session, *FILTERS, **terms)
    toil.run()
    toil.check_that_nobody_noticed()
    assert [event["n"] for event in network.read(session, inbox)] == EVEN


@pytest.fixture
def held(monkeypatch):
    """Broker a is in the middle of a batch."""
    network = chain("a", "b")
    subscriber, publisher = Subscriber(network, "a", *FILTERS), Publisher(network, "a")
    toil = Toil(network, monkeypatch)
    burst(publisher, range(200))
    toil.run_until_held("a")
    return network, toil, subscriber, publisher


def test_a_newcomer_is_welcomed_at_once_and_sees_no_part_of_the_batch(held):
    network, toil, subscriber, publisher = held
    session = network.client("a")
    assert session.welcome
    assert subscriber.received == []
    inbox, _ = network.subscribe(session, "")
    toil.run()
    burst(publisher, [200])
    toil.run()
    assert [event["n"] for event in network.read(session, inbox)] == [200]


@pytest.mark.parametrize("last", [None, frames.Begin("a", 1, 0.0)], ids=["hangs up", "errs"])
def test_what_a_publisher_sent_before_its_end_still_counts(held, last):
    network, toil, subscriber, publisher = held
    burst(publisher, [200])
    network.ready()
    network.wire(publisher.name, "a").frames.append(last)
    toil.run()
    assert subscriber.received == [*EVEN, 200]
    assert network.status("a")["clients"] == 1


def test_a_silent_neighbour_is_still_found_out(held):
    network, toil, subscriber, _ = held
    network.wire("b", "a").paused = True
    toil.run()
    assert any("the link to b is down: nothing was heard" in line for line in network.log)
    assert subscriber.received == EVEN


@pytest.mark.parametrize("on_disk", [False, True], ids=["in memory", "on disk"])
@pytest.mark.parametrize("home", "ac", ids=["at the origin", "two links away"])
def test_events_age_by_exactly_as_long_as_matching_keeps_them(home, on_disk, monkeypatch, tmp_path):
    network = chain("a", "b", "c", disks={"a": tmp_path} if on_disk else {})
    subscriber, publisher = Subscriber(network, home, *FILTERS), Publisher(network, "a")
    publisher.publish(0, zero=0)
    errors, put = [], subscriber.inbox.put

    def note(arrival):
        clock = arrival.stamp.sent_microseconds + arrival.delivery.age_microseconds
        errors.append(network.now.wall - clock / 1e6)
        put(arrival)

    monkeypatch.setattr(subscriber.inbox, "put", note)
    toil, marks = Toil(network, monkeypatch), {EXPIRES: microseconds(network.now.wall + 10**6)}
    for numbers in (range(100), range(100, 200)):
        for n in numbers:
            publisher.session.publish({"n": n, "zero": 0}, None, reserved=marks)
        toil.run_until_held("a")
    toil.run()
    toil.check_that_nobody_noticed()
    # Time on the wire is not counted, and here a step's passes while its frames are there.
    assert len(errors) == 2
    assert all(-0.001 < error < 4 * toil.longest_step_seconds for error in errors), errors


def test_on_sockets_a_backlog_stops_the_reading_and_loses_nothing(monkeypatch):
    monkeypatch.setattr(broker, "TUNING", Tuning(matching_slice=100))
    monkeypatch.setattr(sockets, "_READ_SIZE", 2000)
    with (
        contrada.testing.cluster("a") as brokers,
        contrada.connect_sync(brokers.url("a")) as reader,
        reader.subscribe_many(FILTERS) as events,
    ):
        with contrada.connect_sync(brokers.url("a")) as publisher:
            for n in range(200):
                publisher.publish({"n": n, "zero": 0}, payload=bytes(5000))
        assert [events.get(PATIENCE_SECONDS)["n"] for _ in EVEN] == EVEN
