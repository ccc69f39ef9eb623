"""The brokers that the cluster file links this one to: dialling them, and letting them in.

Every link is kept connected. One that is in the spanning tree carries routes and events, and the
others stand by.
"""

import math
from dataclasses import dataclass
from typing import Literal

from contrada.errors import ProtocolError
from contrada.protocol.frames import Peering
from contrada.router.core.channel import Channel
from contrada.router.core.effects import Dial, Effect, Log
from contrada.router.core.link import TreeLink
from contrada.router.core.propagation import Propagation
from contrada.topology.model import Cluster
from contrada.topology.tree import first_hops, spanning_tree

_FIRST_REDIAL_SECONDS = 0.05
_LONGEST_REDIAL_SECONDS = 2.0


@dataclass(eq=False)
class Peer:
    name: str
    we_dial: bool
    in_tree: bool
    channel: Channel | None = None
    link: TreeLink | None = None
    last_error: str | None = None
    dial_at: float = math.inf
    redial_seconds: float = _FIRST_REDIAL_SECONDS
    connected_at: float = math.inf
    # Totals of the links that came before the present one.
    events_sent: int = 0
    events_spared: int = 0

    @property
    def state(self) -> Literal["active", "standby", "down"]:
        if self.link:
            # Until then, an event could miss a subscription on the other side.
            return "active" if self.link.ready else "down"
        return "standby" if self.channel else "down"


class Peers:
    def __init__(
        self, cluster: Cluster, name: str, propagation: Propagation, effects: list[Effect]
    ) -> None:
        self.by_name: dict[str, Peer] = {}
        self.deadline = math.inf
        self._cluster = cluster
        self._name = name
        self._propagation = propagation
        self._effects = effects
        links = [link for link in cluster.links if name in (link.dialler, link.listener)]
        tree = set(spanning_tree(cluster.links))
        root = cluster.root or min(cluster.brokers)
        self._rootward = first_hops(tree, name).get(root)
        self._strategy_name = cluster.strategy.name
        if cluster.strategy.hierarchical:
            self._strategy_name += f" from {root}"
        for link in links:
            we_dial = link.dialler == name
            other = link.listener if we_dial else link.dialler
            peer = self.by_name[other] = Peer(other, we_dial, link in tree)
            if we_dial:
                peer.dial_at = self.deadline = -math.inf

    def dial_due(self, now: float) -> None:
        for peer in self.by_name.values():
            if peer.dial_at <= now:
                peer.dial_at = math.inf
                self._effects.append(Dial(peer.name))
        self.deadline = min((peer.dial_at for peer in self.by_name.values()), default=math.inf)

    def peering(self, peer: Peer) -> Peering:
        return Peering(self._cluster.name, peer.name, peer.in_tree, self._strategy_name)

    def identify(self, name: str, theirs: Peering) -> Peer:
        """The peer that has dialled us, if its cluster file agrees with ours."""
        if (theirs.cluster, theirs.listener) != (self._cluster.name, self._name):
            raise ProtocolError(
                f"{name!r} dialled for {theirs.listener!r} of cluster {theirs.cluster!r}, and "
                f"reached {self._name!r} of cluster {self._cluster.name!r}"
            )
        peer = self.by_name.get(name)
        if peer is None or peer.we_dial:
            raise ProtocolError(f"{self._name}'s cluster file has no link on which {name!r} dials")
        if theirs != self.peering(peer)._replace(listener=self._name):
            raise ProtocolError(
                f"the cluster files of {name} and {self._name} disagree about their link or "
                "the strategy: "
                "give both the same file"
            )
        return peer

    def connect(self, peer: Peer, channel: Channel, now: float) -> None:
        peer.channel = channel
        peer.connected_at = now
        peer.last_error = None
        if peer.in_tree:
            rootward = peer.name == self._rootward
            peer.link = TreeLink(peer.name, channel, self._cluster.strategy, rootward)
            self._propagation.submit(self._propagation.admit(peer.link))
        role = "is up" if peer.in_tree else "stands by"
        self._effects.append(Log("info", f"the link to {peer.name} {role}"))

    def lose(self, peer: Peer, reason: str, now: float) -> None:
        """The connection ended, or never came about."""
        if peer.channel:
            self._effects.append(Log("warning", f"the link to {peer.name} is down: {reason}"))
        elif reason != peer.last_error:
            self._effects.append(Log("info", f"no link to {peer.name} yet: {reason}"))
        if link := peer.link:
            peer.events_sent += link.events_sent
            peer.events_spared += link.events_spared
            self._propagation.submit(self._propagation.expel(link))
        # A link that drops as soon as it is made keeps backing off.
        if now - peer.connected_at > _LONGEST_REDIAL_SECONDS:
            peer.redial_seconds = _FIRST_REDIAL_SECONDS
        peer.channel, peer.link, peer.connected_at = None, None, math.inf
        peer.last_error = reason
        if peer.we_dial:
            peer.dial_at = now + peer.redial_seconds
            peer.redial_seconds = min(2 * peer.redial_seconds, _LONGEST_REDIAL_SECONDS)
            self.deadline = min(self.deadline, peer.dial_at)
