"""The brokers that the cluster file links this one to: dialling them, and admitting their links.

- Every link is kept connected. It carries routes and events only while both ends have it in their
  tree.
- Each end takes a new number whenever it admits the link, and the pair is the link's incarnation.
  Frames sent under another pair are ignored: they speak of tables that have been thrown away.
- A link that keeps dropping is given a prohibitive cost for a while (flap damping). So the tree
  avoids it, but still uses it where there is no other path.
"""

import math
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, replace
from itertools import count

from contrada.protocol.address import Address
from contrada.protocol.frames import NAME_TAKEN, PLANNED, Admit
from contrada.router.core.context import Context
from contrada.router.core.effects import Dial, Stop
from contrada.router.core.overlay import derived
from contrada.router.core.overlay.link import LinkTotals, TreeLink
from contrada.router.core.overlay.membership import LinksChanged, Membership
from contrada.router.core.scheduler import Signal
from contrada.router.core.transport.connection import Connection
from contrada.router.core.transport.connections import Closed, Connections
from contrada.topology.model import Link

_FIRST_REDIAL_SECONDS = 0.05
LONGEST_REDIAL_SECONDS = 2.0
_FLAPS = 3
_FLAP_WINDOW_SECONDS = 60.0
_DAMPED_SECONDS = 30.0
_DAMPED_COST = 1e12
_NOT_ADMITTED = Admit(0, 0, False)


@dataclass(slots=True)
class LinkJoined(Signal):
    """Both ends now have this link in their tree."""

    link: TreeLink


@dataclass(slots=True)
class LinkLeft(Signal):
    """This incarnation of a link is over."""

    link: TreeLink


@dataclass(slots=True)
class NextHopsChanged(Signal):
    """`Neighbours.next_hop` may now give another link for some brokers."""


class Neighbour:
    def __init__(self, name: str, settings: Link) -> None:
        self.name = name
        self.settings = settings
        self.totals = LinkTotals()
        self.last_error: str | None = None
        self.last_drop: str | None = None
        """Why the last connection ended. It outlasts the failures to dial that follow."""
        self.dialling = False
        """From our `Dial` until that attempt, or its connection, has ended."""
        # The present connection
        self.connection: Connection | None = None
        self.epoch = 0
        self.connected_at = math.inf
        self.damped = False
        self.ours = self.theirs = _NOT_ADMITTED
        """The last `Admit` sent, and the last heard."""
        self.link: TreeLink | None = None
        self.current: TreeLink | None = None
        """The link, once the frames that arrive belong to its incarnation."""
        # Its history
        self.redial_seconds = _FIRST_REDIAL_SECONDS
        self.drops: deque[float] = deque(maxlen=_FLAPS)
        self.rival: tuple[int, Callable[[], bool]] | None = None
        """The epoch of another that dialled under this name, and a ping sent to ours."""

    @property
    def we_dial(self) -> bool:
        return self.settings.listener == self.name


class Neighbours:
    def __init__(self, context: Context, connections: Connections, membership: Membership) -> None:
        self.by_name: dict[str, Neighbour] = {}
        self.by_connection: dict[int, Neighbour] = {}
        """Including the connections that we have dialled, and whose handshake is not over."""
        self._context = context
        self._connections = connections
        self._membership = membership
        self._numbers = count(1)
        # Those that a reload has removed stay here, as a dial may still be under way.
        self._ever: dict[str, Neighbour] = {}
        self._retired: set[str] = set()
        """The file has us dial these. They may be back, and only we can tell them."""
        self._read_cluster()

    def next_hop(self, broker: str) -> TreeLink | None:
        """The link that leads to a broker. None for this one, and for one that is out of reach."""
        neighbour = self.by_name.get(self._membership.next_hops.get(broker, ""))
        return neighbour.link if neighbour else None

    def tree_links(self) -> list[TreeLink]:
        """This broker's links that are now in the tree."""
        return [each.link for each in self.by_name.values() if each.link]

    def address_of(self, name: str) -> Address:
        """Where to dial it."""
        address = self._context.cluster.address_dialled(self._ever[name].settings)
        assert address is not None, "the cluster file lets nobody dial a broker with no address"
        return address

    def send_heartbeats(self) -> None:
        """Send one now to each that is connected, as the hybrid clock has jumped."""
        for each in self.by_name.values():
            if each.connection:
                each.connection.send_heartbeat()

    def reload(self) -> None:
        """Dial the new links, and end those that the file has changed or removed."""
        self._context.emit(LinksChanged())
        had_links = bool(self.by_name)
        changed = self._read_cluster()
        if had_links:
            self._announce()
        for number, each in self.by_connection.items():
            connection = self._connections.by_number.get(number)
            if connection and (each in changed or each.name not in self.by_name):
                self._connections.dismiss(connection, "the cluster file has changed this link")

    def _read_cluster(self) -> set[Neighbour]:
        """Returns those whose links have changed in more than their cost."""
        cluster, name, changed = self._context.cluster, self._context.name, set()
        filed = cluster.as_filed.links if cluster.as_filed else ()
        to_retired = [e for e in filed if e.dialler == name and e.listener not in cluster.brokers]
        self.by_name, self._retired = {}, {link.listener for link in to_retired}
        for link in (*derived.links_by_end(cluster.links).get(name, ()), *to_retired):
            other = link.listener if link.dialler == name else link.dialler
            each = self._ever.setdefault(other, Neighbour(other, link))
            if other not in self._retired:
                self.by_name[other] = each
            if replace(each.settings, cost=link.cost) != link:
                changed.add(each)
            each.settings = link
            self._dial_after(each, 0)
        return changed

    # Connections

    def end_dial(self, name: str) -> Neighbour | None:
        """The neighbour whose dial has ended, unless the file has since called that off."""
        neighbour = self._ever[name]
        if self._should_dial(neighbour):
            return neighbour
        neighbour.dialling = False
        return None

    def connect(self, neighbour: Neighbour, connection: Connection, epoch: int) -> None:
        """Its handshake is over. The link is now a candidate for the tree."""
        now, drops = self._context.now.steady, neighbour.drops
        self.by_connection[connection.number] = neighbour
        neighbour.connection, neighbour.epoch, neighbour.connected_at = connection, epoch, now
        neighbour.last_error, neighbour.rival = neighbour.last_drop, None
        neighbour.damped = len(drops) == _FLAPS and now - drops[0] < _FLAP_WINDOW_SECONDS
        self._context.log("info", f"connected to {neighbour.name}")
        self._membership.add_neighbour(neighbour.name, connection)
        self._announce()
        if neighbour.damped:
            scheduler = self._context.scheduler
            scheduler.after(_DAMPED_SECONDS, lambda: self._undamp(neighbour, connection))

    def on_closed(self, closed: Closed) -> None:
        """If it was a neighbour's connection, the link is down."""
        if neighbour := self.by_connection.pop(closed.connection.number, None):
            self.lose(neighbour, closed.reason, closed.code)

    def lose(self, neighbour: Neighbour, reason: str, code: str = "") -> None:
        """Its connection has ended, or never came about. Redial it, with exponential backoff."""
        context, now = self._context, self._context.now.steady
        if connection := neighbour.connection:
            message = f"the link to {neighbour.name} is down: {reason}"
            context.log("info" if code == PLANNED else "warning", message)
            neighbour.connection = None
            neighbour.ours = neighbour.theirs = _NOT_ADMITTED
            neighbour.drops.append(now)
            neighbour.last_drop = reason
            self._membership.remove_neighbour(connection)
            self._end_incarnation(neighbour)
            self._announce()
            context.emit(NextHopsChanged())
        elif reason != neighbour.last_error:
            context.log("info", f"no link to {neighbour.name} yet: {reason}")
        neighbour.last_error, neighbour.dialling = reason, False
        if code == NAME_TAKEN:
            context.effects.append(Stop(f"{neighbour.name} refuses this broker: {reason}"))
        # Only a link that outlasts the longest wait starts the backoff over.
        if now - neighbour.connected_at > LONGEST_REDIAL_SECONDS:
            neighbour.redial_seconds = _FIRST_REDIAL_SECONDS
        neighbour.connected_at = math.inf
        self._dial_after(neighbour, neighbour.redial_seconds)
        neighbour.redial_seconds = min(2 * neighbour.redial_seconds, LONGEST_REDIAL_SECONDS)

    def _dial_after(self, neighbour: Neighbour, seconds: float) -> None:
        def dial() -> None:
            if self._should_dial(neighbour) and not neighbour.dialling:
                neighbour.dialling = True
                self._context.effects.append(Dial(neighbour.name))

        if neighbour.we_dial:
            self._context.scheduler.after(seconds, dial)

    def _should_dial(self, neighbour: Neighbour) -> bool:
        is_wanted = neighbour.name in self.by_name or neighbour.name in self._retired
        return neighbour.we_dial and is_wanted and self._context.takes_links

    def _announce(self) -> None:
        self._membership.set_links(
            [
                (name, float(each.settings.cost) + _DAMPED_COST * each.damped)
                for name, each in self.by_name.items()
                if each.connection
            ],
            [name for name, each in self.by_name.items() if not each.connection],
        )

    def _undamp(self, neighbour: Neighbour, connection: Connection) -> None:
        if neighbour.connection is connection:
            neighbour.damped = False
            self._announce()

    # The tree

    def follow_tree(self) -> None:
        """Admit the links that the tree now has, and take out those that it no longer has."""
        next_hops, cluster = self._membership.next_hops, self._context.cluster
        toward_root = None
        if cluster.strategy.hierarchical:
            members = self._membership.tree.members
            root = cluster.root if cluster.root and cluster.root in members else min(members)
            toward_root = next_hops.get(root)
        for name, each in self.by_name.items():
            in_tree, rootward = next_hops.get(name) == name, name == toward_root
            if each.connection and (in_tree, rootward) != (each.ours.mine > 0, each.ours.rootward):
                self._renew(each, next(self._numbers) if in_tree else 0, rootward)
        self._context.emit(NextHopsChanged())

    def on_admit(self, neighbour: Neighbour, admit: Admit) -> None:
        """The other end says whether it has the link in its tree."""
        changed = admit.mine != neighbour.theirs.mine
        neighbour.theirs = admit
        if changed:
            self._renew(neighbour, neighbour.ours.mine, neighbour.ours.rootward)
            self._context.emit(NextHopsChanged())
        neighbour.current = neighbour.link if admit.yours == neighbour.ours.mine else None

    def _renew(self, neighbour: Neighbour, number: int, rootward: bool) -> None:
        connection, theirs = neighbour.connection, neighbour.theirs
        assert connection
        self._end_incarnation(neighbour)
        neighbour.ours = Admit(number, theirs.mine, rootward)
        connection.send(neighbour.ours)
        agreed = rootward != theirs.rootward or not self._context.cluster.strategy.hierarchical
        if number and theirs.mine and agreed:
            neighbour.link = TreeLink(neighbour.name, connection, neighbour.totals, rootward)
            self._context.emit(LinkJoined(neighbour.link))

    def _end_incarnation(self, neighbour: Neighbour) -> None:
        if link := neighbour.link:
            neighbour.link = neighbour.current = None
            link.closed = True
            link.connection.clear()
            self._context.emit(LinkLeft(link))
