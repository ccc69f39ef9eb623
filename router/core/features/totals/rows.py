"""Sending a subscription its rows, and where its cursor stands among them.

A complete row's position is its window and its place there. Rows are the same whoever merges them,
so any broker can go on from the next one. An incomplete row leaves the position where it is.
"""

import math
from collections.abc import Iterable
from datetime import UTC, datetime, timedelta
from hashlib import blake2b
from itertools import islice

from contrada.covering.language.conversion import convert
from contrada.covering.totals import WINDOW_NAMES, Totals
from contrada.protocol.batch import Batch, Contents
from contrada.protocol.frames import ROWS, Events, Frame, Position, Run, Stamp, Totalled
from contrada.protocol.priorities import NORMAL
from contrada.protocol.spans import MAX_SPANS
from contrada.protocol.wire import chunks
from contrada.router.core.context import Context
from contrada.router.core.features.totals.merging import Window
from contrada.router.core.scheduler import Matching
from contrada.router.core.sessions.clients import Subscription
from contrada.router.core.sessions.packing import send_matches

_ROW_BITS = 20
_UNIX_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


class Rows:
    def __init__(
        self, context: Context, subscription: Subscription, totals: Totals, filters: list[str]
    ) -> None:
        self.position = Position(0, 0)
        """Of the next complete row."""
        self._context = context
        self._subscription = subscription
        self._totals = totals
        self._queue = subscription.client.connection.queue(NORMAL)
        self._queued_at = -math.inf
        self._query = blake2b(repr((totals.text(), filters)).encode(), digest_size=8).digest()
        # A position counts the rows of one query, so it says which.
        self._first_row = int.from_bytes(self._query[:4]) << _ROW_BITS

    @property
    def has_room(self) -> bool:
        """The client's other subscriptions may keep the queue full, but cannot starve this one."""
        has_left = self._queue.waiting_since > self._queued_at
        return (self._queue.has_room or has_left) and not self._subscription.paused

    @property
    def first_unsent_window(self) -> int:
        """The first of which no complete row has been sent."""
        window, row = self.position
        return window + self._totals.every_microseconds * (row > self._first_row)

    def begin(self, window: int, resumed: Position | None) -> None:
        """Start at this window, or at the position in it that the same query had reached."""
        self.position = Position(window, self._first_row)
        if resumed and resumed.sequence >> _ROW_BITS == self._first_row >> _ROW_BITS:
            self.position = resumed
        self.enqueue(Totalled(self._subscription.number, [(ROWS, *self.position)], []))

    def send(self, window: Window, is_early: bool) -> Matching:
        """The rows of a window. If it is early, some origins have not been waited for."""
        is_complete = not (is_early or window.has_hole)
        end = window.start + self._totals.every_microseconds
        bounds = [convert(_UNIX_EPOCH + timedelta(microseconds=at)) for at in (window.start, end)]
        names = tuple(dict.fromkeys(column.name[0] for column in self._totals.columns))
        # Rows that lack events may not be those that were counted the last time.
        number = self.position.sequence - self._first_row if is_complete else 0
        rows = islice(window.groups.rows(), number, None)
        for chunk in chunks(rows, lambda row: len(repr(row))):
            values = [[*map(row.get, names), *bounds, is_complete] for row in chunk]
            batch = Batch(contents=Contents((*names, *WINDOW_NAMES), values, None))
            identity = (
                self._query + repr(window.start).encode() + (b"" if is_complete else batch.body)
            )
            publisher = blake2b(identity, digest_size=8).hexdigest()
            epoch, sequence = self.position
            stamp = Stamp(ROWS, epoch, sequence, publisher, 0, number, end)
            number += len(chunk)
            if is_complete:
                self.position = Position(epoch, sequence + len(chunk))
            client = self._subscription.client
            matches = {client: [(self._subscription.number, list(range(len(chunk))))]}
            events, reached = Events(stamp, None, batch), self.position.sequence
            self._context.scheduler.budget.left -= len(chunk) * len(names)
            yield from send_matches(self._context, events, matches, None, None, reached)

    def move_to(self, window: int, epochs: Iterable[tuple[str, int]], runs: list[Run]) -> None:
        """All before this window is done. `epochs` has the origins' that have changed."""
        self.position = Position(window, self._first_row)
        positions = [(ROWS, *self.position), *((name, epoch, 0) for name, epoch in epochs)]
        self.enqueue(Totalled(self._subscription.number, positions, runs[-MAX_SPANS:]))

    def enqueue(self, frame: Frame) -> None:
        """Send a frame in its place among the rows."""
        self._queued_at = self._context.now.steady
        self._queue.enqueue(frame)
