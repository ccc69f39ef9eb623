"""A publisher's consecutive events under one list of names: a batch in the making."""

from contrada.covering.reserved import FORGET, GROUP, KEY, PREFIX
from contrada.protocol import cbor
from contrada.protocol.batch import Batch
from contrada.protocol.cbor import array_head, split_array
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

    __slots__ = ("_narrow", "first", "names", "payloads", "publisher", "rows", "size")

    def __init__(self, publisher: str, first: int, names: bytes) -> None:
        self.publisher = publisher
        self.first = first
        self.names = names
        self.rows: list[bytes] = []
        self.payloads: list[bytes | None] = []
        self.size = 0
        self._narrow = 0
        """So many of the first rows may lack the last names. `size` counts their padding."""

    @property
    def end(self) -> int:
        return self.first + len(self.rows)

    @property
    def is_transaction(self) -> bool:
        """A transaction is never split, and shares its batch with nothing."""
        return self.has_name(GROUP)

    @property
    def has_keys(self) -> bool:
        return _RESERVED in self.names and (self.has_name(KEY) or self.has_name(FORGET))

    def has_name(self, name: str) -> bool:
        return name.encode() in self.names and name in cbor.decode(self.names)

    def has_room_for(self, publisher: str, first: int, names: bytes, count: int, size: int) -> bool:
        return (
            self.names == names
            and self.publisher == publisher
            and self.first + len(self.rows) == first
            and self.size + size <= BATCH_SIZE
            and len(self.rows) + count <= MAX_BATCH_EVENTS
        )

    def widen(self, names: bytes, width: int, new_width: int) -> int:
        """Take up names that follow its own, if that is cheaper than a new batch.

        Returns by how many bytes it has grown.
        """
        heads = len(array_head(new_width)) - len(array_head(width))
        growth = len(self.rows) * (new_width - width + heads)
        if growth > len(names) or self.size + growth + len(names) > BATCH_SIZE:
            return 0
        self.names, self._narrow = names, len(self.rows)
        self.size += growth
        return growth

    def _pad(self) -> None:
        width = split_array(self.names)[0]
        head = array_head(width)
        for at, (count, cells) in enumerate(map(split_array, self.rows[: self._narrow])):
            self.rows[at] = head + cells + _NULL * (width - count)
        self._narrow = 0

    def absorb(self, later: "PendingBatch") -> bool:
        """False if the two cannot be one."""
        fits = not self.is_transaction and self.has_room_for(
            later.publisher, later.first, later.names, len(later.rows), later.size
        )
        if fits:
            if later._narrow:
                self._narrow = len(self.rows) + later._narrow
            self.rows += later.rows
            self.payloads += later.payloads
            self.size += later.size
        return fits

    def split(self, count: int) -> "PendingBatch":
        """Take the first events off, as a batch of their own."""
        if self._narrow:
            self._pad()
        head = PendingBatch(self.publisher, self.first, self.names)
        head.rows, head.payloads = self.rows[:count], self.payloads[:count]
        head.size = sum(map(event_size, head.rows, head.payloads))
        del self.rows[:count], self.payloads[:count]
        self.first += count
        self.size -= head.size
        return head

    def batch(self) -> Batch:
        if self._narrow:
            self._pad()
        rows, payloads = self.rows, self.payloads
        tail = cbor.encode(None if payloads.count(None) == len(payloads) else payloads)
        return Batch(b"".join([_TRIPLE, self.names, array_head(len(rows)), *rows, tail]))


_TRIPLE = array_head(3)
_NULL = cbor.encode(None)
_RESERVED = PREFIX.encode()
