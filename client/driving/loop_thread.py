"""The event loop of a blocking client, in a thread of its own."""

import asyncio
import contextlib
import os
import queue
import selectors
import sys
import threading
import time
from typing import TypeVar

from contrada.errors import Error, InputError

T = TypeVar("T")

_TURN_SECONDS = 0.001
_SIGNAL_SECONDS = 0.1

# Under gevent a thread is a greenlet, and asyncio allows one loop among all those of a real thread.
# So the first serves every client, and never stops.
_shared: dict[int, "LoopThread"] = {}


class LoopThread:
    def __init__(self) -> None:
        # With no selector given, asyncio would log its choice, perhaps to a handler that publishes.
        self.loop = asyncio.SelectorEventLoop(selectors.DefaultSelector())
        self._thread: threading.Thread | None = None
        self._ident: int | None = None

    @staticmethod
    def start() -> "LoopThread":
        new = LoopThread()
        started: queue.SimpleQueue[LoopThread | Error] = queue.SimpleQueue()
        arguments = threading.get_native_id(), started
        new._thread = threading.Thread(None, new._run, "contrada", arguments, daemon=True)
        try:
            new._thread.start()
        except RuntimeError:
            # Python 3.12 starts none at exit. The loop then runs whenever its caller waits.
            new._thread = None
            return new
        if isinstance(serving := started.get(), Error):
            raise serving
        return serving

    @property
    def is_current(self) -> bool:
        return self._ident == threading.get_ident()

    def receive(self, answer: "queue.SimpleQueue[T]") -> T:
        """Wait for what the loop will put there."""
        while self._thread is None and answer.empty():
            self.loop.call_later(_TURN_SECONDS, self.loop.stop)
            self._run_loop()
        while sys.platform == "win32":
            # There, Ctrl-C does not end a wait.
            with contextlib.suppress(queue.Empty):
                return answer.get(timeout=_SIGNAL_SECONDS)
        return answer.get()

    def stop(self) -> None:
        if self._thread is None:
            self.loop.close()
        elif self not in _shared.values():
            with contextlib.suppress(RuntimeError):  # It has stopped already.
                self.loop.call_soon_threadsafe(self.loop.stop)
            self._thread.join()

    def _run(self, starter: int, started: "queue.SimpleQueue[LoopThread | Error]") -> None:
        with contextlib.closing(self.loop):
            if starter in _shared:
                started.put(_shared[starter])
            elif asyncio._get_running_loop():
                advice = "write `async with contrada.connect(...)` in that loop"
                started.put(InputError(f"under gevent, asyncio allows only one loop: {advice}"))
            else:
                if starter == threading.get_native_id():
                    _shared[starter] = self
                started.put(self)
                self._run_loop()

    def _run_loop(self) -> None:
        try:
            self._ident = threading.get_ident()
            self.loop.run_forever()
        finally:
            self._ident = None


def _park_inherited() -> None:
    """Greenlets outlive a fork, and this one would take what is meant for its parent."""

    def park() -> None:
        while True:
            time.sleep(3600)

    while _shared:
        _shared.popitem()[1].loop.call_soon(park)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_park_inherited)
