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

from contrada.errors import FileError
from contrada.files.database import Format, explain, open_database
from contrada.protocol.frames import Position, Stamp
from contrada.protocol.limits import Retention
from contrada.router.core.log import ENTRY_OVERHEAD, MAX_PUBLISHERS, Entry, Floor, History
from contrada.router.core.pages import SCAN_SIZE

FILE_NAME = "log.sqlite"
MARKER_NAME = "log.marker"
FORMAT = Format(
    "broker's log",
    application_id=int.from_bytes(b"CtrL"),
    version=1,
    schema=(
        "CREATE TABLE log (broker TEXT NOT NULL, born INTEGER NOT NULL, head INTEGER NOT NULL,"
        " floor INTEGER NOT NULL, floor_time INTEGER NOT NULL, size INTEGER NOT NULL)",
        "CREATE TABLE marker (changed INTEGER NOT NULL)",
        "CREATE TABLE epochs (epoch INTEGER PRIMARY KEY, sequence INTEGER NOT NULL)",
        "CREATE TABLE batches (end INTEGER PRIMARY KEY, epoch INTEGER NOT NULL,"
        " sequence INTEGER NOT NULL, publisher TEXT NOT NULL, attempt INTEGER NOT NULL,"
        " number INTEGER NOT NULL, time INTEGER NOT NULL, checksum INTEGER NOT NULL,"
        " body BLOB NOT NULL)",
        "CREATE INDEX batches_by_time ON batches (time)",
        "CREATE TABLE publishers (publisher TEXT PRIMARY KEY, next INTEGER NOT NULL,"
        " end INTEGER NOT NULL)",
        "CREATE INDEX publishers_by_end ON publishers (end)",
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

    def begin_epoch(self, cluster: str, broker: str, microseconds: int) -> History:
        """Call this once at each start of the broker."""
        self._broker, owner = broker, f"{cluster}/{broker}"
        with self._transaction() as database:
            row = database.execute("SELECT * FROM log").fetchone()
            if row is None:
                row = (owner, microseconds, 0, 0, 0, 0)
                database.execute("INSERT INTO log VALUES (?, ?, ?, ?, ?, ?)", row)
            written_by, born, head, _, floor_time, _ = row
            if written_by != owner:
                raise FileError(
                    f"{self._path} is the log of {written_by}, not of {owner}: "
                    "give each broker its own data_dir"
                )
            epochs = [Position(*row) for row in database.execute("SELECT * FROM epochs ORDER BY 1")]
            epochs.append(Position(max(microseconds, epochs[-1].epoch + 1 if epochs else 1), head))
            database.execute("INSERT INTO epochs VALUES (?, ?)", epochs[-1])
            if self._marker and not _renew_marker(database, self._marker):
                born = epochs[-1].epoch
                database.execute("UPDATE log SET born = ?", (born,))
            [last] = database.execute("SELECT max(time) FROM batches").fetchone()
            recent = database.execute(
                "SELECT publisher, next FROM publishers ORDER BY end DESC LIMIT ?",
                (MAX_PUBLISHERS,),
            )
            publishers = dict(reversed(recent.fetchall()))
            return History(epochs, born, True, _floor(database), last or floor_time, publishers)

    def store(self, entries: list[Entry], microseconds: int) -> Floor:
        """Append, and drop what is past the retention, all or nothing."""
        with self._transaction() as database:
            query = "SELECT head, floor, floor_time, size FROM log"
            before = head, floor, floor_time, size = database.execute(query).fetchone()
            for entry in entries:
                stamp, checksum = entry.stamp, zlib.crc32(entry.body)
                database.execute(
                    "INSERT INTO batches VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)",
                    (entry.end, *stamp[1:], checksum, entry.body),
                )
                database.execute(
                    "REPLACE INTO publishers VALUES (?, ?, ?)",
                    (stamp.publisher, stamp.number + entry.rows, entry.end),
                )
                head, size = entry.end, size + entry.size
            too_old = microseconds - self.retention.max_age * 1e6
            oldest = database.execute("SELECT end, time, length(body) FROM batches ORDER BY end")
            for end, time, length in oldest:
                if size <= self.retention.max_size and time >= too_old:
                    break
                floor, floor_time, size = end, time, size - length - ENTRY_OVERHEAD
            oldest.close()
            if floor != before[1]:
                database.execute("DELETE FROM batches WHERE end <= ?", (floor,))
                database.execute("DELETE FROM publishers WHERE end <= ?", (floor,))
            if (after := (head, floor, floor_time, size)) != before:
                database.execute("UPDATE log SET head=?, floor=?, floor_time=?, size=?", after)
            return _floor(database)

    def load(self, sequence: int, microseconds: int) -> tuple[Floor, list[Entry]]:
        """A page's worth of entries that end after `sequence` and are no older than the time."""
        entries, size = [], 0
        with self._transaction() as database:
            floor = _floor(database)
            query = "SELECT sequence FROM batches WHERE time >= ? ORDER BY time, end LIMIT 1"
            first = database.execute(query, (microseconds,)).fetchone()
            if first is None:
                return floor, []
            query = "SELECT * FROM batches WHERE end > ? ORDER BY end"
            rows = database.execute(query, (max(sequence, first[0]),))
            for end, *fields, checksum, body in rows:
                stamp = Stamp(self._broker, *fields)
                if zlib.crc32(body) != checksum:
                    raise FileError(
                        f"{self._path} is damaged at event {stamp.sequence}: restore it from a "
                        "backup, or move it away to start afresh"
                    )
                entries.append(Entry(stamp, end - stamp.sequence, body))
                if (size := size + entries[-1].size) >= SCAN_SIZE:
                    break
            rows.close()
        return floor, entries

    @contextmanager
    def _transaction(self) -> Iterator[sqlite3.Connection]:
        try:
            self._database.execute("BEGIN")
            with self._database:
                yield self._database
        except sqlite3.Error as error:
            raise explain(error, self._path, FORMAT) from None


def _floor(database: sqlite3.Connection) -> Floor:
    query = "SELECT floor, floor_time, ifnull((SELECT min(time) FROM batches), 0) FROM log"
    return Floor(*database.execute(query).fetchone())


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
