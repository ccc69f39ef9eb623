"""An event, as a subscriber sees it."""

import copy
from collections.abc import Callable, Iterator, Mapping, Sequence
from datetime import UTC, datetime, timedelta
from typing import Any

from contrada.protocol.batch import SCALARS, Batch
from contrada.protocol.frames import Stamp

_UNIX_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


class Event(Mapping[str, Any]):
    """A read-only map of attributes, with a payload and a record of where it came from."""

    __slots__ = ("_acknowledge", "_attributes", "_offset", "_payload", "_stamp")

    def __init__(
        self, attributes: dict[str, Any], payload: bytes | None, stamp: Stamp, offset: int
    ) -> None:
        self._attributes = attributes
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
        attributes = self._attributes
        if SCALARS.issuperset(map(type, attributes.values())):
            return attributes.copy()
        # Lists and maps are shared with the client's other subscriptions.
        return copy.deepcopy(attributes)

    def __getitem__(self, name: str) -> Any:
        return self._attributes[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._attributes)

    def __len__(self) -> int:
        return len(self._attributes)

    def __repr__(self) -> str:
        payload = "" if self._payload is None else f", payload=<{len(self._payload)} bytes>"
        return f"Event({self._attributes!r}{payload})"


def unpack(
    stamp: Stamp, offsets: Sequence[int] | None, batch: Batch, positions: Sequence[int] | None
) -> list[Event]:
    """The events at `positions` of a batch, or all of them."""
    names, rows, payloads = batch.contents
    events = []
    for position in range(len(rows)) if positions is None else positions:
        row = rows[position]
        attributes = dict(zip(names, row, strict=False))
        if None in row:
            attributes = {name: value for name, value in attributes.items() if value is not None}
        payload = payloads[position] if payloads else None
        events.append(Event(attributes, payload, stamp, offsets[position] if offsets else position))
    return events
