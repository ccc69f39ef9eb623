"""One priority's outgoing events. Each is numbered, and kept until it is acknowledged.

An *attempt* sends them in order from the first that is unacknowledged. A new one starts with each
connection, and after a `Nack`. The numbers stay the same, so a broker can drop what it has logged.

Retained values that have gone to two brokers are an exception. The second may have logged only the
earlier ones, and its copies are newer. So the first, if we return to it, must *relog* them all.
"""

import math
from collections import deque
from collections.abc import Iterable, Iterator
from typing import Any

from contrada.client.core.sending.pacer import Pacer
from contrada.client.core.sending.pending_batch import (
    BATCH_SIZE,
    PendingBatch,
    event_size,
    excess,
    overhead,
)
from contrada.client.core.sending.rows import RowEncoder
from contrada.client.core.state import State
from contrada.protocol import cbor
from contrada.protocol.advertisements import AdvertisementSet
from contrada.protocol.aliases import publisher_alias
from contrada.protocol.frames import Checkpoint, Frame, Publish
from contrada.protocol.limits import MAX_BATCH_EVENTS, MIB, WINDOW_SIZE
from contrada.protocol.priorities import NAMES, NORMAL

MAX_BUFFERED_BYTES = 64 * MIB
MAX_USUAL_SIZE = MIB
"""`add_usual` takes no larger event, and is only for a broker that takes one so large."""


class SendQueue:
    def __init__(self, nonce: int, priority: int, state: State | None) -> None:
        self.priority = priority
        self.name_publisher(nonce)
        self.encoder = RowEncoder()
        self.attempt = nonce
        self.suspended = False
        self.pacer: Pacer | None = None
        """Present while the connection is one that may be slow."""
        self.unsent: deque[PendingBatch] = deque()
        self.held = self.held_bytes = self.published = self.dropped = 0
        self.last_volatile = -1
        """The last event acknowledged by a broker with no disk."""
        self.released = math.inf
        """Events from this number on must wait, for a state that is slow to store them."""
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
        self._fenced_until = max((each.end for each in self.unsent if each.has_keys), default=0)
        self._relogged_until = 0

    def name_publisher(self, nonce: int) -> None:
        self.publisher = f"{nonce:x}" + ("" if self.priority == NORMAL else NAMES[self.priority][0])
        self.id_prefix = publisher_alias(self.publisher) + "-"
        """Its events' ids are this and their numbers."""

    def number_next(self, number: int, relogs: bool) -> None:
        self.published = number
        if relogs:
            self._relogged_until = number + 1

    @property
    def acknowledged(self) -> int:
        """No event before this number is still held."""
        batches = self._sent or self.unsent
        return batches[0].first if batches else self.published

    @property
    def has_ready(self) -> bool:
        return bool(self.unsent) and self.unsent[0].first < self.released

    @property
    def may_send(self) -> bool:
        if self.pacer and (self.pacer.is_sending or not self.pacer.window.is_open):
            return False
        return self._sent_bytes < WINDOW_SIZE and not self.suspended

    def paced(self, frames: Iterable[Frame], now: float) -> Iterable[Frame]:
        """What goes on the wire now, of these frames and of any that were held back."""
        return self.pacer.pace(frames, now) if self.pacer else frames

    def hold(
        self, publisher: str, names: bytes, row: bytes, payload: bytes | None, joins: bool | None
    ) -> None:
        """Add an event. `joins` says whether it goes in the last batch: with None, if it fits."""
        size, batches = event_size(row, payload), self.unsent
        if joins is None:
            joins = bool(batches) and batches[-1].has_room_for(
                publisher, self.published, names, 1, size
            )
        if not joins:
            batches.append(PendingBatch(publisher, self.published, names))
        pending = batches[-1]
        pending.rows.append(row)
        pending.payloads.append(payload)
        pending.size += size
        self.held += 1
        self.held_bytes += size
        self.published += 1

    def add_usual(self, max_held: int, advertisements: AdvertisementSet | None, event: Any) -> bool:
        """Encode and `hold` a dict, if there is room and it is admitted."""
        if self.held >= max_held or self.held_bytes >= MAX_BUFFERED_BYTES:
            return False
        if (row := self.encoder.encode_usual(event) or self._encode_with_new_names(event)) is None:
            return False
        if advertisements and not (
            advertisements.plainly_admit(event)
            or advertisements.admit(self.encoder.names, [cbor.decode(row)])
        ):
            return False
        size, names = len(row) + 1, self.encoder.encoded_names  # As `event_size` has it.
        if not (
            self.unsent
            and (pending := self.unsent[-1]).names is names
            and pending.size + size <= BATCH_SIZE
            and len(pending.rows) < MAX_BATCH_EVENTS
        ):
            if size + overhead(names) > MAX_USUAL_SIZE or excess(names, [row]):
                return False
            self.unsent.append(pending := PendingBatch(self.publisher, self.published, names))
        pending.rows.append(row)
        pending.payloads.append(None)
        pending.size += size
        self.held += 1
        self.held_bytes += size
        self.published += 1
        return True

    def _encode_with_new_names(self, event: Any) -> bytes | None:
        """The last batch gains them too, so that events of many shapes still travel together."""
        if type(event) is not dict:
            return None
        encoder = self.encoder
        names, width = encoder.encoded_names, len(encoder.names)
        last = self.unsent[-1] if self.unsent else None
        if encoder.add_names_of(event) and last and last.names is names:
            self.held_bytes += last.widen(encoder.encoded_names, width, len(encoder.names))
        return encoder.encode_usual(event)

    def send(self, pending: PendingBatch, clock_microseconds: int, fence: int) -> Iterator[Frame]:
        size = pending.size + overhead(pending.names)
        self._sent.append(pending)
        self._sent_bytes += size
        self._unmarked_bytes += size
        if pending.has_keys:
            self._fenced_until = max(self._fenced_until, pending.end)
        batch = pending.batch()
        yield Publish(
            pending.publisher,
            self.attempt,
            pending.first,
            batch,
            self.priority,
            clock_microseconds,
            fence,
            pending.first < self._relogged_until,
        )
        if self._unmarked_bytes >= BATCH_SIZE:
            yield from self.end_sending()

    def end_sending(self) -> Iterator[Frame]:
        """A `Checkpoint`, if events have been sent since the last."""
        if self._unmarked_bytes:
            self._unmarked_bytes = 0
            yield Checkpoint(self._sent[-1].end, self.priority)

    def on_ack(self, position: int, durable: bool) -> None:
        """Forget the batches up to this position. `durable` says that they are on disk."""
        while self._abandoned and self._abandoned[0].end <= position:
            pending = self._abandoned.popleft()
            self._sent_bytes -= pending.size
            self.dropped -= len(pending.rows)
        while self._sent and self._sent[0].end <= position:
            pending = self._sent.popleft()
            self._sent_bytes -= pending.size + overhead(pending.names)
            self.forget(pending)
            if not durable:
                self.last_volatile = pending.end - 1

    def start_over(self) -> None:
        """Begin a new attempt: all that is unacknowledged is sent again."""
        self.attempt += 1
        if self.acknowledged < self._relogged_until:
            # What followed the relogged events must stay the newer.
            self._relogged_until = self.published
        batches: deque[PendingBatch] = deque()
        for pending in [*self._sent, *self.unsent]:
            if not (batches and batches[-1].absorb(pending)):
                batches.append(pending)
        self.unsent = batches
        self._sent.clear()
        self._sent_bytes = 0
        self._abandoned.clear()

    def on_moved(self) -> None:
        """This attempt goes to another broker than the last."""
        if self.acknowledged < self._fenced_until:
            self._relogged_until = self.published

    def drop_oldest(self) -> None:
        batches = self._sent or self.unsent
        oldest = batches[0].split(len(batches[0].rows) if batches[0].is_transaction else 1)
        if batches is self._sent:
            self._abandoned.append(oldest)
        if not batches[0].rows:
            batches.popleft()
            if batches is self._sent:
                self._sent_bytes -= overhead(oldest.names)
        self.dropped += len(oldest.rows)
        self.forget(oldest)

    def forget(self, pending: PendingBatch) -> None:
        self.held -= len(pending.rows)
        self.held_bytes -= pending.size
        if self._state:
            self._state.remove_events(self.priority, pending.first, pending.end - 1)
