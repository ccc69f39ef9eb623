"""An event, as a subscriber sees it."""

import copy
import math
from collections.abc import Awaitable, Callable, Generator, Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from functools import lru_cache
from hashlib import blake2b
from itertools import repeat
from typing import Any

from contrada.covering.reserved import (
    EXPIRES,
    FROM,
    GIVEN_ID,
    GROUP,
    ID,
    KEY,
    REMOVED,
    REPLY_TO,
    REQUEST,
    TO,
    TRACE,
    TYPE,
)
from contrada.errors import InputError, ProtocolError
from contrada.native import twinned
from contrada.protocol.batch import SCALARS, Batch
from contrada.protocol.frames import Stamp
from contrada.protocol.priorities import NAMES, Priority, origin_of, priority_of
from contrada.protocol.traces import unpacked
from contrada.protocol.values import RESERVED_PREFIX, Publishable
from contrada.protocol.versions import Version

_UNIX_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_MAX_CACHED_NAMES = 128
_PRESENT_SCALARS = SCALARS - {type(None)}


Replier = Callable[[Publishable, bytes | None, int, dict[str, object]], None]
"""Publishes attributes and a payload, at a priority and with reserved attributes."""
Acknowledger = Callable[[int, bool], None]
"""Takes an event's offset, and whether the application asks, and so holds none of our locks."""


class _Queued:
    """For what is done already. Unlike a coroutine, it does not mind going unawaited."""

    def __await__(self) -> Generator[None, None, None]:
        yield from ()


QUEUED = _Queued()


@dataclass(eq=False, slots=True)
class Source:
    """What the events of one delivery share."""

    stamp: Stamp
    reserved: dict[str, int]
    """The column of each reserved attribute."""
    retained: bool
    reply: Replier | None
    acknowledge: Acknowledger | None
    clock_offset: float = -math.inf
    """The publisher's clock less our steady one, in microseconds, if the events may expire."""


class Event(Mapping[str, Any]):
    """A read-only map of attributes, with a payload and a record of where it came from.

    Only a client makes one: the constructor is private. Its lists and maps are shared with the
    client's other subscriptions, so change only those of `to_dict`.
    """

    __slots__ = ("_columns", "_offset", "_payload", "_row", "_source")

    def __init__(
        self,
        columns: dict[str, int],
        row: list[Any],
        payload: bytes | None,
        source: Source,
        offset: int,
        /,
    ) -> None:
        # Building a dict for each event would cost more than decoding it.
        self._columns = columns
        self._row = row
        self._payload = payload
        self._source = source
        self._offset = offset

    @property
    def payload(self) -> bytes | None:
        """The opaque bytes that were published with it, if any."""
        return self._payload

    @property
    def id(self) -> str:
        """What `publish` returned: the id that it was given, or else text that no other has."""
        if self._source.reserved and type(given := self._reserved(GIVEN_ID)) is str:
            return given if self._source.stamp.publisher else self._unique_id
        return self._unique_id

    @property
    def trace(self) -> dict[str, str]:
        """Its W3C `traceparent` and `tracestate`, if it was published with them."""
        return unpacked(self._reserved(TRACE))

    @property
    def event_type(self) -> str | None:
        """The names of its class and those above it, as `Quote/Trade`. None for a plain event."""
        return names.removesuffix("/") if type(names := self._reserved(TYPE)) is str else None

    @property
    def _unique_id(self) -> str:
        if self._source.reserved and type(imported := self._reserved(ID)) is str:
            return imported
        stamp = self._source.stamp
        if not stamp.publisher:
            return "{2}-{3}-removed".format(*self._version)
        return f"{stamp.publisher}-{stamp.number + self._offset}"

    @property
    def _trusted_id(self) -> str:
        if not (self._source.reserved and type(origin := self._reserved(FROM)) is str):
            return self._unique_id
        return scoped_id(origin, self._unique_id).hex()

    @property
    def origin(self) -> str:
        """Where it was published, as `cluster/broker`."""
        if self._source.reserved and type(imported := self._reserved(FROM)) is str:
            return imported
        return origin_of(self._source.stamp.stream)

    @property
    def published_at(self) -> datetime:
        """When its origin took it in, by that broker's clock."""
        return _UNIX_EPOCH + timedelta(microseconds=self._source.stamp.microseconds)

    @property
    def priority(self) -> Priority:
        """The one at which it was published."""
        return NAMES[priority_of(self._source.stamp.stream)]

    @property
    def retain_key(self) -> str | None:
        """The key whose value it is, if it was published with one."""
        return key if type(key := self._reserved(KEY)) is str else None

    @property
    def retained(self) -> bool:
        """Whether it is part of the state at the subscription's start, and not a change."""
        return self._source.retained

    @property
    def removed(self) -> bool:
        """Whether it only says that `retain_key` no longer has a value that matches."""
        return not self._source.stamp.publisher

    @property
    def _version(self) -> Version:
        """For a removal, that of the value that is gone."""
        stamp = self._source.stamp
        if stamp.publisher:
            return stamp.version(self._offset)
        match self._reserved(REMOVED):
            case [int(time), str(stream), str(publisher), int(number)]:
                cluster = stamp.stream.partition("/")[0]
                return Version(time, f"{cluster}/{stream}", publisher, number)
        raise ProtocolError("a removal must have the version of the value that is gone")

    def _as_removed(self) -> "Event":
        """The removal of this value."""
        time, stream, publisher, number = self._version
        row = [self.retain_key, [time, stream.partition("/")[2], publisher, number]]
        stamp = self._source.stamp._replace(publisher="")
        return Event({}, row, None, Source(stamp, {KEY: 0, REMOVED: 1}, False, None, None), 0)

    @property
    def transaction(self) -> str | None:
        """Opaque text that the events of one transaction share."""
        stamp, group = self._source.stamp, self._reserved(GROUP)
        if type(group) is str:
            return group
        return f"{stamp.publisher}-{stamp.number}" if group else None

    def _reserved(self, name: str) -> Any:
        column = self._source.reserved.get(name)
        return None if column is None else self._row[column]

    def _with_reserved(self) -> dict[str, Any]:
        """What a permission sees of it."""
        columns = self._columns | self._source.reserved
        return {name: self._row[at] for name, at in columns.items() if self._row[at] is not None}

    def ack(self) -> Awaitable[None]:
        """Say that a durable subscription need not deliver it again. Others ignore this."""
        if acknowledge := self._source.acknowledge:
            acknowledge(self._offset, True)
        return QUEUED

    def _skip(self) -> None:
        """The application will never see it, so a durable cursor must not wait for it."""
        if acknowledge := self._source.acknowledge:
            acknowledge(self._offset, False)

    @property
    def _expires_at(self) -> float:
        """By our steady clock."""
        deadline = self._reserved(EXPIRES)
        return (deadline - self._source.clock_offset) / 1e6 if type(deadline) is int else math.inf

    @property
    def is_request(self) -> bool:
        """Whether its publisher waits for a `reply`."""
        is_marked = type(self._reserved(REPLY_TO)) is str and type(self._reserved(REQUEST)) is int
        return is_marked and self._source.reply is not None

    def reply(self, attributes: Publishable, payload: bytes | None = None) -> Awaitable[None]:
        """Answer a request. The reply is queued at once, whether or not this is awaited."""
        if not (self.is_request and (send := self._source.reply)):
            raise InputError(
                "this event came from publish(), not request(), so nobody waits for a reply: "
                "check event.is_request first"
            )
        reserved = {TO: self._reserved(REPLY_TO), REQUEST: self._reserved(REQUEST)}
        if trace := self._reserved(TRACE):
            reserved[TRACE] = trace
        send(attributes, payload, priority_of(self._source.stamp.stream), reserved)
        return QUEUED

    def to_dict(self) -> dict[str, Any]:
        """A copy of the attributes, for the caller to keep or change."""
        return row_to_dict(self._columns, self._row)

    def __getitem__(self, name: str) -> Any:
        value = self._row[self._columns[name]]
        if value is None:
            raise KeyError(name)
        return value

    def __iter__(self) -> Iterator[str]:
        row = self._row
        return iter([name for name, at in self._columns.items() if row[at] is not None])

    def __len__(self) -> int:
        return sum(self._row[at] is not None for at in self._columns.values())

    def __repr__(self) -> str:
        if self.removed:
            return f"Event(removed=True, retain_key={self.retain_key!r})"
        payload = "" if self._payload is None else f", payload=<{len(self._payload)} bytes>"
        return f"Event({dict(self)!r}{payload})"


@twinned
def row_to_dict(columns: dict[str, int], row: list[Any]) -> dict[str, Any]:
    """`columns` are in their order in the row."""
    if len(columns) == len(row) and _PRESENT_SCALARS.issuperset(map(type, row)):
        return dict(zip(columns, row))  # noqa: B905 - the keyword costs a fifth more.
    attributes = {name: row[at] for name, at in columns.items() if row[at] is not None}
    # Lists and maps are shared with the client's other subscriptions.
    return attributes if SCALARS.issuperset(map(type, row)) else copy.deepcopy(attributes)


def unpack(
    stamp: Stamp,
    offsets: Sequence[int] | None,
    batch: Batch,
    positions: Sequence[int] | None,
    retained: bool = False,
    reply: Replier | None = None,
    acknowledge: Acknowledger | None = None,
) -> list[Event]:
    """The events at `positions` of a batch, or all of them. IndexError if one is not there."""
    names, rows, payloads = batch.contents
    if offsets is None:
        offsets = range(len(rows))
    elif len(offsets) < len(rows):
        raise IndexError
    if positions is not None:
        rows = [rows[position] for position in positions]
        offsets = [offsets[position] for position in positions]
        payloads = payloads and [payloads[position] for position in positions]
    columns, reserved = (_cached_columns if len(names) <= _MAX_CACHED_NAMES else _columns)(names)
    sources = repeat(Source(stamp, reserved, retained, reply, acknowledge))
    return list(map(Event, repeat(columns), rows, payloads or repeat(None), sources, offsets))


def _columns(names: tuple[str, ...]) -> tuple[dict[str, int], dict[str, int]]:
    """Where the user's attributes are, and where ours."""
    columns = {name: column for column, name in enumerate(names)}
    return columns, {n: columns.pop(n) for n in names if n.startswith(RESERVED_PREFIX)}


_cached_columns = lru_cache(maxsize=256)(_columns)


def scoped_id(origin: str, id: str) -> bytes:
    """A peer chooses its ids. In this form they are short, and never another cluster's."""
    return blake2b(f"{origin.partition('/')[0]}/{id}".encode(), digest_size=16).digest()
