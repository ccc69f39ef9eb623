"""The clocks that a client reads."""

import sys
import time
from functools import partial

from contrada.client.core.clock import Clock
from contrada.protocol.instant import Instant

# Ages must go on while the machine sleeps, and `time.monotonic` may stand still then.
if sys.platform == "linux":
    steady = partial(time.clock_gettime, time.CLOCK_BOOTTIME)
elif sys.platform == "darwin":
    steady = partial(time.clock_gettime, time.CLOCK_MONOTONIC)
else:
    steady = time.monotonic

_WALL_LESS_STEADY = time.time() - steady()


def now() -> Instant:
    return Instant(steady(), time.time())


def unstepped() -> Instant:
    """The wall clock, and what it would read had it not been set since this process began."""
    return Instant(steady() + _WALL_LESS_STEADY, time.time())


REAL = Clock(now, unstepped)
