"""Sending a frame in fragments, so that others can overtake it, or to compress it.

Each is cut and compressed only as it is sent. So it fits the window of that moment, a large event
holds up no event loop, and a frame can be given up halfway.
"""

from collections import deque

from contrada.errors import ProtocolError
from contrada.protocol import wire
from contrada.protocol.compression import MAX_PIECE_SIZE, Compressor, Decompressor, Span, spans
from contrada.protocol.frames import Fragment, Frame
from contrada.protocol.limits import MAX_FRAME_SIZE
from contrada.protocol.stamps import LastStamps
from contrada.protocol.window import Window

FRAGMENT_OVERHEAD = 20
"""About the most that a fragment takes on the wire besides its data."""


class Splitter:
    """One frame on its way out."""

    def __init__(self, frame: Frame, priority: int, compressor: Compressor | None) -> None:
        self._frame = frame
        self._data = wire.encode(
            compressor.stamps.shorten(frame, priority) if compressor else frame
        )
        self.bytes_left = size = len(self._data)
        self._spans = deque(spans(frame, self._data) if compressor else [Span(size, None)])
        self._priority = priority
        self._compressor = compressor

    def take(self, window: Window) -> Fragment:
        """The next fragment. Call it only while there are `bytes_left`."""
        start, (end, publisher) = len(self._data) - self.bytes_left, self._spans[0]
        # Very small pieces compress badly.
        step = max(window.size // 4, window.sizes.least if publisher is not None else 1)
        data = self._data[start : min(end, start + min(step, MAX_PIECE_SIZE))]
        self.bytes_left -= len(data)
        if start + len(data) == end:
            self._spans.popleft()
        if self._compressor and not self.bytes_left:
            self._compressor.stamps.note(self._frame, self._priority)
        context = 0
        if self._compressor and publisher is not None:
            # Where the window has opened wide, time is scarcer than bytes.
            quickly = window.size == window.sizes.most
            context, data = self._compressor.compress(publisher, data, quickly)
        return Fragment(data, start == 0, self._priority, context)


class Joiner:
    """Puts together the frames that one connection brings in fragments."""

    def __init__(self, contexts: int, max_size: int = MAX_FRAME_SIZE) -> None:
        self.began_at: dict[int, float] = {}
        """When each priority's latest frame began to arrive. Its sender aged it only until then."""
        self._readers: dict[int, wire.FrameReader] = {}
        self._decompressor = Decompressor(contexts)
        self._stamps = LastStamps()
        self._max_size = max_size

    def join(self, fragment: Fragment, now: float) -> Frame | None:
        """The frame that this completes, if any."""
        if fragment.first:
            self._readers[fragment.priority] = wire.FrameReader(self._max_size)
            self.began_at[fragment.priority] = now
        if (reader := self._readers.get(fragment.priority)) is None:
            raise ProtocolError("a fragment came without its first")
        data = fragment.data
        if fragment.context:
            data = self._decompressor.decompress(fragment.context, data)
        if frame := next(reader.feed(data), None):
            del self._readers[fragment.priority]
            frame = self._stamps.restore(frame, fragment.priority)
            self._stamps.note(frame, fragment.priority)
        if isinstance(frame, Fragment):
            raise ProtocolError("a fragment may not hold another")
        return frame
