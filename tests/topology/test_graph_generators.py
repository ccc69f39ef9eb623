import inspect
import random

import networkx
import pytest

from contrada.errors import InputError
from contrada.topology.generators import GENERATORS


def generate(kind, brokers, seed=1, **parameters):
    return GENERATORS[kind](brokers, random.Random(seed), **parameters)


@pytest.mark.parametrize("kind", GENERATORS)
def test_every_size_is_exact_and_connected(kind):
    for brokers in [*range(1, 20), 65, 200]:
        graph = generate(kind, brokers, seed=brokers)
        assert list(graph) == [f"b{index}" for index in range(brokers)]
        assert networkx.is_connected(graph)
        assert not networkx.number_of_selfloops(graph)
        assert all(0 < delay < 50 for _, _, delay in graph.edges(data="delay_ms"))
    assert networkx.utils.graphs_equal(generate(kind, 30), generate(kind, 30))


@pytest.mark.parametrize("kind", GENERATORS)
@pytest.mark.parametrize("value", [-1, float("nan"), "3", True])
def test_a_bad_value_is_named(kind, value):
    for name in inspect.signature(GENERATORS[kind]).parameters.keys() - {"rng"}:
        with pytest.raises(InputError, match=f"^{name} must"):
            generate(kind, **{"brokers": 5, name: value})


def test_shapes():
    assert networkx.diameter(generate("chain", 9)) == 8
    assert generate("star", 9).degree["b0"] == 8
    assert networkx.is_isomorphic(
        generate("balanced-tree", 15, branching=2), networkx.balanced_tree(2, 3)
    )
    assert networkx.is_tree(generate("transit-stub", 200, redundancy=0))
    assert max(degree for _, degree in generate("scale-free", 300).degree) > 20
    assert {degree for _, degree in generate("small-world", 30, shortcuts=0).degree} == {4}


def test_a_short_reach_makes_short_links():
    near, far = (generate("waxman", 100, reach=reach).size("delay_ms") for reach in (1e-9, 10))
    assert near < far / 2
