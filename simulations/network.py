"""Brokers and the links between them, in virtual time."""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from itertools import count, pairwise

import networkx

from contrada.router.core.tuning import DEFAULT_TUNING, Tuning
from contrada.simulations.broker_node import BrokerNode
from contrada.simulations.clock import Clock
from contrada.simulations.wires import Hop, Receiver, Traffic, Wire
from contrada.topology.graph import Graph
from contrada.topology.model import Cluster

_FORMING_SECONDS = 0.1


class Network:
    def __init__(
        self,
        cluster: Cluster,
        graph: Graph,
        bandwidth_mbps: float | None = None,
        disks: Collection[str] = (),
        skews: Mapping[str, float] | None = None,
        tuning: Tuning = DEFAULT_TUNING,
        records_logs: bool = False,
    ) -> None:
        """The brokers in `disks` keep their logs there. `skews` sets their clocks apart."""
        self.cluster = cluster
        self.tuning = tuning
        self.records_logs = records_logs
        self.clock = Clock()
        self.traffic = Traffic(self.clock)
        self.hops: dict[tuple[str, str], Hop] = {}
        for first, second, link in graph.edges(data=True):
            mbps = link.get("bandwidth_mbps", bandwidth_mbps)
            for ends in ((first, second), (second, first)):
                self.hops[ends] = Hop(link["delay_ms"] / 1000, mbps and mbps * 1e6 / 8)
        self._links = [(link.dialler, link.listener) for link in cluster.links]
        self._numbers = count()
        self._connections: dict[int, tuple[Wire, Wire]] = {}
        self._cuts: Counter[Hop] = Counter()
        self.brokers = {
            name: BrokerNode(self, cluster, name, name in disks, (skews or {}).get(name, 0.0))
            for name in cluster.brokers
        }

    def form(self) -> None:
        """Let the brokers find each other and agree on the tree."""
        self.traffic.warming_up = True
        # With mirrors, what a broker does first depends on the records that it hears.
        if not any(each.mirrors for each in self.cluster.brokers.values()):
            self._connect_without_flooding()
        self.clock.run_to(self.clock.now + _FORMING_SECONDS)
        self.traffic.warming_up = False

    def _connect_without_flooding(self) -> None:
        """Let all shake hands, and then give each the records that the flood would have brought."""
        self.traffic.drops_records = True
        self.clock.run_to(self.clock.now)
        self.traffic.drops_records = False
        routers = {name: node.router for name, node in self.brokers.items() if node.router}
        records = {name: router.parts.membership.own for name, router in routers.items()}
        for router in routers.values():
            router.parts.membership.begin_with(records)

    def connect(self, dialler: Receiver, path: Sequence[str]) -> Wire | None:
        """Connect along `path` to the broker at its end, and return the wire toward it."""
        outward = [self.hops[ends] for ends in pairwise(path)]
        listener = self.brokers[path[-1]]
        if listener.router is None or any(self._cuts[hop] for hop in outward):
            return None
        number, back = next(self._numbers), [self.hops[ends] for ends in pairwise(path[::-1])]
        wires = (
            Wire(self.traffic, number, outward, listener),
            Wire(self.traffic, number, back, dialler),
        )
        self._connections[number] = wires
        listener.accept(wires[1])
        return wires[0]

    def sever(self, connection: int, silently: bool) -> None:
        for wire in self._connections.pop(connection, ()):
            wire.sever(silently)

    def cut(self, first: str, second: str, silently: bool) -> None:
        """End the connections over a link, and let no new one through until `mend`."""
        hops = self.hops[first, second], self.hops[second, first]
        self._cuts.update(hops)
        for number, (outward, _) in list(self._connections.items()):
            if any(hop in outward.hops for hop in hops):
                self.sever(number, silently)

    def mend(self, first: str, second: str) -> None:
        self._cuts.subtract((self.hops[first, second], self.hops[second, first]))

    def is_open(self, path: Sequence[str]) -> bool:
        """Whether no link of it is cut, and the broker at its end runs."""
        is_cut = any(self._cuts[self.hops[ends]] for ends in pairwise(path))
        return self.brokers[path[-1]].is_running and not is_cut

    def reachable_from(self, broker: str) -> set[str]:
        """The brokers that the faults now in force leave on its side."""
        graph: Graph = networkx.empty_graph([broker])
        graph.add_edges_from(
            ends for ends in self._links if self.is_open(ends) and self.is_open(ends[::-1])
        )
        return set(networkx.node_connected_component(graph, broker))

    def settle(self, limit_seconds: float) -> bool:
        """Run until nothing but heartbeats and totals is on its way, or on its way to a disk."""
        traffic = self.traffic
        return self.clock.run_until(
            lambda: not (traffic.in_flight or traffic.disk_jobs), limit_seconds
        )
