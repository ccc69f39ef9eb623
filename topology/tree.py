"""The spanning tree that every broker derives for itself."""

import zlib
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping
from functools import cached_property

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


class Tree:
    """The brokers that some links join, numbered depth first so that each subtree is a range."""

    def __init__(self, root: str, beside: Mapping[str, list[str]]) -> None:
        self.members: dict[str, int] = {}
        self.links: list[Link] = []
        self._beside = beside
        self._parents = {root: ""}
        stack = [root]
        while stack:
            name = stack.pop()
            self.members[name] = len(self.members)
            for child in self._children(name):
                self._parents[child] = name
                stack.append(child)
        self._sizes = dict.fromkeys(self.members, 1)
        for name in reversed(self.members):
            if name != root:
                self._sizes[self._parents[name]] += self._sizes[name]

    @cached_property
    def fingerprint(self) -> int:
        """Brokers that agree on the tree have the same."""
        return zlib.crc32(repr([(link.dialler, link.listener) for link in self.links]).encode())

    def ranges_from(self, name: str) -> list[tuple[int, str]]:
        """Where each range of numbers starts, in order, and the neighbour that leads to it."""
        number, parent = self.members[name], self._parents[name]
        below = sorted((self.members[child], child) for child in self._children(name))
        return [(0, parent), *below, (number + self._sizes[name], parent)]

    def _children(self, name: str) -> list[str]:
        return [each for each in self._beside.get(name, ()) if each != self._parents[name]]


def forest(names: Iterable[str], links: list[Link]) -> list[Tree]:
    """The trees that links with no cycle make of these brokers. One with no link is a tree too."""
    beside = neighbours(links)
    trees: list[Tree] = []
    tree_of: dict[str, Tree] = {}
    for name in names:
        if name not in tree_of:
            trees.append(tree := Tree(name, beside))
            tree_of.update(dict.fromkeys(tree.members, tree))
    for link in links:
        tree_of[link.dialler].links.append(link)
    return trees


class NextHops(Mapping[str, str]):
    """For each other broker in a tree, the neighbour of `start` that leads to it.

    This is interval routing: it holds an entry for each neighbour, not for each broker.
    """

    def __init__(self, tree: Tree, start: str) -> None:
        self._members = tree.members
        self._start = start
        self._firsts, self._hops = zip(*tree.ranges_from(start), strict=True)

    def __getitem__(self, name: str) -> str:
        if name == self._start:
            raise KeyError(name)
        hop: str = self._hops[bisect_right(self._firsts, self._members[name]) - 1]
        return hop

    def __contains__(self, name: object) -> bool:
        return name in self._members and name != self._start

    def __iter__(self) -> Iterator[str]:
        return filter(self._start.__ne__, self._members)

    def __len__(self) -> int:
        return len(self._members) - 1
