"""Opening, keeping and closing a connection."""

from dataclasses import dataclass, field
from typing import NamedTuple

from contrada.protocol.bounds import Name

OLDEST_VERSION = 1
"""Only a client may speak this. It compares times as text, and parses no function in a filter."""
NEWEST_VERSION = 2
COMPRESSION = "deflate"
"""The capability with which two brokers agree to compress."""
LEARNS_BROKERS = "brokers"
"""The capability of a client that wants to be sent `Brokers`."""

# The codes of `Goodbye`
NAME_TAKEN = "name-taken"
DENIED = "denied"
PLANNED = "planned"
KICKED = "kicked"


@dataclass(slots=True)
class Hello:
    """The first frame from whoever dialled."""

    oldest_version: int
    newest_version: int
    capabilities: list[str]
    name: Name
    peering: "Peering | None" = None
    """Present if a broker dials."""
    token: str = field(default="", repr=False)
    clock: int = 0
    """A time that the listener's hybrid clock must pass."""


class Peering(NamedTuple):
    """Who dials whom, and with what settings."""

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
    clock: int = 0
    """Its hybrid clock."""
    read_rights: str = ""
    """Opaque text that changes with what the user may receive. Empty if that is everything."""


@dataclass(slots=True)
class Heartbeat:
    clock: int = 0
    """Between brokers: the sender's hybrid clock."""


@dataclass(slots=True)
class Goodbye:
    """The last frame. An empty reason means that nothing went wrong."""

    reason: str
    code: str = ""


@dataclass(slots=True)
class Pace:
    """From a client whose connection may be slow. From now on, both sides may send fragments."""

    compress: bool


def too_old(who: str, version: int) -> str:
    """Why a broker or a client is refused, in words that are true in the log of either side."""
    return (
        f"{who} is too old: it speaks protocol version {version}, and would misread the filters "
        f"of version {NEWEST_VERSION}. Upgrade it"
    )
