"""What all rows share: the options, the streams that are open, and taking turns among them."""

import statistics
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from benchmarks.compare import servers
from benchmarks.compare.results import Line, Target
from benchmarks.compare.servers import NotInstalledError, Server
from benchmarks.compare.workers import JmsStream, Stream, Trial
from benchmarks.compare.workload import Workload

JVM_WARM_SECONDS = 25
SELECTOR_WARM_SECONDS = 5
PLAIN = Workload()
PEERS = {
    "nats": ("NATS, nats-py", servers.nats),
    "nats-msgspec": ("NATS, nats-py with msgspec", servers.nats),
    "raw": ("NATS, raw sockets", servers.nats),
    "paho": ("Mosquitto, paho", servers.mosquitto),
    "paho-qos1": ("Mosquitto, paho", servers.mosquitto),
}

Figure = Callable[[Trial], float]


@dataclass
class Side:
    """One system under one workload. It has no stream if it is not installed."""

    name: str
    stream: Stream | None = None
    why_not_run: str = ""
    trials: list[Trial] = field(default_factory=list)

    def figures(self, figure: Figure) -> list[float]:
        return [figure(trial) for trial in self.trials]


def rate(trial: Trial) -> float:
    return trial.events_per_second


def cpu(trial: Trial) -> float:
    return trial.cpu_microseconds


def memory(trial: Trial) -> float:
    return trial.memory_mb


def p50(trial: Trial) -> float:
    return statistics.median(trial.latencies_ms)


def p99(trial: Trial) -> float:
    return statistics.quantiles(trial.latencies_ms, n=100)[98]


def compare(
    work: str, unit: str, figure: Figure, ours: Side, other: Side, target: Target | None = None
) -> Line:
    theirs = other.figures(figure)
    return Line(work, unit, ours.figures(figure), other.name, theirs, target, other.why_not_run)


@dataclass
class Bench:
    runs: int
    is_quick: bool
    has_tenfold: bool
    index_python: str
    disk: Path
    lasting: ExitStack
    """Closed after the last row."""
    row: ExitStack = field(default_factory=ExitStack)
    """Closed after each row."""
    _activemq: Stream | None = None

    @property
    def long_runs(self) -> int:
        """For rows in which each run subscribes anew to many filters."""
        return max(1, self.runs - 1)

    def size(self, full: int, quick: int) -> int:
        return quick if self.is_quick else full

    def contrada(
        self,
        workload: Workload = PLAIN,
        name: str = "",
        *,
        server: Server | None = None,
        client: str = "contrada",
        processes: int = 1,
    ) -> Side:
        server = server or self.chain(1)
        return Side(name, self.row.enter_context(Stream(server, client, workload, processes)))

    def chain(self, length: int, disk: Path | None = None) -> Server:
        return self.row.enter_context(servers.contrada(length, disk))

    def peer(self, client: str, workload: Workload = PLAIN, processes: int = 1) -> Side:
        return self._side(*PEERS[client], client, workload, processes)

    def jetstream(self, workload: Workload, is_synced: bool) -> Side:
        name = "JetStream, `sync_interval: always`" if is_synced else "JetStream, not synced"
        start = partial(servers.jetstream, self.disk, is_synced)
        return self._side(name, start, "jetstream", workload)

    def mirrored(self, workload: Workload, mirrors: int) -> Side:
        server = self.row.enter_context(servers.mirrored_contrada(mirrors, self.disk))
        return self.contrada(workload, server=server)

    def replicated_jetstream(self, workload: Workload) -> Side:
        name = "JetStream, 3 replicas, not synced"
        start = partial(servers.replicated_jetstream, self.disk)
        return self._side(name, start, "replicated-jetstream", workload)

    def _side(
        self, name: str, start: Callable, client: str, workload: Workload, processes: int = 1
    ) -> Side:
        try:
            server = self.row.enter_context(start())
        except NotInstalledError as error:
            return Side(name, why_not_run=str(error))
        return Side(name, self.row.enter_context(Stream(server, client, workload, processes)))

    def activemq(self, workload: Workload = PLAIN) -> Side:
        """One broker serves all rows, and one pair of clients all that have no selectors."""
        name = "ActiveMQ, JMS"
        if self._activemq is None:
            try:
                server = self.lasting.enter_context(servers.activemq())
            except NotInstalledError as error:
                return Side(name, why_not_run=str(error))
            self._activemq = self.lasting.enter_context(JmsStream(server, "jms", PLAIN))
            self._activemq.warm_up(self.seconds(1), self.size(JVM_WARM_SECONDS, 1))
        if workload == PLAIN:
            return Side(name, self._activemq)
        server = self._activemq.server
        # Removing the selectors keeps it busy, which the next row must not pay for.
        self.row.callback(server.wait_until_idle)
        stream = self.row.enter_context(JmsStream(server, "jms", workload))
        stream.warm_up(self.seconds(1), self.size(SELECTOR_WARM_SECONDS, 0))
        return Side(name, stream)

    def seconds(self, full: float) -> float:
        return full / 3 if self.is_quick else full

    def race(self, *sides: Side, seconds: float = 1, each_run: Callable = lambda: None) -> None:
        """The sides take turns, so that a slow spell of the machine falls on all alike."""
        present = [side for side in sides if side.stream]
        for side in present:
            side.stream.warm_up(self.seconds(seconds))
        for _ in range(self.runs):
            each_run()
            for side in present:
                side.trials.append(side.stream.trial())
