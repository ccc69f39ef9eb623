"""A durable subscription with no state file keeps its cursor in the cluster."""

import json
import shutil
from contextlib import ExitStack

import pytest

import contrada
import contrada.testing
from contrada.client.api.lag import merge_lag
from contrada.protocol.commands import MeasureLag
from tests.forking import forked, run
from tests.processes import wait_until

USERS = {
    "ops": {"token": "ops", "admin": True},
    "ann": {"token": "ann"},
    "bob": {"token": "bob"},
}


@pytest.fixture(scope="module")
def shared():
    with contrada.testing.cluster("a", "b", users=USERS) as brokers:
        yield brokers


def connect(brokers, broker="a", user=None, **options):
    return contrada.connect_sync(brokers.url(broker), token=user, **options)


def publish(brokers, broker, numbers, user=None, **attributes):
    with connect(brokers, broker, user) as client:
        client.publish_many([{"n": n, **attributes} for n in numbers])


def read(brokers, broker, count, user=None, name="d", filter="n >= 0"):
    with connect(brokers, broker, user) as client, client.subscribe(filter, durable=name) as events:
        numbers = [events.get(timeout=30)["n"] for _ in range(count)]
        assert events.gaps == []
        return numbers


def lag(brokers, name, broker="a", user="ops"):
    with connect(brokers, broker, user) as client:
        return merge_lag(client._give(MeasureLag(name)))["readers"]


def test_it_resumes_at_any_broker_and_outlives_any_one_disk(tmp_path):
    links = [("a", "b"), ("b", "c"), ("c", "a")]
    with contrada.testing.cluster(*"abc", links=links, data_dir=tmp_path) as brokers:
        publish(brokers, "c", [-1, 0])
        read(brokers, "a", 0)
        publish(brokers, "c", range(1, 10))
        assert read(brokers, "b", 3) == [1, 2, 3]
        brokers.stop("b")
        shutil.rmtree(tmp_path / "b")
        assert read(brokers, "a", 3) == [4, 5, 6]
        for name in "ac":
            brokers.stop(name)
        for name in "cb":
            brokers.start(name)
        [row] = lag(brokers, "d", "b", None)
        assert (row["events_behind"], row["state"], row["unasked"]) == (3, "away", ["a"])
        with connect(brokers, "b") as client, client.subscribe("n >= 0", durable="d") as events:
            assert [events.get(timeout=30)["n"] for _ in range(3)] == [7, 8, 9]


def test_a_cursor_that_is_out_of_reach_is_not_taken_for_a_new_one(tmp_path):
    with contrada.testing.cluster("a", "b", data_dir={"a": tmp_path}) as brokers:
        read(brokers, "a", 0)
        publish(brokers, "a", [1, 2])
        for name in "ab":
            brokers.stop(name)
        with (
            connect(brokers, "b", wait=False) as client,
            pytest.raises(contrada.DisconnectedError, match="is kept in the cluster"),
        ):
            client.subscribe(durable="d")
        brokers.start("b")
        with connect(brokers, "b") as client:
            with pytest.raises(contrada.RefusedError, match=r"did not answer may \(a\)"):
                client.subscribe(durable="d")
            with pytest.raises(contrada.RefusedError):
                client.delete_durable("d")
        # A broker that had lost its copy is given one as the link comes up.
        brokers.start("a")
        brokers.stop("a")
        with connect(brokers, "b") as client, client.subscribe(durable="d") as events:
            brokers.start("a")
            assert [events.get(timeout=30)["n"] for _ in range(2)] == [1, 2]


def test_each_user_has_its_own_names_and_no_subscription_sees_a_cursor(shared):
    with connect(shared, "b", "ops") as ops, ops.subscribe(current=True) as everything:
        read(shared, "a", 0, "ann", "own", "own = 1")
        publish(shared, "a", [1], "ops", own=1)
        with connect(shared, "a", "bob") as bob:
            assert not bob.delete_durable("own")
            with pytest.raises(contrada.RefusedError, match="for admins"):
                bob._give(MeasureLag())
        read(shared, "a", 0, "bob", "own", "own = 1")
        publish(shared, "a", [2], "ops", own=1)
        assert read(shared, "b", 1, "bob", "own", "own = 1") == [2]
        assert read(shared, "b", 2, "ann", "own", "own = 1") == [1, 2]
        assert [everything.get(timeout=30)["n"] for _ in range(2)] == [1, 2]
        assert ops.status()["brokers"]["a"]["retained"]["keys"] == 0


@pytest.mark.parametrize("second", "ab")
def test_the_later_of_two_processes_takes_the_name_over(shared, second):
    name, filter = f"twice at {second}", f"twice = '{second}'"
    with ExitStack() as stack:
        earlier = stack.enter_context(connect(shared, "a", "ann")).subscribe(filter, durable=name)
        publish(shared, "a", [1, 2], "ops", twice=second)
        assert earlier.get(timeout=30)["n"] == 1
        client = stack.enter_context(connect(shared, second, "ann", name="later"))
        later = client.subscribe(filter, durable=name)
        assert [later.get(timeout=30)["n"] for _ in range(2)] == [1, 2]
        wait_until(lambda: [row["client"] for row in lag(shared, name)] == ["later"])
        with pytest.raises(contrada.RefusedError, match="since been opened by client 'later'"):
            earlier.get(timeout=30)
    [row] = lag(shared, name)
    assert (row["client"], row["state"], row["events_behind"]) == ("later", "away", 0)


def test_sub_that_is_killed_loses_nothing(shared):
    sub = ("sub", "killed = 1", "--durable", "killed", "--token", "ann")
    with forked(*sub, "--url", shared.url("a")) as first:
        first.wait_for("subscribed")
        first.process.kill()
    publish(shared, "b", [1, 2, 3], "ops", killed=1)
    for numbers in ([1, 2], [3]):
        printed = run(*sub, "--url", shared.url("b"), "--count", str(len(numbers))).stdout
        assert [json.loads(line)["n"] for line in printed.splitlines()] == numbers
    codes = [run(*sub, "--url", shared.url("a"), "--delete").returncode for _ in range(2)]
    assert codes == [0, 2]


def test_both_kinds_are_listed_while_away_and_an_admin_deletes_one(shared, tmp_path, caplog):
    caplog.set_level("INFO", "contrada.broker")
    publish(shared, "a", [0], "ops", away=1)
    read(shared, "b", 0, "ann", "away", "away = 1")
    with connect(shared, "b", "bob", state_file=tmp_path / "state") as bob:
        bob.subscribe("away = 1 AND n != 2", durable="away")
        assert sorted(row["state"] for row in lag(shared, "away")) == ["away", "connected"]
    publish(shared, "a", [1, 2, 3], "ops", away=1)
    rows = lag(shared, "away")
    assert [(r["user"], r["cursor"], r["events_behind"], r["accuracy"]) for r in rows] == [
        ("ann", "cluster", 3, "exact"),
        ("bob", "file", 2, "exact"),
    ]
    # A log in memory keeps ten minutes.
    assert all(500 < row["seconds_left"] <= 600 for row in rows)

    delete = ("durable", "delete", "away", "--url", shared.url("a"), "--token", "ops")
    assert "give --user, as one of 'ann', 'bob'" in run(*delete).stderr
    report = json.loads(run(*delete, "--user", "ann", "--json").stdout)
    assert report["deleted"] == [{"cursor": "cluster", "filter": "away = 1"}]
    assert "'away' of user 'ann' was deleted by user 'ops'" in caplog.text
    with connect(shared, "a", "bob", state_file=tmp_path / "state") as bob:
        assert bob.delete_durable("away")
    wait_until(lambda: lag(shared, "away") == [])
    read(shared, "b", 0, "ann", "away", "away = 1")
    publish(shared, "a", [4], "ops", away=1)
    assert read(shared, "a", 1, "ann", "away", "away = 1") == [4]


def test_a_transaction_cannot_acknowledge_for_it(shared):
    with connect(shared, "a", "ann") as client:
        events = client.subscribe("step = 1", durable="steps", ack="manual")
        client.publish({"step": 1})
        event = events.get(timeout=30)
        with pytest.raises(contrada.InputError, match="state_file="), client.transaction() as step:
            step.ack(event)
