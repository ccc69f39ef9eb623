"""What stands at the broker until it is closed, and how it is opened."""

import contextlib
from collections.abc import Awaitable, Callable, Generator
from typing import TYPE_CHECKING, Any, Generic, NoReturn, Self, TypeVar

from contrada.client.core.requests import Request
from contrada.client.driving.driver import Driver
from contrada.errors import ClosedError


class Handle:
    _driver: Driver

    def _undo(self, cleanly: bool) -> Request | None:
        raise NotImplementedError

    async def _confirm(self, request: Request) -> Self:
        try:
            await self._driver.answer(request)
        except BaseException:
            # The caller never gets the handle, so nobody else could close it.
            self._undo(cleanly=False)
            raise
        return self

    async def close(self) -> None:
        """Withdraw it from the brokers. Closing twice, or after the client, does nothing."""
        if not self._driver.is_inherited and (request := self._undo(cleanly=True)):
            with contextlib.suppress(ClosedError):
                await self._driver.answer(request)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, kind: object, error: BaseException | None, trace: object) -> None:
        if error is None:
            await self.close()
        elif not self._driver.is_inherited:
            self._undo(cleanly=False)


H = TypeVar("H", bound=Handle)


class Opening(Generic[H]):
    """Await it, or enter it with `async with` to have the result closed on leaving."""

    def __init__(self, open: Callable[[], Awaitable[H]]) -> None:
        self._open = open

    def __await__(self) -> Generator[Any, None, H]:
        return self._open().__await__()

    async def __aenter__(self) -> H:
        self._handle = await self._open()
        return self._handle

    async def __aexit__(self, *outcome: Any) -> None:
        await self._handle.__aexit__(*outcome)

    if not TYPE_CHECKING:

        def __enter__(self):
            raise TypeError("write `async with` here, or use connect_sync")

        __exit__ = None

        def __aiter__(self):
            raise TypeError("open it first: `async with ... as events`, and then `async for`")


class Unentered:
    """Says what to write when the result of `connect` or `connect_sync` is used as a client."""

    _advice: str

    if not TYPE_CHECKING:

        def __getattr__(self, name):
            raise AttributeError(f"this is not yet a client, and has no {name}: {self._advice}")

    def _refuse(self, *_: object) -> NoReturn:
        raise TypeError(self._advice)
