"""How far `pub --file` has got."""

import contextlib
import time
from collections.abc import Callable
from typing import TextIO

from contrada.operations.tables import count_of
from contrada.protocol.limits import MIB


class Progress:
    """On a terminal, one line that is rewritten. In a log, a rare line, and none for a pipe."""

    def __init__(
        self, say: Callable[[str], None], stream: TextIO | None, every_seconds: float | None = None
    ) -> None:
        self._say = say
        self._terminal = stream if stream and stream.isatty() else None
        usual_seconds = 0.5 if self._terminal else 10
        self._every_seconds = usual_seconds if every_seconds is None else every_seconds
        self._due = time.monotonic() + self._every_seconds
        self._shown = ""

    def say(self, text: str) -> None:
        self.clear()
        self._say(text)

    def show(self, events: int, position: int, size: int | None) -> None:
        if position < MIB or time.monotonic() < self._due:
            return
        self._due = time.monotonic() + self._every_seconds
        doing = f"{count_of(events, 'event')} so far" if events else "checking the file"
        text = f"{doing}: {min(position / size, 1):.0%}" if size else doing
        if self._terminal:
            self._rewrite(text)
        elif size:
            self._say(text)

    def clear(self) -> None:
        if self._shown:
            self._rewrite("")

    def _rewrite(self, text: str) -> None:
        with contextlib.suppress(OSError):
            print(f"\r{text.ljust(len(self._shown))}", end="\r", file=self._terminal, flush=True)
        self._shown = text
