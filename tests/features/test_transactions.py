"""A transaction's matching part comes whole and together, or not at all."""

import pytest

import contrada
import contrada.testing
from contrada.client.core.sending.transaction import TransactionBuffer
from contrada.protocol.priorities import NORMAL
from tests.network import Publisher, Subscriber, chain


def commit(client, numbers, **options):
    with client.transaction(**options) as transaction:
        for n in numbers:
            transaction.publish({"n": n, f"only{n % 200}": True}, bytes(n % 2 * 1000))


def numbers(events):
    return [event["n"] for event in events]


async def test_the_matching_part_comes_together_across_brokers(brokers):
    async with (
        contrada.connect(brokers.url("a")) as client,
        contrada.connect(brokers.url("c")) as reader,
        reader.subscribe("n % 3 = 0") as events,
    ):
        await client.publish({"n": -3})
        async with client.transaction() as transaction:
            for n in range(1000):
                await transaction.publish({"n": n}, bytes(1000))
                if n == 500:
                    await client.publish({"n": -6})
        await client.publish({"n": -9})
        first, second = await events.get(timeout=30), await events.get(timeout=30)
        group = await events.get_many(timeout=30)
        assert numbers([first, second, await events.get(timeout=30)]) == [-3, -6, -9]
    assert numbers(group) == list(range(0, 1000, 3))
    assert (first.transaction, len({event.transaction for event in group} - {None})) == (None, 1)


def test_an_exception_or_a_refused_event_publishes_nothing():
    users = {"small": {"token": "t", "publish": "n < 100", "subscribe": "TRUE"}}
    with (
        contrada.testing.cluster(users=users, limits={"max_event_size": "10KiB"}) as brokers,
        contrada.connect_sync(brokers.url(), token="t") as client,
        client.subscribe() as events,
    ):
        with pytest.raises(ZeroDivisionError), client.transaction() as transaction:
            transaction.publish({"n": 1}, bytes(1 // 0))
        with pytest.raises(contrada.ClosedError, match="the transaction is over"):
            transaction.publish({"n": 1})
        with pytest.raises(contrada.RefusedError, match="may publish only"):
            commit(client, [1, 100])
        with pytest.raises(contrada.EventError, match=r"a transaction of .* bytes is over"):
            commit(client, range(50))
        with pytest.raises(contrada.EventError, match="at most 4,096 events"):
            commit(client, [0] * 5000)
        commit(client, [])
        commit(client, [7, 8], priority="high", ttl=60)
        assert numbers(events.get_many(timeout=30)) == [7, 8]


def test_the_state_file_and_a_full_buffer_keep_them_whole(brokers, tmp_path):
    options = {"state_file": tmp_path / "s", "when_full": "drop_oldest", "max_buffered": 500}
    with contrada.connect_sync("127.0.0.1:1", wait=False, close_timeout=0, **options) as client:
        for first in (0, 400, 800):
            commit(client, range(first, first + 400))
        assert client.events_dropped == 400
    with contrada.connect_sync(brokers.url("c")) as reader, reader.subscribe() as events:
        with contrada.connect_sync(brokers.url("a"), **options):
            pass
        for first in (400, 800):
            assert numbers(events.get_many(timeout=30)) == list(range(first, first + 400))


def test_a_durable_reader_that_stops_half_way_gets_it_all_again(brokers, tmp_path):
    def read(count):
        with (
            contrada.connect_sync(brokers.url("c"), state_file=tmp_path / "s") as reader,
            reader.subscribe("n >= 0", durable="d") as events,
        ):
            return numbers([events.get(timeout=30) for _ in range(count)])

    read(0)
    with contrada.connect_sync(brokers.url("a")) as client:
        for first in (0, 3, 6):
            commit(client, range(first, first + 3))
    assert (read(5), read(3), read(3)) == ([0, 1, 2, 3, 4], [3, 4, 5], [6, 7, 8])


def commit_three(publisher):
    group = TransactionBuffer(NORMAL)
    for n in range(3):
        group.add({"n": n}, None, None)
    publisher.session.commit(group)
    publisher.network.settle()


def test_a_filter_that_changes_while_one_is_on_its_way_does_not_tear_it():
    network = chain("a", "b")
    subscriber, publisher = Subscriber(network, "b", "n = 1"), Publisher(network, "a")
    publisher.publish(-1)
    network.wire("a", "b").paused = True
    commit_three(publisher)
    subscriber.session.update(subscriber.inbox, ["n >= 0"])
    network.settle()
    network.release("a", "b")
    assert subscriber.received == [0, 1, 2]


def test_a_wider_filter_does_not_bring_the_tail_of_one_that_is_past():
    network = chain("a", "b")
    subscriber, publisher = Subscriber(network, "b", "n = 1"), Publisher(network, "a")
    publisher.publish(-1)
    network.disconnect(subscriber.session)
    commit_three(publisher)
    network.roam(subscriber.session, "b")
    network.run_until(lambda: subscriber.received)
    network.disconnect(subscriber.session)
    subscriber.session.update(subscriber.inbox, ["n >= 0"])
    network.roam(subscriber.session, "b")
    publisher.publish(3)
    assert subscriber.received == [1, 3]
