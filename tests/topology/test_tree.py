import networkx as nx
from hypothesis import given
from hypothesis import strategies as st

from contrada.topology.model import Link
from contrada.topology.shape import behind, components
from contrada.topology.tree import NextHops, forest, spanning_tree

NAMES = "abcdefgh"
link_lists = st.lists(
    st.builds(Link, st.sampled_from(NAMES), st.sampled_from(NAMES), st.integers(1, 4)).filter(
        lambda link: link.dialler != link.listener
    ),
    unique_by=lambda link: frozenset((link.dialler, link.listener)),
    max_size=16,
)


def graph_of(links):
    graph = nx.empty_graph(NAMES)
    graph.add_weighted_edges_from((link.dialler, link.listener, link.cost) for link in links)
    return graph


@given(link_lists)
def test_the_tree_is_a_minimum_spanning_forest(links):
    ours, oracle = graph_of(spanning_tree(links)), nx.minimum_spanning_tree(graph_of(links))
    assert nx.is_forest(ours)
    assert (ours.size(), ours.size("weight")) == (oracle.size(), oracle.size("weight"))


@given(link_lists, st.randoms())
def test_neither_order_nor_direction_changes_the_tree(links, chance):
    turned = [Link(link.listener, link.dialler, link.cost) for link in links]
    chance.shuffle(turned)
    assert nx.utils.graphs_equal(graph_of(spanning_tree(turned)), graph_of(spanning_tree(links)))


@given(link_lists)
def test_islands_are_the_connected_components(links):
    expected = nx.connected_components(graph_of(links))
    assert sorted(map(sorted, components(NAMES, links))) == sorted(map(sorted, expected))


@given(link_lists)
def test_behind_a_link_is_what_cutting_it_separates(links):
    tree = spanning_tree(links)
    for link in tree:
        rest = graph_of(other for other in tree if other != link)
        expected = nx.node_connected_component(rest, link.listener)
        assert sorted(behind(tree, link.dialler, link.listener)) == sorted(expected)


@given(link_lists, st.permutations(NAMES))
def test_a_next_hop_is_the_second_broker_on_the_path(links, names):
    graph = graph_of(links := spanning_tree(links))
    trees = forest(names, links)
    assert sorted(name for tree in trees for name in tree.members) == list(NAMES)
    for tree in trees:
        assert tree.links == [link for link in links if link.listener in tree.members]
        for start in tree.members:
            paths = nx.single_source_shortest_path(graph, start)
            expected = {name: path[1] for name, path in paths.items() if name != start}
            hops = NextHops(tree, start)
            assert (dict(hops), len(hops)) == (expected, len(expected))
            for name in NAMES:
                assert (name in hops, hops.get(name)) == (name in expected, expected.get(name))
