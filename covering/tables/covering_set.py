"""Which filters to forward on a link: those that no other one covers.

This is the partially ordered set of filters in Siena (Carzaniga, Rosenblum and Wolf, 2001). Siena
links a filter to all those directly above it. Here one is enough, so the members form a forest.
Advertisements are handled in the same way.

- Each member hangs under one that covers it. The roots are the ones to forward.
- A new member goes under a root that covers it, if there is one. Otherwise it becomes a root, and
  the roots that it covers go under it.
- When a root is removed, its children are *uncovered*, and each is placed again as if it were new.
  When any other member is removed, its children pass to its parent, which covers them too.
- `changes` reports the roots that were gained and lost, for the broker to forward and to retract.

For example, with `price < 100` and `price < 50`, only the first is a root. Once it is removed,
`changes` reports the second as gained and the first as lost.

More rules keep the work small, and each step short:

- Members wait in a queue to be placed, and `settle` does only as much as its budget allows.
- In a flat forest, removing a chain from its wide end would take quadratic time, as each root would
  hand all the rest to the next. So uncovered members are first compared with their neighbours in
  the queue, as in a pairing heap, and a member sinks down a branch for as long as that covers it.
- What one neighbour forwards are the roots of its own set. So while all members come from there,
  none is compared, and the roots are indexed only when something else arrives.
"""

from __future__ import annotations

import sys
from collections import deque
from collections.abc import Iterable
from typing import Generic, TypeVar

from contrada.covering.advertisement import Advertisement
from contrada.covering.filter import Filter
from contrada.covering.tables.filter_index import MAX_EFFORT, FilterIndex

T = TypeVar("T", Filter, Advertisement)

_MAX_SINKING = 24
# Each search for the roots to displace starts afresh, so it is worth taking a few at once.
_MIN_DISPLACED = 64
# A search that the index cannot narrow uses up more of the budget.
_COMPARISONS_PER_PLACING = 64


class _Children(Generic[T]):
    """The children of one parent, which can be handed over whole. With no parent, they wait."""

    __slots__ = ("branch", "members", "parent")

    def __init__(self, parent: _Member[T] | None) -> None:
        self.parent: _Member[T] | None = parent
        self.members: dict[_Member[T], None] = {}
        self.branch: _Member[T] | None = None  # The latest child to bring children of its own.


class _Member(Generic[T]):
    __slots__ = ("below", "count", "siblings", "value")

    def __init__(self, value: T, siblings: _Children[T] | None) -> None:
        self.value: T = value
        self.count = 1
        self.siblings: _Children[T] | None = siblings  # None for a root, and once removed.
        self.below: _Children[T] | None = None

    def waits(self) -> bool:
        return self.siblings is not None and self.siblings.parent is None

    def covers(self, other: _Member[T]) -> bool:
        return self.value._normal_form().covers(other.value._normal_form())

    def detach(self) -> None:
        if self.siblings is not None:
            del self.siblings.members[self]
            if self.siblings.branch is self:
                self.siblings.branch = None
            self.siblings = None

    def adopt(self, child: _Member[T]) -> None:
        child.detach()
        if self.below is None:
            self.below = _Children(self)
        self.below.members[child] = None
        child.siblings = self.below
        if child.below is not None:
            self.below.branch = child


class CoveringSet(Generic[T]):
    """A multiset of filters, or of advertisements. `roots` is an empty index to keep roots in."""

    __slots__ = ("_arrivals", "_changed", "_members", "_newest_root", "_queue", "_roots")

    def __init__(self, roots: FilterIndex[T] | None = None) -> None:
        self._members: dict[T, _Member[T]] = {}
        self._roots: FilterIndex[T] = FilterIndex() if roots is None else roots
        self._arrivals: _Children[T] = _Children(None)
        # Every member that waits, and some that have since been placed or removed.
        self._queue: deque[_Member[T]] = deque()
        # A root that may still cover other roots.
        self._newest_root: _Member[T] | None = None
        # True for what has become maximal since the last report, False for what has ceased to be.
        self._changed: dict[T, bool] = {}

    def __len__(self) -> int:
        """The number of distinct members."""
        return len(self._members)

    def __contains__(self, value: object) -> bool:
        return value in self._members

    def add(self, value: T) -> None:
        member = self._members.get(value)
        if member is not None:
            member.count += 1
            return
        member = self._members[value] = _Member(value, self._arrivals)
        self._arrivals.members[member] = None
        self._queue.append(member)

    def add_maximal(self, value: T) -> None:
        """As `add`, for one that is taken on trust to cover no root, and to be covered by none."""
        if value in self._members:
            self._members[value].count += 1
        else:
            self._promote(self._members.setdefault(value, _Member(value, None)))

    def remove(self, value: T) -> None:
        """Undo one `add`. Raises KeyError if there is none to undo."""
        member = self._members[value]
        member.count -= 1
        if member.count:
            return
        del self._members[value]
        siblings, below = member.siblings, member.below
        member.detach()
        member.below = None
        if siblings is None:
            self._demote(member)
        if self._newest_root is member:
            self._newest_root = None
        if below is None:
            return
        if siblings is None or siblings.parent is None:
            # Its children are uncovered, so they wait to be placed again.
            below.parent = None
            self._queue.extend(below.members)
        else:
            _merge(siblings.parent, siblings, below)

    def settle(self, budget: int) -> bool:
        """Place about `budget` members. True if none is left waiting."""
        if self._queue and not self._roots.prepare(budget):
            return False
        while budget > 0 and (self._queue or self._newest_root):
            compared = self._roots.compared
            if self._newest_root:
                budget -= self._displace(self._newest_root, max(budget, _MIN_DISPLACED))
            else:
                budget -= 1
                member = self._queue.popleft()
                is_new = member.siblings is self._arrivals
                if is_new or (member.waits() and not self._pair_with_next(member)):
                    self._place(member)
            budget -= (self._roots.compared - compared) // _COMPARISONS_PER_PLACING
        return not (self._queue or self._newest_root)

    def changes(self) -> tuple[list[T], list[T]]:
        """Settle, and say what is newly maximal and what no longer is, since the last call."""
        self.settle(sys.maxsize)
        changed, self._changed = self._changed, {}
        gained = [value for value, maximal in changed.items() if maximal]
        return gained, [value for value, maximal in changed.items() if not maximal]

    def maximal(self) -> Iterable[T]:
        """Settle, and list the members that cover all the rest."""
        self.settle(sys.maxsize)
        return list(self._roots)

    def _pair_with_next(self, member: _Member[T]) -> bool:
        """If this member or the next covers the other, it adopts it and goes to the back."""
        following = self._queue[0] if self._queue else member
        if following is member or not following.waits():
            return False
        if member.covers(following):
            wider, narrower = member, following
        elif following.covers(member):
            wider, narrower = following, member
        else:
            return False
        self._queue.popleft()
        wider.adopt(narrower)
        self._queue.append(wider)
        return True

    def _place(self, member: _Member[T]) -> None:
        """Hang it under a root that covers it, or else make it a root."""
        root = next(self._roots.covering(member.value), None)
        if root is not None:
            _attach(member, self._members[root])
            return
        if next(self._roots.covered_by(member.value), None) is not None:
            self._newest_root = member
        member.detach()
        self._promote(member)

    def _displace(self, root: _Member[T], limit: int) -> int:
        """Hang up to `limit` of the roots that this one covers under it, and return how many."""
        covered = []
        for value in self._roots.covered_by(root.value):
            if value is not root.value:
                covered.append(self._members[value])
                if len(covered) == limit:
                    break
        for member in covered:
            self._demote(member)
            _attach(member, root)
        if len(covered) < limit:
            self._newest_root = None
        return len(covered)

    def _promote(self, member: _Member[T]) -> None:
        self._roots.add(member.value)
        self._record(member.value, maximal=True)

    def _demote(self, member: _Member[T]) -> None:
        self._roots.remove(member.value)
        self._record(member.value, maximal=False)

    def _record(self, value: T, maximal: bool) -> None:
        # The two kinds of change alternate, so a second one cancels the first.
        if self._changed.pop(value, None) is None:
            self._changed[value] = maximal


def _attach(member: _Member[T], parent: _Member[T]) -> None:
    """Hang it under the parent, or further down the parent's branch if that covers it too."""
    for _ in range(min(_MAX_SINKING, MAX_EFFORT // member.value._length())):
        branch = parent.below.branch if parent.below else None
        if branch is None or not branch.covers(member):
            break
        parent = branch
    parent.adopt(member)


def _merge(parent: _Member[T], one: _Children[T], other: _Children[T]) -> None:
    """Give both sets of children to the parent, moving the children of the smaller."""
    small, large = (one, other) if len(one.members) < len(other.members) else (other, one)
    for child in small.members:
        child.siblings = large
    large.members.update(small.members)
    large.branch = large.branch or small.branch
    large.parent, parent.below = parent, large
