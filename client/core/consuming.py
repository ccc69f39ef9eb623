"""A client's side of work queues. Any frame to or from a keeper may be lost, or overtaken.

- A consumer tells of each change at once, and of all that it holds at every heartbeat, on a new
  connection, and when it sees that it has missed a `Grant`.
- It repeats how it has settled an event until the keeper confirms that.
- It gives back what stays unread for long, and then asks for no more until it is read again.
"""

from collections.abc import Awaitable, Callable, Iterator
from dataclasses import dataclass
from itertools import count, islice

from contrada.client.core.requests import Request, Requests
from contrada.errors import ClosedError, Error
from contrada.protocol.batch import Batch
from contrada.protocol.event import QUEUED, Event, Replier, unpack
from contrada.protocol.frames import Ask, Frame, Grant, Job, Join
from contrada.protocol.limits import SILENT_BEATS
from contrada.protocol.queues import DONE, FAILED, MAX_HOLDINGS, UNREAD, UNTRIED, WORKING

_LONGEST_UNREAD_SECONDS = 2.0
_FAREWELL_BEATS = 30


class QueuedEvent(Event):
    """An event from a work queue. It comes again unless `ack` is called in time."""

    __slots__ = ("_share", "_ticket", "_tries")

    def __init__(self, job: Job, share: "Share", ticket: int) -> None:
        event = unpack(job.stamp, [job.offset], Batch(job.body), None)[0]
        super().__init__(event._columns, event._row, event._payload, event._source, job.offset)
        self._share, self._ticket, self._tries = share, ticket, job.tries
        self._source.reply = share.reply

    @property
    def tries(self) -> int:
        """Which try this is, counting from 1."""
        return self._tries

    def ack(self) -> Awaitable[None]:
        """Say that it is done."""
        self._share.guard(self._share.settle, self._trusted_id, self._ticket, DONE)
        return QUEUED

    def release(self) -> Awaitable[None]:
        """Give it back at once, as a try that failed."""
        self._share.guard(self._share.settle, self._trusted_id, self._ticket, FAILED)
        return QUEUED


@dataclass(slots=True)
class _Holding:
    ticket: int
    state: int
    until: float = 0.0
    """When it is too late to begin it, or once begun, when its lease is long over."""


class Share:
    """What one consumer has of a queue."""

    def __init__(self, queue: str, name: str, prefetch: int) -> None:
        self.queue = queue
        self.name = name
        self.end: Error | None = None
        self.guard: Callable[..., object] = lambda action, *arguments: action(*arguments)
        """Runs what an event's methods do, which any thread may call."""
        self.reply: Replier | None = None
        self.must_tell_all = True
        self.silent_beats = 0
        self._prefetch = prefetch
        self._holdings: dict[str, _Holding] = {}
        self._changed: dict[str, _Holding] = {}
        self._unread: dict[str, QueuedEvent] = {}
        self._is_idle = False
        self._asked = self._seen = self._room = 0
        self._lease_seconds = 0.0

    @property
    def ready(self) -> bool:
        """Whether reading could do anything."""
        return bool(self._unread or self._is_idle or self.end)

    @property
    def is_settled(self) -> bool:
        return not self._holdings

    @property
    def has_asked(self) -> bool:
        """Whether a keeper may know of it."""
        return self._asked > 0

    def read(self, steady: float) -> QueuedEvent | None:
        if self.end:
            raise self.end.with_traceback(None)
        self._is_idle = False
        while self._unread:
            id = next(iter(self._unread))
            if (holding := self._holdings[id]).until > steady:
                holding.until = steady + 2 * self._lease_seconds
                event = self._unread[id]
                self._set(id, WORKING)
                return event
            self._set(id, UNTRIED)
        return None

    def settle(self, id: str, ticket: int, outcome: int) -> None:
        holding = self._holdings.get(id)
        if outcome == DONE:
            # However late it is, the work need not be done again.
            self._holdings.setdefault(id, _Holding(ticket, DONE))
            self._set(id, DONE)
        elif holding and (holding.ticket, holding.state) == (ticket, WORKING):
            self._set(id, outcome)

    def leave(self, reason: Error) -> None:
        if not self.end:
            self.end, self.must_tell_all = reason, True
            for id, holding in self._holdings.items():
                if holding.state < DONE:
                    self._set(id, UNTRIED if holding.state == UNREAD else FAILED)

    def on_grant(self, grant: Grant, steady: float) -> None:
        if grant.serial <= self._seen:
            return
        self.must_tell_all |= grant.previous != self._seen
        self._seen, self._lease_seconds, self.silent_beats = grant.serial, grant.lease_seconds, 0
        for id, ticket, state in grant.confirmed:
            holding = self._holdings.get(id)
            if holding and (holding.ticket, holding.state) == (ticket, state):
                del self._holdings[id]
        # The rest of the lease is for the keeper to hear that the work has begun.
        patience = min(grant.lease_seconds / 2, _LONGEST_UNREAD_SECONDS)
        for job in () if self.end else grant.jobs:
            id = (event := QueuedEvent(job, self, grant.serial))._trusted_id
            if id not in self._holdings or self._holdings[id].state != DONE:
                until = steady + min(patience, job.good_seconds)
                self._holdings[id], self._unread[id] = _Holding(grant.serial, UNREAD, until), event

    def take_ask(self, steady: float) -> Ask | None:
        if whole := self.must_tell_all:
            self._let_go(steady)
        is_full = self.end or self._is_idle or len(self._holdings) > MAX_HOLDINGS // 2
        room = 0 if is_full else self._prefetch
        if not (whole or self._changed or room != self._room):
            return None
        told = islice((self._holdings if whole else self._changed).items(), MAX_HOLDINGS)
        holdings = [(id, each.ticket, each.state) for id, each in told]
        self._changed, self.must_tell_all, self._room = {}, False, room
        self._asked += 1
        leaving = self.end is not None
        return Ask(self.queue, self.name, self._asked, self._seen, room, holdings, whole, leaving)

    def _let_go(self, steady: float) -> None:
        for id, holding in list(self._holdings.items()):
            if holding.state == UNREAD and holding.until <= steady:
                self._set(id, UNTRIED)
                self._is_idle = True
            elif holding.state == WORKING and holding.until <= steady:
                self._set(id, FAILED)

    def _set(self, id: str, state: int) -> None:
        holding = self._changed[id] = self._holdings[id]
        holding.state = state
        self._unread.pop(id, None)


class Consuming:
    def __init__(self, requests: Requests, nonce: int) -> None:
        self.shares: dict[str, Share] = {}
        self._requests = requests
        self._names = (f"{nonce:x}-{number}" for number in count())

    def consume(self, queue: str, prefetch: int) -> tuple[Share, Request]:
        share = Share(queue, next(self._names), prefetch)
        self.shares[share.name] = share
        return share, self._join(share)

    def leave(self, share: Share) -> None:
        share.leave(ClosedError("the consumer is closed"))
        if not share.has_asked:
            self.forget(share)

    def forget(self, share: Share) -> None:
        self.shares.pop(share.name, None)

    def leave_all(self, reason: Error | None = None) -> list[Share]:
        for share in self.shares.values():
            share.leave(reason or ClosedError("the client is closed"))
        return list(self.shares.values())

    def restore(self) -> None:
        for share in self.shares.values():
            share.must_tell_all = True

    def beat(self) -> list[object]:
        """Returns those that have ended."""
        for share in list(self.shares.values()):
            share.must_tell_all = True
            share.silent_beats += 1
            if share.end and share.silent_beats > _FAREWELL_BEATS:
                del self.shares[share.name]
            elif not share.end and share.silent_beats % SILENT_BEATS == 0:
                self._join(share)  # There may be no such queue any more.
        return [share for share in self.shares.values() if share.end]

    def on_grant(self, grant: Grant, steady: float) -> Iterator[Share]:
        if share := self.shares.get(grant.consumer):
            share.on_grant(grant, steady)
            yield share

    def take_frames(self, steady: float) -> Iterator[Frame]:
        for share in list(self.shares.values()):
            if ask := share.take_ask(steady):
                yield ask
            if share.end and share.is_settled:
                del self.shares[share.name]

    def _join(self, share: Share) -> Request:
        def check(request: Request) -> None:
            if request.error:
                share.leave(request.error)

        return self._requests.make(lambda number: [Join(number, share.queue)], check)
