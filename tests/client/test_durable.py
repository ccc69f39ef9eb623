"""What outlives a client: the events and cursors in its state file."""

import subprocess
import sys
from datetime import timedelta

import pytest

import contrada
import contrada.testing
from contrada.client.core.receiving.cursor import Start
from contrada.client.core.receiving.inbox import Inbox
from contrada.client.core.receiving.spec import SubscriptionSpec
from contrada.client.core.receiving.tracker import AckTracker
from contrada.client.driving.state_file import StateFile
from contrada.protocol.frames import Position
from contrada.protocol.instant import Instant
from tests.client.helpers import Relay, numbers, publish_all


@pytest.fixture
def brokers():
    """A cluster for each test, since a cursor that names no origin may reach back a little."""
    with contrada.testing.cluster("a", "b", "c") as running:
        yield running


@pytest.fixture
def publisher(brokers):
    with contrada.connect_sync(brokers.url("a")) as client:
        yield client


@pytest.fixture
def connect(brokers, tmp_path):
    return lambda name="c": contrada.connect_sync(brokers.url(name), state_file=tmp_path / "state")


def test_unacknowledged_events_are_sent_by_the_next_client(brokers, connect, tmp_path):
    options = {"wait": False, "state_file": tmp_path / "state", "close_timeout": 0}
    with contrada.connect_sync(brokers.url("a")) as reader, reader.subscribe() as everything:
        with Relay(brokers.url(), is_open=False) as relay:
            for n in range(2):
                with contrada.connect_sync(relay.url, **options) as client:
                    client.publish({"n": n}, b"body")
        for n in (2, 3):
            with connect() as client, client.advertise(f"n = {n}"):
                client.publish({"n": n}, b"body")
        events = [everything.get(30) for _ in range(4)]
    assert [(event["n"], event.payload) for event in events] == [(n, b"body") for n in range(4)]


def test_what_the_last_client_did_send_is_not_repeated(brokers, connect, tmp_path):
    options = {"state_file": tmp_path / "state", "close_timeout": 0}
    with contrada.connect_sync(brokers.url("b")) as reader, reader.subscribe() as everything:
        with Relay(brokers.url("a")) as relay, contrada.connect_sync(relay.url, **options) as first:
            publish_all(first, [0])
            relay.passes_answers = False
            first.publish({"n": 1})
            assert numbers(everything, 2) == [0, 1]
        with connect() as second:
            second.publish({"n": 2})
        assert numbers(everything, 1) == [2]


def test_a_state_file_serves_one_process_at_a_time(brokers, connect, tmp_path):
    code = "import contrada, sys\nwith contrada.connect_sync(sys.argv[1], state_file='state'): pass"
    with connect():
        with pytest.raises(contrada.FileError, match="state is in use"), connect():
            pass
        command = [sys.executable, "-c", code, brokers.url()]
        other = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=60)
        assert "state is in use by another process" in other.stderr
    with connect():
        pass


def test_a_durable_flush_needs_a_disk(tmp_path):
    with (
        contrada.testing.cluster("memory", "disk", data_dir={"disk": tmp_path}) as brokers,
        contrada.connect_sync([brokers.url("memory"), brokers.url("disk")]) as client,
    ):
        client.publish({})
        for _ in range(2):
            with pytest.raises(contrada.RefusedError, match="only in memory"):
                client.flush(durable=True)
        brokers.stop("memory")
        client.publish({})
        client.flush(durable=True)


def test_it_resumes_at_another_broker_with_the_first_dead(brokers, publisher, connect):
    with connect("c") as client, client.subscribe(durable="d") as subscription:
        publish_all(publisher, range(10))
        assert numbers(subscription, 4) == [0, 1, 2, 3]
    brokers.stop("c")
    publish_all(publisher, range(10, 20))
    with connect("b") as client, client.subscribe(durable="d") as subscription:
        assert numbers(subscription, 16) == list(range(4, 20))
        assert subscription.gaps == []


def test_the_event_in_hand_at_an_exception_comes_again(publisher, connect):
    def fail():
        with connect() as client, client.subscribe(durable="d") as subscription:
            publish_all(publisher, range(5))
            raise KeyError(numbers(subscription, 3))

    with pytest.raises(KeyError):
        fail()
    with connect() as client, client.subscribe(durable="d") as subscription:
        assert numbers(subscription, 3) == [2, 3, 4]


def test_the_cursor_stops_at_the_first_event_not_acknowledged(publisher, connect):
    with connect() as client:
        with client.subscribe(durable="d", ack="manual") as subscription:
            publish_all(publisher, range(6))
            events = [subscription.get(30) for _ in range(6)]
            for n in (1, 0, 4, 3):
                events[n].ack()
        with client.subscribe(durable="d", ack="manual") as subscription:
            events = [subscription.get(30) for _ in range(4)]
            assert [event["n"] for event in events] == [2, 3, 4, 5]
            for event in reversed(events):
                event.ack()
    publish_all(publisher, [6])
    with connect() as client, client.subscribe(durable="d") as subscription:
        assert numbers(subscription, 1) == [6]


def test_another_filter_keeps_the_cursor(publisher, connect):
    with connect() as client, client.subscribe("n % 2 = 0", durable="d") as subscription:
        publish_all(publisher, range(5))
        assert numbers(subscription, 3) == [0, 2, 4]
    publish_all(publisher, range(5, 10))
    with connect() as client, client.subscribe("n % 2 = 1", durable="d") as subscription:
        assert numbers(subscription, 3) == [5, 7, 9]


def test_since_counts_only_the_first_time(publisher, connect):
    for n in range(2):
        publish_all(publisher, [n])
        with connect() as client, client.subscribe(durable="d", since=timedelta(hours=1)) as each:
            assert numbers(each, 1) == [n]


def test_a_deleted_name_starts_afresh(publisher, connect):
    with connect() as client:
        with client.subscribe(durable="d"):
            with pytest.raises(contrada.InputError, match="'d' is open: close it first"):
                client.delete_durable("d")
            with pytest.raises(contrada.InputError, match="'d' is open: close it first"):
                client.subscribe(durable="d")
        publish_all(publisher, [0])
        assert [client.delete_durable("d") for _ in range(2)] == [True, False]
        with client.subscribe(durable="d") as subscription:
            publish_all(publisher, [1])
            assert numbers(subscription, 1) == [1]


async def test_a_closed_client_leaves_its_state_file_alone(brokers, tmp_path, caplog):
    async with contrada.connect(brokers.url(), state_file=tmp_path / "state") as client:
        subscription = await client.subscribe(durable="d", ack="manual")
        await client.publish({})
        event = await subscription.get(30)
    event.ack()
    await subscription.close()
    with pytest.raises(contrada.ClosedError):
        await client.delete_durable("d")
    assert [record for record in caplog.records if record.name == "contrada.client"] == []


def test_progress_does_not_pile_up_while_nobody_reads(tmp_path):
    state = StateFile(tmp_path / "state")
    tracker = AckTracker("d", state, Start(0), Instant(0, 0))
    inbox = Inbox(0, [], Start(0), tracker, SubscriptionSpec())
    for sequence in range(1000):
        for origin in "ab":
            inbox.move(origin, Position(1, sequence))
    assert inbox.read(many=False, steady=0) == []
    assert len(tracker.steps) == 2
    inbox.save()
    assert tracker.cursor.positions == {"a": (1, 999), "b": (1, 999)}
    state.close()
