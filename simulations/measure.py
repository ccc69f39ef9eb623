"""From what the network and the clients noted, to the figures of a run."""

import dataclasses
import math
from collections import Counter, defaultdict
from collections.abc import Sequence

import networkx

from contrada.simulations.broker_node import BrokerNode
from contrada.simulations.network import Network
from contrada.simulations.oracle import Oracle
from contrada.simulations.player import Player
from contrada.simulations.results import BrokerLoad, LinkLoad, Run
from contrada.simulations.script import Script
from contrada.topology.graph import Graph


def measure(
    strategy: str, seed: int, tree: Graph, script: Script, network: Network, player: Player
) -> Run:
    """Judge the deliveries of a run that has ended, and total its traffic."""
    latencies = sorted(player.latencies)
    waits = sorted(
        s.in_force_at - s.called_at for s in player.subscribed if s.owed_from is not None
    )
    hops = list(network.hops.values())
    slowest = max([*latencies[-1:], _longest_path_seconds(tree)])
    healing = player.healing_seconds
    # After a fault, there is no telling how long an event may be on its way.
    verdict = Oracle(player.published).judge(player.subscribed, math.inf if healing else slowest)
    links = tuple(
        LinkLoad(
            source=source,
            target=target,
            events=hop.events,
            filters=hop.filters,
            frames=hop.frames,
            bytes=hop.bytes,
        )
        for (source, target), hop in sorted(network.hops.items())
        if tree.has_edge(source, target) or hop.events or hop.mirror_bytes
    )
    brokers = tuple(_broker_load(node) for _, node in sorted(network.brokers.items()))
    event_hops = sum(hop.events for hop in hops)
    return Run(
        strategy=strategy,
        seed=seed,
        published=len(player.published),
        **dataclasses.asdict(verdict),
        event_hops=event_hops,
        false_positives=max(0, event_hops - _fewest_hops(tree, script, player)),
        filters_sent=sum(hop.filters for hop in hops),
        advertisements_sent=sum(hop.advertisements for hop in hops),
        frames_sent=sum(hop.frames for hop in hops),
        bytes_sent=sum(hop.bytes for hop in hops),
        table_entries=sum(broker.table_entries for broker in brokers),
        largest_table=max(broker.table_entries for broker in brokers),
        busiest_link_events=max((link.events for link in links), default=0),
        busiest_broker_events=max(broker.events for broker in brokers),
        latency_p50_ms=_percentile_ms(latencies, 50),
        latency_p90_ms=_percentile_ms(latencies, 90),
        latency_p99_ms=_percentile_ms(latencies, 99),
        latency_max_ms=_percentile_ms(latencies, 100),
        subscribe_p50_ms=_percentile_ms(waits, 50),
        subscribe_p99_ms=_percentile_ms(waits, 99),
        replayed_hops=sum(hop.replayed_events for hop in hops),
        recovery_bytes=sum(hop.recovery_bytes for hop in hops),
        heal_ms=_percentile_ms(sorted(healing), 100),
        mirror_bytes=sum(hop.mirror_bytes for hop in hops),
        links=links,
        brokers=brokers,
    )


def _broker_load(node: BrokerNode) -> BrokerLoad:
    if node.router is None:
        return BrokerLoad(name=node.name, events=0, table_entries=0)
    status = node.router.status()
    from_links = sum(link["filters_received"] for link in status["links"].values())
    return BrokerLoad(
        name=node.name,
        events=status["events_routed"],
        table_entries=status["subscriptions"] + from_links,
    )


def _fewest_hops(tree: Graph, script: Script, player: Player) -> int:
    """For each event, the links on the tree's paths from its publisher to where it was received."""
    destinations: dict[int, set[str]] = defaultdict(set)
    for subscription in player.subscribed:
        for number in subscription.received:
            destinations[number].add(subscription.broker)
    by_origin: dict[str, Counter[frozenset[str]]] = defaultdict(Counter)
    for number, brokers in destinations.items():
        origin = script.publishers[player.published[number].publisher].broker
        by_origin[origin][frozenset(brokers)] += 1
    total = 0
    for origin, groups in by_origin.items():
        parents = {child: parent for parent, child in networkx.bfs_edges(tree, origin)}
        for group, times in groups.items():
            reached = {origin}
            for broker in group:
                while broker not in reached:
                    reached.add(broker)
                    broker = parents[broker]
            total += (len(reached) - 1) * times
    return total


def _longest_path_seconds(tree: Graph) -> float:
    """No path is longer than twice the longest from any one broker."""
    start = next(iter(tree))
    lengths = networkx.single_source_dijkstra_path_length(tree, start, weight="delay_ms")
    return 2 * float(max(lengths.values())) / 1000


def _percentile_ms(ordered: Sequence[float], percent: int) -> float | None:
    """By nearest rank."""
    if not ordered:
        return None
    return round(ordered[math.ceil(len(ordered) * percent / 100) - 1] * 1000, 3)
