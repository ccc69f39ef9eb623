"""What is wanted of a client's advertisements."""

from dataclasses import dataclass, field


@dataclass(slots=True)
class Watch:
    """Asks for `Wanted`. `Done` follows the first, unless everything is wanted."""

    request: int
    advertisement: int
    serial: int
    if_cheap: bool
    """A broker with many filters may leave it at everything."""
    quenches: bool = False
    """The client will hold unwanted events back, and say so in `Heard`."""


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
    quenched: list[tuple[int, int]] = field(default_factory=list)
    """Advertisements of which it has since quenched events, and how many microseconds ago."""


@dataclass(slots=True)
class Lease:
    """All that came before holds for `LEASE_SECONDS` from this time, as `Heard` gave it."""

    microseconds: int
