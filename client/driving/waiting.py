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
        self._first: dict[object, asyncio.Future[None]] = {}
        self._others: dict[object, list[asyncio.Future[None]]] = {}
        """Most keys have only one task that waits, and so need no list."""
        self._events: dict[object, anyio.Event] = {}

    def wait(self, key: object) -> Awaitable[None]:
        if self._loop is None:
            if key not in self._events:
                self._events[key] = anyio.Event()
            return self._events[key].wait()
        future = self._loop.create_future()
        if self._first.setdefault(key, future) is not future:
            others = self._others.setdefault(key, [])
            # Those that timed out would pile up on a key that never changes.
            if others and (others[0].done() or others[-1].done()):
                others[:] = [each for each in others if not each.done()]
            others.append(future)
        return future

    def wake(self, key: object) -> bool:
        """Whether anything had waited for it."""
        if (first := self._first.pop(key, None)) is not None:
            for future in (first, *self._others.pop(key, ())):
                if not future.done():
                    future.set_result(None)
        elif event := self._events.pop(key, None):
            event.set()
        else:
            return False
        return True

    def wake_all(self) -> None:
        for key in [*self._events, *self._first]:
            self.wake(key)
