"""A reader that is still behind the backup must hear of the events that the restore undid."""

import shutil
from contextlib import closing

import pytest

from contrada.protocol.frames import Loss, Position, Stamp
from contrada.protocol.limits import DISK_RETENTION
from contrada.protocol.priorities import NORMAL
from contrada.router.core.effects import Store
from contrada.router.core.logs.log import Entry, Log
from contrada.router.disk_log import FILE_NAME, DiskLog
from tests.processes import wait_until


def run_broker(folder, started, events):
    with closing(DiskLog.open(folder, DISK_RETENTION)) as disk:
        history = disk.begin_epoch("test", "a", started)[NORMAL]
        epoch, head = history.epochs[-1]
        disk.store(
            Store([Entry(Stamp("a", epoch, head, "p", 0, head, started), events, b"x")], started)
        )
    # A file's times move in ticks of some milliseconds.
    probe = folder.parent / "probe"
    newest = max(file.stat().st_ctime_ns for file in folder.iterdir())
    wait_until(lambda: probe.touch() or probe.stat().st_ctime_ns > newest)
    return Log("a", history, DISK_RETENTION)


def test_a_plain_restart_loses_nothing(tmp_path):
    run_broker(tmp_path / "a", 1000, events=5)
    assert run_broker(tmp_path / "a", 2000, events=1).follow(Position(1000, 3)) == (3, [])


@pytest.mark.parametrize("whole_folder", [True, False])
def test_a_restore_is_reported_to_a_cursor_from_before_the_backup(tmp_path, whole_folder):
    live, backup = tmp_path / "a", tmp_path / "backup"
    run_broker(live, 1000, events=5)
    shutil.copytree(live, backup)
    run_broker(live, 2000, events=4)
    if whole_folder:
        shutil.copytree(backup, live, dirs_exist_ok=True)
    else:
        shutil.copy2(backup / FILE_NAME, live)
    run_broker(live, 3000, events=2)
    log = run_broker(live, 4000, events=1)
    assert log.follow(Position(1000, 3)) == (3, [Loss(5, None, "restarted")])
    assert log.follow(Position(3000, 6)) == (6, [])


def cut(data):
    return data[:-5000]


def flip(data):
    return data[:-5000] + bytes([data[-5000] ^ 1]) + data[-4999:]


@pytest.mark.parametrize(("harm", "head"), [(bytes, 9), (cut, 5), (flip, 5)])
def test_commits_that_the_write_ahead_file_lost_after_a_crash_are_a_gap(tmp_path, harm, head):
    path, ahead = tmp_path / FILE_NAME, tmp_path / f"{FILE_NAME}-wal"
    with closing(DiskLog.open(tmp_path, DISK_RETENTION)) as disk:
        disk.begin_epoch("test", "a", 1000)
        for first, events in [(0, 5), (5, 4)]:
            stamp = Stamp("a", 1000, first, "p", 0, first, 1000 + first)
            disk.store(Store([Entry(stamp, events, b"x")], 1000))
        at_the_crash = {path: path.read_bytes(), ahead: harm(ahead.read_bytes())}
    for file, content in at_the_crash.items():
        file.write_bytes(content)
    with closing(DiskLog.open(tmp_path, DISK_RETENTION)) as disk:
        log = Log("a", disk.begin_epoch("test", "a", 2000)[NORMAL], DISK_RETENTION)
    losses = [] if head == 9 else [Loss(5, None, "restarted")]
    assert (log.head, log.follow(Position(1000, 3))) == (head, (3, losses))
    assert disk.went_back == bool(losses)


def test_a_log_that_was_emptied_is_a_gap(tmp_path):
    run_broker(tmp_path / "a", 1000, events=5)
    (tmp_path / "a" / FILE_NAME).write_bytes(b"")
    log = run_broker(tmp_path / "a", 2000, events=1)
    assert log.follow(Position(1000, 3)) == (0, [Loss(3, None, "restarted")])
