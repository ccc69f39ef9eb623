"""A broker's files: its own log, and its copies of the logs that it mirrors."""

from collections.abc import Callable
from pathlib import Path

from contrada.errors import FileError
from contrada.router.core import effects, inputs
from contrada.router.core.storage import History
from contrada.router.log_copying import CopyableLog
from contrada.topology.model import Broker, Cluster

MIRRORS_FOLDER = "mirrors"


class Disks:
    """Each file may be used by one thread at a time."""

    def __init__(self, name: str, open_log: Callable[[str], CopyableLog]) -> None:
        """`open_log` is given the broker whose log, or copy, it is to open or make."""
        self.own = open_log(name)
        self._open_log = open_log
        self._name = name
        self._logs = {name: self.own}

    @classmethod
    def in_folder(cls, folder: Path, broker: Broker) -> "Disks":
        def open_log(origin: str) -> CopyableLog:
            place = folder if origin == broker.name else folder / MIRRORS_FOLDER / origin
            return CopyableLog.open(place, broker.retention)

        return cls(broker.name, open_log)

    def close(self) -> None:
        for log in self._logs.values():
            log.close()

    def begin_epoch(self, cluster: Cluster, microseconds: int) -> list[History]:
        """Call this for each new router."""
        has_mirrors = bool(cluster.brokers[self._name].mirrors)
        return self.own.begin_epoch(cluster.name, self._name, microseconds, has_mirrors)

    def perform(self, job: effects.DiskJob) -> inputs.Input:
        """Do a job, and return the answer. Raises FileError only if a log cannot be read."""
        if isinstance(job, effects.Load):
            return inputs.Loaded(job.request, *self._log(job.origin).load(job))
        try:
            if isinstance(job, effects.Store):
                return inputs.Stored(job.priority, self.own.store(job), self.own.revision)
            return inputs.Copied(job.request, self._copy(self._log(job.origin), job.task))
        except FileError as error:
            return failure_of(job, str(error))

    def _log(self, origin: str) -> CopyableLog:
        if (origin := origin or self._name) not in self._logs:
            self._logs[origin] = self._open_log(origin)
        return self._logs[origin]

    def _copy(self, log: CopyableLog, task: effects.CopyTask) -> object:
        match task:
            case effects.ReadExtent():
                return log.extent()
            case effects.ReadChanges(extent, size):
                return log.read_changes(extent, size)
            case effects.ApplyChanges(data, elapsed_less_wall):
                return log.apply_changes(data, elapsed_less_wall)
            case effects.OpenCopy():
                return log.open_copy()
            case effects.Settle(standing):
                log.settle(standing)
                return None


def failure_of(job: effects.Store | effects.Copy, reason: str) -> inputs.Input:
    if isinstance(job, effects.Store):
        return inputs.StoreFailed(job.priority, reason)
    return inputs.Copied(job.request, None, reason)
