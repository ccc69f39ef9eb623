"""Events on their way out. Each is numbered, and kept until a broker acknowledges it.

An *attempt* sends them in order from the first that is unacknowledged. A new one starts with each
connection, and after a broker has failed to log some.
"""

from collections import deque
from collections.abc import Mapping
from typing import Any, Literal

import cbor2

from contrada.client.rows import RowEncoder
from contrada.client.state import Outgoing, State
from contrada.errors import BufferFullError, Error, EventError, RefusedError
from contrada.protocol.batch import Batch
from contrada.protocol.cbor import array_head
from contrada.protocol.frames import Checkpoint, Frame, Publish, Unlogged, Welcome
from contrada.protocol.limits import MAX_BATCH_EVENTS, MIB, WINDOW_SIZE, Limits
from contrada.protocol.offers import Offers

WhenFull = Literal["wait", "drop_oldest", "raise"]

MAX_BUFFERED = 100_000
MAX_BUFFERED_BYTES = 64 * MIB

_BATCH_SIZE = 64 * 1024
# The heads of a batch's arrays, and of one payload.
_BATCH_OVERHEAD = 16
_PAYLOAD_OVERHEAD = 5


class Outbox:
    def __init__(
        self, nonce: int, max_buffered: int, when_full: WhenFull, state: State | None
    ) -> None:
        self.publisher = f"{nonce:x}"
        self.dropped = 0
        self.refusal: Error | None = None
        """The last failure to publish. Each is a new object, so that waiters can tell."""
        self.last_volatile = -1
        """The last event acknowledged by a broker with no disk."""
        self._max_buffered = max_buffered
        self._when_full = when_full
        self._state = state
        self._encoder = RowEncoder()
        self._max_event_size = Limits().max_event_size
        self._durable = False
        self._attempt = nonce
        self._suspended = False
        # An earlier process's events keep its id, so that what it did send is seen to be the same.
        self._unsent: deque[Outgoing] = deque(state.events() if state else ())
        self._sent: deque[tuple[list[Outgoing], int]] = deque()
        """Batches, each with its size."""
        self._sent_bytes = 0
        self._abandoned: deque[tuple[int, int]] = deque()
        """The numbers and sizes of events dropped after sending. They still take up the window."""
        self.held = len(self._unsent)
        self._held_bytes = sum(map(_size, self._unsent))
        self.published = self._unsent[-1].number + 1 if self._unsent else 0

    @property
    def acknowledged(self) -> int:
        """No event before this number is still held."""
        if self._sent:
            return self._sent[0][0][0].number
        return self._unsent[0].number if self._unsent else self.published

    @property
    def must_wait(self) -> bool:
        return self._is_full() and self._when_full == "wait"

    def add(self, event: Mapping[str, Any], payload: bytes | None, offers: Offers | None) -> None:
        """Take the event, or raise and take nothing. `offers` must admit it."""
        encoder = self._encoder
        row, encoded = encoder.encode(event)
        if offers and not offers.admit(encoder.names, (row,)):
            raise EventError(_unadvertised(offers))
        size = len(encoded) + 1
        if payload is not None:
            payload = _payload(payload)
            size += len(payload) + _PAYLOAD_OVERHEAD
        if (whole := size + len(encoder.encoded_names) + _BATCH_OVERHEAD) > self._max_event_size:
            if len(event) < len(encoder.names):
                # Other events' names may be all that takes it over the limit.
                encoder.use_names(tuple(event))
                return self.add(event, payload, offers)
            raise EventError(self._too_large(whole))
        if self._when_full == "raise" and self._is_full():
            raise BufferFullError(
                f"{self.held:,} events ({self._held_bytes:,} bytes) are not yet acknowledged: "
                "publish later, or raise max_buffered"
            )
        outgoing = Outgoing(self.published, self.publisher, encoder.encoded_names, encoded, payload)
        if self._state:
            self._state.add_event(outgoing)
        while self._when_full == "drop_oldest" and self._is_full():
            self._drop_oldest()
        self._unsent.append(outgoing)
        self.held += 1
        self._held_bytes += size
        self.published += 1
        return None

    def take_frames(self) -> list[Frame]:
        """All that the window allows."""
        frames: list[Frame] = []
        while self._unsent and self._sent_bytes < WINDOW_SIZE and not self._suspended:
            events, size = self._take_batch()
            first = events[0]
            if (whole := size + len(first.names) + _BATCH_OVERHEAD) > self._max_event_size:
                # It was published offline, or to a broker with a higher limit.
                self.refusal = RefusedError(f"an event was dropped: {self._too_large(whole)}")
                self.dropped += 1
                self._forget(events, size)
                continue
            self._sent.append((events, size))
            self._sent_bytes += size
            frames.append(Publish(first.publisher, self._attempt, first.number, _batch(events)))
            frames.append(Checkpoint(events[-1].number + 1))
        return frames

    def on_welcome(self, welcome: Welcome) -> None:
        self._max_event_size, self._durable = welcome.max_event_size, welcome.durable
        self._suspended = False

    def on_taken(self, position: int) -> None:
        while self._abandoned and self._abandoned[0][0] < position:
            self._sent_bytes -= self._abandoned.popleft()[1]
            self.dropped -= 1
        while self._sent and self._sent[0][0][-1].number < position:
            events, size = self._sent.popleft()
            self._sent_bytes -= size
            self._forget(events, size)
            if not self._durable:
                self.last_volatile = events[-1].number

    def on_unlogged(self, unlogged: Unlogged) -> None:
        if unlogged.attempt == self._attempt:
            self.refusal = RefusedError(
                f"{unlogged.reason}; {self.held:,} events wait to be retried"
            )
            self.start_over()
            self._suspended = True

    def retry(self) -> None:
        self._suspended = False

    def start_over(self) -> None:
        self._attempt += 1
        while self._sent:
            self._unsent.extendleft(reversed(self._sent.pop()[0]))
        self._sent_bytes = 0
        self._abandoned.clear()

    def _take_batch(self) -> tuple[list[Outgoing], int]:
        """The longest run of events that have the same names, and numbers with no hole."""
        unsent = self._unsent
        first = unsent.popleft()
        events, size = [first], _size(first)
        room = min(_BATCH_SIZE, self._max_event_size - len(first.names) - _BATCH_OVERHEAD)
        for number in range(first.number + 1, first.number + MAX_BATCH_EVENTS):
            if not unsent or unsent[0][:3] != (number, first.publisher, first.names):
                break
            if (larger := size + _size(unsent[0])) > room:
                break
            events.append(unsent.popleft())
            size = larger
        return events, size

    def _is_full(self) -> bool:
        return self.held >= self._max_buffered or self._held_bytes >= MAX_BUFFERED_BYTES

    def _drop_oldest(self) -> None:
        if self._sent:
            events, size = self._sent.popleft()
            oldest = events.pop(0)
            self._abandoned.append((oldest.number, _size(oldest)))
            if events:
                self._sent.appendleft((events, size - _size(oldest)))
        else:
            oldest = self._unsent.popleft()
        self.dropped += 1
        self._forget([oldest], _size(oldest))

    def _forget(self, events: list[Outgoing], size: int) -> None:
        self.held -= len(events)
        self._held_bytes -= size
        if self._state:
            self._state.remove_events(events[0].number, events[-1].number)

    def _too_large(self, size: int) -> str:
        return (
            f"an event of {size:,} bytes is over the broker's limit of {self._max_event_size:,} "
            "(limits.max_event_size)"
        )


def _size(event: Outgoing) -> int:
    payload = event.payload
    return len(event.row) + (1 if payload is None else 1 + len(payload) + _PAYLOAD_OVERHEAD)


def _batch(events: list[Outgoing]) -> Batch:
    _, _, names, rows, payloads = zip(*events, strict=True)
    tail = cbor2.dumps(None if payloads.count(None) == len(payloads) else payloads)
    return Batch(b"".join([array_head(3), names[0], array_head(len(rows)), *rows, tail]))


def _payload(payload: object) -> bytes:
    if not isinstance(payload, bytes | bytearray | memoryview):
        raise EventError(f"a payload is bytes, not a {type(payload).__name__}: encode it first")
    return bytes(payload)


def _unadvertised(offers: Offers) -> str:
    first, *others = offers.by_number.values()
    what = str(first.filter)[:200]
    if first.attributes is not None:
        what += f", with no top-level attributes but {', '.join(sorted(first.attributes))[:200]}"
    if others:
        what += f"; and {len(others)} more"
    return f"the event is outside what this client advertised ({what}): advertise it first"
