"""The latest relayed events that were let in, and the number that each was given, in SQLite."""

import sqlite3
from collections.abc import Iterable
from pathlib import Path

from contrada.files.database import Format, open_database, transaction
from contrada.protocol.priorities import PRIORITIES

MAX_REMEMBERED = 1_000_000
"""Of each priority."""

FORMAT = Format(
    "list of relayed events",
    application_id=int.from_bytes(b"CtrR"),
    version=1,
    schema=(
        "CREATE TABLE events (priority INTEGER NOT NULL, number INTEGER NOT NULL,"
        " id BLOB NOT NULL UNIQUE, PRIMARY KEY (priority, number)) WITHOUT ROWID",
    ),
)
_ADD = "INSERT OR IGNORE INTO events VALUES (?, ?, ?)"
_TRIM = "DELETE FROM events WHERE priority = ? AND number < ?"
_TAKE_BACK = "DELETE FROM events WHERE priority = ? AND number >= ?"


class Relayed:
    def __init__(self, path: Path | None, capacity: int = MAX_REMEMBERED) -> None:
        self._capacity = capacity
        self._path = path or Path(":memory:")
        self._next_numbers = [0 for _ in PRIORITIES]
        if path:
            self._database = open_database(path, FORMAT, synchronous="FULL")
        else:
            self._database = sqlite3.connect(
                self._path, isolation_level=None, check_same_thread=False
            )
            self._database.execute(FORMAT.schema[0])

    def close(self) -> None:
        self._database.close()

    def go_on_from(self, next_numbers: list[int]) -> None:
        """For each priority. Those from there on never reached the log, and so may come again."""
        with transaction(self._database, self._path, FORMAT) as database:
            database.executemany(_TAKE_BACK, enumerate(next_numbers))
        self._next_numbers = list(next_numbers)

    def admit(self, events: Iterable[tuple[int, bytes]]) -> list[int | None]:
        """For each priority and id, the event's number, or None if it is a repeat."""
        numbers, following = list[int | None](), self._next_numbers
        with transaction(self._database, self._path, FORMAT) as database:
            for priority, id in events:
                is_new = database.execute(_ADD, (priority, following[priority], id)).rowcount
                numbers.append(following[priority] if is_new else None)
                following[priority] += is_new
            database.executemany(_TRIM, enumerate(each - self._capacity for each in following))
        return numbers
