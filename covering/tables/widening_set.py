"""Imperfect merging: filters are widened until no more than a given number must be forwarded.

- The members are kept in an order that puts like ones side by side. The widest gaps between
  neighbours cut that order into *runs*, and one filter is forwarded for each run.
- A new member widens its run's filter. A short run narrows as soon as a member leaves. A long one
  waits until a share of its members have, so that the cost of reading it again is spread over them.
"""

from __future__ import annotations

import math
import sys
from dataclasses import dataclass
from typing import Any, TypeAlias
from zlib import crc32

from sortedcontainers import SortedList

from contrada.covering.algebra.value_set import ValueSet
from contrada.covering.filter import Filter
from contrada.covering.tables.merging import Outline, distance, loose_outline, names_of, widen
from contrada.covering.tables.net_changes import NetChanges

_MEMBERS_READ_PER_DEPARTURE = 32

# Where a member sorts. It ends with the member's text.
Place: TypeAlias = tuple[Any, ...]
# How unlike its predecessor a member is. It ends with the member's place.
Gap: TypeAlias = tuple[Any, ...]


@dataclass(slots=True)
class _Member:
    value: Filter
    outline: Outline
    place: Place
    gap: Gap = ()


@dataclass(slots=True)
class _Run:
    outline: Outline | None = None  # None if it must be read again.
    forwarded: Filter | None = None
    departures: int = 0


class WideningSet:
    """The members must be distinct."""

    def __init__(self, limit: int) -> None:
        self._limit = limit
        self._arrivals: dict[Filter, None] = {}
        self._members: dict[str, _Member] = {}
        self._order: SortedList[Place] = SortedList()
        # The gaps that start a run, and those within one.
        self._cuts: SortedList[Gap] = SortedList()
        self._bridges: SortedList[Gap] = SortedList()
        self._starts: SortedList[Place] = SortedList()
        self._runs: dict[str, _Run] = {}
        # The runs to print again, by their first text, each with the outlines that it has gained.
        self._touched: dict[str, list[Outline]] = {}
        self._net = NetChanges()

    def add(self, value: Filter) -> None:
        self._arrivals[value] = None

    def remove(self, value: Filter) -> None:
        if value in self._arrivals:
            del self._arrivals[value]
            return
        member = self._members.pop(str(value))
        if str(value) in self._runs:
            self._cuts.remove(member.gap)
            self._end_run(member.place)
        else:
            self._bridges.remove(member.gap)
            if run := self._touch(member.place):
                run.departures += 1
        index = self._order.index(member.place)
        del self._order[index]
        self._measure_gap(index)

    def settle(self, budget: int) -> bool:
        while budget > 0 and self._arrivals:
            budget -= 1
            self._insert(self._arrivals.popitem()[0])
        if self._arrivals:
            return False
        self._choose_cuts()
        while budget > 0 and self._touched:
            budget -= self._print(*self._touched.popitem())
        return not self._touched

    def changes(self) -> tuple[list[Filter], list[Filter]]:
        self.settle(sys.maxsize)
        return self._net.take()

    def _insert(self, value: Filter) -> None:
        outline = loose_outline(value)
        member = self._members[str(value)] = _Member(value, outline, _place(outline, str(value)))
        index = self._order.bisect_left(member.place)
        self._order.add(member.place)
        self._measure_gap(index)
        self._measure_gap(index + 1)
        self._touch(member.place, outline)

    def _measure_gap(self, index: int) -> None:
        if index == len(self._order):
            return
        place = self._order[index]
        member = self._members[place[-1]]
        gaps = self._cuts if place[-1] in self._runs else self._bridges
        if member.gap:
            gaps.remove(member.gap)
        member.gap = _gap(self._order[index - 1], place) if index else (math.inf, place)
        gaps.add(member.gap)

    def _choose_cuts(self) -> None:
        cuts, bridges = self._cuts, self._bridges
        while bridges and (len(cuts) < self._limit or cuts[0] < bridges[-1]):
            if len(cuts) == self._limit:
                bridges.add(gap := cuts.pop(0))
                self._end_run(gap[-1])
            cuts.add(gap := bridges.pop())
            place = gap[-1]
            if run := self._touch(place):
                run.outline = None
            self._starts.add(place)
            self._runs[place[-1]] = _Run()
            self._touch(place)

    def _end_run(self, place: Place) -> None:
        """Its members fall to the run before it."""
        self._starts.remove(place)
        self._touched.pop(place[-1], None)
        if forwarded := self._runs.pop(place[-1]).forwarded:
            self._net.note(forwarded, -1)
        if run := self._touch(place):
            run.outline = None

    def _touch(self, place: Place, *gained: Outline) -> _Run | None:
        """The run that this place falls in. What is before the first will soon start its own."""
        index = self._starts.bisect_right(place)
        if not index:
            return None
        text = self._starts[index - 1][-1]
        self._touched.setdefault(text, []).extend(gained)
        return self._runs[text]

    def _print(self, text: str, outlines: list[Outline]) -> int:
        """Returns the work done."""
        run, first = self._runs[text], self._members[text]
        start = self._order.index(first.place)
        following = self._starts.bisect_right(first.place)
        is_last = following == len(self._starts)
        end = len(self._order) if is_last else self._order.index(self._starts[following])
        if run.outline is None or run.departures * _MEMBERS_READ_PER_DEPARTURE >= end - start:
            outlines = [self._members[place[-1]].outline for place in self._order[start:end]]
            run.departures = 0
        elif outlines:
            outlines.append(run.outline)
        else:
            return 1
        run.outline = widen(outlines)
        if run.forwarded is not None:
            self._net.note(run.forwarded, -1)
        run.forwarded = first.value if end - start == 1 else run.outline.to_filter()
        self._net.note(run.forwarded, 1)
        return len(outlines)


def _place(outline: Outline, text: str) -> Place:
    """What would cost most to widen comes first, starting with which attributes are tested."""
    lists = [_start(values) for values in outline.sets.values() if values.points is not None]
    ranges = [_start(values) for values in outline.sets.values() if values.points is None]
    # With one range, joining has left one filter per value, and like ranges then make a tight list.
    columns = ranges + lists if len(ranges) == 1 else lists + ranges
    return ((tuple(map(names_of, outline.sets)), len(ranges)), outline.rest, *columns, text)


def _start(values: ValueSet) -> tuple[str, Any]:
    """The kind of set, and its first bound that says anything."""
    cuts = values.numbers or values.strings
    if not cuts:
        return "flags", values.flags
    kind = "numbers" if values.numbers else "strings"
    if cuts[0] in ("", -math.inf) and len(cuts) > 1:
        return kind + " below", cuts[1]
    return kind, cuts[0]


def _gap(before: Place, place: Place) -> Gap:
    column = next(at for at, (a, b) in enumerate(zip(before, place, strict=False)) if a != b)
    width = math.inf
    if column == 0:
        # Better to bridge where some attributes are shared, and so stay constrained.
        width = -len(set(before[0][0]) & set(place[0][0]))
    elif 1 < column < len(place) - 1 and before[column][0] == place[column][0]:
        width = distance(before[column][1], place[column][1])
    # Among equal gaps a checksum spreads the cuts evenly, and keeps them still as members change.
    return -column, width, crc32(place[-1].encode()), place
