"""A SUBSCRIBE: sending its feed's messages, as far as the socket and its window allow."""

from collections.abc import Callable
from itertools import takewhile

import trio

from contrada.client.core.consuming import QueuedEvent
from contrada.gateways.stomp.feeds import Claim, Feed
from contrada.gateways.stomp.frames import Frame, StompError
from contrada.gateways.stomp.line import Line
from contrada.gateways.stomp.messages import has_expired, message_for
from contrada.protocol.event import Event

_MODES = ("auto", "client", "client-individual")
_MAX_WINDOW = 32767
_MESSAGES_PER_TURN = 64


class Subscription:
    feed: Feed

    def __init__(self, frame: Frame, id: str, number: int, line: Line, owner: str) -> None:
        """`number` is unique in the connection."""
        self.id, self.number = id, number
        self.destination = frame.need("destination")
        self.durable: str | None = None
        self.is_topic = False
        self.gaps = 0
        """Those that it has yet to tell of."""
        self.scope = trio.CancelScope()
        self._mode = frame.headers.get("ack", "auto")
        if self._mode not in _MODES:
            raise StompError(f"ack is one of {', '.join(_MODES)}, not {self._mode[:40]!r}")
        self._prefetch = frame.number("activemq.prefetchSize", 0)
        self._line, self._owner = line, owner
        self.unacknowledged: dict[str, Claim] = {}
        """By message-id, the oldest first. Those that a transaction has are not here."""
        self._freed = trio.lowlevel.ParkingLot()

    @property
    def window(self) -> int:
        return min(self._prefetch, _MAX_WINDOW) if self._prefetch > 0 else self.feed.usual_window

    async def run(self, check_load: Callable[[], None]) -> None:
        """`check_load` is called now and then, as more messages are unacknowledged."""
        with self.scope:
            self._on_change()
            while True:
                while len(self.unacknowledged) >= self.window:
                    await self._freed.park()
                await self.feed.ready()
                await self._line.room()
                if self._line.socket.has_ended or self.scope.cancel_called:
                    return
                for _ in range(_MESSAGES_PER_TURN):
                    if not (self._line.has_room and len(self.unacknowledged) < self.window):
                        break
                    if not (taken := self.feed.take()):
                        break
                    self._send(*taken)
                    if len(self.unacknowledged) % _MESSAGES_PER_TURN == _MESSAGES_PER_TURN - 1:
                        check_load()
                await trio.lowlevel.checkpoint()

    def withdraw(self, id: str) -> dict[str, Claim]:
        """What an ACK or a NACK of this message stands for."""
        ids = [id]
        if self._mode == "client":
            ids[:0] = takewhile(id.__ne__, self.unacknowledged)
        claims = {each: self.unacknowledged.pop(each) for each in ids}
        self._on_change()
        return claims

    def put_back(self, claims: dict[str, Claim]) -> None:
        """Their transaction was aborted."""
        self.unacknowledged = claims | self.unacknowledged
        self._on_change()

    def _on_change(self) -> None:
        self.feed.make_room(max(0, self.window - len(self.unacknowledged)))
        self._freed.unpark_all()

    def _send(self, event: Event, claim: Claim) -> None:
        if has_expired(event):
            claim.ack()
            return
        headers, body = message_for(event, self._owner)
        id = headers["message-id"]
        destination = f"/topic/{event.get('topic', '')}" if self.is_topic else self.destination
        headers |= {"destination": destination, "subscription": self.id}
        if isinstance(event, QueuedEvent) and event.tries > 1:
            headers["redelivered"] = "true"
        if self.gaps:
            headers["contrada-gaps"], self.gaps = str(self.gaps), 0
        if self._mode == "auto":
            claim.ack()
        else:
            headers["ack"] = f"{self.number}-{id}"
            self.unacknowledged[id] = claim
            self._on_change()
        self._line.send("MESSAGE", headers, body)
