"""`pub --file`: publishing in order, with an account of how far it got, however it ends."""

import contextlib
import itertools
import sys
import time
from collections import deque
from collections.abc import Callable, Iterator
from typing import Any

import contrada
from contrada.client.core.sending.outbox import MAX_BUFFERED
from contrada.errors import Error, FileError, InputError, RefusedError
from contrada.files.events import NumberedEvent, read_events
from contrada.files.read_options import ReadOptions
from contrada.files.text import source_name
from contrada.operations.attributes import dotted_name_note
from contrada.operations.publishing.handling import Handling
from contrada.operations.publishing.publisher import Destination, Stopper, fate, stoppable_client
from contrada.operations.tables import count_of
from contrada.protocol.limits import MIB

_TERMINAL_SECONDS = 0.5
_LOG_SECONDS = 10
_SMALL_SIZE = MIB


def publish_file(
    to: Destination,
    path: str,
    options: ReadOptions,
    additions: dict[str, Any],
    handling: Handling,
    say: Callable[[str], None],
) -> None:
    """Stop at the first bad row. The error's note says what got through."""
    ledger = _Ledger(to.state_file)
    progress = _Progress(ledger, say)
    events = read_events(path, options, notify=progress.say, on_read=progress.on_read)
    rows = _completed(events, additions, progress.say)
    try:
        # A file that cannot be read at all is the user's first problem, before any broker.
        rows = itertools.chain(list(itertools.islice(rows, 1)), rows)
        with stoppable_client(to, progress.say) as (client, stopper), ledger.closing(client):
            try:
                _send_all(source_name(path), rows, client, handling, ledger, stopper)
            except (InputError, RefusedError, KeyboardInterrupt) as error:
                # What was read before is good. If it cannot be sent, the account says so.
                with contextlib.suppress(Error):
                    if client.connected or not isinstance(error, KeyboardInterrupt):
                        client.flush()
                raise
            client.flush()
    except KeyboardInterrupt:
        progress.say(f"Interrupted. {ledger.account()}")
        raise
    except Error as error:
        error.add_note(ledger.account())
        raise
    finally:
        progress.clear()
    say(ledger.summary())


class _Ledger:
    """Which lines were handed to the client, and what became of them."""

    def __init__(self, state_file: str | None) -> None:
        self.count = 0
        self.is_uncommitted = False
        # Enough to reach back past every unacknowledged event.
        self.lines: deque[int] = deque(maxlen=MAX_BUFFERED + 1)
        self._state_file = state_file
        self._unacknowledged = self._unsent = 0

    @contextlib.contextmanager
    def closing(self, client: contrada.SyncClient) -> Iterator[None]:
        try:
            yield
        finally:
            # A state file may hold events of an earlier run too.
            self._unacknowledged = min(client.events_unacknowledged, self.count)
            self._unsent = min(client.events_expired + client.events_dropped, self.count)

    def summary(self) -> str:
        expired = f", as {self._unsent:,} expired before they could be sent" if self._unsent else ""
        return f"published {count_of(self.count - self._unsent, 'event')}{expired}"

    def account(self) -> str:
        if self.is_uncommitted or not self.count:
            return "Nothing was published."
        left, last = self._unacknowledged, self.lines[-1]
        done = self.count - left
        published = (
            f"Published {count_of(done, 'event')}, the last from line {self._line(left + 1)}"
        )
        if self._unsent:
            published += f" (but for {self._unsent:,} that expired or were refused)"
        if not left:
            return f"{published}, and nothing after that."
        span = f"line {last}" if self._line(left) == last else f"lines {self._line(left)} to {last}"
        which = f"the {'next' if done else 'first'} {count_of(left, 'event')}, from {span}"
        doubt = [fate(which, self._state_file), "Nothing after that was published."]
        return "\n".join([f"{published}.", *doubt] if done else doubt)

    def _line(self, from_end: int) -> int:
        return self.lines[-min(from_end, len(self.lines))]


def _send_all(
    name: str,
    events: Iterator[tuple[int, dict[str, Any]]],
    client: contrada.SyncClient,
    handling: Handling,
    ledger: _Ledger,
    stopper: Stopper,
) -> None:
    ledger.is_uncommitted = handling.as_transaction
    with handling.sender(client) as send:
        for line, event in events:
            stopper.hold()
            try:
                send(event)
            except InputError as error:
                raise FileError(f"{name}:{line}: {error}") from None
            except RefusedError as error:
                raise RefusedError(f"{name}:{line}: {error}") from None
            ledger.count += 1
            ledger.lines.append(line)
            stopper.release()
        stopper.hold()  # Leaving the block commits a transaction.
    ledger.is_uncommitted = False
    stopper.release()


def _completed(
    events: Iterator[NumberedEvent], additions: dict[str, Any], say: Callable[[str], None]
) -> Iterator[tuple[int, dict[str, Any]]]:
    note = None
    for line, event in events:
        event.update(additions)
        if note is None and (note := dotted_name_note(event)):
            say(note)
        yield line, event


class _Progress:
    """On a terminal, one line that is rewritten. In a log, a rare line, and none for a pipe."""

    def __init__(self, ledger: _Ledger, say: Callable[[str], None]) -> None:
        self._ledger = ledger
        self._say = say
        self._is_terminal = sys.stderr is not None and sys.stderr.isatty()
        self._interval_seconds = _TERMINAL_SECONDS if self._is_terminal else _LOG_SECONDS
        self._due = time.monotonic() + self._interval_seconds
        self._shown = ""

    def say(self, text: str) -> None:
        self.clear()
        self._say(text)

    def on_read(self, position: int, size: int | None) -> None:
        if position < _SMALL_SIZE or time.monotonic() < self._due:
            return
        self._due = time.monotonic() + self._interval_seconds
        count = self._ledger.count
        doing = f"{count_of(count, 'event')} so far" if count else "checking the file"
        text = f"{doing}: {min(position / size, 1):.0%}" if size else doing
        if self._is_terminal:
            self._show(text)
        elif size:
            self._say(text)

    def clear(self) -> None:
        if self._shown:
            self._show("")

    def _show(self, text: str) -> None:
        with contextlib.suppress(OSError):
            sys.stderr.write(f"\r{text.ljust(len(self._shown))}\r")
            sys.stderr.flush()
        self._shown = text
