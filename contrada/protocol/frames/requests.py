"""A client's requests. Each gets one `Done` or `Refused`."""

from dataclasses import dataclass, field
from typing import NamedTuple

from contrada.protocol.bounds import Name
from contrada.protocol.frames.events import Run

FROM_THE_OLDEST = 1
"""As a time to read from: wherever each log begins, which is then no gap."""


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
    mailbox: Name | None = None
    """It gets only the events addressed to this. Without it, only those addressed to nobody."""
    conflation: "Conflation | None" = None
    durable: Name = ""
    """Names a durable subscription, whose filters stand at peers while it is closed."""
    may_return: bool = False
    """Its reader keeps the cursor, so its end counts at peers as a lost connection would."""


class Conflation(NamedTuple):
    """While events must wait, keep only the newest for each value of these attributes."""

    attributes: list[str]
    interval_seconds: float


class Resume(NamedTuple):
    """Where a subscription that does not start now is to be read from."""

    cursor: list[tuple[Name, int, int]]
    """For each origin that it knows, an epoch and the next sequence number."""
    age_seconds: float
    """For other origins: how long before `Welcome` it started. It may be negative."""
    since_microseconds: int | None
    """Or else when it started, by each origin's own clock."""
    returning: bool = False
    """Whether a broker has served it before."""
    running: list[tuple[Name, int]] | None = None
    """As `Done` gave it when the subscription began."""
    current: bool = False
    """Streams that the cursor does not name begin with their retained values."""
    clocks: list[tuple[Name, int]] | None = None
    """What some origins' clocks read at its start. That is exact, where its age errs early."""
    away_seconds: float = 0.0
    """For how long at most no broker has served it."""
    removals: bool = False
    """It is to be told when a retained value that it matches is gone."""
    counted: list[Run] = []  # noqa: RUF012
    """For totals, the events that its closed windows have counted."""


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
    durable: Name = ""
    """A durable subscription that has been deleted."""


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
class Done:
    request: int
    pending_streams: list[str] = field(default_factory=list)
    running: list[tuple[Name, int]] | None = None
    """For a new subscription, the epochs of the brokers within reach. None if unchanged.

    A log that has been kept since then has lost none of its events, whatever the clocks say.
    """


@dataclass(slots=True)
class Refused:
    request: int
    reason: str
