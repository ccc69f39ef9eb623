"""A network that is ready to simulate, and the trees that an overlay can form on it.

A prepared graph is simple, undirected and connected. Its nodes are strings, with `x` and `y` where
known. Each edge has `delay_ms`, and may have `bandwidth_mbps`. Nodes and edges come in the order of
their names, so nothing depends on how the graph was built.
"""

from __future__ import annotations

import logging
import math
import random
import re
import statistics
from collections import Counter
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any, TypeAlias

import networkx

from contrada.errors import InputError
from contrada.files.spelling import suggest
from contrada.topology import measures
from contrada.topology.model import Link
from contrada.topology.tree import spanning_tree

if TYPE_CHECKING:
    Graph: TypeAlias = networkx.Graph[str]
else:
    Graph = networkx.Graph

MAX_BROKERS = 100_000
MAX_LINKS = 500_000
TREES = ("minimum-latency", "shortest-path", "random")

_DEFAULT_DELAY_MS = 1.0
_EXACT_CENTRE_BROKERS = 1000
_CENTRE_SAMPLE = 100
_DIGITS = re.compile(r"\d+")

log_warning: Callable[[str], None] = logging.getLogger("contrada.topology").warning


def prepare(graph: networkx.Graph[Any], notify: Callable[[str], None] = log_warning) -> Graph:
    """A prepared copy of any networkx graph, or of its largest component, which `notify` hears."""
    if not isinstance(graph, networkx.Graph):
        raise InputError(f"expected a networkx graph, not a {type(graph).__name__}")
    if not graph:
        raise InputError("the graph has no nodes")
    # Of nodes that print alike, such as 1 and "1", a string keeps its name.
    nodes = sorted(graph, key=lambda node: (not isinstance(node, str), type(node).__name__))
    names = dict(zip(nodes, distinct_names(map(_name, nodes)), strict=True))
    positions = {names[node]: measures.position(data) for node, data in graph.nodes(data=True)}

    whole = Graph()
    for name in sorted(positions, key=_natural_order):
        place = positions[name]
        whole.add_node(name, **({"x": place.x, "y": place.y} if place else {}))
    for source, target, data in graph.edges(data=True):
        first, second = names[source], names[target]
        if first != second:
            edge = _measure(first, second, data, positions)
            rival = whole.get_edge_data(first, second)
            if rival is None or _slowness(edge) < _slowness(rival):
                whole.add_edge(first, second)
                whole[first][second].clear()
                whole[first][second].update(edge)

    kept = _largest_component(whole, notify)
    prepared = _part(whole, kept, (edge for edge in whole.edges if edge[0] in kept))
    edges = [data for _, _, data in prepared.edges(data=True)]
    known = [data["delay_ms"] for data in edges if "delay_ms" in data]
    usual_ms = statistics.median(known) if known else _DEFAULT_DELAY_MS
    for data in edges:
        data.setdefault("delay_ms", usual_ms)
    return prepared


def distinct_names(labels: Iterable[str]) -> list[str]:
    """The labels, with `#2`, `#3` and so on after those that repeat."""
    labels = list(labels)
    taken = set(labels)
    counts: Counter[str] = Counter()
    names = []
    for label in labels:
        counts[label] += 1
        name = label
        if counts[label] > 1:
            while (name := f"{label}#{counts[label]}") in taken:
                counts[label] += 1
            taken.add(name)
        names.append(name)
    return names


def overlay_tree(graph: Graph, kind: str, rng: random.Random) -> Graph:
    """A spanning tree of a prepared graph, itself prepared. `kind` is one of TREES."""
    if kind not in TREES:
        raise InputError(f"tree {str(kind)[:60]!r} is unknown: {suggest(str(kind), TREES)}")
    if graph.number_of_edges() < len(graph):
        return _part(graph, graph, graph.edges)
    if kind == "shortest-path":
        root = _graph_centre(graph)
        parents, _ = networkx.dijkstra_predecessor_and_distance(graph, root, weight="delay_ms")
        return _part(graph, graph, ((name, parents[name][0]) for name in graph if name != root))
    links = spanning_tree(
        Link(first, second, rng.random() if kind == "random" else data["delay_ms"])
        for first, second, data in graph.edges(data=True)
    )
    return _part(graph, graph, ((link.dialler, link.listener) for link in links))


def centre(tree: Graph) -> str:
    """The node of a tree with the least total delay to all the others. Ties break by name."""
    # A step lowers the total exactly when most nodes lie that way, whatever the delays are.
    sizes = dict.fromkeys(tree, 1)
    largest_branch = dict.fromkeys(tree, 0)
    for parent, child in reversed(list(networkx.bfs_edges(tree, next(iter(tree))))):
        sizes[parent] += sizes[child]
        largest_branch[parent] = max(largest_branch[parent], sizes[child])
    count = len(tree)
    return min(name for name in tree if 2 * max(largest_branch[name], count - sizes[name]) <= count)


def _graph_centre(graph: Graph) -> str:
    """Like `centre`, but cycles make it quadratic, so a large graph is judged from a sample."""
    names = list(graph)
    step = 1 if len(names) <= _EXACT_CENTRE_BROKERS else len(names) // _CENTRE_SAMPLE
    totals = dict.fromkeys(names, 0.0)
    for source in names[::step]:
        delays = networkx.single_source_dijkstra_path_length(graph, source, weight="delay_ms")
        for name, delay_ms in delays.items():
            totals[name] += delay_ms
    least = min(totals.values())
    return min(name for name in names if math.isclose(totals[name], least))


def _name(node: object) -> str:
    """Like `str`, but free of hash order and memory addresses."""
    if isinstance(node, frozenset):
        return "{" + ", ".join(sorted(map(_name, node))) + "}"
    if isinstance(node, tuple):
        return "(" + ", ".join(map(_name, node)) + ")"
    text = str(node)
    if text == object.__repr__(node):
        return type(node).__name__
    return text.encode(errors="replace").decode() or "unnamed"


def _natural_order(name: str) -> tuple[str, str]:
    """Puts b2 before b10."""
    return _DIGITS.sub(lambda digits: digits[0].zfill(12), name), name


def _measure(
    first: str, second: str, data: dict[str, Any], positions: dict[str, measures.Position | None]
) -> dict[str, float]:
    try:
        found = measures.given(data)
    except InputError as error:
        raise InputError(f"between {first} and {second}, {error}") from None
    delay_ms = measures.great_circle_delay_ms(positions[first], positions[second])
    return found if delay_ms is None else {"delay_ms": delay_ms} | found


def _slowness(edge: dict[str, float]) -> tuple[float, float]:
    return edge.get("delay_ms", math.inf), -edge.get("bandwidth_mbps", 0)


def _largest_component(graph: Graph, notify: Callable[[str], None]) -> set[str]:
    components = list(networkx.connected_components(graph))
    largest = max(components, key=len)
    if len(components) > 1:
        notify(
            f"the graph is disconnected: using the largest of its {len(components):,} components, "
            f"with {len(largest):,} of its {len(graph):,} nodes"
        )
    return largest


def _part(graph: Graph, nodes: Iterable[str], edges: Iterable[tuple[str, str]]) -> Graph:
    """A copy of these nodes and edges, in the graph's order. A subgraph view has a set's order."""
    ranks = {name: rank for rank, name in enumerate(graph)}
    part = Graph()
    part.add_nodes_from((name, graph.nodes[name]) for name in sorted(nodes, key=ranks.__getitem__))
    for first, second in sorted(edges, key=lambda ends: sorted(ranks[end] for end in ends)):
        part.add_edge(first, second, **graph[first][second])
    return part
