"""The tables of a broker's log, and their rows as the router's types.

SQLite notices a broken page, but not a changed value. So each row has a checksum. A body has one of
its own, so that a row can be trusted without reading the body.
"""

import zlib
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from contrada.files.database import Format, sealed
from contrada.protocol.frames import NEVER_WHOLE, Stamp
from contrada.protocol.priorities import stream_name
from contrada.router.core.clock import Segment
from contrada.router.core.storage import SURE, Entry, Value

Row = Sequence[Any]

BATCH_HEAD = (
    "priority, end, epoch, sequence, publisher, attempt, number, time, sent, length,"
    " body_checksum, checksum"
)
"""All the columns of `batches` but the body, its lead and its revision."""

_CHECKSUM = "checksum INTEGER NOT NULL"
_EVENTS = (
    "epoch INTEGER NOT NULL, sequence INTEGER NOT NULL, publisher TEXT NOT NULL,"
    " attempt INTEGER NOT NULL, number INTEGER NOT NULL, time INTEGER NOT NULL,"
    " sent INTEGER NOT NULL, length INTEGER NOT NULL, body_checksum INTEGER NOT NULL,"
    f" {_CHECKSUM}, body BLOB NOT NULL"
)
_LEAD = "lead INTEGER NOT NULL DEFAULT 0"
_REVISION = "revision INTEGER NOT NULL DEFAULT 0"
_FOR_COPYING = (
    "CREATE INDEX retained_by_revision ON retained (revision)",
    "CREATE TABLE dropped (key TEXT NOT NULL, user TEXT NOT NULL, revision INTEGER PRIMARY KEY)",
    "CREATE TABLE state (one INTEGER PRIMARY KEY, revision INTEGER NOT NULL, settled INTEGER NOT"
    " NULL, forgotten INTEGER NOT NULL, clock INTEGER NOT NULL, standing INTEGER NOT NULL,"
    f" wholeness INTEGER NOT NULL, ahead INTEGER NOT NULL, {_CHECKSUM})",
)
_CLOCK = (
    "CREATE TABLE clock (start INTEGER NOT NULL, elapsed INTEGER NOT NULL, epoch INTEGER NOT NULL,"
    f" slow INTEGER NOT NULL, downtime INTEGER NOT NULL, ahead INTEGER NOT NULL, {_CHECKSUM},"
    " PRIMARY KEY (start, elapsed))"
)


def _schema(events: str) -> tuple[str, ...]:
    return (
        "CREATE TABLE log (broker TEXT NOT NULL, born INTEGER NOT NULL, marked INTEGER NOT NULL,"
        f" {_CHECKSUM})",
        "CREATE TABLE streams (priority INTEGER PRIMARY KEY, head INTEGER NOT NULL, floor INTEGER"
        f" NOT NULL, floor_time INTEGER NOT NULL, size INTEGER NOT NULL, {_CHECKSUM})",
        "CREATE TABLE epochs (priority INTEGER NOT NULL, epoch INTEGER NOT NULL,"
        f" sequence INTEGER NOT NULL, {_CHECKSUM})",
        f"CREATE TABLE batches (priority INTEGER NOT NULL, end INTEGER NOT NULL, {events},"
        " PRIMARY KEY (priority, end))",
        "CREATE TABLE publishers (priority INTEGER NOT NULL, publisher TEXT NOT NULL, next INTEGER"
        f" NOT NULL, end INTEGER NOT NULL, {_CHECKSUM}, PRIMARY KEY (priority, publisher))",
        "CREATE TABLE retained (key TEXT NOT NULL, user TEXT NOT NULL, priority INTEGER NOT NULL,"
        f" offset INTEGER NOT NULL, {events}, PRIMARY KEY (key, user))",
    )


# Format 2 does without these, as each index is one more page for every commit to write.
_FIRST_INDEXES = (
    "CREATE INDEX batches_by_time ON batches (priority, time)",
    "CREATE INDEX publishers_by_end ON publishers (priority, end)",
)
_FIRST = Format(
    "broker's log", int.from_bytes(b"CtrL"), version=1, schema=(*_schema(_EVENTS), *_FIRST_INDEXES)
)
FORMAT = replace(
    _FIRST,
    version=2,
    schema=(*_schema(f"{_EVENTS}, {_LEAD}, {_REVISION}"), _CLOCK, *_FOR_COPYING),
    earlier=_FIRST,
    migration=(
        *(
            f"ALTER TABLE {table} ADD COLUMN {column}"
            for table in ("batches", "retained")
            for column in (_LEAD, _REVISION)
        ),
        "DROP INDEX batches_by_time",
        "DROP INDEX publishers_by_end",
        "UPDATE retained SET revision = rowid",
        _CLOCK,
        *_FOR_COPYING,
    ),
)


class DamageError(Exception):
    """Says what is wrong with the log. Whoever knows the file's name makes a FileError of it."""


class Stream(NamedTuple):
    priority: int
    head: int = 0
    floor: int = 0
    floor_microseconds: int = 0
    size: int = 0


class State(NamedTuple):
    """What copying a log goes by."""

    revision: int
    """Of its last commit. Each changed value takes one too, and an epoch's begin at its number."""
    settled: int
    """Some mirror has a whole copy of this revision, or none is waited for."""
    forgotten: int = 0
    """`dropped` has the values that were dropped after this revision."""
    clock_revision: int = 0
    standing: int = SURE
    # For a copy
    wholeness: int = NEVER_WHOLE
    elapsed_less_wall: int = 0


class BatchHead(NamedTuple):
    sequence: int
    end: int
    microseconds: int
    length: int


def unsealed(row: Row | None, what: str) -> Row:
    """Its values, without the checksum."""
    if row is None:
        raise DamageError(f"{what} is missing")
    if tuple(row) != sealed(*row[:-1]):
        raise DamageError(f"{what} does not match its checksum")
    return row[:-1]


def batch_row(priority: int, entry: Entry, revision: int) -> Row:
    return (*_with_events((priority, entry.end), entry.stamp, entry.body), revision)


def batch_head(row: Row | None) -> BatchHead:
    _, end, _, sequence, _, _, _, time, _, length, _ = unsealed(row, "a batch")
    return BatchHead(sequence, end, time, length)


def entry_of(row: Row, broker: str) -> Entry:
    *head, body, lead, _ = row
    priority, end, *fields, _, checksum = unsealed(head, "a batch")
    stamp = Stamp._make([stream_name(broker, priority), *fields, lead])
    return Entry(stamp, end - stamp.sequence, _body(body, checksum, stamp))


def value_row(priority: int, value: Value, revision: int) -> Row:
    first = value.key, value.user, priority, value.offset
    return (*_with_events(first, value.stamp, value.body), revision)


def value_of(row: Row, broker: str) -> Value:
    *head, body, lead, _ = row
    key, user, priority, offset, *fields, _, checksum = unsealed(head, "a retained value")
    stamp = Stamp._make([stream_name(broker, priority), *fields, lead])
    return Value(key, user, stamp, offset, _body(body, checksum, stamp))


def key_and_user(row: Row) -> Row:
    """Those of a value, whose body is not checked."""
    return unsealed(row[:-3], "a retained value")[:2]


def segment_row(segment: Segment) -> Row:
    return sealed(*map(int, segment))


def segment_of(row: Row) -> Segment:
    start, elapsed, epoch, is_slow, downtime, ahead = unsealed(row, "a step of the clock")
    return Segment(start, elapsed, epoch, bool(is_slow), downtime, ahead)


def _with_events(first: Row, stamp: Stamp, body: bytes) -> Row:
    lead = stamp.lead_microseconds
    return (*sealed(*first, *stamp[1:-1], len(body), _checksum(body, lead)), body, lead)


def _body(stored: object, checksum: int, stamp: Stamp) -> bytes:
    if not isinstance(stored, bytes) or _checksum(stored, stamp.lead_microseconds) != checksum:
        raise DamageError(f"the batch at event {stamp.sequence:,} does not match its checksum")
    return stored


def _checksum(body: bytes, lead: int) -> int:
    """A lead of 0 adds nothing, as rows of format 1 have none."""
    return zlib.crc32(b"" if lead == 0 else repr(lead).encode(), zlib.crc32(body))
