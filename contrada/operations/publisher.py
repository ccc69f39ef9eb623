"""A client for a command that must end: unlike the library's, it gives up on an absent broker."""

import contextlib
import signal
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import contrada
from contrada.errors import Error
from contrada.operations.access import Access
from contrada.operations.client_log import client_log_shown
from contrada.operations.tables import count_of

_CHECK_SECONDS = 0.1


@dataclass(frozen=True, slots=True)
class Destination:
    access: Access
    promise: contrada.Filter | None
    state_file: str | None
    patience_seconds: float


@contextlib.contextmanager
def publisher(to: Destination, say: Callable[[str], None]) -> Iterator[contrada.SyncClient]:
    """The caller flushes. An error gets a note of what was left unacknowledged."""
    options = to.access.options
    options.update({"state_file": to.state_file, "wait": to.state_file is None, "close_timeout": 0})
    with contrada.connect_sync(to.access.urls, **options) as client:
        try:
            with client_log_shown(say), _giving_up(client, to):
                if to.promise is not None:
                    client.advertise(to.promise)
                yield client
        except Error as error:
            if left := client.events_unacknowledged:
                error.add_note(_fate(left, to.state_file))
            raise


def _fate(left: int, state_file: str | None) -> str:
    if state_file is None:
        return (
            f"Not acknowledged, and so perhaps not published: the last {count_of(left, 'event')}."
        )
    return (
        f"Not acknowledged, but kept: the last {count_of(left, 'event')}. To send what is kept: "
        f"contrada pub --state-file {state_file}"
    )


@contextlib.contextmanager
def _giving_up(client: contrada.SyncClient, to: Destination) -> Iterator[None]:
    """By a signal, as only that ends a wait for the broker and a wait for input alike."""
    last_connected = time.monotonic()

    def check(*_: object) -> None:
        nonlocal last_connected
        if client.connected:
            last_connected = time.monotonic()
        elif time.monotonic() - last_connected > to.patience_seconds:
            signal.setitimer(signal.ITIMER_REAL, 0)
            raise Error(
                f"gave up after {to.patience_seconds:g} s without a connection to "
                f"{' or '.join(to.access.urls)} (--give-up-after)"
            )

    previous = signal.signal(signal.SIGALRM, check)
    signal.setitimer(signal.ITIMER_REAL, _CHECK_SECONDS, _CHECK_SECONDS)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, previous)
