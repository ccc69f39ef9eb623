"""The simulator's driver of the real router, with a disk, and the ways in which a host fails."""

import math
import sqlite3
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

from contrada.protocol.frames import Frame
from contrada.protocol.instant import Instant, microseconds
from contrada.protocol.priorities import NORMAL
from contrada.router.core import inputs
from contrada.router.core.effects import (
    ApplyChanges,
    Close,
    Copy,
    Dial,
    DiskJob,
    Effect,
    Load,
    Log,
    Restart,
    Send,
    Settle,
    Stop,
    Store,
)
from contrada.router.core.router import Router
from contrada.router.core.storage import Entry, no_history
from contrada.router.disks import Disks, failure_of
from contrada.router.log_copying import CopyableLog
from contrada.router.log_format import FORMAT
from contrada.simulations.allowed_losses import LogLife
from contrada.simulations.wires import Wire
from contrada.topology.model import Cluster

if TYPE_CHECKING:
    from contrada.simulations.network import Network

WALL_AT_START = 1_800_000_000.0
_DISK_SECONDS = 0.001


class BrokerNode:
    def __init__(
        self, network: "Network", cluster: Cluster, name: str, has_disk: bool, skew: float
    ) -> None:
        self.name = name
        self.router: Router | None = None
        """None while it is down."""
        self.wires: dict[int, Wire] = {}
        self.messages: list[str] = []
        self.disk_is_full = False
        self.log = LogLife(name, network.clock.now)
        self.logged: list[tuple[LogLife, Entry]] = []
        """Every batch of normal priority that it has logged, if the network `records_logs`."""
        self.skew = skew
        """How far its wall clock is ahead. Changing this steps the clock."""
        self._network = network
        self._clock = network.clock
        self._cluster = cluster
        self._databases: dict[str, sqlite3.Connection] = {}
        self._disk = self._new_disk() if has_disk else None
        self._alarm = math.inf
        self._freezes = 0
        self._missed: list[inputs.Input] = []
        self.start()

    @property
    def is_running(self) -> bool:
        return self.router is not None and not self._freezes

    # Faults

    def start(self) -> None:
        if self.router is None:
            now = self._now()
            history = no_history(microseconds(now.wall))
            if self._disk:
                history = self._disk.begin_epoch(self._cluster, microseconds(now.wall))
            self.router = Router(self._cluster, self.name, history, now, self._network.tuning)
            self._set_alarm(self.router)

    def crash(self, keeps_disk: bool, silently: bool = False) -> None:
        """A process that dies has its sockets closed. A host that loses power says nothing."""
        self.router, self._alarm, self._missed = None, math.inf, []
        wires, self.wires = self.wires, {}
        for wire in wires.values():
            if silently:
                self._network.sever(wire.connection, silently=True)
            else:
                wire.close()
        if not (self._disk and keeps_disk):
            self.log.destroyed_at = self._clock.now
            self.log = LogLife(self.name, self._clock.now, is_first=False)
        if self._disk and not keeps_disk:
            self._disk.close()
            self._disk = self._new_disk()

    def has_stored(self, origin: str, entry: Entry) -> bool:
        """Whether its file of that origin's log has this batch, or has had until it expired."""
        assert self._disk
        query = (
            "SELECT 1 FROM batches WHERE priority = :priority AND end = :end AND time = :time"
            " UNION SELECT 1 FROM streams WHERE priority = :priority AND floor >= :end"
        )
        values = {"priority": NORMAL, "end": entry.end, "time": entry.stamp.microseconds}
        database = self._databases.get(origin)
        return bool(database and database.execute(query, values).fetchone())

    def freeze(self) -> None:
        self._freezes += 1

    def thaw(self) -> None:
        self._freezes -= 1
        missed, self._missed = self._missed, []
        for input in missed:
            self.step(input)

    # Inputs

    def accept(self, wire: Wire, dialled: str | None = None) -> None:
        self.wires[wire.connection] = wire
        self.step(inputs.Connected(wire.connection, "a wire", dialled))

    def on_frames(self, wire: Wire, arrived: list[Frame]) -> None:
        self.step(inputs.Received(wire.connection, arrived))

    def on_closed(self, wire: Wire) -> None:
        self.step(inputs.Disconnected(wire.connection, "it was reset"))

    def _ring(self, alarm: float) -> None:
        if alarm == self._alarm:
            self._alarm = math.inf
            self.step(inputs.Tick())

    def step(self, input: inputs.Input) -> None:
        """Give the router an input, or keep it while the host is frozen."""
        if (router := self.router) is None:
            return
        if self._freezes:
            self._missed.append(input)
            return
        if self._network.records_logs and not self._disk:
            effects = self._step_and_record(router, input)
        else:
            effects = router.step(input, self._now())
        for effect in effects:
            if type(effect) is Send:
                self.wires[effect.connection].send(effect.frame)
            else:
                self._carry_out(router, effect)
        if self.router is router:
            self._set_alarm(router)

    def _step_and_record(self, router: Router, input: inputs.Input) -> list[Effect]:
        log = router.parts.writers[NORMAL].log
        head, effects = log.head, router.step(input, self._now())
        if log.head > head:
            self.logged += [(self.log, entry) for entry in log.entries_from(head, 0)]
        return effects

    def _set_alarm(self, router: Router) -> None:
        if (deadline := router.deadline) < self._alarm:
            self._alarm = deadline
            self._clock.at(deadline, self._ring, deadline)

    def _now(self) -> Instant:
        now = self._clock.now
        return tuple.__new__(Instant, (now, WALL_AT_START + now + self.skew))  # Half the cost.

    # Effects

    def _carry_out(self, router: Router, effect: Effect) -> None:
        match effect:
            case Close():
                self.wires.pop(effect.connection).close()
            case Dial():
                self._later(router, 0, lambda: self._dial(effect.neighbour))
            case Store() | Load() | Copy():
                self._later(router, _DISK_SECONDS, lambda: self._use_disk(router, effect))
            case Restart():
                self.router, self._alarm = None, math.inf
                self.start()
            case Log():
                self.messages.append(effect.message)
            case Stop():
                raise AssertionError(f"names are distinct in a simulation, yet: {effect.reason}")

    def _later(self, router: Router, seconds: float, action: Callable[[], None]) -> None:
        """Unless this run of the broker has ended by then."""

        def act() -> None:
            traffic.disk_jobs -= is_disk_job
            if self.router is router:
                action()

        traffic, is_disk_job = self._network.traffic, seconds > 0
        traffic.disk_jobs += is_disk_job
        self._clock.at(self._clock.now + seconds, act)

    def _dial(self, neighbour: str) -> None:
        if wire := self._network.connect(self, (self.name, neighbour)):
            self.accept(wire, neighbour)
        else:
            self.step(inputs.DialFailed(neighbour, "it is unreachable"))

    def _use_disk(self, router: Router, job: DiskJob) -> None:
        """The answer comes a moment later, so a crash may fall between the two."""
        assert self._disk
        if self.disk_is_full and not isinstance(job, Load) and _writes(job):
            answer = failure_of(job, "the disk is full")
        else:
            answer = self._disk.perform(job)
            if self._network.records_logs and isinstance(job, Store) and job.priority == NORMAL:
                self.logged += [(self.log, entry) for entry in job.entries]
        self._later(router, _DISK_SECONDS, lambda: self.step(answer))

    def _new_disk(self) -> Disks:
        self._databases = {}
        return Disks(self.name, self._new_log)

    def _new_log(self, origin: str) -> CopyableLog:
        database = self._databases[origin] = sqlite3.connect(":memory:", isolation_level=None)
        for statement in FORMAT.schema:
            database.execute(statement)
        return CopyableLog(
            database, Path(self.name, origin), self._cluster.brokers[self.name].retention
        )


def _writes(job: Store | Copy) -> bool:
    return isinstance(job, Store) or isinstance(job.task, ApplyChanges | Settle)
