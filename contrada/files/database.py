"""Opening a SQLite file that one process owns, without ever harming one that is not ours."""

import errno
import os
import sqlite3
import zlib
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import cbor2

from contrada.errors import FileError, StorageError
from contrada.protocol.reasons import os_reason

_PASSING = (errno.ENOSPC, errno.EDQUOT, errno.EIO, errno.EMFILE, errno.ENFILE, errno.ENOMEM)
_NO_ROOM = ("SQLITE_FULL", "SQLITE_IOERR_WRITE", "SQLITE_IOERR_SHMSIZE", "SQLITE_IOERR_SHMOPEN")


class DamagedFileError(FileError):
    """Its contents are at fault, so trying again will not help."""


@dataclass(frozen=True, slots=True)
class Format:
    what: str
    application_id: int
    version: int
    schema: Sequence[str]
    """A file must have these very statements, so even a change of spacing is a new version."""
    earlier: "Format | None" = None
    migration: Sequence[str] = ()
    """What turns the earlier version into this one."""

    def since(self, version: int) -> list[str]:
        """The statements that bring a file of that version up to date. 0 is an empty file."""
        if version >= self.version:
            return []
        if version == 0 or self.earlier is None:
            return [*self.schema]
        return [*self.earlier.since(version), *self.migration]


def open_database(path: Path, expected: Format, synchronous: str) -> sqlite3.Connection:
    """Open and lock the file, or create it. It commits each statement unless told to BEGIN."""
    try:
        make_folder(path.parent)
        if path.is_file() and not os.access(path, os.R_OK | os.W_OK):
            raise _forbidden(path)  # SQLite would call it an I/O error.
        is_sound = _check_after_crash(path, expected)
        connection = sqlite3.connect(path, timeout=0, isolation_level=None, check_same_thread=False)
    except OSError as error:
        raise file_error(f"{path} cannot be opened: {os_reason(error)}", error) from None
    except sqlite3.Error as error:
        raise FileError(f"{path} cannot be opened: {error}") from None
    try:
        # The lock is then held until the connection closes, and dies with the process.
        connection.execute("PRAGMA locking_mode = EXCLUSIVE")
        if not is_sound:
            _check(connection, path, expected)
        [version] = connection.execute("PRAGMA user_version").fetchone()
        # On macOS, a plain sync leaves the data in the drive's cache.
        connection.execute("PRAGMA fullfsync = ON")
        connection.execute("PRAGMA journal_mode = WAL")
        connection.execute(f"PRAGMA synchronous = {synchronous}")
        connection.execute("BEGIN EXCLUSIVE")
        if statements := expected.since(version):
            connection.execute(f"PRAGMA application_id = {expected.application_id}")
            connection.execute(f"PRAGMA user_version = {expected.version}")
            for statement in statements:
                connection.execute(statement)
        connection.execute("COMMIT")
    except BaseException as error:
        connection.close()
        if isinstance(error, sqlite3.Error):
            raise explain(error, path, expected) from None
        raise
    return connection


@contextmanager
def transaction(
    connection: sqlite3.Connection, path: Path, expected: Format
) -> Iterator[sqlite3.Connection]:
    """All or none. SQLite's errors come out as FileError."""
    try:
        connection.execute("BEGIN")
        with connection:
            yield connection
    except sqlite3.Error as error:
        raise explain(error, path, expected) from None


def make_folder(folder: Path, mode: int = 0o777) -> None:
    """Make a folder and any missing parents, and sync them so that a power cut leaves them."""
    missing = [each for each in (folder, *folder.parents) if not each.exists()]
    folder.mkdir(mode, parents=True, exist_ok=True)
    for each in missing:
        sync_folder(each.parent)


def sync_folder(folder: Path) -> None:
    """Sync a folder if possible. Some file systems refuse, as does one that we may not list."""
    with suppress(OSError):
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def file_error(message: str, cause: OSError) -> FileError:
    return (StorageError if cause.errno in _PASSING else FileError)(message)


def sealed(*values: object) -> tuple[object, ...]:
    """Return a row with a checksum added last, since SQLite would not notice a changed value."""
    return (*values, zlib.crc32(cbor2.dumps(values)))


def explain(error: sqlite3.Error, path: Path, expected: Format) -> FileError:
    name = getattr(error, "sqlite_errorname", "")
    if name.startswith(("SQLITE_BUSY", "SQLITE_LOCKED")):
        return StorageError(
            f"{path} is in use by another process: each needs its own {expected.what}"
        )
    if name.startswith(("SQLITE_CORRUPT", "SQLITE_NOTADB")):
        return damaged(path, expected, str(error))
    if str(error).startswith("Could not decode"):
        return damaged(path, expected, "some of its text is not UTF-8")
    if name.startswith("SQLITE_READONLY"):
        return _forbidden(path)
    if name in _NO_ROOM:
        return StorageError(f"{path} cannot be written ({error}): see that its disk has room")
    return StorageError(f"{path} cannot be used: {error}")


def _check_after_crash(path: Path, expected: Format) -> bool:
    """True if the file has a write-ahead log beside it, and is ours and sound.

    A connection that may write folds that log into the file as it closes, even after a refusal.
    """
    if not (path.is_file() and Path(f"{path.resolve()}-wal").exists()):
        return False
    uri = f"{path.resolve().as_uri()}?mode=ro"
    with closing(sqlite3.connect(uri, uri=True, timeout=0)) as connection:
        try:
            return not _check(connection, path, expected)
        except sqlite3.Error as error:
            # Unlike the owner, a reader needs room on the disk, for an index of that log.
            if getattr(error, "sqlite_errorname", "") in _NO_ROOM:
                return False
            raise explain(error, path, expected) from None


def _check(connection: sqlite3.Connection, path: Path, expected: Format) -> bool:
    """True if the file is empty. This only reads."""
    [application_id] = connection.execute("PRAGMA application_id").fetchone()
    [version] = connection.execute("PRAGMA user_version").fetchone()
    try:
        [tables] = connection.execute("SELECT count(*) FROM sqlite_master").fetchone()
    except UnicodeDecodeError:  # SQLite's complaint quotes the bytes at fault.
        raise damaged(path, expected, "its schema is malformed") from None
    if (application_id, version, tables) == (0, 0, 0):
        # SQLite takes a file of one byte for an empty one.
        if 0 < path.stat().st_size < 512:
            raise damaged(path, expected, "it is too short")
        return True
    if application_id != expected.application_id:
        raise FileError(f"{path} is not a Contrada {expected.what}: it was left as it is")
    if version > expected.version:
        raise FileError(
            f"{path} has format {version}, and this Contrada reads up to {expected.version}: "
            "upgrade Contrada. The file was left as it is"
        )
    while version < expected.version and expected.earlier:
        expected = expected.earlier
    if version != expected.version:
        raise damaged(path, expected, f"there is no format {version}")
    # As bytes, since they may be no text any more.
    stored = connection.execute("SELECT CAST(sql AS BLOB) FROM sqlite_master").fetchall()
    if not all((statement.encode(),) in stored for statement in expected.schema):
        raise damaged(path, expected, "its tables are not as they should be")
    [verdict] = connection.execute("PRAGMA quick_check(1)").fetchone()
    if verdict != "ok":
        raise damaged(path, expected, verdict.splitlines()[-1])
    return False


def _forbidden(path: Path) -> FileError:
    return FileError(f"{path} is read-only: this user must be able to write it and its folder")


def damaged(path: Path, expected: Format, detail: str) -> FileError:
    return DamagedFileError(
        f"{path} is damaged, or is not a Contrada {expected.what} ({detail}): restore it from a "
        "backup, or move it away to start afresh. It was left as it is"
    )
