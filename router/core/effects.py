"""What the router asks of its driver, which carries effects out in the order given."""

from dataclasses import dataclass, field
from typing import Literal

from contrada.protocol.commands import QueueCommand
from contrada.protocol.frames import Extent, Frame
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
    settled: int | None = None
    """The latest revision that a mirror has confirmed, if commits wait for one."""


@dataclass(slots=True)
class Load:
    """Read the first entries at or after both a number and a time. Answer with `Loaded`."""

    request: int
    sequence: int
    microseconds: int
    priority: int = NORMAL
    size: int = MIB
    """It ends with the entry that reaches this many bytes."""
    origin: str = ""
    """If it is for the copy of another broker's log."""


@dataclass(slots=True)
class ReadExtent:
    """Gives an `Extent`."""


@dataclass(slots=True)
class ReadChanges:
    """Gives the `Changes` that a copy of this extent lacks."""

    extent: Extent
    size: int


@dataclass(slots=True)
class ApplyChanges:
    """Gives the new `Extent`, once they are synced."""

    data: bytes
    elapsed_less_wall: int
    """How far the origin's time is ahead of our wall clock, in microseconds."""


@dataclass(slots=True)
class OpenCopy:
    """Gives a `History` for each priority, and the last `elapsed_less_wall`."""


@dataclass(slots=True)
class Settle:
    standing: int


@dataclass(slots=True)
class RetireCopy:
    """Close a copy, and record that its origin goes on without it. The file stays."""


@dataclass(slots=True)
class NoteRollback:
    """Record that this broker's log is known to be complete only from its present epoch on."""


CopyTask = ReadExtent | ReadChanges | ApplyChanges | OpenCopy | Settle | RetireCopy | NoteRollback


@dataclass(slots=True)
class Copy:
    """Work on a log for mirroring, and answer with `Copied`. One log's jobs are done in order."""

    request: int
    origin: str
    """Whose log it is. Empty for this broker's own."""
    task: CopyTask


DiskJob = Store | Load | Copy


@dataclass(slots=True)
class Saved:
    """A `Save` has been committed and mirrored, or else has changed nothing."""

    request: int
    error: str | None


@dataclass(slots=True)
class Restart:
    """Its log has been changed under it, and it has closed every connection. Make a new router."""


@dataclass(slots=True)
class DurableFilters:
    """Tell the federation gateways a durable subscription's filters. With none, it is deleted."""

    key: str
    filters: list[str]
    continues: bool = False
    """It relies on what the gateways were told before."""


@dataclass(slots=True)
class ManageQueue:
    """Have the queues' gateway carry out an admin's command, and answer with `QueueManaged`."""

    request: int
    command: QueueCommand
    by: str


@dataclass(slots=True)
class Stop:
    """This broker must not go on."""

    reason: str


@dataclass(slots=True)
class Drained:
    """It has handed over what it could, and closed every connection."""


Effect = (
    Send
    | Close
    | Dial
    | Log
    | DiskJob
    | Saved
    | DurableFilters
    | ManageQueue
    | Stop
    | Restart
    | Drained
)
