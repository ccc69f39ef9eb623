"""contrada.testing, as a user's test meets it."""

import socket
from datetime import timedelta

import pytest

import contrada
from contrada.protocol.address import Address
from contrada.router.disk_log import DiskLog
from contrada.testing import cluster
from tests.client.helpers import publish_all, wait_until


@pytest.mark.parametrize(
    ("names", "options", "reason"),
    [
        ([["a", "b"]], {}, r"as in cluster\('a', 'b'\)"),
        ([3], {}, "not 3"),
        (["a/b"], {}, "is not a name"),
        ("aa", {}, "named twice"),
        ("ab", {"links": 1}, "a list of pairs"),
        ("ab", {"links": ("a", "b")}, "must be a pair"),
        ("ab", {"links": [("a", "z")]}, "must be a pair"),
        ("ab", {"links": [("a", "b"), ("b", "a")]}, "given twice"),
        ("abc", {"links": [("a", "b")]}, r"no link joins \['c'\]"),
        ("a", {"limits": {"size": 1}}, "takes max_event_size"),
        ("a", {"limits": [1]}, "is a mapping"),
        ("a", {"limits": {"max_event_size": "large"}}, "is not a size"),
        ("a", {"limits": {"max_event_size": "1GiB"}}, "at most 16MiB"),
        ("a", {"limits": {"max_connections": 1.5}}, "max_connections must be a whole number"),
        ("a", {"limits": {"stall_timeout": 0}}, "longer than 0"),
        ("a", {"retention": {"max_age": None}}, "retention.max_age is a number of seconds"),
        ("a", {"data_dir": True}, "data_dir is a path"),
        ("a", {"data_dir": {"z": "folder"}}, "data_dir names 'z'"),
    ],
)
def test_a_mistake_is_named(names, options, reason):
    with pytest.raises(contrada.InputError, match=reason), cluster(*names, **options):
        pass


def test_a_ring_has_one_tree_on_entry_and_after_a_start():
    def check():
        reports = client.status()["brokers"].values()
        assert len({report["tree"] for report in reports}) == 1
        states = [link["state"] for report in reports for link in report["links"].values()]
        assert sorted(states) == ["active"] * 6 + ["standby"] * 2

    ring = [("a", "b"), ("b", "c"), ("c", "d"), ("d", "a")]
    with cluster(*"abcd", links=ring) as brokers, contrada.connect_sync(brokers.url()) as client:
        check()
        brokers.stop("b")
        brokers.start("b")
        check()


def test_a_broker_that_cannot_start_raises_in_the_caller(tmp_path):
    with (
        pytest.raises(contrada.FileError, match=r"log\.sqlite is in use"),
        cluster("a", "b", "c", data_dir={"a": tmp_path, "b": tmp_path}),
    ):
        pass
    with cluster("a", "b", data_dir=tmp_path) as brokers:
        brokers.stop("b")
        with (
            socket.create_server(Address.parse(brokers.url("b"))),
            pytest.raises(contrada.StartupError, match="b cannot listen"),
        ):
            brokers.start("b")
        (tmp_path / "b/log.sqlite").write_text("not a database")
        with pytest.raises(contrada.FileError, match="is damaged"):
            brokers.start("b")
        (tmp_path / "b/log.sqlite").unlink()
        brokers.start("b")


def test_a_broker_that_fails_later_raises_on_leaving(tmp_path, monkeypatch):
    def fail(*arguments):
        raise contrada.FileError("unreadable")

    def replay():
        with cluster(data_dir=tmp_path) as brokers, contrada.connect_sync(brokers.url()) as client:
            publish_all(client, [0])
            brokers.stop("local")
            brokers.start("local")
            publish_all(client, [1])
            client.subscribe(since=timedelta(hours=1))
            # Its connections close a moment before it has ended.
            wait_until(lambda: not brokers._running)

    monkeypatch.setattr(DiskLog, "load", fail)
    with pytest.raises(contrada.FileError, match="unreadable"):
        replay()
