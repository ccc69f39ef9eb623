"""What a broker will put up with."""

from dataclasses import dataclass

MIB = 1024 * 1024


@dataclass(frozen=True, slots=True)
class Limits:
    """A cluster file may change each of these."""

    max_event_size: int = 8 * MIB
    """Bytes of one encoded event, with its names and payload. At most `EVENT_SIZE_CEILING`."""

    max_subscriptions: int = 2_000_000
    """Filters that one client may subscribe to."""

    max_advertisements: int = 100_000
    """Advertisements that one client may hold."""

    max_connections: int = 20_000
    """Clients that one broker serves."""

    max_handshakes: int = 2048
    """Connections that have yet to say who they are. One more pushes the oldest out."""

    max_queue_size: int = 8 * MIB
    """Bytes that may wait for one connection before those who feed it are held back."""

    max_retained_size: int = 256 * MIB
    """Bytes of retained values and forgotten keys that a broker keeps. The oldest go first."""

    stall_timeout: float = 1.0
    """Seconds for which a full queue may hold others back, unless it moves a window meanwhile."""

    drain_timeout: float = 10.0
    """Seconds for which a broker that is told to stop goes on handing over its events."""

    forget_after: float = 7 * 86400.0
    """Seconds after which an unreachable broker is given up, if its retention is shorter."""


@dataclass(frozen=True, slots=True)
class Retention:
    """How much of its stream an origin keeps."""

    max_age: float
    max_size: int


MEMORY_RETENTION = Retention(max_age=600.0, max_size=256 * MIB)
DISK_RETENTION = Retention(max_age=7 * 86400.0, max_size=1024 * MIB)

# These are the same on every broker, so what one accepts, the next can take from it.
MAX_FRAME_SIZE = 64 * MIB
MAX_HANDSHAKE_SIZE = 16 * 1024
MAX_REQUEST_SIZE = 8 * MIB
"""A frame from a client, unless `max_event_size` needs more."""
MAX_NAME_LENGTH = 256
"""Characters in the name of a client, a stream, a mailbox or a durable subscription."""
MAX_TOKEN_LENGTH = 1024
MAX_ATTRIBUTES_TEXT = 250_000
"""Characters in the names that an advertisement lists, or that events are conflated by."""
MAX_EXPLAINED_SIZE = 1 * MIB
"""The event that a survey asks about."""
MAX_KEY_LENGTH = 1024
MAX_CONFLATION_ATTRIBUTES = 16
MAX_GROUPS = 100_000
MAX_WINDOW_SIZE = 16 * MIB
"""In one window of totals."""
MAX_TOTALS = 1000
"""One client's subscriptions to totals. Each reads the logs by itself."""
MAX_TOTALS_TEXT = 64 * 1024
"""Characters in the filters of one, which go to every origin for each window."""
MAX_SENT_AHEAD = 1000
"""Conflated events that a broker may deliver ahead of a cursor."""
MAX_ORIGINS = 10_000
"""In one cursor."""
MAX_NESTING = 32
MAX_VALUES = 1_000_000
"""In an event or a transaction, at any depth. Names, and the keys of maps, count too."""
MAX_CONTAINERS = 100_000
"""The lists and maps among them. An empty one is a byte to send, and 60 once it is decoded."""
MAX_BATCH_EVENTS = 4096
MAX_PENDING_REQUESTS = 1024
MAX_TOLD = 256
MAX_TOLD_TEXT = 32 * 1024
"""Filters, and their characters, that a publisher or gateway is told of. More count as TRUE."""
MAX_WATCHES = 256
MAX_FILTER_TEXT = 512 * MIB
"""Characters in all of one client's filters together."""
EVENT_SIZE_CEILING = 16 * MIB
"""Encoding a batch anew can triple it (3-byte floats become 9), and it must still fit a frame."""
WINDOW_SIZE = 1 * MIB
"""A sender starts no new batch while this many bytes of events are unanswered."""

HEARTBEAT_SECONDS = 2.0
LEASE_SECONDS = 3.0
"""How long a publisher may go by what it was told is wanted. It asks anew at each heartbeat."""
SILENT_BEATS = 3
"""A broker that is silent for more heartbeats than this is taken for dead."""
SILENT_BEATS_OF_CLIENT = 30
"""A client gets longer, since its application may block its event loop."""
