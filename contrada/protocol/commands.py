"""What an admin may ask of every broker, or tell it to do.

A command travels as a `Survey` whose topic is the name of its class, and whose `arguments` are its
fields. Those are checked against their annotations, as a frame's are.
"""

from typing import Annotated, Any, NamedTuple

from contrada.protocol.bounds import AtMost, Id, Name
from contrada.protocol.client_list import MAX_LISTED, Ban, Selector, SortKey
from contrada.protocol.frames import Member

Command = tuple[Any, ...]

MAX_SECONDS = 3600.0
"""A command with a field `seconds` is given that much longer to be answered, up to this."""


class MeasureLag(NamedTuple):
    name: Name = ""
    """Of a client, a durable subscription or a queue. Empty for all."""
    seconds: float = 1.0
    """For how long each origin may count."""


class JoinCluster(NamedTuple):
    member: Member
    epoch: int
    """That of the member's run. With 0 it has not started, and only asks for the settings."""


class Retire(NamedTuple):
    broker: Id
    state: str
    """As in a `Retirement`."""


class ListClients(NamedTuple):
    """The first `limit` that match a filter on their fields, and that sort behind `after`."""

    where: str
    sort: str
    reverse: bool
    limit: Annotated[int, AtMost(MAX_LISTED)]
    after: SortKey | None


class Kick(NamedTuple):
    """Close these connections, and keep the selector's clients out for `ban_seconds`."""

    selector: Selector
    id: Name = ""
    ban_seconds: float = 0.0
    reason: Name = ""


class LiftBans(NamedTuple):
    """End each ban that has all that the selector gives."""

    selector: Selector


class ShareBans(NamedTuple):
    """From a broker to those behind a new link."""

    bans: list[Ban]


class DeleteDurable(NamedTuple):
    user: Name
    """Empty in a cluster with no users."""
    name: Name


class PeekQueue(NamedTuple):
    queue: Name
    limit: int
    dead_letters: bool = False
    seconds: float = 30.0


class PurgeQueue(NamedTuple):
    queue: Name
    seconds: float = 30.0


class RetryDeadLetters(NamedTuple):
    queue: Name
    seconds: float = 30.0


class DeleteQueue(NamedTuple):
    """Delete what brokers still have of a queue that is no longer theirs."""

    queue: Name
    is_dry_run: bool
    seconds: float = 30.0


QueueCommand = PeekQueue | PurgeQueue | RetryDeadLetters | DeleteQueue
