"""An origin's log in SQLite. A row is a batch, and a commit is synced before it returns.

- Nothing is used before its checksum is checked.
- A damaged index may hide rows. But batches follow each other from the floor to the head, so
  whatever is found is checked against its neighbour.
- A log that may have gone back in time is taken to be complete only from this start on. If it
  has mirrors, it is *in doubt* instead, until they have been asked.
- A start that finds the disk full is stored later, ahead of the first events.
"""

import sqlite3
from bisect import bisect_left
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import replace
from itertools import count
from pathlib import Path
from typing import NamedTuple, Self

from contrada.errors import FileError, StorageError
from contrada.files.database import damaged, open_database, sealed, transaction
from contrada.protocol.frames import WHOLE, Position
from contrada.protocol.limits import Retention
from contrada.protocol.priorities import PRIORITIES, priority_of
from contrada.router.core.clock import MAX_SEGMENTS
from contrada.router.core.effects import Load, Store
from contrada.router.core.storage import (
    BROKEN,
    ENTRY_OVERHEAD,
    GATEWAYS,
    IN_DOUBT,
    MAX_PUBLISHERS,
    SURE,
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
    State,
    Stream,
    batch_head,
    batch_row,
    entry_of,
    key_and_user,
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
RECENT_DROPS = 100_000
"""A copy that has missed more dropped values than this may have to take all values anew."""

_HEADS = f"SELECT {BATCH_HEAD} FROM batches WHERE priority = ?"
# REPLACE would also write a page of the primary key's index.
_NOTE_PUBLISHER = (
    "INSERT INTO publishers VALUES (?, ?, ?, ?, ?) ON CONFLICT (priority, publisher) DO UPDATE"
    " SET next = excluded.next, end = excluded.end, checksum = excluded.checksum"
)


class _Start(NamedTuple):
    """What a start of the broker adds to the log."""

    owner: str
    born_microseconds: int
    mark: int | None
    """None if the witness needs a new one."""
    epochs: list[list[Position]]
    standing: int


class _Committed(NamedTuple):
    """What a commit left, so that the next need not read it back."""

    changes: int
    """SQLite's count. It moves on with any other write, even one that is rolled back."""
    state: State
    stream: Stream
    floor: Floor


class DiskLog:
    """Every method raises FileError, naming the file. Only one thread may use it at a time."""

    def __init__(self, database: sqlite3.Connection, path: Path, retention: Retention) -> None:
        self.retention = retention
        self.went_back = False
        """Whether this start found that the log may lack events which it once had."""
        self.trouble: str | None = None
        """Why this start could not be stored yet."""
        self.revision = 0
        """That of the last commit."""
        self._database = database
        self._path = path
        self._broker = ""
        self._events = self._epoch = self._drops = 0
        self._witness: Witness | None = None
        self._unstored: _Start | None = None
        self._committed: _Committed | None = None

    @classmethod
    def open(cls, data_dir: Path, retention: Retention) -> Self:
        """Open or make the log in a folder, and migrate it if it is of an earlier format."""
        path = data_dir / FILE_NAME
        log = cls(open_database(path, FORMAT, synchronous="FULL"), path, retention)
        log._witness = Witness(data_dir)
        return log

    def close(self) -> None:
        self._database.close()

    # Starting

    def begin_epoch(
        self, cluster: str, broker: str, microseconds: int, has_mirrors: bool = False
    ) -> list[History]:
        """Call this once at each start of the broker. There is a history for each priority."""
        self._broker, owner = broker, f"{cluster}/{broker}"
        with self._transaction():
            born, mark = self._claim(owner, microseconds)
            streams = [self._stream(priority) for priority in PRIORITIES]
            state, values = self._state(), self._values()
            epochs = self._reached_epochs(state, streams)
            self._events, is_new = sum(stream.head for stream in streams), not epochs[0]
            kept_mark, idle_epochs = None, []
            is_sure = not is_new and state.standing == SURE
            if (
                self._witness
                and is_sure
                and (is_sure := self._witness.vouches_for(mark, self._events))
            ):
                kept_mark, idle_epochs = self._witness.mark, self._witness.idle_epochs()
            is_in_doubt = has_mirrors and not is_sure and state.standing != BROKEN
            self.went_back = not (is_new or is_sure or is_in_doubt)
            # The epoch in which it was copied back from a mirror is not among them.
            least = max(microseconds, self._epoch + 1)
            epoch = self._epoch = _add_epochs(epochs, streams, idle_epochs, least)
            born = epoch if self.went_back else born
            histories = [
                replace(
                    self._history(s, epochs[s.priority], born, values),
                    head=None,
                    is_in_doubt=is_in_doubt,
                )
                for s in streams
            ]
        standing = IN_DOUBT if is_in_doubt else SURE
        self._unstored = _Start(owner, born, kept_mark, [list(each) for each in epochs], standing)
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

    def _reached_epochs(self, state: State, streams: list[Stream]) -> list[list[Position]]:
        """A partial copy, or a log taken from one, has been told of epochs past its head."""
        epochs = self._stored_epochs()
        if state.standing != SURE and state.wholeness != WHOLE:
            epochs = [
                [each for each in began if each[::-1] <= (stream.head, state.revision)] or began[:1]
                for stream, began in zip(streams, epochs, strict=True)
            ]
        return [
            [each._replace(sequence=min(each.sequence, stream.head)) for each in began]
            for stream, began in zip(streams, epochs, strict=True)
        ]

    def _values(self) -> list[Value]:
        """All but the gateways' rows."""
        # One row of each gateway is checked, as damage to its user would hide a row.
        users = "SELECT max(rowid) FROM retained WHERE user GLOB ? GROUP BY user"
        query = f"SELECT * FROM retained WHERE user NOT GLOB ? OR rowid IN ({users})"
        rows = self._database.execute(query, (f"{GATEWAYS}*",) * 2)
        return [
            value_of(row, self._broker)
            for row in rows
            if not (str(row[1]).startswith(GATEWAYS) and key_and_user(row))
        ]

    def _state(self) -> State:
        if row := self._database.execute("SELECT * FROM state").fetchone():
            return State(*unsealed(row, "its revision")[1:])
        # It is new, or has just been migrated.
        [last] = self._database.execute("SELECT max(revision) FROM retained").fetchone()
        return State(last or 0, last or 0)

    def _put_state(self, state: State) -> None:
        self._put("state", sealed(1, *state))

    def _store_start(self) -> None:
        if self._unstored is None:
            return
        owner, born, mark, epochs, standing = self._unstored
        if mark is None:
            mark = self._witness.renew(self._events) if self._witness else 0
            self._unstored = self._unstored._replace(mark=mark)
        with self._transaction() as database:
            database.execute("DELETE FROM log")
            self._put("log", sealed(owner, born, mark))
            self._put_state(self._state()._replace(standing=standing, wholeness=WHOLE))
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
        last = self._time_of(stream, stream.head - 1)
        # Unchecked, as a wrong lead can only move the hybrid clock. A notice has no lead.
        query = (
            "SELECT CAST(time + lead AS INTEGER) FROM batches"
            " WHERE priority = ? AND publisher != '' ORDER BY end DESC LIMIT 1"
        )
        rows = self._database.execute(query, (stream.priority,)).fetchall()
        versions = [each.stamp.version(0).microseconds for each in own]
        version = max([0, *versions, *(row[0] or 0 for row in rows)])
        segments = sorted(map(segment_of, self._database.execute("SELECT * FROM clock").fetchall()))
        floor, revision = self._floor(stream), self._state().revision
        return History(
            epochs,
            born,
            True,
            floor,
            last,
            publishers,
            own,
            version,
            segments,
            stream.head,
            revision,
        )

    # Writing

    def store(self, job: Store) -> Floor:
        """Append, and drop what is past the retention, all or nothing."""
        self._store_start()
        priority = job.priority
        with self._transaction() as database:
            _, state, before, floor = self._last_committed(priority)
            stream = before
            revisions = count(max(state.revision + 1, self._epoch))
            self._store_values(job, revisions)
            revision = next(revisions)
            for entry in job.entries:
                self._put("batches", batch_row(priority, entry, revision), "INSERT")
                stream = stream._replace(head=entry.end, size=stream.size + entry.size)
            self._store_publishers(priority, job.entries)
            self._store_segments(job)
            oldest = floor.oldest_microseconds
            if not oldest or oldest < job.too_old or stream.size > self.retention.max_size:
                stream = self._expire(stream, job.too_old)
                floor = self._floor(stream)
            if stream != before:
                self._put("streams", sealed(*stream))
            if stream != before or job.kept or job.dropped or job.segments:
                state = state._replace(
                    revision=revision,
                    settled=revision if job.settled is None else job.settled,
                    forgotten=self._forget_drops(len(job.dropped)) or state.forgotten,
                    clock_revision=revision if job.segments else state.clock_revision,
                )
                self._put_state(state)
        self._committed = _Committed(database.total_changes, state, stream, floor)
        self.revision = state.revision
        if job.entries:
            self._note_events(stream.head - before.head)
        return floor

    def _last_committed(self, priority: int) -> _Committed:
        last, changes = self._committed, self._database.total_changes
        if last and last.changes == changes and last.stream.priority == priority:
            return last
        stream = self._stream(priority)
        return _Committed(changes, self._state(), stream, self._floor(stream))

    def _store_publishers(self, priority: int, entries: list[Entry]) -> None:
        for publisher, last in {each.stamp.publisher: each for each in entries}.items():
            number = last.stamp.number + last.rows
            self._database.execute(_NOTE_PUBLISHER, sealed(priority, publisher, number, last.end))

    def _forget_drops(self, more: int) -> int | None:
        """Now and then, forget all but the latest. Returns the revision of the last to go."""
        self._drops += more
        if self._drops < RECENT_DROPS // 10:
            return None
        self._drops, query = 0, "SELECT revision FROM dropped ORDER BY 1 DESC LIMIT 1 OFFSET ?"
        if not self._database.execute(query, (2 * RECENT_DROPS,)).fetchone():
            return None
        last: int = self._database.execute(query, (RECENT_DROPS,)).fetchone()[0]
        self._database.execute("DELETE FROM dropped WHERE revision <= ?", (last,))
        return last

    def _store_values(self, job: Store, revisions: Iterator[int]) -> None:
        for key, user, stamp, _, _ in job.dropped:
            statement = "DELETE FROM retained WHERE key = ? AND user = ? AND time = ?"
            if self._database.execute(statement, (key, user, stamp.microseconds)).rowcount:
                self._put("dropped", (key, user, next(revisions)))
        for value in job.kept:
            row = value_row(job.priority, value, next(revisions))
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
        if kept != stream:
            self._delete_expired(kept)
        return kept

    def _delete_expired(self, stream: Stream) -> None:
        expired = "priority = :priority AND end <= :floor"
        # Naming the publishers spares a search through all the others.
        theirs = f"publisher IN (SELECT publisher FROM batches WHERE {expired})"
        for rows in (f"publishers WHERE {theirs} AND {expired}", f"batches WHERE {expired}"):
            self._database.execute(f"DELETE FROM {rows}", stream._asdict())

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
            place = self._first_since(stream, max(job.sequence, stream.floor), job.microseconds)
            query = "SELECT * FROM batches WHERE priority = ? AND end > ? ORDER BY end"
            with closing(database.execute(query, (job.priority, place))) as rows:
                while place < stream.head and size < job.size:
                    entry = entry_of(row, self._broker) if (row := rows.fetchone()) else None
                    if entry is None or not entry.stamp.sequence <= place < entry.end:
                        raise _missing(place)
                    entries.append(entry)
                    place, size = entry.end, size + entry.size
            return self._floor(stream), entries

    def rows(self, user: str, empty_if_damaged: bool = False) -> dict[str, bytes]:
        """What a gateway has saved under that name, in no particular order."""
        with self._transaction() as database:
            rows = database.execute("SELECT * FROM retained WHERE user = ?", (GATEWAYS + user,))
            found = {}
            for row in rows:
                try:
                    found[row[0]] = value_of(row, self._broker).body
                except DamageError:
                    if not empty_if_damaged:
                        raise
                    found[key_and_user(row)[0]] = b""
            return found

    def _first_since(self, stream: Stream, start: int, microseconds: int) -> int:
        """The number of the first event from there on that is no older, or else the head."""

        def is_recent(sequence: int) -> bool:
            return self._time_of(stream, sequence) >= microseconds

        if start >= stream.head or is_recent(start):
            return start
        return bisect_left(range(stream.head), True, start, key=is_recent)

    def _time_of(self, stream: Stream, sequence: int) -> int:
        """When an event was logged. It may be the last that has expired."""
        if sequence < stream.floor:
            return stream.floor_microseconds
        batch = self._first_after(stream, sequence)
        if batch is None or not batch.sequence <= sequence < batch.end:
            raise _missing(sequence)
        return batch.microseconds

    def _floor(self, stream: Stream) -> Floor:
        oldest = self._first_after(stream, 0)
        _check_that_it_is_next(oldest.sequence if oldest else stream.head, stream.floor)
        return Floor(stream.floor, stream.floor_microseconds, oldest.microseconds if oldest else 0)

    def _first_after(self, stream: Stream, sequence: int) -> BatchHead | None:
        query = f"{_HEADS} AND end > ? ORDER BY end LIMIT 1"
        row = self._database.execute(query, (stream.priority, sequence)).fetchone()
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
