"""What an operator, and a user's test, see of mirrors."""

import shutil
from datetime import timedelta

import pytest

import contrada
from contrada.gateways.http.metrics import exposition
from contrada.operations.reports.mirrors import mirror_problems
from contrada.operations.reports.status import describe_status
from contrada.operations.service.readiness import awaited_mirror
from contrada.testing import cluster
from tests.http.test_monitoring import samples
from tests.processes import PATIENCE_SECONDS, wait_until


def status(brokers, name):
    with contrada.connect_sync(brokers.url(name)) as client:
        return client.status()


def metrics(brokers, name):
    return samples(exposition("test", name, status(brokers, name)["brokers"][name], 0).decode())


def publish(brokers, name, count):
    with contrada.connect_sync(brokers.url(name)) as client:
        for n in range(count):
            client.publish({"n": n})


def test_a_mirror_serves_a_lost_broker_which_then_gets_its_log_and_queue_back(tmp_path):
    queues = {"jobs": {"filter": "job > 0"}}
    with cluster("a", "b", data_dir=tmp_path, mirrors={"a": "b"}, queues=queues) as brokers:
        assert list(status(brokers, "a")["brokers"]["a"]["queues"]) == ["jobs"]
        publish(brokers, "a", 3)
        brokers.stop("a")
        shutil.rmtree(tmp_path / "a")
        line = "a is away: b serves its copy of that log"
        wait_until(lambda: line in describe_status(status(brokers, "b")).splitlines())
        assert metrics(brokers, "b")["contrada_copy_served", "a"] == 1
        brokers.start("a")
        assert list(status(brokers, "a")["brokers"]["a"]["queues"]) == ["jobs"]
        with (
            contrada.connect_sync(brokers.url("a")) as client,
            client.subscribe("n >= 0", since=timedelta(hours=1)) as events,
        ):
            assert [events.get(PATIENCE_SECONDS)["n"] for _ in range(3)] == [0, 1, 2]
            assert not events.gaps


def test_the_lag_of_a_mirror_that_is_away_shows_until_it_is_back(tmp_path):
    with cluster("b", "a", "c", data_dir=tmp_path, mirrors={"a": ["b", "c"]}) as brokers:
        brokers.stop("c")
        publish(brokers, "a", 5)
        wait_until(lambda: metrics(brokers, "a")["contrada_mirror_connected", "c"] == 0)
        found, report = metrics(brokers, "a"), status(brokers, "a")
        assert [found["contrada_mirror_lag_events", name] for name in "bc"] == [0, 5]
        assert found["contrada_mirror_lag_seconds", "b"] == 0
        assert found["contrada_mirror_lag_seconds", "c"] > 0
        assert "a: mirror c is away, and lacks 5 events" in describe_status(report)
        assert awaited_mirror(report["brokers"], ["a"], ["a", "b", "c"]) == "c, the mirror of a"
        assert awaited_mirror(report["brokers"], ["a"], ["a", "b"]) is None
        brokers.start("c")
        assert metrics(brokers, "a")["contrada_mirror_lag_events", "c"] == 0


def test_status_says_that_a_new_mirror_is_no_second_copy_yet(tmp_path):
    with cluster("a", data_dir=tmp_path) as brokers:
        publish(brokers, "a", 1)
    with cluster("a", "b", data_dir=tmp_path, mirrors={"a": "b"}) as brokers:
        report = status(brokers, "a")
    assert not list(mirror_problems(report))
    report["brokers"]["a"]["mirrors"]["b"] |= {"is_awaited": False, "state": "catching up"}
    assert list(mirror_problems(report)) == [
        "a: mirror b is catching up",
        "a: its events have one copy until b has caught up",
    ]


@pytest.mark.parametrize(
    ("mirrors", "reason"),
    [
        (["b"], "mirrors maps"),
        ({"a": 1}, "a mirror of a is a name"),
        ({"a": {"broker": "b", "wait": "no"}}, "a mirror of a is a name"),
        ({"a": "z"}, "'z', which is not among"),
        ({"a": "c"}, "must be a neighbour"),
        ({"c": "d"}, "'d', which needs a disk: give data_dir"),
    ],
)
def test_a_test_cluster_refuses_mirrors_that_cannot_work(tmp_path, mirrors, reason):
    folders = {name: tmp_path / name for name in "abc"}
    with pytest.raises(contrada.InputError, match=reason):
        cluster(*"abcd", data_dir=folders, mirrors=mirrors).__enter__()
