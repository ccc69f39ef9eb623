"""What a client publishes: checking it, making room for it, and sending the most urgent first."""

from collections.abc import Mapping, Sequence
from typing import Any, Literal

import cbor2

from contrada.client.core.sending.clocks import Clocks
from contrada.client.core.sending.fencing import Fencing
from contrada.client.core.sending.lane import Lane
from contrada.client.core.sending.permission import Permission
from contrada.client.core.sending.rows import Marks
from contrada.client.core.sending.run import BATCH_SIZE, Run, event_size, excess, overhead
from contrada.client.core.sending.transaction import Group
from contrada.client.core.state import Outgoing, State
from contrada.covering.reserved import EXPIRES, FORGET, KEY
from contrada.errors import BufferFullError, Error, EventError, RefusedError
from contrada.protocol import values
from contrada.protocol.advertisements import AdvertisementSet
from contrada.protocol.expiry import unexpired
from contrada.protocol.frames import Ack, Frame, Nack, Welcome
from contrada.protocol.instant import Instant, microseconds
from contrada.protocol.limits import MIB, Limits
from contrada.protocol.priorities import NORMAL, PRIORITIES

WhenFull = Literal["wait", "drop_oldest", "raise"]
Counts = tuple[int, ...]
"""A number of events for each priority."""

MAX_BUFFERED = 100_000
MAX_BUFFERED_BYTES = 64 * MIB
RESERVE = 10_000
"""Further room, for callers who cannot wait."""

_FORGETTING = cbor2.dumps([FORGET])


class Outbox:
    """Each `add` takes all that it is given, or raises, or returns False to wait for room."""

    def __init__(
        self, nonce: int, max_buffered: int, when_full: WhenFull, state: State | None
    ) -> None:
        self.lanes = [Lane(nonce, priority, state) for priority in PRIORITIES]
        earlier = {run.publisher for lane in self.lanes for run in lane.unsent}
        self.clocks = Clocks(state, [lane.publisher for lane in self.lanes], earlier)
        self.fencing = Fencing(self.clocks.highest_fence)
        self.expired = 0
        self.refusal: Error | None = None
        """The last failure to publish. Each is a new object, so that waiters can tell."""
        self.uses_reserve = False
        self._max_buffered = max_buffered
        self._when_full = when_full
        self._state = state
        self._max_event_size = Limits().max_event_size
        self._durable = False
        self._permission = Permission()
        self._permitted_from = self.published
        """Earlier events were taken before the permission was known."""
        self._checks_each = True

    @property
    def held(self) -> int:
        low, normal, high = self.lanes
        return low.held + normal.held + high.held

    @property
    def dropped(self) -> int:
        low, normal, high = self.lanes
        return low.dropped + normal.dropped + high.dropped

    @property
    def published(self) -> Counts:
        return tuple([lane.published for lane in self.lanes])

    def has_acknowledged(self, counts: Counts) -> bool:
        return all(lane.acknowledged >= n for lane, n in zip(self.lanes, counts, strict=False))

    def is_full(self, priority: int) -> bool:
        """Each priority has its own room, so that a backlog never keeps urgent events out."""
        lane = self.lanes[priority]
        if lane.held < self._max_buffered and lane.held_bytes < MAX_BUFFERED_BYTES:
            return False
        return not (
            self.uses_reserve
            and lane.held < self._max_buffered + RESERVE
            and lane.held_bytes < 2 * MAX_BUFFERED_BYTES
        )

    # Taking events

    def add(
        self,
        event: Mapping[str, Any],
        payload: bytes | None,
        offers: AdvertisementSet | None,
        priority: int = NORMAL,
        marks: Marks | None = None,
    ) -> bool:
        """`offers` must admit it."""
        encoder = (lane := self.lanes[priority]).encoder
        full = self.is_full(priority)
        # Most events are like the one before, and need none of the checks below.
        if (
            not (full or marks or self._checks_each)
            and payload is None
            and (usual := encoder.encode_usual(event))
            and (offers is None or offers.plainly_admit(event))
            and lane.extend(usual)
        ):
            return True
        if full and self._when_full == "wait":
            return False
        row, encoded = encoder.encode(event, marks)
        if offers or self._permission.restricts:
            self.check_rights(encoder.names, (row,), offers)
        if payload is not None:
            payload = values.payload(payload)
        names = encoder.encoded_names
        if (size := event_size(encoded, payload) + overhead(names)) > self._max_event_size:
            if len(own_names := (*event, *(marks or ()))) < len(encoder.names):
                # Other events' names may be all that takes it over the limit.
                encoder.use_names(own_names)
                return self.add(event, payload, offers, priority, marks)
            raise EventError(self._too_large("an event", size))
        if size > BATCH_SIZE and (fault := excess(names, [encoded])):
            raise EventError(fault)
        if full or self._state:
            self._make_way(lane, names, [(encoded, payload)])
        lane.hold(lane.publisher, names, encoded, payload, None)
        return True

    def add_group(self, group: Group, offers: AdvertisementSet | None) -> bool:
        if self.is_full(group.priority) and self._when_full == "wait":
            return False
        names, rows = group.table()
        self.check_rights(names, rows, offers)
        lane, encoded_names = self.lanes[group.priority], cbor2.dumps(names)
        events = list(zip(map(cbor2.dumps, rows), group.payloads, strict=True))
        size = sum(event_size(*event) for event in events) + overhead(encoded_names)
        if size > self._max_event_size:
            raise EventError(self._too_large("a transaction", size))
        if fault := excess(encoded_names, [row for row, _ in events]):
            raise EventError(fault)
        self._make_way(lane, encoded_names, events)
        for position, (row, payload) in enumerate(events):
            lane.hold(lane.publisher, encoded_names, row, payload, position > 0)
        return True

    def add_forgetting(self, key: str, priority: int) -> bool:
        if not self._permission.may_forget:
            raise RefusedError(self._permission.refusal)
        if self.is_full(priority) and self._when_full == "wait":
            return False
        lane, row = self.lanes[priority], cbor2.dumps([key])
        self._make_way(lane, _FORGETTING, [(row, None)])
        lane.hold(lane.publisher, _FORGETTING, row, None, None)
        return True

    def check_rights(
        self, names: tuple[str, ...], rows: Sequence[list[Any]], offers: AdvertisementSet | None
    ) -> None:
        if offers and not offers.admit(names, rows):
            raise EventError(_unadvertised(offers))
        if not self._permission.admits(names, rows):
            raise RefusedError(self._permission.refusal)

    def _make_way(self, lane: Lane, names: bytes, events: list[tuple[bytes, bytes | None]]) -> None:
        if self._when_full == "raise" and self.is_full(lane.priority):
            raise BufferFullError(
                f"{lane.held:,} events ({lane.held_bytes:,} bytes) are not yet acknowledged: "
                "publish later, or raise max_buffered"
            )
        if self._state:
            stored = [
                Outgoing(lane.published + position, lane.publisher, names, *event, position > 0)
                for position, event in enumerate(events)
            ]
            self._state.add_events(lane.priority, stored)
            self.clocks.save()
        while self.is_full(lane.priority):
            lane.drop_oldest()

    # Sending them

    def take_frames(self, now: Instant) -> list[Frame]:
        """All that the windows allow."""
        frames: list[Frame] = []
        for lane in reversed(self.lanes):
            if not lane.unsent:
                continue
            while lane.unsent and lane.may_send:
                run = lane.unsent.popleft()
                clock = 0
                if run.has_mark(EXPIRES):
                    clock = microseconds(self.clocks.for_deadlines(run.publisher, now.wall))
                if self._is_fit(lane, run, clock):
                    frames += lane.send(run, clock, self._fence(lane, run, now))
            frames += lane.end_sending()
            if lane.unsent:
                break
        return frames

    def _fence(self, lane: Lane, run: Run, now: Instant) -> int:
        if not (run.has_mark(KEY) or run.has_mark(FORGET)):
            return 0
        self.clocks.save(fence := self.fencing.fence(lane.priority, run.end, now.steady))
        return fence

    def _is_fit(self, lane: Lane, run: Run, clock: int) -> bool:
        """If it is not, it has been dropped, or put back in pieces."""
        if clock and (good := unexpired(run.batch(), clock))[:1] != [0]:
            self.expired += (count := good[0] if good else len(run.rows))
            lane.forget(run.split(count))
            if not good:
                return False
        if (fault := self._fault(lane, run)) is None:
            return True
        if len(run.rows) > 1 and not run.is_group:
            lane.unsent.extendleft([run, run.split(len(run.rows) // 2)])
        else:
            what = "a transaction" if run.is_group else "an event"
            self.refusal = RefusedError(f"{what} was dropped: {fault}")
            lane.dropped += len(run.rows)
            lane.forget(run)
        return False

    def _fault(self, lane: Lane, run: Run) -> str | None:
        """It may have been published offline, or to a broker with other terms."""
        if (size := run.size + overhead(run.names)) > self._max_event_size:
            return self._too_large("an event", size)
        # A state file from release 0.1 may hold such an event.
        if self._state and size > BATCH_SIZE and (fault := excess(run.names, run.rows)):
            return fault
        if run.first < self._permitted_from[lane.priority] and self._permission.restricts:
            names, rows, _ = (batch := run.batch()).contents
            may_forget = batch.forgets and self._permission.may_forget
            if not (may_forget or self._permission.admits(names, rows)):
                return self._permission.refusal
        return None

    def on_welcome(self, welcome: Welcome) -> None:
        if welcome.may_publish != self._permission.text:
            self._permission, self._permitted_from = Permission(welcome.may_publish), self.published
        self._max_event_size, self._durable = welcome.max_event_size, welcome.durable
        is_lenient = self._max_event_size >= MIB and not self._permission.restricts
        self._checks_each = self._state is not None or not is_lenient
        self.retry()

    def on_taken(self, taken: Ack) -> None:
        self.lanes[taken.priority].on_taken(taken.position, self._durable)

    def on_unlogged(self, unlogged: Nack) -> None:
        if unlogged.attempt != (lane := self.lanes[unlogged.priority]).attempt:
            return
        lane.start_over()
        if not unlogged.clock:
            self.refusal = RefusedError(
                f"{unlogged.reason}; {self.held:,} events wait to be retried"
            )
            lane.suspended = True

    def retry(self) -> None:
        for lane in self.lanes:
            lane.suspended = False

    def start_over(self) -> None:
        for lane in self.lanes:
            lane.start_over()

    def _too_large(self, what: str, size: int) -> str:
        return (
            f"{what} of {size:,} bytes is over the broker's limit of {self._max_event_size:,} "
            "(limits.max_event_size)"
        )


def _unadvertised(offers: AdvertisementSet) -> str:
    first, *others = offers.by_number.values()
    what = str(first.filter)[:200]
    if first.attributes is not None:
        what += f", with no top-level attributes but {', '.join(sorted(first.attributes))[:200]}"
    if others:
        what += f"; and {len(others)} more"
    return f"the event is outside what this client advertised ({what}): advertise it first"
