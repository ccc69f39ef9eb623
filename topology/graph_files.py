"""From a graph file of any known format to a prepared graph."""

import os
import re
from collections.abc import Callable

from contrada.errors import FileError, InputError
from contrada.files.text import read_text
from contrada.protocol.limits import MIB
from contrada.topology.cluster_file import load_outline
from contrada.topology.formats.brite import read_brite
from contrada.topology.formats.builder import GraphBuilder
from contrada.topology.formats.edge_list import read_edge_list
from contrada.topology.formats.gml import read_gml
from contrada.topology.formats.graphml import read_graphml
from contrada.topology.formats.node_link import read_node_link
from contrada.topology.formats.rocketfuel import ROUTER, read_router_map
from contrada.topology.graph import Graph, log_warning, prepare

MAX_LENGTH = 64 * MIB

_READERS = {
    "gml": read_gml,
    "graphml": read_graphml,
    "node-link": read_node_link,
    "brite": read_brite,
    "edges": read_edge_list,
    "routers": read_router_map,
}
_EXTENSIONS = {
    ".gml": "gml",
    ".graphml": "graphml",
    ".xml": "graphml",
    ".brite": "brite",
    ".yaml": "cluster",
    ".yml": "cluster",
    **dict.fromkeys((".edges", ".edgelist", ".csv", ".tsv", ".intra"), "edges"),
    ".cch": "routers",
}
_SIGNATURES = {
    "graphml": r"\A\s*<",
    "node-link": r"\A\s*[{\[]",
    "brite": r"\A\s*Topology:[ \t]*\(",
    "gml": r"^[ \t]*graph\s*\[",
    "cluster": r"^(brokers|cluster|links):",
    "routers": ROUTER.pattern,
}
# JSON is also YAML, so a cluster file may be written in it.
_JSON_CLUSTER = re.compile(r'"brokers"\s*:\s*\{')


def read_graph(
    path: str | os.PathLike[str], *, notify: Callable[[str], None] = log_warning
) -> Graph:
    """Read GML, GraphML, node-link JSON, an edge list, BRITE or a cluster file.

    The format comes from the extension, else from the content. `notify` hears if part of the file
    is left out. Raises FileError.
    """
    name = os.fspath(path)
    text = read_text(path, MAX_LENGTH)
    kind = _format(os.path.splitext(name)[1].lower(), text)
    if kind == "cluster":
        return _read_cluster(name, text)
    builder = GraphBuilder(name, notify)
    _READERS[kind](text, builder)
    return prepare(builder.finish(), lambda note: notify(f"{name}: {note}"))


def _format(extension: str, text: str) -> str:
    if extension in _EXTENSIONS:
        return _EXTENSIONS[extension]
    fitting = (kind for kind, pattern in _SIGNATURES.items() if re.search(pattern, text, re.M))
    kind = "node-link" if extension == ".json" else next(fitting, "edges")
    if kind == "node-link" and '"nodes"' not in text and _JSON_CLUSTER.search(text):
        return "cluster"
    return kind


def _read_cluster(name: str, text: str) -> Graph:
    """Each link's cost is its delay, so the minimum-latency tree is the real cluster's."""
    cluster = load_outline(name, text=text)
    graph = Graph()
    graph.add_nodes_from(cluster.brokers)
    for link in cluster.links:
        graph.add_edge(link.dialler, link.listener, delay_ms=link.cost)
    try:
        return prepare(graph)
    except InputError as error:
        raise FileError(f"{name}: a link's cost is read as its delay, and {error}") from None
