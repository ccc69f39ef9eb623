"""`contrada backup`. It works on a copy of the last backup, and renames that once it is whole."""

from contextlib import closing
from pathlib import Path

import anyio

from contrada.errors import FileError, StorageError
from contrada.files.database import make_folder
from contrada.operations.access import Access
from contrada.operations.backups import folder as files
from contrada.operations.backups.source import Source, connect
from contrada.protocol.frames import WHOLE
from contrada.router.disk_log import FILE_NAME
from contrada.router.log_copying import AnotherHistoryError, CopyableLog


def back_up(access: Access, folder: Path) -> str:
    """Returns what to tell the user."""
    with files.explaining(f"cannot back up to {folder}"):
        if (folder / FILE_NAME).exists():
            raise FileError(f"{folder} is a broker's data_dir: give the backup its own folder")
        return anyio.run(_back_up, access, folder, backend="trio")


async def _back_up(access: Access, folder: Path) -> str:
    async with connect(access) as source:
        with files.explaining(f"cannot back up to {folder}"):
            make_folder(folder, mode=0o700)
            with files.locked(folder):
                return await _update(source, folder)


async def _update(source: Source, folder: Path) -> str:
    whole, unfinished = folder / files.WHOLE_NAME, folder / files.UNFINISHED_NAME
    is_resumed = unfinished.exists()
    if not is_resumed and whole.exists():
        await anyio.to_thread.run_sync(files.copy_log, whole, unfinished)
    elif not is_resumed:
        files.make_private(unfinished)
    try:
        with closing(await anyio.to_thread.run_sync(files.open_log, unfinished)) as log:
            size = await _catch_up(source, log)
            owner = log.owner()
    except StorageError:
        raise
    except FileError as error:
        files.delete_log(unfinished)
        if is_resumed:
            return await _update(source, folder)
        if isinstance(error, AnotherHistoryError):
            raise FileError(
                f"the log of broker {source.broker} does not go on from the backup in {folder}, "
                f"which is of {error.owner}: back up to another folder. This one was left as it is"
            ) from None
        raise FileError(str(error).replace(str(unfinished), str(whole))) from None
    if files.write_ahead_file(unfinished).exists():
        raise StorageError(f"{unfinished} could not be finished: see that its disk has room")
    files.rename(unfinished, whole)
    return f"backed up {owner} to {folder}: {size:,} bytes were copied"


async def _catch_up(source: Source, log: CopyableLog) -> int:
    extent, size = log.extent(), 0
    while not size or extent.wholeness != WHOLE:
        data = await source.changes(extent)
        extent = await anyio.to_thread.run_sync(log.apply_changes, data, 0, not extent.epoch)
        size += len(data)
    return size
