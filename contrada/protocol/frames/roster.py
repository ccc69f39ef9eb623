"""Brokers that join and retire while the cluster runs, and telling clients where they may go."""

from dataclasses import dataclass, field
from typing import NamedTuple

from contrada.protocol.bounds import Id, Name

# The states of a `Retirement`
IN_SERVICE = ""
RETIRING = "retiring"
RETIRED = "retired"


class Member(NamedTuple):
    """A broker that no cluster file names. The highest version wins."""

    name: Id
    version: int
    joined_at: int
    """It dials only brokers of the file, and those that joined before it."""
    address: Name
    """Empty if nobody can dial it."""
    transit: bool
    dials: list[tuple[Id, Name]]
    """Each neighbour, and its address. All but the first are standbys."""
    has_left: bool = False


class Retirement(NamedTuple):
    """What an admin has decided about a broker. The highest version wins."""

    name: Id
    version: int
    state: str
    by: str


@dataclass(slots=True)
class Roster:
    """All that the sender knows of these, or what it has just learnt."""

    members: list[Member] = field(default_factory=list)
    retirements: list[Retirement] = field(default_factory=list)
    settings: str = field(default="", repr=False)
    """What a member takes from the cluster file. It is sent only to members."""
    loaded_at: int = 0
    """When a broker read that file. The latest wins."""


@dataclass(slots=True)
class Brokers:
    """Where a client may go if it loses this broker."""

    own: Name
    """The sender's address, by which a client tells whether it came through a tunnel."""
    addresses: list[Name]
