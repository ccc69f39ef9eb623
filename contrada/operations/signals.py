"""Ending in good order when told to."""

import signal
from collections.abc import Awaitable, Callable

import trio


async def until_signalled(work: Callable[[], Awaitable[None]]) -> bool:
    """Run `work`, and cancel it on Ctrl-C or SIGTERM. Returns whether a signal came."""
    signalled = False
    # The receiver stays open through the clean-up, so a second Ctrl-C cannot cut that short.
    with trio.open_signal_receiver(signal.SIGINT, signal.SIGTERM) as signals:
        async with trio.open_nursery() as nursery:

            async def cancel_on_signal() -> None:
                nonlocal signalled
                await anext(signals)
                signalled = True
                nursery.cancel_scope.cancel()

            nursery.start_soon(cancel_on_signal)
            await work()
            nursery.cancel_scope.cancel()
    return signalled
