"""Which brokers a set of links holds together."""

from collections.abc import Collection, Iterable, Iterator

from contrada.topology.model import Broker, Link
from contrada.topology.tree import neighbours, spanning_tree


def components(names: Iterable[str], links: Iterable[Link]) -> list[list[str]]:
    """The groups of `names` that can reach each other without leaving `names`, largest first."""
    beside = neighbours(links)
    unvisited = dict.fromkeys(names)
    groups = []
    for start in list(unvisited):
        if start in unvisited:
            del unvisited[start]
            group = [start]
            for name in group:
                for neighbour in beside[name]:
                    if neighbour in unvisited:
                        del unvisited[neighbour]
                        group.append(neighbour)
            groups.append(group)
    return sorted(groups, key=len, reverse=True)


def leaves_of(brokers: Iterable[Broker]) -> set[str]:
    """The names of those that never carry others' events."""
    return {broker.name for broker in brokers if not broker.transit}


def partitions(brokers: Collection[Broker], links: Iterable[Link]) -> list[list[str]]:
    """The groups that would exchange events if only these brokers ran, largest first."""
    names = dict.fromkeys(broker.name for broker in brokers)
    usable = (link for link in links if link.dialler in names and link.listener in names)
    return components(names, spanning_tree(usable, leaves_of(brokers)))


def descend(tree: Iterable[Link], root: str) -> Iterator[tuple[int, str, str]]:
    """Each link of a tree as (depth, parent, child), depth first from `root`."""
    beside = neighbours(tree)
    pending = [(1, root, child) for child in reversed(beside[root])]
    while pending:
        depth, parent, name = pending.pop()
        yield depth, parent, name
        pending += [(depth + 1, name, child) for child in reversed(beside[name]) if child != parent]


def behind(tree: Iterable[Link], near: str, far: str) -> list[str]:
    """The brokers that `near` reaches through its neighbour `far`, starting with `far`."""
    beyond = [link for link in tree if near not in (link.dialler, link.listener)]
    return [far, *(name for _, _, name in descend(beyond, far))]
