"""What a driver tells the router. It numbers the connections, and never uses a number twice."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from contrada.protocol.frames import Frame, Roster
from contrada.router.core.scheduler import Signal
from contrada.router.core.storage import Entry, Floor
from contrada.topology.model import Cluster


@dataclass(slots=True)
class Connected:
    """A connection was accepted, or was made in answer to `Dial(dialled)`."""

    connection: int
    address: str
    dialled: str | None = None
    protocol: str = "native"
    """What the caller speaks to its gateway. Empty for one of the broker's own clients."""


@dataclass(slots=True)
class Certified:
    """The other side has shown a verified certificate with this name, or none."""

    connection: int
    name: str | None


@dataclass(slots=True)
class Received:
    """Bytes came, which completed these frames, if any. Iterating may raise ProtocolError."""

    connection: int
    frames: Iterable[Frame]
    lack_of_room: str | None = None
    """Why the driver cannot afford the connection, should it turn out to be a new client's."""


@dataclass(slots=True)
class HandshakeFailed:
    connection: int
    reason: str


@dataclass(slots=True)
class Disconnected:
    connection: int
    reason: str


@dataclass(slots=True)
class DialFailed:
    neighbour: str
    reason: str


@dataclass(slots=True)
class Stored(Signal):
    """A feature may keep it from the writer for a time, so it is handed on as a signal."""

    priority: int
    floor: Floor
    revision: int = 0


@dataclass(slots=True)
class Copied(Signal):
    request: int
    result: Any
    """Its task says of what type."""
    error: str | None = None


@dataclass(slots=True)
class CopyClosed(Signal):
    """Answers a `Load` or a `Copy` if a mirror's copy cannot be read. `ReadExtent` reopens it."""

    origin: str
    request: int
    is_load: bool
    reason: str = ""
    """Empty if it was closed already."""


@dataclass(slots=True)
class StoreFailed:
    priority: int
    reason: str


@dataclass(slots=True)
class Loaded:
    request: int
    floor: Floor
    entries: list[Entry]


@dataclass(slots=True)
class Save(Signal):
    """Change a gateway's rows, all or nothing. The effect `Saved` answers it."""

    request: int
    user: str
    """Whose rows they are. Each user has keys of its own."""
    rows: Mapping[str, bytes | None]
    """None deletes a row."""


@dataclass(slots=True)
class Reload(Signal):
    """The cluster file has changed. The cluster's name and strategy must be as they were."""

    cluster: Cluster


@dataclass(slots=True)
class Heard(Signal):
    """News for the roster, which did not come over a link."""

    roster: Roster


@dataclass(slots=True)
class QueueManaged(Signal):
    request: int
    facts: dict[str, Any]


@dataclass(slots=True)
class Drain:
    """Begin to stop. The effect `Drained` says when that is done."""


@dataclass(slots=True)
class Tick:
    """`Router.deadline` has come."""


Input = (
    Connected
    | Certified
    | Received
    | HandshakeFailed
    | Disconnected
    | DialFailed
    | Stored
    | StoreFailed
    | Loaded
    | Copied
    | CopyClosed
    | Save
    | QueueManaged
    | Reload
    | Heard
    | Drain
    | Tick
)
