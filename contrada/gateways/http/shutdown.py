"""Telling streams and WebSockets that the broker stops, before its process ends."""

from collections.abc import Iterator
from contextlib import contextmanager

import trio

_PATIENCE_SECONDS = 1.0


class Shutdown:
    def __init__(self) -> None:
        self.has_begun = False
        self._streams: dict[trio.CancelScope, trio.Event] = {}

    @contextmanager
    def stream(self) -> Iterator[trio.CancelScope]:
        """A scope for a stream to enter. A stop cancels it, and waits for the rest of the block."""
        self._streams[scope := trio.CancelScope()] = trio.Event()
        if self.has_begun:
            scope.cancel()
        try:
            yield scope
        finally:
            self._streams.pop(scope).set()

    async def close_streams(self) -> None:
        """Call this once the broker has drained, so that all have had what they can get."""
        self.has_begun = True
        for scope in self._streams:
            scope.cancel()
        with trio.move_on_after(_PATIENCE_SECONDS):
            for ended in list(self._streams.values()):
                await ended.wait()
