"""Where a client's subscriptions stand, for measuring their lag."""

from dataclasses import dataclass
from typing import NamedTuple

from contrada.protocol.bounds import Name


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
