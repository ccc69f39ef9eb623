"""Checking that events numbered from 0 arrive once each, and in order."""

import itertools
import re

from contrada.operations.tables import count_of

_MOST_NAMED = 5


class Arrivals:
    def __init__(self) -> None:
        self._seen = bytearray()
        self._repeated: list[int] = []
        self._late: list[int] = []

    @property
    def end(self) -> int:
        """One past the highest number so far."""
        return len(self._seen)

    def add(self, number: int) -> None:
        seen = self._seen
        if number >= len(seen):
            seen += bytes(number - len(seen)) + b"\1"
            return
        faulty = self._repeated if seen[number] else self._late
        seen[number] = 1
        if len(faulty) <= _MOST_NAMED:
            faulty.append(number)

    def faults(self, published: int) -> list[str]:
        seen = self._seen.ljust(published, b"\0")
        holes = itertools.islice(re.finditer(b"\0+", seen), _MOST_NAMED + 1)
        missing = [_span(*hole.span()) for hole in holes]
        kinds = {
            f"{seen.count(0):,} of {count_of(published, 'event')} never arrived": missing,
            "events arrived more than once": list(map(str, self._repeated)),
            "events arrived out of order": list(map(str, self._late)),
        }
        return [f"{kind}: {_some(names)}" for kind, names in kinds.items() if names]


def _span(start: int, end: int) -> str:
    return str(start) if end == start + 1 else f"{start} to {end - 1}"


def _some(names: list[str]) -> str:
    return ", ".join(names[:_MOST_NAMED]) + (" and more" if len(names) > _MOST_NAMED else "")
