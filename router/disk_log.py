"""An origin's log in SQLite. A row is a batch, and a commit is synced before it returns.

A restored backup looks like any log, though the events since are gone from it. So each start
touches a marker file and notes its time of change, which no copy can keep. If they differ at the
next start, the log is taken to be complete only from then on.
"""

import sqlite3
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from contrada.errors import FileError
from contrada.files.database import Format, explain, open_database
from contrada.protocol.frames import Position, Stamp
from contrada.protocol.limits import Retention
from contrada.protocol.priorities import PRIORITIES, stream_name
from contrada.router.core.effects import Load, Store
from contrada.router.core.logs.log import (
    ENTRY_OVERHEAD,
    MAX_PUBLISHERS,
    Entry,
    Floor,
    History,
    Value,
)
from contrada.router.core.recovery.pages import SCAN_SIZE

FILE_NAME = "log.sqlite"
MARKER_NAME = "log.marker"
_STAMP = (
    "epoch INTEGER NOT NULL, sequence INTEGER NOT NULL, publisher TEXT NOT NULL,"
    " attempt INTEGER NOT NULL, number INTEGER NOT NULL, time INTEGER NOT NULL,"
    " sent INTEGER NOT NULL"
)
FORMAT = Format(
    "broker's log",
    application_id=int.from_bytes(b"CtrL"),
    version=1,
    schema=(
        "CREATE TABLE log (broker TEXT NOT NULL, born INTEGER NOT NULL)",
        "CREATE TABLE marker (changed INTEGER NOT NULL)",
        "CREATE TABLE streams (priority INTEGER PRIMARY KEY, head INTEGER NOT NULL,"
        " floor INTEGER NOT NULL, floor_time INTEGER NOT NULL, size INTEGER NOT NULL)",
        "CREATE TABLE epochs (priority INTEGER NOT NULL, epoch INTEGER NOT NULL,"
        " sequence INTEGER NOT NULL, PRIMARY KEY (priority, epoch))",
        f"CREATE TABLE batches (priority INTEGER NOT NULL, end INTEGER NOT NULL, {_STAMP},"
        " checksum INTEGER NOT NULL, body BLOB NOT NULL, PRIMARY KEY (priority, end))",
        "CREATE INDEX batches_by_time ON batches (priority, time)",
        "CREATE TABLE publishers (priority INTEGER NOT NULL, publisher TEXT NOT NULL,"
        " next INTEGER NOT NULL, end INTEGER NOT NULL, PRIMARY KEY (priority, publisher))",
        "CREATE INDEX publishers_by_end ON publishers (priority, end)",
        "CREATE TABLE retained (key TEXT NOT NULL, user TEXT NOT NULL, priority INTEGER NOT NULL,"
        f" offset INTEGER NOT NULL, {_STAMP}, checksum INTEGER NOT NULL, body BLOB NOT NULL,"
        " PRIMARY KEY (key, user))",
    ),
)


class DiskLog:
    """Every method raises FileError, naming the file. Only one thread may use it at a time."""

    def __init__(self, database: sqlite3.Connection, path: Path, retention: Retention) -> None:
        self._database = database
        self._path = path
        self.retention = retention
        self._broker = ""
        self._marker: Path | None = None

    @classmethod
    def open(cls, data_dir: Path, retention: Retention) -> "DiskLog":
        path = data_dir / FILE_NAME
        log = cls(open_database(path, FORMAT, synchronous="FULL"), path, retention)
        log._marker = data_dir / MARKER_NAME
        return log

    def close(self) -> None:
        self._database.close()

    def begin_epoch(self, cluster: str, broker: str, microseconds: int) -> list[History]:
        """Call this once at each start of the broker. There is a history for each priority."""
        self._broker, owner = broker, f"{cluster}/{broker}"
        with self._transaction() as database:
            row = database.execute("SELECT * FROM log").fetchone()
            if row is None:
                database.execute("INSERT INTO log VALUES (?, ?)", row := (owner, microseconds))
                for priority in PRIORITIES:
                    database.execute("INSERT INTO streams VALUES (?, 0, 0, 0, 0)", (priority,))
            written_by, born = row
            if written_by != owner:
                raise FileError(
                    f"{self._path} is the log of {written_by}, not of {owner}: "
                    "give each broker its own data_dir"
                )
            [last] = database.execute("SELECT ifnull(max(epoch), 0) FROM epochs").fetchone()
            epoch = max(microseconds, last + 1)
            database.execute("INSERT INTO epochs SELECT priority, ?, head FROM streams", (epoch,))
            if self._marker and not _renew_marker(database, self._marker):
                database.execute("UPDATE log SET born = ?", (born := epoch,))
            return [self._history(priority, born) for priority in PRIORITIES]

    def store(self, job: Store) -> Floor:
        """Append, and drop what is past the retention, all or nothing."""
        priority = job.priority
        with self._transaction() as database:
            for entry in job.entries:
                stamp, checksum = entry.stamp, zlib.crc32(entry.body)
                database.execute(
                    "INSERT INTO batches VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)",
                    (priority, entry.end, *stamp[1:], checksum, entry.body),
                )
                database.execute(
                    "REPLACE INTO publishers VALUES (?, ?, ?, ?)",
                    (priority, stamp.publisher, stamp.number + entry.rows, entry.end),
                )
                database.execute(
                    "UPDATE streams SET head = ?, size = size + ? WHERE priority = ?",
                    (entry.end, entry.size, priority),
                )
            self._store_values(job)
            self._expire(priority, job.microseconds)
            return _floor(database, priority)

    def load(self, job: Load) -> tuple[Floor, list[Entry]]:
        """A page's worth of entries that end after the number, and are no older than the time."""
        entries, size, priority = [], 0, job.priority
        with self._transaction() as database:
            floor = _floor(database, priority)
            query = "SELECT sequence FROM batches WHERE priority = ? AND time >= ? ORDER BY time"
            first = database.execute(f"{query} LIMIT 1", (priority, job.microseconds)).fetchone()
            if first is None:
                return floor, []
            query = "SELECT * FROM batches WHERE priority = ? AND end > ? ORDER BY end"
            rows = database.execute(query, (priority, max(job.sequence, first[0])))
            for _, end, *stored in rows:
                stamp, body = self._checked(priority, stored)
                entries.append(Entry(stamp, end - stamp.sequence, body))
                if (size := size + entries[-1].size) >= SCAN_SIZE:
                    break
            rows.close()
        return floor, entries

    def _history(self, priority: int, born: int) -> History:
        def select(query: str) -> list[Any]:
            return self._database.execute(query, (priority,)).fetchall()

        floor = _floor(self._database, priority)
        epochs = select("SELECT epoch, sequence FROM epochs WHERE priority = ? ORDER BY epoch")
        [[last]] = select("SELECT max(time) FROM batches WHERE priority = ?")
        recent = select(
            "SELECT publisher, next FROM publishers WHERE priority = ?"
            f" ORDER BY end DESC LIMIT {MAX_PUBLISHERS}"
        )
        values = []
        for key, user, _, offset, *stored in select("SELECT * FROM retained WHERE priority = ?"):
            stamp, body = self._checked(priority, stored)
            values.append(Value(key, user, stamp, offset, body))
        began, publishers = list(map(Position._make, epochs)), dict(reversed(recent))
        return History(began, born, True, floor, last or floor.microseconds, publishers, values)

    def _store_values(self, job: Store) -> None:
        for key, user, stamp, _, _ in job.dropped:
            self._database.execute(
                "DELETE FROM retained WHERE key = ? AND user = ? AND time = ?",
                (key, user, stamp.microseconds),
            )
        for key, user, stamp, offset, body in job.kept:
            row = (key, user, job.priority, offset, *stamp[1:], zlib.crc32(body), body)
            # Another priority's commit may have stored a newer one first.
            self._database.execute(
                f"REPLACE INTO retained SELECT {', '.join('?' * len(row))} WHERE NOT EXISTS"
                " (SELECT 1 FROM retained WHERE key = ? AND user = ? AND time > ?)",
                (*row, key, user, stamp.microseconds),
            )

    def _expire(self, priority: int, microseconds: int) -> None:
        database, too_old = self._database, microseconds - self.retention.max_age * 1e6
        query = "SELECT size FROM streams WHERE priority = ?"
        [size], floor = database.execute(query, (priority,)).fetchone(), None
        query = "SELECT end, time, length(body) FROM batches WHERE priority = ? ORDER BY end"
        for end, time, length in (oldest := database.execute(query, (priority,))):
            if size <= self.retention.max_size and time >= too_old:
                break
            floor, size = (end, time), size - length - ENTRY_OVERHEAD
        oldest.close()
        if floor:
            for table in ("batches", "publishers"):
                query = f"DELETE FROM {table} WHERE priority = ? AND end <= ?"
                database.execute(query, (priority, floor[0]))
            query = "UPDATE streams SET floor = ?, floor_time = ?, size = ? WHERE priority = ?"
            database.execute(query, (*floor, size, priority))

    def _checked(self, priority: int, stored: list[Any]) -> tuple[Stamp, bytes]:
        *fields, checksum, body = stored
        stamp = Stamp(stream_name(self._broker, priority), *fields)
        if zlib.crc32(body) != checksum:
            raise FileError(
                f"{self._path} is damaged at event {stamp.sequence}: restore it from a backup, or "
                "move it away to start afresh"
            )
        return stamp, body

    @contextmanager
    def _transaction(self) -> Iterator[sqlite3.Connection]:
        try:
            self._database.execute("BEGIN")
            with self._database:
                yield self._database
        except sqlite3.Error as error:
            raise explain(error, self._path, FORMAT) from None


def _floor(database: sqlite3.Connection, priority: int) -> Floor:
    oldest = "SELECT min(time) FROM batches WHERE priority = :it"
    query = f"SELECT floor, floor_time, ifnull(({oldest}), 0) FROM streams WHERE priority = :it"
    return Floor(*database.execute(query, {"it": priority}).fetchone())


def _renew_marker(database: sqlite3.Connection, marker: Path) -> bool:
    """False unless it was as the last start left it."""
    try:
        found = marker.stat().st_ctime_ns if marker.exists() else None
        marker.touch()
        renewed = marker.stat().st_ctime_ns
    except OSError as error:
        raise FileError(f"{marker} cannot be written: {error.strerror}") from None
    noted = database.execute("SELECT changed FROM marker").fetchone()
    database.execute("REPLACE INTO marker (rowid, changed) VALUES (1, ?)", (renewed,))
    return noted in (None, (found,))
