"""The clocks that a session's driver gives it, for what cannot wait for an input's time."""

from collections.abc import Callable
from typing import NamedTuple

from contrada.protocol.instant import Instant


class Clock(NamedTuple):
    now: Callable[[], Instant]
    """As inputs are dated. A lease on quenching may end between any two events."""
    unstepped: Callable[[], Instant]
    """Its `steady` is the wall clock without its steps, by which events' deadlines are set."""
