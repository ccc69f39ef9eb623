"""Retained values, and conflation."""

import threading
from itertools import pairwise

import cbor2
import pytest

import contrada
import contrada.testing
from contrada.client.core.sending.transaction import TransactionBuffer
from contrada.covering.reserved import EXPIRES, FORGET, GROUP, KEY
from contrada.protocol import frames
from contrada.protocol.batch import Batch
from contrada.protocol.frames import Conflation
from contrada.protocol.limits import Retention
from contrada.protocol.priorities import HIGH, NORMAL
from contrada.router.core import inputs
from contrada.router.core.tuning import Tuning
from tests.network import Network, Publisher, Subscriber, chain

BRIEF = Retention(5.0, 10**9)


def retain(publisher, key, n, priority=NORMAL, **attributes):
    publisher.session.publish({"n": n, **attributes}, None, priority, {KEY: key})
    publisher.network.advance(0.01)


def forget(publisher, key):
    publisher.session.forget(key)
    publisher.network.advance(0.01)


def state(network, broker, *filters):
    subscriber = Subscriber(network, broker, *filters, current=True)
    assert subscriber.gaps == []
    return sorted(subscriber.received)


def test_values_outlive_the_log_and_a_restart(tmp_path):
    network = chain("a", "b", "c", disks={"a": tmp_path}, retention=BRIEF)
    publisher = Publisher(network, "a")
    for n, key in enumerate("xyzxw"):
        retain(publisher, key, n, HIGH if key == "y" else NORMAL)
    publisher.publish(99)
    forget(publisher, "z")
    network.advance(10)
    assert (network.status("a")["log"]["events"], state(network, "c")) == (0, [1, 3, 4])
    network.restart("a")
    assert (state(network, "c"), state(network, "a", "n > 1")) == ([1, 3, 4], [3, 4])


@pytest.mark.parametrize("home", "abc")
def test_the_newer_origin_wins_even_if_only_the_older_matches(home):
    network = chain("a", "b", "c")
    west, east = Publisher(network, "a"), Publisher(network, "c")
    retain(west, "door", 1, state="open")
    retain(east, "door", 2, state="shut")
    retain(east, "gate", 3, state="shut")
    retain(west, "gate", 4, state="open")
    assert (state(network, home, "state = 'open'"), state(network, home)) == ([4], [2, 4])


def test_a_conflated_transaction_survives_a_break_after_its_first_frame():
    network = chain("a", "b")
    publisher = Publisher(network, "a")
    subscriber = Subscriber(network, "b", conflation=Conflation(["n"], 2.0))
    retain(publisher, "k", 0)
    retain(publisher, "k", 0, HIGH)
    buffer = TransactionBuffer(NORMAL)
    for n in (1, 2, 3):
        buffer.add({"n": n}, None, None)
    publisher.session.commit(buffer)
    while 1 not in subscriber.received:
        network.step(network.ready()[0])
    network.roam(subscriber.session, "a")
    network.advance(5)
    assert set(subscriber.received) == {0, 1, 2, 3}


def test_a_key_forgotten_during_a_partition_stays_forgotten():
    network = chain("a", "b", "c")
    west, east = Publisher(network, "a"), Publisher(network, "c")
    retain(west, "gone", 1)
    retain(west, "kept", 2)
    network.sever("a", "b")
    forget(east, "gone")
    network.advance(1)
    waiting = Subscriber(network, "b", current=True)
    network.heal("a", "b")
    assert (waiting.received, state(network, "a"), state(network, "c")) == ([2], [2], [2])


def test_it_stays_forgotten_when_the_broker_that_was_told_is_lost():
    network = chain("a", "b")
    retain(Publisher(network, "a"), "gone", 1)
    network.sever("a", "b")
    forget(Publisher(network, "b"), "gone")
    network.advance(5)
    network.heal("a", "b")
    network.advance(5)
    network.crash("b")
    assert state(network, "a") == []


@pytest.mark.parametrize("fails_over", [False, True])
def test_state_comes_in_pages_and_before_any_change(fails_over):
    network = Network([("a", "b"), ("b", "c"), ("a", "c", 5)], tuning=Tuning(page_size=1))
    far, near = Publisher(network, "a"), Publisher(network, "c")
    for n in range(20):
        retain(far, f"k{n}", n)
    retain(near, "near", 20)
    network.advance(1)
    session = network.client("c")
    inbox, request = network.subscribe(session, "", current=True)
    network.run_until(lambda: request.answered)
    near.session.publish({"n": 21}, None)
    network.run_until(lambda: len(network.crossed("b", "c", frames.Page)) == 7)
    if fails_over:
        network.crash("b")
        network.roam(session, "c")
    network.advance(1)
    events = network.read(session, inbox)
    assert sorted(event["n"] for event in events) == list(range(22))
    assert [event["n"] for event in events if not event.retained] == [21]
    # An origin that is out of reach, however briefly, is not waited for.
    assert fails_over or events[-1]["n"] == 21


def test_a_full_table_drops_the_oldest_and_says_so():
    network = chain("a", "b", max_retained_size=3000)
    publisher = Publisher(network, "a")
    for n in range(10):
        retain(publisher, f"k{n}", n)
    subscriber = Subscriber(network, "b", current=True)
    assert (subscriber.received, subscriber.gaps) == (
        [6, 7, 8, 9],
        [("test/a", 0, None, "evicted")],
    )


@pytest.mark.parametrize("on_disk", [False, True])
def test_there_is_no_hole_between_state_and_changes(tmp_path, on_disk):
    stop = threading.Event()

    def count(client):
        n = 0
        while not stop.is_set():
            client.publish({"n": (n := n + 1)}, retain_key="counter")
            client.flush()

    with (
        contrada.testing.cluster("a", "b", "c", data_dir=tmp_path if on_disk else None) as brokers,
        contrada.connect_sync(brokers.url("a")) as writer,
        contrada.connect_sync(brokers.url("c")) as reader,
    ):
        writer.publish({"n": 0}, retain_key="counter")
        writer.flush()
        (thread := threading.Thread(target=count, args=(writer,))).start()
        try:
            for _ in range(10):
                with reader.subscribe(current=True) as values:
                    seen = [values.get(timeout=30) for _ in range(10)]
                    assert [e["n"] - seen[0]["n"] for e in seen] == list(range(10))
                    assert (seen[0].retain_key, values.gaps) == ("counter", [])
        finally:
            stop.set()
            thread.join()


async def test_a_user_can_undo_and_see_only_what_is_its_own():
    eu = "region = 'eu'"
    users = {"all": {"token": "1"}, "eu": {"token": "2", "publish": eu, "subscribe": eu}}
    with contrada.testing.cluster("a", "b", users=users) as brokers:
        async with (
            contrada.connect(brokers.url("a"), token="1") as anyone,
            contrada.connect(brokers.url("b"), token="2") as european,
        ):
            for key, region in [("p", "us"), ("q", "us"), ("r", "eu"), ("s", "eu")]:
                await anyone.publish({"k": key, "region": region}, retain_key=key)
            await anyone.flush()
            await european.forget("p")
            await european.publish({"k": "mine", "region": "eu"}, retain_key="q")
            await european.forget("r")
            await european.flush()
            for client, expected in [(anyone, {"p", "q", "s", "mine"}), (european, {"s", "mine"})]:
                async with client.subscribe(current=True) as values:
                    await client.publish({"k": "end", "region": "eu"})
                    seen = set()
                    while (event := await values.get(timeout=30)).retained:
                        seen.add(event["k"])
                    assert (seen, event["k"]) == (expected, "end")


def test_min_interval_thins_at_the_broker():
    network = chain("a", "b")
    subscriber = Subscriber(network, "b", conflation=Conflation(["sensor"], 1.0))
    publisher, times = Publisher(network, "a"), {0: [], 1: []}
    for n in range(400):
        publisher.publish(n, sensor=n % 2)
        network.advance(0.01)
        for event in network.read(subscriber.session, subscriber.inbox):
            times[event["sensor"]].append(network.seconds)
            assert event["n"] >= n - 1
    network.advance(1)
    assert sorted(subscriber.received) == [398, 399]
    for each in times.values():
        assert len(each) >= 3
        assert all(later - earlier > 0.98 for earlier, later in pairwise(each))
    assert network.status("b")["events_delivered"] <= 12


def test_the_newest_is_not_lost_with_the_broker_that_held_it():
    network = Network([("a", "b"), ("a", "c")])
    subscriber = Subscriber(network, "b", conflation=Conflation(["sensor"], 30.0))
    publisher = Publisher(network, "a")
    publisher.publish(0, 1, 2, sensor="x")
    network.advance(5)
    assert subscriber.received == [0]
    network.crash("b")
    network.roam(subscriber.session, "c")
    network.advance(31)
    assert (subscriber.received[-1], subscriber.gaps) == (2, [])


def test_a_slow_reader_gets_the_newest_and_holds_nobody_back():
    network = chain("a", "b")
    subscriber = Subscriber(network, "b", conflation=Conflation(["sensor"], 0.0))
    publisher = Publisher(network, "a")
    network.wire("b", subscriber.name).paused = True
    for n in range(300):
        publisher.publish(n, size=100_000, sensor=[1, True, "1"][n % 3])
    assert publisher.lane.held == 0
    network.release("b", subscriber.name)
    network.advance(0.1)
    assert sorted(subscriber.received) == [297, 298, 299]
    assert network.status("b")["events_delivered"] < 20


async def test_latest_by_with_state_and_a_durable_cursor(brokers, tmp_path):
    options = {"current": True, "latest_by": "k", "min_interval": 0.05, "durable": "d"}
    async with contrada.connect(brokers.url("a")) as writer:
        await writer.publish({"k": 1, "n": 0}, retain_key="1")
        await writer.flush()
        for last in (0, 50, 100):
            for n in range(max(1, last - 49), last + 1):
                await writer.publish({"k": 1, "n": n}, retain_key="1")
            async with (
                contrada.connect(brokers.url("c"), state_file=tmp_path / "s") as reader,
                reader.subscribe("k = 1", **options) as values,
            ):
                while (n := (await values.get(timeout=30))["n"]) != last:
                    assert last - 50 < n < last


def with_a_late_copy(network, publisher, then, marks=None):
    """Its first event reaches a only after it has moved to c, and done more there."""
    network.wire(publisher.name, "a").paused = True
    publisher.session.publish({"n": 1, "k": 0}, None, NORMAL, marks)
    network.advance(0.01)
    old = network.wire(publisher.name, "a")
    on_its_way = list(old.frames)
    network.roam(publisher.session, "c")
    then()
    network.advance(0.1)
    old.frames.extendleft(reversed(on_its_way))
    old.paused = False
    network.advance(0.1)
    # A retained value has a fence, which has passed by then.
    assert network.status("a")["events_published"] == (1 if marks else 2)


@pytest.mark.parametrize("forgets", [False, True])
def test_a_late_copy_at_the_broker_that_was_left_undoes_nothing(forgets):
    network = chain("a", "b", "c")
    retain(publisher := Publisher(network, "a"), "door", 0)
    then = (lambda: forget(publisher, "door")) if forgets else lambda: retain(publisher, "door", 2)
    with_a_late_copy(network, publisher, then, {KEY: "door"})
    assert state(network, "b") == ([] if forgets else [2])


def test_nor_does_it_take_the_place_of_the_newest_in_conflation():
    network = chain("a", "b", "c")
    subscriber = Subscriber(network, "b", conflation=Conflation(["k"], 2.0))
    (publisher := Publisher(network, "a")).publish(0, k=0)
    with_a_late_copy(network, publisher, lambda: publisher.publish(2, k=0))
    network.advance(3)
    assert subscriber.received == [2]


def test_conflated_events_do_not_wait_for_another_subscriptions_backlog():
    network = chain("a", stall_timeout=30)
    subscriber = Subscriber(network, "a", "k = 0", conflation=Conflation(["k"], 0.0))
    network.subscribe(subscriber.session, "k = 1")
    publisher = Publisher(network, "a")
    publisher.session.publish({"n": 0, "k": 0}, None, HIGH)
    network.advance(0.1)
    network.wire(subscriber.name, "a").paused = True
    publisher.publish(*range(20), k=1, size=100_000)
    publisher.session.publish({"n": 1, "k": 0}, None, HIGH)
    network.advance(0.1)
    assert network.status("a")["queued_bytes"] > 0
    assert subscriber.received == [1]


def test_a_drain_sends_what_is_held_for_conflation():
    network = chain("a")
    subscriber = Subscriber(network, "a", conflation=Conflation([], 60.0))
    Publisher(network, "a").publish(0, 1, 2)
    network.give("a", inputs.Drain())
    network.run_until(lambda: subscriber.session.lost)
    assert subscriber.received == [2]


def test_a_conflated_reader_with_ever_new_keys_leaves_them_counted_as_unread():
    network = chain("a")
    subscriber = Subscriber(network, "a", conflation=Conflation(["n"], 0.0))
    Publisher(network, "a").publish(*range(100), size=500_000)
    firsts = []
    for _ in range(2):
        firsts += subscriber.session.subscribing.read(subscriber.inbox, False, network.seconds)
        network.advance(0.5)
    assert subscriber.inbox.unread_bytes > 10_000_000
    assert [*(event["n"] for event in firsts), *subscriber.received] == list(range(100))


async def test_one_users_keys_do_not_push_out_those_of_another():
    users = {"all": {"token": "1"}, "eu": {"token": "2", "publish": "region = 'eu'"}}
    with contrada.testing.cluster(
        "a", users=users, limits={"max_retained_size": 20_000}
    ) as brokers:
        async with (
            contrada.connect(brokers.url("a"), token="1") as anyone,
            contrada.connect(brokers.url("a"), token="2") as european,
        ):
            await anyone.publish({"n": 1}, retain_key="first")
            await anyone.flush()
            for n in range(100):
                await european.forget(str(n))
            await european.flush()
            async with anyone.subscribe(current=True) as values:
                await anyone.publish({"n": 2})
                assert ((await values.get(timeout=30))["n"], values.gaps) == (1, [])


@pytest.mark.parametrize("mark", [KEY, FORGET, EXPIRES, GROUP])
def test_odd_marks_from_a_foreign_client_harm_nobody(tmp_path, mark):
    network = chain("a", "b", disks={"a": tmp_path})
    terms = [{}, {"current": True}, {"conflation": Conflation(["n"], 0.0)}]
    subscribers = [Subscriber(network, "b", "n >= 0", **each) for each in terms]
    (publisher := Publisher(network, "a")).publish(-1)
    odd = [True, 1.5, float("nan"), 2**63 - 1, "", "\0", "x" * 1024, b"x", [1], {"a": 1}]
    for n, value in enumerate(odd):
        for number, contents in enumerate([[["n", mark], [[n, value]]], [[FORGET], [[[value]]]]]):
            batch = Batch(cbor2.dumps([*contents, None]))
            frame = frames.Publish("foreign", 1, 2 * n + number, batch, NORMAL, 2**62)
            network.wire(publisher.name, "a").frames.append(frame)
    network.advance(0.1)
    assert [sorted(each.received) for each in subscribers] == [list(range(len(odd)))] * 3
    network.restart("a")
    assert state(network, "b") == ([4, 5, 6] if mark == KEY else [])
