"""What is wanted of a client's advertisements."""

from dataclasses import dataclass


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
