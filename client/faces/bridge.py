"""The way from the blocking classes to their async twins, which live in another thread."""

from collections.abc import Awaitable, Callable
from concurrent.futures import CancelledError
from typing import TypeVar

from anyio.from_thread import BlockingPortal

from contrada.client.driving.driver import Driver
from contrada.errors import ClosedError

T = TypeVar("T")


class Bridge:
    def __init__(self, portal: BlockingPortal, driver: Driver) -> None:
        self.driver = driver
        self._portal = portal

    def run(self, function: Callable[..., Awaitable[T]], *arguments: object) -> T:
        async def call() -> T:
            return await function(*arguments)

        try:
            future = self._portal.start_task_soon(call)
        except RuntimeError:
            raise ClosedError("the client is closed") from None
        try:
            return future.result()
        except KeyboardInterrupt:
            future.cancel()
            raise
        except CancelledError:  # An exception has ended the client's block, in another thread.
            raise ClosedError("the client is closed") from None


def documented_as(twin: type) -> Callable[[type[T]], type[T]]:
    """Give a class's public methods and properties the docstrings of its twin's."""

    def document(kind: type[T]) -> type[T]:
        for name, member in vars(kind).items():
            if not name.startswith("_"):
                member.__doc__ = getattr(twin, name).__doc__
        return kind

    return document
