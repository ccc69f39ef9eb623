"""What one run measured. All of it is plain data, and goes to JSON as it is."""

import dataclasses
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True, slots=True, kw_only=True)
class LinkLoad:
    """One direction of one link."""

    source: str
    target: str
    events: int
    filters: int
    frames: int
    bytes: int


@dataclass(frozen=True, slots=True, kw_only=True)
class BrokerLoad:
    """One broker, at the end of a run. One that is down then shows zeros."""

    name: str
    events: int
    """Events that it had to match."""
    table_entries: int


@dataclass(frozen=True, slots=True, kw_only=True)
class Run:
    """What `simulate` returns."""

    strategy: str
    seed: int

    published: int
    delivered: int
    missed: int
    """Owed to a subscription, and never delivered, with no warning."""
    duplicated: int
    unwanted: int
    """Delivered to a subscription that they do not match."""
    misordered: int

    event_hops: int
    """Times that an event crossed a link."""
    false_positives: int
    """Those hops beyond the fewest that reach the same subscribers on the same tree."""
    filters_sent: int
    """Times that a subscription's filter crossed a link."""
    advertisements_sent: int
    frames_sent: int
    bytes_sent: int
    table_entries: int
    """Filters that brokers hold at the end, for links and for their own clients."""
    largest_table: int
    busiest_link_events: int
    busiest_broker_events: int

    # Each is None if there was nothing to measure.
    latency_p50_ms: float | None
    latency_p90_ms: float | None
    latency_p99_ms: float | None
    latency_max_ms: float | None
    subscribe_p50_ms: float | None
    """From calling subscribe until it is in force."""
    subscribe_p99_ms: float | None

    # Faults
    missed_with_warning: int
    """Not delivered, where a gap, a pending origin or a lost connection said so."""
    gaps: int
    replayed_hops: int
    """Those of the event hops that came from a log."""
    recovery_bytes: int
    """Link records, interruptions, probes, fetches and their answers."""
    heal_ms: float | None
    """The longest from a fault's start or end until the last repair that followed."""

    mirror_bytes: int = 0
    """Those of the bytes sent that copied logs to mirrors, or back."""

    links: tuple[LinkLoad, ...]
    brokers: tuple[BrokerLoad, ...]

    def to_dict(self) -> dict[str, Any]:
        """Plain data, as `contrada sim --json` prints a run."""
        return dataclasses.asdict(self)
