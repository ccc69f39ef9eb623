"""A client's unacknowledged events and durable cursors, in SQLite.

Each write reaches the operating system before it returns, so it survives the process. It is not
synced to the disk, which would make each `publish` wait for that: a power cut can lose the last.
Only a transaction that acknowledges events is synced, or its outputs could be sent and forgotten.

SQLite does not notice damage inside a value, which would alter an event or move a cursor. So each
row ends in a checksum of the rest, and all are checked as the file is opened.
"""

import logging
import os
import sqlite3
from collections.abc import Iterable, Mapping
from pathlib import Path

from contrada.client.core.state import CLOCKS, Outgoing
from contrada.files.database import Format, damaged, explain, open_database, sealed, transaction

logger = logging.getLogger("contrada.client")

FORMAT = Format(
    "state file",
    application_id=int.from_bytes(b"CtrS"),
    version=1,
    schema=(
        "CREATE TABLE events (priority INTEGER NOT NULL, number INTEGER NOT NULL,"
        " publisher TEXT NOT NULL, names BLOB NOT NULL, row BLOB NOT NULL, payload BLOB,"
        " joined INTEGER NOT NULL, checksum INTEGER NOT NULL, PRIMARY KEY (priority, number))",
        "CREATE TABLE cursors (name TEXT PRIMARY KEY, cursor BLOB NOT NULL,"
        " checksum INTEGER NOT NULL)",
    ),
)
_EVENT = "number, publisher, names, row, payload, joined"
_SAVE_CURSOR = "REPLACE INTO cursors VALUES (?, ?, ?)"
_COLUMNS = {"events": f"priority, {_EVENT}, checksum", "cursors": "name, cursor, checksum"}


class StateFile:
    def __init__(self, path: str | os.PathLike[str]) -> None:
        self._path = Path(path)
        self._database = open_database(self._path, FORMAT, synchronous="NORMAL")
        self._saved = {CLOCKS}
        """A failure to save these does no worse than repeat events, and so is only logged."""
        if fault := self._find_damage():
            self.close()
            raise damaged(self._path, FORMAT, fault)

    def close(self) -> None:
        self._database.close()

    def events(self, priority: int) -> Iterable[Outgoing]:
        statement = f"SELECT {_EVENT} FROM events WHERE priority = ? ORDER BY number"
        return list(map(Outgoing._make, self._run(statement, priority)))

    def add_events(
        self, priority: int, events: list[Outgoing], cursors: Mapping[str, bytes] | None = None
    ) -> None:
        """All or none, with the cursors."""
        # A row that could not be removed may still have such a number.
        statement = "REPLACE INTO events VALUES (?, ?, ?, ?, ?, ?, ?, ?)"
        rows = [sealed(priority, *event[:-1], int(event.joined)) for event in events]
        if cursors:
            self._run("PRAGMA synchronous = FULL")
        try:
            with transaction(self._database, self._path, FORMAT) as database:
                database.executemany(statement, rows)
                for cursor in (cursors or {}).items():
                    database.execute(_SAVE_CURSOR, sealed(*cursor))
        finally:
            if cursors:
                self._try("PRAGMA synchronous = NORMAL")

    def remove_events(self, priority: int, first: int, last: int) -> None:
        statement = "DELETE FROM events WHERE priority = ? AND number BETWEEN ? AND ?"
        self._try(statement, priority, first, last)

    def load_cursor(self, name: str) -> bytes | None:
        found = self._run("SELECT cursor FROM cursors WHERE name = ?", name).fetchone()
        if found is None:
            return None
        self._saved.add(name)
        return bytes(found[0])

    def save_cursor(self, name: str, data: bytes) -> None:
        run = self._try if name in self._saved else self._run
        run(_SAVE_CURSOR, *sealed(name, data))
        self._saved.add(name)

    def delete_cursor(self, name: str) -> bool:
        self._saved.discard(name)
        return self._run("DELETE FROM cursors WHERE name = ?", name).rowcount > 0

    def _find_damage(self) -> str | None:
        try:
            # Unlike the quick check at opening, this compares each index with its table.
            [verdict] = self._database.execute("PRAGMA integrity_check(1)").fetchone()
            if verdict != "ok":
                return str(verdict.splitlines()[-1])
            for table, columns in _COLUMNS.items():
                rows = self._database.execute(f"SELECT {columns} FROM {table}")
                if any(row != sealed(*row[:-1]) for row in rows):
                    return f"one of its {table} does not match its checksum"
        except (sqlite3.Error, UnicodeDecodeError) as error:
            return f"{error!s:.100}"
        return None

    def _run(self, statement: str, *values: object) -> sqlite3.Cursor:
        try:
            return self._database.execute(statement, values)
        except sqlite3.Error as error:
            raise explain(error, self._path, FORMAT) from None

    def _try(self, statement: str, *values: object) -> None:
        """For a write whose failure can only make something happen twice."""
        try:
            self._database.execute(statement, values)
        except sqlite3.Error as error:
            logger.warning("%s", explain(error, self._path, FORMAT))
