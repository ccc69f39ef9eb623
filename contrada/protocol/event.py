"""An event, as a subscriber sees it."""

import copy
from collections.abc import Callable, Iterator, Mapping, Sequence
from datetime import UTC, datetime, timedelta
from functools import lru_cache
from itertools import repeat
from typing import Any

from contrada.protocol.batch import SCALARS, Batch
from contrada.protocol.frames import Stamp

_UNIX_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_MAX_CACHED_NAMES = 128


class Event(Mapping[str, Any]):
    """A read-only map of attributes, with a payload and a record of where it came from."""

    __slots__ = ("_acknowledge", "_columns", "_offset", "_payload", "_row", "_stamp")

    def __init__(
        self,
        columns: dict[str, int],
        row: list[Any],
        payload: bytes | None,
        stamp: Stamp,
        offset: int,
    ) -> None:
        # Building a dict for each event would cost more than decoding it.
        self._columns = columns
        self._row = row
        self._payload = payload
        self._stamp = stamp
        self._offset = offset
        self._acknowledge: Callable[[], None] | None = None

    @property
    def payload(self) -> bytes | None:
        return self._payload

    @property
    def id(self) -> str:
        """Opaque text that is the same for every subscriber, and for no other event."""
        return f"{self._stamp.publisher}-{self._stamp.number + self._offset}"

    @property
    def origin(self) -> str:
        """Where it was published, as `cluster/broker`."""
        return self._stamp.origin

    @property
    def published_at(self) -> datetime:
        """When its origin took it in, by that broker's clock."""
        return _UNIX_EPOCH + timedelta(microseconds=self._stamp.microseconds)

    def ack(self) -> None:
        """Say that a durable subscription need not deliver it again. Others ignore this."""
        if self._acknowledge:
            self._acknowledge()

    def to_dict(self) -> dict[str, Any]:
        """A copy of the attributes, for the caller to keep or change."""
        row = self._row
        attributes = {name: row[at] for name, at in self._columns.items() if row[at] is not None}
        if SCALARS.issuperset(map(type, row)):
            return attributes
        # Lists and maps are shared with the client's other subscriptions.
        return copy.deepcopy(attributes)

    def __getitem__(self, name: str) -> Any:
        value = self._row[self._columns[name]]
        if value is None:
            raise KeyError(name)
        return value

    def __iter__(self) -> Iterator[str]:
        row = self._row
        return iter([name for name, at in self._columns.items() if row[at] is not None])

    def __len__(self) -> int:
        return len(self._row) - self._row.count(None)

    def __repr__(self) -> str:
        payload = "" if self._payload is None else f", payload=<{len(self._payload)} bytes>"
        return f"Event({dict(self)!r}{payload})"


def unpack(
    stamp: Stamp, offsets: Sequence[int] | None, batch: Batch, positions: Sequence[int] | None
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
    columns = _cached_columns(names) if len(names) <= _MAX_CACHED_NAMES else _columns(names)
    return list(map(Event, repeat(columns), rows, payloads or repeat(None), repeat(stamp), offsets))


def _columns(names: tuple[str, ...]) -> dict[str, int]:
    return {name: column for column, name in enumerate(names)}


_cached_columns = lru_cache(maxsize=256)(_columns)
