"""GML. The reader in networkx refuses repeated labels and parallel edges, which are common."""

import html
import re
from collections.abc import Iterator
from dataclasses import dataclass, field

from contrada.topology.formats.builder import GraphBuilder

_CURLY = "\u2018\u201c\u201d\u201e"
_TOKEN = re.compile(r'\s+|#.*|"[^"]*"?|[\[\]]|[^\s\[\]"]+')
_KEY = re.compile(r"[^\W\d][\w.-]*")
_IDENTITIES = ("id", "source", "target")
_ENTITY = re.compile(r"&#?\w{1,10};")


@dataclass(slots=True)
class _Block:
    key: str
    line: int
    values: dict[str, str] = field(default_factory=dict)


def read_gml(text: str, builder: GraphBuilder) -> None:
    graphs = 0
    for parents, block in _blocks(text, builder):
        values = block.values
        if not parents and block.key == "graph":
            graphs += 1
            if graphs > 1:
                raise builder.error(block.line, "this is a second graph: keep one in each file")
        elif len(parents) == 1 and block.key == "node":
            builder.add_node(block.line, values.get("id"), values)
        elif len(parents) == 1 and block.key == "edge":
            builder.add_edge(block.line, values.get("source"), values.get("target"), values)
        elif block.key in ("node", "edge") and parents and parents[-1].key in ("node", "edge"):
            raise builder.error(block.line, f"this {block.key} is inside another: add a ] above it")
        elif block.key in ("node", "edge") and not parents:
            raise builder.error(
                block.line, f"this {block.key} is outside the graph: remove a ] above"
            )
        elif len(parents) == 2 and block.key == "graphics":
            for axis in ("x", "y"):
                if axis in values:
                    parents[-1].values.setdefault(axis, values[axis])
    if not graphs:
        raise builder.error(1, "there is no graph [ ... ] in this file")


def _blocks(text: str, builder: GraphBuilder) -> Iterator[tuple[list[_Block], _Block]]:
    """Each block as it closes, after those that enclose it."""
    parents: list[_Block] = []
    tokens = _tokens(text, builder)
    for line, key in tokens:
        if key == "]":
            if not parents:
                raise builder.error(line, "this ] closes nothing")
            block = parents.pop()
            yield parents, block
            continue
        if not _KEY.fullmatch(key):
            raise builder.error(line, f"expected a key, but found {key[:40]!r}: check the quotes")
        _, value = next(tokens, (line, "]"))
        if value == "]":
            raise builder.error(line, f"{key[:40]} has no value")
        if value == "[":
            parents.append(_Block(key.lower(), line))
            builder.check_depth(line, len(parents))
        elif parents:
            if key.lower() in _IDENTITIES and key.lower() in parents[-1].values:
                raise builder.error(line, f"{key} is given twice: keep one, or add a missing ]")
            unescaped = _ENTITY.sub(lambda entity: html.unescape(entity[0]), value.strip('"'))
            parents[-1].values[key.lower()] = unescaped
    if parents:
        raise builder.error(parents[-1].line, f"this {parents[-1].key[:40]} [ is never closed")


def _tokens(text: str, builder: GraphBuilder) -> Iterator[tuple[int, str]]:
    line = 1
    for found in _TOKEN.finditer(text):
        token = found[0]
        if token.count('"') == 1 and token[0] == '"':
            raise builder.error(line, "this quote is never closed")
        if token[0] in _CURLY:
            raise builder.error(line, 'replace the curly quotes with straight ones: "text"')
        if not (token.isspace() or token[0] == "#"):
            yield line, token
        line += token.count("\n")
