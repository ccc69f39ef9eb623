"""Work at one broker goes on beside a link that is slow, or a broker that is frozen."""

from functools import partial
from itertools import count, pairwise

import networkx
import pytest

from contrada.client.api.surveys import gather
from contrada.client.core.receiving.spec import SubscriptionSpec
from contrada.client.core.session import Session
from contrada.covering.advertisement import Advertisement
from contrada.covering.filter import Filter
from contrada.protocol import frames
from contrada.protocol.limits import WINDOW_SIZE
from contrada.protocol.priorities import HIGH
from contrada.simulations.client_node import ClientNode
from contrada.simulations.network import Network
from contrada.topology.model import Broker, Cluster, Link
from tests.network import Publisher, Subscriber, chain

SLOW = 20_000
# The clock looks at a condition ten times a second.
about = partial(pytest.approx, abs=0.15)


class World:
    """A chain of brokers in virtual time."""

    def __init__(self, names="ab", bytes_per_second=SLOW, delay_ms=10, via=None):
        graph = networkx.Graph()
        graph.add_edges_from(pairwise(names), delay_ms=delay_ms)
        links = tuple(Link(*ends, via=via) for ends in pairwise(names))
        cluster = Cluster("test", {name: Broker(name) for name in names}, links)
        self.network = Network(cluster, graph, bytes_per_second * 8 / 1e6)
        self.clock = self.network.clock
        self.wait(5)
        self._nonces = count(1)

    def client(self, broker):
        def session(clock):
            return Session("client", nonce=next(self._nonces) << 32, clock=clock)

        node = ClientNode(self.network, session, [[broker]], lambda change: None)
        self.seconds_until(lambda: node.session.welcome)
        return node

    def seconds_until(self, condition, at_most=600):
        began = self.clock.now
        assert self.clock.run_until(condition, at_most)
        return self.clock.now - began

    def wait(self, seconds):
        self.clock.run_to(self.clock.now + seconds)

    def answer(self, node, request):
        node.wake_writer()
        return self.seconds_until(lambda: request.answered)

    def subscriber(self, broker, filter):
        """Returns a function that gives the numbers so far."""
        node, numbers = self.client(broker), []
        inbox, request = node.session.subscribe([filter], SubscriptionSpec(), node.now)
        self.answer(node, request)

        def received():
            while inbox.ready and (events := node.session.subscribing.read(inbox, True, 0)):
                numbers.extend(event["n"] for event in events)
                node.wake_writer()
            assert not inbox.gaps
            return numbers

        return received

    def backlog(self, total, size):
        """From a to b. Returns a test of whether it has all come."""
        received, node = self.subscriber("b", "kind = 'bulk'"), self.client("a")
        self.answer(node, node.session.advertise(Advertisement(Filter("kind = 'bulk'")))[1])
        numbers = list(range(total // size))
        for n in numbers:
            assert node.session.publish({"kind": "bulk", "n": n}, bytes(size))
        node.wake_writer()
        return lambda: received() == numbers

    def status(self, broker):
        node = self.client(broker)
        seconds = self.answer(node, request := node.session.survey(frames.STATUS, 0))
        return seconds, gather(node.session.welcome, request.reports)


@pytest.mark.parametrize("size", [1000, 1_000_000])
def test_control_frames_pass_a_backlog_which_still_fills_the_link(size):
    world = World()
    has_come = world.backlog(3_000_000, size)
    began = world.clock.now
    world.wait(5)
    received = world.subscriber("b", "kind = 'local'")
    node = world.client("b")
    node.session.publish({"kind": "local", "n": 1}, None)
    node.wake_writer()
    world.seconds_until(lambda: received() == [1])
    assert world.status("b")[1]["brokers"].keys() == {"a", "b"}
    assert world.clock.now - began - 5 < 3
    world.seconds_until(has_come)
    assert world.clock.now - began < 1.1 * 3_000_000 / SLOW


def test_backlogs_in_both_directions_do_not_lengthen_each_others_queues():
    world = World()
    world.backlog(3_000_000, 100_000)
    world.subscriber("a", "kind = 'back'")
    (node := world.client("b")).session.publish({"kind": "back", "n": 0}, bytes(3_000_000))
    node.wake_writer()
    for _ in range(6):
        world.wait(20)
        seconds, report = world.status("b")
        assert (seconds < 2, report["unreachable"]) == (True, [])


def test_a_status_that_measures_lag_over_a_full_link_still_hears_from_every_broker():
    world = World("abc", delay_ms=200)
    world.backlog(3_000_000, 1000)
    world.wait(20)
    report = world.status("c")[1]
    [lagging] = report["brokers"]["b"]["lagging"]
    assert (report["unreachable"], lagging["events_behind"] > 0) == ([], True)


def test_an_urgent_event_passes_a_large_one_that_is_half_sent():
    world = World()
    received, node = world.subscriber("b", "kind = 'alarm'"), world.client("a")
    node.session.publish({"kind": "alarm", "n": 0}, None, HIGH)
    node.wake_writer()
    world.backlog(1_000_000, 1_000_000)
    world.wait(5)
    node.session.publish({"kind": "alarm", "n": 1}, None, HIGH)
    node.wake_writer()
    assert world.seconds_until(lambda: received() == [0, 1]) < 1


@pytest.mark.parametrize("delay_ms", [50, 300])
def test_a_fast_link_soon_moves_a_full_window_in_each_round_trip(delay_ms):
    world = World(bytes_per_second=10**10, delay_ms=delay_ms)
    seconds = world.seconds_until(world.backlog(24 * WINDOW_SIZE, WINDOW_SIZE // 16))
    assert seconds / (2 * delay_ms / 1000) < 24 + 7
    assert world.status("a")[1]["brokers"]["a"]["counters"]["links_stalled"] == 0


def test_a_link_that_becomes_longer_is_filled_again():
    world = World(bytes_per_second=10**10, delay_ms=1)
    world.seconds_until(world.backlog(100_000, 1000))
    for hop in world.network.hops.values():
        hop.delay_seconds = 0.3
    assert world.seconds_until(world.backlog(6 * WINDOW_SIZE, WINDOW_SIZE // 16)) < 20


def test_a_new_publisher_reaches_all_but_a_frozen_broker_at_once_and_that_one_later():
    world = World("abc", bytes_per_second=10**7)
    received = [world.subscriber(broker, "n < 3") for broker in "abc"]
    world.network.brokers["c"].freeze()
    node = world.client("a")
    for n in range(5):
        node.session.publish({"n": n}, None)
    node.wake_writer()
    assert world.seconds_until(lambda: received[0]() == received[1]() == [0, 1, 2]) < 1.2
    world.network.brokers["c"].thaw()
    world.wait(1)
    node.session.publish({"n": -1}, None)
    node.wake_writer()
    world.wait(1)
    assert [each() for each in received] == [[0, 1, 2, -1]] * 3
    assert world.network.hops["b", "c"].events == 4


def test_one_late_advertisement_after_another_starves_no_far_reader():
    world = World("abc", bytes_per_second=10**7, delay_ms=400)
    received = world.subscriber("c", "")
    node = world.client("a")
    for n in range(20):
        request = node.session.advertise(Advertisement(Filter(f"n = {n}")))[1]
        assert world.answer(node, request) == about(1)
        node.session.publish({"n": n}, None)
    assert received()[:15] == list(range(15))
    node.wake_writer()
    world.wait(10)
    assert received() == list(range(20))
    assert world.status("c")[1]["brokers"]["c"]["catching_up"] == 0


def test_a_fence_from_before_a_late_advertisement_does_not_count():
    network = chain("a", "b")
    subscriber, publisher = Subscriber(network, "b", "n = 1"), Publisher(network, "a")
    publisher.session.advertise(Advertisement(Filter("n = 0")))
    network.settle()
    network.sever("a", "b")
    network.mend("a", "b")
    network.sent.clear()
    network.run_until(lambda: network.crossed("b", "a", frames.Fetch))
    (back := network.wire("b", "a")).stops_at = frames.Fetch
    publisher.session.advertise(Advertisement(Filter("n = 1")))
    network.advance(1.1)
    # The fetch gets through, and the filter behind it does not.
    back.stops_at = frames.Routes
    network.settle()
    publisher.publish(1)
    network.release("b", "a")
    assert subscriber.received == [1]


def test_status_says_who_did_not_answer():
    world = World("abc", bytes_per_second=10**7)
    world.network.brokers["c"].freeze()
    seconds, report = world.status("a")
    assert (seconds, report["unreachable"]) == (about(3), ["c"])
    assert report["brokers"].keys() == {"a", "b"}


def test_no_answer_from_afar_is_not_taken_to_mean_that_nobody_listens():
    world = World(bytes_per_second=10**7)
    world.subscriber("a", "n = 1")
    world.subscriber("b", "n = 2")
    world.network.brokers["b"].freeze()
    session = (node := world.client("a")).session
    for n, seconds in ((1, 0), (2, 1)):
        survey = session.survey(frames.LISTENERS, 0, session.prepare_request({"n": n}, None))
        assert world.answer(node, survey) == about(seconds)
        assert survey.reports["a"]["nobody"] is False
    assert world.answer(node, session.open_mailbox("box", node.now).opening) == about(1)


def test_nothing_is_quenched_before_a_frozen_broker_has_said_what_it_wants():
    world = World(bytes_per_second=10**7)
    received = world.subscriber("b", "n = 1")
    world.network.brokers["b"].freeze()
    session = (node := world.client("a")).session
    number, _ = session.advertise(Advertisement(Filter("n >= 0")), quench=True)
    assert world.answer(node, session.interest.try_out(number)) == about(1)
    world.wait(0.1)
    session.publish({"n": 1}, None)
    node.wake_writer()
    world.network.brokers["b"].thaw()
    world.wait(1)
    assert received() == [1]
    assert not session.publishing.wanted(number, {"n": 2})


def test_a_link_that_became_slow_while_idle_holds_up_no_subscription():
    world = World(bytes_per_second=10**8, delay_ms=1)
    world.seconds_until(world.backlog(5_000_000, 1000))
    world.wait(3)
    for hop in world.network.hops.values():
        hop.bytes_per_second = SLOW
    (node := world.client("a")).session.advertise(Advertisement(Filter("kind = 'bulk'")))
    for n in range(3000):
        assert node.session.publish({"kind": "bulk", "n": n}, bytes(1000))
    node.wake_writer()
    world.wait(1)
    reader = world.client("b")
    _, request = reader.session.subscribe(
        ["kind = 'bulk' OR n = 1"], SubscriptionSpec(), reader.now
    )
    assert world.answer(reader, request) < 3
