"""`pub --file`: publishing in order, with an account of how far it got, however it ends."""

import contextlib
import itertools
from collections import deque
from collections.abc import Callable, Iterator
from typing import Any

import contrada
from contrada.client.core.sending.outbox import MAX_BUFFERED
from contrada.errors import Error, FileError, InputError, RefusedError
from contrada.files.events import NumberedEvent, read_events
from contrada.files.read_options import ReadOptions
from contrada.files.text import Source
from contrada.operations.attributes import dotted_name_note
from contrada.operations.publishing.handling import Handling
from contrada.operations.publishing.progress import Progress
from contrada.operations.publishing.publisher import (
    Destination,
    Interrupter,
    describe_unacknowledged,
    interruptible_client,
)
from contrada.operations.tables import count_of


def publish_file(
    to: Destination,
    path: str,
    options: ReadOptions,
    additions: dict[str, Any],
    handling: Handling,
    progress: Progress,
) -> None:
    """Stop at the first bad row. The error's note says what got through."""
    sent = _Sent(to.state_file)
    events = read_events(
        path, options, notify=progress.say, on_read=lambda *read: progress.show(sent.count, *read)
    )
    rows = _completed(events, additions, progress.say)
    try:
        # A file that cannot be read at all is the user's first problem, before any broker.
        rows = itertools.chain(list(itertools.islice(rows, 1)), rows)
        with interruptible_client(to, progress.say) as (client, interrupter), sent.closing(client):
            try:
                _send_all(Source(path).name, rows, client, handling, sent, interrupter)
            except (InputError, RefusedError, KeyboardInterrupt) as error:
                # What was read before is good. If it cannot be sent, the account says so.
                with contextlib.suppress(Error):
                    if client.connected or not isinstance(error, KeyboardInterrupt):
                        client.flush()
                raise
            client.flush()
    except KeyboardInterrupt:
        progress.say(f"Interrupted. {sent.account()}")
        raise
    except Error as error:
        error.add_note(sent.account())
        raise
    finally:
        progress.clear()
    progress.say(sent.summary())


class _Sent:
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
        """Say which lines were published, and which may not have been."""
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
        rest = [
            describe_unacknowledged(which, self._state_file),
            "Nothing after that was published.",
        ]
        return "\n".join([f"{published}.", *rest] if done else rest)

    def _line(self, from_end: int) -> int:
        return self.lines[-min(from_end, len(self.lines))]


def _send_all(
    name: str,
    events: Iterator[tuple[int, dict[str, Any]]],
    client: contrada.SyncClient,
    handling: Handling,
    sent: _Sent,
    interrupter: Interrupter,
) -> None:
    line_in_hand = None

    def counted() -> Iterator[dict[str, Any]]:
        nonlocal line_in_hand
        for line_in_hand, event in events:
            interrupter.hold()
            yield event
            sent.count += 1
            sent.lines.append(line_in_hand)
            line_in_hand = None
            interrupter.release()
        interrupter.hold()  # A transaction is committed next.

    sent.is_uncommitted = handling.as_transaction
    try:
        handling.publish(client, counted())
    except (InputError, RefusedError) as error:
        if line_in_hand is None:
            raise
        kind = RefusedError if isinstance(error, RefusedError) else FileError
        raise kind(f"{name}:{line_in_hand}: {error}") from None
    sent.is_uncommitted = False
    interrupter.release()


def _completed(
    events: Iterator[NumberedEvent], additions: dict[str, Any], say: Callable[[str], None]
) -> Iterator[tuple[int, dict[str, Any]]]:
    note = None
    for line, event in events:
        event.update(additions)
        if note is None and (note := dotted_name_note(event)):
            say(note)
        yield line, event
