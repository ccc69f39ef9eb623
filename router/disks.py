"""A broker's files: its own log, and its copies of the logs that it mirrors.

A fault in a copy never stops the broker. A damaged copy is moved aside, and counts as a lost disk.
"""

from collections.abc import Callable
from itertools import count
from pathlib import Path

from contrada.errors import FileError
from contrada.files.database import DamagedFileError
from contrada.protocol.reasons import os_reason
from contrada.router.core import effects, inputs
from contrada.router.core.storage import History
from contrada.router.log_copying import CopyableLog
from contrada.topology.model import Broker, Cluster

MIRRORS_FOLDER = "mirrors"
_OPENING = (effects.ReadExtent, effects.RetireCopy)


class Disks:
    """Each file may be used by one thread at a time."""

    def __init__(
        self, name: str, open_log: Callable[[str], CopyableLog], copies: Path | None = None
    ) -> None:
        """`open_log` is given the broker whose log, or copy, it is to open or make.

        `copies` has a folder for each copy, unless they are in memory.
        """
        self.own = open_log(name)
        self._open_log = open_log
        self._name, self._copies = name, copies
        self._logs = {name: self.own}

    @classmethod
    def in_folder(cls, folder: Path, broker: Broker) -> "Disks":
        def open_log(origin: str) -> CopyableLog:
            place = folder if origin == broker.name else folder / MIRRORS_FOLDER / origin
            return CopyableLog.open(place, broker.retention)

        return cls(broker.name, open_log, folder / MIRRORS_FOLDER)

    def close(self) -> None:
        for log in self._logs.values():
            log.close()

    def begin_epoch(self, cluster: Cluster, microseconds: int) -> list[History]:
        """Call this for each new router."""
        for origin, broker in cluster.brokers.items():
            is_mirrored = any(each.broker == self._name for each in broker.mirrors)
            if self._copies and not is_mirrored and (self._copies / origin).is_dir():
                self.perform(effects.Copy(0, origin, effects.RetireCopy()))
        has_mirrors = bool(cluster.brokers[self._name].mirrors)
        return self.own.begin_epoch(cluster.name, self._name, microseconds, has_mirrors)

    def perform(self, job: effects.DiskJob) -> inputs.Input:
        """Do a job, and return the answer. Raises FileError only if its own log cannot be read."""
        if isinstance(job, effects.Store):
            try:
                return inputs.Stored(job.priority, self.own.store(job), self.own.revision)
            except FileError as error:
                return failure_of(job, str(error))
        origin, is_load = job.origin, isinstance(job, effects.Load)
        opens = isinstance(job, effects.Copy) and isinstance(job.task, _OPENING)
        if origin and origin not in self._logs and not opens:
            return inputs.CopyClosed(origin, job.request, is_load)
        try:
            if isinstance(job, effects.Load):
                return inputs.Loaded(job.request, *self._log(origin).load(job))
            return inputs.Copied(job.request, self._copy(origin, job.task))
        except FileError as error:
            if origin and (is_load or isinstance(error, DamagedFileError)):
                return inputs.CopyClosed(origin, job.request, is_load, self._give_up(origin, error))
            if isinstance(job, effects.Load):
                raise
            return failure_of(job, str(error))

    def _log(self, origin: str) -> CopyableLog:
        if (origin := origin or self._name) not in self._logs:
            self._logs[origin] = self._open_log(origin)
        return self._logs[origin]

    def _close(self, origin: str) -> None:
        """Its folder may then be moved or deleted."""
        if self._copies and origin in self._logs:
            self._logs.pop(origin).close()

    def _give_up(self, origin: str, error: FileError) -> str:
        """Close a copy that cannot be read. Returns what to tell the operator."""
        self._close(origin)
        if not (self._copies and isinstance(error, DamagedFileError)):
            return f"the copy of {origin} cannot be read: {error}"
        names = (self._copies / f"{origin}.damaged-{number}" for number in count(1))
        try:
            aside = (self._copies / origin).rename(next(n for n in names if not n.exists()))
        except OSError as cause:
            return f"the copy of {origin} is damaged, and cannot be moved: {os_reason(cause)}"
        return f"the copy of {origin} is damaged: it has been moved to {aside}, and starts over"

    def _copy(self, origin: str, task: effects.CopyTask) -> object:
        log = self._log(origin)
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
            case effects.NoteRollback():
                log.note_rollback()
                return None
            case effects.RetireCopy():
                log.retire()
                self._close(origin)
                return None


def failure_of(job: effects.Store | effects.Copy, reason: str) -> inputs.Input:
    if isinstance(job, effects.Store):
        return inputs.StoreFailed(job.priority, reason)
    return inputs.Copied(job.request, None, reason)
