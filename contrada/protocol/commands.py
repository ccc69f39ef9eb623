"""What an admin may ask of every broker, or tell it to do.

A command travels as a `Survey` whose topic is the name of its class, and whose `arguments` are its
fields. Those are checked against their annotations, as a frame's are.
"""

from typing import Any, NamedTuple

from contrada.protocol.bounds import Id, Name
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
