"""Neither the log nor the state file ever harms a file that it cannot use."""

import re
import shutil
import sqlite3
from contextlib import closing

import pytest

from contrada.client.core.state import Outgoing
from contrada.client.driving.state_file import StateFile
from contrada.errors import FileError
from contrada.protocol.limits import DISK_RETENTION
from contrada.protocol.priorities import NORMAL
from contrada.router.disk_log import FILE_NAME, DiskLog


def open_log(path):
    return DiskLog.open(path.parent, DISK_RETENTION)


@pytest.fixture(params=[open_log, StateFile])
def opener(request):
    return request.param


@pytest.fixture
def path(tmp_path):
    return tmp_path / FILE_NAME


def assert_refused(opener, path, reason):
    before = {each: each.read_bytes() for each in path.parent.iterdir() if each.is_file()}
    with pytest.raises(FileError, match=f"{re.escape(str(path))}.*{reason}"):
        opener(path)
    assert {each: each.read_bytes() for each in before} == before


@pytest.mark.parametrize("content", [b"x", b"symbol,price\n" * 1000], ids=["byte", "text"])
def test_what_is_no_database(opener, path, content):
    path.write_bytes(content)
    assert_refused(opener, path, "is damaged, or is not a Contrada")


def test_another_programs_database(opener, path):
    with closing(sqlite3.connect(path)) as database:
        database.execute("CREATE TABLE orders (id)")
    assert_refused(opener, path, "is not a Contrada")


def test_our_other_kind_of_file(opener, path):
    (StateFile if opener is open_log else open_log)(path).close()
    assert_refused(opener, path, "is not a Contrada")


@pytest.mark.parametrize(
    "harm",
    [lambda data: data[:6000], lambda data: data[:4096] + b"\xff" * 4096 + data[8192:]],
    ids=["truncated", "overwritten"],
)
def test_a_damaged_file(opener, path, harm):
    opener(path).close()
    path.write_bytes(harm(path.read_bytes()))
    assert_refused(opener, path, "is damaged")


def test_a_newer_format(opener, path):
    opener(path).close()
    with closing(sqlite3.connect(path)) as database:
        database.execute("PRAGMA user_version = 99")
    assert_refused(opener, path, "has format 99.*upgrade Contrada")


def test_a_newer_format_left_by_a_crash(opener, tmp_path):
    live, crashed = tmp_path / "live" / FILE_NAME, tmp_path / "crashed" / FILE_NAME
    opener(live).close()
    with closing(sqlite3.connect(live)) as database:
        database.execute("PRAGMA locking_mode = EXCLUSIVE")
        database.execute("PRAGMA user_version = 99")
        shutil.copytree(live.parent, crashed.parent)
    assert_refused(opener, crashed, "has format 99")


def test_a_second_opener(opener, path):
    for _ in ("new", "existing"):
        with closing(opener(path)), pytest.raises(FileError, match=f"{FILE_NAME} is in use"):
            opener(path)


def test_a_path_that_cannot_be_a_file(opener, path):
    path.mkdir()
    with pytest.raises(FileError, match="cannot be opened"):
        opener(path)


def test_an_empty_file_is_taken_as_new(opener, path):
    path.touch()
    opener(path).close()


def test_a_state_file_keeps_what_was_written_before_a_crash(tmp_path):
    events = [Outgoing(n, "p", b"names", b"row", b"x" if n else None) for n in range(5)]
    with closing(StateFile(tmp_path / "live/state")) as state:
        for event in events:
            state.add_events(NORMAL, [event])
        state.remove_events(NORMAL, 1, 3)
        for name, data in [("kept", b"1"), ("kept", b"2"), ("deleted", b"3")]:
            state.save_cursor(name, data)
        assert state.delete_cursor("deleted")
        shutil.copytree(tmp_path / "live", tmp_path / "crashed")
    with closing(StateFile(tmp_path / "crashed/state")) as state:
        assert list(state.events(NORMAL)) == [events[0], events[4]]
        assert (state.load_cursor("kept"), state.load_cursor("deleted")) == (b"2", None)
        with pytest.raises(FileError, match="is in use"):
            StateFile(tmp_path / "crashed/state")
