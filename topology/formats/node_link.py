"""Node-link JSON, as networkx, D3 and TopoHub write it."""

import json
import re
from collections import Counter
from typing import Any

from contrada.errors import FileError
from contrada.files.json_events import describe_bad_json
from contrada.topology.formats.draft import Draft, quote_hint
from contrada.topology.measures import MOST_DELAY_MS, as_number, fibre_delay_ms, is_delay_key

MAX_CONTAINERS = 2_000_000

_LANDMARK = re.compile(r'"(?:[^"\\]|\\.)*+"?|[][{}\n]')
_SHAPE = '{"nodes": [{"id": "a"}, {"id": "b"}], "links": [{"source": "a", "target": "b"}]}'


class _Object(dict[str, Any]):
    __slots__ = ("line",)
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
        draft.add_edge(link.line, link.get("source"), link.get("target"), _with_length(link, draft))


def _with_length(link: _Object, draft: Draft) -> dict[str, Any]:
    """TopoHub gives a link's length in kilometres, which stands in for a delay."""
    if link.get("dist") is None or any(is_delay_key(key) for key in link if link[key] is not None):
        return link
    kilometres = as_number(link["dist"])
    if kilometres is None or kilometres < 0 or fibre_delay_ms(kilometres) > MOST_DELAY_MS:
        raise draft.error(link.line, "dist must be kilometres, from 0 to about 400,000")
    return link | {"delay_ms": fibre_delay_ms(kilometres)}


def _entries(document: _Object, key: str, draft: Draft) -> list[_Object]:
    entries = document.get(key)
    if not (isinstance(entries, list) and all(isinstance(entry, _Object) for entry in entries)):
        raise draft.error(document.line, f'"{key}" must be a list of objects, as in {_SHAPE}')
    return entries


def _parse(text: str, draft: Draft) -> object:
    lines = iter(_opening_lines(text, draft))

    def placed(pairs: list[tuple[str, Any]]) -> _Object:
        found = _Object(pairs)
        found.line = next(lines)
        if len(found) < len(pairs):
            [(key, _)] = Counter(key for key, _ in pairs).most_common(1)
            raise draft.error(found.line, f"this object has {key[:40]!r} twice: keep one")
        return found

    try:
        return json.loads(text.replace("\xa0", " "), object_pairs_hook=placed)
    except json.JSONDecodeError as error:
        cause = f"{describe_bad_json(error)}, in column {error.colno}"
        raise draft.error(error.lineno, cause + quote_hint(text, error.lineno)) from None
    except FileError:
        raise
    except ValueError:
        raise draft.error(next(lines, 1), "a number in this object is too long") from None


def _opening_lines(text: str, draft: Draft) -> list[int]:
    """The line on which each object opens, in the order they close, which is the decoder's."""
    line, containers = 1, 0
    opened: list[int] = []
    closed = []
    for found in _LANDMARK.finditer(text):
        if (mark := found[0]) == "\n":
            line += 1
        elif mark in "{[":
            opened.append(line)
            draft.check_depth(line, len(opened))
            if (containers := containers + 1) > MAX_CONTAINERS:
                message = f"more than {MAX_CONTAINERS:,} objects and lists: use a part"
                raise draft.error(line, message)
        elif mark in "}]" and opened:
            start = opened.pop()
            closed += [start] if mark == "}" else []
    return closed
