"""`contrada restore`. The backup is copied and checked before anything is replaced."""

from contextlib import closing, suppress
from itertools import count
from pathlib import Path

from contrada.errors import FileError, InputError, StorageError
from contrada.files.database import make_folder
from contrada.operations.backups import folder as files
from contrada.protocol.frames import WHOLE
from contrada.router.disk_log import FILE_NAME
from contrada.router.disks import MIRRORS_FOLDER
from contrada.topology.model import Broker, Cluster


def restore(folder: Path, cluster: Cluster, name: str, *, overwrite: bool) -> str:
    """Returns what to tell the user."""
    broker, backup = cluster.brokers[name], folder / files.WHOLE_NAME
    if (data_dir := broker.data_dir) is None:
        raise InputError(f"broker {name} keeps nothing on disk: give it a data_dir")
    log, staged = data_dir / FILE_NAME, data_dir / "restoring.sqlite"
    with files.explaining(f"cannot restore from {folder}"), files.locked(folder):
        if not backup.is_file():
            is_begun = (folder / files.UNFINISHED_NAME).exists()
            lack = "only an unfinished backup" if is_begun else f"no {files.WHOLE_NAME}"
            raise FileError(f"{folder} holds {lack}: make one with contrada backup")
        if folder.resolve() == data_dir.resolve():
            raise FileError(f"{folder} is the broker's data_dir: move the backup out of it")
        _check_replaceable(log, overwrite)
        make_folder(data_dir, mode=0o700)
        with files.locked(data_dir):
            try:
                files.copy_log(backup, staged)
                _check_backup(staged, backup, f"{cluster.name}/{name}")
                _check_replaceable(log, overwrite)
                aside = _set_aside(log)
                files.rename(staged, log)
            finally:
                files.delete_log(staged)
    kept = [f"The log that it replaces is kept as {aside}."] if aside else []
    return "\n".join([f"restored {cluster.name}/{name} to {data_dir}", *kept, _outlook(broker)])


def _check_replaceable(log: Path, overwrite: bool) -> None:
    if not log.exists():
        return
    if not overwrite:
        raise FileError(f"{log} exists: to replace it, stop the broker and pass --overwrite")
    try:
        files.open_log(log).close()
    except StorageError as error:
        error.add_note("hint: stop the broker before you restore it")
        raise
    except FileError:
        pass  # A damaged log is what a backup is for.


def _check_backup(staged: Path, backup: Path, owner: str) -> None:
    try:
        with closing(files.open_log(staged)) as log:
            if log.extent().wholeness != WHOLE:
                raise FileError(f"{backup} is not a whole backup")
            if log.owner() != owner:
                raise FileError(f"{backup} is a backup of {log.owner()}, not of {owner}")
            log.verify()
    except StorageError:
        raise
    except FileError as error:
        raise FileError(str(error).replace(str(staged), str(backup))) from None


def _set_aside(log: Path) -> Path | None:
    """It may be the last copy of some events."""
    names = (log.with_suffix(f".replaced-{number}.sqlite") for number in count(1))
    aside = next(each for each in names if not each.exists())
    with suppress(FileNotFoundError):
        files.rename(log, aside)
    with suppress(FileNotFoundError):
        files.rename(files.write_ahead_file(log), files.write_ahead_file(aside))
    return aside if aside.exists() else None


def _outlook(broker: Broker) -> str:
    gap = "what it logged after the backup is lost, and subscriptions get a `restarted` gap"
    if not broker.mirrors:
        return f"When {broker.name} starts, {gap}."
    names = " and ".join(each.broker for each in broker.mirrors)
    return (
        f"When {broker.name} starts, it takes any newer copy from {names} in place of this one.\n"
        f"To roll back on purpose, first stop {names}, and delete "
        f"{MIRRORS_FOLDER}/{broker.name} in the data_dir there. Then {gap}."
    )
