"""A broker's two clocks. Stepping the wall clock changes neither an age nor an order.

`LogClock` dates events. It follows the wall clock forward, and remembers each step, so that the
steady clock alone decides how old an event is. Logs are searched by time, so it never goes back
past a stamp. When the wall clock is set back further, it runs slow until that has caught up.

`HybridClock` is the hybrid logical clock that orders retained values.
It runs with the steady clock, and jumps ahead to any time that it hears, the log's included.
See Kulkarni, Demirbas and others, "Logical Physical Clocks", 2014.
"""

from bisect import bisect_right
from collections.abc import Iterable, Sequence
from operator import attrgetter
from typing import NamedTuple, Protocol

from contrada.protocol.instant import Instant, microseconds

MAX_SEGMENTS = 1000
_SLOW_RATE = 0.1
_LEAST_STEP_FORWARD = 2_000
# A thread that is paused between reading the two clocks seems to see a small step back.
_LEAST_STEP_BACK = 100_000
_JUMP_WORTH_TELLING = 50_000
_LATEST = 2**62


class Segment(NamedTuple):
    """A stretch in which the log's clock ran evenly. All times are in microseconds."""

    start: int
    elapsed: int
    """At its start, on a scale that has no steps."""
    epoch: int
    is_slow: bool = False
    downtime: int = 0
    """Just before it, the time for which only the wall clock vouches, as the broker restarted."""
    ahead: int = 0
    """Of the wall clock, at its start."""

    def reading_at(self, elapsed: int) -> int:
        """What the log's clock read when so much had elapsed."""
        passed = elapsed - self.elapsed
        return self.start + (round(passed * _SLOW_RATE) if self.is_slow else passed)

    def elapsed_at(self, reading: int) -> int:
        """The inverse of `reading_at`."""
        passed = reading - self.start
        return self.elapsed + (round(passed / _SLOW_RATE) if self.is_slow else passed)


class Timeline:
    """How a log's clock has run."""

    def __init__(self, segments: Iterable[Segment]) -> None:
        self._segments = list(segments) or [Segment(0, 0, 0)]

    def reading_at(self, elapsed: int) -> int:
        """What it reads once so much has elapsed, if it is not set meanwhile."""
        return max(0, self._segments[-1].reading_at(elapsed))

    def between(self, earlier: int, later: int) -> int:
        """The time that passed from one reading to another."""
        return max(0, self._elapsed_at(later) - self._elapsed_at(earlier))

    def before(self, reading: int, passed: int) -> int:
        """What it read that long before it read this."""
        elapsed = self._elapsed_at(reading) - passed
        segments = self._segments
        following = max(1, bisect_right(segments, elapsed, key=attrgetter("elapsed")))
        found = max(0, segments[following - 1].reading_at(elapsed))
        return min(found, segments[following].start) if following < len(segments) else found

    def downtime_since(self, epoch: int) -> int:
        """For how long the broker has been down, in all, since that run of it."""
        return sum(each.downtime for each in self._segments if each.epoch > epoch)

    def end_of(self, epoch: int) -> int:
        """Nothing that a later run has logged is dated before this."""
        return next((each.start for each in self._segments if each.epoch > epoch), _LATEST)

    def _elapsed_at(self, reading: int) -> int:
        segments = self._segments
        following = max(1, bisect_right(segments, reading, key=attrgetter("start")))
        found = segments[following - 1].elapsed_at(reading)
        return min(found, segments[following].elapsed) if following < len(segments) else found


class Timekeeper(Protocol):
    """The clock of a log: the context for this broker's own, and an estimate for a copy."""

    @property
    def clock(self) -> Timeline: ...
    def read_clock(self) -> int: ...
    def pin_time(self) -> int: ...
    def age_of(self, time: int) -> int: ...


class LogClock(Timeline):
    def __init__(self, stored: Sequence[Segment], last: int, epoch: int, now: Instant) -> None:
        """`last` is the latest time in the logs."""
        self.unsaved: list[Segment] = []
        wall = microseconds(now.wall)
        kept = (each for each in stored if each.start <= last or each.start - each.ahead <= wall)
        super().__init__(kept)
        latest = self._segments[-1]
        last = max(last, latest.start)
        self._reading = start = max(last + 1, wall)
        self._stamped = start - 1
        until = self._elapsed_at(last)
        elapsed = max(until + 1, latest.elapsed + wall - (latest.start - latest.ahead))
        self._elapsed_less_steady = elapsed - round(now.steady * 1e6)
        self._begin(Segment(start, elapsed, epoch, False, elapsed - until, start - wall))

    def read(self, now: Instant) -> int:
        """The time now. A step of the wall clock begins a new segment."""
        segment, wall = self._segments[-1], microseconds(now.wall)
        elapsed = self.elapsed(now)
        expected = segment.reading_at(elapsed)
        if wall < expected - _LEAST_STEP_BACK and not segment.is_slow:
            # A step forward that dated nothing is simply undone.
            while len(self._segments) > 1 and self._segments[-1].start > self._stamped + 1:
                self._segments.pop()
            self._reading = max(self._stamped, wall, self._segments[-1].reading_at(elapsed))
            ahead = self._reading - wall
            self._begin(Segment(self._reading, elapsed, segment.epoch, ahead > 0, ahead=ahead))
            return self._reading
        self._reading = max(self._reading, wall, expected)
        if wall >= expected + (0 if segment.is_slow else _LEAST_STEP_FORWARD):
            self._begin(Segment(self._reading, elapsed, segment.epoch))
        return self._reading

    def pin(self, now: Instant) -> int:
        """A reading that may be kept, as no later one is lower."""
        self._stamped = max(self._stamped, (reading := self.read(now)) - 1)
        return reading

    def stamp(self, now: Instant) -> int:
        """The same, raised if need be so that no two are equal."""
        self._stamped = max(self._stamped + 1, self.read(now))
        return self._stamped

    def elapsed(self, now: Instant) -> int:
        """The time on the scale that has no steps."""
        return self._elapsed_less_steady + round(now.steady * 1e6)

    def note_saved(self, segments: list[Segment]) -> None:
        """These segments are now on disk."""
        if segments:
            self.unsaved = [each for each in self.unsaved if each not in segments]

    def _begin(self, segment: Segment) -> None:
        self._segments = [*self._segments[1 - MAX_SEGMENTS :], segment]
        unsaved = (each for each in self.unsaved[1 - MAX_SEGMENTS :] if each.start <= segment.start)
        self.unsaved = [*unsaved, segment]


class HybridClock:
    def __init__(self, start: int, now: Instant) -> None:
        start = min(start, _LATEST)
        self._less_steady = self._told = start - round(now.steady * 1e6)
        self._latest = start

    def read(self, now: Instant) -> int:
        return max(self._latest, self._less_steady + round(now.steady * 1e6))

    def stamp(self, dated: int, now: Instant) -> int:
        """Later than all that it has given out or heard, and no earlier than the event's date."""
        self.hear(dated - 1, now)
        self._latest = max(self._latest + 1, self.read(now))
        return self._latest

    def hear(self, time: int, now: Instant) -> None:
        """Jump ahead to another clock's time, if that is later."""
        if time > self._latest:
            self._latest = time = min(time, _LATEST)
            self._less_steady = max(self._less_steady, time - round(now.steady * 1e6))

    def take_jump(self) -> bool:
        """Whether it has jumped so far that the neighbours should hear of it at once."""
        if has_jumped := self._less_steady > self._told + _JUMP_WORTH_TELLING:
            self._told = self._less_steady
        return has_jumped
