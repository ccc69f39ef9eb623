"""Finding composite events among simple ones. A pure machine: its only time is what it is told.

Sightings come in any order, and wait. `advance` promises that none at or before a horizon is still
to come, and those are then taken in order. So the result depends on the events alone, and not on
how they arrived. A sighting that breaks the promise is late.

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
class Sighting:
    moment: Moment
    key: Hashable = field(compare=False)
    parts: Mapping[int, Any] = field(compare=False)
    """For each part that it matches, what stands for it in a result."""


class Found(NamedTuple):
    values: tuple[Any, ...]
    start_microseconds: int
    end_microseconds: int


class Detector:
    def __init__(self, shape: Shape, parts: int, window_microseconds: int, max_held: int) -> None:
        self.late = self.evicted = 0
        self.horizon = BEGINNING
        self._shape = shape
        self._parts = parts
        self._window = window_microseconds
        self._max_held = max_held
        self._reached = BEGINNING
        """Past the horizon only if too many had to wait."""
        self._waiting: list[Sighting] = []
        self._open: OrderedDict[Moment, Sighting] = OrderedDict()
        self._queues: dict[tuple[Hashable, int], OrderedDict[Moment, Sighting]] = {}
        """The open ones by key and part, with none empty."""
        self._found: list[Found] = []

    @property
    def held(self) -> int:
        return len(self._waiting) + len(self._open)

    @property
    def due_microseconds(self) -> int | None:
        """Nothing can be found until the horizon passes this. None if it takes another event."""
        times = [self._waiting[0].moment.microseconds] if self._waiting else []
        if self._shape == "absence" and self._open:
            times.append(next(iter(self._open)).microseconds + self._window)
        return min(times, default=None)

    def add(self, sighting: Sighting) -> None:
        if sighting.moment <= self._reached:
            self.late += 1
            if self._shape == "absence" and 1 in sighting.parts:
                self._cancel_before(sighting)
            return
        heapq.heappush(self._waiting, sighting)
        if len(self._waiting) > self._max_held:
            self._take(heapq.heappop(self._waiting))

    def advance(self, horizon: Moment) -> list[Found]:
        """All that has been found since the last call."""
        self.horizon = horizon = max(horizon, self.horizon)
        while self._waiting and self._waiting[0].moment <= horizon:
            self._take(heapq.heappop(self._waiting))
        self._reach(horizon)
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
            if self._shape == "absence" and end < self.horizon.microseconds:
                self._found.append(Found((oldest.parts[0],), start, end))
            elif self._shape == "absence":
                self.evicted += 1  # What would cancel it may yet come.

    def _take(self, sighting: Sighting) -> None:
        self._reach(sighting.moment)
        if self._shape == "absence":
            if 1 in sighting.parts:
                self._cancel_before(sighting)
            if 0 in sighting.parts:
                self._keep(sighting)
        else:
            self._keep(sighting)
            key = sighting.key
            if chosen := self._chain(key) if self._shape == "sequence" else self._assign(key, []):
                for each in chosen:
                    self._close(each)
                values = tuple(each.parts[part] for part, each in enumerate(chosen))
                start = min(chosen).moment.microseconds
                self._found.append(Found(values, start, sighting.moment.microseconds))
        if len(self._open) > self._max_held:
            self._close(next(iter(self._open.values())))
            self.evicted += 1

    def _chain(self, key: Hashable) -> list[Sighting] | None:
        chosen: list[Sighting] = []
        for part in range(self._parts):
            # The chain so far is the earliest there will ever be. What precedes it cannot follow.
            while (first := self._first(key, part)) and chosen and first <= chosen[-1]:
                self._unqueue(first, part)
            if first is None:
                return None
            chosen.append(first)
        return chosen

    def _assign(self, key: Hashable, chosen: list[Sighting]) -> list[Sighting] | None:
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

    def _cancel_before(self, sighting: Sighting) -> None:
        while (first := self._first(sighting.key, 0)) and first < sighting:
            self._close(first)

    def _first(self, key: Hashable, part: int) -> Sighting | None:
        queue = self._queues.get((key, part))
        return next(iter(queue.values())) if queue else None

    def _keep(self, sighting: Sighting) -> None:
        self._open[sighting.moment] = sighting
        for part in sighting.parts:
            self._queues.setdefault((sighting.key, part), OrderedDict())[sighting.moment] = sighting

    def _close(self, sighting: Sighting) -> None:
        del self._open[sighting.moment]
        for part in sighting.parts:
            self._unqueue(sighting, part)

    def _unqueue(self, sighting: Sighting, part: int) -> None:
        queue = self._queues.get((sighting.key, part))
        if queue and queue.pop(sighting.moment, None) and not queue:
            del self._queues[sighting.key, part]
