"""Moving among brokers, backing off, and working with no broker at all."""

import time
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise

import pytest

import contrada
import contrada.testing
from contrada.client.core.backoff import Backoff
from contrada.protocol import wire
from contrada.protocol.frames import Welcome
from tests.client.helpers import Relay, Server, numbers, publish_all, wait_until


@pytest.fixture
def brokers():
    """A cluster for each test, since a cursor that names no origin may reach back a little."""
    with contrada.testing.cluster("a", "b", "c") as running:
        yield running


@pytest.fixture
def offline(brokers):
    """A way to broker a, cut until it is opened."""
    with Relay(brokers.url("a"), is_open=False) as relay:
        yield relay


@pytest.fixture
def watched(brokers):
    """A subscription to everything, at the far end of the chain."""
    with contrada.connect_sync(brokers.url("c")) as client, client.subscribe() as everything:
        yield everything


def greet(connection, heartbeat_seconds):
    connection.recv(65536)
    connection.sendall(wire.encode(Welcome(2, [], "test", "x", heartbeat_seconds, 1024, 1, False)))


def test_the_environment_may_list_several_brokers(brokers, offline, watched, monkeypatch):
    monkeypatch.setenv("CONTRADA_URL", f"{offline.url}, {brokers.url('b')}")
    with contrada.connect_sync() as client:
        client.publish({})
    assert watched.get(30).origin == "test/b"


def test_subscriptions_and_advertisements_move_to_the_next_broker(brokers, watched):
    with (
        Relay(brokers.url("a")) as relay,
        contrada.connect_sync([relay.url, brokers.url("b")]) as client,
        client.subscribe("n >= 0") as own,
        client.advertise("n < 10"),
    ):
        publish_all(client, [0])
        relay.cut()
        publish_all(client, [1])
        assert [watched.get(30).origin for _ in range(2)] == ["test/a", "test/b"]
        assert sorted(numbers(own, 2)) == [0, 1]
        there = client.status()["brokers"]["b"]
        assert (there["subscriptions"], there["advertisements"]) == (1, 1)


def test_a_subscriber_gets_what_came_while_it_was_away(brokers):
    with (
        Relay(brokers.url("c")) as relay,
        contrada.connect_sync(relay.url) as subscriber,
        subscriber.subscribe("n % 2 = 0") as evens,
        contrada.connect_sync(brokers.url("a")) as publisher,
    ):
        publish_all(publisher, range(100))
        assert subscriber.connected
        relay.cut()
        wait_until(lambda: not subscriber.connected)
        publish_all(publisher, range(100, 200))
        relay.open()
        wait_until(lambda: subscriber.connected)
        publish_all(publisher, range(200, 300))
        assert numbers(evens, 150) == list(range(0, 300, 2))
        assert evens.gaps == []


@pytest.mark.parametrize("second", ["a", "b"])
def test_events_whose_acknowledgement_was_lost_come_once(brokers, watched, second):
    with (
        Relay(brokers.url("a")) as relay,
        contrada.connect_sync([relay.url, brokers.url(second)]) as client,
    ):
        publish_all(client, [0])
        relay.passes_answers = False
        for n in (1, 2):
            client.publish({"n": n})
        assert numbers(watched, 3) == [0, 1, 2]
        relay.cut()
        publish_all(client, [3])
        assert numbers(watched, 1) == [3]


@pytest.mark.parametrize("welcomes", [False, True])
def test_a_server_that_accepts_and_drops_is_redialled_ever_more_slowly(welcomes):
    def drop(connection):
        dialled_at.append(time.monotonic())
        if welcomes:
            greet(connection, 60.0)

    dialled_at = []
    with Server(drop) as server, contrada.connect_sync(server.url, wait=False):
        wait_until(lambda: len(dialled_at) >= 5)
    pauses = [later - earlier for earlier, later in pairwise(dialled_at)]
    assert all(pause >= least for pause, least in zip(pauses, [0.05, 0.1, 0.2, 0.4], strict=False))


def test_the_backoff_doubles_up_to_five_seconds_of_which_half_is_jitter():
    for jitter, longest in [(0, 2.5), (1, 5)]:
        backoff = Backoff(1)
        pauses = [backoff.after_failure(0, jitter) for _ in range(10)]
        assert pauses == [longest / 50 * 2**n for n in range(6)] + [longest] * 4


def test_each_broker_gets_its_turn_and_a_steady_connection_resets_the_backoff():
    backoff = Backoff(3)
    turns = [(backoff.after_failure(0, jitter=1), backoff.broker) for _ in range(30)]
    assert [broker for _, broker in turns] == [1, 2, 0] * 10
    assert backoff.after_failure(60, jitter=1) == turns[0][0] < turns[-1][0]


def test_a_silent_broker_is_left_for_the_next(brokers, watched, caplog):
    def fall_silent(connection):
        greet(connection, 0.02)
        while connection.recv(65536):
            pass

    with (
        Server(fall_silent) as server,
        contrada.connect_sync([server.url, brokers.url("b")]) as client,
    ):
        publish_all(client, [1])
    assert watched.get(30).origin == "test/b"
    assert "nothing was heard" in caplog.text


def test_all_that_is_done_offline_takes_effect_on_connecting(brokers, offline, watched):
    with (
        contrada.connect_sync(offline.url, wait=False) as client,
        client.subscribe("n = 1") as subscription,
        contrada.connect_sync(brokers.url("b")) as other,
    ):
        subscription.update("n >= 2")
        with client.advertise("n < 3"):
            for n in (1, 2):
                client.publish({"n": n})
            with pytest.raises(contrada.EventError, match="outside what this client advertised"):
                client.publish({"n": 3})
        publish_all(other, [7])
        assert not client.connected
        offline.open()
        client.flush()
        assert sorted(numbers(subscription, 2)) == [2, 7]
        assert sorted(numbers(watched, 3)) == [1, 2, 7]


def test_a_full_buffer_waits(offline, watched):
    def publish():
        for n in range(10):
            client.publish({"n": n})
            queued.append(n)

    queued = []
    with (
        ThreadPoolExecutor() as pool,
        contrada.connect_sync(offline.url, wait=False, max_buffered=3) as client,
    ):
        publishing = pool.submit(publish)
        wait_until(lambda: len(queued) >= 3)
        with pytest.raises(TimeoutError):
            publishing.result(timeout=0.05)
        assert queued == [0, 1, 2]
        offline.open()
        publishing.result(timeout=30)
    assert numbers(watched, 10) == list(range(10))


def test_a_full_buffer_drops_the_oldest_and_says_so(offline, watched, caplog):
    options = {"wait": False, "max_buffered": 3, "when_full": "drop_oldest"}
    with contrada.connect_sync(offline.url, **options) as client:
        for n in range(10):
            client.publish({"n": n})
        offline.open()
    assert numbers(watched, 3) == [7, 8, 9]
    assert client.events_dropped == 7
    assert "unacknowledged events were dropped" in caplog.text


def test_a_full_buffer_raises_and_keeps_what_it_has(offline, watched):
    options = {"wait": False, "max_buffered": 2, "when_full": "raise"}
    with contrada.connect_sync(offline.url, **options) as client:
        for n in range(2):
            client.publish({"n": n})
        with pytest.raises(contrada.BufferFullError, match="2 events"):
            client.publish({"n": 2})
        offline.open()
        client.flush()
        client.publish({"n": 3})
    assert numbers(watched, 3) == [0, 1, 3]


def test_leaving_raises_for_what_is_left_behind(offline):
    with (
        pytest.raises(contrada.TimedOutError, match="the last 1 events were not acknowledged"),
        contrada.connect_sync(offline.url, wait=False, close_timeout=0.02) as client,
    ):
        client.publish({})


def test_what_is_left_behind_does_not_hide_the_callers_exception(offline, caplog):
    def fail():
        with contrada.connect_sync(offline.url, wait=False, close_timeout=0) as client:
            client.publish({})
            raise KeyError("mine")

    with pytest.raises(KeyError, match="mine"):
        fail()
    assert "were not acknowledged" in caplog.text


@pytest.mark.parametrize("keeps_state", [False, True])
def test_an_offline_event_over_the_brokers_limit_costs_only_itself(tmp_path, keeps_state):
    def publish():
        state_file = tmp_path / "state" if keeps_state else None
        with contrada.connect_sync(relay.url, wait=False, state_file=state_file) as client:
            client.publish({"n": -1}, bytes(5000))
            # More than one window, so that the rest needs the client to stay.
            for n in range(1000):
                client.publish({"n": n}, bytes(3000))
            relay.open()

    with (
        contrada.testing.cluster(limits={"max_event_size": "4KiB"}) as brokers,
        contrada.connect_sync(brokers.url()) as reader,
        reader.subscribe() as everything,
        Relay(brokers.url(), is_open=False) as relay,
    ):
        with pytest.raises(contrada.RefusedError, match="an event was dropped"):
            publish()
        assert numbers(everything, 1000) == list(range(1000))
