"""trio in a thread. trio's own `from_thread` would refuse a test that itself runs on trio."""

import threading
from collections.abc import Awaitable, Callable
from concurrent.futures import Future

import trio

from contrada.errors import ClosedError


class Loop:
    def __init__(self) -> None:
        self._started = threading.Event()
        self._thread = threading.Thread(target=trio.run, args=(self._main,), daemon=True)
        self._thread.start()
        self._started.wait()

    def run(self, function: Callable[[], Awaitable[None]]) -> None:
        outcome: Future[None] = Future()

        async def call() -> None:
            try:
                await function()
                outcome.set_result(None)
            except Exception as error:
                outcome.set_exception(error)
            finally:
                outcome.cancel()

        try:
            self._token.run_sync_soon(self.nursery.start_soon, call)
        except trio.RunFinishedError:
            raise ClosedError("the cluster has ended: use it inside its block") from None
        outcome.result()

    def close(self) -> None:
        self._token.run_sync_soon(self.nursery.cancel_scope.cancel)
        self._thread.join()

    async def _main(self) -> None:
        self._token = trio.lowlevel.current_trio_token()
        async with trio.open_nursery() as self.nursery:
            self._started.set()
            await trio.sleep_forever()
