"""The spanning tree that every broker derives for itself."""

from collections import defaultdict
from collections.abc import Collection, Iterable

from contrada.topology.model import Link


def spanning_tree(links: Iterable[Link], leaves: Collection[str] = ()) -> list[Link]:
    """The cheapest links that join all that `links` joins (Kruskal's algorithm).

    Ties break by name, so neither the order of the links nor who dials changes the result. Each of
    `leaves` is attached last, by one link at most.
    """
    leaders: dict[str, str] = {}

    def leader(name: str) -> str:
        while (above := leaders.get(name, name)) != name:
            leaders[name] = leaders.get(above, above)
            name = above
        return name

    def rank(link: Link) -> tuple[int, float, list[str]]:
        ends = sorted((link.dialler, link.listener))
        return (ends[0] in leaves) + (ends[1] in leaves), link.cost, ends

    tree = []
    attached: set[str] = set()
    for link in sorted(links, key=rank):
        first, second = leader(link.dialler), leader(link.listener)
        if first != second and link.dialler not in attached and link.listener not in attached:
            leaders[first] = second
            tree.append(link)
            attached.update(end for end in (link.dialler, link.listener) if end in leaves)
    return tree


def neighbours(links: Iterable[Link]) -> defaultdict[str, list[str]]:
    found: defaultdict[str, list[str]] = defaultdict(list)
    for link in links:
        found[link.dialler].append(link.listener)
        found[link.listener].append(link.dialler)
    return found


def first_hops(tree: Iterable[Link], start: str) -> dict[str, str]:
    """For each other broker that the tree reaches, the neighbour of `start` that leads to it."""
    beside = neighbours(tree)
    hops = {name: name for name in beside[start]}
    frontier = list(hops)
    for name in frontier:
        for further in beside[name]:
            if further != start and further not in hops:
                hops[further] = hops[name]
                frontier.append(further)
    return hops
