"""Node-link JSON, as networkx, D3 and TopoHub write it."""

import json
import re
from collections.abc import Iterator
from typing import Any

from contrada.topology.formats.draft import Draft
from contrada.topology.measures import as_number, fibre_delay_ms

_LANDMARK = re.compile(r'"(?:[^"\\]|\\.)*+"?|[{}\n]')
_SHAPE = '{"nodes": [{"id": "a"}, {"id": "b"}], "links": [{"source": "a", "target": "b"}]}'


class _Object(dict[str, Any]):
    line: int


def read_node_link(text: str, draft: Draft) -> None:
    document = _parse(text, draft)
    if not isinstance(document, _Object):
        raise draft.error(1, f"expected an object such as {_SHAPE}")
    nodes = _entries(document, "nodes", draft)
    links = _entries(document, "edges" if "edges" in document else "links", draft)
    identifiers = [node.get("id", node.get("name", index)) for index, node in enumerate(nodes)]
    # Where nodes have no ids, D3's links name them by their place in the list.
    by_place = not any("id" in node for node in nodes) and all(
        isinstance(link.get("source"), int) for link in links
    )
    for index, node in enumerate(nodes):
        draft.add_node(node.line, index if by_place else identifiers[index], node)
    for link in links:
        # `latency` is the last key that a delay is sought under, so a stated one still wins.
        if (kilometres := as_number(link.get("dist"))) is not None:
            link.setdefault("latency", fibre_delay_ms(kilometres))
        draft.add_edge(link.line, link.get("source"), link.get("target"), link)


def _entries(document: _Object, key: str, draft: Draft) -> list[_Object]:
    entries = document.get(key)
    if not (isinstance(entries, list) and all(isinstance(entry, _Object) for entry in entries)):
        raise draft.error(document.line, f'"{key}" must be a list of objects, as in {_SHAPE}')
    return entries


def _parse(text: str, draft: Draft) -> object:
    lines = _opening_lines(text)

    def placed(pairs: list[tuple[str, Any]]) -> _Object:
        found = _Object(pairs)
        found.line = next(lines)
        return found

    try:
        return json.loads(text, object_pairs_hook=placed)
    except json.JSONDecodeError as error:
        cause = f"{error.msg.removesuffix(' at').lower()} at column {error.colno}"
        raise draft.error(error.lineno, f"not valid JSON: {cause}") from None
    except RecursionError:
        raise draft.error(next(lines, 1), "this JSON is nested too deeply") from None
    except ValueError:
        raise draft.error(next(lines, 1), "a number in this object is too long") from None


def _opening_lines(text: str) -> Iterator[int]:
    """The line on which each object opens, in the order they close, which is the decoder's."""
    line = 1
    opened = []
    for found in _LANDMARK.finditer(text):
        if found[0] == "\n":
            line += 1
        elif found[0] == "{":
            opened.append(line)
        elif found[0] == "}" and opened:
            yield opened.pop()
