"""One priority's events on their way out. Each is numbered, and kept until it is acknowledged.

An *attempt* sends them in order from the first that is unacknowledged. A new one starts with each
connection, and after a broker has failed to log some.
"""

from collections import deque
from collections.abc import Iterator

from contrada.client.core.sending.pending_batch import (
    BATCH_SIZE,
    PendingBatch,
    event_size,
    overhead,
)
from contrada.client.core.sending.rows import RowEncoder
from contrada.client.core.state import State
from contrada.protocol.frames import Checkpoint, Frame, Publish
from contrada.protocol.limits import MAX_BATCH_EVENTS, WINDOW_SIZE
from contrada.protocol.priorities import NAMES, NORMAL


class SendQueue:
    def __init__(self, nonce: int, priority: int, state: State | None) -> None:
        self.priority = priority
        self.publisher = f"{nonce:x}" + ("" if priority == NORMAL else NAMES[priority][0])
        self.encoder = RowEncoder()
        self.attempt = nonce
        self.suspended = False
        self.unsent: deque[PendingBatch] = deque()
        self.held = self.held_bytes = self.published = self.dropped = 0
        self.last_volatile = -1
        """The last event acknowledged by a broker with no disk."""
        self._state = state
        self._sent: deque[PendingBatch] = deque()
        self._sent_bytes = self._unmarked_bytes = 0
        self._abandoned: deque[PendingBatch] = deque()
        """Events dropped after sending. They still take up the window."""
        # An earlier process's events keep its id, so that what it did send is seen to be the same.
        for stored in state.events(priority) if state else ():
            number, publisher, names, row, payload, joined = stored
            self.published = number
            is_transaction = PendingBatch(publisher, number, names).is_transaction
            self.hold(publisher, names, row, payload, bool(joined) if is_transaction else None)

    @property
    def acknowledged(self) -> int:
        """No event before this number is still held."""
        runs = self._sent or self.unsent
        return runs[0].first if runs else self.published

    @property
    def may_send(self) -> bool:
        return self._sent_bytes < WINDOW_SIZE and not self.suspended

    def hold(
        self, publisher: str, names: bytes, row: bytes, payload: bytes | None, joins: bool | None
    ) -> None:
        """`joins` says whether it goes in the last run. With None, it does if it fits."""
        size, runs = event_size(row, payload), self.unsent
        if joins is None:
            joins = bool(runs) and runs[-1].has_room_for(publisher, self.published, names, 1, size)
        if not joins:
            runs.append(PendingBatch(publisher, self.published, names))
        run = runs[-1]
        run.rows.append(row)
        run.payloads.append(payload)
        run.size += size
        self.held += 1
        self.held_bytes += size
        self.published += 1

    def extend(self, row: bytes) -> bool:
        """As `hold`, for a row of our encoder's with no payload, if it fits in the last run."""
        if not self.unsent or (run := self.unsent[-1]).names is not self.encoder.encoded_names:
            return False
        size = len(row) + 1  # As `event_size` has it.
        if run.size + size > BATCH_SIZE or len(run.rows) == MAX_BATCH_EVENTS:
            return False
        run.rows.append(row)
        run.payloads.append(None)
        run.size += size
        self.held += 1
        self.held_bytes += size
        self.published += 1
        return True

    def send(self, run: PendingBatch, clock_microseconds: int, fence: int) -> Iterator[Frame]:
        size = run.size + overhead(run.names)
        self._sent.append(run)
        self._sent_bytes += size
        self._unmarked_bytes += size
        batch = run.batch()
        yield Publish(
            run.publisher, self.attempt, run.first, batch, self.priority, clock_microseconds, fence
        )
        if self._unmarked_bytes >= BATCH_SIZE:
            yield from self.end_sending()

    def end_sending(self) -> Iterator[Frame]:
        if self._unmarked_bytes:
            self._unmarked_bytes = 0
            yield Checkpoint(self._sent[-1].end, self.priority)

    def on_ack(self, position: int, durable: bool) -> None:
        while self._abandoned and self._abandoned[0].end <= position:
            run = self._abandoned.popleft()
            self._sent_bytes -= run.size
            self.dropped -= len(run.rows)
        while self._sent and self._sent[0].end <= position:
            run = self._sent.popleft()
            self._sent_bytes -= run.size + overhead(run.names)
            self.forget(run)
            if not durable:
                self.last_volatile = run.end - 1

    def start_over(self) -> None:
        self.attempt += 1
        runs: deque[PendingBatch] = deque()
        for run in [*self._sent, *self.unsent]:
            if not (runs and runs[-1].absorb(run)):
                runs.append(run)
        self.unsent = runs
        self._sent.clear()
        self._sent_bytes = 0
        self._abandoned.clear()

    def drop_oldest(self) -> None:
        runs = self._sent or self.unsent
        oldest = runs[0].split(len(runs[0].rows) if runs[0].is_transaction else 1)
        if runs is self._sent:
            self._abandoned.append(oldest)
        if not runs[0].rows:
            runs.popleft()
            if runs is self._sent:
                self._sent_bytes -= overhead(oldest.names)
        self.dropped += len(oldest.rows)
        self.forget(oldest)

    def forget(self, run: PendingBatch) -> None:
        self.held -= len(run.rows)
        self.held_bytes -= run.size
        if self._state:
            self._state.remove_events(self.priority, run.first, run.end - 1)
