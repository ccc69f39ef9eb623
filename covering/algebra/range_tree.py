"""A B-tree of buckets of ranges, in order of their low ends, that knows how far each reaches.

It only compares bounds, so it serves numbers and strings alike. It grows by splitting one node
at a time and shrinks by dropping empty ones, so nothing is ever rebuilt.
"""

from __future__ import annotations

from bisect import bisect_left, bisect_right
from collections.abc import Callable
from itertools import accumulate
from typing import Any, TypeAlias

from contrada.covering.algebra.conjunction import Dimension
from contrada.covering.algebra.value_set import Cuts

_FEW_CHILDREN = 3

# For each dimension that all below are bounded on: the least and greatest low end, and high end.
Envelope: TypeAlias = dict[Dimension, tuple[Any, Any, Any, Any]]


class RangeTree:
    """Parallel lists, with an item for each child. A child is a bucket or another RangeTree.

    Child i holds the ranges from `keys[i]` up to the next key; `lows[i]` is that key's low end.
    The high ends of those ranges lie between `nearest[i]` and `farthest[i]`.
    """

    __slots__ = (
        "children",
        "envelope",
        "farthest",
        "keys",
        "lows",
        "nearest",
        "reach",
        "slab",
        "visits",
    )

    def __init__(self) -> None:
        self.children: list[Any] = []
        self.keys: list[Cuts] = []
        self.lows: list[Any] = []
        self.nearest: list[Any] = []
        self.farthest: list[Any] = []
        self.envelope: Envelope | None = None  # Made by the searches that use it.
        self.reach: list[Any] | None = None  # Likewise: the running maximum of `farthest`.
        # For the match index: its form of this node, and the rows since the last addition.
        self.slab: object = None
        self.visits = 0

    def admit(self, key: Cuts) -> list[tuple[RangeTree, int]]:
        """The path down to a range's bucket, with the bounds along it widened to hold the range."""
        path = self.path_to(key)
        low, high = key
        for tree, index in path:
            tree.envelope = tree.slab = None
            tree.visits = 0
            if index == 0 and key < tree.keys[0]:
                tree.keys[0], tree.lows[0] = key, low
            if high > tree.farthest[index]:
                tree.farthest[index], tree.reach = high, None
            elif high < tree.nearest[index]:
                tree.nearest[index] = high
        return path

    def path_to(self, key: Cuts) -> list[tuple[RangeTree, int]]:
        path = []
        tree = self
        while type(tree) is RangeTree:
            index = (bisect_right(tree.keys, key) or 1) - 1
            path.append((tree, index))
            tree = tree.children[index]
        return path

    def insert(self, index: int, child: object, key: Cuts, highs: list[Any]) -> None:
        self.reach = None
        self.children.insert(index, child)
        self.keys.insert(index, key)
        self.lows.insert(index, key[0])
        self.nearest.insert(index, min(highs))
        self.farthest.insert(index, max(highs))

    def tighten(self, index: int, highs: list[Any]) -> None:
        self.reach = None
        self.nearest[index], self.farthest[index] = min(highs), max(highs)

    def delete(self, where: int | slice) -> None:
        self.reach = None
        for column in (self.children, self.keys, self.lows, self.nearest, self.farthest):
            del column[where]

    def find_containing(self, value: Any, found: list[Any]) -> None:
        """Add the buckets that may hold a range around the value."""
        farthest, reach = self.farthest, self.reach
        if reach is None:
            reach = self.reach = list(accumulate(farthest, max))
        index = bisect_right(self.lows, value) - 1
        while index >= 0 and value <= reach[index]:
            if value <= farthest[index]:
                child = self.children[index]
                if type(child) is RangeTree:
                    child.find_containing(value, found)
                else:
                    found.append(child)
            index -= 1

    def search(
        self, found: list[Any], lows: Cuts, highs: Cuts, worth: Callable[[Any], bool] | None = None
    ) -> None:
        """Add the buckets that may hold a range with its ends within the given bounds.

        Each is a pair, ends included, in which None leaves that side open; `lows[1]` is required.
        Where they leave many children, `worth` gets to rule out more.
        """
        start = 0 if lows[0] is None else (bisect_left(self.lows, lows[0]) or 1) - 1
        at_least, at_most = highs
        children = [
            self.children[index]
            for index in range(start, bisect_right(self.lows, lows[1]))
            if (at_least is None or self.farthest[index] >= at_least)
            and (at_most is None or self.nearest[index] <= at_most)
        ]
        for child in filter(worth, children) if len(children) > _FEW_CHILDREN else children:
            if type(child) is RangeTree:
                child.search(found, lows, highs, worth)
            else:
                found.append(child)

    def _highs(self) -> list[Any]:
        return self.nearest + self.farthest

    def _cut_off(self, start: int) -> RangeTree:
        other = RangeTree()
        for name in ("children", "keys", "lows", "nearest", "farthest"):
            setattr(other, name, getattr(self, name)[start:])
        self.delete(slice(start, None))
        return other


def repair(path: list[tuple[RangeTree, int]], fanout: int) -> None:
    """After a change at the end of a path, split full nodes, drop empty ones and tighten bounds."""
    for depth in range(len(path) - 1, 0, -1):
        tree = path[depth][0]
        parent, index = path[depth - 1]
        if not tree.children:
            parent.delete(index)
            continue
        if len(tree.children) > fanout:
            upper = tree._cut_off(fanout // 2)
            parent.insert(index + 1, upper, upper.keys[0], upper._highs())
        parent.tighten(index, tree._highs())
    root = path[0][0]
    if len(root.children) > fanout:
        upper = root._cut_off(fanout // 2)
        for half in (upper, root._cut_off(0)):
            root.insert(0, half, half.keys[0], half._highs())
