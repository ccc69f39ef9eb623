"""Learning when a routing change is *in force*: when every broker that needs it has applied it.

Acknowledgements echo back along the tree. A change is in force here once every round that was
outstanding on the other links, just after it was sent, has been acknowledged. That includes the
rounds of earlier changes: a subscription that sends nothing may be covered by one still on its way.
"""

from collections import deque
from collections.abc import Iterable
from dataclasses import dataclass

from contrada.router.core.routing.interface import Interface, Rounds
from contrada.router.core.scheduler import Task


@dataclass(slots=True)
class Waiter:
    """Either a task to run, or else a round from `source` to acknowledge."""

    task: Task | None
    source: Interface | None = None
    round: int = 0
    awaited: int = 0


class Acknowledgements:
    def __init__(self) -> None:
        self._new: list[Waiter] = []
        self._waiting: dict[Rounds, deque[tuple[int, Waiter]]] = {}

    def add(self, waiter: Waiter) -> None:
        """It will wait for the rounds that are outstanding at the next `take_ready`."""
        self._new.append(waiter)

    def take_ready(self, everyone: Iterable[Rounds]) -> list[Waiter]:
        """Those whose wait is over. Call this whenever the changes have been sent."""
        ready = []
        for rounds, waiting in list(self._waiting.items()):
            while waiting and waiting[0][0] <= rounds.in_force:
                _, waiter = waiting.popleft()
                waiter.awaited -= 1
                if not waiter.awaited:
                    ready.append(waiter)
            if not waiting:
                del self._waiting[rounds]
        outstanding = [each for each in everyone if each.in_force < each.sent]
        for waiter in self._new:
            for rounds in outstanding:
                if not (waiter.source and waiter.source.rounds is rounds):
                    self._waiting.setdefault(rounds, deque()).append((rounds.sent, waiter))
                    waiter.awaited += 1
            if not waiter.awaited:
                ready.append(waiter)
        self._new.clear()
        return ready
