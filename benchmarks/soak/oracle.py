"""What one subscription is owed, and what it got. Nothing here asks Contrada.

- *Marks* say how many events each source had begun to publish at some instant. So an event at or
  past its source's mark was published after that instant.
- An event is *owed* if it matches, and was published while the filter was in force. While one
  filter replaces another, those that match both are owed.
- An event is *unwanted* unless it matches a filter that had not been replaced by the time it was
  published. One that is neither owed nor unwanted may come, once.
- Events of one source, priority and origin come in order. A change of origin is a failover.
- Each source has a *floor*, below which all that is owed has come. Only arrivals above the floor
  are remembered, and the reader gives up on what is long overdue. That bounds the memory.
"""

import logging
from collections import Counter, OrderedDict, deque
from collections.abc import Sequence

from benchmarks.soak.workload import Selection, event_of

FAULTS = ("lost", "repeated", "unwanted", "altered", "out_of_order", "gaps")
# Filters that a subscription has had. An event that only an older one matches is unwanted.
REMEMBERED_FILTERS = 8
REMEMBERED_EXTRAS = 2048
LOGGED_FAULTS = 50

Marks = Sequence[int]
logger = logging.getLogger("soak")


def count_fault(tally: Counter[str], kind: str, details: str) -> None:
    tally[kind] += 1
    if tally[kind] <= LOGGED_FAULTS:
        logger.error("%s: %s", kind, details)


class Ledger:
    def __init__(self, name: str, selection: Selection, marks: Marks, tally: Counter[str]) -> None:
        self.name = name
        self.selection = selection
        self._tally = tally
        self._floors = list(marks)
        self._owed = deque([(marks, selection)], maxlen=2 * REMEMBERED_FILTERS)
        """From which marks on each selection is owed, newest first."""
        self._replaced: deque[tuple[Marks, Selection]] = deque(maxlen=REMEMBERED_FILTERS)
        """Up to which marks each earlier selection is allowed."""
        self._next: Selection | None = None
        self._ahead: list[set[int]] = [set() for _ in marks]
        self._extras: OrderedDict[tuple[int, int], None] = OrderedDict()
        """The latest arrivals that were allowed but not owed."""
        self._latest: dict[tuple[int, str, str], int] = {}

    def begin_update(self, selection: Selection, marks: Marks) -> None:
        """Take no event between the call of `update` and `end_update`.

        Before that call, all that is owed below these marks must have come.
        """
        self._owed.appendleft((marks, self.selection & selection))
        self._next = selection

    def end_update(self, marks: Marks) -> None:
        self._replaced.append((marks, self.selection))
        self.selection, self._next = self._next, None
        self._owed.appendleft((marks, self.selection))

    def take(self, event) -> None:
        source, number = event["source"], event["number"]
        self._tally["delivered"] += 1
        if (dict(event), event.payload, event.priority) != event_of(source, number):
            self._fault("altered", source, number)
        if not self._is_allowed(source, number):
            self._fault("unwanted", source, number)
        elif not self._is_new(source, number):
            self._fault("repeated", source, number)
        else:
            stream = (source, event.priority, event.origin)
            if number < self._latest.get(stream, 0):
                self._fault("out_of_order", source, number)
            self._latest[stream] = number

    def has_all(self, marks: Marks) -> bool:
        return all(self._raise_floor(source, mark) >= mark for source, mark in enumerate(marks))

    def give_up(self, marks: Marks) -> None:
        """Count as lost whatever is still owed below these marks."""
        for source, mark in enumerate(marks):
            while self._raise_floor(source, mark) < mark:
                self._fault("lost", source, self._floors[source])
                self._floors[source] += 1

    def _raise_floor(self, source: int, mark: int) -> int:
        floor, ahead = self._floors[source], self._ahead[source]
        while floor < mark:
            if floor in ahead:
                ahead.remove(floor)
            elif self._is_owed(source, floor):
                break
            floor += 1
        self._floors[source] = floor
        return floor

    def _is_new(self, source: int, number: int) -> bool:
        if not self._is_owed(source, number):
            is_new = (source, number) not in self._extras
            self._extras[source, number] = None
            if len(self._extras) > REMEMBERED_EXTRAS:
                self._extras.popitem(last=False)
            return is_new
        if number < self._floors[source] or number in self._ahead[source]:
            return False
        self._ahead[source].add(number)
        self._tally["owed_and_delivered"] += 1
        return True

    def _is_owed(self, source: int, number: int) -> bool:
        for marks, selection in self._owed:
            if number >= marks[source]:
                return selection.holds(event_of(source, number).attributes)
        return False

    def _is_allowed(self, source: int, number: int) -> bool:
        attributes = event_of(source, number).attributes
        return self.selection.holds(attributes) or any(
            number < marks[source] and selection.holds(attributes)
            for marks, selection in self._replaced
        )

    def _fault(self, kind: str, source: int, number: int) -> None:
        event = f"{source}/{number} ({event_of(source, number).priority})"
        count_fault(self._tally, kind, f"{event}, by {self.name} with {self.selection.text}")
