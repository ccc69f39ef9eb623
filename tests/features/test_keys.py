"""Wherever a user names the attributes of a key."""

import pytest

import contrada
from contrada.client.core.sending.transaction import TransactionBuffer
from contrada.operations.publishing.handling import Handling
from contrada.protocol.frames import Conflation, Loss
from contrada.protocol.priorities import NORMAL
from tests.network import Publisher, Subscriber, chain

SHAPES = {
    "car.id": lambda n: {"car": {"id": n}},
    "flat.id": lambda n: {"flat.id": n},
    '"a.b"."c-d"': lambda n: {"a.b": {"c-d": n}},
    "map": lambda n: {"map": {"id": [n], "on": True}},
}


def drive(client, shape, **options):
    """Ten cars report three times, in one batch."""
    with client.subscribe(**options) as events:
        with client.transaction() as group:
            for n in range(30):
                group.publish({"n": n, **shape(n % 10)})
        seen = [events.get(30)["n"]]
        while seen[-1] < 29:
            seen.append(events.get(30)["n"])
    return seen


@pytest.mark.parametrize("name", SHAPES)
def test_each_car_is_seen(brokers, name, caplog):
    with contrada.connect_sync(brokers.url()) as client:
        assert drive(client, SHAPES[name], latest_by=name) == list(range(20, 30))
    assert "latest_by" not in caplog.text


@pytest.mark.parametrize("names", ["car.di", ["car.id", "car.di"]])
def test_a_mistyped_name_costs_no_event_and_is_named(brokers, names, caplog):
    with contrada.connect_sync(brokers.url()) as client:
        seen = drive(client, SHAPES["car.id"], latest_by=names, min_interval=600)
    assert seen == list(range(30))
    [warning] = [message for message in caplog.messages if "latest_by" in message]
    assert "names 'car.di'" in warning
    assert "did you mean 'car.id'?" in warning


def test_a_pattern_joins_on_a_path_and_on_maps_in_any_order(brokers, caplog):
    def pair(same):
        return client.subscribe(contrada.sequence("n = 0", "n > 0", within=600, same=same))

    with contrada.connect_sync(brokers.url()) as client:
        by_path, by_map, mistyped = pair("car.id"), pair("car"), pair("card")
        client.publish({"n": 0, "car": {"id": 7, "make": "Fiat"}})
        client.publish({"n": 1, "car": {"id": 8, "make": "Fiat"}})
        client.publish({"n": 2, "car": {"make": "Fiat", "id": 7}})
        assert [each.get(30)[1]["n"] for each in (by_path, by_map)] == [2, 2]
        with pytest.raises(TimeoutError):
            mistyped.get(0)
    assert "same names 'card'" in caplog.text


def test_retain_by_takes_a_path(brokers):
    with contrada.connect_sync(brokers.url()) as client, client.subscribe() as events:
        Handling(retain_by="car.id").publish(client, [{"car": {"id": 7}}])
        assert events.get(30).retain_key == "7"


def test_a_new_key_goes_at_once_and_no_key_goes_too_often():
    network = chain("a", "b")
    subscriber = Subscriber(network, "b", conflation=Conflation(["k"], 10.0))
    publisher, times = Publisher(network, "a"), {}
    for second, (n, key) in enumerate([*enumerate("aabbc"), *[(None, None)] * 10]):
        if key:
            publisher.publish(n, k=key)
        for pause in (0.1, 0.9):
            network.advance(pause)
            for event in network.read(subscriber.session, subscriber.inbox):
                times[event["n"]] = second + (pause > 0.1)
    assert times == {0: 0, 2: 2, 4: 4, 1: 12, 3: 12}


def test_what_a_new_key_overtook_is_not_lost_with_its_broker_nor_is_that_repeated():
    network = chain("b", "a", "c")
    subscriber = Subscriber(network, "b", conflation=Conflation(["k"], 30.0))
    publisher = Publisher(network, "a")
    for n, key in enumerate("aab"):
        publisher.publish(n, k=key)
    network.advance(1)
    assert subscriber.received == [0, 2]
    network.crash("b")
    network.roam(subscriber.session, "c")
    network.advance(31)
    assert (subscriber.received, subscriber.gaps) == ([0, 2, 1], [])


def test_nor_is_a_transactions_event_that_another_of_them_overtook():
    network = chain("b", "a", "c")
    subscriber = Subscriber(network, "b", conflation=Conflation(["k"], 30.0))
    (publisher := Publisher(network, "a")).publish(0, k="a")
    group = TransactionBuffer(NORMAL)
    for n, key in enumerate("bac", 1):
        group.add({"n": n, "k": key}, None, None)
    publisher.session.commit(group)
    network.advance(1)
    assert subscriber.received == [0, 1, 3]
    network.crash("b")
    network.roam(subscriber.session, "c")
    network.advance(31)
    assert subscriber.received == [0, 1, 3, 2]


def test_nor_when_a_durable_subscription_returns(brokers, tmp_path):
    def read(*published):
        with (
            contrada.connect_sync(brokers.url(), state_file=tmp_path / "state") as client,
            client.subscribe(durable="d", latest_by="k", min_interval=600) as events,
        ):
            for n, key in published:
                client.publish({"n": n, "k": key})
                client.flush()
            seen = [events.get(30)["n"]]
            while seen[-1] < n:
                seen.append(events.get(30)["n"])
            return seen

    assert read((0, "a"), (1, "a"), (2, "b")) == [0, 2]
    assert read((3, "c")) == [1, 3]


def test_a_gap_elsewhere_does_not_hide_what_a_new_key_overtook():
    network = chain("a")
    subscriber = Subscriber(network, "a", conflation=Conflation(["k"], 30.0))
    publisher = Publisher(network, "a")
    for n, key in enumerate("aab"):
        publisher.publish(n, k=key)
    network.advance(1)
    assert subscriber.received == [0, 2]
    subscriber.inbox.miss("test/other", Loss(0, None, "restarted"))
    network.advance(30)
    assert subscriber.received == [0, 2, 1]


def test_a_held_event_is_not_lost_to_its_own_copy_from_a_second_origin():
    network = chain("a", "b")
    subscriber = Subscriber(network, "b", conflation=Conflation(["k"], 30.0))
    publisher = Publisher(network, "a")
    for n, key in enumerate("xy"):
        publisher.publish(n, k=key)
    assert subscriber.received == [0, 1]
    network.wire("a", publisher.name).paused = True
    publisher.publish(2, k="x")
    publisher.publish(3, k="y", in_another_batch=True)
    network.advance(1)
    network.roam(publisher.session, "b")
    network.run_until(lambda: network.status("b")["events_published"])
    network.disconnect(publisher.session)
    network.advance(61)
    assert subscriber.received == [0, 1, 2, 3]
