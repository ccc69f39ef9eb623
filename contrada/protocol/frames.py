"""Everything that clients and brokers say to each other. docs/protocol.md tells the story.

A frame's name and the order of its fields are the wire format. A later version may add a field
only at the end, with a default.
"""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

from contrada.protocol.batch import Batch

OLDEST_VERSION = 1
NEWEST_VERSION = 1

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


class Peering(NamedTuple):
    """What the dialling broker's cluster file says of this link. The other's must agree."""

    cluster: str
    listener: str
    in_tree: bool
    strategy: str


@dataclass(slots=True)
class Welcome:
    version: int
    capabilities: list[str]
    cluster: str
    broker: str
    heartbeat_seconds: float
    max_event_size: int


@dataclass(slots=True)
class Heartbeat:
    pass


@dataclass(slots=True)
class Goodbye:
    """The last frame. An empty reason means that nothing went wrong."""

    reason: str


# Events, and the pace at which they flow


class Stamp(NamedTuple):
    """Where a batch came from. Its events are numbered on from `sequence` and from `number`."""

    origin: str
    epoch: int
    sequence: int
    publisher: str
    number: int
    microseconds: int
    """Since 1970, by the origin's clock."""


@dataclass(slots=True)
class Publish:
    publisher: str
    number: int
    batch: Batch


@dataclass(slots=True)
class Events:
    """A published batch, or the part of it that is wanted, from one broker to the next."""

    stamp: Stamp
    offsets: list[int] | None
    """Where each row stood in the published batch. None if it is whole."""
    batch: Batch


@dataclass(slots=True)
class Deliver:
    """Events for a client."""

    stamp: Stamp
    offsets: list[int] | None
    batch: Batch
    targets: list[tuple[int, list[int] | None]]
    """Each subscription, with the rows that it matches. None stands for all."""


@dataclass(slots=True)
class Checkpoint:
    """Travels among events. The receiver answers `Taken` once it has room for more."""

    position: int


@dataclass(slots=True)
class Taken:
    position: int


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


@dataclass(slots=True)
class Unsubscribe:
    request: int
    subscription: int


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


@dataclass(slots=True)
class Report:
    request: int
    broker: str
    facts: dict[str, Any]


@dataclass(slots=True)
class Done:
    request: int


@dataclass(slots=True)
class Refused:
    request: int
    reason: str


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


Request = Subscribe | Unsubscribe | Advertise | Unadvertise | Survey

Frame = (
    (Hello | Welcome | Heartbeat | Goodbye)
    | (Publish | Events | Deliver | Checkpoint | Taken)
    | (MoreFilters | Request | Report | Done | Refused)
    | (Routes | InForce | Withdraw)
)
