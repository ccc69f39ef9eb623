"""What all parts of one router share: who it is, the time, the scheduler and the effects."""

from collections import Counter
from dataclasses import dataclass
from typing import Literal

from contrada.protocol.instant import Instant
from contrada.router.core.clock import HybridClock, LogClock
from contrada.router.core.effects import Effect, Log
from contrada.router.core.scheduler import Scheduler, Signal
from contrada.router.core.storage import History
from contrada.router.core.tuning import Tuning
from contrada.topology.model import Cluster

_INCIDENT_SECONDS = 60.0
_MAX_INCIDENTS = 1000


@dataclass(slots=True)
class Reloaded(Signal):
    """The context now has a new cluster file."""

    before: Cluster


class Context:
    def __init__(
        self,
        cluster: Cluster,
        name: str,
        histories: list[History],
        now: Instant,
        tuning: Tuning,
        scheduler: Scheduler,
    ) -> None:
        self.name = name
        self.now = now
        self.tuning = tuning
        self.scheduler = scheduler
        self.emit = scheduler.emit
        self.effects: list[Effect] = []
        self.counters: Counter[str] = Counter()
        self.facts: dict[str, object] = {}
        """What only the driver knows, for the status."""
        self.epoch = histories[0].epochs[-1].epoch
        """Tells this run of the broker from all others."""
        self.is_durable = histories[0].durable
        self.draining = False
        self.takes_links = True
        """It still does at the start of a drain, for a while."""
        last = max(each.last_microseconds for each in histories)
        self.clock = LogClock(histories[0].segments, last, self.epoch, now)
        self.hybrid_clock = HybridClock(max(each.last_version for each in histories), now)
        self._incidents: dict[object, float] = {}
        self._configure(cluster)

    def reload(self, cluster: Cluster) -> None:
        """Take up a new cluster file, and tell the parts."""
        self.emit(Reloaded(self.cluster))
        self._configure(cluster)

    def _configure(self, cluster: Cluster) -> None:
        self.cluster = cluster
        self.broker = cluster.brokers[self.name]
        self.limits = self.broker.limits

    def read_clock(self) -> int:
        """The log's clock, in microseconds."""
        return self.clock.read(self.now)

    def pin_time(self) -> int:
        """A reading of the log's clock that may be kept, as no later one is lower."""
        return self.clock.pin(self.now)

    def stamp_time(self) -> int:
        """The same, raised if need be so that no two are equal."""
        return self.clock.stamp(self.now)

    def age_of(self, time: int) -> int:
        """In microseconds, for a time that this broker's clock gave."""
        return self.clock.between(time, self.read_clock())

    def hybrid_time(self) -> int:
        """The hybrid logical clock, which is never behind the log's."""
        self.hear_time(self.read_clock())
        return self.hybrid_clock.read(self.now)

    def hear_time(self, hybrid_time: int) -> None:
        """Move the hybrid logical clock up to another's."""
        self.hybrid_clock.hear(hybrid_time, self.now)

    def log(self, level: Literal["info", "warning", "error"], message: str) -> None:
        self.effects.append(Log(level, message))

    def warn_once(self, incident: object, message: str) -> None:
        """Warn at most once a minute. A refused client retries, which is still one incident."""
        now, incidents = self.now.steady, self._incidents
        while incidents and now - incidents[oldest := next(iter(incidents))] > _INCIDENT_SECONDS:
            del incidents[oldest]
        if incident not in incidents and len(incidents) < _MAX_INCIDENTS:
            incidents[incident] = now
            self.log("warning", message)
