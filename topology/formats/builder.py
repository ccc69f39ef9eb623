"""Collects the nodes and edges of a graph file, each with its line for any error about it."""

from __future__ import annotations

import io
import re
import unicodedata
from collections.abc import Callable, Iterator, Mapping
from typing import Any, TypeAlias

import networkx

from contrada.errors import InputError
from contrada.files.text import Source
from contrada.topology import measures
from contrada.topology.graph import MAX_BROKERS, MAX_LINKS, distinct_names

Attributes: TypeAlias = Mapping[str, Any]
Line: TypeAlias = int | str

MAX_DEPTH = 100
MAX_LINE_LENGTH = 100_000
MAX_NAME_LENGTH = 200

_INVISIBLE = re.compile("[\xad\u200b\u200e\u200f\u2060\ufeff]")
_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f\ud800-\udfff]")
_NOT_A_MEASURE = re.compile(r"id|key|source|target|nr|no|")


class GraphBuilder(Source):
    """Where a method takes a `line`, a format that has none may pass a place, such as links[3]."""

    def __init__(self, name: str, notify: Callable[[str], None]) -> None:
        super().__init__(name, notify)
        self._nodes: dict[str, tuple[Line, str, measures.Position | None]] = {}
        self._edges: list[tuple[Line, str, str, dict[str, float]]] = []
        self._unread_number: tuple[Line, str] | None = None

    def check_depth(self, line: Line, depth: int) -> None:
        if depth > MAX_DEPTH:
            raise self.error(line, f"nested more than {MAX_DEPTH} deep: is something never closed?")

    def check_link_count(self, line: Line, count: int) -> None:
        if count > MAX_LINKS:
            raise self.error(line, f"more than {MAX_LINKS:,} edges, which is the most: use a part")

    def add_node(self, line: Line, identifier: object, attributes: Attributes) -> None:
        key = self._key(line, identifier, "this node has no id")
        if key in self._nodes:
            first = self._nodes[key][0]
            where = f"on line {first}" if isinstance(first, int) else f"in {first}"
            raise self.error(line, f"the id {key!r} is also {where}: give each its own")
        if len(self._nodes) == MAX_BROKERS:
            raise self.error(
                line, f"more than {MAX_BROKERS:,} nodes, which is the most: use a part"
            )
        try:
            position = measures.position(attributes)
        except InputError as error:
            raise self.error(line, str(error)) from None
        self._nodes[key] = line, self._label(line, attributes) or key, position

    def imply_node(self, line: Line, identifier: str) -> None:
        """Add a node unless it exists, for formats in which mentioning one creates it."""
        if self._name(line, identifier) not in self._nodes:
            self.add_node(line, identifier, {})

    def add_link_and_ends(
        self, line: Line, source: str, target: str, attributes: Attributes
    ) -> None:
        self.imply_node(line, source)
        self.imply_node(line, target)
        self.add_edge(line, source, target, attributes)

    def add_edge(self, line: Line, source: object, target: object, attributes: Attributes) -> None:
        self.check_link_count(line, len(self._edges) + 1)
        try:
            given = measures.given(attributes)
        except InputError as error:
            raise self.error(line, str(error)) from None
        if not self._edges:
            self._unread_number = next(((line, key) for key in _numeric_keys(attributes)), None)
        first = self._key(line, source, "this edge has no source")
        second = self._key(line, target, "this edge has no target")
        self._edges.append((line, first, second, given))

    def finish(self) -> networkx.MultiGraph[str]:
        """Nodes are named by their labels, where they have them."""
        if not self._nodes:
            raise self.error(1, "there are no nodes in this file")
        labels = distinct_names(label for _, label, _ in self._nodes.values())
        names = dict(zip(self._nodes, labels, strict=True))
        graph: networkx.MultiGraph[str] = networkx.MultiGraph()
        for key, (_, _, position) in self._nodes.items():
            graph.add_node(names[key], **(position.as_attributes() if position else {}))
        for line, first, second, given in self._edges:
            for end in (first, second):
                if end not in names:
                    raise self.error(line, f"this edge ends at {end!r}, which is no node's id")
            graph.add_edge(names[first], names[second], **given)
        self._warn_of_unread_number()
        return graph

    def _warn_of_unread_number(self) -> None:
        """A `weight` may have been meant as a delay, and nothing else would show that it is not."""
        positions = (position for _, _, position in self._nodes.values() if position)
        has_delays = any("delay_ms" in given for *_, given in self._edges)
        if self._unread_number and not (has_delays or any(p.is_geographic for p in positions)):
            line, key = self._unread_number
            self.warn(line, f"all links take 1 ms: if {key[:40]!r} is a delay, name it delay_ms")

    def _key(self, line: Line, identifier: object, complaint: str) -> str:
        if identifier is None or isinstance(identifier, dict):
            raise self.error(line, complaint)
        if not (key := self._name(line, identifier)):
            raise self.error(line, complaint)
        return key

    def _label(self, line: Line, attributes: Attributes) -> str:
        values = (attributes.get(key) for key in ("label", "name"))
        labels = (self._name(line, value) for value in values if isinstance(value, str | int))
        return next(filter(None, labels), "")

    def _name(self, line: Line, value: object) -> str:
        """Names that look alike are alike."""
        name = str(value)
        if not name.isascii():
            name = unicodedata.normalize("NFC", _INVISIBLE.sub("", name))
        if len(name) > MAX_NAME_LENGTH:
            message = f"{name[:40]!r}... is longer than {MAX_NAME_LENGTH} characters: shorten it"
            raise self.error(line, message)
        name = " ".join(name.split())
        if _CONTROL.search(name):
            raise self.error(line, f"{name[:40]!r} holds a control character: remove it")
        return name


def numbered_lines(text: str, builder: GraphBuilder) -> Iterator[tuple[int, str]]:
    """Yield the lines that are not blank."""
    for number, line in enumerate(builder.lines(io.StringIO(text), MAX_LINE_LENGTH), 1):
        if not line.isspace():
            yield number, line


def _numeric_keys(attributes: Attributes) -> Iterator[str]:
    for key, value in attributes.items():
        is_known = measures.is_measure_key(key) or _NOT_A_MEASURE.fullmatch(key.lower())
        if not is_known and measures.as_written_number(value) is not None:
            yield key
