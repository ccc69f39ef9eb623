"""Asking every broker at once."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

from contrada.protocol.versions import Version

# The topics that a client may ask about
STATUS = "status"
ROUTES = "routes"
EXPLAIN = "explain"
CLOCK = "clock"
WATERMARK = "horizon"
"""A survey of the time up to which each broker has sent its events. Any user may ask it."""
LISTENERS = "listeners"
ADVERTISEMENTS = "offers"


@dataclass(slots=True)
class Survey:
    """Ask every broker beyond this connection for a `Report`. Brokers pass it on."""

    request: int
    topic: str
    limit: int
    event: bytes = b""
    """To explain: a batch of one."""
    client: str = ""
    """To explain: list only the subscriptions of clients with this name."""
    versions: "list[KeyVersion]" = field(default_factory=list)
    within: str = "TRUE"
    """List only the advertisements that overlap this filter. The asker's broker sets it."""
    arguments: list[Any] = field(default_factory=list)
    """The fields of an admin's command."""
    by: str = ""
    """Who gave the command, in words for the log. The asker's broker sets it."""


class KeyVersion(NamedTuple):
    """A broker has had a value for this key, or was told to forget it."""

    key: str
    version: Version
    user: str
    """Empty for one who may publish anything."""


@dataclass(slots=True)
class Report:
    request: int
    broker: str
    facts: dict[str, Any]
    versions: list[KeyVersion] = field(default_factory=list)
    """Those that are newer than the survey's."""
