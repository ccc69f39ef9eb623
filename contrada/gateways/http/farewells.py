"""Telling streams and WebSockets that the broker stops, before its process ends."""

from collections.abc import Iterator
from contextlib import contextmanager

import trio

_PATIENCE_SECONDS = 1.0


class Farewells:
    def __init__(self) -> None:
        self.have_begun = False
        self._awaited: dict[trio.CancelScope, trio.Event] = {}

    @contextmanager
    def awaited(self) -> Iterator[trio.CancelScope]:
        """A scope to enter, which a stop cancels. It then waits for the rest of this block."""
        self._awaited[scope := trio.CancelScope()] = trio.Event()
        if self.have_begun:
            scope.cancel()
        try:
            yield scope
        finally:
            self._awaited.pop(scope).set()

    async def say(self) -> None:
        """Call this once the broker has drained, so that all have had what they can get."""
        self.have_begun = True
        for scope in self._awaited:
            scope.cancel()
        with trio.move_on_after(_PATIENCE_SECONDS):
            for said in list(self._awaited.values()):
                await said.wait()
