"""A client's advertisements, which must be in force before its events are sent.

One that is withdrawn stays at the broker, across connections too, until the events published under
it are acknowledged. Otherwise its withdrawal would overtake them.
"""

from collections.abc import Callable, Mapping
from itertools import count
from typing import Any

from contrada.client.core.clock import Clock
from contrada.client.core.requests import Request, Requests
from contrada.client.core.sending.interest import Interest
from contrada.client.core.sending.outbox import Outbox, Shortcut
from contrada.client.core.sending.rows import RowEncoder
from contrada.client.core.sending.transaction import TransactionBuffer
from contrada.covering.advertisement import ANYTHING, Advertisement
from contrada.covering.reserved import KEY, REPLY_TO
from contrada.errors import ClosedError, Error
from contrada.protocol import values
from contrada.protocol.advertisements import REPLIES, AdvertisementSet
from contrada.protocol.batch import Batch, Contents
from contrada.protocol.frames import Advertise, Frame, Unadvertise
from contrada.protocol.instant import Instant
from contrada.protocol.priorities import Counts
from contrada.protocol.values import Reserved

_MAX_RETIRING_OFFLINE = 16


class Publishing:
    def __init__(self, outbox: Outbox, requests: Requests, clock: Clock | None) -> None:
        self._outbox = outbox
        self._requests = requests
        self.failure: Error | None = None
        """The broker has refused an advertisement that events depend on. The session must end."""
        self._numbers = count()
        self._advertisements = AdvertisementSet()
        """What the application has advertised, once it is in force."""
        self._coming: set[int] = set()
        self._implicit: int | None = None
        """Advertises anything, for a client that publishes with no advertisement."""
        self._retiring: dict[int, tuple[Advertisement, Counts]] = {}
        self._gate: list[Request] = []
        self._replies: int | None = None
        """Advertises replies, from the first on."""
        self.interest = Interest(requests, clock)
        self.quenched = 0
        self._quenching = AdvertisementSet()
        self._encoder = RowEncoder()
        if outbox.held:
            # Whatever an earlier process advertised, it checked its events against that.
            self._retiring[next(self._numbers)] = (ANYTHING, outbox.published)

    def advertise(self, advertisement: Advertisement, quench: bool = False) -> tuple[int, Request]:
        """Returns its number, and the request after whose answer it is in force."""
        if quench:
            self.interest.check_room()
        self._coming.add(number := next(self._numbers))

        def take_effect(request: Request) -> None:
            if number in self._coming and not request.error:
                self._advertisements.add(number, advertisement)
                if quench:
                    self._quenching.add(number, advertisement)
                if (implicit := self._implicit) is not None:
                    self._implicit = None
                    self._retire(implicit, ANYTHING)
            self._coming.discard(number)

        request = self._send(number, advertisement, take_effect)
        if quench:
            self.interest.ask(number, quenches=True)
        return number, request

    def unadvertise(self, number: int) -> Request | None:
        self.interest.close(number)
        if number in self._quenching.by_number:
            self._quenching.remove(number)
        if number in self._advertisements.by_number:
            return self._retire(number, self._advertisements.remove(number))
        if number in self._coming:
            self._coming.remove(number)
            return self._requests.make(lambda request: [Unadvertise(request, number)])
        return None

    def publish(
        self,
        event: Mapping[str, Any],
        payload: bytes | None,
        priority: int,
        reserved: Reserved | None,
    ) -> bool:
        """False if it must wait for room, and nothing was done."""
        if self._advertisements.by_number:
            if self._quenching.by_number and self._quench(event, payload, reserved):
                return True
            return self._outbox.add(event, payload, self._advertisements, priority, reserved)
        taken = self._outbox.add(event, payload, None, priority, reserved)
        if taken and self._implicit is None:
            self._advertise_implicitly()
        return taken

    def shortcut(self, priority: int) -> Shortcut | None:
        """As `publish` with no payload or options. It holds until the session is next called."""
        is_advertised = self._advertisements.by_number or self._implicit is not None
        if is_advertised and not self._quenching.by_number:
            return self._outbox.shortcut(self._in_force, priority)
        return None

    def _quench(
        self, event: Mapping[str, Any], payload: bytes | None, reserved: Reserved | None
    ) -> bool:
        """Drop the event if nobody wants it, and say whether it did."""
        # Retained values are for later subscribers too, and requests make their own inquiry.
        if reserved and (KEY in reserved or REPLY_TO in reserved):
            return False
        names, row = self._checked(event, reserved)
        numbers = self._quenching.admitting(names, row)
        # The filters told for any one advertisement are all that could match its events.
        if not any(self.interest.quenches(number, names, row) for number in numbers):
            return False
        if payload is not None:
            values.payload(payload)
        self.quenched += 1
        return True

    def wanted(
        self, number: int, event: Mapping[str, Any], reserved: Reserved | None = None
    ) -> bool:
        """False only if this advertisement admits the event, and surely nobody wants it."""
        self.watch(number)
        names, row = self._checked(event, reserved)
        admitting = self._advertisements.admitting(names, row)
        return number not in admitting or self.interest.wants(number, names, row)

    def is_any_wanted(self, number: int) -> bool:
        self.watch(number)
        return self.interest.wants_any(number)

    def watch(self, number: int) -> Request | None:
        if number not in self._advertisements.by_number:
            raise ClosedError("the advertisement is closed")
        return self.interest.ask(number)

    def prepare_request(self, event: Mapping[str, Any], reserved: Reserved | None) -> bytes:
        """Check and advertise it, and give it as the subject of a survey."""
        names, row = self._checked(event, reserved)
        self._advertise_implicitly()
        return Batch(contents=Contents(names, [row], None)).body

    def reply(
        self,
        event: Mapping[str, Any],
        payload: bytes | None,
        priority: int,
        reserved: Reserved | None,
    ) -> bool:
        taken = self._outbox.add(event, payload, None, priority, reserved)
        if taken and self._replies is None:
            self._replies = next(self._numbers)
            self._send_before_events(self._replies, REPLIES)
        return taken

    def _checked(
        self, event: Mapping[str, Any], reserved: Reserved | None
    ) -> tuple[tuple[str, ...], list[Any]]:
        row = self._encoder.plain_values(event, reserved)
        self._outbox.check_rights(self._encoder.names, (row,), self._in_force)
        return self._encoder.names, row

    def commit(self, buffer: TransactionBuffer) -> bool:
        taken = self._outbox.add_transaction(buffer, self._in_force)
        if taken and buffer.payloads:
            self._advertise_implicitly()
        return taken

    def prepare_for_queue(self, buffer: TransactionBuffer) -> bytes:
        """Check a transaction that a queue is to publish, and give it as a batch."""
        return self._outbox.encode_for_queue(buffer, self._in_force)

    @property
    def _in_force(self) -> AdvertisementSet | None:
        """None if the application has advertised nothing, and so may publish anything."""
        return self._advertisements if self._advertisements.by_number else None

    def _advertise_implicitly(self) -> None:
        if self._implicit is None and not self._in_force:
            self._implicit = next(self._numbers)
            self._send_before_events(self._implicit, ANYTHING)

    def restore(self) -> None:
        """Tell a new connection's broker all that stands."""
        is_done = self._outbox.has_acknowledged
        self._retiring = {n: each for n, each in self._retiring.items() if not is_done(each[1])}
        for number, advertisement in self._advertisements.by_number.items():
            self._send_before_events(number, advertisement)
        if self._implicit is not None:
            self._send_before_events(self._implicit, ANYTHING)
        if self._replies is not None:
            self._send_before_events(self._replies, REPLIES)
        for number, (advertisement, _) in self._retiring.items():
            self._send_before_events(number, advertisement)
            self._withdraw(number)
        self.interest.restore()

    def take_frames(self, now: Instant) -> list[Frame]:
        """The events to send: none until the advertisements that they rely on are in force."""
        while self._gate and self._gate[-1].answered:
            self._gate.pop()
        return [] if self._gate else self._outbox.take_frames(now)

    def _send(
        self, number: int, advertisement: Advertisement, on_answer: Callable[[Request], None]
    ) -> Request:
        text, listed = str(advertisement.filter), advertisement.attributes
        attributes = None if listed is None else sorted(listed)
        return self._requests.make(lambda n: [Advertise(n, number, text, attributes)], on_answer)

    def _send_before_events(self, number: int, advertisement: Advertisement) -> None:
        def check(request: Request) -> None:
            self.failure = self.failure or request.error

        if not (request := self._send(number, advertisement, check)).answered:
            self._gate.append(request)

    def _retire(self, number: int, advertisement: Advertisement) -> Request:
        if self._requests.offline and len(self._retiring) >= _MAX_RETIRING_OFFLINE:
            # They would pile up for as long as the outage lasts. One wide one stands for the rest.
            self._retiring.popitem()
            advertisement = ANYTHING
        self._retiring[number] = (advertisement, self._outbox.published)
        return self._withdraw(number)

    def _withdraw(self, number: int) -> Request:
        events = self._retiring[number][1]

        def forget(_: Request) -> None:
            if self._outbox.has_acknowledged(events):
                self._retiring.pop(number, None)

        return self._requests.make(lambda n: [Unadvertise(n, number)], forget, after_events=events)
