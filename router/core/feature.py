"""What a feature is: something that is added to a router, and that nothing else there knows of.

A feature is made after all the parts, and may call any of them. It names the frames and signals
that it wants, and sees each before the parts do. A handler that returns True keeps it from them.
A signal is a subclass of `Signal`, beside the part that emits it.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from contrada.protocol.frames import Frame
from contrada.router.core.overlay.link import TreeLink
from contrada.router.core.overlay.neighbours import Neighbour
from contrada.router.core.overlay.surveys import Facts
from contrada.router.core.parts import Parts
from contrada.router.core.scheduler import Signal
from contrada.router.core.sessions.clients import Client


@dataclass(slots=True)
class Released(Signal):
    """A feature that has kept a client's frame hands it out again, to itself among the others."""

    client: Client
    frame: Frame


@dataclass(slots=True)
class Handlers:
    """Each table is by the class of a frame, a signal or a command."""

    from_client: dict[type, Callable[[Client, Any], bool | None]] = field(default_factory=dict)
    """Under `object`, a handler comes first for every kind of frame that has any handler."""
    from_link: dict[type, Callable[[TreeLink, Any], bool | None]] = field(default_factory=dict)
    """For frames that belong to one incarnation of a link, and are dropped once that is over."""
    from_neighbour: dict[type, Callable[[Neighbour, Any], bool | None]] = field(
        default_factory=dict
    )
    """For frames that belong to the connection, whether or not its link is in the tree."""
    signals: dict[type, Callable[[Any], bool | None]] = field(default_factory=dict)
    commands: dict[type, Callable[[Any, str], Facts]] = field(default_factory=dict)
    """Each takes an admin's command and who gave it, and returns what this broker reports."""


class Feature:
    def __init__(self, parts: Parts) -> None:
        self.parts = parts
        self.context = parts.context

    def handlers(self) -> Handlers:
        """What it listens to. This is asked once."""
        return Handlers()

    def before_status(self) -> Facts:
        """A survey of the status waits for this, in case the feature must first find out."""
        return {}

    def status(self) -> dict[str, Any]:
        """What it adds to its broker's status."""
        return {}

    def routes(self, limit: int) -> dict[str, Any]:
        """What it adds to its broker's routes, with at most `limit` entries in a list."""
        return {}

    def explain(self, event: dict[str, Any]) -> dict[str, Any]:
        """What it adds when its broker is asked what would become of an event."""
        return {}
