"""A client for a command that must end: unlike the library's, it gives up on an absent broker."""

import contextlib
import math
import shlex
import signal
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import contrada
from contrada.errors import Error
from contrada.operations.access import Access
from contrada.operations.client_log import client_log_shown
from contrada.operations.publishing.alarm import interrupting
from contrada.operations.tables import count_of

_CHECK_SECONDS = 0.1
_CHECKS_WHILE_HELD = 5


@dataclass(frozen=True, slots=True)
class Destination:
    access: Access
    advertisement: contrada.Filter | None
    state_file: str | None
    timeout_seconds: float


class Interrupter:
    """Ends a command on Ctrl-C, or when its broker stays away, by raising from a signal.

    Only a signal ends a wait for the broker and a wait for input alike. But one that fell between
    sending an event and counting it would falsify the account. So between `hold` and `release` it
    is put off, unless that lasts, which means that the event still waits for room.
    """

    def __init__(self, client: contrada.SyncClient, to: Destination) -> None:
        self._client = client
        self._to = to
        self._last_connected = time.monotonic()
        self._is_held = False
        self._due: BaseException | None = None
        self._checks_left = 0

    def hold(self) -> None:
        self._is_held = True

    def release(self) -> None:
        self._is_held = False
        if reason := self._due:
            self._due = None
            raise reason

    @contextlib.contextmanager
    def watching(self) -> Iterator[None]:
        previous = {}
        for number in (signal.SIGINT, signal.SIGTERM):
            if signal.getsignal(number) is signal.default_int_handler:
                previous[number] = signal.signal(number, lambda *_: self._stop(KeyboardInterrupt()))
        try:
            with interrupting(_CHECK_SECONDS, self._check):
                yield
        finally:
            for number, handler in previous.items():
                signal.signal(number, handler)

    def _check(self, *_: object) -> None:
        if self._due:
            self._checks_left -= 1
            if not self._checks_left:
                self.release()
        elif self._client.connected:
            self._last_connected = time.monotonic()
        elif time.monotonic() - self._last_connected > self._to.timeout_seconds:
            self._last_connected = math.inf
            self._stop(
                Error(
                    f"gave up after {self._to.timeout_seconds:g} s without a connection to "
                    f"{' or '.join(self._to.access.urls)} (--give-up-after)"
                )
            )

    def _stop(self, reason: BaseException) -> None:
        if not self._is_held:
            raise reason
        if not self._due:
            self._due, self._checks_left = reason, _CHECKS_WHILE_HELD


@contextlib.contextmanager
def interruptible_client(
    to: Destination, say: Callable[[str], None]
) -> Iterator[tuple[contrada.SyncClient, Interrupter]]:
    """Connect a client that Ctrl-C or a long outage interrupts. The caller must flush it."""
    options = to.access.options
    options.update({"state_file": to.state_file, "wait": to.state_file is None, "close_timeout": 0})
    with contrada.connect_sync(to.access.urls, **options) as client:
        interrupter = Interrupter(client, to)
        with client_log_shown(say), interrupter.watching():
            if to.advertisement is not None:
                client.advertise(to.advertisement)
            yield client, interrupter


@contextlib.contextmanager
def publisher(to: Destination, say: Callable[[str], None]) -> Iterator[contrada.SyncClient]:
    """Connect a client. An error in the block gets a note of what was left unacknowledged."""
    with interruptible_client(to, say) as (client, _):
        try:
            yield client
        except Error as error:
            if left := client.events_unacknowledged:
                error.add_note(
                    describe_unacknowledged(f"the last {count_of(left, 'event')}", to.state_file)
                )
            raise


def describe_unacknowledged(events: str, state_file: str | None) -> str:
    if state_file is None:
        return f"Not acknowledged, and so perhaps not published: {events}."
    return (
        f"Not acknowledged, but kept: {events}. To send what is kept: "
        f"contrada pub --state-file {shlex.quote(state_file)}"
    )
