"""Where a client's subscriptions stand: for measuring their lag, and for resuming durable ones."""

from dataclasses import dataclass
from typing import NamedTuple

from contrada.protocol.bounds import Name, Published
from contrada.protocol.frames.requests import Resume


class Held(NamedTuple):
    """Events of one stream that have come, and that the application is not yet done with."""

    stream: Name
    events: int
    microseconds: int
    """When the oldest was logged, or 0 if that says nothing of how long it has waited."""


class Place(NamedTuple):
    subscription: int
    cursor: list[tuple[Name, int, int]]
    """How far events have come, as in `Resume`."""
    held: list[Held]


@dataclass(slots=True)
class Locate:
    """Asks a client for up to `limit` places. It is sent only to one that has sent `Reached`."""

    request: int
    limit: int


@dataclass(slots=True)
class Reached:
    """It replaces the last. One that was not asked for has the request 0."""

    request: int
    places: list[Place]


@dataclass(slots=True)
class LoadCursor:
    """Asks for the cursor that the cluster keeps under this name, for this client's user."""

    request: int
    name: Name
    deletes: bool = False


class Claim(NamedTuple):
    """The version of a cursor in the cluster. The highest wins."""

    generation: Published
    """As the answer to `LoadCursor` gave it."""
    holder: int
    """A random number, in case two were given the same."""
    serial: int


@dataclass(slots=True)
class SaveCursor:
    """Says how far a durable subscription is done. With a `claim`, the cluster keeps `record`."""

    request: int
    subscription: int
    name: Name
    durable: Name
    """As in `Subscribe`."""
    done: Resume
    is_closed: bool
    claim: Claim | None = None
    record: bytes = b""
