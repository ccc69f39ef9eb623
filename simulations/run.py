"""One run of the simulator."""

import contextlib
import gc
import random
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import networkx

from contrada.files.bounds import check_number
from contrada.protocol.limits import DISK_RETENTION
from contrada.simulations.faults import Crash, Destroy, Fault, check_fault
from contrada.simulations.measure import measure
from contrada.simulations.mirrors import choose_mirrors
from contrada.simulations.network import Network
from contrada.simulations.player import Player
from contrada.simulations.results import Run
from contrada.simulations.script import Workload, check_script, totals_of
from contrada.topology.graph import centre, overlay_tree, prepare
from contrada.topology.measures import LEAST_BANDWIDTH_MBPS
from contrada.topology.model import Broker, Cluster, Link
from contrada.topology.strategy import Strategy, parse_strategy

_STANDBY_COST = 1e6


def simulate(
    graph: "networkx.Graph[Any]",
    workload: Workload,
    strategy: str | Strategy,
    *,
    seed: int = 1,
    tree: str = "minimum-latency",
    bandwidth_mbps: float | None = None,
    faults: Sequence[Fault] = (),
    mirrors: int | Mapping[str, Any] = 0,
) -> Run:
    """Run a broker at each node of `graph`, play the workload, and check every delivery.

    The seed alone picks the tree and the workload, so all strategies meet the same ones.
    `bandwidth_mbps` is for the links that do not state their own. `mirrors` maps brokers to their
    mirrors as a cluster file does, or is how many of its nearest neighbours each broker gets.
    """
    if isinstance(strategy, str):
        strategy = parse_strategy(strategy)
    if bandwidth_mbps is not None:
        check_number("bandwidth_mbps", bandwidth_mbps, LEAST_BANDWIDTH_MBPS)
    physical = prepare(graph)
    for fault in faults:
        check_fault(fault, physical)
    mirrored = choose_mirrors(mirrors, physical)
    overlay = overlay_tree(physical, tree, random.Random(f"tree {seed}"))
    script = workload.script(physical, random.Random(f"workload {seed}"))
    check_script(script, physical)
    root = centre(overlay)
    members = {name: Broker(name) for name in overlay}
    for name, theirs in mirrored.items():
        members[name] = Broker(name, retention=DISK_RETENTION, mirrors=theirs)
    # The other links stand by, at a cost that keeps them out of the tree until they are needed.
    wired = physical if faults or mirrored else overlay
    links = tuple(
        Link(first, second, delay + _STANDBY_COST * (not overlay.has_edge(first, second)))
        for first, second, delay in wired.edges(data="delay_ms", default=1.0)
    )
    cluster = Cluster("simulation", members, links, strategy, root)
    from_root = networkx.single_source_shortest_path(overlay, root)

    def paths_from(home: str) -> Sequence[Sequence[str]]:
        """The path to each broker that may serve a client. With one name, it crosses no link."""
        if strategy.centralized:
            return [from_root[home][::-1]]
        return [[name] for name in [home, *sorted(physical[home])[:2]]]

    def play() -> Run:
        disks = {fault.broker for fault in faults if isinstance(fault, Crash) and fault.disk}
        disks |= {fault.broker for fault in faults if isinstance(fault, Destroy)}
        disks |= {*mirrored, *(each.broker for theirs in mirrored.values() for each in theirs)}
        records_logs = bool(faults) or any(totals_of(each.filter) for each in script.subscribers)
        network = Network(cluster, wired, bandwidth_mbps, disks, records_logs=records_logs)
        player = Player(network, script, faults, paths_from)
        player.play()
        return measure(strategy.name, seed, overlay, script, network, player)

    # The network is garbage by the first collection, which therefore frees it for the next run.
    with no_collections():
        return play()


@contextlib.contextmanager
def no_collections() -> Iterator[None]:
    """Tables grow throughout a run and hold little garbage, yet each collection would walk them."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()
