import random

import networkx
import pytest

from contrada.errors import InputError
from contrada.topology.generators import GENERATORS
from contrada.topology.graph import TREES, centre, distinct_names, overlay_tree, prepare
from contrada.topology.model import Link
from contrada.topology.tree import spanning_tree


def contents(graph):
    return list(graph.nodes(data=True)), list(graph.edges(data=True))


def total_delays(graph):
    rows = networkx.all_pairs_dijkstra_path_length(graph, weight="delay_ms")
    return {name: sum(delays.values()) for name, delays in rows}


def test_any_graph_becomes_simple_with_distinct_names():
    graph = networkx.MultiDiGraph()
    graph.add_edge(1, "1", delay=9, bandwidth_mbps=5)
    graph.add_edge("1", 1, latency="2ms", bandwidth=100)
    graph.add_edge(1, 1, delay=1)
    graph.add_edge(1, (0, frozenset("ba")), delay_ms=4, bandwidth_mbps=10)
    graph.add_edge("1", object())
    assert dict(prepare(graph).edges) == {
        ("(0, {a, b})", "1#2"): {"delay_ms": 4, "bandwidth_mbps": 10},
        ("1", "1#2"): {"delay_ms": 2},
        ("1", "object"): {"delay_ms": 3},
    }
    assert graph.number_of_edges() == 5


def test_a_numbered_name_avoids_those_taken():
    assert distinct_names(["a", "a", "a#2", "a"]) == ["a", "a#3", "a#2", "a#4"]


def test_delay_comes_from_the_great_circle():
    graph = networkx.Graph([("london", "new york"), ("london", "london too")])
    for name in ("london", "london too"):
        graph.add_node(name, Longitude=-0.13, Latitude=51.51)
    graph.add_node("new york", lon="-74.01", lat="40.71")
    prepared = prepare(graph)
    assert prepared["london"]["new york"]["delay_ms"] == pytest.approx(5570 / 199.86, rel=0.002)
    assert prepared["london"]["london too"]["delay_ms"] == 0.01
    assert prepared.nodes["new york"] == {"x": -74.01, "y": 40.71}


def test_plane_coordinates_are_only_for_drawing():
    graph = networkx.path_graph(2)
    networkx.set_node_attributes(graph, {0: (0, 0), 1: (30, 40)}, "pos")
    assert contents(prepare(graph)) == (
        [("0", {"x": 0, "y": 0}), ("1", {"x": 30, "y": 40})],
        [("0", "1", {"delay_ms": 1})],
    )


def test_the_largest_component_is_kept_and_announced():
    notes = []
    assert list(prepare(networkx.Graph([(1, 2), (3, 4), (4, 10)]), notes.append)) == [
        "3",
        "4",
        "10",
    ]
    assert notes == [
        "the graph is disconnected: using the largest of its 2 components, with 3 of its 5 nodes"
    ]


def test_neither_repetition_nor_input_order_changes_the_result():
    graph = GENERATORS["waxman"](40, random.Random(1))
    shuffled = networkx.Graph()
    shuffled.add_nodes_from(random.Random(2).sample(contents(graph)[0], 40))
    shuffled.add_edges_from(reversed(contents(graph)[1]))
    assert contents(prepare(graph)) == contents(prepare(shuffled)) == contents(graph)


@pytest.mark.parametrize(
    ("graph", "message"),
    [
        (networkx.Graph(), "no nodes"),
        ("Abilene.gml", "not a str"),
        (networkx.Graph([(1, 2, {"delay": -1})]), "between 1 and 2, delay is '-1'"),
        (networkx.Graph([(1, 2, {"bandwidth_mbps": 0})]), "bandwidth_mbps is '0'"),
    ],
)
def test_bad_graphs(graph, message):
    with pytest.raises(InputError, match=message):
        prepare(graph)


@pytest.mark.parametrize("kind", TREES)
@pytest.mark.parametrize("brokers", [1, 2, 40, 1001])
def test_each_tree_spans_and_keeps_attributes(kind, brokers):
    graph = GENERATORS["transit-stub"](brokers, random.Random(1))
    tree = overlay_tree(graph, kind, random.Random(1))
    assert networkx.is_tree(tree)
    assert contents(tree)[0] == contents(graph)[0]
    assert all(graph.edges[edge] == tree.edges[edge] for edge in tree.edges)


def test_minimum_latency_breaks_ties_as_brokers_do():
    graph = prepare(networkx.complete_graph(12))
    links = spanning_tree(Link(*edge) for edge in graph.edges)
    tree = overlay_tree(graph, "minimum-latency", random.Random(1))
    assert all(tree.has_edge(link.dialler, link.listener) for link in links)


def test_shortest_path_keeps_every_delay_from_the_centre():
    graph = GENERATORS["waxman"](40, random.Random(3))
    totals = total_delays(graph)
    root = min(totals, key=totals.get)
    tree = overlay_tree(graph, "shortest-path", random.Random(1))
    assert total_delays(tree)[root] == pytest.approx(totals[root])


def test_an_unknown_tree():
    with pytest.raises(InputError, match="did you mean 'shortest-path'"):
        overlay_tree(prepare(networkx.path_graph(2)), "shortest", random.Random(1))


@pytest.mark.parametrize("brokers", range(1, 30))
def test_the_centre_has_the_least_total_delay(brokers):
    rng = random.Random(brokers)
    tree = GENERATORS["random-tree"](brokers, rng)
    for edge in tree.edges:
        tree.edges[edge]["delay_ms"] = rng.randint(1, 50)
    totals = total_delays(tree)
    assert centre(tree) == min(totals, key=lambda name: (totals[name], name))
