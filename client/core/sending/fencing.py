"""Keeping one publisher's retained values in their order, through a failover.

A broker that the publisher has left may still log what it was sent, and at any time. So each batch
carries a *fence*: a time on the brokers' hybrid clock from which it must be refused. The next
broker is told the highest fence, and sets its clock past it. So all that it logs is newer.
"""

from contrada.protocol.bounds import MAX_COUNT
from contrada.protocol.expiry import later
from contrada.protocol.frames import Ack
from contrada.protocol.instant import microseconds

MARGIN_SECONDS = 60.0
# Where the clock keeps jumping, events must still get through.
_MAX_REFUSALS = 3


class Fencing:
    def __init__(self, floor: int) -> None:
        self._floor = floor
        self._unacknowledged: dict[int, tuple[int, int]] = {}
        """By priority: where its last fenced batch ends, and the highest fence."""
        self._clock_less_steady = 0
        self._margin_seconds = MARGIN_SECONDS
        self._refusals = 0
        self._waiting_since: float | None = None

    @property
    def floor(self) -> int:
        """No value that has been sent so far can get a later version than this."""
        fences = (fence for _, fence in self._unacknowledged.values())
        return min(max([self._floor, *fences]), MAX_COUNT)

    def fence(self, priority: int, end: int, steady: float) -> int:
        """For a batch that is sent now. 0 is no fence."""
        if self._refusals >= _MAX_REFUSALS:
            return 0
        fence = later(self._clock_less_steady, steady + self._margin_seconds)
        last_end, highest = self._unacknowledged.get(priority, (0, 0))
        self._unacknowledged[priority] = max(end, last_end), max(fence, highest)
        if self._waiting_since is None:
            self._waiting_since = steady
        return fence

    def on_welcome(self, clock: int, steady: float) -> None:
        self._floor, self._unacknowledged, self._waiting_since = self.floor, {}, None
        self._clock_less_steady = clock - microseconds(steady)
        self._margin_seconds, self._refusals = MARGIN_SECONDS, 0

    def on_ack(self, ack: Ack, steady: float) -> None:
        if not ack.clock:
            return
        self._floor, self._refusals = max(self._floor, ack.clock), 0
        self._clock_less_steady = ack.clock - microseconds(steady)
        if ack.position >= self._unacknowledged.get(ack.priority, (0, 0))[0]:
            self._unacknowledged.pop(ack.priority, None)
        if not self._unacknowledged:
            self._waiting_since = None

    def on_refused(self, clock: int, steady: float) -> None:
        self._refusals += 1
        self._clock_less_steady = clock - microseconds(steady)
        # On a thin link, a whole window may take longer than the margin.
        if self._waiting_since is not None and steady - self._waiting_since > self._margin_seconds:
            self._margin_seconds *= 8
        self._waiting_since = None
