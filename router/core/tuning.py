"""The sizes and times that shape a router's work. Its promises hold whatever they are.

No cluster file sets these. Tests shrink them, so that rare cases become common.
"""

from dataclasses import dataclass

from contrada.protocol.limits import MAX_ORIGINS, MIB, SILENT_BEATS_OF_CLIENT, WINDOW_SIZE
from contrada.protocol.window import DEFAULT_SIZES


@dataclass(frozen=True, slots=True)
class Tuning:
    window_size: int = WINDOW_SIZE
    """The most bytes that one send queue has unacknowledged."""
    first_window_size: int = DEFAULT_SIZES.first
    """Where a window that follows the rate starts."""
    least_window_size: int = DEFAULT_SIZES.least
    client_silent_beats: int = SILENT_BEATS_OF_CLIENT

    matching_slice: int = 30_000
    """Units of a match index's `Budget`. It is some tens of milliseconds."""
    background_slice: int = 200
    """In short filters handled. It is about 10 ms, for which an event may wait at each broker."""
    patience_seconds: float = 1.0
    """How long a client that can do without waits for a routing change to be in force.

    It is longer than a round over healthy links, since going ahead makes far readers catch up.
    """

    tail_size: int = 16 * MIB
    """What a log on disk keeps in memory too. The disk is always a moment behind, so while events
    keep coming, a reader can reach the head only from memory."""
    page_size: int = 256 * 1024
    conflated_page_size: int = 4 * MIB
    """It must have room for every key, or no event in it would replace another."""
    least_withheld_size: int = 2048
    """So many bytes for `min_interval` cross a link live, before fetching is worth a try."""
    busy_link_size: int = 64 * 1024
    busy_link_seconds: float = 0.5
    """A link with more queued, or for longer, is sent nothing that is wanted only conflated."""
    replay_step_size: int = 32 * 1024
    """A step of a replay ends with the batch that reaches this. It takes a millisecond or two."""
    replay_step_seconds: float = 0.0
    """From one such step to the next, beside live events. A driver in real time sets it."""
    max_feeds: int = 2 * MAX_ORIGINS
    """Past this many, a cursor is not taken at its word that there is some further broker."""
    return_seconds: float = 10.0
    """Time for the subscribers of a broker that has restarted to connect to it again."""

    # For the features
    values_per_slice: int = 512
    """How many retained values are read at a stretch. It takes a few milliseconds."""
    index_idle_seconds: float = 600.0
    """An index of retained values that nobody has used for this long is dropped."""
    max_quench_filters: int = 10_000
    """With more than this overlapping an advertisement, all of it counts as wanted."""
    quench_burst_size: int = 256 * 1024
    """Bytes that one publisher's changes of quenching may add to the log at once."""
    totals_patience_seconds: float = 2.0
    """How long a window waits for an origin that is out of reach, before it goes out incomplete."""
    totals_ahead_size: int = 64 * MIB
    """What one subscription to totals may hold of later windows while it waits."""
    recovery_patience_seconds: float = 10.0
    """How long a broker with no log waits to hear from a mirror that commits do not wait for."""
    peer_grace_seconds: float = 60.0
    """The grace period in a cluster with peers, where all that is imported is at stake."""


DEFAULT_TUNING = Tuning()
