"""Each priority has its own stream at each origin, and its own queue on each connection."""

from typing import Annotated, Literal

from contrada.protocol.bounds import AtMost

Priority = Literal["low", "normal", "high"]

PRIORITIES = LOW, NORMAL, HIGH = range(3)
Rank = Annotated[int, AtMost(HIGH)]
Counts = tuple[int, ...]
"""A number of events for each priority."""
HIGHEST_FIRST = PRIORITIES[::-1]
NAMES: tuple[Priority, ...] = ("low", "normal", "high")

# No broker's name has a "!".
_SUFFIXES = ("!low", "", "!high")


def stream_name(broker: str, priority: int) -> str:
    """The stream in which this broker logs what is published to it at this priority."""
    return broker + _SUFFIXES[priority]


def priority_of(stream: str) -> int:
    if "!" not in stream:
        return NORMAL
    return LOW if stream.endswith("!low") else HIGH if stream.endswith("!high") else NORMAL


def origin_of(stream: str) -> str:
    return stream.removesuffix(_SUFFIXES[priority_of(stream)])
