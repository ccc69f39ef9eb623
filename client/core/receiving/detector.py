"""Finding composite events among simple ones. A pure machine: its only time is what it is told.

Candidate events come in any order, and wait. `advance` gives a watermark, which promises that no
event at or before it is still to come. Those that wait are then taken in order. So the result
depends on the events alone, and not on how they arrived. An event that breaks the promise is late.

- A sequence or an all_of is complete at the first event that allows it. It takes the earliest
  events that will do, part by part, and uses them up.
- An absence is an event of part 0 that none of part 1 follows within the window.
- A window includes both its ends.
"""

import heapq
from collections import OrderedDict
from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field
from itertools import islice
from typing import Any, Literal, NamedTuple

Shape = Literal["sequence", "all_of", "absence"]


class Moment(NamedTuple):
    """A place in the order of all events. With only a time, it precedes the events of that time."""

    microseconds: int
    stream: str = ""
    offset: int = 0


BEGINNING = Moment(-1)


@dataclass(order=True, slots=True)
class Candidate:
    moment: Moment
    key: Hashable = field(compare=False)
    parts: Mapping[int, Any] = field(compare=False)
    """For each part that it matches, what stands for it in a result."""


class Detection(NamedTuple):
    values: tuple[Any, ...]
    start_microseconds: int
    end_microseconds: int


class Detector:
    def __init__(self, shape: Shape, parts: int, window_microseconds: int, max_held: int) -> None:
        self.late = self.evicted = 0
        self.watermark = BEGINNING
        self._shape = shape
        self._parts = parts
        self._window = window_microseconds
        self._max_held = max_held
        self._reached = BEGINNING
        """Past the watermark only if too many had to wait."""
        self._waiting: list[Candidate] = []
        self._open: OrderedDict[Moment, Candidate] = OrderedDict()
        self._queues: dict[tuple[Hashable, int], OrderedDict[Moment, Candidate]] = {}
        """The open ones by key and part, with none empty."""
        self._found: list[Detection] = []

    @property
    def held(self) -> int:
        return len(self._waiting) + len(self._open)

    @property
    def due_microseconds(self) -> int | None:
        """Nothing can be found until the watermark passes this. None if it takes another event."""
        times = [self._waiting[0].moment.microseconds] if self._waiting else []
        if self._shape == "absence" and self._open:
            times.append(next(iter(self._open)).microseconds + self._window)
        return min(times, default=None)

    def add(self, candidate: Candidate) -> None:
        if candidate.moment <= self._reached:
            self.late += 1
            if self._shape == "absence" and 1 in candidate.parts:
                self._cancel_before(candidate)
            return
        heapq.heappush(self._waiting, candidate)
        if len(self._waiting) > self._max_held:
            self._take(heapq.heappop(self._waiting))

    def advance(self, watermark: Moment) -> list[Detection]:
        """All that has been found since the last call."""
        self.watermark = watermark = max(watermark, self.watermark)
        while self._waiting and self._waiting[0].moment <= watermark:
            self._take(heapq.heappop(self._waiting))
        self._reach(watermark)
        found, self._found = self._found, []
        return found

    def _reach(self, moment: Moment) -> None:
        self._reached = max(self._reached, moment)
        while self._open:
            oldest = next(iter(self._open.values()))
            start = oldest.moment.microseconds
            if (end := start + self._window) >= moment.microseconds:
                return
            self._close(oldest)
            if self._shape == "absence" and end < self.watermark.microseconds:
                self._found.append(Detection((oldest.parts[0],), start, end))
            elif self._shape == "absence":
                self.evicted += 1  # What would cancel it may yet come.

    def _take(self, candidate: Candidate) -> None:
        self._reach(candidate.moment)
        if self._shape == "absence":
            if 1 in candidate.parts:
                self._cancel_before(candidate)
            if 0 in candidate.parts:
                self._keep(candidate)
        else:
            self._keep(candidate)
            key = candidate.key
            if chosen := self._chain(key) if self._shape == "sequence" else self._assign(key, []):
                for each in chosen:
                    self._close(each)
                values = tuple(each.parts[part] for part, each in enumerate(chosen))
                start = min(chosen).moment.microseconds
                self._found.append(Detection(values, start, candidate.moment.microseconds))
        if len(self._open) > self._max_held:
            self._close(next(iter(self._open.values())))
            self.evicted += 1

    def _chain(self, key: Hashable) -> list[Candidate] | None:
        chosen: list[Candidate] = []
        for part in range(self._parts):
            # The chain so far is the earliest there will ever be. What precedes it cannot follow.
            while (first := self._first(key, part)) and chosen and first <= chosen[-1]:
                self._unqueue(first, part)
            if first is None:
                return None
            chosen.append(first)
        return chosen

    def _assign(self, key: Hashable, chosen: list[Candidate]) -> list[Candidate] | None:
        """An event may match several parts, so a choice may have to be taken back."""
        if len(chosen) == self._parts:
            return chosen
        if not all((key, part) in self._queues for part in range(len(chosen), self._parts)):
            return None
        # The other parts cannot take all of this many.
        for each in islice(self._queues[key, len(chosen)].values(), self._parts):
            if each not in chosen and (whole := self._assign(key, [*chosen, each])):
                return whole
        return None

    def _cancel_before(self, candidate: Candidate) -> None:
        while (first := self._first(candidate.key, 0)) and first < candidate:
            self._close(first)

    def _first(self, key: Hashable, part: int) -> Candidate | None:
        queue = self._queues.get((key, part))
        return next(iter(queue.values())) if queue else None

    def _keep(self, candidate: Candidate) -> None:
        self._open[candidate.moment] = candidate
        for part in candidate.parts:
            queue = self._queues.setdefault((candidate.key, part), OrderedDict())
            queue[candidate.moment] = candidate

    def _close(self, candidate: Candidate) -> None:
        del self._open[candidate.moment]
        for part in candidate.parts:
            self._unqueue(candidate, part)

    def _unqueue(self, candidate: Candidate, part: int) -> None:
        queue = self._queues.get((candidate.key, part))
        if queue and queue.pop(candidate.moment, None) and not queue:
            del self._queues[candidate.key, part]
