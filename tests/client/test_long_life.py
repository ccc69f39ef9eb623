"""Whatever a client does again and again, what it holds levels off."""

import contextlib
import gc
import itertools
import tracemalloc
from collections import OrderedDict, deque

import pytest

import contrada
import contrada.testing
from contrada.client.core.receiving.cursor import Start
from contrada.client.core.receiving.inbox import Inbox
from contrada.client.core.receiving.spec import SubscriptionSpec
from contrada.client.core.receiving.tracker import AckTracker, Step
from contrada.client.driving.state_file import StateFile
from contrada.protocol import wire
from contrada.protocol.frames import Loss, Position, Stamp
from contrada.protocol.instant import Instant
from tests.client.helpers import Relay, numbers
from tests.network import Publisher, chain

ROUNDS = 25
# For what is in flight at the moment of counting. A leak adds several for each round.
SLACK = ROUNDS
CONTAINERS = (list, tuple, set, dict, deque, OrderedDict)
serial = itertools.count()


def size(root):
    """The references that lead from here through containers and the client's own objects."""
    seen, waiting, total = {id(root)}, [root], 0
    while waiting:
        holder = waiting.pop()
        held = [*holder.items()] if type(holder) is dict else gc.get_referents(holder)
        total += len(held)
        for each in itertools.chain(*held) if type(holder) is dict else held:
            is_ours = type(each).__module__.startswith(("contrada.client", "contrada.protocol"))
            if (is_ours or type(each) in CONTAINERS) and id(each) not in seen:
                seen.add(id(each))
                waiting.append(each)
    return total


def subscribe(client):
    with client.subscribe(f"n = {next(serial)}") as events, contextlib.suppress(TimeoutError):
        events.update("n < 0")
        events.get(timeout=0)


def subscribe_durably(client):
    client.subscribe("n < 0", durable=(name := f"d{next(serial)}")).close()
    client.delete_durable(name)


def subscribe_to_a_pattern(client):
    pattern = contrada.absence("n < 0", "n < -1", within=1)
    with client.subscribe(pattern) as matches, contextlib.suppress(TimeoutError):
        matches.get(timeout=0.001)


def advertise(client):
    with client.advertise("n >= 0", quench=True) as ad:
        ad.wanted({"n": 1})
        client.publish({"n": next(serial)})
    client.publish({"n": 0})


def request(client):
    with contextlib.suppress(contrada.NoListenersError, TimeoutError):
        client.request({"n": next(serial)}, timeout=0.001)


def consume(client):
    with client.consume("jobs") as jobs, contextlib.suppress(TimeoutError):
        jobs.get(timeout=0)


def publish_in_new_shapes(client):
    with client.transaction() as group:
        group.publish({f"a{next(serial)}": 1}, retain_key=f"k{next(serial)}")
    client.forget(f"k{next(serial)}")


HABITS = [
    subscribe,
    subscribe_durably,
    subscribe_to_a_pattern,
    advertise,
    request,
    consume,
    publish_in_new_shapes,
]


@pytest.fixture(scope="module")
def brokers():
    with contrada.testing.cluster(queues={"jobs": {"filter": "job = 1"}}) as running:
        yield running


@pytest.mark.parametrize("is_online", [True, False], ids=["online", "offline"])
@pytest.mark.parametrize("habit", HABITS)
def test_a_habit_leaves_nothing_behind(brokers, tmp_path, habit, is_online):
    options = {"max_buffered": 4, "when_full": "drop_oldest", "state_file": tmp_path / "state"}
    with (
        Relay(brokers.url(), is_open=is_online) as relay,
        contrada.connect_sync(relay.url, wait=is_online, close_timeout=0, **options) as client,
    ):

        def size_after(rounds):
            for _ in range(rounds):
                habit(client)
            if is_online:
                client.flush()
                client.status()
            return client._driver.call(size, client._driver)

        assert size_after(10) + SLACK > size_after(ROUNDS)


def test_what_was_published_under_many_advertisements_offline_arrives(brokers):
    with (
        Relay(brokers.url(), is_open=False) as relay,
        contrada.connect_sync(brokers.url()) as reader,
        reader.subscribe("late = TRUE") as events,
        contrada.connect_sync(relay.url, wait=False) as client,
    ):
        for n in range(40):
            with client.advertise(f"n = {n}"):
                client.publish({"n": n, "late": True})
        relay.open()
        assert numbers(events, 40) == list(range(40))


def test_gaps_do_not_pile_up_while_nobody_reads():
    inbox = Inbox(0, [""], Start(0), None, SubscriptionSpec())

    def size_after(gaps):
        for start in itertools.islice(serial, gaps):
            inbox.miss("test/a", Loss(start, start + 1, "expired"))
        return size(inbox)

    assert size_after(1000) == size_after(100)
    assert len(inbox.gaps) == 1000


def test_nor_does_progress_behind_an_event_that_is_not_acknowledged(tmp_path):
    with contextlib.closing(StateFile(tmp_path / "state")) as state:
        tracker = AckTracker("d", state, Start(0), Instant(0, 0))
        inbox = Inbox(0, [""], Start(0), tracker, SubscriptionSpec("d", manual_ack=True))
        tracker.steps.append(
            held := Step("test/a", Position(1, 1), False, Stamp("a", 1, 0, "p", 0, 0, 0))
        )
        for n in range(2, 100):
            for stream in ("test/a", "test/b"):
                inbox.miss(stream, Loss(n - 1, n, "expired"))
                inbox.move(stream, Position(1, n))
            assert inbox.read(False, 0) == []
        assert len(tracker.steps) == 4
        assert tracker.cursor.positions == {}
        held.done = True
        tracker.advance()
        assert tracker.cursor.positions == {"test/a": (1, 99), "test/b": (1, 99)}


@pytest.mark.parametrize("subscriptions", [1, 10])
def test_lone_events_count_as_unread_for_about_the_memory_that_they_take(subscriptions):
    network = chain("a")
    session = network.client("a", "reader")
    inboxes = [network.subscribe(session, "n >= 0")[0] for _ in range(subscriptions)]
    Publisher(network, "a").publish(0)
    network.settle()
    lone = wire.encode(next(iter(inboxes[0]._arrivals.values()))[-1].delivery)
    tracemalloc.start()
    try:
        session.receive(wire.FrameReader().feed(lone * 1000), network.now)
        taken_bytes = tracemalloc.get_traced_memory()[0]
    finally:
        tracemalloc.stop()
    assert 0.7 < taken_bytes / sum(inbox.unread_bytes for inbox in inboxes) < 1.3


def test_subscriptions_made_together_share_one_list_of_running_brokers():
    network = chain("a", "b")
    session = network.client("a", "reader")
    inboxes = [
        session.subscribe([f"n = {n}"], SubscriptionSpec(), network.now)[0] for n in range(3)
    ]
    network.settle()
    assert len(inboxes[0].running) == 2
    assert all(inbox.running is inboxes[0].running for inbox in inboxes)
