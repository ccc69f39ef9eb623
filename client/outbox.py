"""Events on their way out: checked and encoded one at a time, and sent in batches.

Each event is encoded as it is published. That copies it, finds what is wrong with it while its
caller can still be told, and gives its size.
"""

import re
from collections import deque
from collections.abc import Mapping
from typing import Any

import cbor2

from contrada.errors import EventError
from contrada.protocol import values
from contrada.protocol.batch import SCALARS, Batch
from contrada.protocol.cbor import array_head
from contrada.protocol.frames import Checkpoint, Frame, Publish, Taken
from contrada.protocol.limits import MAX_BATCH_EVENTS, MIB, WINDOW_SIZE
from contrada.protocol.offers import Offers

MAX_BUFFERED = 4 * MIB
"""`publish` waits while this many bytes are unacknowledged."""

_BATCH_SIZE = 64 * 1024
# An absent attribute costs a byte. So events may share a list with this many names that they lack.
_SPARE_NAMES = 64
# The heads of a batch's arrays, and of one payload.
_BATCH_OVERHEAD = 16
_PAYLOAD_OVERHEAD = 5
# How a huge integer and a NaN are encoded. Other values may hold these bytes by chance.
_SUSPECT = re.compile(rb"[\xc2\xc3][\x49-\x5b]|\xf9\x7e\x00").search


class Outbox:
    def __init__(self, publisher: str) -> None:
        self.max_event_size = 0
        self.published = 0
        self.acknowledged = 0
        self.buffered_bytes = 0
        self._publisher = publisher
        # The open batch
        self._names: tuple[str, ...] = ()
        self._name_set: frozenset[str] = frozenset()
        self._encoded_names = cbor2.dumps(())
        self._rows: list[bytes] = []
        self._payloads: dict[int, bytes] = {}
        self._size = 0
        # Each of these holds how many events were published up to its end, and its size.
        self._sealed: deque[tuple[Frame, int, int]] = deque()
        self._in_flight: deque[tuple[int, int]] = deque()
        self._in_flight_bytes = 0

    def add(self, event: Mapping[str, Any], payload: bytes | None, offers: Offers | None) -> None:
        """Take the event, or raise EventError and take nothing. `offers` must admit it."""
        row = self._row(event)
        encoded = _encode_plain(row)
        if encoded is None:
            row = list(map(values.plain, row, self._names))
            encoded = cbor2.dumps(row)
        if offers and not offers.admit(self._names, (row,)):
            raise EventError(_unadvertised(offers))
        size = len(encoded) + 1
        if payload is not None:
            payload = _payload(payload)
            size += len(payload) + _PAYLOAD_OVERHEAD
        room = self.max_event_size - len(self._encoded_names) - _BATCH_OVERHEAD
        if size > room:
            if len(event) < len(self._names):
                # Other events' names may be all that takes it over the limit.
                self._use_names(tuple(event))
                return self.add(event, payload, offers)
            raise EventError(
                f"an event of {self.max_event_size - room + size:,} bytes is over the broker's "
                f"limit of {self.max_event_size:,} (limits.max_event_size)"
            )
        if self._size + size > min(room, _BATCH_SIZE) or len(self._rows) == MAX_BATCH_EVENTS:
            self._seal()
        if payload is not None:
            self._payloads[len(self._rows)] = payload
        self._rows.append(encoded)
        self._size += size
        self.buffered_bytes += size
        self.published += 1
        return None

    def take_frames(self) -> list[Frame]:
        """All that is ready and that the window allows."""
        if self._in_flight_bytes >= WINDOW_SIZE:
            return []
        self._seal()
        frames: list[Frame] = []
        while self._sealed and self._in_flight_bytes < WINDOW_SIZE:
            frame, position, size = self._sealed.popleft()
            frames += [frame, Checkpoint(position)]
            self._in_flight.append((position, size))
            self._in_flight_bytes += size
        return frames

    def on_taken(self, taken: Taken) -> None:
        while self._in_flight and self._in_flight[0][0] <= taken.position:
            self.acknowledged, size = self._in_flight.popleft()
            self._in_flight_bytes -= size
            self.buffered_bytes -= size

    def _row(self, event: Mapping[str, Any]) -> list[Any]:
        """The event's values under the open batch's names, which change if they must."""
        if type(event) is not dict and not isinstance(event, Mapping):
            raise EventError(f"an event is a mapping of names, not a {type(event).__name__}")
        names = tuple(event)
        if names == self._names:
            return list(event.values())
        new = [name for name in names if name not in self._name_set]
        if len(self._names) + len(new) > len(names) + _SPARE_NAMES:
            self._use_names(names)
        elif new:
            self._use_names((*self._names, *new))
        return list(map(event.get, self._names))

    def _use_names(self, names: tuple[str, ...]) -> None:
        for name in names:
            if name not in self._name_set:
                values.check_name(name)
        self._seal()
        self._names = names
        self._name_set = frozenset(names)
        self._encoded_names = cbor2.dumps([values.plain(name, name) for name in names])

    def _seal(self) -> None:
        if not self._rows:
            return
        length = len(self._rows)
        payloads = list(map(self._payloads.get, range(length))) if self._payloads else None
        parts = [array_head(3), self._encoded_names, array_head(length), *self._rows]
        body = b"".join([*parts, cbor2.dumps(payloads)])
        frame = Publish(self._publisher, self.published - length, Batch(body))
        self._sealed.append((frame, self.published, len(body)))
        self.buffered_bytes += len(body) - self._size
        self._rows, self._payloads, self._size = [], {}, 0


def _encode_plain(row: list[Any]) -> bytes | None:
    """The row encoded, or None unless it is plain at a glance."""
    if not SCALARS.issuperset(map(type, row)):
        return None
    try:
        encoded = cbor2.dumps(row)
    except UnicodeEncodeError:
        return None
    return None if _SUSPECT(encoded) else encoded


def _payload(payload: object) -> bytes:
    if not isinstance(payload, bytes | bytearray | memoryview):
        raise EventError(f"a payload is bytes, not a {type(payload).__name__}: encode it first")
    return bytes(payload)


def _unadvertised(offers: Offers) -> str:
    first, *others = offers.by_number.values()
    what = str(first.filter)[:200]
    if first.attributes is not None:
        what += f", with no attributes but {', '.join(sorted(first.attributes))[:200]}"
    if others:
        what += f"; and {len(others)} more"
    return f"the event is outside what this client advertised ({what}): advertise it first"
