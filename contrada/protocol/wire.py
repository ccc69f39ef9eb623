"""Frames as bytes: a four-byte length, then the CBOR array `[name, field, ...]`."""

import zlib
from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeVar

import cbor2

from contrada.errors import ProtocolError
from contrada.protocol import cbor
from contrada.protocol.frames import Compressed, Fragment, Frame
from contrada.protocol.layouts import from_array, to_array
from contrada.protocol.limits import MAX_CONTAINERS, MAX_FRAME_SIZE, MAX_REQUEST_SIZE

T = TypeVar("T")
_HEAD_SIZE = 4
_BROKER_SCALE = MAX_FRAME_SIZE // MAX_REQUEST_SIZE
_CHUNK_ITEMS = 1000
_PIECE_SIZE = 256 * 1024
_CHUNK_CHARACTERS = 64 * 1024


def encode(frame: Frame) -> bytes:
    data = cbor2.dumps(to_array(frame))
    return len(data).to_bytes(_HEAD_SIZE) + data


def chunks(items: Iterable[T], size: Callable[[T], int]) -> Iterator[list[T]]:
    """Cut a list of any length into pieces that each make a modest frame."""
    chunk: list[T] = []
    total = 0
    for item in items:
        chunk.append(item)
        total += size(item)
        if len(chunk) == _CHUNK_ITEMS or total >= _CHUNK_CHARACTERS:
            yield chunk
            chunk, total = [], 0
    if chunk:
        yield chunk


class Compressor:
    """Wraps the encoded frames of one connection in `Compressed` frames."""

    def __init__(self) -> None:
        self._stream = zlib.compressobj()

    def wrap(self, data: bytes) -> bytes:
        pieces = (data[start : start + _PIECE_SIZE] for start in range(0, len(data), _PIECE_SIZE))
        return b"".join(
            encode(Compressed(self._stream.compress(piece) + self._stream.flush(zlib.Z_SYNC_FLUSH)))
            for piece in pieces
        )


class FrameReader:
    """Turns the bytes of one connection into frames, however they are cut."""

    def __init__(self, max_size: int = MAX_FRAME_SIZE) -> None:
        self.max_size = max_size
        self._buffer = bytearray()
        self._inflated = bytearray()
        self._inflater: Any = None

    def feed(self, data: bytes | memoryview) -> Iterator[Frame]:
        """Yield the frames now complete. A bad one raises after the good ones before it."""
        for frame in self._split(self._buffer, data):
            # Only brokers may compress, and only they may send the largest frames.
            if type(frame) is Compressed and self.max_size == MAX_FRAME_SIZE:
                yield from self._split(self._inflated, self._inflate(frame.data))
            else:
                yield frame

    def _inflate(self, data: bytes) -> bytes:
        self._inflater = self._inflater or zlib.decompressobj()
        try:
            piece: bytes = self._inflater.decompress(data, _PIECE_SIZE + 1)
        except zlib.error as error:
            raise ProtocolError(f"bad compressed data: {error}") from None
        if len(piece) > _PIECE_SIZE or self._inflater.eof:
            raise ProtocolError(f"a compressed piece must hold at most {_PIECE_SIZE:,} bytes")
        return piece

    def _split(self, buffer: bytearray, data: bytes | memoryview) -> Iterator[Frame]:
        buffer += data
        while len(buffer) >= _HEAD_SIZE:
            size = int.from_bytes(buffer[:_HEAD_SIZE])
            if size > self.max_size:
                raise ProtocolError(_too_large(bytes(buffer[:_HEAD_SIZE]), self.max_size))
            end = _HEAD_SIZE + size
            if len(buffer) < end:
                return
            with memoryview(buffer) as view:
                body = view[_HEAD_SIZE:end].tobytes()
            del buffer[:end]
            scale = _BROKER_SCALE if self.max_size == MAX_FRAME_SIZE else 1
            if size > MAX_CONTAINERS and (limit := cbor.excess(body, scale=scale)):
                raise ProtocolError(f"a frame is over the limit of {limit}")
            yield from_array(cbor.decode(body))


class Fragments:
    """Puts together the frames that one connection brings in parts."""

    def __init__(self) -> None:
        self._readers: dict[int, FrameReader] = {}

    def join(self, fragment: Fragment) -> Frame | None:
        """The frame that this completes, if any."""
        if fragment.first:
            self._readers[fragment.priority] = FrameReader()
        if (reader := self._readers.get(fragment.priority)) is None:
            raise ProtocolError("a fragment came without its first")
        if frame := next(reader.feed(fragment.data), None):
            del self._readers[fragment.priority]
        if isinstance(frame, Fragment):
            raise ProtocolError("a fragment may not hold another")
        return frame


def _too_large(head: bytes, max_size: int) -> str:
    if head.isascii() and head.decode().isprintable():
        return f"the other end does not speak Contrada: it sent {head.decode()!r}"
    return f"a frame of {int.from_bytes(head):,} bytes is over the limit of {max_size:,}"
