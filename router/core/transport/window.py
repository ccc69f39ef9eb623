"""How many bytes of events a link may have unanswered, so that control frames stay quick.

What is sent cannot be overtaken. So the window is what the link moves in two round trips and a
moment: enough to keep it full, and little to wait behind. As in TCP, it starts small, grows
only while it is used, and starts over after a pause.
"""

import math
from collections import deque
from dataclasses import dataclass

from contrada.router.core.tuning import Tuning

_QUEUE_SECONDS = 0.2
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


@dataclass(slots=True)
class Path:
    """What the windows of one link share."""

    round_trip_seconds: float = math.inf
    opposed_at: float = -math.inf
    """When the other side last sent a checkpoint of its own."""


class Window:
    def __init__(self, path: Path, tuning: Tuning) -> None:
        self.path = path
        self.size = min(tuning.first_window_size, tuning.window_size)
        self._tuning = tuning
        self._measured_at = math.inf
        self._checkpoints: deque[tuple[int, int, float]] = deque()
        """A position, the bytes that were unanswered when it was sent, and the time."""

    def starts_over(self, now: float) -> bool:
        """Shrink it if the link has been idle, and say whether it has."""
        if self._checkpoints or now - self._measured_at < _PAUSE_SECONDS:
            return False
        self._measured_at = math.inf
        distance = max(1.0, self.path.round_trip_seconds / _SHORT_PATH_SECONDS)
        self.size = int(min(self.size, self._tuning.first_window_size * distance))
        return True

    def on_checkpoint(self, position: int, unanswered: int, now: float) -> None:
        """Note when a checkpoint was sent, to time its acknowledgement."""
        self._checkpoints.append((position, unanswered, now))

    def on_ack(self, position: int, now: float) -> None:
        """Resize it by how long the acknowledged bytes took."""
        latest = None
        while self._checkpoints and self._checkpoints[0][0] <= position:
            latest = self._checkpoints.popleft()
        if latest is None:
            return
        (_, unanswered, sent_at), self._measured_at = latest, now
        path, seconds, rise = self.path, now - sent_at, 0.0
        least = self._tuning.least_window_size
        if self.size <= least and unanswered < 2 * least:
            # With so little ahead of it, the path itself may have become longer.
            is_opposed = path.opposed_at >= sent_at
            rise = _LONGEST_RISE_IF_OPPOSED_SECONDS if is_opposed else _LONGEST_RISE_SECONDS
        if seconds:  # A simulation forms its cluster in no time.
            path.round_trip_seconds = min(max(path.round_trip_seconds, rise), seconds)
        allowed = 2 * path.round_trip_seconds + _QUEUE_SECONDS
        size = int(unanswered / max(seconds / allowed, 1 / _GROWTH))
        if seconds <= allowed:
            size = max(size, self.size)
        self.size = min(max(size, least), self._tuning.window_size)
