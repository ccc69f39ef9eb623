"""Fields that take less than their type allows. `layouts` checks them as a frame is read.

A broker passes on what it is sent, and a client hands its cursor back. A bound that only the next
reader checked would have that one blame the wrong party, so each is checked at the first.
"""

from typing import Annotated, NamedTuple

from contrada.protocol.limits import MAX_BATCH_EVENTS, MAX_NAME_LENGTH

MAX_COUNT = 2**63 - 1
"""For any integer in a frame. SQLite holds no more."""
_END_OF_9999_MICROSECONDS = 253_402_300_800_000_000


class AtMost(NamedTuple):
    """Of an integer, or of the characters in a text."""

    limit: int


Id = Annotated[str, AtMost(64)]
"""A broker's or a publisher's."""
Name = Annotated[str, AtMost(MAX_NAME_LENGTH)]
Offset = Annotated[int, AtMost(MAX_BATCH_EVENTS - 1)]
First = Annotated[int, AtMost(MAX_COUNT - MAX_BATCH_EVENTS)]
"""The number of a batch's first event, which leaves room for the others'."""
Published = Annotated[int, AtMost(2**62 - 1)]
"""The same as a publisher gives it. An origin may skip some, and so stamp a higher one."""
Time = Annotated[int, AtMost(_END_OF_9999_MICROSECONDS - 1)]
"""Microseconds since 1970 that a `datetime` can hold."""
Lead = Annotated[int, AtMost(2**62 + 2**61)]
"""What is added to such a time."""
