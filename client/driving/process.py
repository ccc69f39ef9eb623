"""What becomes of the open clients when their process forks or ends."""

import atexit
import contextlib
import os
import signal
import sys
import threading
from typing import Protocol

from contrada.client.driving.driver import Driver


class OpenClient(Protocol):
    driver: Driver

    def abandon(self) -> None:
        """Begin to close, from any thread, as the application will not."""

    def wait_until_closed(self) -> None: ...


open_clients: set[OpenClient] = set()
_hooked_pid = 0


def register(client: OpenClient) -> None:
    global _hooked_pid
    open_clients.add(client)
    is_first, _hooked_pid = _hooked_pid != os.getpid(), os.getpid()
    if is_first:
        atexit.register(id, _AfterExitHandlers())
    if _is_multiprocessing_child():
        from multiprocessing import util

        if is_first:
            # Such a child ends with os._exit, after only these finalizers. A fork server's child
            # drops those that were added while it imported the main module.
            _add_finalizer()
            util.register_after_fork(_add_finalizer, _add_finalizer)
        if util.is_exiting():
            _close_after_threads()


def _close_all() -> None:
    clients = list(open_clients)
    for client in clients:
        client.abandon()
    for client in clients:
        client.wait_until_closed()


class _AfterExitHandlers:
    """Any exit handler may still publish, or connect. So this waits until `atexit` lets go of its
    arguments, which is after the last handler, and before daemon threads are stopped."""

    def __del__(self) -> None:
        _close_all()


# multiprocessing


def _is_multiprocessing_child() -> bool:
    if (multiprocessing := sys.modules.get("multiprocessing")) is None:
        return False
    is_starting = getattr(multiprocessing.current_process(), "_inheriting", False)
    return is_starting or multiprocessing.parent_process() is not None


def _add_finalizer(_: object = None) -> None:
    sys.modules["multiprocessing.util"].Finalize(None, _close_after_threads, exitpriority=0)


def _close_after_threads() -> None:
    """A child waits for its threads only after its finalizers, and they may still publish."""
    others = [t for t in threading.enumerate() if not (t.daemon or t is threading.main_thread())]

    def close() -> None:
        for thread in others:
            thread.join()
        _close_all()

    if open_clients:
        threading.Thread(target=close, daemon=False).start()


def guard_against_terminate() -> None:
    """Leaving `with Pool()` sends its workers SIGTERM, just after their last publish.

    The handler stands only while a client is open, and never in place of the application's.
    """
    if (
        threading.current_thread() is threading.main_thread()
        and _is_multiprocessing_child()
        and signal.getsignal(signal.SIGTERM) in (signal.SIG_DFL, _on_terminate)
    ):
        signal.signal(signal.SIGTERM, _on_terminate if open_clients else signal.SIG_DFL)


def _on_terminate(number: int, _: object) -> None:
    if any(client.driver.is_reentered for client in list(open_clients)):
        threading.Timer(0.001, os.kill, (os.getpid(), number)).start()
        return
    signal.signal(number, signal.SIG_DFL)
    try:
        _close_all()
    finally:
        signal.raise_signal(number)


# Forking


def _disown_all() -> None:
    while open_clients:
        client = open_clients.pop()
        client.driver.disown()
        # It must never be collected, even at exit. SQLite would delete the parent's write-ahead
        # log as it closed, and the event loop would unregister the parent's sockets.
        with contextlib.suppress(ImportError):
            import ctypes

            ctypes.pythonapi.Py_IncRef(ctypes.py_object(client))


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_disown_all)
