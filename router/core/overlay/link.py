"""A link of the tree."""

from dataclasses import dataclass, field

from contrada.protocol.frames import Frame
from contrada.router.core.transport.connection import Connection
from contrada.router.core.transport.send_queue import ByteTotals


@dataclass(slots=True)
class LinkTotals:
    """Over all the incarnations of a link."""

    events_sent: int = 0
    events_replayed: int = 0
    """Those of the events sent that came from a log."""
    events_spared: int = 0
    bytes: ByteTotals = field(default_factory=ByteTotals)


@dataclass(eq=False, slots=True)
class TreeLink:
    """One incarnation: it lives from the link's admission to the tree until it leaves."""

    neighbour: str
    connection: Connection
    totals: LinkTotals
    rootward: bool
    """In a hierarchical strategy, whether it leads toward the root."""
    closed: bool = False

    def send(self, frame: Frame) -> None:
        """Send a control frame. The connection may outlive this incarnation, but this does not."""
        if not self.closed:
            self.connection.send(frame)

    def enqueue(self, frame: Frame) -> None:
        """The same, behind the events that wait."""
        if not self.closed:
            self.connection.enqueue(frame)
