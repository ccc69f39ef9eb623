"""Recovery. A request's `path` lists the brokers it has left, and its answer retraces them."""

from dataclasses import dataclass, field
from typing import NamedTuple

from contrada.protocol.bounds import Offset
from contrada.protocol.frames.events import Loss, Stamp
from contrada.protocol.frames.requests import Conflation

IN_STATE = 0
"""The epoch of a position among the retained values."""
REMOVED = 2**62
"""Added to a sequence number: the origin has left the cluster, and the reader has been told."""


@dataclass(slots=True)
class Begin:
    """A stream starts here, at 0. `age_seconds` is the age of the origin's log."""

    stream: str
    epoch: int
    age_seconds: float


@dataclass(slots=True)
class Interrupt:
    streams: list[str]
    keeps_requests: bool = False
    """Earlier requests are still answered, but their fences do not count."""
    tag: int = 0
    """If set, it only says that the events for filters with this tag are now withheld."""


@dataclass(slots=True)
class Marks:
    """For each origin, the epoch and sequence number that its live feed has reached."""

    positions: list[tuple[str, int, int]]


@dataclass(slots=True)
class Probe:
    request: int
    path: list[str]
    streams: list[str]


@dataclass(slots=True)
class Reading:
    """An origin's answer to a probe: the time on its clock."""

    request: int
    path: list[str]
    stream: str
    microseconds: int


class Position(NamedTuple):
    """A place in a stream: just before the event with this sequence number.

    With the epoch `IN_STATE`, `sequence` is a time.
    """

    epoch: int
    sequence: int


class Hold(NamedTuple):
    """How long an origin may keep a conflated page open."""

    seconds: float
    recent: list[tuple[int, int]]
    """Each key that may wait, as a hash, with the milliseconds for which it may begin to."""
    cancels: bool = False
    """The page that is held for this same request is wanted no more. There is no answer."""


@dataclass(slots=True)
class Fetch:
    request: int
    path: list[str]
    stream: str
    position: Position | None
    since_microseconds: int
    """Where to start if there is no position."""
    running_epoch: int
    """An epoch of the origin that is known to have been running by then, or 0."""
    filters: list[str] | None
    """None asks for every event."""
    reading: int = 0
    """If the time is an estimate: the `Reading` that it was counted from."""
    was_running: bool = False
    """Whether `running_epoch` was still running at that time."""
    first_epoch: int = 0
    """The first that the asker heard of, if it has itself been running since that time."""
    removals: bool = False
    """Its readers want the removals of retained values: in this page, and live after the fence."""
    conflation: Conflation | None = None
    """Its readers' filters are tagged, and they want only the newest event of each key."""
    hold: Hold | None = None
    """They are not catching up. Their live events are being withheld."""


@dataclass(slots=True)
class RemovalsWanted:
    """On the sender's side of the link, only these filters still want removals."""

    filters: list[str]


class Part(NamedTuple):
    stamp: Stamp
    offsets: list[Offset] | None
    rows: int
    body: bytes
    age_microseconds: int | None = None
    """When the page was read, for events that may expire."""


class Quenched(NamedTuple):
    """Before this place in a log, a publisher held back events that none of `wanted` matched."""

    sequence: int
    microseconds: int
    """When it last did."""
    age_microseconds: int
    advertisement: str
    attributes: list[str] | None
    wanted: list[str]


@dataclass(slots=True)
class Page:
    request: int
    path: list[str]
    stream: str
    losses: list[Loss]
    parts: list[Part]
    end: Position | None
    """None if a broker on the way had no room for the page, which must be fetched again."""
    fence: bool
    """It reaches the log's head, so the live feed goes on from here."""
    microseconds: int = 0
    """The origin's clock when it was read, and on by as long as it has waited since."""
    read_at_microseconds: int = 0
    """The same, without that wait."""
    quenched: list[Quenched] = field(default_factory=list)
    tag: int = 0
    """If it is conflated, its readers' tag. After a fence, their events are no longer withheld."""
    spared_bytes: int = 0
    """The size of the events that newer ones in it have replaced."""
    was_held: bool = False
    """Its fetch had a `hold`."""
    is_ahead: bool = False
    """It has only events that may not wait. They lie past `end`, and the rest is still to come."""
    is_last: bool = False
    """Its server has no more, but may not have all. Ask again only after an interruption."""
    state_microseconds: int = 0
    """If not 0, its values are as of this time, and their reader must read changes from then."""
