"""Calling a handler in the main thread at intervals, whatever that thread is waiting for."""

import _thread
import contextlib
import signal
import sys
import threading
from collections.abc import Callable, Iterator


@contextlib.contextmanager
def interrupting(seconds: float, handler: Callable[..., None]) -> Iterator[None]:
    """Windows has no timer signal, and the one that is simulated there does not end a read."""
    with contextlib.ExitStack() as stack:
        number = signal.SIGABRT if sys.platform == "win32" else signal.SIGALRM
        stack.callback(signal.signal, number, signal.signal(number, handler))
        if sys.platform == "win32":

            def tick() -> None:
                while not is_over.wait(seconds):
                    _thread.interrupt_main(number)

            is_over = threading.Event()
            (thread := threading.Thread(target=tick, daemon=True)).start()
            stack.callback(thread.join)
            stack.callback(is_over.set)
        else:
            signal.setitimer(signal.ITIMER_REAL, seconds, seconds)
            stack.callback(signal.setitimer, signal.ITIMER_REAL, 0)
        yield
