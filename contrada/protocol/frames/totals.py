"""Totals. Origins fold their logs, and a subscriber's broker merges the results into rows."""

from dataclasses import dataclass
from typing import NamedTuple

from contrada.protocol.bounds import Name, Time
from contrada.protocol.frames.events import Loss, Run
from contrada.protocol.frames.recovery import Part
from contrada.protocol.priorities import Rank

ROWS = "*"
"""The stream of a subscription's rows. As a position, its epoch is the start of a window."""
EARLY_ROWS = "*!low"
"""Only in a cursor: the window up to which rows have been sent without waiting for all origins."""


class Question(NamedTuple):
    """Asks for the totals of one stream from a time on. Equal questions share one answer."""

    stream: Name
    totals: str
    """The query, without its condition."""
    filters: list[str]
    since_microseconds: Time
    waits: bool
    """If no window has ended since then, the answer waits until one has."""
    skipped: list[Run]
    """Resent events, which count where their other copy is."""
    epoch: int
    """The origin's, from its last answer. If this is 0, the next three stand in for it."""
    running_epoch: int = 0
    first_epoch: int = 0
    """These two are as in `Fetch`."""
    owed_from_microseconds: Time = 0
    """If not 0: windows from here to `since_microseconds` were closed without this origin."""


class Partial(NamedTuple):
    """What one stream adds to one window."""

    window_microseconds: Time
    groups: list[bytes]
    """Each is a CBOR array of some groups."""
    runs: list[Run]
    """The events that it holds."""


class Hole(NamedTuple):
    """A loss, and the first and last time that the lost events may have had."""

    loss: Loss
    start_microseconds: Time
    end_microseconds: Time


class Answer(NamedTuple):
    until_microseconds: Time
    """It holds all that the stream has, or will ever have, before this time."""
    epoch: int
    is_current: bool
    """No later window has ended."""
    partials: list[Partial]
    holes: list[Hole]
    notices: list[Part]
    """Word of gaps at peers."""
    priorities: list[Rank]
    """The others at which the origin has events."""
    error: str = ""


@dataclass(slots=True)
class Fold:
    """It stands until it is answered or cancelled, or its link leaves the tree."""

    request: int
    question: Question


@dataclass(slots=True)
class CancelFold:
    request: int


@dataclass(slots=True)
class Folded:
    request: int
    answer: Answer


@dataclass(slots=True)
class Totalled:
    """To a client, behind its rows: windows have closed. Its cursor takes all of this at once."""

    subscription: int
    positions: list[tuple[Name, int, int]]
    runs: list[Run]
    """The events that those windows have counted."""


@dataclass(slots=True)
class Ended:
    """To a client, behind its rows: a subscription can go no further."""

    subscription: int
    reason: str
    at_once: bool = False
    """Another reader has its cursor, so it drops what is unread."""
