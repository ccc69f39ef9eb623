"""An origin's log in SQLite. A row is a batch, and a commit is synced before it returns.

- Nothing is used before its checksum is checked.
- A damaged index may hide rows. But batches follow each other from the floor to the head, so
  whatever is found is checked against its neighbour.
- A log that may have gone back in time is taken to be complete only from this start on.
- A start that finds the disk full is stored later, ahead of the first events.
"""

import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import NamedTuple

from contrada.errors import FileError, StorageError
from contrada.files.database import damaged, open_database, sealed, transaction
from contrada.protocol.frames import Position
from contrada.protocol.limits import Retention
from contrada.protocol.priorities import PRIORITIES, priority_of
from contrada.router.core.clock import MAX_SEGMENTS
from contrada.router.core.effects import Load, Store
from contrada.router.core.storage import (
    ENTRY_OVERHEAD,
    MAX_PUBLISHERS,
    Entry,
    Floor,
    History,
    Value,
)
from contrada.router.log_format import (
    BATCH_HEAD,
    FORMAT,
    BatchHead,
    DamageError,
    Row,
    Stream,
    batch_head,
    batch_row,
    entry_of,
    segment_of,
    segment_row,
    unsealed,
    value_of,
    value_row,
)
from contrada.router.log_witness import Witness

FILE_NAME = "log.sqlite"
RECENT_EPOCHS = 1000
"""An older one is forgotten once its events have expired. A cursor in it then gets a gap."""

_HEADS = f"SELECT {BATCH_HEAD} FROM batches WHERE priority = ?"


class _Start(NamedTuple):
    """What a start of the broker adds to the log."""

    owner: str
    born_microseconds: int
    mark: int | None
    """None if the witness needs a new one."""
    epochs: list[list[Position]]


class DiskLog:
    """Every method raises FileError, naming the file. Only one thread may use it at a time."""

    def __init__(self, database: sqlite3.Connection, path: Path, retention: Retention) -> None:
        self.retention = retention
        self.went_back = False
        """Whether this start found that the log may lack events which it once had."""
        self.trouble: str | None = None
        """Why this start could not be stored yet."""
        self._database = database
        self._path = path
        self._broker = ""
        self._events = 0
        self._witness: Witness | None = None
        self._unstored: _Start | None = None

    @classmethod
    def open(cls, data_dir: Path, retention: Retention) -> "DiskLog":
        """Open or make the log in a folder, and migrate it if it is of an earlier format."""
        path = data_dir / FILE_NAME
        log = cls(open_database(path, FORMAT, synchronous="FULL"), path, retention)
        log._witness = Witness(data_dir)
        return log

    def close(self) -> None:
        self._database.close()

    # Starting

    def begin_epoch(self, cluster: str, broker: str, microseconds: int) -> list[History]:
        """Call this once at each start of the broker. There is a history for each priority."""
        self._broker, owner = broker, f"{cluster}/{broker}"
        with self._transaction() as database:
            born, mark = self._claim(owner, microseconds)
            streams = [self._stream(priority) for priority in PRIORITIES]
            epochs = self._stored_epochs()
            values = [value_of(row, broker) for row in database.execute("SELECT * FROM retained")]
            self._events, is_new = sum(stream.head for stream in streams), not epochs[0]
            kept_mark, idle_epochs = None, []
            if self._witness and not is_new:
                self.went_back = not self._witness.vouches_for(mark, self._events)
                if not self.went_back:
                    kept_mark, idle_epochs = self._witness.mark, self._witness.idle_epochs()
            epoch = _add_epochs(epochs, streams, idle_epochs, microseconds)
            born = epoch if self.went_back else born
            histories = [self._history(s, epochs[s.priority], born, values) for s in streams]
        self._unstored = _Start(owner, born, kept_mark, [list(each) for each in epochs])
        try:
            self._store_start()
        except StorageError as error:
            self.trouble = str(error)
            if self._witness:
                self._witness.note_idle_epoch(epoch)
        return histories

    def _claim(self, owner: str, microseconds: int) -> tuple[int, int]:
        """When the log was born, and its mark."""
        row = self._database.execute("SELECT * FROM log").fetchone()
        if row is None and not self._database.execute("SELECT * FROM streams").fetchall():
            for priority in PRIORITIES:
                self._put("streams", sealed(*Stream(priority)))
            self._put("log", sealed(owner, microseconds, 0))
            return microseconds, 0
        written_by, born, marked = unsealed(row, "the name of its broker")
        if written_by != owner:
            raise FileError(
                f"{self._path} is the log of {written_by}, not of {owner}: "
                "give each broker its own data_dir, or move that folder away to start afresh"
            )
        return born, marked

    def _stored_epochs(self) -> list[list[Position]]:
        """Where each epoch began, for each priority."""
        rows = self._database.execute("SELECT * FROM epochs").fetchall()
        epochs: list[list[Position]] = [[] for _ in PRIORITIES]
        for priority, epoch, sequence in sorted(tuple(unsealed(row, "an epoch")) for row in rows):
            epochs[priority].append(Position(epoch, sequence))
        return epochs

    def _store_start(self) -> None:
        if self._unstored is None:
            return
        owner, born, mark, epochs = self._unstored
        if mark is None:
            mark = self._witness.renew(self._events) if self._witness else 0
            self._unstored = self._unstored._replace(mark=mark)
        with self._transaction() as database:
            database.execute("DELETE FROM log")
            self._put("log", sealed(owner, born, mark))
            database.execute("DELETE FROM epochs")
            for priority, began in enumerate(epochs):
                for position in began:
                    self._put("epochs", sealed(priority, *position))
        self._unstored = self.trouble = None
        if self._witness:
            self._witness.tidy(self._events)

    def _history(
        self, stream: Stream, epochs: list[Position], born: int, values: list[Value]
    ) -> History:
        query = "SELECT * FROM publishers WHERE priority = ? ORDER BY end DESC LIMIT ?"
        rows = self._database.execute(query, (stream.priority, MAX_PUBLISHERS)).fetchall()
        recent = (unsealed(row, "a publisher's number") for row in reversed(rows))
        publishers = {publisher: number for _, publisher, number, _ in recent}
        own = [value for value in values if priority_of(value.stamp.stream) == stream.priority]
        last = self._time_before(stream, stream.head)
        # Unchecked, as a wrong lead can only move the hybrid clock.
        query = "SELECT CAST(time + lead AS INTEGER) FROM batches WHERE priority = ? AND end = ?"
        rows = self._database.execute(query, (stream.priority, stream.head)).fetchall()
        versions = [each.stamp.version(0).microseconds for each in own]
        version = max([0, *versions, *(row[0] or 0 for row in rows)])
        segments = sorted(map(segment_of, self._database.execute("SELECT * FROM clock").fetchall()))
        floor = self._floor(stream)
        return History(epochs, born, True, floor, last, publishers, own, version, segments)

    # Writing

    def store(self, job: Store) -> Floor:
        """Append, and drop what is past the retention, all or nothing."""
        self._store_start()
        priority = job.priority
        with self._transaction():
            stream = before = self._stream(priority)
            for entry in job.entries:
                self._put("batches", batch_row(priority, entry), "INSERT")
                stream = stream._replace(head=entry.end, size=stream.size + entry.size)
            for publisher, last in {each.stamp.publisher: each for each in job.entries}.items():
                number = last.stamp.number + last.rows
                self._put("publishers", sealed(priority, publisher, number, last.end))
            self._store_values(job)
            self._store_segments(job)
            if (stream := self._expire(stream, job.too_old)) != before:
                self._put("streams", sealed(*stream))
            floor = self._floor(stream)
        if job.entries:
            self._note_events(stream.head - before.head)
        return floor

    def _store_values(self, job: Store) -> None:
        for key, user, stamp, _, _ in job.dropped:
            statement = "DELETE FROM retained WHERE key = ? AND user = ? AND time = ?"
            self._database.execute(statement, (key, user, stamp.microseconds))
        for value in job.kept:
            row = value_row(job.priority, value)
            # Another priority's commit may have stored a newer one first.
            self._database.execute(
                f"REPLACE INTO retained SELECT {', '.join('?' * len(row))} WHERE NOT EXISTS"
                " (SELECT 1 FROM retained WHERE key = ? AND user = ? AND time > ?)",
                (*row, value.key, value.user, value.stamp.microseconds),
            )

    def _store_segments(self, job: Store) -> None:
        for segment in job.segments:
            self._database.execute("DELETE FROM clock WHERE start > ?", (segment.start,))
            self._put("clock", segment_row(segment))
        if job.segments:
            oldest_kept = "SELECT start FROM clock ORDER BY start DESC LIMIT 1 OFFSET ?"
            statement = f"DELETE FROM clock WHERE start < ({oldest_kept})"
            self._database.execute(statement, (MAX_SEGMENTS - 1,))

    def _expire(self, stream: Stream, too_old: int) -> Stream:
        kept = stream
        with closing(self._database.execute(f"{_HEADS} ORDER BY end", (stream.priority,))) as rows:
            for batch in map(batch_head, rows):
                _check_that_it_is_next(batch.sequence, kept.floor)
                if kept.size <= self.retention.max_size and batch.microseconds >= too_old:
                    break
                size = kept.size - batch.length - ENTRY_OVERHEAD
                kept = Stream(kept.priority, kept.head, batch.end, batch.microseconds, size)
        for table in ("batches", "publishers") if kept != stream else ():
            statement = f"DELETE FROM {table} WHERE priority = ? AND end <= ?"
            self._database.execute(statement, (kept.priority, kept.floor))
        return kept

    def _put(self, table: str, row: Row, verb: str = "REPLACE") -> None:
        self._database.execute(f"{verb} INTO {table} VALUES ({', '.join('?' * len(row))})", row)

    def _note_events(self, more: int) -> None:
        self._events += more
        if self._witness:
            self._witness.note(self._events)

    # Reading

    def load(self, job: Load) -> tuple[Floor, list[Entry]]:
        """The first entries that end after the number, and are no older than the time."""
        entries, size = [], 0
        with self._transaction() as database:
            stream = self._stream(job.priority)
            place = max(job.sequence, self._first_since(stream, job.microseconds))
            query = "SELECT * FROM batches WHERE priority = ? AND end > ? ORDER BY end"
            with closing(database.execute(query, (job.priority, place))) as rows:
                while place < stream.head and size < job.size:
                    entry = entry_of(row, self._broker) if (row := rows.fetchone()) else None
                    if entry is None or not entry.stamp.sequence <= place < entry.end:
                        raise _missing(place)
                    entries.append(entry)
                    place, size = entry.end, size + entry.size
            return self._floor(stream), entries

    def _first_since(self, stream: Stream, microseconds: int) -> int:
        """The number of the first event that is kept from that time on, or else the head."""
        first = self._find(stream, "AND time >= ? ORDER BY time", microseconds)
        sequence = first.sequence if first else stream.head
        if sequence > stream.floor and self._time_before(stream, sequence) >= microseconds:
            raise _missing(sequence - 1)
        return sequence

    def _time_before(self, stream: Stream, sequence: int) -> int:
        """When the batch that ends there was logged."""
        if sequence == stream.floor:
            return stream.floor_microseconds
        batch = self._find(stream, "AND end = ?", sequence)
        if batch is None or batch.end != sequence:
            raise _missing(sequence - 1)
        return batch.microseconds

    def _floor(self, stream: Stream) -> Floor:
        oldest = self._find(stream, "ORDER BY end")
        _check_that_it_is_next(oldest.sequence if oldest else stream.head, stream.floor)
        return Floor(stream.floor, stream.floor_microseconds, oldest.microseconds if oldest else 0)

    def _find(self, stream: Stream, clause: str, *values: int) -> BatchHead | None:
        query = f"{_HEADS} {clause} LIMIT 1"
        row = self._database.execute(query, (stream.priority, *values)).fetchone()
        return batch_head(row) if row else None

    def _stream(self, priority: int) -> Stream:
        query = "SELECT * FROM streams WHERE priority = ?"
        return Stream(*unsealed(self._database.execute(query, (priority,)).fetchone(), "a stream"))

    @contextmanager
    def _transaction(self) -> Iterator[sqlite3.Connection]:
        try:
            with transaction(self._database, self._path, FORMAT) as database:
                yield database
        except DamageError as error:
            raise damaged(self._path, FORMAT, str(error)) from None


def _add_epochs(
    epochs: list[list[Position]], streams: list[Stream], idle: list[int], microseconds: int
) -> int:
    """Add those that found the disk full, and a new one, which is returned. Forget the oldest."""
    last = max((each[-1].epoch for each in epochs if each), default=-1)
    added = sorted(epoch for epoch in idle if epoch > last)
    added.append(max(microseconds, max([last, *added]) + 1))
    for stream, began in zip(streams, epochs, strict=True):
        began += [Position(epoch, stream.head) for epoch in added]
        old = began[1 : max(1, len(began) - RECENT_EPOCHS + 1)]
        del began[: sum(each.sequence <= stream.floor for each in old)]
    return added[-1]


def _check_that_it_is_next(sequence: int, expected: int) -> None:
    if sequence != expected:
        raise _missing(expected)


def _missing(sequence: int) -> DamageError:
    return DamageError(f"event {sequence:,} cannot be found")
