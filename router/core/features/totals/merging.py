"""Merging the answers of all origins into windows, in order.

Each stream is a *source*, which has vouched for all its events before some time. A window closes
once every source has vouched for it. Every broker is a source, even one that has never had an
event, since it may be taking its first while it is cut off.
"""

from collections.abc import Generator
from dataclasses import dataclass, field
from typing import NamedTuple

from contrada.covering.matching.match_index import Budget
from contrada.covering.totals import Totals
from contrada.protocol.frames import Answer, Hole, Question, Run
from contrada.protocol.priorities import origin_of, stream_name
from contrada.protocol.spans import Spans
from contrada.router.core.features.totals.groups import Groups
from contrada.router.core.features.totals.resends import Copy, Resends
from contrada.router.core.scheduler import Matching

# What a group or a run occupies besides its values.
_OVERHEAD = 400
_NEVER = 2**62


class TotalsError(Exception):
    """A subscription cannot go on, as when a window has passed a limit."""


@dataclass(slots=True)
class _Tally:
    """What one source has in one open window."""

    groups: Groups
    attempts: dict[tuple[str, int], None] = field(default_factory=dict)

    @property
    def size(self) -> int:
        return self.groups.size + _OVERHEAD * (len(self.groups) + len(self.attempts))


class Source:
    def __init__(self, first: Question) -> None:
        self.stream = first.stream
        self.since = first.since_microseconds
        """It has vouched for all before this."""
        self.is_current = False
        self.asked: Question | None = None
        self.silent_since: float | None = None
        """When it last answered or fell behind, if it is behind."""
        self.is_late = self.is_removed = False
        self.error = ""
        """Why it can vouch for no more. The subscription ends there."""
        self.tallies: dict[int, _Tally] = {}
        """By window, in ascending order."""
        self.skipped: dict[Run, int] = {}
        """Each with its window."""
        self.holes: list[Hole] = []
        """Those of its last answer."""
        self._first = first
        self._epochs = [(0, first.epoch)]
        """The one to ask with, from each time on."""

    def epoch_at(self, time: int) -> int:
        return next(epoch for start, epoch in reversed(self._epochs) if start <= time)

    def question(self, window: int) -> Question:
        """The next to ask. `window` is the one that holds `since`."""
        skipped = sorted(run for run, at in self.skipped.items() if at >= window)
        stream, totals, filters = self._first[:3]
        asked = Question(stream, totals, filters, self.since, self.is_current, skipped, 0)
        if epoch := self.epoch_at(self.since):
            return asked._replace(epoch=epoch)
        return Question(*asked[:7], *self._first[7:])

    def remove(self) -> None:
        """Stop waiting for it. What it has given so far still counts."""
        self.since, self.asked = _NEVER, None
        self.is_removed, self.is_current, self.is_late = True, True, False

    def move_on(self, answer: Answer) -> None:
        if answer.epoch != self.epoch_at(self.since):
            # Whoever asks again from before a lost log must be told of it again.
            has_lost = any(each.loss.reason == "restarted" for each in answer.holes)
            start = answer.until_microseconds if has_lost else self.since + 1
            self._epochs = [
                *(each for each in self._epochs if each[0] < start),
                (start, answer.epoch),
            ]
        self.since, self.is_current = answer.until_microseconds, answer.is_current
        self.asked = self.silent_since = None
        self.holes = answer.holes


class Window(NamedTuple):
    start: int
    groups: Groups
    runs: list[Run]
    has_hole: bool


class Merging:
    def __init__(self, totals: Totals, start: int, spans: Spans, budget: Budget) -> None:
        self.closed_until = start
        self.sources: dict[str, Source] = {}
        self.holes: list[tuple[int, int]] = []
        """The first and last time of each stretch in which events may be missing."""
        self.size = 0
        """About how many bytes the open windows hold."""
        self.resends = Resends(spans)
        self._totals = totals
        self._budget = budget

    def take(self, source: Source, answer: Answer) -> Matching:
        """Add the answer to its question."""
        assert source.asked
        if answer.error:
            source.error, source.asked = answer.error, None
            return
        for priority in answer.priorities:
            if (stream := stream_name(origin_of(source.stream), priority)) not in self.sources:
                self.sources[stream] = Source(source.asked._replace(stream=stream))
        source.move_on(answer)
        self.holes += (hole[1:] for hole in answer.holes)
        copies: list[Copy] = []
        for window, groups, runs in answer.partials:
            tally = source.tallies.setdefault(window, _Tally(Groups(self._totals)))
            before = tally.size
            for packed in groups:
                yield from self._spend(
                    tally.groups.merge_packed(packed) * len(self._totals.columns)
                )
            for run in runs:
                tally.attempts[run.publisher, run.attempt] = None
                copies += self.resends.add(window, source.stream, run)
                yield from self._spend(1)
            self.size += tally.size - before
            if excess := tally.groups.excess:
                self._rewind(source, window)
                source.error = excess
                break
        for window, stream, run in copies:
            if (other := self.sources[stream]).is_removed:
                self.holes.append((window, window))
            elif run not in other.skipped:
                other.skipped[run] = window
                self._rewind(other, window)

    def close_next(self, until: int) -> Generator[None, None, Window | None]:
        """Close the first window. If it is empty, close all that are, up to `until`."""
        start, sources = self.closed_until, [each for _, each in sorted(self.sources.items())]
        first = min((next(iter(each.tallies)) for each in sources if each.tallies), default=until)
        end = min(first, until) if first > start else start + self._totals.every_microseconds
        groups, runs = Groups(self._totals), list[Run]()
        for source in sources:
            if tally := source.tallies.get(start):
                runs += self._drop(source, start)
                for _ in groups.merge(tally.groups):
                    yield from self._spend(len(self._totals.columns))
                if excess := groups.excess:
                    raise TotalsError(excess)
            source.skipped = {run: at for run, at in source.skipped.items() if at >= end}
            if source.since < end:
                source.since, source.is_current, source.asked = end, False, None
        for run in runs:
            self.resends.spans.extend(run, run.first, run.last)
        has_hole = any(first < end and start <= last for first, last in self.holes)
        self.closed_until, self.holes = end, [each for each in self.holes if each[1] >= end]
        return Window(start, groups, runs, has_hole) if first == start else None

    def _rewind(self, source: Source, window: int) -> None:
        for each in [each for each in source.tallies if each >= window]:
            self._drop(source, each)
        source.since, source.is_current, source.asked = min(source.since, window), False, None
        source.error = ""

    def _drop(self, source: Source, window: int) -> list[Run]:
        tally = source.tallies.pop(window)
        self.size -= tally.size
        return self.resends.remove(window, source.stream, tally.attempts)

    def _spend(self, units: int) -> Matching:
        self._budget.left -= units
        if self._budget.left < 0:
            yield
