"""The loop behind every `get` and `async for`. `blocking_handles` has its twin for threads."""

from typing import Generic, Self, TypeVar

from contrada.client.api.arguments import Seconds, deadline_after
from contrada.client.driving.driver import Driver
from contrada.errors import ClosedError

T = TypeVar("T")


class Reader(Generic[T]):
    """A subclass says how to take items without waiting, and how to wait for more."""

    _driver: Driver

    def _take(self, many: bool) -> list[T] | None:
        """Empty if none is ready. None if it broke off its search, to let other tasks run."""
        raise NotImplementedError

    async def _wait(self, deadline: float | None, broke_off: bool) -> None:
        """Wait until `_take` is worth another try, or raise TimedOutError."""
        raise NotImplementedError

    async def _read(self, timeout: Seconds | None, many: bool) -> list[T]:
        deadline = None if timeout is None else deadline_after(timeout)
        # Nothing is awaited once an item is taken, so cancelling cannot lose one.
        if self._driver.should_yield:
            await self._driver.yield_now()
        while not (items := self._take(many)):
            await self._wait(deadline, items is None)
        return items

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> T:
        try:
            return (await self._read(None, False))[0]
        except ClosedError:
            raise StopAsyncIteration from None
