"""What the router asks of its driver, which carries effects out in the order given."""

from dataclasses import dataclass, field
from typing import Literal

from contrada.protocol.frames import Frame
from contrada.protocol.limits import MIB
from contrada.protocol.priorities import NORMAL
from contrada.router.core.clock import Segment
from contrada.router.core.storage import Entry, Value


@dataclass(slots=True)
class Send:
    connection: int
    frame: Frame


@dataclass(slots=True)
class Close:
    """Write what was sent so far, then close. The router has already forgotten the connection."""

    connection: int


@dataclass(slots=True)
class Dial:
    """Connect to a broker, and answer with `Connected` or `DialFailed`."""

    neighbour: str


@dataclass(slots=True)
class Log:
    level: Literal["info", "warning", "error"]
    message: str


@dataclass(slots=True)
class Store:
    """Commit to disk, apply the retention, and answer with `Stored` or `StoreFailed`.

    Nothing is forwarded or acknowledged before that. Stores and loads are answered in order.
    """

    entries: list[Entry]
    too_old: int
    """Entries that are dated before this have expired."""
    priority: int = NORMAL
    kept: list[Value] = field(default_factory=list)
    """Each replaces the retained value of its key and user."""
    dropped: list[Value] = field(default_factory=list)
    segments: list[Segment] = field(default_factory=list)


@dataclass(slots=True)
class Load:
    """Read the first entries at or after both a number and a time. Answer with `Loaded`."""

    request: int
    sequence: int
    microseconds: int
    priority: int = NORMAL
    size: int = MIB
    """It ends with the entry that reaches this many bytes."""


@dataclass(slots=True)
class DurableFilters:
    """Tell the federation gateways a durable subscription's filters. With none, it is deleted."""

    key: str
    filters: list[str]
    continues: bool = False
    """It relies on what the gateways were told before."""


@dataclass(slots=True)
class Stop:
    """This broker must not go on."""

    reason: str


@dataclass(slots=True)
class Drained:
    """It has handed over what it could, and closed every connection."""


Effect = Send | Close | Dial | Log | Store | Load | DurableFilters | Stop | Drained
