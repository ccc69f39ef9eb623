"""When an event with a time to live is too old. No two clocks are ever compared.

The deadline is by the publisher's clock, and its batch says what that clock read when it was sent.
Whoever keeps the batch waiting adds that time to its age.
"""

from contrada.covering.reserved import EXPIRES
from contrada.protocol.batch import Batch
from contrada.protocol.bounds import MAX_COUNT
from contrada.protocol.instant import microseconds


def later(time_microseconds: int, seconds: float) -> int:
    """An age or a clock's reading after a wait. Whatever it was, a frame can still carry it."""
    return min(time_microseconds + microseconds(seconds), MAX_COUNT)


def unexpired(batch: Batch, clock_microseconds: int) -> list[int]:
    """The positions of the events that are still good when the publisher's clock reads this."""
    deadlines = batch.column(EXPIRES)
    return [
        position
        for position, deadline in enumerate(deadlines)
        if type(deadline) is not int or deadline > clock_microseconds
    ]
