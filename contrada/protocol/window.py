"""How many bytes of events a connection may have unanswered, so that control frames stay quick.

What is sent cannot be overtaken. So the window is what the link moves in one and a half round
trips and a moment: enough to keep it full, and little to wait behind. As in TCP, it starts small,
grows only while it is used, and starts over after a pause. It counts bytes as they are on the
wire, after any compression.
"""

import math
from collections import deque
from dataclasses import dataclass
from typing import NamedTuple

from contrada.protocol.limits import WINDOW_SIZE

_QUEUE_SECONDS = 0.2
_CLEAR_STRETCH = 1.1
# For each round trip. A shaper lets a first burst through at once, which says nothing of the rate.
_GROWTH = 3
# A link may have become slow during a pause. On a long path, each round trip of opening the window
# again costs more, so it starts over from its first size for each so many seconds of a round trip.
_PAUSE_SECONDS = 2.0
_SHORT_PATH_SECONDS = 0.01
# How long a path is believed to have become. Less while events come the other way too, or each
# direction would take the other's queue for distance, and the two would grow in turn.
_LONGEST_RISE_SECONDS = 1.0
_LONGEST_RISE_IF_OPPOSED_SECONDS = 0.25


class Sizes(NamedTuple):
    first: int = 16 * 1024
    least: int = 4 * 1024
    most: int = WINDOW_SIZE


DEFAULT_SIZES = Sizes()


@dataclass(slots=True)
class Path:
    """What the windows of one connection share."""

    round_trip_seconds: float = math.inf
    opposed_at: float = -math.inf
    """When the other side last sent a checkpoint of its own."""


class Window:
    def __init__(self, path: Path, sizes: Sizes = DEFAULT_SIZES) -> None:
        self.path = path
        self.sizes = sizes
        self.size = min(sizes.first, sizes.most)
        self._sent = self._acked = self._sent_at_checkpoint = 0
        self._measured_at = math.inf
        self._checkpoints: deque[tuple[int, int, int, float]] = deque()
        """A position, the bytes that were sent and unanswered by then, and the time."""

    @property
    def is_open(self) -> bool:
        return self._sent - self._acked < self.size

    @property
    def needs_checkpoint(self) -> bool:
        return self._sent - self._sent_at_checkpoint >= self.size // 4

    def must_split(self, size: int) -> bool:
        """Whether a frame of this size would keep others waiting too long."""
        # On a short path, even a whole window takes only a moment.
        is_short = self.path.round_trip_seconds < _SHORT_PATH_SECONDS
        return self.size < self.sizes.most and size > (self.size if is_short else self.size // 4)

    def restart_if_idle(self, now: float) -> None:
        """Shrink it if the connection has been idle."""
        if self._checkpoints or now - self._measured_at < _PAUSE_SECONDS:
            return
        self._measured_at = math.inf
        distance = max(1.0, self.path.round_trip_seconds / _SHORT_PATH_SECONDS)
        self.size = int(min(self.size, self.sizes.first * distance))
        # What was sent before the pause has long arrived, and says nothing of the rate.
        self._acked = self._sent_at_checkpoint = self._sent

    def on_sent(self, size: int) -> None:
        self._sent += size

    def on_checkpoint(self, position: int, now: float) -> None:
        """Note when a checkpoint was sent, to time its acknowledgement."""
        self._sent_at_checkpoint = self._sent
        self._checkpoints.append((position, self._sent, self._sent - self._acked, now))

    def on_ack(self, position: int, now: float) -> None:
        """Resize it by how long the acknowledged bytes took."""
        latest = None
        while self._checkpoints and self._checkpoints[0][0] <= position:
            latest = self._checkpoints.popleft()
        if latest is None:
            return
        (_, self._acked, unanswered, sent_at), self._measured_at = latest, now
        path, seconds, rise = self.path, now - sent_at, 0.0
        least = self.sizes.least
        if self.size <= least and unanswered < 2 * least:
            # With so little ahead of it, the path itself may have become longer.
            is_opposed = path.opposed_at >= sent_at
            rise = _LONGEST_RISE_IF_OPPOSED_SECONDS if is_opposed else _LONGEST_RISE_SECONDS
        if seconds:  # A simulation forms its cluster in no time.
            path.round_trip_seconds = min(max(path.round_trip_seconds, rise), seconds)
        # It opens faster while nothing is seen to queue.
        is_clear = seconds <= path.round_trip_seconds * _CLEAR_STRETCH
        allowed = (2 if is_clear else 1.5) * path.round_trip_seconds + _QUEUE_SECONDS
        size = int(unanswered / max(seconds / allowed, 1 / _GROWTH))
        if seconds <= allowed:
            size = max(size, self.size)
        self.size = min(max(size, least), self.sizes.most)
