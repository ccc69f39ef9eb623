"""What signals mean to a long-running command."""

import math
import os
import signal
from collections.abc import AsyncIterator, Awaitable, Callable

import trio

from contrada.operations.service.logs import logger

_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
_TERMINAL_CHECK_SECONDS = 0.5
_JUST_NOW_SECONDS = 3.0


class Orders:
    """What a service has been told to do."""

    def __init__(self) -> None:
        self.until_stop = trio.CancelScope()
        """Serve inside this, and drain after it."""
        self._reload = trio.Event()

    def reload(self) -> None:
        self._reload.set()

    async def wait_for_reload(self) -> None:
        """Any number that come during one reload call for one more."""
        await self._reload.wait()
        self._reload = trio.Event()


def run_service(work: Callable[[Orders], Awaitable[None]]) -> None:
    """SIGHUP orders a reload, and Ctrl-C or SIGTERM a stop. A second of those cancels `work`.

    If the caller has blocked SIGHUP, one that came meanwhile counts.
    """
    terminal = _Terminal()

    async def main() -> None:
        orders = Orders()
        with trio.open_signal_receiver(*_SIGNALS) as signals:
            signal.pthread_sigmask(signal.SIG_UNBLOCK, _SIGNALS)
            async with trio.open_nursery() as nursery:
                nursery.start_soon(terminal.watch)
                nursery.start_soon(_obey, signals, orders, terminal, nursery.cancel_scope)
                await work(orders)
                nursery.cancel_scope.cancel()

    # Until the receiver is open, they wait. The handlers below would swallow them.
    signal.pthread_sigmask(signal.SIG_BLOCK, _SIGNALS)
    # trio hands back what it has not read, and a late signal must not change the exit code.
    for number in _SIGNALS:
        signal.signal(number, lambda *_: None)
    try:
        trio.run(main)
    finally:
        for number in _SIGNALS:
            signal.signal(number, signal.SIG_IGN)


async def _obey(
    signals: AsyncIterator[int], orders: Orders, terminal: "_Terminal", whole: trio.CancelScope
) -> None:
    was_told_to_stop = False
    async for number in signals:
        if number != signal.SIGHUP:
            if was_told_to_stop:
                logger.warning("told again to stop: the drain is cut short")
                whole.cancel()
            was_told_to_stop = True
            orders.until_stop.cancel()
        elif terminal.has_just_closed():
            orders.until_stop.cancel()
        else:
            orders.reload()


class _Terminal:
    """A closing terminal sends SIGHUP too, and means it in the old sense.

    A command that has been left running without its terminal must still take it as a reload.
    """

    def __init__(self) -> None:
        is_under_nohup = signal.getsignal(signal.SIGHUP) == signal.SIG_IGN
        self._descriptors = [] if is_under_nohup else list(filter(os.isatty, range(3)))
        self._closed_at = math.inf

    async def watch(self) -> None:
        if self._descriptors:
            while self._is_open():
                await trio.sleep(_TERMINAL_CHECK_SECONDS)
            self._closed_at = trio.current_time()

    def has_just_closed(self) -> bool:
        return not self._is_open() and trio.current_time() < self._closed_at + _JUST_NOW_SECONDS

    def _is_open(self) -> bool:
        return all(map(os.isatty, self._descriptors))
