"""What a client has asked of its broker, and is waiting to hear about.

With no connection, no broker is reachable, and so a change is trivially in force on all that are.
A request made offline, or cut short, therefore succeeds. The next connection restores what it did.
"""

from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field
from itertools import count
from typing import Any

from contrada.errors import Error, ProtocolError, RefusedError
from contrada.protocol.commands import Command
from contrada.protocol.frames import Done, Frame, Refused, Report, Survey
from contrada.protocol.layouts import wire_name
from contrada.protocol.limits import MAX_PENDING_REQUESTS
from contrada.protocol.priorities import Counts


@dataclass(eq=False, slots=True)
class Request:
    on_answer: "Callable[[Request], None] | None"
    needs_broker: bool
    answered: bool = False
    error: Error | None = None
    done: Done | None = None
    """None if no broker answered."""
    reports: dict[str, dict[str, Any]] = field(default_factory=dict)


class Requests:
    def __init__(self, offline: Error) -> None:
        self.offline: Error | None = offline
        """Why there is no connection."""
        self._numbers = count()
        self._open: dict[int, Request] = {}
        self._unsent: deque[list[Frame]] = deque()
        self._deferred: deque[tuple[Counts, list[Frame]]] = deque()
        self._in_flight = 0

    def make(
        self,
        build: Callable[[int], list[Frame]],
        on_answer: Callable[[Request], None] | None = None,
        *,
        after_events: Counts = (),
        needs_broker: bool = False,
    ) -> Request:
        """Queue a request, whose frames `build` makes from its number.

        It is sent once `after_events` are acknowledged. With `needs_broker`, it fails if offline.
        """
        request = Request(on_answer, needs_broker)
        if self.offline:
            _settle(request, self.offline if needs_broker else None)
            return request
        self._open[number := next(self._numbers)] = request
        if any(after_events):
            self._deferred.append((after_events, build(number)))
        else:
            self._unsent.append(build(number))
        return request

    def survey(self, topic: str, limit: int, event: bytes = b"", client: str = "") -> Request:
        """Ask every broker for a report. With no connection, the request fails."""
        return self.make(lambda n: [Survey(n, topic, limit, event, client)], needs_broker=True)

    def command(self, command: Command) -> Request:
        """Give every broker an admin's command. With no connection, the request fails."""
        topic, arguments = wire_name(type(command)), list(command)
        return self.make(lambda n: [Survey(n, topic, 0, arguments=arguments)], needs_broker=True)

    def take_frames(self, has_acknowledged: Callable[[Counts], bool]) -> list[Frame]:
        """The requests that may be sent now, within the limit on unanswered ones."""
        while self._deferred and has_acknowledged(self._deferred[0][0]):
            self._unsent.append(self._deferred.popleft()[1])
        frames = []
        while self._unsent and self._in_flight < MAX_PENDING_REQUESTS:
            frames += self._unsent.popleft()
            self._in_flight += 1
        return frames

    def receive(self, frame: Report | Done | Refused) -> Request:
        """Record an answer, or a part of one, and return its request."""
        request = self._open.get(frame.request)
        if request is None:
            raise ProtocolError(f"the broker answered request {frame.request}, which is not open")
        if isinstance(frame, Report):
            request.reports[frame.broker] = frame.facts
            return request
        del self._open[frame.request]
        self._in_flight -= 1
        if isinstance(frame, Done):
            request.done = frame
        _settle(request, RefusedError(frame.reason) if isinstance(frame, Refused) else None)
        return request

    def drop(self, reason: Error, for_good: bool) -> list[Request]:
        """The connection has ended. Returns those that were open."""
        self.offline = reason
        dropped = list(self._open.values())
        self._open.clear()
        self._unsent.clear()
        self._deferred.clear()
        self._in_flight = 0
        for request in dropped:
            _settle(request, reason if for_good or request.needs_broker else None)
        return dropped


def _settle(request: Request, error: Error | None) -> None:
    request.answered, request.error = True, error
    if request.on_answer:
        request.on_answer(request)
