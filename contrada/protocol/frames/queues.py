"""Work queues. Brokers pass these along the tree, and may drop any."""

from dataclasses import dataclass, field
from typing import NamedTuple

from contrada.protocol.bounds import Offset
from contrada.protocol.frames.events import Stamp
from contrada.protocol.priorities import Rank


@dataclass(slots=True)
class Join:
    """A request that only checks that there is such a queue."""

    request: int
    queue: str


class ConsumerAddress(NamedTuple):
    """Where a consumer is, as its broker says."""

    broker: str
    connection: int
    user: str
    """Empty for a broker's own, and in a cluster with no users."""


class Outcome(NamedTuple):
    """A transaction that acknowledges events. Its own are published only if none was done yet."""

    number: int
    inputs: list[tuple[str, int]]
    """The id and ticket of each event that it acknowledges."""
    priority: Rank
    body: bytes
    """The batch to publish."""


@dataclass(slots=True)
class Ask:
    """From a consumer to the queue's dispatcher."""

    queue: str
    consumer: str
    serial: int
    seen: int
    """The serial of the last `Grant` that it took."""
    room: int
    """How many unread events it wants to have."""
    holdings: list[tuple[str, int, int]]
    """Each event's id, ticket and state."""
    whole: bool
    """Whether those are all that it has, or only what has changed."""
    leaving: bool
    address: ConsumerAddress | None = None
    hops: int = 0
    outcomes: list[Outcome] = field(default_factory=list)
    sent_microseconds: int = 0
    """By the consumer's clock, for outcomes whose events may expire."""
    selector: str = ""
    """In a whole one: a filter for the events that it takes."""
    holds: bool = False
    """It keeps what it has begun for as long as it is there, and only FAILED dead-letters."""
    home: str = ""
    """For a group, the broker of its dispatcher. The consumer's broker sets it."""


class Job(NamedTuple):
    stamp: Stamp
    offset: Offset
    body: bytes
    tries: int
    good_seconds: float


@dataclass(slots=True)
class Grant:
    """From the dispatcher to a consumer. Its serial is the ticket of each job."""

    queue: str
    consumer: str
    address: ConsumerAddress
    serial: int
    previous: int
    lease_seconds: float
    confirmed: list[tuple[str, int, int]]
    jobs: list[Job]
    hops: int = 0
    answers: list[tuple[int, str]] = field(default_factory=list)
    """The number of each outcome that is decided, and why it was refused, if it was."""
    durable: bool = False
    """Whether what it confirms and answers is on disk."""
    refusal: str = ""
    """Why the consumer will get nothing."""


@dataclass(slots=True)
class Left:
    """From a consumer's broker to the dispatcher: this connection has ended."""

    queue: str
    address: ConsumerAddress
    hops: int = 0
    home: str = ""


@dataclass(slots=True)
class Keep:
    """From a dispatcher to its own broker: it serves this queue, whose status this is."""

    queue: str
    facts: dict[str, int | bool | str | None]
    """Flat, so that they are still within the limit on nesting when a `Report` holds them."""
