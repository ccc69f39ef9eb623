"""One priority's events on a connection that may be slow: only a window of them is on the wire.

The broker acknowledges an event only once it is whole and logged, which says little of the rate.
So the window has checkpoints of its own: `Echo` frames, which come straight back.
"""

from collections import deque
from collections.abc import Iterable, Iterator

from contrada.protocol.compression import Compressor
from contrada.protocol.fragments import FRAGMENT_OVERHEAD, Splitter
from contrada.protocol.frames import Echo, Frame, Publish
from contrada.protocol.window import Path, Window

# About what a frame takes on the wire besides its events.
_PUBLISH_OVERHEAD = 64


class Pacer:
    def __init__(self, priority: int, path: Path, compressor: Compressor | None) -> None:
        self.window = Window(path)
        self._priority = priority
        self._compressor = compressor
        self._waiting: deque[Frame | Splitter] = deque()
        self._echoes = 0

    @property
    def is_sending(self) -> bool:
        """Whether part of a batch has yet to go."""
        return bool(self._waiting)

    def pace(self, frames: Iterable[Frame], now: float) -> Iterator[Frame]:
        """Put these behind what waits, and yield all that the window allows."""
        waiting, window = self._waiting, self.window
        waiting += frames
        window.restart_if_idle(now)
        while waiting:
            if not isinstance(first := waiting[0], Publish | Splitter):
                waiting.popleft()
                yield first
            elif not window.is_open:
                break
            elif isinstance(first, Splitter):
                yield (fragment := first.take(window))
                window.on_sent(len(fragment.data) + FRAGMENT_OVERHEAD)
                if not first.bytes_left:
                    waiting.popleft()
            elif self._compressor or window.must_split(len(first.batch.body)):
                waiting[0] = Splitter(first, self._priority, self._compressor)
            else:
                waiting.popleft()
                yield first
                window.on_sent(len(first.batch.body) + _PUBLISH_OVERHEAD)
            yield from self._echo_if_due(now)
        # The window may have shrunk below what was sent since the last.
        yield from self._echo_if_due(now)

    def _echo_if_due(self, now: float) -> Iterator[Echo]:
        if self.window.needs_checkpoint:
            self._echoes += 1
            self.window.on_checkpoint(self._echoes, now)
            yield Echo(self._echoes, self._priority)
