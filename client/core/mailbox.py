"""Where the replies to a client's requests arrive, each for whoever waits for it."""

from dataclasses import dataclass
from itertools import count

from contrada.client.core.backchannel import DIRECT
from contrada.client.core.receiving.inbox import Inbox
from contrada.client.core.receiving.spec import SubscriptionSpec
from contrada.client.core.receiving.subscribing import Subscribing
from contrada.client.core.requests import Request
from contrada.covering.reserved import REPLY_TO, REQUEST
from contrada.protocol.event import Event
from contrada.protocol.instant import Instant
from contrada.protocol.values import Reserved


@dataclass(eq=False, slots=True)
class Call:
    number: int
    reserved: Reserved
    """For the request to carry."""
    reply: Event | None = None


class Mailbox:
    inbox: Inbox
    opening: Request

    def __init__(self, name: str, subscribing: Subscribing, now: Instant) -> None:
        """`name` must be hard to guess."""
        self._name = name
        self._subscribing = subscribing
        self._numbers = count()
        self._calls: dict[int, Call] = {}
        self.inbox, self.opening = subscribing.subscribe(
            [""], SubscriptionSpec(mailbox=name), now, DIRECT
        )

    def begin(self) -> Call:
        number = next(self._numbers)
        call = self._calls[number] = Call(number, {REPLY_TO: self._name, REQUEST: number})
        return call

    def end(self, call: Call) -> None:
        self._calls.pop(call.number, None)

    def collect(self, steady: float) -> list[Call]:
        """Those that have just been answered. Later replies to them are dropped."""
        answered = []
        while self.inbox.ready and not self.inbox.end:
            for event in self._subscribing.read(self.inbox, True, steady):
                number = event._reserved(REQUEST)
                if type(number) is int and (call := self._calls.pop(number, None)):
                    call.reply = event
                    answered.append(call)
        return answered
