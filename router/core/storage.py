"""What a broker stores: the records that pass between the router and its disk."""

import operator
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

from contrada.protocol.frames import Extent, Position, Stamp
from contrada.protocol.priorities import PRIORITIES
from contrada.router.core.clock import Segment

# What an entry occupies besides its events.
ENTRY_OVERHEAD = 300
ROUTED = 1
"""The attempt in the stamp of a routed notice."""
MAX_PUBLISHERS = 100_000
"""How many publishers' numbers a log keeps, to drop what they send again."""


SURE, IN_DOUBT, BROKEN = range(3)
"""A log's *standing*: whether it has all that was ever in it. Its mirrors can settle a doubt."""
KEEPERS = "/keepers"
"""The user of the value that lists the mirrors which commits wait for."""
GATEWAYS = "/gateway/"
"""What the user of a gateway's row starts with. A `History` has none of these rows."""


class Entry(NamedTuple):
    """One published batch."""

    stamp: Stamp
    rows: int
    body: bytes

    @property
    def end(self) -> int:
        """The sequence number after its last event."""
        return self.stamp.sequence + self.rows

    @property
    def is_notice(self) -> bool:
        """Whether the broker wrote it itself. A notice has a number, but holds no events."""
        return not self.stamp.publisher

    @property
    def is_routed_notice(self) -> bool:
        """Whether it is a notice whose body is a batch, which a feature sends to some readers."""
        return self.is_notice and self.stamp.attempt == ROUTED

    @property
    def size(self) -> int:
        return len(self.body) + ENTRY_OVERHEAD


class Value(NamedTuple):
    """A row of the key-value table that is committed with the log, such as a retained event."""

    key: str
    user: str
    """Empty for one whose values have no bounds. That of a feature's own rows starts with /."""
    stamp: Stamp
    offset: int
    body: bytes
    """A batch of that one event. Empty if the key was forgotten."""


class Floor(NamedTuple):
    """Where a log starts, and the time of the last event that it has dropped."""

    sequence: int = 0
    microseconds: int = 0
    oldest_microseconds: int = 0
    """For a log on disk, the time of the first event that it has kept, if any."""


@dataclass(frozen=True, slots=True)
class History:
    """What one of a broker's streams starts from."""

    epochs: list[Position]
    """Where each began, oldest first. The last is this run's, and begins at the head."""
    born_microseconds: int
    """Events from before this may be missing. It is no later than the last epoch."""
    durable: bool = False
    floor: Floor = field(default_factory=Floor)
    last_microseconds: int = 0
    publishers: dict[str, int] = field(default_factory=dict)
    """The next number expected of each, least recent first."""
    values: list[Value] = field(default_factory=list)
    last_version: int = 0
    """The latest time on the hybrid clock."""
    segments: list[Segment] = field(default_factory=list)
    """How the clock ran in earlier epochs. All of a broker's streams share these."""

    head: int | None = None
    """For a mirror's copy, which begins no epoch of its own."""
    revision: int = 0
    is_in_doubt: bool = False
    """It is new, or may have gone back in time, and has mirrors to ask."""

    def spans(self, epoch: int) -> bool:
        """Whether the log has been kept without a break since that epoch began."""
        return epoch >= self.born_microseconds and any(epoch == each.epoch for each in self.epochs)


class Changes(NamedTuple):
    """What a copy of a log lacks, or some of that."""

    data: bytes
    revision: int
    """That of the copy, once it has them."""
    is_whole: bool


def continues(
    copy: Extent, epochs: list[list[Position]] | None, heads: list[int], revision: int
) -> bool:
    """Whether a log has all that a copy has. `epochs` is None if the copy is of its last one."""
    ends = heads
    if epochs is not None:
        if not all(any(each.epoch == copy.epoch for each in began) for began in epochs):
            return False
        ends = ends_of(copy.epoch, epochs, heads)
    is_within = len(copy.heads) == len(ends) and all(map(operator.le, copy.heads, ends))
    return is_within and copy.revision <= revision


def ends_of(epoch: int, epochs: list[list[Position]], heads: list[int]) -> list[int]:
    """Where each stream stood when a later epoch began, or else its head."""
    later = ([each.sequence for each in began if each.epoch > epoch] for began in epochs)
    return [min(starts, default=head) for starts, head in zip(later, heads, strict=True)]


def keepers_in(values: Iterable[Value]) -> list[str]:
    return [name for each in values if each.user == KEEPERS for name in each.body.decode().split()]


def no_history(microseconds: int) -> list[History]:
    """What a broker with no disk starts from, for each priority."""
    return [History([Position(max(1, microseconds), 0)], microseconds) for _ in PRIORITIES]
