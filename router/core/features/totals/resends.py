"""Counting an event once, though its publisher failed over and two origins logged it.

Each partial names the *runs* of publishers' numbers that it holds. Where the runs of two attempts
overlap, the copy in the earlier window counts, or else the one in the first stream by name. A
total cannot be taken apart, so the other origin is asked again, to skip those numbers.

The rule does not depend on which answer came first. So all subscribers agree, and one that resumes
needs only the spans of the windows that it has had.
"""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from contrada.protocol.frames import Run
from contrada.protocol.spans import Spans


class Copy(NamedTuple):
    """The order of the fields decides which of two counts."""

    window: int
    stream: str
    run: Run


class Resends:
    def __init__(self, spans: Spans) -> None:
        self.spans = spans
        """What the closed windows have counted."""
        self._open: dict[str, dict[tuple[int, str], dict[int, Run]]] = {}
        """By publisher, by attempt and stream, and by window in ascending order."""

    def add(self, window: int, stream: str, run: Run) -> Iterator[Copy]:
        """Note a run, and yield the copies that must not count, whether its own or others."""
        new, attempts = Copy(window, stream, run), self._open.setdefault(run.publisher, {})
        for counted in self.spans.of_other_attempts(run):
            yield from _overlap(new, counted.start, counted.stop - 1)
        for (attempt, other_stream), runs in attempts.items():
            first, last = next(iter(runs.values())).first, next(reversed(runs.values())).last
            if attempt != run.attempt and first <= run.last and run.first <= last:
                for other_window, other in runs.items():
                    earlier, later = sorted([new, Copy(other_window, other_stream, other)])
                    yield from _overlap(later, earlier.run.first, earlier.run.last)
        runs = attempts.setdefault((run.attempt, stream), {})
        runs[window] = runs.get(window, run)._replace(last=run.last)

    def remove(self, window: int, stream: str, attempts: Iterable[tuple[str, int]]) -> list[Run]:
        """Take out what one stream has in one window."""
        removed = []
        for publisher, attempt in attempts:
            held = self._open[publisher]
            removed.append(held[attempt, stream].pop(window))
            if not held[attempt, stream]:
                del held[attempt, stream]
            if not held:
                del self._open[publisher]
        return removed


def _overlap(copy: Copy, first: int, last: int) -> Iterator[Copy]:
    first, last = max(first, copy.run.first), min(last, copy.run.last)
    if first <= last:
        yield copy._replace(run=copy.run._replace(first=first, last=last))
