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
