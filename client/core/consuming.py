"""A client's side of work queues. Frames to or from a dispatcher may be lost or overtaken.

- A consumer reports each change in its next `Ask`. It reports all that it holds at every
  heartbeat, on a new connection, and when it sees that it has missed a `Grant`.
- An event's *ticket* is the serial of the `Grant` that brought it. It tells two tries apart.
- A consumer repeats how it has settled an event until the dispatcher confirms that.
- It gives back what stays unread for long, and then asks for no more until it is read again.
- An event that a transaction acknowledges is still reported as begun. Only the transaction's
  `Outcome` says that it is done, or the queue could hear that without the events to publish.
"""

import math
from collections.abc import Awaitable, Iterator
from dataclasses import dataclass
from itertools import count, islice

from contrada.client.core.backchannel import Backchannel
from contrada.client.core.outcomes import Outcomes
from contrada.client.core.requests import Request, Requests
from contrada.client.core.sending.outbox import Outbox
from contrada.covering.reserved import EXPIRES
from contrada.errors import ClosedError, Error, RefusedError
from contrada.protocol.batch import Batch
from contrada.protocol.event import QUEUED, Event, unpack
from contrada.protocol.frames import Ask, Frame, Grant, Job, Join
from contrada.protocol.instant import Instant, microseconds
from contrada.protocol.limits import MIB, SILENT_BEATS
from contrada.protocol.queues import DONE, FAILED, MAX_HOLDINGS, UNREAD, UNTRIED, WORKING, size_of

_LONGEST_UNREAD_SECONDS = 2.0
_LEAVING_BEATS = 30


class QueuedEvent(Event):
    """An event from a work queue. It comes again unless `ack` is called in time."""

    __slots__ = ("_consumer", "_lease_id", "_outcome", "_ticket", "_tries")

    def __init__(self, job: Job, consumer: "ConsumerState", ticket: int) -> None:
        reply = consumer.backchannel.reply
        event = unpack(job.stamp, [job.offset], Batch(job.body), None, reply=reply)[0]
        super().__init__(event._columns, event._row, event._payload, event._source, job.offset)
        self._consumer, self._ticket, self._tries = consumer, ticket, job.tries
        self._lease_id, self._outcome = event._trusted_id, WORKING

    @property
    def tries(self) -> int:
        """Which try this is, counting from 1."""
        return self._tries

    def ack(self) -> Awaitable[None]:
        """Say that it is done."""
        return self._settle(DONE)

    def release(self) -> Awaitable[None]:
        """Give it back at once, as a try that failed."""
        return self._settle(FAILED)

    def _settle(self, outcome: int) -> Awaitable[None]:
        self._consumer.backchannel.call(self._consumer.settle, self, outcome)
        return QUEUED


@dataclass(slots=True)
class _Lease:
    ticket: int
    state: int
    until: float = 0.0
    """When it is too late to begin it, or once begun, when its lease is long over."""

    @property
    def is_in_transaction(self) -> bool:
        return self.until == math.inf


class ConsumerState:
    """What one consumer has of a queue."""

    def __init__(self, queue: str, name: str, prefetch: int, backchannel: Backchannel) -> None:
        self.queue = queue
        self.name = name
        self.prefetch = prefetch
        # As in `Ask`. A gateway sets them before the first is sent.
        self.selector, self.holds = "", False
        self.end: Error | None = None
        self.backchannel = backchannel
        self.must_tell_all = True
        self.silent_beats = 0
        self.outcomes = Outcomes()
        self._leases: dict[str, _Lease] = {}
        self._changed: dict[str, _Lease] = {}
        self._unread: dict[str, QueuedEvent] = {}
        self._is_idle = False
        self._has_passed_over = False
        """It was granted an event that a transaction of its own had, and must say so."""
        self._asked = self._seen = self._room = 0
        self._lease_seconds = 0.0

    @property
    def ready(self) -> bool:
        """Whether reading could do anything."""
        return bool(self._unread or self._is_idle or self.end)

    @property
    def is_settled(self) -> bool:
        return not (self._leases or self.outcomes.unanswered)

    @property
    def has_asked(self) -> bool:
        """Whether a dispatcher may know of it."""
        return self._asked > 0

    def is_confirmed(self, event: QueuedEvent) -> bool:
        """Whether the queue has stored how this try was settled."""
        lease = self._leases.get(event._lease_id)
        return lease is None or lease.state < DONE

    def read(self, steady: float) -> QueuedEvent | None:
        """The next event that may still be begun, if any. It now counts as being worked on."""
        if self.end:
            raise self.end.with_traceback(None)
        self._is_idle = False
        while self._unread:
            id = next(iter(self._unread))
            if (lease := self._leases[id]).until > steady:
                lease.until = steady + 2 * self._lease_seconds
                event = self._unread[id]
                self._set(id, WORKING)
                return event
            self._set(id, UNTRIED)
        return None

    def settle(self, event: QueuedEvent, outcome: int) -> None:
        """Record that the application is done with an event, or has given it back."""
        if event._outcome == DONE:
            return
        id, ticket, event._outcome = event._lease_id, event._ticket, outcome
        lease = self._leases.get(id)
        if outcome == DONE:
            # However late it is, the work need not be done again.
            self._leases[id] = lease or _Lease(ticket, DONE)
            self._set(id, DONE)
        elif lease and (lease.ticket, lease.state) == (ticket, WORKING):
            self._set(id, outcome)

    def commit(self, events: list[QueuedEvent], priority: int, body: bytes) -> None:
        """Ask the queue to publish a batch, if it is these events' first acknowledgement."""
        for event in events:
            event._outcome = DONE
            lease = self._leases.get(event._lease_id)
            if lease and lease.state == UNREAD:
                # It has come again meanwhile.
                self._set(event._lease_id, WORKING)
            if lease and lease.state == WORKING:
                lease.until = math.inf
        self.outcomes.add([(each._lease_id, each._ticket) for each in events], priority, body)

    def leave(self, reason: Error) -> None:
        if not self.end:
            self.end, self.must_tell_all = reason, True
            for id, lease in self._leases.items():
                if lease.state < DONE and not lease.is_in_transaction:
                    self._set(id, UNTRIED if lease.state == UNREAD or self.holds else FAILED)

    def on_grant(self, grant: Grant, steady: float) -> None:
        if grant.serial <= self._seen:
            return
        self.must_tell_all |= grant.previous != self._seen
        self._seen, self._lease_seconds, self.silent_beats = grant.serial, grant.lease_seconds, 0
        for id, ticket, state in grant.confirmed:
            lease = self._leases.get(id)
            if lease and (lease.ticket, lease.state) == (ticket, state):
                del self._leases[id]
        if grant.refusal:
            self.leave(RefusedError(grant.refusal))
        # The rest of the lease is for the dispatcher to hear that the work has begun.
        patience = min(grant.lease_seconds / 2, _LONGEST_UNREAD_SECONDS)
        for job in () if self.end else grant.jobs:
            id = (event := QueuedEvent(job, self, grant.serial))._lease_id
            if type(deadline := event._reserved(EXPIRES)) is int:
                event._source.clock_offset = deadline - (steady + job.good_seconds) * 1e6
            lease = self._leases.get(id)
            if lease and lease.is_in_transaction:
                self._has_passed_over = True
            elif not (lease and lease.state == DONE):
                until = steady + min(patience, job.good_seconds)
                self._leases[id], self._unread[id] = _Lease(grant.serial, UNREAD, until), event

    def on_answer(self, number: int) -> bool:
        """The queue has decided an outcome. False if we knew that."""
        outcome = self.outcomes.on_answer(number)
        for id, _ in outcome.inputs if outcome else ():
            if (lease := self._leases.get(id)) and lease.is_in_transaction:
                del self._leases[id]
                self._changed.pop(id, None)
        if self._has_passed_over:
            self.must_tell_all, self._has_passed_over = True, False
        return outcome is not None

    def take_asks(self, steady: float) -> list[Ask]:
        """What to tell the dispatcher."""
        asks, size = [ask] if (ask := self._report(steady)) else [], 0
        for outcome in self.outcomes.take(steady) if self.outcomes.unanswered else ():
            if (size := size + size_of(outcome)) > MIB or not asks:
                asks.append(self._ask([], whole=False))
                size = size_of(outcome)
            asks[-1].outcomes.append(outcome)
        return asks

    def _report(self, steady: float) -> Ask | None:
        if whole := self.must_tell_all:
            self._let_go(steady)
        is_full = self.end or self._is_idle or len(self._leases) > MAX_HOLDINGS // 2
        room = 0 if is_full or self.outcomes.is_full else self.prefetch
        if not (whole or self._changed or room != self._room):
            return None
        told = islice((self._leases if whole else self._changed).items(), MAX_HOLDINGS)
        holdings = [(id, each.ticket, each.state) for id, each in told]
        self._changed, self.must_tell_all, self._room = {}, False, room
        return self._ask(holdings, whole)

    def _ask(self, holdings: list[tuple[str, int, int]], whole: bool) -> Ask:
        self._asked += 1
        room, leaving = self._room, self.end is not None
        ask = Ask(self.queue, self.name, self._asked, self._seen, room, holdings, whole, leaving)
        ask.selector, ask.holds = self.selector if whole else "", self.holds
        return ask

    def _let_go(self, steady: float) -> None:
        for id, lease in list(self._leases.items()):
            if lease.state == UNREAD and lease.until <= steady:
                self._set(id, UNTRIED)
                self._is_idle = True
            elif lease.state == WORKING and lease.until <= steady and not self.holds:
                self._set(id, FAILED)

    def _set(self, id: str, state: int) -> None:
        lease = self._changed[id] = self._leases[id]
        lease.state = state
        self._unread.pop(id, None)


class Consuming:
    def __init__(self, requests: Requests, outbox: Outbox, nonce: int) -> None:
        self.consumers: dict[str, ConsumerState] = {}
        self.was_volatile = False
        """Whether a queue with no disk has answered a transaction."""
        self._outbox = outbox
        self._requests = requests
        self._names = (f"{nonce:x}-{number}" for number in count())

    def consume(
        self, queue: str, prefetch: int, backchannel: Backchannel
    ) -> tuple[ConsumerState, Request]:
        consumer = ConsumerState(queue, next(self._names), prefetch, backchannel)
        self.consumers[consumer.name] = consumer
        return consumer, self._join(consumer)

    def leave(self, consumer: ConsumerState) -> None:
        consumer.leave(ClosedError("the consumer is closed"))
        if not consumer.has_asked:
            self.forget(consumer)

    def forget(self, consumer: ConsumerState) -> None:
        if self.consumers.pop(consumer.name, None) and (lost := consumer.outcomes.unanswered):
            self._outbox.refusal = RefusedError(
                f"queue {consumer.queue} did not answer {len(lost):,} transactions: it has either "
                "published their events, or will hand out their inputs again"
            )
            lost.clear()

    def leave_all(self, reason: Error | None = None) -> list[ConsumerState]:
        for consumer in self.consumers.values():
            consumer.leave(reason or ClosedError("the client is closed"))
        return list(self.consumers.values())

    def restore(self) -> None:
        for consumer in self.consumers.values():
            consumer.must_tell_all = True
            consumer.outcomes.start_over()

    def beat(self) -> list[object]:
        """Returns those that have ended, and the outbox if a flush need wait no longer."""
        changed: list[object] = []
        for consumer in list(self.consumers.values()):
            consumer.must_tell_all = True
            consumer.silent_beats += 1
            if consumer.end and consumer.silent_beats > _LEAVING_BEATS:
                self.forget(consumer)
                changed.append(self._outbox)
            elif not consumer.end and consumer.silent_beats % SILENT_BEATS == 0:
                self._join(consumer)  # There may be no such queue any more.
        return changed + [consumer for consumer in self.consumers.values() if consumer.end]

    def on_grant(self, grant: Grant, steady: float) -> Iterator[object]:
        if consumer := self.consumers.get(grant.consumer):
            for number, refusal in grant.answers:
                if consumer.on_answer(number) and refusal:
                    reason = f"queue {consumer.queue} refused a transaction: {refusal}"
                    self._outbox.refusal = RefusedError(reason)
            if grant.answers:
                self.was_volatile |= not grant.durable
                yield self._outbox
            consumer.on_grant(grant, steady)
            yield consumer

    def take_frames(self, now: Instant) -> Iterator[Frame]:
        for consumer in list(self.consumers.values()):
            for ask in consumer.take_asks(now.steady):
                if ask.outcomes:
                    ask.sent_microseconds = microseconds(self._outbox.clocks.own_time(now.wall))
                yield ask
            if consumer.end and consumer.is_settled:
                del self.consumers[consumer.name]

    def _join(self, consumer: ConsumerState) -> Request:
        def check(request: Request) -> None:
            if request.error:
                consumer.leave(request.error)

        return self._requests.make(lambda number: [Join(number, consumer.queue)], check)
