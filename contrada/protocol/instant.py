"""The time, as a driver tells it to a state machine."""

from typing import NamedTuple


class Instant(NamedTuple):
    steady: float
    """Seconds on a clock that never jumps. Deadlines and ages use it."""
    wall: float
    """Seconds since 1970."""


def microseconds(seconds: float) -> int:
    """A wall time as frames carry it."""
    return round(min(max(0.0, seconds * 1e6), 2.0**62))
