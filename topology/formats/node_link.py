"""Node-link JSON, as networkx, D3 and TopoHub write it."""

import json
from typing import Any

from contrada.errors import FileError
from contrada.files.json_events import describe_bad_json, without_repeats
from contrada.topology.formats.builder import GraphBuilder
from contrada.topology.measures import MOST_DELAY_MS, as_number, fibre_delay_ms, is_delay_key

MAX_CONTAINERS = 2_000_000

_SHAPE = '{"nodes": [{"id": "a"}, {"id": "b"}], "links": [{"source": "a", "target": "b"}]}'


def read_node_link(text: str, builder: GraphBuilder) -> None:
    # Empty lists take some twenty times the room of their text.
    if text.count("{") + text.count("[") > MAX_CONTAINERS:
        raise builder.error(1, f"more than {MAX_CONTAINERS:,} objects and lists: use a part")
    try:
        document = json.loads(text.replace("\xa0", " "), object_pairs_hook=without_repeats)
    except json.JSONDecodeError as error:
        message = f"{describe_bad_json(error)}, in column {error.colno}"
        raise builder.error(error.lineno, message) from None
    except (ValueError, RecursionError) as error:
        raise FileError(f"{builder.name}: {describe_bad_json(error)}") from None
    if not isinstance(document, dict):
        raise builder.error(1, f"expected an object such as {_SHAPE}")
    nodes = _entries(document, "nodes", builder)
    links = _entries(document, "edges" if "edges" in document else "links", builder)
    # Where nodes have no ids, D3's links name them by their position in the list.
    by_position = not any("id" in node for node in nodes.values()) and all(
        isinstance(link.get("source"), int) for link in links.values()
    )
    for index, (place, node) in enumerate(nodes.items()):
        identifier = index if by_position else node.get("id", node.get("name", index))
        builder.add_node(place, identifier, node)
    for place, link in links.items():
        # TopoHub gives a link's length in kilometres, which stands in for a delay.
        given = [key for key, value in link.items() if value is not None]
        if "dist" in given and not any(map(is_delay_key, given)):
            kilometres = as_number(link["dist"])
            if kilometres is None or kilometres < 0 or fibre_delay_ms(kilometres) > MOST_DELAY_MS:
                raise builder.error(place, "dist must be kilometres, from 0 to about 400,000")
            link["delay_ms"] = fibre_delay_ms(kilometres)
        builder.add_edge(place, link.get("source"), link.get("target"), link)


def _entries(document: dict[str, Any], key: str, builder: GraphBuilder) -> dict[str, Any]:
    """The objects of a list, each by its place, such as links[3]."""
    entries = document.get(key)
    if not (isinstance(entries, list) and all(isinstance(entry, dict) for entry in entries)):
        raise builder.error(1, f'"{key}" must be a list of objects, as in {_SHAPE}')
    return {f"{key}[{index}]": entry for index, entry in enumerate(entries)}
