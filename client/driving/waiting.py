"""Tasks that wait for something about a key to change."""

import asyncio
from collections.abc import Awaitable

import anyio

from contrada.client.driving import clock


def is_asyncio() -> bool:
    return anyio.get_cancelled_exc_class() is asyncio.CancelledError


def move_on_at(deadline: float | None) -> anyio.CancelScope:
    """`deadline` is by `clock.steady`, and None is never."""
    return anyio.move_on_after(None if deadline is None else deadline - clock.steady())


class Waiters:
    """On asyncio a bare future does, which spares making an event for each wait."""

    def __init__(self, loop: asyncio.AbstractEventLoop | None) -> None:
        self._loop = loop or (asyncio.get_running_loop() if is_asyncio() else None)
        self._futures: dict[object, list[asyncio.Future[None]]] = {}
        self._events: dict[object, anyio.Event] = {}

    def wait(self, key: object) -> Awaitable[None]:
        if self._loop is None:
            if key not in self._events:
                self._events[key] = anyio.Event()
            return self._events[key].wait()
        futures = self._futures.setdefault(key, [])
        # Those that timed out would pile up on a key that never changes.
        if futures and (futures[0].done() or futures[-1].done()):
            futures[:] = [each for each in futures if not each.done()]
        futures.append(future := self._loop.create_future())
        return future

    def wake(self, key: object) -> None:
        if self._loop is None and (event := self._events.pop(key, None)):
            event.set()
        for future in self._futures.pop(key, ()):
            if not future.done():
                future.set_result(None)

    def wake_all(self) -> None:
        for key in [*self._events, *self._futures]:
            self.wake(key)
