"""Saying what to write when `connect` or `connect_sync` is used without its block."""

import functools
from collections.abc import Callable
from typing import Any, NoReturn, TypeVar, cast

Function = TypeVar("Function", bound=Callable[..., object])


class _Unentered:
    advice: str

    def __init__(self, manager: Any) -> None:
        self._manager = manager

    def __getattr__(self, name: str) -> NoReturn:
        raise AttributeError(f"this is not yet a client, and has no {name}: {self.advice}")

    def _kept_by(self, client: Any) -> Any:
        """A manager that was entered by hand and dropped must not close its client."""
        client._driver.block = self._manager
        return client

    def _refuse(self, *_: object) -> NoReturn:
        raise TypeError(self.advice)


class _AsyncBlock(_Unentered):
    advice = "write `async with contrada.connect(...) as client`, or use connect_sync"
    __await__ = __enter__ = __exit__ = _Unentered._refuse

    async def __aenter__(self) -> Any:
        return self._kept_by(await self._manager.__aenter__())

    def __aexit__(self, *outcome: object) -> Any:
        return self._manager.__aexit__(*outcome)


class _Block(_Unentered):
    advice = "write `with contrada.connect_sync(...) as client`, or use connect"
    __await__ = __aenter__ = __aexit__ = _Unentered._refuse

    def __enter__(self) -> Any:
        return self._kept_by(self._manager.__enter__())

    def __exit__(self, *outcome: object) -> Any:
        return self._manager.__exit__(*outcome)


def explains_misuse(connect: Function) -> Function:
    """Type checkers see the plain context manager, so they too refuse what this refuses."""

    @functools.wraps(connect)
    def wrapped(*arguments: object, **options: object) -> _Unentered:
        manager = connect(*arguments, **options)
        return _Block(manager) if hasattr(manager, "__enter__") else _AsyncBlock(manager)

    return cast(Function, wrapped)
