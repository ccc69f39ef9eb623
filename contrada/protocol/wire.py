"""Frames as bytes: a four-byte length, then the CBOR array `[name, field, ...]`.

A small fragment has a *short form*, as that head would be larger than a compressed event. It is
three bytes and then its data. The bits are a 1, which no length starts with, the priority (2),
`first` (1), the context (11), and the data's length less one (9).
"""

from collections.abc import Callable, Iterable, Iterator
from typing import TypeVar

from contrada.errors import ProtocolError
from contrada.protocol import cbor
from contrada.protocol.frames import Fragment, Frame
from contrada.protocol.layouts import from_array, to_array
from contrada.protocol.limits import MAX_CONTAINERS, MAX_FRAME_SIZE, MAX_REQUEST_SIZE
from contrada.protocol.priorities import HIGH

T = TypeVar("T")
HEAD_SIZE = 4
_SHORT_HEAD_SIZE = 3
_SHORT_SIZES = 1 << 9
_SHORT_CONTEXTS = 1 << 11
_BROKER_SCALE = MAX_FRAME_SIZE // MAX_REQUEST_SIZE
_CHUNK_ITEMS = 1000
_CHUNK_CHARACTERS = 64 * 1024


def encode(frame: Frame) -> bytes:
    if (
        type(frame) is Fragment
        and 0 < len(frame.data) <= _SHORT_SIZES
        and frame.context < _SHORT_CONTEXTS
    ):
        flags = 0b1000 | frame.priority << 1 | frame.first
        head = flags << 20 | frame.context << 9 | len(frame.data) - 1
        return head.to_bytes(_SHORT_HEAD_SIZE) + frame.data
    data = cbor.encode(to_array(frame))
    return len(data).to_bytes(HEAD_SIZE) + data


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


class FrameReader:
    """Turns the bytes of one connection into frames, however they are cut."""

    def __init__(self, max_size: int = MAX_FRAME_SIZE) -> None:
        self.max_size = max_size
        self._buffer = bytearray()

    def feed(self, data: bytes | memoryview) -> Iterator[Frame]:
        """Yield the frames now complete. A bad one raises after the good ones before it."""
        buffer = self._buffer
        buffer += data
        while len(buffer) >= HEAD_SIZE:
            size = int.from_bytes(buffer[:HEAD_SIZE])
            if size > self.max_size:
                if not (fragment := self._take_short(size >> 8)):
                    return
                yield fragment
                continue
            end = HEAD_SIZE + size
            if len(buffer) < end:
                return
            with memoryview(buffer) as view:
                body = view[HEAD_SIZE:end].tobytes()
            del buffer[:end]
            scale = _BROKER_SCALE if self.max_size == MAX_FRAME_SIZE else 1
            if size > MAX_CONTAINERS and (limit := cbor.excess(body, scale=scale)):
                raise ProtocolError(f"a frame is over the limit of {limit}")
            yield from_array(cbor.decode(body))

    def _take_short(self, head: int) -> Fragment | None:
        """What starts with no allowed length must be a short fragment. None until all has come."""
        buffer, priority = self._buffer, head >> 21 & 0b11
        if not head >> 23 or priority > HIGH:
            raise ProtocolError(_too_large(bytes(buffer[:HEAD_SIZE]), self.max_size))
        end = _SHORT_HEAD_SIZE + head % _SHORT_SIZES + 1
        if len(buffer) < end:
            return None
        data = bytes(buffer[_SHORT_HEAD_SIZE:end])
        del buffer[:end]
        return Fragment(data, bool(head >> 20 & 1), priority, (head >> 9) % _SHORT_CONTEXTS)


def _too_large(head: bytes, max_size: int) -> str:
    if head.isascii() and head.decode().isprintable():
        return f"the other end does not speak Contrada: it sent {head.decode()!r}"
    return f"a frame of {int.from_bytes(head):,} bytes is over the limit of {max_size:,}"
