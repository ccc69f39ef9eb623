"""Persistent sessions as rows of the broker's log, where its mirrors and backups have them too.

Release 0.1 kept them in a file. One commit takes them all in and notes that it has, and only then
is the file deleted. So a crash loses none, and an old file never replaces newer sessions.
"""

import json
import zlib
from contextlib import closing
from pathlib import Path

import cbor2
import trio

from contrada.errors import StorageError
from contrada.files.database import Format, file_error, open_database, transaction
from contrada.gateways.mqtt.session_state import Key
from contrada.protocol.reasons import os_reason
from contrada.router.server.broker import Server

POLL_SECONDS = 0.1

_USER = "mqtt"
_MIGRATED = "migrated"
_FILE_FORMAT = Format(
    "file of MQTT sessions",
    application_id=int.from_bytes(b"CtrM"),
    version=1,
    schema=(
        "CREATE TABLE sessions (user TEXT NOT NULL, client TEXT NOT NULL, record BLOB NOT NULL,"
        " checksum INTEGER NOT NULL, PRIMARY KEY (user, client))",
    ),
)


async def load(server: Server) -> dict[Key, bytes]:
    """A damaged record is empty. Raises FileError."""
    rows = await server.stored(_USER, empty_if_damaged=True)
    folder = server.cluster.brokers[server.name].data_dir
    if folder and (path := folder / "mqtt.sqlite").exists():
        if _MIGRATED not in rows:
            rows = await trio.to_thread.run_sync(_read_file, path) | rows
            await server.save(_USER, {**rows, _MIGRATED: b""})
        try:
            path.unlink()
        except OSError as error:
            raise file_error(f"{path} cannot be deleted: {os_reason(error)}", error) from None
    return {tuple(json.loads(key)): record for key, record in rows.items() if key != _MIGRATED}


async def save(server: Server, records: dict[Key, bytes | None]) -> None:
    """All or none. None removes a session.

    It raises StorageError sooner than wait for a mirror that is away. They may then still be saved.
    """
    failure = server.lack_of_mirror

    async def watch_mirrors() -> None:
        nonlocal failure
        while not failure:
            await trio.sleep(POLL_SECONDS)
            failure = failure or server.lack_of_mirror
        nursery.cancel_scope.cancel()

    if not failure:
        async with trio.open_nursery() as nursery:
            nursery.start_soon(watch_mirrors)
            try:
                await server.save(_USER, {json.dumps(key): each for key, each in records.items()})
            except StorageError as error:
                failure = str(error)
            nursery.cancel_scope.cancel()
    if failure:
        raise StorageError(failure)


def _read_file(path: Path) -> dict[str, bytes]:
    with (
        closing(open_database(path, _FILE_FORMAT, synchronous="FULL")) as database,
        transaction(database, path, _FILE_FORMAT),
    ):
        rows = database.execute("SELECT user, client, record, checksum FROM sessions").fetchall()
    return {
        json.dumps(row[:2], default=repr): row[2]
        if checksum == zlib.crc32(cbor2.dumps(row))
        else b""
        for *row, checksum in rows
    }
