"""A publisher's consecutive events under one list of names: a batch in the making."""

import cbor2

from contrada.covering.reserved import FORGET, GROUP, KEY
from contrada.protocol.batch import Batch
from contrada.protocol.cbor import array_head
from contrada.protocol.limits import MAX_BATCH_EVENTS, MAX_CONTAINERS

BATCH_SIZE = 64 * 1024

# The heads of a batch's arrays, and of one payload.
_BATCH_OVERHEAD = 16
_PAYLOAD_OVERHEAD = 5


def event_size(row: bytes, payload: bytes | None) -> int:
    return len(row) + (1 if payload is None else 1 + len(payload) + _PAYLOAD_OVERHEAD)


def overhead(names: bytes) -> int:
    """What a batch takes besides its events."""
    return len(names) + _BATCH_OVERHEAD


def excess(names: bytes, rows: list[bytes]) -> str | None:
    """Why a broker would refuse these as one batch, whatever its `max_event_size`."""
    if len(names) + sum(map(len, rows)) <= MAX_CONTAINERS:
        return None
    return Batch(b"".join([_TRIPLE, names, array_head(len(rows)), *rows])).excess


class PendingBatch:
    """`names` and `rows` are encoded. `size` is the sum of `event_size`."""

    __slots__ = ("first", "names", "payloads", "publisher", "rows", "size")

    def __init__(self, publisher: str, first: int, names: bytes) -> None:
        self.publisher = publisher
        self.first = first
        self.names = names
        self.rows: list[bytes] = []
        self.payloads: list[bytes | None] = []
        self.size = 0

    @property
    def end(self) -> int:
        return self.first + len(self.rows)

    @property
    def is_transaction(self) -> bool:
        """A transaction is never split, and shares its batch with nothing."""
        return self.has_name(GROUP)

    @property
    def has_keys(self) -> bool:
        return self.has_name(KEY) or self.has_name(FORGET)

    def has_name(self, name: str) -> bool:
        return name.encode() in self.names and name in cbor2.loads(self.names)

    def has_room_for(self, publisher: str, first: int, names: bytes, count: int, size: int) -> bool:
        return (
            self.names == names
            and self.publisher == publisher
            and self.first + len(self.rows) == first
            and self.size + size <= BATCH_SIZE
            and len(self.rows) + count <= MAX_BATCH_EVENTS
        )

    def absorb(self, later: "PendingBatch") -> bool:
        """False if the two cannot be one."""
        fits = not self.is_transaction and self.has_room_for(
            later.publisher, later.first, later.names, len(later.rows), later.size
        )
        if fits:
            self.rows += later.rows
            self.payloads += later.payloads
            self.size += later.size
        return fits

    def split(self, count: int) -> "PendingBatch":
        """Take the first events off, as a batch of their own."""
        head = PendingBatch(self.publisher, self.first, self.names)
        head.rows, head.payloads = self.rows[:count], self.payloads[:count]
        head.size = sum(map(event_size, head.rows, head.payloads))
        del self.rows[:count], self.payloads[:count]
        self.first += count
        self.size -= head.size
        return head

    def batch(self) -> Batch:
        rows, payloads = self.rows, self.payloads
        tail = cbor2.dumps(None if payloads.count(None) == len(payloads) else payloads)
        return Batch(b"".join([_TRIPLE, self.names, array_head(len(rows)), *rows, tail]))


_TRIPLE = array_head(3)
