"""The brokers that the cluster file links this one to: dialling them, and admitting their links.

- Every link is kept connected. It carries routes and events only while both ends have it in their
  tree.
- Each end takes a new number whenever it admits the link, and the pair is the link's incarnation.
  Frames sent under another pair are ignored: they speak of tables that have been thrown away.
- A link that keeps dropping is given a prohibitive cost for a while. So the tree avoids it, but
  still uses it where there is no other way.
"""

import math
from collections import deque
from collections.abc import Callable
from dataclasses import replace
from itertools import count
from typing import Literal

from contrada.errors import ProtocolError
from contrada.protocol.frames import NAME_TAKEN, PLANNED, Admit, Peering
from contrada.router.core.context import Context
from contrada.router.core.effects import Dial, Stop
from contrada.router.core.routing.link import LinkTotals, TreeLink
from contrada.router.core.routing.membership import Membership
from contrada.router.core.routing.propagation import Propagation
from contrada.router.core.transport.channel import Channel
from contrada.topology.model import Link

_FIRST_REDIAL_SECONDS = 0.05
LONGEST_REDIAL_SECONDS = 2.0
_FLAPS = 3
_FLAP_WINDOW_SECONDS = 60.0
_DAMPED_SECONDS = 30.0
_DAMPED_COST = 1e12
_NOT_ADMITTED = Admit(0, 0, False)


class Peer:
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
        self.channel: Channel | None = None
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
        """The epoch of another that dialled under this name, and a challenge sent to ours."""

    @property
    def we_dial(self) -> bool:
        return self.settings.listener == self.name


class Peers:
    on_ways: Callable[[], None]
    on_expelled: Callable[[TreeLink], None]
    on_stall: Callable[[TreeLink, int], None]

    def __init__(self, context: Context, membership: Membership, propagation: Propagation) -> None:
        self.by_name: dict[str, Peer] = {}
        self._context = context
        self._membership = membership
        self._propagation = propagation
        self._numbers = count(1)
        # Those that a reload has removed stay here, as a dial may still be under way.
        self._ever: dict[str, Peer] = {}
        self.follow_file()

    def follow_file(self) -> set[Peer]:
        """Returns those whose connections must end."""
        name, before = self._context.name, self.by_name
        self.by_name, stale = {}, set()
        for link in self._context.cluster.links:
            if name in (link.dialler, link.listener):
                other = link.listener if link.dialler == name else link.dialler
                peer = self.by_name[other] = self._ever.setdefault(other, Peer(other, link))
                if replace(peer.settings, cost=link.cost) != link:
                    stale.add(peer)
                peer.settings = link
                self._dial_after(peer, 0)
        if before:
            self._announce()
        return stale | {peer for other, peer in before.items() if other not in self.by_name}

    def way_to(self, broker: str) -> TreeLink | None:
        peer = self.by_name.get(self._membership.ways.get(broker, ""))
        return peer.link if peer else None

    def tree_channels(self) -> list[Channel]:
        return [peer.link.channel for peer in self.by_name.values() if peer.link]

    def state(self, peer: Peer) -> Literal["active", "standby", "down"]:
        """A link whose place is not yet agreed counts as down."""
        if peer.link:
            return "active" if peer.link.ready else "down"
        record = self._membership.records.get(peer.name)
        listed = record and any(name == self._context.name for name, _ in record.links)
        undisputed = self._membership.settled and not (peer.ours.mine or peer.theirs.mine)
        return "standby" if peer.channel and listed and undisputed else "down"

    # Connections

    def dialled(self, name: str) -> Peer | None:
        """The peer whose dial has ended, unless the file has since called that off."""
        peer = self._ever[name]
        if self._should_dial(peer):
            return peer
        peer.dialling = False
        return None

    def peering(self, peer: Peer) -> Peering:
        context = self._context
        strategy, heartbeat = context.cluster.strategy.name, peer.settings.heartbeat_seconds
        return Peering(context.cluster.name, peer.name, strategy, context.epoch, float(heartbeat))

    def identify(self, name: str, theirs: Peering) -> Peer:
        """The peer that has dialled us, if its cluster file agrees with ours."""
        cluster, our_name = self._context.cluster, self._context.name
        if (theirs.cluster, theirs.listener) != (cluster.name, our_name):
            raise ProtocolError(
                f"{name!r} dialled for {theirs.listener!r} of cluster {theirs.cluster!r}, and "
                f"reached {our_name!r} of cluster {cluster.name!r}"
            )
        peer = self.by_name.get(name)
        if peer is None or peer.we_dial:
            raise ProtocolError(f"{our_name}'s cluster file has no link on which {name!r} dials")
        if theirs.strategy != cluster.strategy.name:
            raise ProtocolError(
                f"the cluster files of {name} and {our_name} disagree about the strategy: "
                "give both the same file"
            )
        if theirs.heartbeat_seconds < 0.01:
            raise ProtocolError("a link's heartbeat must be at least 10 ms")
        return peer

    def outlives_rival(self, peer: Peer, epoch: int) -> bool:
        """Whether the connected peer runs beside this one, and is not just its dead forerunner."""
        assert peer.channel
        if peer.rival is None or peer.rival[0] != epoch:
            peer.rival = epoch, peer.channel.challenge()
        return peer.rival[1]()

    def connect(self, peer: Peer, channel: Channel, epoch: int) -> None:
        now = self._context.now.steady
        peer.channel, peer.epoch, peer.connected_at = channel, epoch, now
        peer.last_error, peer.rival = peer.last_drop, None
        peer.damped = len(peer.drops) == _FLAPS and now - peer.drops[0] < _FLAP_WINDOW_SECONDS
        channel.on_stall = lambda priority: self._stalled(peer, priority)
        self._context.log("info", f"connected to {peer.name}")
        self._membership.meet(channel)
        self._announce()
        if peer.damped:
            self._context.after(_DAMPED_SECONDS, lambda: self._undamp(peer, channel))

    def lose(self, peer: Peer, reason: str, code: str = "") -> None:
        """The connection ended, or never came about."""
        now = self._context.now.steady
        if channel := peer.channel:
            self._context.log(
                "info" if code == PLANNED else "warning",
                f"the link to {peer.name} is down: {reason}",
            )
            peer.channel, peer.ours, peer.theirs = None, _NOT_ADMITTED, _NOT_ADMITTED
            peer.drops.append(now)
            peer.last_drop = reason
            self._membership.part(channel)
            self._expel(peer)
            self._announce()
            self.on_ways()
        elif reason != peer.last_error:
            self._context.log("info", f"no link to {peer.name} yet: {reason}")
        peer.last_error, peer.dialling = reason, False
        if code == NAME_TAKEN:
            self._context.effects.append(Stop(f"{peer.name} refuses this broker: {reason}"))
        # Only a link that outlasts the longest wait starts the backoff over.
        if now - peer.connected_at > LONGEST_REDIAL_SECONDS:
            peer.redial_seconds = _FIRST_REDIAL_SECONDS
        peer.connected_at = math.inf
        self._dial_after(peer, peer.redial_seconds)
        peer.redial_seconds = min(2 * peer.redial_seconds, LONGEST_REDIAL_SECONDS)

    def _dial_after(self, peer: Peer, seconds: float) -> None:
        def dial() -> None:
            if self._should_dial(peer) and not peer.dialling:
                peer.dialling = True
                self._context.effects.append(Dial(peer.name))

        if peer.we_dial:
            self._context.after(seconds, dial)

    def _should_dial(self, peer: Peer) -> bool:
        return peer.we_dial and peer.name in self.by_name and self._context.takes_links

    def _announce(self) -> None:
        self._membership.set_links(
            [
                (name, float(peer.settings.cost) + _DAMPED_COST * peer.damped)
                for name, peer in self.by_name.items()
                if peer.channel
            ],
            [name for name, peer in self.by_name.items() if not peer.channel],
        )

    def _undamp(self, peer: Peer, channel: Channel) -> None:
        if peer.channel is channel:
            peer.damped = False
            self._announce()

    def _stalled(self, peer: Peer, priority: int) -> None:
        if peer.link:
            self.on_stall(peer.link, priority)

    # The tree

    def follow_tree(self) -> None:
        ways, cluster = self._membership.ways, self._context.cluster
        rootward = None
        if cluster.strategy.hierarchical:
            members = [self._context.name, *ways]
            root = cluster.root if cluster.root and cluster.root in members else min(members)
            rootward = ways.get(root)
        for name, peer in self.by_name.items():
            wanted = (ways.get(name) == name, name == rootward)
            if peer.channel and wanted != (peer.ours.mine > 0, peer.ours.rootward):
                self._renew(peer, next(self._numbers) if wanted[0] else 0, wanted[1])
        self.on_ways()

    def on_admit(self, peer: Peer, admit: Admit) -> None:
        changed = admit.mine != peer.theirs.mine
        peer.theirs = admit
        if changed:
            self._renew(peer, peer.ours.mine, peer.ours.rootward)
            self.on_ways()
        peer.current = peer.link if admit.yours == peer.ours.mine else None

    def _renew(self, peer: Peer, number: int, rootward: bool) -> None:
        assert peer.channel
        self._expel(peer)
        peer.ours = Admit(number, peer.theirs.mine, rootward)
        peer.channel.send(peer.ours)
        strategy = self._context.cluster.strategy
        agreed = rootward != peer.theirs.rootward or not strategy.hierarchical
        if number and peer.theirs.mine and agreed:
            peer.link = TreeLink(peer.name, peer.channel, peer.totals, strategy, rootward)
            self._propagation.submit(self._propagation.admit(peer.link))

    def _expel(self, peer: Peer) -> None:
        if link := peer.link:
            peer.link = peer.current = None
            link.close()
            self._propagation.submit(self._propagation.expel(link))
            self.on_expelled(link)
