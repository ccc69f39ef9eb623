"""What goes into the router besides frames, and what comes out.

A driver carries effects out in the order given.
"""

from dataclasses import dataclass
from typing import Literal, NamedTuple

from contrada.protocol.frames import Frame


class Instant(NamedTuple):
    steady: float
    """Seconds on a clock that never jumps. Deadlines use it."""
    wall: float
    """Seconds since 1970. Events are stamped with it."""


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
    """Connect to a broker, and answer with `Router.connected` or `Router.dial_failed`."""

    peer: str


@dataclass(slots=True)
class Log:
    level: Literal["info", "warning", "error"]
    message: str


Effect = Send | Close | Dial | Log
