"""When a missed event counts as reported. No broker is asked: the faults themselves decide."""

import math
from dataclasses import dataclass
from typing import NamedTuple

from contrada.client.core.receiving.cursor import Gap
from contrada.protocol.priorities import Priority


@dataclass(eq=False, slots=True)
class LogLife:
    """One broker's log, from its creation until a crash destroys it."""

    origin: str
    created_at: float
    is_first: bool = True
    destroyed_at: float = math.inf


class Place(NamedTuple):
    """Where an event was logged. A publisher that fails over may leave it in several."""

    log: LogLife
    sequence: int
    priority: Priority = "normal"


class Reported(NamedTuple):
    gap: Gap
    at: float

    def covers(self, place: Place) -> bool:
        gap, log = self.gap, place.log
        if (gap.origin.partition("/")[2], gap.priority) != (log.origin, place.priority):
            return False
        if gap.end is not None:
            return log.created_at <= self.at and gap.start <= place.sequence < gap.end
        # An open range runs on through any later logs that were destroyed too. Each counts from 0.
        return log.destroyed_at <= self.at and (gap.start <= place.sequence or not log.is_first)
