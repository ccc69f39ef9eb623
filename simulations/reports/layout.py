"""Where each broker goes on a map."""

import math
import statistics
from collections.abc import Iterable

import networkx

from contrada.topology.graph import Graph

Point = tuple[float, float]


def place_brokers(graph: Graph, tree_links: Iterable[tuple[str, str]]) -> dict[str, Point]:
    """Place them by their coordinates if most have some, and otherwise in rings."""
    known = {
        name: (float(data["x"]), float(data["y"]))
        for name, data in graph.nodes(data=True)
        if "x" in data and "y" in data
    }
    if len(set(known.values())) > 1 and 2 * len(known) >= len(graph):
        return _fill_in(graph, known)
    tree = Graph()
    tree.add_nodes_from(graph)
    tree.add_edges_from(tree_links)
    return _rings(tree if networkx.is_connected(tree) else graph)


def _fill_in(graph: Graph, known: dict[str, Point]) -> dict[str, Point]:
    """A broker with no coordinates goes among its neighbours, nudged so that it hides none."""
    points = dict(known)
    nudge = max(max(axis) - min(axis) for axis in zip(*known.values(), strict=True)) / 50
    for layer in networkx.bfs_layers(graph, list(known)):
        for name in layer:
            if name not in points:
                near = [points[other] for other in graph[name] if other in points]
                x, y = map(statistics.fmean, zip(*near, strict=True))
                angle = 2.4 * len(points)
                points[name] = (x + nudge * math.cos(angle), y + nudge * math.sin(angle))
    return points


def _rings(graph: Graph) -> dict[str, Point]:
    """Each subtree gets a wedge as wide as its share of the leaves, so that no links cross."""
    end = list(networkx.bfs_layers(graph, [next(iter(graph))]))[-1][0]
    longest = max(networkx.single_source_shortest_path(graph, end).values(), key=len)
    root = longest[len(longest) // 2]
    edges = list(networkx.bfs_edges(graph, root))
    leaves = dict.fromkeys(graph, 0)
    for parent, child in reversed(edges):
        leaves[child] = leaves[child] or 1
        leaves[parent] += leaves[child]
    points = {root: (0.0, 0.0)}
    depths, next_leaf = {root: 0}, {root: 0}
    for parent, child in edges:
        depth = depths[child] = depths[parent] + 1
        next_leaf[child] = next_leaf[parent]
        next_leaf[parent] += leaves[child]
        angle = math.tau * (next_leaf[child] + leaves[child] / 2) / leaves[root]
        points[child] = (depth * math.sin(angle), depth * math.cos(angle))
    return points
