"""A reader that is still behind the backup must hear of the events that the restore undid."""

import filecmp
import os
import shutil
import sqlite3
from contextlib import closing

import pytest

from contrada.files.database import sealed
from contrada.files.identity import birth_nanoseconds
from contrada.protocol.frames import Loss, Position, Stamp
from contrada.protocol.limits import DISK_RETENTION
from contrada.protocol.priorities import NORMAL
from contrada.router.core.effects import Store
from contrada.router.core.storage import Entry
from contrada.router.core.streams.log import Log
from contrada.router.disk_log import FILE_NAME, DiskLog
from tests.processes import wait_until

RESTARTED = Loss(5, None, "restarted")


def run_broker(folder, started, events):
    with closing(DiskLog.open(folder, DISK_RETENTION)) as disk:
        history = disk.begin_epoch("test", "a", started)[NORMAL]
        epoch, head = history.epochs[-1]
        disk.store(Store([Entry(Stamp("a", epoch, head, "p", 0, head, started), events, b"x")], 0))
    await_tick(folder)
    return Log("a", history, DISK_RETENTION.max_size, None)


def await_tick(folder):
    """A file's times move in ticks of some milliseconds."""
    probe = folder.parent / "probe"
    newest = max(file.stat().st_ctime_ns for file in folder.iterdir())
    wait_until(lambda: probe.touch() or probe.stat().st_ctime_ns > newest)


def test_a_plain_restart_loses_nothing(tmp_path):
    run_broker(tmp_path / "a", 1000, events=5)
    assert run_broker(tmp_path / "a", 2000, events=1).follow(Position(1000, 3)) == (3, [])


def relabel(file):
    try:
        os.setxattr(file, "user.label", b"container_file_t")
    except (AttributeError, OSError):
        pytest.skip("needs extended attributes")


def give_away(file):
    os.chown(file, 10001 if os.geteuid() == 0 else -1, -1)


def open_to_group(file):
    file.chmod(0o770)


@pytest.mark.parametrize("change", [relabel, give_away, open_to_group, os.utime])
def test_a_change_of_label_owner_mode_or_name_is_no_restore(tmp_path, change):
    run_broker(tmp_path / "a", 1000, events=5)
    for file in (tmp_path / "a").iterdir():
        change(file)
    moved = (tmp_path / "a").rename(tmp_path / "moved")
    assert run_broker(moved, 2000, events=1).follow(Position(1000, 3)) == (3, [])


def leave_as_version_0_1_did(folder, events):
    for counter in folder.glob("log.count.*"):
        counter.unlink()
    (folder / "log.count").write_bytes(events.to_bytes(8))
    (marker := folder / "log.marker").touch()
    with closing(sqlite3.connect(folder / FILE_NAME)) as database, database:
        row = sealed("test/a", 1000, marker.stat().st_ctime_ns)
        database.execute("UPDATE log SET (broker, born, marked, checksum) = (?, ?, ?, ?)", row)
    await_tick(folder)


@pytest.mark.parametrize(
    ("then", "counted", "losses"),
    [("", 5, []), ("chmod", 5, []), ("copy", 5, [RESTARTED]), ("", 9, [RESTARTED])],
)
def test_a_folder_of_version_0_1_is_judged_alike(tmp_path, then, counted, losses):
    run_broker(folder := tmp_path / "a", 1000, events=5)
    leave_as_version_0_1_did(folder, counted)
    if then == "copy":
        folder = shutil.copytree(folder, tmp_path / "copy")
    elif then == "chmod":
        if birth_nanoseconds(folder) is None:
            pytest.skip("needs times of birth")
        open_to_group(folder / "log.marker")
    for started in (2000, 3000):
        assert run_broker(folder, started, events=1).follow(Position(1000, 3)) == (3, losses)


def copy_over(backup, live):
    shutil.copytree(backup, live, dirs_exist_ok=True)


def copy_the_log_alone(backup, live):
    shutil.copy2(backup / FILE_NAME, live)


def delete_and_copy(backup, live):
    shutil.rmtree(live)
    shutil.copytree(backup, live)


def copy_what_differs(backup, live):
    """As `rsync --delete` does."""
    for file in live.iterdir():
        if not (backup / file.name).exists():
            file.unlink()
    for file in backup.iterdir():
        if not (live / file.name).exists() or not filecmp.cmp(file, live / file.name):
            shutil.copy2(file, live)


def roll_back_the_disk(backup, live):
    copy_the_log_alone(backup, live)
    (live / "log.count.9").rename(live / "log.count.5")
    (live / "log.marker").unlink()


@pytest.mark.parametrize(
    "restore",
    [copy_over, copy_the_log_alone, delete_and_copy, copy_what_differs, roll_back_the_disk],
)
def test_a_restore_is_reported_to_a_cursor_from_before_the_backup(tmp_path, restore):
    live, backup = tmp_path / "a", tmp_path / "backup"
    run_broker(live, 1000, events=5)
    shutil.copytree(live, backup)
    run_broker(live, 2000, events=4)
    restore(backup, live)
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
            disk.store(Store([Entry(stamp, events, b"x")], 0))
        at_the_crash = {path: path.read_bytes(), ahead: harm(ahead.read_bytes())}
    for file, content in at_the_crash.items():
        file.write_bytes(content)
    with closing(DiskLog.open(tmp_path, DISK_RETENTION)) as disk:
        log = Log("a", disk.begin_epoch("test", "a", 2000)[NORMAL], DISK_RETENTION.max_size, None)
    losses = [] if head == 9 else [Loss(5, None, "restarted")]
    assert (log.head, log.follow(Position(1000, 3))) == (head, (3, losses))
    assert disk.went_back == bool(losses)


def test_a_log_that_was_emptied_is_a_gap(tmp_path):
    run_broker(tmp_path / "a", 1000, events=5)
    (tmp_path / "a" / FILE_NAME).write_bytes(b"")
    log = run_broker(tmp_path / "a", 2000, events=1)
    assert log.follow(Position(1000, 3)) == (0, [Loss(3, None, "restarted")])
