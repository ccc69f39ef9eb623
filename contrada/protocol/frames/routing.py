"""Agreeing on the tree, and routing over it."""

from dataclasses import dataclass, field
from typing import NamedTuple

from contrada.protocol.bounds import Id
from contrada.protocol.frames.mirrors import LogCopy
from contrada.protocol.priorities import Rank


class Record(NamedTuple):
    """What one broker says of itself. The highest version, and then epoch, wins."""

    broker: Id
    version: int
    epoch: int
    outnumbers: int
    """The epoch of a record under the same name that this one was raised above, or 0."""
    transit: bool
    streams: list[Rank]
    """The priorities at which it has, or has had, events."""
    retention_seconds: float
    links: list[tuple[str, float]]
    lost_log: bool = False
    """An earlier run is remembered, whose events its log does not have."""
    missing: list[Id] = []  # noqa: RUF012
    """The neighbours in its cluster file to which it has no connection."""
    final_heads: list[int] = []  # noqa: RUF012
    """By priority, where its logs end, once it is stopping and takes no more events."""
    is_syncing: bool = False
    """It has served nothing from its log in this epoch, and waits for its mirrors."""
    copies: list[LogCopy] = []  # noqa: RUF012
    """The logs that it mirrors and is not now being sent, and so could serve."""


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


# The sender numbers each entry, and takes it back by that number.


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
