"""The rows that gateways keep in a broker's log."""

import sqlite3
from contextlib import closing

import pytest

from contrada.errors import FileError
from contrada.router.core.inputs import Save
from tests.features.test_mirrors import Mirrored
from tests.network import Network


def rows(network, user="g"):
    return network.disks["a"].files.own.rows(user)


def test_the_last_change_wins_within_a_commit_and_after_the_clock_is_set_back(tmp_path):
    network = Network([], "a", disks={"a": tmp_path})
    network.give("a", Save(0, "g", {"gone": b"0", "back": b"0", "same": b"0"}))
    network.give("a", Save(1, "g", {"gone": b"1", "back": None, "brief": b"1"}))
    network.give("a", Save(2, "g", {"gone": None, "back": b"2", "brief": None, "empty": b""}))
    network.give("a", Save(3, "h", {"same": b"3"}))
    network.settle()
    assert network.saved == dict.fromkeys(range(4))
    assert rows(network) == {"back": b"2", "same": b"0", "empty": b""}
    network.skews["a"] = -3600
    network.restart("a")
    network.give("a", Save(4, "g", {"back": b"4", "same": None}))
    network.settle()
    assert (rows(network), rows(network, "h")) == ({"back": b"4", "empty": b""}, {"same": b"3"})
    assert not any(log.history.values for log in network.routers["a"].parts.logs.values())


def test_a_save_that_fails_says_why_and_changes_nothing(tmp_path):
    network = Network([], "a", disks={"a": tmp_path})
    network.disks["a"].failure = "the disk is full"
    network.give("a", Save(0, "g", {"k": b"0"}))
    network.settle()
    assert network.saved == {0: "broker a cannot write its log: the disk is full"}
    assert rows(network) == {}


def test_without_a_disk_a_save_is_answered_at_once():
    network = Network([], "a")
    network.give("a", Save(0, "g", {"k": b"0"}))
    assert network.saved == {0: None}


def test_a_save_waits_for_a_mirror_and_then_outlives_the_disk(tmp_path):
    network = Mirrored(tmp_path, "m")
    network.give("a", Save(0, "g", {"kept": b"0", "gone": b"0"}))
    network.settle()
    network.crash("m")
    network.give("a", Save(1, "g", {"gone": None, "new": b"1"}))
    network.advance(10)
    assert network.saved == {0: None}
    network.bring_back("m")
    assert network.saved == {0: None, 1: None}
    network.destroy("a")
    network.bring_back("a")
    assert rows(network) == {"kept": b"0", "new": b"1"}


def test_damage_cannot_hide_a_row(tmp_path):
    network = Network([], "a", disks={"a": tmp_path})
    network.give("a", Save(0, "g", {"1": b"", "2": b"", "3": b""}))
    network.settle()
    network.crash("a")
    with closing(sqlite3.connect(tmp_path / "log.sqlite")) as database, database:
        database.execute("UPDATE retained SET user = user || 'x' WHERE key = '2'")
    with pytest.raises(FileError, match="does not match its checksum"):
        network.start("a")
    network.disks["a"].files.close()
