"""Perfect merging: filters are joined wherever their union is exactly one conjunction.

That is so when they differ along only one attribute, which is called the *axis*.

- A node is a member, or a group of nodes that were joined along an axis. Those with no parent are
  forwarded. A group is a node like any other, so it can join again along another axis.
- A node is listed under one key per axis: all of its outline but that axis. Equal keys can join.
- When a node changes, it and all above it leave their groups and wait to be placed again.
- Ranges join before lists do. `region IN (..) AND <range>` is a dead end, where a region's ranges
  go on joining. So a new member may take a partner out of a list to join it along a range.
"""

from __future__ import annotations

import sys
from collections import deque
from collections.abc import Hashable
from itertools import islice

from contrada.covering.filter import Filter
from contrada.covering.language.syntax import Path
from contrada.covering.tables.merging import MAX_RANGES, Outline, exact_outline, join, size
from contrada.covering.tables.net_changes import NetChanges

# One that leaves makes its group unite the others again.
_MAX_CHILDREN = 256
_MAX_PARTNERS_TRIED = 4
_UNREAD = Outline({}, ())


class _Node:
    __slots__ = ("axis", "children", "forwarded", "keys", "member", "outline", "parent")

    def __init__(self, member: Filter | None, axis: Path | None = None) -> None:
        self.member = member
        self.axis = axis
        self.outline = _UNREAD  # Also for a group that has lost a child.
        self.children: dict[_Node, None] = {}
        self.parent: _Node | None = None
        self.keys: dict[Path, Hashable] = {}
        self.forwarded: Filter | None = None

    def parts_along(self, axis: Path) -> dict[_Node, None]:
        return self.children if self.axis == axis else {self: None}


class JoiningSet:
    __slots__ = ("_listed", "_members", "_net", "_queue", "_unprinted")

    def __init__(self) -> None:
        self._members: dict[Filter, _Node] = {}
        self._listed: dict[Hashable, dict[_Node, None]] = {}
        self._queue: deque[_Node] = deque()
        # Printing waits until all are placed, since a group may grow many times before that.
        self._unprinted: dict[_Node, None] = {}
        self._net = NetChanges()

    def add(self, value: Filter) -> None:
        node = self._members[value] = _Node(value)
        self._queue.append(node)

    def remove(self, value: Filter) -> None:
        node = self._members.pop(value)
        node.member = None
        self._withdraw(node)

    def settle(self, budget: int) -> bool:
        while budget > 0 and (self._queue or self._unprinted):
            budget -= 1
            if self._queue:
                self._place(self._queue.popleft())
            else:
                node = self._unprinted.popitem()[0]
                node.forwarded = node.member or node.outline.to_filter()
                self._net.note(node.forwarded, 1)
        return not (self._queue or self._unprinted)

    def changes(self) -> tuple[list[Filter], list[Filter]]:
        self.settle(sys.maxsize)
        return self._net.take()

    def _place(self, node: _Node) -> None:
        is_new = node.member is not None and node.outline is _UNREAD
        if node.member is None and not self._reunite(node):
            return
        if node.member is not None and is_new:
            node.outline = exact_outline(node.member) or Outline({}, ())
        keys = _keys(node.outline)
        while group := self._join_partner(node, keys, is_new):
            node, keys, is_new = group, _keys(group.outline), False
        self._list(node, keys)
        self._unprinted[node] = None

    def _reunite(self, group: _Node) -> bool:
        """False if it broke up: too few are left, or the one that bridged many gaps has gone."""
        if len(group.children) > 1 and group.axis is not None:
            outline = join([child.outline for child in group.children], group.axis)
            if outline is not None:
                group.outline = outline
                return True
        for child in group.children:
            self._unlist(child)
            child.parent = None
            self._queue.append(child)
        group.children = {}
        return False

    def _join_partner(self, node: _Node, keys: dict[Path, Hashable], is_new: bool) -> _Node | None:
        for axis, key in keys.items():
            for partner in islice(reversed(self._listed.get(key, {})), _MAX_PARTNERS_TRIED):
                if partner.parent is not None and not is_new:
                    continue  # If all could take partners away, they might never come to rest.
                if len(partner.parts_along(axis)) + len(node.parts_along(axis)) > _MAX_CHILDREN:
                    continue
                if outline := join([partner.outline, node.outline], axis):
                    self._withdraw(partner)
                    group = partner if partner.axis == axis else _Node(None, axis)
                    if group is not partner:
                        self._adopt(group, partner, axis)
                    for part in node.parts_along(axis):
                        self._adopt(group, part, axis)
                    group.outline = outline
                    return group
        return None

    def _adopt(self, group: _Node, child: _Node, axis: Path) -> None:
        group.children[child] = None
        child.parent = group
        sets = child.outline.sets
        if sets[axis].points is not None and not child.keys:
            keys = _keys(child.outline).items()
            self._list(child, {path: key for path, key in keys if sets[path].points is None})

    def _withdraw(self, node: _Node) -> None:
        """Take it out of play. The groups above it will be placed again."""
        while True:
            self._unlist(node)
            self._unprinted.pop(node, None)
            if node.forwarded is not None:
                self._net.note(node.forwarded, -1)
                node.forwarded = None
            parent, node.parent = node.parent, None
            if parent is None:
                return
            del parent.children[node]
            if parent.outline is _UNREAD:
                return  # It is waiting already.
            parent.outline = _UNREAD
            self._queue.appendleft(parent)
            node = parent

    def _list(self, node: _Node, keys: dict[Path, Hashable]) -> None:
        node.keys = keys
        for key in keys.values():
            self._listed.setdefault(key, {})[node] = None

    def _unlist(self, node: _Node) -> None:
        for key in node.keys.values():
            nodes = self._listed[key]
            del nodes[node]
            if not nodes:
                del self._listed[key]
        node.keys = {}


def _keys(outline: Outline) -> dict[Path, Hashable]:
    """A key for each axis along which there is room to grow, ranges first."""
    sets = outline.sets
    paths = tuple(sets)
    cuts = [(values.numbers, values.strings, values.flags) for values in sets.values()]
    order = sorted(range(len(paths)), key=lambda at: sets[paths[at]].points is not None)
    return {
        paths[at]: (at, paths, outline.rest, *cuts[:at], *cuts[at + 1 :])
        for at in order
        if size(sets[paths[at]]) < MAX_RANGES
    }
