"""Showing what a client logs: gaps, and connections lost and regained."""

import contextlib
import logging
from collections.abc import Callable, Iterator


@contextlib.contextmanager
def client_log_shown(say: Callable[[str], None]) -> Iterator[None]:
    """A connection is news only after one was lost."""

    class Handler(logging.Handler):
        def emit(self, record: logging.LogRecord) -> None:
            say(("warning: " if record.levelno > logging.INFO else "") + record.getMessage())
            logger.setLevel(logging.INFO)

    logger, handler = logging.getLogger("contrada.client"), Handler()
    logger.addHandler(handler)
    try:
        yield
    finally:
        logger.removeHandler(handler)
        # What closing would log, the command says in its own terms.
        logger.addHandler(logging.NullHandler())
