"""The spanning tree that every broker derives for itself."""

from collections import defaultdict
from collections.abc import Iterable

from contrada.topology.model import Link


def spanning_tree(links: Iterable[Link]) -> list[Link]:
    """The cheapest links that join all that `links` joins (Kruskal's algorithm).

    Ties break by name, so neither the order of the links nor who dials changes the result.
    """
    leaders: dict[str, str] = {}

    def leader(name: str) -> str:
        while (above := leaders.get(name, name)) != name:
            leaders[name] = leaders.get(above, above)
            name = above
        return name

    tree = []
    for link in sorted(links, key=lambda link: (link.cost, sorted((link.dialler, link.listener)))):
        first, second = leader(link.dialler), leader(link.listener)
        if first != second:
            leaders[first] = second
            tree.append(link)
    return tree


def first_hops(tree: Iterable[Link], start: str) -> dict[str, str]:
    """For each other broker that the tree reaches, the neighbour of `start` that leads to it."""
    beside = defaultdict(list)
    for link in tree:
        beside[link.dialler].append(link.listener)
        beside[link.listener].append(link.dialler)
    hops = {name: name for name in beside[start]}
    frontier = list(hops)
    for name in frontier:
        for further in beside[name]:
            if further != start and further not in hops:
                hops[further] = hops[name]
                frontier.append(further)
    return hops
