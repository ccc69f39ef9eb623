"""What a client publishes, from `publish` until the broker has acknowledged it.

- An event is checked as it is added: its values, its size, the advertisements and the permission.
- Each priority has its own `SendQueue` and its own room. When that is full, `when_full` decides.
- With a state file, an event is stored before `add` returns.
- The highest priority is sent first, and a lower one only once the higher have nothing unsent.
- An event is checked again as it is sent, since it may have expired, or may meet another broker.
"""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, Literal

from contrada.client.core.clock import Clock
from contrada.client.core.sending.deadlines import DeadlineClocks
from contrada.client.core.sending.fencing import Fencing
from contrada.client.core.sending.pacer import Pacer
from contrada.client.core.sending.pending_batch import (
    BATCH_SIZE,
    PendingBatch,
    event_size,
    excess,
    overhead,
)
from contrada.client.core.sending.permission import Permission
from contrada.client.core.sending.send_queue import MAX_BUFFERED_BYTES, MAX_USUAL_SIZE, SendQueue
from contrada.client.core.sending.transaction import TransactionBuffer
from contrada.client.core.state import Outgoing, State
from contrada.covering.reserved import EXPIRES, FORGET, KEY
from contrada.errors import BufferFullError, Error, EventError, RefusedError
from contrada.protocol import cbor, values
from contrada.protocol.advertisements import AdvertisementSet
from contrada.protocol.compression import CONTEXTS_OF_CLIENT, Compressor
from contrada.protocol.expiry import unexpired
from contrada.protocol.frames import Ack, Echo, Frame, Nack, Outcome, Welcome
from contrada.protocol.instant import Instant, microseconds
from contrada.protocol.limits import MAX_REQUEST_SIZE, Limits
from contrada.protocol.priorities import NORMAL, PRIORITIES, Counts
from contrada.protocol.queues import KEYS_NEED_ALL_RIGHTS, size_of
from contrada.protocol.values import Reserved
from contrada.protocol.window import Path

WhenFull = Literal["wait", "drop_oldest", "raise"]
Shortcut = Callable[[Any], bool]
"""Takes an event, or says False and does nothing."""

MAX_BUFFERED = 100_000
RESERVE = 10_000
"""Further room, for callers who cannot wait."""

_FORGETTING = cbor.encode([FORGET])


class Outbox:
    """Each `add` takes all that it is given, or raises, or returns False to wait for room."""

    def __init__(
        self,
        nonce: int,
        max_buffered: int,
        when_full: WhenFull,
        state: State | None,
        clock: Clock | None = None,
    ) -> None:
        self.send_queues = [SendQueue(nonce, priority, state) for priority in PRIORITIES]
        earlier = {pending.publisher for queue in self.send_queues for pending in queue.unsent}
        own = [queue.publisher for queue in self.send_queues]
        self.clocks = DeadlineClocks(clock, state, own, earlier)
        self.fencing = Fencing(self.clocks.highest_fence)
        self.expired = 0
        self.obstacle: str | None = None
        """Why the broker takes no events for now. That is no error, as being offline is none."""
        self.refusal: Error | None = None
        """The last failure to publish. Each is a new object, so that waiters can tell."""
        self.uses_reserve = False
        self._max_buffered = max_buffered
        self._when_full = when_full
        self._state = state
        self._max_event_size = Limits().max_event_size
        self._durable = False
        self._broker: str | None = None
        self._permission = Permission()
        self._permitted_from = self.published
        """Earlier events were taken before the permission was known."""
        self._checks_each = True

    @property
    def held(self) -> int:
        low, normal, high = self.send_queues
        return low.held + normal.held + high.held

    @property
    def dropped(self) -> int:
        low, normal, high = self.send_queues
        return low.dropped + normal.dropped + high.dropped

    @property
    def published(self) -> Counts:
        return tuple([queue.published for queue in self.send_queues])

    def has_acknowledged(self, counts: Counts) -> bool:
        return all(
            queue.acknowledged >= n for queue, n in zip(self.send_queues, counts, strict=False)
        )

    def is_full(self, priority: int) -> bool:
        """Each priority has its own room, so that a backlog never keeps urgent events out."""
        queue = self.send_queues[priority]
        if queue.held < self._max_buffered and queue.held_bytes < MAX_BUFFERED_BYTES:
            return False
        return not (
            self.uses_reserve
            and queue.held < self._max_buffered + RESERVE
            and queue.held_bytes < 2 * MAX_BUFFERED_BYTES
        )

    # For a gateway whose client numbers its own events

    def take_identity(self, nonce: int, fencing: Fencing) -> None:
        """Publish as that client, in attempts of our own. Call this before any event is added."""
        for queue in self.send_queues:
            queue.name_publisher(nonce)
        self.clocks.own = [queue.publisher for queue in self.send_queues]
        self.fencing = fencing

    def number_next(self, priority: int, number: int, relogs: bool) -> None:
        """Give the next event this number, which may skip some but must not go back."""
        # The quick way would put it in the last batch, whose numbers run on.
        self._checks_each |= number != self.send_queues[priority].published
        self.send_queues[priority].number_next(number, relogs)

    # Taking events

    def add(
        self,
        event: Mapping[str, Any],
        payload: bytes | None,
        advertisements: AdvertisementSet | None,
        priority: int = NORMAL,
        reserved: Reserved | None = None,
    ) -> bool:
        """`advertisements` must admit it."""
        encoder = (queue := self.send_queues[priority]).encoder
        # Most events need none of the checks below.
        is_plain = payload is None and not (reserved or self._checks_each)
        if is_plain and queue.add_usual(self._max_buffered, advertisements, event):
            return True
        if (full := self.is_full(priority)) and self._when_full == "wait":
            return False
        if payload is not None:
            payload = values.payload(payload)
        encoded = self.checked_row(event, payload, advertisements, priority, reserved)
        if full or self._state:
            self._make_way(queue, encoder.encoded_names, [(encoded, payload)])
        queue.hold(queue.publisher, encoder.encoded_names, encoded, payload, None)
        return True

    def checked_row(
        self,
        event: Mapping[str, Any],
        payload: bytes | None,
        advertisements: AdvertisementSet | None,
        priority: int,
        reserved: Reserved | None,
    ) -> bytes:
        """Encode an event without taking it, or raise what `add` would."""
        encoder = self.send_queues[priority].encoder
        encoded = encoder.encode(event, reserved)
        if advertisements or self._permission.restricts:
            self.check_rights(encoder.names, (cbor.decode(encoded),), advertisements)
        names = encoder.encoded_names
        if (size := event_size(encoded, payload) + overhead(names)) > self._max_event_size:
            if len(event) + len(reserved or ()) < len(encoder.names):
                # Other events' names may be all that takes it over the limit.
                encoder.forget_names()
                return self.checked_row(event, payload, advertisements, priority, reserved)
            raise EventError(self._too_large("an event", size))
        if size > BATCH_SIZE and (fault := excess(names, [encoded])):
            raise EventError(fault)
        return encoded

    def shortcut(self, advertisements: AdvertisementSet | None, priority: int) -> Shortcut | None:
        """The quick way of `add` for an event with no payload or options, if it is open."""
        add_usual = self.send_queues[priority].add_usual
        return None if self._checks_each else partial(add_usual, self._max_buffered, advertisements)

    def add_transaction(
        self, buffer: TransactionBuffer, advertisements: AdvertisementSet | None
    ) -> bool:
        if not buffer.payloads:
            assert self._state
            self._state.add_events(buffer.priority, [], buffer.cursors)
            return True
        if self.is_full(buffer.priority) and self._when_full == "wait":
            return False
        queue = self.send_queues[buffer.priority]
        names, events = self._encode(buffer, advertisements)
        self._make_way(queue, names, events, buffer.cursors)
        for position, (row, payload) in enumerate(events):
            queue.hold(queue.publisher, names, row, payload, position > 0)
        return True

    def encode_for_queue(
        self, buffer: TransactionBuffer, advertisements: AdvertisementSet | None
    ) -> bytes:
        names, events = self._encode(buffer, advertisements)
        pending = PendingBatch("", 0, names)
        pending.rows, pending.payloads = [row for row, _ in events], buffer.payloads
        if self._permission.restricts and pending.has_name(KEY):
            raise RefusedError(KEYS_NEED_ALL_RIGHTS)
        body = pending.batch().body
        size = size_of(Outcome(0, [("", 0)] * len(buffer.inputs), buffer.priority, body))
        if size > max(self._max_event_size, MAX_REQUEST_SIZE):
            raise EventError(self._too_large("a transaction", size))
        return body

    def _encode(
        self, buffer: TransactionBuffer, advertisements: AdvertisementSet | None
    ) -> tuple[bytes, list[tuple[bytes, bytes | None]]]:
        """A transaction's names, and its rows with their payloads. It raises if they are unfit."""
        names, rows = buffer.table()
        self.check_rights(names, rows, advertisements)
        encoded_names = cbor.encode(names)
        events = list(zip(map(cbor.encode, rows), buffer.payloads, strict=True))
        size = sum(event_size(*event) for event in events) + overhead(encoded_names)
        if size > self._max_event_size:
            raise EventError(self._too_large("a transaction", size))
        if fault := excess(encoded_names, [row for row, _ in events]):
            raise EventError(fault)
        return encoded_names, events

    def add_forgetting(self, key: str, priority: int) -> bool:
        if not self._permission.may_forget:
            raise RefusedError(self._permission.refusal)
        if self.is_full(priority) and self._when_full == "wait":
            return False
        queue, row = self.send_queues[priority], cbor.encode([key])
        self._make_way(queue, _FORGETTING, [(row, None)])
        queue.hold(queue.publisher, _FORGETTING, row, None, None)
        return True

    def check_rights(
        self,
        names: tuple[str, ...],
        rows: Sequence[list[Any]],
        advertisements: AdvertisementSet | None,
    ) -> None:
        if advertisements and not advertisements.admit(names, rows):
            raise EventError(_unadvertised(advertisements))
        if not self._permission.admits(names, rows):
            raise RefusedError(self._permission.refusal)

    def _make_way(
        self,
        queue: SendQueue,
        names: bytes,
        events: list[tuple[bytes, bytes | None]],
        cursors: Mapping[str, bytes] | None = None,
    ) -> None:
        if self._when_full == "raise" and self.is_full(queue.priority):
            raise BufferFullError(
                f"{queue.held:,} events ({queue.held_bytes:,} bytes) are not yet acknowledged: "
                "publish later, or raise max_buffered"
            )
        if self._state:
            stored = [
                Outgoing(queue.published + position, queue.publisher, names, *event, position > 0)
                for position, event in enumerate(events)
            ]
            self._state.add_events(queue.priority, stored, cursors)
            self.clocks.save()
        while self.is_full(queue.priority):
            queue.drop_oldest()

    # Sending them

    def take_frames(self, now: Instant) -> list[Frame]:
        """All that the windows allow."""
        frames: list[Frame] = []
        for queue in reversed(self.send_queues):
            if queue.pacer:
                frames += queue.pacer.pace((), now.steady)
            elif not queue.unsent:
                continue
            while queue.has_ready and queue.may_send:
                pending = queue.unsent.popleft()
                clock = 0
                if pending.has_name(EXPIRES):
                    clock = microseconds(self.clocks.for_deadlines(pending.publisher, now.wall))
                if self._is_fit(queue, pending, clock):
                    sent = queue.send(pending, clock, self._fence(queue, pending, now))
                    frames += queue.paced(sent, now.steady)
            frames += queue.paced(queue.end_sending(), now.steady)
            if queue.has_ready or (queue.pacer and queue.pacer.is_sending):
                break
        return frames

    def _fence(self, queue: SendQueue, pending: PendingBatch, now: Instant) -> int:
        if not pending.has_keys:
            return 0
        self.clocks.save(fence := self.fencing.fence(queue.priority, pending.end, now.steady))
        return fence

    def _is_fit(self, queue: SendQueue, pending: PendingBatch, clock: int) -> bool:
        """If it is not, it has been dropped, or put back in pieces."""
        if clock and (good := unexpired(pending.batch(), clock))[:1] != [0]:
            self.expired += (count := good[0] if good else len(pending.rows))
            queue.forget(pending.split(count))
            if not good:
                return False
        if (fault := self._fault(queue, pending)) is None:
            return True
        if len(pending.rows) > 1 and not pending.is_transaction:
            queue.unsent.extendleft([pending, pending.split(len(pending.rows) // 2)])
        else:
            what = "a transaction" if pending.is_transaction else "an event"
            self.refusal = RefusedError(f"{what} was dropped: {fault}")
            queue.dropped += len(pending.rows)
            queue.forget(pending)
        return False

    def _fault(self, queue: SendQueue, pending: PendingBatch) -> str | None:
        """It may have been published offline, or to a broker with other limits."""
        if (size := pending.size + overhead(pending.names)) > self._max_event_size:
            return self._too_large("an event", size)
        # A state file from release 0.1 may hold such an event.
        if self._state and size > BATCH_SIZE and (fault := excess(pending.names, pending.rows)):
            return fault
        if pending.first < self._permitted_from[queue.priority] and self._permission.restricts:
            names, rows, _ = (batch := pending.batch()).contents
            may_forget = batch.forgets and self._permission.may_forget
            if not (may_forget or self._permission.admits(names, rows)):
                return self._permission.refusal
        return None

    def on_welcome(self, welcome: Welcome, has_other_brokers: bool) -> None:
        # An earlier process may have sent its events to any of our brokers.
        if welcome.broker != self._broker and (self._broker or has_other_brokers):
            for queue in self.send_queues:
                queue.on_moved()
        self._broker = welcome.broker
        if welcome.may_publish != self._permission.text:
            self._permission, self._permitted_from = Permission(welcome.may_publish), self.published
        self._max_event_size, self._durable = welcome.max_event_size, welcome.durable
        is_lenient = self._max_event_size >= MAX_USUAL_SIZE and not self._permission.restricts
        self._checks_each = self._state is not None or not is_lenient
        self.retry()

    def follow_rate(self, path: Path, compress: bool) -> None:
        """Until the connection ends, keep no more on the wire than it moves in a moment."""
        compressor = Compressor(CONTEXTS_OF_CLIENT) if compress else None
        for queue in self.send_queues:
            queue.pacer = Pacer(queue.priority, path, compressor)

    def on_echo(self, echo: Echo, now: float) -> None:
        if pacer := self.send_queues[echo.priority].pacer:
            pacer.window.on_ack(echo.position, now)

    def on_ack(self, ack: Ack) -> None:
        self.obstacle = None
        self.send_queues[ack.priority].on_ack(ack.position, self._durable)

    def on_nack(self, nack: Nack) -> None:
        if nack.attempt != (queue := self.send_queues[nack.priority]).attempt:
            return
        queue.start_over()
        queue.suspended = not nack.clock
        if nack.lacks_mirror:
            self.obstacle = nack.reason
        elif not nack.clock:
            self.refusal = RefusedError(f"{nack.reason}; {self.held:,} events wait to be retried")

    def retry(self) -> None:
        for queue in self.send_queues:
            queue.suspended = False

    def start_over(self) -> None:
        for queue in self.send_queues:
            queue.start_over()
            queue.pacer = None

    def _too_large(self, what: str, size: int) -> str:
        return (
            f"{what} of {size:,} bytes is over the broker's limit of {self._max_event_size:,} "
            "(limits.max_event_size)"
        )


def _unadvertised(advertisements: AdvertisementSet) -> str:
    first, *others = advertisements.by_number.values()
    what = str(first.filter)[:200]
    if first.attributes is not None:
        what += f", with no top-level attributes but {', '.join(sorted(first.attributes))[:200]}"
    if others:
        what += f"; and {len(others)} more"
    return f"the event is outside what this client advertised ({what}): advertise it first"
