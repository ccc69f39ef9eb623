"""A queue's consumers, as its keeper knows them. Each user has its own room for them."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field

from contrada.gateways.queues.backlog import Item
from contrada.protocol.frames import ConsumerAddress, Job
from contrada.protocol.limits import HEARTBEAT_SECONDS, SILENT_BEATS

MAX_PER_USER = 20_000
GRANTS_PER_ASK = 2**24

_SILENCE_SECONDS = SILENT_BEATS * HEARTBEAT_SECONDS
# Until then, an overtaken Ask of one that has gone is known for what it is.
_FORGET_SECONDS = 60.0


@dataclass(eq=False, slots=True)
class Taker:
    name: str
    seat: ConsumerAddress
    asked: int = 0
    serial: int = 0
    room: int = 0
    heard_at: float = 0.0
    left_at: float = math.inf
    is_known: bool = False
    """Whether it has told all that it holds."""
    leases: "dict[str, Lease]" = field(default_factory=dict)
    unread: int = 0
    unread_bytes: int = 0
    # For its next grant
    confirmed: list[tuple[str, int, int]] = field(default_factory=list)
    jobs: list[Job] = field(default_factory=list)

    @property
    def next_serial(self) -> int:
        return max(self.serial + 1, self.asked * GRANTS_PER_ASK)

    def is_present(self, now: float) -> bool:
        return self.left_at == math.inf and now - self.heard_at < _SILENCE_SECONDS


@dataclass(eq=False, slots=True)
class Lease:
    item: Item
    taker: Taker
    ticket: int
    ends_at: float
    begun: bool = False


class Takers:
    def __init__(self) -> None:
        self.by_user: dict[str, dict[str, Taker]] = {}
        self.crowded_users: set[str] = set()
        """Those that had a consumer turned away, and have had no room since."""
        self._by_seat: dict[ConsumerAddress, set[Taker]] = {}

    def __iter__(self) -> Iterator[Taker]:
        return (taker for own in self.by_user.values() for taker in own.values())

    def find_or_add(self, name: str, seat: ConsumerAddress) -> Taker | None:
        """None if its user has no room. It asks again at each heartbeat."""
        own = self.by_user.setdefault(seat.user, {})
        if name not in own:
            if len(own) >= MAX_PER_USER:
                self.crowded_users.add(seat.user)
                return None
            own[name] = Taker(name, seat)
            self._by_seat.setdefault(seat, set()).add(own[name])
        return own[name]

    def at(self, seat: ConsumerAddress) -> set[Taker]:
        return self._by_seat.get(seat, set())

    def move(self, taker: Taker, seat: ConsumerAddress) -> None:
        if seat != taker.seat:
            self._unseat(taker)
            taker.seat = seat
            self._by_seat.setdefault(seat, set()).add(taker)

    def forget_gone(self, now: float) -> list[Taker]:
        """A user that has no room gets that of all its consumers that are not there."""
        gone = []
        for user, own in list(self.by_user.items()):
            is_full = len(own) >= MAX_PER_USER
            for taker in [each for each in own.values() if not each.leases]:
                is_forgotten = now - taker.heard_at > _FORGET_SECONDS
                if is_forgotten or (is_full and not taker.is_present(now)):
                    gone.append(own.pop(taker.name))
                    self._unseat(taker)
                    self.crowded_users.discard(user)
            if not own:
                del self.by_user[user]
        return gone

    def _unseat(self, taker: Taker) -> None:
        (seated := self._by_seat[taker.seat]).remove(taker)
        if not seated:
            del self._by_seat[taker.seat]
