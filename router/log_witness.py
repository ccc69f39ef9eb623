"""Two small files beside a log, which tell when it has gone back in time.

Such a log is sound in itself, though the events since are gone from it.

- A restored folder: each start touches a marker, and the log notes that file's time of change,
  which no copy can keep.
- A log that was restored alone, or whose write-ahead file was cut or damaged, which SQLite takes
  for a crash: after each commit, the count of events is written here. That is not synced, so it
  may lag, but it is never ahead of a whole log.
"""

import os
from contextlib import suppress
from pathlib import Path

from contrada.errors import FileError
from contrada.protocol.reasons import os_reason

MARKER_NAME = "log.marker"
COUNT_NAME = "log.count"
_COUNT_SIZE = 8


class Witness:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._descriptor: int | None = None

    def begin(self, marked: int, events: int) -> tuple[bool, int]:
        """Whether a log with this mark and count is as it was left, and its new mark."""
        marker, counter = self._folder / MARKER_NAME, self._folder / COUNT_NAME
        try:
            if self._descriptor is None:
                self._descriptor = os.open(counter, os.O_RDWR | os.O_CREAT, 0o666)
            counted = int.from_bytes(os.pread(self._descriptor, _COUNT_SIZE, 0))
            found = marker.stat().st_ctime_ns if marker.exists() else None
            marker.touch()
            return found == marked and counted <= events, marker.stat().st_ctime_ns
        except OSError as error:
            raise FileError(
                f"{error.filename or counter} cannot be written: {os_reason(error)}"
            ) from None

    def note(self, events: int) -> None:
        # The events are safe by now, and must be acknowledged whatever comes of this.
        if self._descriptor is not None:
            with suppress(OSError):
                os.pwrite(self._descriptor, events.to_bytes(_COUNT_SIZE), 0)

    def close(self) -> None:
        if self._descriptor is not None:
            os.close(self._descriptor)
            self._descriptor = None
