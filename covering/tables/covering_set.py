"""A multiset of filters or offers that keeps track of those that no other one covers.

- The members form a forest, in which each hangs under one that covers it. Only roots are indexed.
- A new member *waits*, as do the children of a removed root, and `settle` finds each a place.
  So no single call does more than it was given the budget for.
- A flat forest would make removing a chain from its wide end quadratic: each root would hand all
  the rest to the next. So neighbours in the queue are first played against each other, as in a
  pairing heap, and whatever is hung sinks along the line of *heirs* for as long as they cover it.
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


class _Brood(Generic[T]):
    """The children of one parent, which can change hands as a whole. With none, they wait."""

    __slots__ = ("children", "heir", "parent")

    def __init__(self, parent: _Member[T] | None) -> None:
        self.parent: _Member[T] | None = parent
        self.children: dict[_Member[T], None] = {}
        self.heir: _Member[T] | None = None  # The latest child to bring children of its own.


class _Member(Generic[T]):
    __slots__ = ("brood", "count", "home", "value")

    def __init__(self, value: T, home: _Brood[T]) -> None:
        self.value: T = value
        self.count = 1
        self.home: _Brood[T] | None = home  # None for a root, and once removed.
        self.brood: _Brood[T] | None = None

    def waits(self) -> bool:
        return self.home is not None and self.home.parent is None

    def covers(self, other: _Member[T]) -> bool:
        return self.value._normal_form().covers(other.value._normal_form())

    def leave_home(self) -> None:
        if self.home is not None:
            del self.home.children[self]
            if self.home.heir is self:
                self.home.heir = None
            self.home = None

    def adopt(self, child: _Member[T]) -> None:
        child.leave_home()
        if self.brood is None:
            self.brood = _Brood(self)
        self.brood.children[child] = None
        child.home = self.brood
        if child.brood is not None:
            self.brood.heir = child


class CoveringSet(Generic[T]):
    __slots__ = ("_arrivals", "_changed", "_members", "_newest_root", "_queue", "_roots")

    def __init__(self) -> None:
        self._members: dict[T, _Member[T]] = {}
        self._roots: FilterIndex[T] = FilterIndex()
        self._arrivals: _Brood[T] = _Brood(None)
        # All that wait, among some that no longer do.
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
        self._arrivals.children[member] = None
        self._queue.append(member)

    def remove(self, value: T) -> None:
        """Undo one `add`. Raises KeyError if there is none to undo."""
        member = self._members[value]
        member.count -= 1
        if member.count:
            return
        del self._members[value]
        home, brood = member.home, member.brood
        member.leave_home()
        member.brood = None
        if home is None:
            self._demote(member)
        if self._newest_root is member:
            self._newest_root = None
        if brood is None:
            return
        if home is None or home.parent is None:
            brood.parent = None
            self._queue.extend(brood.children)
        else:
            _merge(home.parent, home, brood)

    def settle(self, budget: int) -> bool:
        """Place about `budget` members. True if none is left waiting."""
        while budget > 0 and (self._queue or self._newest_root):
            compared = self._roots.compared
            if self._newest_root:
                budget -= self._displace(self._newest_root, max(budget, _MIN_DISPLACED))
            else:
                budget -= 1
                member = self._queue.popleft()
                if member.waits() and not self._play_next(member):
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

    def _play_next(self, member: _Member[T]) -> bool:
        """If this member or the next covers the other, it takes it along to the back."""
        rival = self._queue[0] if self._queue else member
        if rival is member or not rival.waits():
            return False
        if member.covers(rival):
            winner, loser = member, rival
        elif rival.covers(member):
            winner, loser = rival, member
        else:
            return False
        self._queue.popleft()
        winner.adopt(loser)
        self._queue.append(winner)
        return True

    def _place(self, member: _Member[T]) -> None:
        root = next(self._roots.covering(member.value), None)
        if root is not None:
            _hang(member, self._members[root])
            return
        member.leave_home()
        self._roots.add(member.value)
        self._note(member.value, maximal=True)
        self._newest_root = member

    def _displace(self, root: _Member[T], limit: int) -> int:
        covered = []
        for value in self._roots.covered_by(root.value):
            if value is not root.value:
                covered.append(self._members[value])
                if len(covered) == limit:
                    break
        for member in covered:
            self._demote(member)
            _hang(member, root)
        if len(covered) < limit:
            self._newest_root = None
        return len(covered)

    def _demote(self, member: _Member[T]) -> None:
        self._roots.remove(member.value)
        self._note(member.value, maximal=False)

    def _note(self, value: T, maximal: bool) -> None:
        # The two kinds of change alternate, so a second one cancels the first.
        if self._changed.pop(value, None) is None:
            self._changed[value] = maximal


def _hang(member: _Member[T], parent: _Member[T]) -> None:
    for _ in range(min(_MAX_SINKING, MAX_EFFORT // member.value._length())):
        heir = parent.brood.heir if parent.brood else None
        if heir is None or not heir.covers(member):
            break
        parent = heir
    parent.adopt(member)


def _merge(parent: _Member[T], one: _Brood[T], other: _Brood[T]) -> None:
    """Give both broods to the parent, moving the children of the smaller."""
    small, large = (one, other) if len(one.children) < len(other.children) else (other, one)
    for child in small.children:
        child.home = large
    large.children.update(small.children)
    large.heir = large.heir or small.heir
    large.parent, parent.brood = parent, large
