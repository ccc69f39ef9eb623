"""A graph as a file states it, with the line of each part, so that a mistake can be placed."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, TypeAlias

import networkx

from contrada.errors import FileError, InputError
from contrada.topology.graph import distinct_names
from contrada.topology.measures import given_bandwidth_mbps, given_delay_ms

Attributes: TypeAlias = Mapping[str, Any]


class Draft:
    def __init__(self, file_name: str) -> None:
        self._file_name = file_name
        self._nodes: dict[str, tuple[int, Attributes]] = {}
        self._edges: list[tuple[int, str, str, Attributes]] = []

    def error(self, line: int, message: str) -> FileError:
        return FileError(f"{self._file_name}:{line}: {message}")

    def add_node(self, line: int, identifier: object, attributes: Attributes) -> None:
        key = self._key(line, identifier, "this node has no id")
        if key in self._nodes:
            raise self.error(
                line,
                f"the id {key[:60]!r} is also on line {self._nodes[key][0]}: give each its own",
            )
        self._nodes[key] = line, attributes

    def imply_nodes(self, line: int, *identifiers: str) -> None:
        """For formats in which a node exists by being linked."""
        for identifier in identifiers:
            self._nodes.setdefault(identifier, (line, {}))

    def add_edge(self, line: int, source: object, target: object, attributes: Attributes) -> None:
        try:
            given_delay_ms(attributes)
            given_bandwidth_mbps(attributes)
        except InputError as error:
            raise self.error(line, str(error)) from None
        first = self._key(line, source, "this edge has no source")
        second = self._key(line, target, "this edge has no target")
        self._edges.append((line, first, second, attributes))

    def finish(self) -> networkx.MultiGraph[str]:
        """Nodes are named by their labels, where they have them."""
        if not self._nodes:
            raise self.error(1, "there are no nodes in this file")
        labels = (_label(attributes) or key for key, (_, attributes) in self._nodes.items())
        names = dict(zip(self._nodes, distinct_names(labels), strict=True))
        graph: networkx.MultiGraph[str] = networkx.MultiGraph()
        for key, (_, attributes) in self._nodes.items():
            graph.add_node(names[key])
            graph.nodes[names[key]].update(attributes)
        for line, first, second, attributes in self._edges:
            for end in (first, second):
                if end not in names:
                    raise self.error(line, f"this edge ends at {end[:60]!r}, which is no node's id")
            ends = names[first], names[second]
            graph.edges[*ends, graph.add_edge(*ends)].update(attributes)
        return graph

    def _key(self, line: int, identifier: object, complaint: str) -> str:
        if identifier is None or isinstance(identifier, dict):
            raise self.error(line, complaint)
        return str(identifier)


def _label(attributes: Attributes) -> str:
    for key in ("label", "name"):
        value = attributes.get(key)
        if isinstance(value, str | int) and (label := " ".join(str(value).split())):
            return label
    return ""
