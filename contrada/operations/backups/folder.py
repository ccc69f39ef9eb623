"""A backup's folder. Its file only ever changes by a rename, so it is always a whole backup."""

import fcntl
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from contrada.errors import StorageError
from contrada.files.database import file_error, open_database, sync_folder
from contrada.protocol.limits import DISK_RETENTION
from contrada.protocol.reasons import os_reason
from contrada.router.log_copying import CopyableLog
from contrada.router.log_format import FORMAT

WHOLE_NAME = "backup.sqlite"
UNFINISHED_NAME = "unfinished.sqlite"


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
    try:
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise StorageError(f"{folder} is in use by another backup or restore") from None
        yield
    finally:
        os.close(descriptor)


@contextmanager
def explaining(failure: str) -> Iterator[None]:
    """Turn the system's errors about files into ours."""
    try:
        yield
    except OSError as error:
        if error.errno is None:
            raise
        place = f" ({error.filename})" if error.filename else ""
        raise file_error(f"{failure}: {os_reason(error)}{place}", error) from None


def open_log(path: Path) -> CopyableLog:
    return CopyableLog(open_database(path, FORMAT, synchronous="FULL"), path, DISK_RETENTION)


def copy_log(source: Path, target: Path) -> None:
    """Copy one that is closed. The target appears only once it is whole."""
    delete_log(target)
    part = target.with_suffix(".part")
    try:
        make_private(part)
        shutil.copyfile(source, part)
        with part.open("rb") as file:
            os.fsync(file.fileno())
        rename(part, target)
    finally:
        part.unlink(missing_ok=True)


def make_private(path: Path) -> None:
    """An empty file that only its owner can read, as the folder may be open to all."""
    delete_log(path)
    path.touch(0o600)


def write_ahead_file(path: Path) -> Path:
    return path.with_name(f"{path.name}-wal")


def delete_log(path: Path) -> None:
    path.unlink(missing_ok=True)
    write_ahead_file(path).unlink(missing_ok=True)


def rename(source: Path, target: Path) -> None:
    source.replace(target)
    sync_folder(target.parent)
