"""Events on their way out. Each is numbered, and kept until a broker acknowledges it.

An *attempt* sends them in order from the first that is unacknowledged. A new one starts with each
connection, and after a broker has failed to log some.
"""

from collections import deque
from collections.abc import Mapping
from typing import Any, Literal

from contrada.client.permission import Permission
from contrada.client.rows import RowEncoder
from contrada.client.run import BATCH_SIZE, Run, event_size, overhead
from contrada.client.state import Outgoing, State
from contrada.errors import BufferFullError, Error, EventError, RefusedError
from contrada.protocol.frames import Checkpoint, Frame, Publish, Unlogged, Welcome
from contrada.protocol.limits import MIB, WINDOW_SIZE, Limits
from contrada.protocol.offers import Offers

WhenFull = Literal["wait", "drop_oldest", "raise"]

MAX_BUFFERED = 100_000
MAX_BUFFERED_BYTES = 64 * MIB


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
        self._permission = Permission()
        self._durable = False
        self._attempt = nonce
        self._suspended = False
        self._unsent: deque[Run] = deque()
        self._sent: deque[Run] = deque()
        self._sent_bytes = 0
        self._abandoned: deque[Run] = deque()
        """Events dropped after sending. They still take up the window."""
        self.held = self._held_bytes = self.published = 0
        # An earlier process's events keep its id, so that what it did send is seen to be the same.
        for stored in state.events() if state else ():
            self.published = stored.number
            self._hold(*stored[1:], event_size(stored.row, stored.payload))

    @property
    def acknowledged(self) -> int:
        """No event before this number is still held."""
        runs = self._sent or self._unsent
        return runs[0].first if runs else self.published

    @property
    def is_full(self) -> bool:
        return self.held >= self._max_buffered or self._held_bytes >= MAX_BUFFERED_BYTES

    def add(self, event: Mapping[str, Any], payload: bytes | None, offers: Offers | None) -> bool:
        """Take the event, or raise and take nothing. False if it must wait for room.

        `offers` must admit it.
        """
        full = self.is_full
        if full and self._when_full == "wait":
            return False
        encoder = self._encoder
        values, row = encoder.encode(event)
        if offers and not offers.admit(encoder.names, (values,)):
            raise EventError(_unadvertised(offers))
        if self._permission.restricts and not self._permission.admits(encoder.names, (values,)):
            raise RefusedError(self._permission.refusal)
        if payload is not None:
            payload = _payload(payload)
        names, size = encoder.encoded_names, event_size(row, payload)
        if (whole := size + overhead(names)) > self._max_event_size:
            if len(event) < len(encoder.names):
                # Other events' names may be all that takes it over the limit.
                encoder.use_names(tuple(event))
                return self.add(event, payload, offers)
            raise EventError(self._too_large(whole))
        if full and self._when_full == "raise":
            raise BufferFullError(
                f"{self.held:,} events ({self._held_bytes:,} bytes) are not yet acknowledged: "
                "publish later, or raise max_buffered"
            )
        if self._state:
            self._state.add_event(Outgoing(self.published, self.publisher, names, row, payload))
        while full and self.is_full:
            self._drop_oldest()
        self._hold(self.publisher, names, row, payload, size)
        return True

    def take_frames(self) -> list[Frame]:
        """All that the window allows."""
        frames: list[Frame] = []
        unmarked = 0
        while self._unsent and self._sent_bytes < WINDOW_SIZE and not self._suspended:
            run = self._unsent.popleft()
            whole = run.size + overhead(run.names)
            if (fault := self._fault(run, whole)) is None:
                self._sent.append(run)
                self._sent_bytes += whole
                frames.append(Publish(run.publisher, self._attempt, run.first, run.batch()))
                if (unmarked := unmarked + whole) >= BATCH_SIZE:
                    frames.append(Checkpoint(run.end))
                    unmarked = 0
            elif len(run.rows) > 1:
                self._unsent.extendleft([run, run.split(len(run.rows) // 2)])
            else:
                self.refusal = RefusedError(f"an event was dropped: {fault}")
                self.dropped += 1
                self._forget(run)
        if unmarked:
            frames.append(Checkpoint(self._sent[-1].end))
        return frames

    def on_welcome(self, welcome: Welcome) -> None:
        if welcome.may_publish != self._permission.text:
            self._permission = Permission(welcome.may_publish, self.published)
        self._max_event_size, self._durable = welcome.max_event_size, welcome.durable
        self._suspended = False

    def on_taken(self, position: int) -> None:
        while self._abandoned and self._abandoned[0].end <= position:
            self._sent_bytes -= self._abandoned.popleft().size
            self.dropped -= 1
        while self._sent and self._sent[0].end <= position:
            run = self._sent.popleft()
            self._sent_bytes -= run.size + overhead(run.names)
            self._forget(run)
            if not self._durable:
                self.last_volatile = run.end - 1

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
        runs: deque[Run] = deque()
        for run in [*self._sent, *self._unsent]:
            if not (runs and runs[-1].absorb(run)):
                runs.append(run)
        self._unsent = runs
        self._sent.clear()
        self._sent_bytes = 0
        self._abandoned.clear()

    def _hold(
        self, publisher: str, names: bytes, row: bytes, payload: bytes | None, size: int
    ) -> None:
        run = self._unsent[-1] if self._unsent else None
        if not (run and run.has_room_for(publisher, self.published, names, 1, size)):
            self._unsent.append(run := Run(publisher, self.published, names))
        run.rows.append(row)
        run.payloads.append(payload)
        run.size += size
        self.held += 1
        self._held_bytes += size
        self.published += 1

    def _fault(self, run: Run, size: int) -> str | None:
        """It may have been published offline, or to a broker with other terms."""
        if size > self._max_event_size:
            return self._too_large(size)
        permission = self._permission
        if permission.restricts and run.first < permission.known_from:
            names, rows, _ = run.batch().contents
            return None if permission.admits(names, rows) else permission.refusal
        return None

    def _drop_oldest(self) -> None:
        runs = self._sent or self._unsent
        oldest = runs[0].split(1)
        if runs is self._sent:
            self._abandoned.append(oldest)
        if not runs[0].rows:
            runs.popleft()
            if runs is self._sent:
                self._sent_bytes -= overhead(oldest.names)
        self.dropped += 1
        self._forget(oldest)

    def _forget(self, run: Run) -> None:
        self.held -= len(run.rows)
        self._held_bytes -= run.size
        if self._state:
            self._state.remove_events(run.first, run.end - 1)

    def _too_large(self, size: int) -> str:
        return (
            f"an event of {size:,} bytes is over the broker's limit of {self._max_event_size:,} "
            "(limits.max_event_size)"
        )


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
