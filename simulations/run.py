"""One run of the simulator."""

import contextlib
import gc
import random
from collections.abc import Iterator, Sequence
from typing import Any

import networkx

from contrada.errors import InputError
from contrada.simulations.measure import measure
from contrada.simulations.network import Network
from contrada.simulations.player import Player
from contrada.simulations.results import Run
from contrada.simulations.script import Workload
from contrada.topology.graph import centre, overlay_tree, prepare
from contrada.topology.model import Broker, Cluster, Link
from contrada.topology.strategy import Strategy, parse_strategy


def simulate(
    graph: "networkx.Graph[Any]",
    workload: Workload,
    strategy: str | Strategy,
    *,
    seed: int = 1,
    tree: str = "minimum-latency",
    bandwidth_mbps: float | None = None,
) -> Run:
    """Run a broker at each node of `graph`, play the workload, and check every delivery.

    The seed alone picks the tree and the workload, so all strategies meet the same ones.
    `bandwidth_mbps` is for the links that do not state their own.
    """
    if isinstance(strategy, str):
        strategy = parse_strategy(strategy)
    if bandwidth_mbps is not None and not bandwidth_mbps > 0:
        raise InputError(f"bandwidth_mbps must be above 0, not {bandwidth_mbps}")
    physical = prepare(graph)
    overlay = overlay_tree(physical, tree, random.Random(f"tree {seed}"))
    script = workload.script(physical, random.Random(f"workload {seed}"))
    root = centre(overlay)
    members = {name: Broker(name) for name in overlay}
    links = tuple(Link(first, second) for first, second in overlay.edges)
    cluster = Cluster("simulation", members, links, strategy, root)
    from_root = networkx.single_source_shortest_path(overlay, root)

    def path_from(place: str) -> Sequence[str]:
        return from_root[place][::-1] if strategy.centralized else [place]

    with _rare_collections():
        network = Network(cluster, overlay, bandwidth_mbps)
        player = Player(network, script, path_from)
        player.play()
        return measure(strategy.name, seed, overlay, script, network, player)


@contextlib.contextmanager
def _rare_collections() -> Iterator[None]:
    """Tables grow throughout a run and hold no garbage, yet each collection would walk them all."""
    thresholds = gc.get_threshold()
    gc.set_threshold(200_000, 50, 100)
    try:
        yield
    finally:
        gc.set_threshold(*thresholds)
