"""Events, the pace at which they flow, and how far a client's subscriptions have got."""

from dataclasses import dataclass
from typing import NamedTuple

from contrada.errors import ProtocolError
from contrada.protocol.batch import Batch
from contrada.protocol.bounds import First, Id, Lead, Name, Offset, Published, Time
from contrada.protocol.priorities import NORMAL, Rank
from contrada.protocol.versions import Version


class Stamp(NamedTuple):
    """Where a batch came from. Its events are numbered on from `sequence` and from `number`."""

    stream: Name
    """The name of the broker that logged it, with any priority after it. See `priorities`."""
    epoch: int
    sequence: First
    publisher: Id
    attempt: int
    number: First
    microseconds: Time
    """Since 1970, by the origin's clock. No two batches of one stream have the same."""
    sent_microseconds: int = 0
    """By the publisher's clock. 0 unless some of the events may expire."""
    lead_microseconds: Lead = 0
    """How far the hybrid clock was ahead of the origin's."""

    def version(self, offset: int) -> Version:
        time = self.microseconds + self.lead_microseconds
        return Version(time, self.stream, self.publisher, self.number + offset)


class Run(NamedTuple):
    """The first and last of some events that a publisher sent in one attempt."""

    publisher: Id
    attempt: int
    first: int
    last: int


@dataclass(slots=True)
class Publish:
    publisher: Id
    attempt: int
    """New whenever the publisher starts over from its first unacknowledged event."""
    number: Published
    batch: Batch
    priority: Rank = NORMAL
    sent_microseconds: int = 0
    fence: int = 0
    """For retained values: refuse it if the hybrid clock has reached this. 0 is no fence."""
    relogs: bool = False
    """Log it even if it is logged here already, as another broker may have newer copies."""


@dataclass(slots=True)
class Nack:
    """The log could not be written, or a fence has passed. All else of this attempt is ignored."""

    wire_name = "Unlogged"

    attempt: int
    reason: str
    priority: Rank = NORMAL
    clock: int = 0
    """The hybrid clock, if it has passed a fence."""
    lacks_mirror: bool = False
    """Nothing is wrong with the events. Try another broker, or wait as if offline."""


@dataclass(slots=True)
class Events:
    """A published batch, or the part of it that is wanted, from one broker to the next."""

    stamp: Stamp
    offsets: list[Offset] | None
    """Where each row stood in the published batch. None if it is whole."""
    batch: Batch
    age_microseconds: int = 0
    """How long it has waited in logs and queues. Only kept for events that may expire."""

    @property
    def end(self) -> int:
        """The sequence number after the last of these."""
        if self.offsets is None:
            return self.stamp.sequence + len(self.batch.contents.rows)
        return self.stamp.sequence + self.offsets[-1] + 1

    def part(self, positions: list[int]) -> "Events":
        """The rows at these ascending positions."""
        batch, offsets = self.batch.part(positions), self.offsets
        if batch is self.batch:
            return self
        offsets = positions if offsets is None else [offsets[each] for each in positions]
        return Events(self.stamp, offsets, batch, self.age_microseconds)

    def check_rows(self) -> None:
        """Call this on arrival, as a fault that is found later cannot be laid at the sender."""
        rows = len(self.batch.kept or self.batch.contents.rows)
        if self.offsets is not None and len(self.offsets) != rows:
            raise ProtocolError("a batch must have one offset for each row")


@dataclass(slots=True)
class Deliver:
    """Events for a client."""

    stamp: Stamp
    offsets: list[Offset] | None
    batch: Batch
    targets: list[tuple[int, list[Offset] | None]]
    """Each subscription, with the rows that it matches. None stands for all."""
    end: int
    """They have now had all their events before this sequence number."""
    age_microseconds: int = 0
    retained: bool = False
    """They are current state, and have now had all of that up to the stamp's time."""


@dataclass(slots=True)
class Checkpoint:
    """Travels among events. The receiver answers `Ack` once it has room for more."""

    position: int
    priority: Rank = NORMAL


@dataclass(slots=True)
class Ack:
    """Acknowledges all that came before the `Checkpoint` with this position."""

    wire_name = "Taken"

    position: int
    priority: Rank = NORMAL
    clock: int = 0
    """The hybrid clock, for a publisher that sets fences."""


@dataclass(slots=True)
class Fragment:
    """The next bytes of a frame that is compressed, or too large for a slow link to carry whole."""

    data: bytes
    first: bool
    """It begins a frame. One of this priority that is unfinished has been given up."""
    priority: Rank
    context: int = 0
    """The compression context of `data`, or 0 if it is not compressed."""


@dataclass(slots=True)
class NextEvents:
    """`Events` inside fragments, with its stamp as steps from its publisher's last.

    What varies most comes last, so that all before the batch compresses as one repeat.
    """

    publisher: Id
    offsets: list[Offset] | None
    batch: Batch
    age_microseconds: int
    sent_step: int
    number_step: int
    sequence_step: int
    lead_microseconds: Lead
    microseconds_step: int


@dataclass(slots=True)
class Echo:
    """The broker sends it straight back, so that a client can tell how fast its events leave."""

    position: int
    priority: Rank


# These travel among the deliveries.


@dataclass(slots=True)
class Progress:
    stream: Name
    epoch: int
    sequence: int
    subscriptions: list[int]


@dataclass(slots=True)
class Pending:
    """These have begun, or ceased, to catch up with a stream."""

    stream: str
    pending: bool
    subscriptions: list[int]


@dataclass(slots=True)
class StateAsOf:
    """A stream's retained values will be as of this time. Keep the pair in `Resume.clocks`."""

    name: Name
    microseconds: int
    subscription: int


class Loss(NamedTuple):
    """Sequence numbers that a log no longer has."""

    start: int
    end: int | None
    reason: str


@dataclass(slots=True)
class Missed:
    stream: str
    loss: Loss
    subscriptions: list[int]
