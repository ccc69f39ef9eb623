"""The simulator's drivers: the real router and the real session, on wires in virtual time."""

import math
from collections.abc import Callable, Sequence
from itertools import count, pairwise

from contrada.client.session import Session
from contrada.protocol.frames import Frame
from contrada.router.core.effects import Close, Dial, Effect, Instant, Send
from contrada.router.core.router import Router
from contrada.simulations.clock import Clock
from contrada.simulations.wires import Hop, Receiver, Traffic, Wire
from contrada.topology.graph import Graph
from contrada.topology.model import Cluster


class Network:
    def __init__(self, cluster: Cluster, graph: Graph, bandwidth_mbps: float | None) -> None:
        self.clock = Clock()
        self.traffic = Traffic(self.clock)
        self.hops: dict[tuple[str, str], Hop] = {}
        for first, second, link in graph.edges(data=True):
            mbps = link.get("bandwidth_mbps", bandwidth_mbps)
            for ends in ((first, second), (second, first)):
                self.hops[ends] = Hop(link["delay_ms"] / 1000, mbps and mbps * 1e6 / 8)
        self._connections = count()
        self.brokers = {name: BrokerNode(self, cluster, name) for name in cluster.brokers}

    def connect(self, dialler: Receiver, path: Sequence[str]) -> Wire:
        """Connect along `path` to the broker at its end, and return the wire toward it."""
        connection, listener = next(self._connections), self.brokers[path[-1]]
        outward = [self.hops[ends] for ends in pairwise(path)]
        back = [self.hops[ends] for ends in pairwise(path[::-1])]
        listener.accept(Wire(self.traffic, connection, back, dialler))
        return Wire(self.traffic, connection, outward, listener)

    def settle(self, limit_seconds: float) -> bool:
        """Run until nothing but heartbeats is on its way."""
        return self.clock.run_until(lambda: not self.traffic.in_flight, limit_seconds)


class BrokerNode:
    def __init__(self, network: Network, cluster: Cluster, name: str) -> None:
        self.name = name
        self._network = network
        self._clock = network.clock
        self.router = Router(cluster, name, 1, self._now())
        self._wires: dict[int, Wire] = {}
        self._alarm = math.inf
        self._carry_out([])

    def accept(self, wire: Wire, dialled: str | None = None) -> None:
        self._wires[wire.connection] = wire
        self._carry_out(self.router.connected(wire.connection, "a wire", self._now(), dialled))

    def on_frames(self, wire: Wire, arrived: list[Frame]) -> None:
        self._carry_out(self.router.received(wire.connection, arrived, self._now()))

    def on_closed(self, wire: Wire) -> None:
        self._carry_out(self.router.disconnected(wire.connection, "it was reset", self._now()))

    def _now(self) -> Instant:
        return Instant(self._clock.now, self._clock.now)

    def _ring(self, alarm: float) -> None:
        if alarm == self._alarm:
            self._alarm = math.inf
            self._carry_out(self.router.tick(self._now()))

    def _dial(self, peer: str) -> None:
        self.accept(self._network.connect(self, (self.name, peer)), peer)

    def _carry_out(self, effects: list[Effect]) -> None:
        for effect in effects:
            if type(effect) is Send:
                self._wires[effect.connection].send(effect.frame)
            elif type(effect) is Close:
                self._wires.pop(effect.connection).close()
            elif type(effect) is Dial:
                self._clock.at(self._clock.now, self._dial, effect.peer)
        if (deadline := self.router.deadline) < self._alarm:
            self._alarm = deadline
            self._clock.at(deadline, self._ring, deadline)


class ClientNode:
    """`on_change` is told of each request, inbox or outbox whose state the session changes."""

    def __init__(
        self, network: Network, name: str, path: Sequence[str], on_change: Callable[[object], None]
    ) -> None:
        self.session = Session(name, publisher=name)
        self._clock = network.clock
        self._on_change = on_change
        self._wire = network.connect(self, path)
        self._beating = False
        self._writer_awake = False
        self.wake_writer()

    def wake_writer(self) -> None:
        """Call this after using the session. All that is done at one instant goes out together."""
        if not self._writer_awake:
            self._writer_awake = True
            self._clock.at(self._clock.now, self._write)

    def on_frames(self, wire: Wire, arrived: list[Frame]) -> None:
        for key in self.session.receive(arrived):
            self._on_change(key)
        if self.session.welcome and not self._beating:
            self._beating = True
            self._beat()
        self.wake_writer()

    def on_closed(self, wire: Wire) -> None:
        self.session.lose("it was reset")

    def _write(self) -> None:
        self._writer_awake = False
        for frame in self.session.take_frames():
            self._wire.send(frame)

    def _beat(self) -> None:
        if self.session.welcome and not self.session.end:
            self.session.beat()
            self.wake_writer()
            self._clock.at(self._clock.now + self.session.welcome.heartbeat_seconds, self._beat)
