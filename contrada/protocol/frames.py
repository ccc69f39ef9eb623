"""Everything that clients and brokers say to each other. docs/protocol.md tells the story.

A frame's name and the order of its fields are the wire format. A later version may add a field
only at the end, with a default.
"""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

from contrada.protocol.batch import Batch
from contrada.protocol.priorities import NORMAL, Rank
from contrada.protocol.versions import Version

OLDEST_VERSION = 1
NEWEST_VERSION = 1
COMPRESSION = "zlib"
"""The capability to read `Compressed`."""
NAME_TAKEN = "name-taken"
DENIED = "denied"
PLANNED = "planned"
HORIZON = "horizon"
"""A survey of the time up to which each broker has sent its events. Any user may ask it."""
IN_STATE = 0
FROM_THE_OLDEST = 1
"""As a time to read from: wherever each log begins, which is then no gap."""
LISTENERS = "listeners"
OFFERS = "offers"

# Opening, keeping and closing a connection


@dataclass(slots=True)
class Hello:
    """The first frame from whoever dialled."""

    oldest_version: int
    newest_version: int
    capabilities: list[str]
    name: str
    peering: "Peering | None" = None
    """Present if a broker dials."""
    token: str = field(default="", repr=False)


class Peering(NamedTuple):
    """Who dials whom, and on what terms."""

    cluster: str
    listener: str
    strategy: str
    epoch: int
    heartbeat_seconds: float


@dataclass(slots=True)
class Welcome:
    version: int
    capabilities: list[str]
    cluster: str
    broker: str
    heartbeat_seconds: float
    max_event_size: int
    epoch: int
    durable: bool
    """Whether what it acknowledges is on disk."""
    may_publish: str = "TRUE"
    """A filter. It holds for the whole connection."""


@dataclass(slots=True)
class Heartbeat:
    pass


@dataclass(slots=True)
class Goodbye:
    """The last frame. An empty reason means that nothing went wrong."""

    reason: str
    code: str = ""


@dataclass(slots=True)
class Compressed:
    """The next piece of one zlib stream, which holds frames."""

    data: bytes


# Events, and the pace at which they flow


class Stamp(NamedTuple):
    """Where a batch came from. Its events are numbered on from `sequence` and from `number`."""

    origin: str
    """The name of a stream, here and in every frame: the broker's, with any priority after it."""
    epoch: int
    sequence: int
    publisher: str
    attempt: int
    number: int
    microseconds: int
    """Since 1970, by the origin's clock. No two batches of one origin have the same."""
    sent_microseconds: int = 0
    """By the publisher's clock. 0 unless some of the events may expire."""

    def version(self, offset: int) -> Version:
        return Version(self.microseconds, self.origin, self.publisher, self.number + offset)


@dataclass(slots=True)
class Publish:
    publisher: str
    attempt: int
    """New whenever the publisher starts over from its first unacknowledged event."""
    number: int
    batch: Batch
    priority: Rank = NORMAL
    sent_microseconds: int = 0


@dataclass(slots=True)
class Unlogged:
    """The log could not be written. All else of this attempt is ignored."""

    attempt: int
    reason: str
    priority: Rank = NORMAL


@dataclass(slots=True)
class Events:
    """A published batch, or the part of it that is wanted, from one broker to the next."""

    stamp: Stamp
    offsets: list[int] | None
    """Where each row stood in the published batch. None if it is whole."""
    batch: Batch
    age_microseconds: int = 0
    """How long it has waited in logs and queues. Only kept for events that may expire."""


@dataclass(slots=True)
class Deliver:
    """Events for a client."""

    stamp: Stamp
    offsets: list[int] | None
    batch: Batch
    targets: list[tuple[int, list[int] | None]]
    """Each subscription, with the rows that it matches. None stands for all."""
    end: int
    """They have now had all their events before this sequence number."""
    age_microseconds: int = 0
    retained: bool = False
    """They are current state, and have now had all of that up to the stamp's time."""


@dataclass(slots=True)
class Checkpoint:
    """Travels among events. The receiver answers `Taken` once it has room for more."""

    position: int
    priority: Rank = NORMAL


@dataclass(slots=True)
class Taken:
    position: int
    priority: Rank = NORMAL


# A client's requests. Each gets one Done or Refused.


@dataclass(slots=True)
class MoreFilters:
    """Filters that belong to the next `Subscribe`, and would not fit in it."""

    filters: list[str]


@dataclass(slots=True)
class Subscribe:
    """Open a subscription, or replace all the filters of an open one."""

    request: int
    subscription: int
    filters: list[str]
    local: bool = False
    """Answer without waiting for other brokers."""
    resume: "Resume | None" = None
    mailbox: str | None = None
    """It gets only the events addressed to this. Without it, only those addressed to nobody."""
    thinning: "Thinning | None" = None


class Thinning(NamedTuple):
    """While events must wait, keep only the newest for each value of these attributes."""

    attributes: list[str]
    interval_seconds: float


class Resume(NamedTuple):
    """Where a subscription that does not start now is to be read from."""

    cursor: list[tuple[str, int, int]]
    """For each origin that it knows, an epoch and the next sequence number."""
    age_seconds: float
    """For other origins: how long before `Welcome` it started. It may be negative."""
    since_microseconds: int | None
    """Or else when it started, by each origin's own clock."""
    returning: bool = False
    """Whether a broker has served it before."""
    running: list[tuple[str, int]] | None = None
    """As `Done` gave it when the subscription began."""
    current: bool = False
    """Streams that the cursor does not name begin with their retained values."""
    clocks: list[tuple[str, int]] | None = None
    """What some origins' clocks read at its start. That is exact, where its age errs early."""


@dataclass(slots=True)
class Pause:
    """Leave a subscription's events in the logs for now. This has no answer."""

    subscription: int
    paused: bool


@dataclass(slots=True)
class Unsubscribe:
    request: int
    subscription: int
    local: bool = False


@dataclass(slots=True)
class Advertise:
    request: int
    advertisement: int
    filter: str
    attributes: list[str] | None


@dataclass(slots=True)
class Unadvertise:
    request: int
    advertisement: int


@dataclass(slots=True)
class Survey:
    """Ask every broker beyond this connection for a `Report`. Brokers pass it on."""

    request: int
    topic: str
    limit: int
    event: bytes = b""
    """To explain: a batch of one."""
    client: str = ""
    """To explain: list only the subscriptions of clients with this name."""
    claims: "list[Claim]" = field(default_factory=list)
    within: str = "TRUE"
    """List only the offers that overlap this filter. The asker's broker sets it."""


class Claim(NamedTuple):
    """A broker has had a value for this key, or was told to forget it."""

    key: str
    version: Version
    user: str
    """Empty for one who may publish anything."""


@dataclass(slots=True)
class Report:
    request: int
    broker: str
    facts: dict[str, Any]
    claims: list[Claim] = field(default_factory=list)
    """Those that are newer than the survey's."""


@dataclass(slots=True)
class Done:
    request: int
    pending_origins: list[str] = field(default_factory=list)
    running: list[tuple[str, int]] | None = None
    """For a new subscription, the epochs of brokers that have only just started. None if unchanged.

    Its start is later estimated a little early, and must not then seem to precede theirs.
    """


@dataclass(slots=True)
class Refused:
    request: int
    reason: str


# What is wanted of a client's advertisements


@dataclass(slots=True)
class Watch:
    """Asks for `Wanted`. `Done` follows the first, unless everything is wanted."""

    request: int
    advertisement: int
    serial: int
    if_cheap: bool
    """A broker with many filters may leave it at everything."""


@dataclass(slots=True)
class Unwatch:
    advertisement: int


@dataclass(slots=True)
class Wanted:
    """Changes to the filters of a watch, which begins with TRUE alone."""

    advertisement: int
    serial: int
    added: list[str]
    removed: list[str]
    round: int


@dataclass(slots=True)
class Heard:
    """The latest round of `Wanted`, and the client's steady clock. It asks for a `Lease`."""

    round: int
    microseconds: int


@dataclass(slots=True)
class Lease:
    """All that came before holds for `LEASE_SECONDS` from this time, as `Heard` gave it."""

    microseconds: int


# How far a client's subscriptions have got. These travel among the deliveries.


@dataclass(slots=True)
class Progress:
    origin: str
    epoch: int
    sequence: int
    subscriptions: list[int]


@dataclass(slots=True)
class Pending:
    """These have begun, or ceased, to catch up with an origin."""

    origin: str
    pending: bool
    subscriptions: list[int]


class Loss(NamedTuple):
    """Sequence numbers that a log no longer has."""

    start: int
    end: int | None
    reason: str


@dataclass(slots=True)
class Missed:
    origin: str
    loss: Loss
    subscriptions: list[int]


# Agreeing on the tree


class Record(NamedTuple):
    """What one broker says of itself. The highest version, and then epoch, wins."""

    broker: str
    version: int
    epoch: int
    outnumbers: int
    """The epoch of a record under the same name that this one was raised above, or 0."""
    transit: bool
    streams: list[Rank]
    """The priorities at which it has, or has had, events."""
    retention_seconds: float
    links: list[tuple[str, float]]


@dataclass(slots=True)
class Records:
    records: list[Record]


@dataclass(slots=True)
class Admit:
    """The sender's number for this link, and the one it last heard. 0 is "not in my tree".

    The pair is the link's incarnation. The frames that follow belong to it.
    """

    mine: int
    yours: int
    rootward: bool


# Routing between brokers. The sender numbers each entry, and takes it back by that number.


@dataclass(slots=True)
class Routes:
    """Changes to what stands at the receiver, to be applied in the order of the fields."""

    round: int
    advertisements: list[tuple[int, str, list[str] | None]] = field(default_factory=list)
    subscriptions: list[tuple[int, str]] = field(default_factory=list)
    retractions: list[int] = field(default_factory=list)


@dataclass(slots=True)
class InForce:
    """Every round up to this one has taken effect on all brokers beyond the sender."""

    round: int


@dataclass(slots=True)
class Withdraw:
    """Takes back advertisements. Unlike `Routes`, it waits behind the link's events."""

    advertisements: list[int]


# Recovery. A request's `path` lists the brokers that it has left, and its answer retraces them.


@dataclass(slots=True)
class Begin:
    """A stream starts here, at 0. `age_seconds` is the age of the origin's log."""

    origin: str
    epoch: int
    age_seconds: float


@dataclass(slots=True)
class Interrupt:
    origins: list[str]


@dataclass(slots=True)
class Marks:
    """For each origin, the epoch and sequence number that its live feed has reached."""

    positions: list[tuple[str, int, int]]


@dataclass(slots=True)
class Probe:
    request: int
    path: list[str]
    origins: list[str]


@dataclass(slots=True)
class Reading:
    """An origin's answer to a probe: the time on its clock."""

    request: int
    path: list[str]
    origin: str
    microseconds: int


class Position(NamedTuple):
    """A place in a stream: just before the event with this sequence number.

    With the epoch `IN_STATE`, it is among the retained values, and `sequence` is a time.
    """

    epoch: int
    sequence: int


@dataclass(slots=True)
class Fetch:
    request: int
    path: list[str]
    origin: str
    position: Position | None
    since_microseconds: int
    """Where to start if there is no position."""
    running_epoch: int
    """An epoch of the origin that is known to have been running by then, or 0."""
    filters: list[str] | None
    """None asks for every event."""


class Part(NamedTuple):
    stamp: Stamp
    offsets: list[int] | None
    rows: int
    body: bytes


@dataclass(slots=True)
class Page:
    request: int
    path: list[str]
    origin: str
    losses: list[Loss]
    parts: list[Part]
    end: Position | None
    """None if a broker on the way had no room for the page, which must be fetched again."""
    fence: bool
    """It reaches the log's head, so the live feed goes on from here."""
    microseconds: int = 0
    """The origin's clock when it was read, and on by as long as it has waited since."""


# Work queues. Brokers pass these along the tree, and may drop any.


@dataclass(slots=True)
class Join:
    """A request that only checks that there is such a queue."""

    request: int
    queue: str


class Seat(NamedTuple):
    """Where a consumer is, as its broker says."""

    broker: str
    connection: int
    user: str
    """Empty for a broker's own, and in a cluster with no users."""


@dataclass(slots=True)
class Ask:
    """From a consumer to the queue's keeper."""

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
    seat: Seat | None = None
    hops: int = 0


class Job(NamedTuple):
    stamp: Stamp
    offset: int
    body: bytes
    tries: int
    good_seconds: float


@dataclass(slots=True)
class Grant:
    """From the keeper to a consumer. Its serial is the ticket of each job."""

    queue: str
    consumer: str
    seat: Seat
    serial: int
    previous: int
    lease_seconds: float
    confirmed: list[tuple[str, int, int]]
    jobs: list[Job]
    hops: int = 0


@dataclass(slots=True)
class Left:
    """From a consumer's broker to the keeper: this connection has ended."""

    queue: str
    seat: Seat
    hops: int = 0


@dataclass(slots=True)
class Keep:
    """From a keeper to its own broker: it keeps this queue, whose status this is."""

    queue: str
    facts: dict[str, Any]


Request = Subscribe | Unsubscribe | Advertise | Unadvertise | Survey

Frame = (
    (Hello | Welcome | Heartbeat | Goodbye | Compressed)
    | (Publish | Unlogged | Events | Deliver | Checkpoint | Taken)
    | (MoreFilters | Request | Pause | Report | Done | Refused)
    | (Watch | Unwatch | Wanted | Heard | Lease)
    | (Progress | Pending | Missed)
    | (Join | Ask | Grant | Left | Keep)
    | (Records | Admit | Routes | InForce | Withdraw)
    | (Begin | Interrupt | Marks | Probe | Reading | Fetch | Page)
)
