"""A queue's consumers, as its dispatcher knows them. Each user has its own room for them."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field

from contrada.covering.filter import EVERYTHING, Filter, parse_shared
from contrada.errors import FilterError
from contrada.gateways.queues.backlog import Item
from contrada.protocol.frames import ConsumerAddress, Job
from contrada.protocol.limits import HEARTBEAT_SECONDS, MIB, SILENT_BEATS
from contrada.protocol.queues import MAX_SELECTOR_LENGTH, MAX_SELECTORS

MAX_PER_USER = 20_000
GRANTS_PER_ASK = 2**24

_MAX_UNREAD_SIZE = 4 * MIB
_SILENCE_SECONDS = SILENT_BEATS * HEARTBEAT_SECONDS
# Until then, an overtaken Ask of one that has gone is known for what it is.
_FORGET_SECONDS = 60.0


@dataclass(eq=False, slots=True)
class Consumer:
    name: str
    address: ConsumerAddress
    asked: int = 0
    serial: int = 0
    room: int = 0
    heard_at: float = 0.0
    left_at: float = math.inf
    is_known: bool = False
    """Whether it has told all that it holds."""
    selector: Filter = EVERYTHING
    holds: bool = False
    refusal: str = ""
    leases: "dict[str, Lease]" = field(default_factory=dict)
    unread: int = 0
    unread_bytes: int = 0
    # For its next grant
    confirmed: list[tuple[str, int, int]] = field(default_factory=list)
    answers: list[tuple[int, str]] = field(default_factory=list)
    jobs: list[Job] = field(default_factory=list)

    @property
    def next_serial(self) -> int:
        return max(self.serial + 1, self.asked * GRANTS_PER_ASK)

    @property
    def wants_more(self) -> bool:
        """A grant is begun only if it can fill a quarter of the room, as small ones cost more."""
        least = 1 if self.jobs else max(1, self.room // 4)
        return self.room - self.unread >= least and self.unread_bytes < _MAX_UNREAD_SIZE

    def is_present(self, now: float) -> bool:
        return self.left_at == math.inf and now - self.heard_at < _SILENCE_SECONDS


@dataclass(eq=False, slots=True)
class Lease:
    item: Item
    consumer: Consumer
    ticket: int
    ends_at: float
    begun: bool = False


class Consumers:
    def __init__(self) -> None:
        self.by_user: dict[str, dict[str, Consumer]] = {}
        self.crowded_users: set[str] = set()
        """Those that had a consumer turned away, and have had no room since."""
        self.selectors: dict[str, set[Filter]] = {}
        """Those of each user's consumers that are there."""
        self._by_address: dict[ConsumerAddress, set[Consumer]] = {}

    def __iter__(self) -> Iterator[Consumer]:
        return (consumer for own in self.by_user.values() for consumer in own.values())

    def find_or_add(self, name: str, address: ConsumerAddress) -> Consumer | None:
        """None if its user has no room. It asks again at each heartbeat."""
        own = self.by_user.setdefault(address.user, {})
        if name not in own:
            if len(own) >= MAX_PER_USER:
                self.crowded_users.add(address.user)
                return None
            own[name] = Consumer(name, address)
            self._by_address.setdefault(address, set()).add(own[name])
        return own[name]

    def select(self, consumer: Consumer, text: str) -> str:
        """Give it this selector, or else say why not."""
        if len(text) > MAX_SELECTOR_LENGTH:
            return f"a queue's selector has at most {MAX_SELECTOR_LENGTH:,} characters"
        try:
            selector = parse_shared(text)
        except FilterError as error:
            return str(error)[:400]
        in_use = self.selectors.setdefault(consumer.address.user, set())
        if selector not in in_use and len(in_use) >= MAX_SELECTORS:
            return f"a user's consumers of a queue have at most {MAX_SELECTORS} different selectors"
        in_use.add(selector)
        consumer.selector = selector
        return ""

    def forget_selectors(self, now: float) -> None:
        for user in list(self.selectors):
            there = (each for each in self.by_user.get(user, {}).values() if each.is_present(now))
            self.selectors[user] = {each.selector for each in there} - {EVERYTHING}
            if not self.selectors[user]:
                del self.selectors[user]

    def at(self, address: ConsumerAddress) -> set[Consumer]:
        return self._by_address.get(address, set())

    def move(self, consumer: Consumer, address: ConsumerAddress) -> None:
        if address != consumer.address:
            self._remove_address(consumer)
            consumer.address = address
            self._by_address.setdefault(address, set()).add(consumer)

    def forget_gone(self, now: float) -> list[Consumer]:
        """A user that has no room gets that of all its consumers that are not there."""
        gone = []
        for user, own in list(self.by_user.items()):
            is_full = len(own) >= MAX_PER_USER
            for consumer in [each for each in own.values() if not each.leases]:
                is_forgotten = now - consumer.heard_at > _FORGET_SECONDS
                if is_forgotten or (is_full and not consumer.is_present(now)):
                    gone.append(own.pop(consumer.name))
                    self._remove_address(consumer)
                    self.crowded_users.discard(user)
            if not own:
                del self.by_user[user]
        return gone

    def _remove_address(self, consumer: Consumer) -> None:
        (others := self._by_address[consumer.address]).remove(consumer)
        if not others:
            del self._by_address[consumer.address]
