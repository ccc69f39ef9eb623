import shutil
from contextlib import closing, contextmanager
from itertools import product

import pytest

from contrada.errors import FileError
from contrada.protocol.frames import Stamp
from contrada.protocol.limits import DISK_RETENTION, Retention
from contrada.protocol.priorities import NORMAL
from contrada.router import disk_log
from contrada.router.core.effects import Load, Store
from contrada.router.core.storage import Entry
from contrada.router.core.streams.pages import SCAN_SIZE
from contrada.router.disk_log import FILE_NAME, DiskLog
from tests.processes import wait_until

SECOND = 1_000_000


def batches(count, body=b"some events"):
    """Ten events each, a second apart."""
    stamps = (Stamp("a", 1, 10 * n, "p", 1, 10 * n, (n + 1) * SECOND) for n in range(count))
    return [Entry(stamp, 10, body) for stamp in stamps]


@contextmanager
def started(folder, retention=DISK_RETENTION, microseconds=1):
    with closing(DiskLog.open(folder, retention)) as log:
        yield log, log.begin_epoch("test", "a", microseconds)[NORMAL]


def test_a_restart_numbers_on_in_a_later_epoch_even_if_the_clock_went_back(tmp_path):
    with started(tmp_path, microseconds=500) as (log, _):
        log.store(Store(batches(3), 0))
    with started(tmp_path, microseconds=100) as (log, history):
        assert history.epochs == [(500, 0), (501, 30)]
        assert (history.born_microseconds, history.last_microseconds) == (500, 3 * SECOND)
        assert history.publishers == {"p": 30}
        assert log.load(Load(0, 0, 0)) == ((0, 0, SECOND), batches(3))


def test_a_restored_backup_is_complete_only_from_then_on(tmp_path):
    with started(tmp_path / "live", microseconds=100) as (log, _):
        log.store(Store(batches(1), 0))
    # A copy made within one tick of the file system's clock could share a file's time of birth.
    born, probe = (tmp_path / "live" / FILE_NAME).stat().st_ctime_ns, tmp_path / "probe"
    wait_until(lambda: probe.touch() or probe.stat().st_ctime_ns > born)
    restored = shutil.copytree(tmp_path / "live", tmp_path / "restored")
    for microseconds in (200, 300):
        with started(restored, microseconds=microseconds) as (log, history):
            assert history.born_microseconds == 200
            assert log.load(Load(0, 0, 0))[1] == batches(1)


def test_a_page_starts_at_a_number_or_a_time_and_is_bounded(tmp_path):
    entries = batches(5, bytes(SCAN_SIZE // 2))
    with started(tmp_path) as (log, _):
        log.store(Store(entries, 0))
        assert log.load(Load(0, 19, 0))[1] == entries[1:3]
        assert log.load(Load(0, 20, 0))[1] == entries[2:4]
        assert log.load(Load(0, 0, 5 * SECOND))[1] == entries[4:]
        assert log.load(Load(0, 50, 0))[1] == log.load(Load(0, 0, 6 * SECOND))[1] == []


def test_every_number_and_time_finds_its_page(tmp_path):
    entries = batches(9)
    with started(tmp_path) as (log, _):
        log.store(Store(entries, 3 * SECOND))
        for number, time in product(range(0, 100, 5), range(0, 11 * SECOND, SECOND // 2)):
            wanted = [e for e in entries[2:] if e.end > number and e.stamp.microseconds >= time]
            assert log.load(Load(0, number, time))[1] == wanted


def test_a_publisher_is_forgotten_with_its_last_batch(tmp_path):
    entries = [
        entry._replace(stamp=entry.stamp._replace(publisher=publisher))
        for entry, publisher in zip(batches(4), "pqpr", strict=True)
    ]
    with started(tmp_path) as (log, _):
        log.store(Store(entries, 0))
        log.store(Store([], 3 * SECOND))
    with started(tmp_path) as (_, history):
        assert history.publishers == {"p": 30, "r": 40}


def test_retention_by_age_needs_no_new_events(tmp_path):
    entries = batches(5)
    with started(tmp_path, Retention(max_age=10, max_size=2**30)) as (log, _):
        assert log.store(Store(entries, 0)) == (0, 0, SECOND)
        assert log.store(Store([], 3 * SECOND)) == (20, 2 * SECOND, 3 * SECOND)
        assert log.load(Load(0, 0, 0))[1] == entries[2:]
        assert log.store(Store([], 99 * SECOND)) == (50, 5 * SECOND, 0)
    with started(tmp_path) as (log, history):
        assert (history.floor, history.epochs[-1].sequence) == ((50, 5 * SECOND, 0), 50)
        assert history.publishers == {}


def test_retention_by_size_bounds_the_file(tmp_path):
    entries = batches(100, bytes(50_000))
    with started(tmp_path, Retention(max_age=1e6, max_size=3 * entries[0].size)) as (log, _):
        for entry in entries:
            log.store(Store([entry], 0))
        assert log.load(Load(0, 0, 0)) == ((970, 97 * SECOND, 98 * SECOND), entries[97:])
    assert (tmp_path / FILE_NAME).stat().st_size < 500_000


def test_a_full_disk_stores_none_of_a_commit_and_keeps_the_rest(tmp_path):
    entries = batches(5, bytes(50_000))
    with started(tmp_path) as (log, _):
        log.store(Store(entries[:1], 0))
        log._database.execute("PRAGMA max_page_count = 40")
        with pytest.raises(FileError, match=f"{FILE_NAME}.*disk is full"):
            log.store(Store(entries[1:], 0))
        assert log.load(Load(0, 0, 0))[1] == entries[:1]
        log._database.execute("PRAGMA max_page_count = 1000")
        log.store(Store(entries[1:], 0))
        assert log.load(Load(0, 0, 0))[1] == entries


def test_commits_of_two_priorities_may_take_turns(tmp_path):
    entries = batches(4)
    with started(tmp_path) as (log, _):
        log.store(Store(entries[:2], 0))
        assert log.store(Store([], 0, NORMAL + 1)) == (0, 0, 0)
        log.store(Store(entries[2:3], 0))
        assert log.store(Store(entries[3:], 2 * SECOND)) == (10, SECOND, 2 * SECOND)
    with started(tmp_path) as (log, history):
        assert history.publishers == {"p": 40}
        assert log.load(Load(0, 0, 0))[1] == entries[1:]


@pytest.mark.parametrize("owner", [("test", "b"), ("other", "a")])
def test_another_brokers_log_is_refused_and_unchanged(tmp_path, owner):
    with started(tmp_path) as (log, _):
        log.store(Store(batches(1), 0))
    before = (tmp_path / FILE_NAME).read_bytes()
    with (
        closing(DiskLog.open(tmp_path, DISK_RETENTION)) as log,
        pytest.raises(FileError, match=f"{FILE_NAME} is the log of test/a, not of {owner[0]}/"),
    ):
        log.begin_epoch(*owner, SECOND)
    assert (tmp_path / FILE_NAME).read_bytes() == before


def test_a_changed_byte_in_an_event_is_noticed(tmp_path):
    entries = batches(2)
    with started(tmp_path) as (log, _):
        log.store(Store([entries[0], entries[1]._replace(body=b"price 100")], 0))
    path = tmp_path / FILE_NAME
    path.write_bytes(path.read_bytes().replace(b"price 100", b"price 900"))
    with (
        started(tmp_path) as (log, _),
        pytest.raises(FileError, match=f"{FILE_NAME} is damaged.*at event 10"),
    ):
        log.load(Load(0, 0, 0))


@pytest.mark.parametrize("end", [10, 20, 30], ids=["first", "middle", "last"])
def test_a_missing_batch_is_not_skipped(tmp_path, end):
    with started(tmp_path) as (log, _):
        log.store(Store(batches(3), 0))
        log._database.execute("DELETE FROM batches WHERE end = ?", (end,))
        for job in (Load(0, 0, 0), Load(0, 0, end * SECOND // 10)):
            with pytest.raises(FileError, match=r"is damaged.*event \d+ cannot be found"):
                log.load(job)


def test_a_log_that_may_not_be_written_says_so(tmp_path):
    with started(tmp_path) as (log, _):
        log._database.execute("PRAGMA query_only = ON")
        with pytest.raises(FileError, match=f"{FILE_NAME} is read-only"):
            log.store(Store(batches(1), 0))


def test_old_epochs_are_forgotten_once_their_events_have_expired(tmp_path, monkeypatch):
    monkeypatch.setattr(disk_log, "RECENT_EPOCHS", 2)
    with started(tmp_path, Retention(max_age=10, max_size=2**30)) as (log, _):
        log.store(Store(batches(1), 0))
        for epoch in (2, 3, 4):
            history = log.begin_epoch("test", "a", epoch)[NORMAL]
        assert history.epochs == [(1, 0), (2, 10), (3, 10), (4, 10)]
        log.store(Store([], 99 * SECOND))
        for epoch in (5, 6):
            history = log.begin_epoch("test", "a", epoch)[NORMAL]
            assert history.epochs == [(epoch - 1, 10), (epoch, 10)]
        assert log._database.execute("SELECT count(*) FROM epochs").fetchone() == (6,)
