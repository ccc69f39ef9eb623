"""What a run will do. Each of its processes is handed this."""

import math
import secrets
from dataclasses import dataclass, field

from contrada.errors import InputError
from contrada.protocol.limits import EVENT_SIZE_CEILING, MIB
from contrada.units import format_size

_MAX_EVENTS = 100_000_000
"""In the throughput phase. A subscriber spends a byte on each, to check it."""

_MAX_SECONDS = 3600.0
_DEFAULT_EVENTS = 200_000
_DEFAULT_SECONDS = 5.0
_DEFAULT_RATE = 1000
_LATENCY_SECONDS = 3
# Events push others out of the origin's log, so a run takes little of it unless it is told to.
_THROUGHPUT_BYTES = 32 * MIB
_LATENCY_BYTES = 16 * MIB
_ATTRIBUTES_BYTES = 64


@dataclass(frozen=True, slots=True)
class Plan:
    events: int | None
    seconds: float | None
    payload_bytes: int
    filters: int
    subscribers: int
    rate: int | None
    timeout_seconds: float = 10.0
    """After this much silence, what has not arrived is missing. It outlasts a failover."""
    run: str = field(default_factory=lambda: secrets.token_hex(8))

    def __post_init__(self) -> None:
        if self.events is not None and self.seconds is not None:
            raise InputError("give --events or --duration, not both")
        if self.events is not None and not 0 < self.events <= _MAX_EVENTS:
            raise InputError(f"--events must be from 1 to {_MAX_EVENTS:,}, not {self.events:,}")
        if self.seconds is not None and not 0 < self.seconds <= _MAX_SECONDS:
            raise InputError(f"--duration must be above 0 and at most 1h, not {self.seconds:g} s")
        if self.payload_bytes > EVENT_SIZE_CEILING:
            raise InputError(
                f"--payload {format_size(self.payload_bytes)} is over any broker's limit: an event "
                f"is at most {format_size(EVENT_SIZE_CEILING)}"
            )

    @property
    def throughput_limits(self) -> tuple[int, float]:
        """Events and seconds. The phase ends at whichever comes first."""
        if self.events is None and self.seconds is None:
            return min(_DEFAULT_EVENTS, self._events_in(_THROUGHPUT_BYTES)), _DEFAULT_SECONDS
        return self.events or _MAX_EVENTS, self.seconds or math.inf

    @property
    def latency_rate(self) -> int:
        """The default is lower for large events, whose latency would otherwise be all queueing."""
        spread = self._events_in(_LATENCY_BYTES // _LATENCY_SECONDS)
        return self.rate or min(_DEFAULT_RATE, spread)

    @property
    def latency_events(self) -> int:
        return min(self.latency_rate * _LATENCY_SECONDS, self._events_in(_LATENCY_BYTES))

    def _events_in(self, size: int) -> int:
        return max(1, size // (self.payload_bytes + _ATTRIBUTES_BYTES))
