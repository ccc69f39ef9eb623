"""Empty files beside a log, which tell when it has gone back in time.

Such a log is sound in itself, though the events since are gone from it. The files say what they
know in their names, which need no room on a full disk, and which a backup cannot overwrite.

- `log.count.N` is renamed after each commit, to the number of events ever logged. That is not
  synced, so it may lag, but it is never ahead of a whole log. It is ahead of a backup that was
  copied over the folder, and of a log whose write-ahead file was cut or damaged.
- The log holds that file's identity as its *mark*. So a folder that is itself a copy is noticed.
- `log.marker` is there to be deleted by an operator who has rolled back the whole disk.
- `log.epoch.N` stands for a start that the log had no room to store. It logged no events.
"""

import os
from contextlib import suppress
from pathlib import Path

from contrada.files.database import file_error, sync_folder
from contrada.files.identity import birth_nanoseconds, identity
from contrada.protocol.reasons import os_reason

MARKER_NAME = "log.marker"
_COUNT = "log.count"
_EPOCH = "log.epoch"


class Witness:
    def __init__(self, folder: Path) -> None:
        self.mark: int | None = None
        self._folder = folder
        self._counter: Path | str | None = None

    def vouches_for(self, mark: int, events: int) -> bool:
        """Whether a log with this mark and count is as it was left. This only reads."""
        try:
            counters = self._numbered(_COUNT)
            if not (self._folder / MARKER_NAME).exists() or max(counters, default=0) > events:
                return False
            for counter in counters.values():
                if identity(counter) == mark:
                    self.mark, self._counter = mark, counter
                    return True
            return self._vouches_as_in_version_0_1(mark, events)
        except FileNotFoundError:
            return False
        except OSError as error:
            raise file_error(
                f"{error.filename} cannot be read: {os_reason(error)}", error
            ) from None

    def _vouches_as_in_version_0_1(self, mark: int, events: int) -> bool:
        """Its mark is when it last touched the marker, and its count is a file's content."""
        marker, counter = self._folder / MARKER_NAME, self._folder / _COUNT
        times, born = marker.stat(), birth_nanoseconds(marker)
        is_original = born is not None and born <= mark == times.st_mtime_ns
        counted = int.from_bytes(counter.read_bytes()[:8])
        return (is_original or times.st_ctime_ns == mark) and counted <= events

    def renew(self, events: int) -> int:
        """Returns a new mark. Until the log has stored that, it is judged as it was before."""
        counter, marker = self._folder / f"{_COUNT}.{events}", self._folder / MARKER_NAME
        try:
            # The old ones stay until the new one exists, so that it cannot get their identity.
            (fresh := self._folder / f"{_COUNT}.new").touch()
            for old in self._numbered(_COUNT).values():
                old.unlink()
            self._counter = fresh.replace(counter)
            if not marker.exists():
                (self._folder / _COUNT).unlink(missing_ok=True)
                marker.touch()
            sync_folder(self._folder)
            return identity(counter)
        except OSError as error:
            message = f"{error.filename} cannot be written: {os_reason(error)}"
            raise file_error(message, error) from None

    def note(self, events: int) -> None:
        """Record how many events have ever been logged."""
        # The events are safe by now, and must be acknowledged whatever comes of this.
        if self._counter:
            renamed = f"{self._folder}/{_COUNT}.{events}"
            with suppress(OSError):
                os.replace(self._counter, renamed)
                self._counter = renamed

    def idle_epochs(self) -> list[int]:
        """The starts that the log had no room to store."""
        return list(self._numbered(_EPOCH))

    def note_idle_epoch(self, epoch: int) -> None:
        """Record such a start."""
        # Without it, a cursor in this epoch would get a needless gap after the next start.
        with suppress(OSError):
            (self._folder / f"{_EPOCH}.{epoch}").touch()

    def tidy(self, events: int) -> None:
        """Call this once the log has stored its mark and its epochs."""
        self.note(events)
        with suppress(OSError):
            for file in self._numbered(_EPOCH).values():
                file.unlink()
            (self._folder / _COUNT).unlink(missing_ok=True)

    def _numbered(self, stem: str) -> dict[int, Path]:
        files = self._folder.glob(f"{stem}.*")
        return {int(file.suffix[1:]): file for file in files if file.suffix[1:].isdecimal()}
