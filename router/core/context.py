"""What all parts of one router share: who it is, the time, and its way to the outside."""

import heapq
import math
from collections import Counter
from collections.abc import Callable
from itertools import count
from typing import Literal

from contrada.protocol.instant import Instant
from contrada.router.core.clock import HybridClock, LogClock
from contrada.router.core.effects import Effect, Log
from contrada.router.core.logs.log import History
from contrada.router.core.turns import Turns
from contrada.topology.model import Cluster

_INCIDENT_SECONDS = 60.0
_MAX_INCIDENTS = 1000


class Context:
    step_seconds = 0.0
    """From one step of a replay to the next, beside live events. For a driver in real time."""

    def __init__(self, cluster: Cluster, name: str, histories: list[History], now: Instant) -> None:
        self.name = name
        self.configure(cluster)
        self.draining = False
        self.takes_links = True
        """It does at the start of a drain too, for a while."""
        self.facts: dict[str, object] = {}
        """What only the driver knows, for the status."""
        self.epoch = histories[0].epochs[-1].epoch
        self.now = now
        last = max(each.last_microseconds for each in histories)
        self.clock = LogClock(histories[0].segments, last, self.epoch, now)
        versions = (each.last_version for each in histories)
        self.hybrid_clock = HybridClock(max(versions), now)
        self.effects: list[Effect] = []
        self.counters: Counter[str] = Counter()
        self.exported: Counter[str] = Counter()
        """Events, by peer."""
        self.routed_at = -math.inf
        """When a live event last came."""
        self.turns = Turns()
        self.next_timer = math.inf
        self._timers: list[tuple[float, int, Callable[[], None], bool]] = []
        self._order = count()
        self._incidents: dict[object, float] = {}

    def configure(self, cluster: Cluster) -> None:
        self.cluster = cluster
        self.broker = cluster.brokers[self.name]
        self.limits = self.broker.limits

    def read_clock(self) -> int:
        return self.clock.read(self.now)

    def pin_time(self) -> int:
        return self.clock.pin(self.now)

    def stamp_time(self) -> int:
        return self.clock.stamp(self.now)

    def age_of(self, time: int) -> int:
        """In microseconds, for a time that this broker's clock gave."""
        return self.clock.between(time, self.read_clock())

    def hybrid_time(self) -> int:
        self.hear_time(self.read_clock())
        return self.hybrid_clock.read(self.now)

    def hear_time(self, hybrid_time: int) -> None:
        self.hybrid_clock.hear(hybrid_time, self.now)

    def log(self, level: Literal["info", "warning", "error"], message: str) -> None:
        self.effects.append(Log(level, message))

    def warn_once(self, incident: object, message: str) -> None:
        """One who is refused tries again and again, which is still one incident."""
        now, incidents = self.now.steady, self._incidents
        while incidents and now - incidents[oldest := next(iter(incidents))] > _INCIDENT_SECONDS:
            del incidents[oldest]
        if incident not in incidents and len(incidents) < _MAX_INCIDENTS:
            incidents[incident] = now
            self.log("warning", message)

    def after(self, seconds: float, action: Callable[[], None], *, punctual: bool = False) -> None:
        """A timer cannot be cancelled: its action checks whether it is still wanted.

        A punctual one does not wait for its turn, and so must be harmless while the router is held.
        """
        due = self.now.steady + seconds
        heapq.heappush(self._timers, (due, next(self._order), action, punctual))
        self.next_timer = self._timers[0][0]

    def every(self, seconds: float, action: Callable[[], None], *, punctual: bool = False) -> None:
        def repeat() -> None:
            self.after(seconds, repeat, punctual=punctual)
            action()

        self.after(seconds, repeat, punctual=punctual)

    def run_timers(self) -> None:
        while self._timers and self._timers[0][0] <= self.now.steady:
            _, _, action, punctual = heapq.heappop(self._timers)
            if punctual:
                action()
            else:
                self.turns.take(action)
        self.next_timer = self._timers[0][0] if self._timers else math.inf
