"""A connection's temporary queues. One subscription fills them all, from the first mention of one.

Their messages wait here until a SUBSCRIBE takes them, and end with the connection. While this is
full, further ones wait in the logs.
"""

from dataclasses import dataclass

import trio

from contrada.client.api.subscription import Subscription
from contrada.covering.filter import Filter
from contrada.gateways.stomp.frames import StompError
from contrada.protocol import cbor
from contrada.protocol.event import Event
from contrada.protocol.limits import MIB

_MAX_MESSAGES = 4096
_MAX_SIZE = 16 * MIB
_LONGEST_FULL_SECONDS = 60.0


@dataclass(slots=True)
class _Held:
    event: Event
    size: int
    taker: object = None


class TemporaryQueues:
    def __init__(self) -> None:
        self._held: dict[int, _Held] = {}
        """By rising numbers. One that is given back gets a new number."""
        self._last = -1
        self._size = 0
        self._changed = trio.lowlevel.ParkingLot()

    async def keep_filling(self, events: Subscription[Event]) -> None:
        while True:
            event = await events.get()
            self._add(_Held(event, len(cbor.encode(event._row)) + len(event.payload or b"")))
            with trio.move_on_after(_LONGEST_FULL_SECONDS) as patience:
                while len(self._held) >= _MAX_MESSAGES or self._size >= _MAX_SIZE:
                    await self._changed.park()
            if patience.cancelled_caught:
                raise StompError(
                    f"the temporary queues are full, with {len(self._held):,} messages: "
                    "subscribe to each, and acknowledge its messages"
                )

    async def arrival_after(self, number: int) -> None:
        while self._last <= number:
            await self._changed.park()

    def take(self, taker: object, filter: Filter, after: int) -> tuple[int, Event | None]:
        """The first that matches, with its number. Or else the number to search on from."""
        for number, held in self._held.items():
            if number > after and held.taker is None and filter.matches(held.event):
                held.taker = taker
                return number, held.event
        return self._last, None

    def finish(self, number: int) -> None:
        if held := self._held.pop(number, None):
            self._size -= held.size
            self._changed.unpark_all()

    def give_back(self, taker: object) -> None:
        for number, held in list(self._held.items()):
            if held.taker is taker:
                self.finish(number)
                self._add(_Held(held.event, held.size))

    def _add(self, held: _Held) -> None:
        self._last += 1
        self._held[self._last] = held
        self._size += held.size
        self._changed.unpark_all()
