"""Running the application's log handlers where they cannot hold a blocking client up.

A handler may publish. One thread then holds the handler's lock and waits for the client, so the
client must never wait for that lock.
"""

import logging
import queue
import threading
from collections.abc import Callable

logger = logging.getLogger("contrada.client")

# Long enough that a record is nearly always written before what it tells of can be seen.
_PATIENCE_SECONDS = 0.2


class LogThread:
    def __init__(self, must_not_wait: Callable[[], bool]) -> None:
        self._must_not_wait = must_not_wait
        self._records: queue.SimpleQueue[tuple[logging.LogRecord, threading.Event] | None]
        self._records = queue.SimpleQueue()
        self._thread: threading.Thread | None = None
        self._last_handled: threading.Event | None = None
        _running.add(self)

    @property
    def is_current(self) -> bool:
        return self._thread is threading.current_thread()

    def stop(self) -> None:
        _running.discard(self)
        self._records.put(None)
        if self._thread and not self.is_current:
            self._thread.join(_PATIENCE_SECONDS)

    def takes(self, record: logging.LogRecord) -> bool:
        if not self._must_not_wait():
            return False
        if self._thread is None:
            thread = threading.Thread(target=self._run, name="contrada log", daemon=True)
            try:
                thread.start()
            except RuntimeError:  # Some versions of Python start none at exit.
                return False
            self._thread = thread
        is_idle = self._last_handled is None or self._last_handled.is_set()
        handled = self._last_handled = threading.Event()
        self._records.put((record, handled))
        if is_idle:
            handled.wait(_PATIENCE_SECONDS)
        return True

    def _run(self) -> None:
        for record, handled in iter(self._records.get, None):
            try:
                logger.callHandlers(record)
            except Exception:
                logging.Handler().handleError(record)
            handled.set()


_running: set[LogThread] = set()
logger.addFilter(lambda record: not any(each.takes(record) for each in list(_running)))
