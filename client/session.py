"""A client's side of the protocol, as a state machine.

The driver calls it for the application and for the socket. After any call, `take_frames` has what
to send. `receive` returns the things whose state has changed, for the driver to wake their waiters.
"""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import count
from typing import Any

from contrada.client.inbox import MAX_UNREAD, Inbox
from contrada.client.outbox import MAX_BUFFERED, Outbox
from contrada.covering.advertisement import ANYTHING, Offer
from contrada.covering.filter import Filter
from contrada.errors import ClosedError, DisconnectedError, Error, ProtocolError, RefusedError
from contrada.protocol import frames
from contrada.protocol.event import Event
from contrada.protocol.frames import NEWEST_VERSION, OLDEST_VERSION, Frame
from contrada.protocol.limits import MAX_PENDING_REQUESTS, SILENT_BEATS
from contrada.protocol.offers import Offers
from contrada.protocol.wire import chunks

# What a waiting delivery occupies besides its events.
_DELIVERY_OVERHEAD = 256
_BYTES_PER_POSITION = 8


@dataclass(eq=False, slots=True)
class Request:
    number: int
    answered: bool = False
    error: Error | None = None
    reports: dict[str, dict[str, Any]] = field(default_factory=dict)
    on_done: Callable[[], None] | None = None


class Session:
    def __init__(self, name: str, publisher: str) -> None:
        """`publisher` is random text that no other session shares."""
        self.welcome: frames.Welcome | None = None
        self.end: Error | None = None
        self.outbox = Outbox(publisher)
        self._urgent: list[Frame] = [frames.Hello(OLDEST_VERSION, NEWEST_VERSION, [], name)]
        self._numbers = count()
        self._silent_beats = 0

        self._requests: dict[int, Request] = {}
        self._requests_sent = 0
        self._unsent_requests: deque[list[Frame]] = deque()

        self._inboxes: dict[int, Inbox] = {}
        self._unread_bytes = 0
        self._owed_checkpoint: int | None = None

        self._offers = Offers()
        """What the application has advertised, once it is in force."""
        self._implicit: Request | None = None
        """Advertises anything, for a client that publishes with no advertisement."""
        self._withdrawals: deque[tuple[int, list[Frame]]] = deque()
        """Each is sent once this many events are acknowledged, so it never overtakes its own."""

    # Subscribing

    def subscribe(self, filters: Sequence[Filter | str]) -> tuple[Inbox, Request]:
        inbox = Inbox(next(self._numbers))
        request = self.update(inbox, filters)
        self._inboxes[inbox.number] = inbox
        return inbox, request

    def update(self, inbox: Inbox, filters: Sequence[Filter | str]) -> Request:
        if inbox.end:
            raise inbox.end.with_traceback(None)
        *more, last = list(chunks(map(str, filters), len)) or [[]]
        request = self._request()
        subscribe = frames.Subscribe(request.number, inbox.number, last)
        self._unsent_requests.append([*map(frames.MoreFilters, more), subscribe])
        return request

    def unsubscribe(self, inbox: Inbox) -> Request | None:
        """Drop what is unread. There is no request if nothing is left to undo."""
        self._unread_bytes -= inbox.unread_bytes
        inbox.close(ClosedError("the subscription is closed"))
        if self._inboxes.pop(inbox.number, None) is None or self.end:
            return None
        request = self._request()
        self._unsent_requests.append([frames.Unsubscribe(request.number, inbox.number)])
        return request

    def read(self, inbox: Inbox) -> list[Event]:
        """See `Inbox.unpacked`."""
        self._unread_bytes -= inbox.unread_bytes
        try:
            return inbox.unpacked()
        finally:
            self._unread_bytes += inbox.unread_bytes

    # Publishing

    def advertise(self, offer: Offer) -> Request:
        """The advertisement goes by the request's number."""
        request = self._advertise(offer)

        def take_effect() -> None:
            self._offers.add(request.number, offer)
            if implicit := self._implicit:
                self._implicit = None
                self._unadvertise(implicit.number)

        request.on_done = take_effect
        return request

    def unadvertise(self, advertised: Request) -> Request | None:
        stands = advertised.number in self._offers.by_number
        if self.end or not (stands or advertised.on_done):
            return None
        advertised.on_done = None
        if stands:
            self._offers.remove(advertised.number)
        return self._unadvertise(advertised.number)

    def publish(self, event: Mapping[str, Any], payload: bytes | None) -> None:
        if self.end:
            raise self.end.with_traceback(None)
        if self._offers.by_number:
            self.outbox.add(event, payload, self._offers)
            return
        self.outbox.add(event, payload, None)
        if self._implicit is None:
            self._implicit = self._advertise(ANYTHING)

    @property
    def has_room(self) -> bool:
        return self.outbox.buffered_bytes < MAX_BUFFERED

    def survey(self, topic: str, limit: int) -> Request:
        request = self._request()
        self._unsent_requests.append([frames.Survey(request.number, topic, limit)])
        return request

    # The connection

    def take_frames(self) -> list[Frame]:
        """All that should be sent now."""
        ready, self._urgent = self._urgent, []
        if self.welcome is None or self.end:
            return ready
        if self._owed_checkpoint is not None and self.owes_answer:
            ready.append(frames.Taken(self._owed_checkpoint))
            self._owed_checkpoint = None
        while self._withdrawals and self._withdrawals[0][0] <= self.outbox.acknowledged:
            self._unsent_requests.append(self._withdrawals.popleft()[1])
        while self._unsent_requests and self._requests_sent < MAX_PENDING_REQUESTS:
            ready += self._unsent_requests.popleft()
            self._requests_sent += 1
        # Until the advertisement is in force, subscriptions may not have reached our broker.
        if self._implicit is None or self._implicit.answered:
            ready += self.outbox.take_frames()
        return ready

    @property
    def owes_answer(self) -> bool:
        """Whether reading has made room that the broker should hear of."""
        return self._owed_checkpoint is not None and self._unread_bytes < MAX_UNREAD

    def receive(self, arrived: Iterable[Frame]) -> list[object]:
        """Bytes came, which completed these frames, if any. `arrived` may raise ProtocolError."""
        self._silent_beats = 0
        changed: list[object] = []
        try:
            for frame in arrived:
                if self.end:
                    break
                changed += self._handle(frame)
        except ProtocolError as error:
            self._urgent.append(frames.Goodbye(str(error)))
            self.finish(DisconnectedError(str(error)))
        return changed

    def beat(self) -> None:
        """Call this at the broker's heartbeat interval."""
        assert self.welcome
        self._silent_beats += 1
        if self._silent_beats > SILENT_BEATS:
            self.lose(f"nothing was heard for {SILENT_BEATS * self.welcome.heartbeat_seconds:g} s")
        else:
            self._urgent.append(frames.Heartbeat())

    def lose(self, reason: str) -> None:
        if self.welcome:
            reason = f"lost the connection to broker {self.welcome.broker}: {reason}"
        if unacknowledged := self.outbox.published - self.outbox.acknowledged:
            reason += f"; the last {unacknowledged:,} events may not have been published"
        self.finish(DisconnectedError(reason))

    def finish(self, reason: Error) -> None:
        """From now on everything raises `reason`, though unread events can still be read."""
        if self.end:
            return
        self.end = reason
        for inbox in self._inboxes.values():
            inbox.end = reason
        for request in self._requests.values():
            request.answered, request.error = True, reason

    def _handle(self, frame: Frame) -> Iterable[object]:
        match frame:
            case frames.Deliver():
                return self._deliver(frame)
            case frames.Goodbye():
                self.lose(frame.reason or "it closed the connection")
            case frames.Welcome() if self.welcome is None:
                self._on_welcome(frame)
            case frames.Heartbeat():
                pass
            case frames.Checkpoint():
                self._owed_checkpoint = frame.position
            case frames.Taken():
                self.outbox.on_taken(frame)
                return [self.outbox]
            case frames.Report() if frame.request in self._requests:
                self._requests[frame.request].reports[frame.broker] = frame.facts
            case frames.Done() | frames.Refused() if frame.request in self._requests:
                return [self._answer(frame)]
            case _:
                raise ProtocolError(f"the broker sent an unexpected {type(frame).__name__}")
        return ()

    def _on_welcome(self, welcome: frames.Welcome) -> None:
        if not OLDEST_VERSION <= welcome.version <= NEWEST_VERSION:
            raise ProtocolError(f"the broker chose protocol version {welcome.version}")
        if not welcome.heartbeat_seconds > 0:
            raise ProtocolError(f"the broker chose a heartbeat of {welcome.heartbeat_seconds} s")
        self.welcome = welcome
        self.outbox.max_event_size = welcome.max_event_size

    def _deliver(self, delivery: frames.Deliver) -> Iterator[Inbox]:
        share = len(delivery.batch.body) // max(1, len(delivery.targets)) + _DELIVERY_OVERHEAD
        for number, positions in delivery.targets:
            # One that we have just closed may still be sent events.
            if inbox := self._inboxes.get(number):
                size = share + _BYTES_PER_POSITION * len(positions or ())
                inbox.put(delivery, positions, size)
                self._unread_bytes += size
                yield inbox

    def _answer(self, frame: frames.Done | frames.Refused) -> Request:
        request = self._requests.pop(frame.request)
        self._requests_sent -= 1
        request.answered = True
        on_done, request.on_done = request.on_done, None
        if isinstance(frame, frames.Refused):
            request.error = RefusedError(frame.reason)
            if request is self._implicit:
                self.lose(frame.reason)
        elif on_done:
            on_done()
        return request

    def _request(self) -> Request:
        if self.end:
            raise self.end.with_traceback(None)
        request = Request(next(self._numbers))
        self._requests[request.number] = request
        return request

    def _advertise(self, offer: Offer) -> Request:
        request = self._request()
        attributes = None if offer.attributes is None else sorted(offer.attributes)
        advertise = frames.Advertise(request.number, request.number, str(offer.filter), attributes)
        self._unsent_requests.append([advertise])
        return request

    def _unadvertise(self, advertisement: int) -> Request:
        request = self._request()
        unadvertise = frames.Unadvertise(request.number, advertisement)
        self._withdrawals.append((self.outbox.published, [unadvertise]))
        return request
