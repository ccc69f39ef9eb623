"""Copying a log: to a mirror, back to an origin that has lost it, or to a backup."""

from dataclasses import dataclass
from typing import Annotated, NamedTuple

from contrada.protocol.bounds import AtMost, Id

NEVER_WHOLE, ONCE_WHOLE, WHOLE = range(3)
"""Whether a copy has all that its source had when it last asked, or ever has had."""


class Extent(NamedTuple):
    """How far a log, or a copy of one, goes. The greater of two copies has all of the other."""

    revision: int = 0
    """It has all changes to retained values up to this one. Every commit takes a higher number."""
    wholeness: Annotated[int, AtMost(WHOLE)] = NEVER_WHOLE
    epoch: int = 0
    """The origin's latest, or 0 if the copy is empty."""
    heads: list[int] = []  # noqa: RUF012
    """By priority."""
    forgotten: int = 0
    """Its source no longer knows which values were dropped up to this revision."""
    keepers: list[Id] = []  # noqa: RUF012
    """The mirrors that the origin was waiting for. Each event that it acknowledged is at one."""


class LogCopy(NamedTuple):
    owner: Id
    extent: Extent


@dataclass(slots=True)
class Pull:
    """Asks for what a copy lacks, and says that all which it has is on its disk.

    It replaces the sender's last one for that log. A mirror's waits until there is something.
    """

    request: int
    owner: Id
    extent: Extent


@dataclass(slots=True)
class Pulled:
    """A piece of the answer. All of them together are stored in one transaction."""

    request: int
    owner: Id
    index: int
    """Counted from 0, which begins the answer anew."""
    count: int
    data: bytes
    elapsed_microseconds: int
    """The origin's time, on a scale that setting its clock does not change."""
