"""Persistent sessions in the broker's data_dir."""

import sqlite3
import zlib
from dataclasses import replace
from pathlib import Path

import cbor2

from contrada.files.database import Format, explain, open_database, transaction
from contrada.gateways.mqtt.session_state import Key

_FIRST = Format(
    "file of MQTT sessions",
    application_id=int.from_bytes(b"CtrM"),
    version=1,
    schema=(
        "CREATE TABLE sessions (user TEXT NOT NULL, client TEXT NOT NULL, record BLOB NOT NULL,"
        " checksum INTEGER NOT NULL, PRIMARY KEY (user, client))",
    ),
)
# Only the records have changed, and those of format 1 can still be read.
FORMAT = replace(_FIRST, version=2, earlier=_FIRST, migration=("PRAGMA user_version = 2",))


class Store:
    """Each method may raise FileError."""

    def __init__(self, data_dir: Path) -> None:
        self.path = data_dir / "mqtt.sqlite"
        self._database = open_database(self.path, FORMAT, synchronous="FULL")

    def close(self) -> None:
        self._database.close()

    def load(self) -> dict[Key, bytes | None]:
        """None for a record that is damaged."""
        try:
            rows = self._database.execute("SELECT user, client, record, checksum FROM sessions")
            return {
                (user, client): record if checksum == _checksum((user, client), record) else None
                for user, client, record, checksum in rows
            }
        except sqlite3.Error as error:
            raise explain(error, self.path, FORMAT) from None

    def save(self, records: dict[Key, bytes | None]) -> None:
        """All or none. None removes a session."""
        kept = [(*key, record, _checksum(key, record)) for key, record in records.items() if record]
        gone = [key for key, record in records.items() if not record]
        with transaction(self._database, self.path, FORMAT) as database:
            database.executemany("REPLACE INTO sessions VALUES (?, ?, ?, ?)", kept)
            database.executemany("DELETE FROM sessions WHERE user = ? AND client = ?", gone)


def _checksum(key: Key, record: bytes) -> int:
    return zlib.crc32(cbor2.dumps([*key, record]))
