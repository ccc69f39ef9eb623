"""What this broker's clients say of where their subscriptions stand."""

from collections.abc import Callable
from dataclasses import dataclass, field
from itertools import count

from contrada.errors import ProtocolError
from contrada.protocol.frames import Locate, Place, Reached
from contrada.router.core.context import Context
from contrada.router.core.sessions.clients import Client

MAX_PLACES = 1000

Answers = dict[Client, list[Place]]


@dataclass(slots=True)
class _Heard:
    places: list[Place] = field(default_factory=list)
    delivered: int = 0
    """How many events it had been sent when it was last asked."""
    unanswered_since: float | None = None


@dataclass(slots=True)
class _Round:
    awaited: set[Client]
    then: Callable[[Answers], None]
    answers: Answers = field(default_factory=dict)


class Places:
    def __init__(self, context: Context) -> None:
        self._context = context
        self._heard: dict[Client, _Heard] = {}
        self._rounds: dict[int, _Round] = {}
        self._numbers = count(1)

    def last_of(self, client: Client) -> list[Place] | None:
        """None for a client that says no such thing."""
        return self._heard[client].places if client in self._heard else None

    def may_hold_events(self, client: Client) -> bool:
        if (heard := self._heard.get(client)) is None:
            return False
        is_unsure = heard.delivered != client.events_delivered or heard.unanswered_since is not None
        return is_unsure or any(place.held for place in heard.places)

    def ask(
        self, clients: list[Client], limit: int, seconds: float, then: Callable[[Answers], None]
    ) -> None:
        """One that has let an earlier question wait too long is not asked again."""
        number, now, awaited = next(self._numbers), self._context.now.steady, set()
        for client in filter(self._heard.__contains__, clients):
            heard = self._heard[client]
            if heard.unanswered_since is None:
                heard.unanswered_since = now
            if now < heard.unanswered_since + seconds:
                heard.delivered = client.events_delivered
                client.send(Locate(number, limit))
                awaited.add(client)
        if awaited:
            self._rounds[number] = _Round(awaited, then)
            self._context.scheduler.after(seconds, lambda: self._end(number))
        else:
            then({})

    def on_reached(self, client: Client, frame: Reached) -> None:
        if len(frame.places) > MAX_PLACES:
            raise ProtocolError(f"Reached lists at most {MAX_PLACES:,} subscriptions")
        heard = self._heard.setdefault(client, _Heard())
        heard.places = frame.places
        if frame.request:
            heard.unanswered_since = None
        if (round := self._rounds.get(frame.request)) and client in round.awaited:
            round.answers[client] = frame.places
            if len(round.answers) == len(round.awaited):
                self._end(frame.request)

    def on_client_left(self, client: Client) -> None:
        self._heard.pop(client, None)
        for number, round in list(self._rounds.items()):
            if client in round.awaited:
                self.on_reached(client, Reached(number, []))
                del self._heard[client]

    def _end(self, number: int) -> None:
        if round := self._rounds.pop(number, None):
            round.then(round.answers)
