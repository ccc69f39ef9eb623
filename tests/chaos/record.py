"""What was published with priorities, lifetimes, keys and transactions, and what was read."""

from collections import defaultdict
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from typing import NamedTuple

from contrada.simulations.allowed_losses import Place
from tests.chaos.trial import Reader

_UNIX_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


class Copy(NamedTuple):
    """A write as one origin logged it. A publisher that fails over may leave several."""

    write: "Write"
    origin: str
    microseconds: int
    place: Place
    version: tuple

    def beats(self, other):
        ours, theirs = self.write, other.write
        if ours.publisher == theirs.publisher:
            return ours.n > theirs.n
        return self.version > other.version


@dataclass(eq=False)
class Write:
    n: int
    x: int | None
    """None if it forgets its key."""
    priority: int
    publisher: str
    at: float
    key: str
    """Always in the attribute `k`."""
    retains: bool
    ttl: float | None
    group: list = field(repr=False)
    """The writes of its transaction, or none."""
    copies: list = field(default_factory=list, repr=False)
    abandoned: bool = False
    """Its publisher died, and its state with it."""

    @property
    def is_brief(self):
        return self.ttl is not None and self.ttl < 100

    def beats(self, other):
        return all(ours.beats(theirs) for ours in self.copies for theirs in other.copies)


def newest(writes):
    """The copy with the highest version, if any was logged."""
    return max((c for w in writes for c in w.copies), key=lambda c: c.version, default=None)


class Got(NamedTuple):
    copy: Copy
    retained: bool
    at: float
    opening: int
    """How often the subscription had been opened."""

    @classmethod
    def of(cls, event, write, log, at, opening):
        stamped = (event.published_at - _UNIX_EPOCH) // timedelta(microseconds=1)
        [copy] = (c for c in write.copies if (c.place.log, c.microseconds) == (log, stamped))
        return cls(copy, event.retained, at, opening)


@dataclass(eq=False)
class Watcher(Reader):
    reads: list = field(default_factory=list)
    """A list of `Got` for each `get_many()`."""
    glimpsed: set = field(default_factory=set)
    """Writes that it read just before it crashed, which may or may not come again."""
    openings: int = 0

    @property
    def got(self):
        return [each for read in self.reads for each in read]

    def wants(self, write):
        return any(write.x in values for values in self.filters)


class Memory:
    """A state file."""

    def __init__(self):
        self._events = defaultdict(dict)
        self._cursors = {}

    def events(self, priority):
        return sorted(self._events[priority].values())

    def add_events(self, priority, events, cursors=None):
        self._cursors.update(cursors or {})
        self._events[priority].update({event.number: event for event in events})

    def remove_events(self, priority, first, last):
        for number in range(first, last + 1):
            self._events[priority].pop(number, None)

    def load_clocks(self):
        return self._cursors.get("")

    def save_clocks(self, data):
        self._cursors[""] = data

    def load_cursor(self, name):
        return self._cursors.get(name)

    def save_cursor(self, name, data):
        self._cursors[name] = data
