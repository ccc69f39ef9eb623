"""Frames as bytes: a four-byte length, then the CBOR array `[name, field, ...]`.

Each field is checked against its annotation in `frames`, so no handler sees a wrong type.
"""

import math
import types
import zlib
from collections.abc import Callable, Iterable, Iterator
from operator import attrgetter, call
from typing import Any, TypeVar, get_args, get_origin, get_type_hints

import cbor2

from contrada.errors import ProtocolError
from contrada.protocol import cbor
from contrada.protocol.batch import Batch
from contrada.protocol.frames import Compressed, Frame
from contrada.protocol.limits import MAX_FRAME_SIZE
from contrada.protocol.priorities import PRIORITIES, Rank

T = TypeVar("T")
_Reader = Callable[[Any], Any]
_HEAD_SIZE = 4
_CHUNK_ITEMS = 1000
_PIECE_SIZE = 256 * 1024
_CHUNK_CHARACTERS = 64 * 1024


def encode(frame: Frame) -> bytes:
    layout = _LAYOUTS_BY_TYPE[type(frame)]
    data = cbor2.dumps((layout.name, *layout.values_of(frame)))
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
            yield _decode(body)


def _too_large(head: bytes, max_size: int) -> str:
    if head.isascii() and head.decode().isprintable():
        return f"the other end does not speak Contrada: it sent {head.decode()!r}"
    return f"a frame of {int.from_bytes(head):,} bytes is over the limit of {max_size:,}"


def _decode(body: bytes) -> Frame:
    array = cbor.decode(body)
    if type(array) is not list or not array or type(array[0]) is not str:
        raise ProtocolError("a frame must be an array that starts with its name")
    layout = _LAYOUTS_BY_NAME.get(name := array.pop(0))
    if layout is None:
        raise ProtocolError(f"there is no frame called {name[:40]!r}")
    frame: Frame = layout.read(array)
    return frame


class _Layout:
    """Reads a frame, or a named tuple inside one, from an array of its fields."""

    def __init__(self, kind: Any) -> None:
        self._kind = kind
        self.name: str = kind.__name__
        hints = get_type_hints(kind, include_extras=True)
        self._fields = [(name, hint, _reader(hint)) for name, hint in hints.items()]
        paths = [f"{name}.body" if hint is Batch else name for name, hint in hints.items()]
        self.values_of: Callable[[Any], Iterable[Any]] = (
            attrgetter(*paths)
            if len(paths) > 1
            else lambda frame: [getattr(frame, name) for name in paths]
        )

    def read(self, array: Any) -> Any:
        values = []
        # Fields beyond ours come from a later version, and are ignored.
        for (name, hint, read), value in zip(self._fields, _exactly(list, array), strict=False):
            if type(value) is hint and (hint is str or (hint is int and 0 <= value < 2**63)):
                values.append(value)
                continue
            try:
                values.append(read(value))
            except ProtocolError as error:
                raise ProtocolError(f"{self.name}.{name}: {error}") from None
        try:
            return self._kind(*values)
        except TypeError:
            missing = self._fields[len(values)][0]
            raise ProtocolError(f"{self.name}.{missing} is missing") from None


def _exactly(kind: type[T], value: Any) -> T:
    if type(value) is not kind:
        raise ProtocolError(f"expected {kind.__name__}, found {type(value).__name__}")
    return value


def _count(value: Any) -> int:
    if type(value) is int and 0 <= value < 2**63:
        return value
    raise ProtocolError(f"{_exactly(int, value)} is not between 0 and 2**63")


def _rank(value: Any) -> int:
    if type(value) is int and value in PRIORITIES:
        return value
    raise ProtocolError(f"there is no priority {_exactly(int, value)}")


def _finite(value: Any) -> float:
    if not math.isfinite(number := _exactly(float, value)):
        raise ProtocolError(f"{number} is not a finite number")
    return number


def _counts(value: Any) -> list[int]:
    """As reading each with `_count`, without a call per event."""
    counts: list[int] = _exactly(list, value)
    if set(map(type, counts)) == {int} and min(counts) >= 0 and max(counts) < 2**63:
        return counts
    return [_count(item) for item in counts]


def _tuple(readers: list[_Reader], value: Any) -> tuple[Any, ...]:
    if len(_exactly(list, value)) != len(readers):
        raise ProtocolError(f"expected {len(readers)} values, found {len(value)}")
    return tuple(map(call, readers, value))


def _reader(hint: Any) -> _Reader:
    origin = get_origin(hint)
    if hint is int:
        return _count
    if hint == Rank:
        return _rank
    if hint is float:
        return _finite
    if hint == list[int]:
        return _counts
    if hint is Batch:
        return lambda value: Batch(_exactly(bytes, value))
    if origin is None and issubclass(hint, tuple):
        return _Layout(hint).read
    if origin is None or origin is dict:
        return lambda value: _exactly(origin or hint, value)
    inner = [_reader(argument) for argument in get_args(hint)]
    if origin is list:
        return lambda value: list(map(inner[0], _exactly(list, value)))
    if origin is tuple:
        return lambda value: _tuple(inner, value)
    assert get_args(hint)[1:] == (types.NoneType,), hint
    return lambda value: None if value is None else inner[0](value)


_LAYOUTS_BY_TYPE: dict[type, _Layout] = {kind: _Layout(kind) for kind in get_args(Frame)}
_LAYOUTS_BY_NAME = {layout.name: layout for layout in _LAYOUTS_BY_TYPE.values()}
