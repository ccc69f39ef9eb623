"""Bringing one log up to date with another. Mirrors, recovery and backups all do it this way.

- A copy says how far it goes, and gets the rows that it lacks, with their checksums.
- A *whole* page takes it to the source's present state. A copy that is far behind first gets
  partial ones. Those hold only *settled* rows, which some mirror has in a whole copy. So the
  greatest of the copies is always a whole one.
- A copy that has something which its source lacks starts over. Its old file is kept beside it.
"""

import heapq
import sqlite3
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import cbor2

from contrada.errors import FileError, ProtocolError
from contrada.files.database import explain, sealed
from contrada.protocol import cbor
from contrada.protocol.bounds import MAX_COUNT
from contrada.protocol.frames import NEVER_WHOLE, ONCE_WHOLE, WHOLE, Extent
from contrada.protocol.layouts import reader
from contrada.protocol.priorities import PRIORITIES
from contrada.router.core.storage import (
    ENTRY_OVERHEAD,
    IN_DOUBT,
    KEEPERS,
    SURE,
    Changes,
    History,
    continues,
    keepers_in,
)
from contrada.router.disk_log import DiskLog
from contrada.router.log_format import (
    FORMAT,
    DamageError,
    Row,
    Stream,
    entry_of,
    unsealed,
    value_of,
)

_GOES_ON, _NEW_VALUES, _NEW_LOG = range(3)
_DROPPED_WIDTH = len(("key", "user", "revision"))
_TABLES = ("log", "streams", "epochs", "batches", "publishers", "retained", "dropped", "clock")


class _Page(NamedTuple):
    format: int
    start: int
    """Whether the copy goes on, or first forgets its values or everything."""
    owner: str
    born_microseconds: int
    epochs: list[list[Any]]
    clock: list[list[Any]]
    """These two are empty if they have not changed."""
    floors: list[tuple[int, int]]
    batches: list[list[Any]]
    values: list[list[Any]]
    """And the records of dropped ones, which are shorter. Each row ends with its revision."""
    revision: int
    forgotten: int
    clock_revision: int
    is_whole: bool


_read_page = reader(_Page)


class AnotherHistoryError(FileError):
    """A copy has something that its source lacks, and may not start over."""

    def __init__(self, owner: str) -> None:
        super().__init__(f"the copy of {owner} is of another history")
        self.owner = owner


class CopyableLog(DiskLog):
    def extent(self) -> Extent:
        """How far it goes. A copy that has been given nothing yet goes nowhere."""
        with self._transaction():
            return self._extent()

    def owner(self) -> str:
        """Its cluster and its broker, with a slash between."""
        with self._transaction() as database:
            return str(unsealed(database.execute("SELECT * FROM log").fetchone(), "its name")[0])

    def verify(self) -> None:
        """Raise FileError unless every event and value matches its checksum."""
        with self._transaction() as database:
            _verify(*(database.execute(f"SELECT * FROM {t}") for t in ("batches", "retained")))
        self.open_copy()

    def read_changes(self, theirs: Extent, size: int) -> Changes:
        """What that copy lacks. A partial page ends with the row that reaches `size` bytes."""
        self._store_start()
        with self._transaction() as database:
            state, streams = self._state(), list(map(self._stream, PRIORITIES))
            owner, born, _ = unsealed(database.execute("SELECT * FROM log").fetchone(), "its name")
            start, last_epoch = _GOES_ON, self._last_epoch()
            # Most pulls are from a copy of this very epoch, and need no list of the others.
            epochs = self._stored_epochs() if theirs.epoch != last_epoch else None
            if not continues(theirs, epochs, [each.head for each in streams], state.revision):
                start, theirs = _NEW_LOG, Extent(heads=[0] * len(streams))
            elif theirs.revision < state.forgotten != theirs.forgotten:
                start, theirs = _NEW_VALUES, theirs._replace(revision=0)
            batches, values, is_whole = self._lacking(theirs, streams, state.settled, size)
            if state.standing != SURE:
                # Nothing else reads a copy, so this is where it learns of its own damage.
                _verify(batches, [each for each in values if len(each) > _DROPPED_WIDTH])
            revision = state.revision if is_whole else values[-1][-1] if values else theirs.revision
            has_clock = theirs.epoch == last_epoch and theirs.revision >= state.clock_revision
            page = _Page(
                FORMAT.version,
                start,
                owner,
                born,
                [] if theirs.epoch == last_epoch else self._all("epochs"),
                [] if has_clock else self._all("clock"),
                [(each.floor, each.floor_microseconds) for each in streams],
                batches,
                values,
                revision,
                state.forgotten,
                state.clock_revision,
                is_whole,
            )
        return Changes(cbor2.dumps(page), revision, is_whole)

    def _lacking(
        self, theirs: Extent, streams: list[Stream], settled: int, size: int
    ) -> tuple[list[Any], list[Any], bool]:
        """The batches, the values, and whether those are all."""
        batches: list[Row] = []
        values: list[Row] = []
        query = "SELECT * FROM batches WHERE priority = ? AND end > ? ORDER BY end"
        sources = [
            (batches, self._rows(query, each.priority, theirs.heads[each.priority]))
            for each in reversed(streams)
        ]
        changed = (
            self._rows(
                f"SELECT * FROM {table} WHERE revision > ? ORDER BY revision", theirs.revision
            )
            for table in ("retained", "dropped")
        )
        sources.append((values, heapq.merge(*changed, key=lambda row: row[-1])))
        for taken, rows in sources:
            for row in rows:
                if row[-1] <= settled:
                    if size <= 0:
                        return [each for each in batches if each[-1] <= settled], values, False
                    size -= ENTRY_OVERHEAD + sum(len(v) for v in row if isinstance(v, bytes | str))
                taken.append(row)
        return batches, values, True

    def apply_changes(
        self, data: bytes, elapsed_less_wall: int, may_start_over: bool = True
    ) -> Extent:
        """Store what `read_changes` gave for this copy's extent, all or nothing."""
        try:
            page: _Page = _read_page(cbor.decode(data))
            if page.format != FORMAT.version:
                raise ProtocolError(f"they are of format {page.format}: upgrade the older side")
            if page.start == _NEW_LOG:
                if not may_start_over:
                    raise AnotherHistoryError(self.owner())
                self._set_aside(page.owner)
            with self._transaction():
                self._apply(page, elapsed_less_wall)
                return self._extent()
        except AnotherHistoryError:
            raise
        except (ProtocolError, ValueError, TypeError, LookupError, OverflowError) as error:
            raise FileError(f"{self._path} cannot take the changes it was sent: {error}") from None

    def _apply(self, page: _Page, elapsed_less_wall: int) -> None:
        database, state = self._database, self._state()
        born, mark = database.execute("SELECT born, marked FROM log").fetchone() or (0, 0)
        for table in ((), ("retained", "dropped"), _TABLES)[page.start]:
            database.execute(f"DELETE FROM {table}")
        for table, rows in (("epochs", page.epochs), ("clock", page.clock)):
            if rows:
                database.execute(f"DELETE FROM {table}")
            for row in rows:
                self._put(table, sealed(*_checked(row)))
        if page.epochs or born != page.born_microseconds:
            database.execute("DELETE FROM log")
            self._put("log", sealed(page.owner, page.born_microseconds, mark))
        for priority in PRIORITIES:
            self._append_copied(priority, page)
        for row in page.values:
            if len(row) == _DROPPED_WIDTH:
                database.execute("DELETE FROM retained WHERE key = ? AND user = ?", row[:2])
                self._put("dropped", row)
            else:
                _check(value_of, row)
                self._put("retained", row)
        if page.forgotten != state.forgotten:
            database.execute("DELETE FROM dropped WHERE revision <= ?", (page.forgotten,))
        before = NEVER_WHOLE if page.start == _NEW_LOG else min(state.wholeness, ONCE_WHOLE)
        self._put_state(
            state._replace(
                revision=page.revision,
                settled=MAX_COUNT,
                forgotten=page.forgotten,
                clock_revision=page.clock_revision,
                standing=IN_DOUBT,
                wholeness=WHOLE if page.is_whole else before,
                elapsed_less_wall=elapsed_less_wall,
            )
        )

    def _append_copied(self, priority: int, page: _Page) -> None:
        stream = before = Stream(priority) if page.start == _NEW_LOG else self._stream(priority)
        floor, floor_microseconds = page.floors[priority]
        if floor > stream.floor:
            query = "SELECT count(*), total(length) FROM batches WHERE priority = ? AND end <= ?"
            count, length = self._database.execute(query, (priority, floor)).fetchone()
            size = stream.size - int(length) - count * ENTRY_OVERHEAD
            stream = Stream(priority, max(stream.head, floor), floor, floor_microseconds, size)
            self._delete_expired(stream)
        entries = []
        for row in (each for each in page.batches if each[0] == priority):
            entries.append(entry := _check(entry_of, row))
            if entry.stamp.sequence != stream.head:
                raise ProtocolError(f"event {stream.head:,} is not among them")
            self._put("batches", row, "INSERT")
            stream = stream._replace(head=entry.end, size=stream.size + entry.size)
        self._store_publishers(priority, entries)
        if stream != before or page.start == _NEW_LOG:
            self._put("streams", sealed(*stream))

    def _set_aside(self, owner: str) -> None:
        """What it has may be the last copy of some events."""
        with self._transaction() as database:
            row, ours = database.execute("SELECT broker FROM log").fetchone(), self._extent()
        if row and row[0] != owner:
            raise FileError(f"{self._path} is the log of {row[0]}, not of {owner}: move it away")
        aside = self._path.with_suffix(f".replaced-{ours.revision}.sqlite")
        if any(ours.heads) and self._path.is_file() and not aside.exists():
            try:
                self._database.execute("VACUUM INTO ?", (str(aside),))
            except sqlite3.Error as error:
                aside.unlink(missing_ok=True)
                raise explain(error, aside, FORMAT) from None

    def open_copy(self) -> tuple[list[History], int]:
        """What is needed to serve a copy, and how far its origin's time is ahead of our wall's."""
        with self._transaction() as database:
            state, streams = self._state(), list(map(self._stream, PRIORITIES))
            owner, born, _ = unsealed(database.execute("SELECT * FROM log").fetchone(), "its name")
            self._broker = owner.partition("/")[2]
            epochs, values = self._reached_epochs(state, streams), self._values()
            histories = [self._history(s, epochs[s.priority], born, values) for s in streams]
        return histories, state.elapsed_less_wall

    def note_rollback(self) -> None:
        """Record that events from before the present epoch may be missing."""
        self._store_start()
        with self._transaction() as database:
            owner, _, mark = unsealed(database.execute("SELECT * FROM log").fetchone(), "its name")
            database.execute("DELETE FROM log")
            self._put("log", sealed(owner, self._epoch, mark))

    def retire(self) -> None:
        """Record that its origin goes on without this copy, which can then vouch for nothing."""
        with self._transaction():
            if (state := self._state()).wholeness == WHOLE:
                self._put_state(state._replace(wholeness=ONCE_WHOLE))

    def settle(self, standing: int) -> None:
        """Record what the mirrors have shown of a log that was in doubt."""
        self._store_start()
        with self._transaction():
            self._put_state(self._state()._replace(standing=standing))
            self._events = sum(self._extent().heads)
        self._note_events(0)

    def _extent(self) -> Extent:
        if not (epoch := self._last_epoch()):
            return Extent()
        state, heads = self._state(), [self._stream(each).head for each in PRIORITIES]
        rows = self._rows("SELECT * FROM retained WHERE key = '' AND user = ?", KEEPERS)
        keepers = keepers_in(value_of(row, "") for row in rows)
        return Extent(state.revision, state.wholeness, epoch, heads, state.forgotten, keepers)

    def _last_epoch(self) -> int:
        epoch: int | None = self._database.execute("SELECT max(epoch) FROM epochs").fetchone()[0]
        return epoch or 0

    def _all(self, table: str) -> list[Any]:
        return self._database.execute(f"SELECT * FROM {table}").fetchall()

    def _rows(self, query: str, *values: object) -> Iterator[Row]:
        return self._database.execute(query, values)


def _verify(batches: Iterable[Row], values: Iterable[Row]) -> None:
    for read, rows in ((entry_of, batches), (value_of, values)):
        for row in rows:
            read(row, "")


def _checked(row: Row) -> Row:
    checked: Row = _check(unsealed, row)
    return checked


def _check(read: Any, row: Row) -> Any:
    """A bad row is its sender's fault, and says nothing of this file."""
    try:
        return read(row, "a row")
    except DamageError as error:
        raise ProtocolError(str(error)) from None
