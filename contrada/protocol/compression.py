"""Compression that leaks nothing from one publisher to another.

Whoever can add text to a compressed stream, and see its size, can guess the rest of the stream a
byte at a time (the CRIME attack). So:

- Only events are compressed. Tokens, filters, reports and publishers' ids never are.
- Each publisher's events have a *context* of their own, and refer back only to that.
- A batch that names a mailbox is not compressed, and nor is one imported from a peer. There, one
  publisher carries the words of many users: a responder, a queue's dispatcher, or an importer.
- Nor are removals, which have no publisher. One batch of them has the old values of many users.
- Nor are totals, which mix the values of all publishers.
- The name that lists what trimmed rows have kept is its own context, unless it only repeats the
  publisher's names. Otherwise it holds words that subscribers chose.

Each piece is a whole DEFLATE stream (RFC 1951), whose preset dictionary is the last bytes of its
context. A context thus costs only those bytes, where an open zlib stream would take 256 KiB.
"""

import zlib
from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

import cbor2

from contrada.covering.language.selection import PAYLOAD
from contrada.covering.reserved import FROM, REPLY_TO, TO, TRIMMED
from contrada.errors import ProtocolError
from contrada.protocol.batch import Batch
from contrada.protocol.cbor import array_head
from contrada.protocol.frames import ROWS, Deliver, Events, Frame, Page, Publish, Stamp
from contrada.protocol.layouts import to_array
from contrada.protocol.stamps import LastStamps
from contrada.protocol.wire import HEAD_SIZE

CONTEXTS_OF_LINK = 1024
CONTEXTS_OF_CLIENT = 16
HISTORY_SIZE = 32 * 1024
MAX_PIECE_SIZE = 256 * 1024
MAX_RATIO = 64
"""So a bound on what is read from a socket also bounds what that inflates to."""

_RAW = -zlib.MAX_WBITS
_SAMPLE_SIZE = 1024
_TRIMMED = TRIMMED.encode()


class Span(NamedTuple):
    """A stretch of an encoded frame, from the end of the span before."""

    end: int
    publisher: str | None
    """In whose context it may be compressed. None if it must not be."""


def spans(frame: Frame, data: bytes) -> Iterator[Span]:
    """Divide a frame, which is sent as `data`."""
    size = len(data)
    if isinstance(frame, Events | Deliver) and _has_one_author(frame.stamp, frame.batch):
        if _TRIMMED in frame.batch.body:
            yield from _around_kept(frame.batch, data, 0, frame.stamp.publisher)
        yield Span(size, frame.stamp.publisher)
        return
    if isinstance(frame, Publish) and not _mixes_users(frame.batch):
        yield Span(_offset_of(frame, "batch"), None)
        yield Span(size, frame.publisher)
        return
    if isinstance(frame, Page):
        span = Span(_offset_of(frame, "parts") + len(array_head(len(frame.parts))), None)
        for part in frame.parts:
            has_one = _has_one_author(part.stamp, Batch(part.body))
            publisher = part.stamp.publisher if has_one else None
            if publisher != span.publisher:
                yield span
            encoded = cbor2.dumps(part)
            if publisher is not None and _TRIMMED in part.body:
                yield from _around_kept(Batch(part.body), encoded, span.end, publisher)
            span = Span(span.end + len(encoded), publisher)
        if span.publisher is not None:
            yield span
    yield Span(size, None)


def _around_kept(batch: Batch, encoded: bytes, start: int, publisher: str) -> Iterator[Span]:
    paths = {path for each in set(batch.kept or ()) for path in each or ()}
    if not all(_is_own(batch, *path) for path in paths):
        name = batch.contents.names[-1]
        start += encoded.index(name.encode())
        yield Span(start, publisher)
        yield Span(start + len(name.encode()), name)


def _is_own(batch: Batch, name: str, *within: str) -> bool:
    """Whether the publisher wrote every name of this path."""
    if not within:
        return name == PAYLOAD or name in batch.contents.names
    values = batch.column(name)
    for key in within:
        values = [each[key] for each in values if type(each) is dict and key in each]
    return bool(values)


def _offset_of(frame: Publish | Page, field: str) -> int:
    return HEAD_SIZE + len(cbor2.dumps(to_array(frame)[: 1 + frame.__match_args__.index(field)]))


def _has_one_author(stamp: Stamp, batch: Batch) -> bool:
    return bool(stamp.publisher) and stamp.stream != ROWS and not _mixes_users(batch)


def _mixes_users(batch: Batch) -> bool:
    # Searching first spares most batches their decoding.
    return any(
        name.encode() in batch.body and any(batch.column(name)) for name in (TO, REPLY_TO, FROM)
    )


class Compressor:
    """The sending side of one connection. Its pieces must arrive in the order that it made them."""

    def __init__(self, contexts: int) -> None:
        self.stamps = LastStamps()
        self._most = contexts
        self._contexts: dict[str, tuple[int, bytes]] = {}
        """Each publisher's number and history. The least recently used is first."""

    def compress(self, publisher: str, data: bytes, quickly: bool) -> tuple[int, bytes]:
        """Returns the number of the context and the piece, or 0 and `data` as it was."""
        if len(data) > 8 * _SAMPLE_SIZE and _looks_random(data):
            return 0, data
        contexts = self._contexts
        if publisher in contexts:
            number, history = contexts.pop(publisher)
        elif len(contexts) < self._most:
            number, history = len(contexts) + 1, b""
        else:
            # The receiver keeps the old history, which does no harm as nothing refers to it.
            number, history = contexts.pop(next(iter(contexts)))[0], b""
        contexts[publisher] = number, (history + data)[-HISTORY_SIZE:]
        return number, _deflate(history, data, 1 if quickly else 6)


def _looks_random(data: bytes) -> bool:
    """Images and the like are slow to compress, and for nothing."""
    middle = len(data) // 2
    return len(zlib.compress(data[middle : middle + _SAMPLE_SIZE], 1)) >= _SAMPLE_SIZE


@lru_cache(maxsize=8)  # Subscribers to the same events mostly have the same history.
def _deflate(history: bytes, data: bytes, level: int) -> bytes:
    stream = zlib.compressobj(level, wbits=_RAW, zdict=history)
    return (stream.compress(data) + stream.flush()).ljust(-(-len(data) // MAX_RATIO), b"\0")


class Decompressor:
    """The receiving side of one connection."""

    def __init__(self, contexts: int) -> None:
        self._most = contexts
        self._histories: dict[int, bytes] = {}

    def decompress(self, context: int, piece: bytes) -> bytes:
        """Raises ProtocolError if the piece is damaged, or past a limit."""
        if context > self._most:
            raise ProtocolError(
                f"compression context {context:,} is over the limit of {self._most:,}"
            )
        history = self._histories.get(context, b"")
        limit = min(MAX_PIECE_SIZE, MAX_RATIO * len(piece))
        stream = zlib.decompressobj(_RAW, zdict=history)
        try:
            data = stream.decompress(piece, limit + 1)
        except zlib.error as error:
            raise ProtocolError(f"bad compressed data: {error}") from None
        if len(data) > limit:
            raise ProtocolError(
                f"a compressed fragment of {len(piece):,} bytes must hold at most {limit:,}"
            )
        if not stream.eof:
            raise ProtocolError("bad compressed data: it is cut short")
        self._histories[context] = (history + data)[-HISTORY_SIZE:]
        return data
