"""Counting the events in this broker's logs that readers have yet to be sent.

- Only an event that matches counts, so the log is read from each reader's position on.
- A question's readers take turns, a page at a time, until its time is up. A count that has not
  reached the end by then is a lower bound.
- A long count is remembered. If its reader has not moved, the next question goes on from there.
"""

from collections import OrderedDict, deque
from collections.abc import Callable, Generator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, NamedTuple

from contrada.covering.reserved import TO
from contrada.protocol import cbor
from contrada.protocol.batch import Batch
from contrada.protocol.expiry import unexpired
from contrada.protocol.frames import FROM_THE_OLDEST, Page, Part, Position, Resume, Stamp
from contrada.protocol.instant import microseconds
from contrada.protocol.priorities import origin_of
from contrada.router.core.parts import Parts
from contrada.router.core.scheduler import Matching
from contrada.router.core.storage import ENTRY_OVERHEAD
from contrada.router.core.streams.fetch_filters import index_of
from contrada.router.core.streams.log import Log
from contrada.router.core.streams.pages import PageRead, RawFetch

# An age is out of date by the time that the question took to come. This makes it err early.
_TRAVEL_SECONDS = 0.5
_MAX_REMEMBERED = 256
_PAGES_WORTH_REMEMBERING = 4
# A burst says little of the rate at which a log will fill.
_LEAST_SECONDS_FOR_A_RATE = 60.0


class Reader(NamedTuple):
    filters: list[str] | None
    """None matches every event."""
    mailbox: str | None
    start: Resume
    """Its age is counted back from now."""


class Question(NamedTuple):
    readers: list[Reader]
    age_seconds: float
    """How long ago their cursors were true. What was logged since does not count."""
    seconds: float
    """For how long to count."""


class Count(NamedTuple):
    """For one reader, by its place in the question, and one stream."""

    reader: int
    origin: str
    events: int
    microseconds: int
    """When the oldest was logged."""
    is_whole: bool
    has_gap: bool
    seconds_left: float | None
    """Until the retention drops the oldest."""


class Answer(NamedTuple):
    clocks: dict[str, int]
    """Those of the origins whose logs are here."""
    counts: list[Count]
    """Without those that are known to be 0."""


class _Task(NamedTuple):
    log: Log
    filters: tuple[str, ...] | None
    mailbox: str | None
    position: Position | None
    since_microseconds: int


@dataclass(slots=True)
class _Tally:
    position: Position | None
    events: int = 0
    oldest: Stamp | None = None
    size: int = 0
    """Of all that the log has from the oldest up to `position`."""
    pages: int = 0
    is_whole: bool = False
    has_gap: bool = False
    may_expire: bool = False


@dataclass(slots=True)
class _Job:
    reply: Callable[[dict[str, Any]], None] | None
    until: dict[Log, int]
    readers: dict[_Task, list[int]] = field(default_factory=dict)
    tallies: dict[_Task, _Tally] = field(default_factory=dict)
    turns: deque[_Task] = field(default_factory=deque)


class Counting:
    def __init__(self, parts: Parts) -> None:
        self._parts, self._context = parts, parts.context
        self._reading: dict[int, _Job] = {}
        self._remembered: OrderedDict[_Task, _Tally] = OrderedDict()

    def answer(self, question: Question, reply: Callable[[dict[str, Any]], None]) -> None:
        feeds = self._parts.feeds
        logs = [log for stream, log in feeds.logs.items() if feeds.serves(stream)]
        job = _Job(reply, {log: _ago(log, question.age_seconds) for log in logs})
        for number, reader in enumerate(question.readers):
            for log in logs:
                if log.head or any(each[0] == log.stream for each in reader.start.cursor):
                    job.readers.setdefault(_task(log, reader), []).append(number)
        for task in job.readers:
            tally = job.tallies[task] = self._recalled(task)
            tally.is_whole = _has_nothing_from(tally.position, task.log, job.until[task.log])
            if not tally.is_whole:
                job.turns.append(task)
        if job.turns:
            self._context.scheduler.after(question.seconds, partial(self._finish, job))
        self._take_turn(job)

    def on_page(self, signal: PageRead) -> bool:
        if job := self._reading.pop(signal.page.request, None):
            self._context.scheduler.match(self._count(job, signal.page))
        return job is not None

    def _recalled(self, task: _Task) -> _Tally:
        floor, start = task.log.floor, task.position
        is_kept = (
            start.sequence >= floor.sequence
            if start
            else task.since_microseconds > floor.microseconds
        )
        known = self._remembered.get(task) if is_kept else None
        return replace(known) if known else _Tally(start)

    def _take_turn(self, job: _Job) -> None:
        if not (job.turns and job.reply):
            self._finish(job)
            return
        task, request = job.turns[0], next(self._parts.catch_up.numbers)
        self._reading[request] = job
        position, since = job.tallies[task].position, task.since_microseconds
        self._parts.pages.read(RawFetch(request, [], task.log.stream, position, since, 0, None))

    def _count(self, job: _Job, page: Page) -> Matching:
        tally = job.tallies[task := job.turns.popleft()]
        log, end = task.log, page.end
        assert end
        if tally.position or task.since_microseconds != FROM_THE_OLDEST:
            tally.has_gap |= any(tally.position or each.end for each in page.losses)
        tally.is_whole = end.sequence >= log.head
        for part in page.parts:
            if part.stamp.microseconds > job.until[log]:
                first = part.stamp.sequence + (part.offsets or [0])[0]
                end, tally.is_whole = Position(end.epoch, first), True
                break
            if events := (yield from self._owed(task, part)):
                tally.events += events
                tally.oldest = tally.oldest or part.stamp
                tally.may_expire |= bool(part.stamp.sent_microseconds)
            if tally.oldest:
                tally.size += len(part.body) + ENTRY_OVERHEAD
        tally.position, tally.pages = end, tally.pages + 1
        if not tally.is_whole:
            job.turns.append(task)
        self._parts.propagation.after_sending(partial(self._take_turn, job), costly=True)

    def _owed(self, task: _Task, part: Part) -> Generator[None, None, int]:
        """As delivery would decide it."""
        batch, stamp = Batch(part.body), part.stamp
        if batch.forgets:
            return 0
        names, rows, _ = batch.contents
        matching: Sequence[int] = range(len(rows))
        if task.filters is not None and (index := index_of(*task.filters)) is not None:
            matching = yield from index.select_within(self._context.scheduler.budget, names, rows)
        if task.mailbox or TO in names:
            addressees = batch.column(TO)
            matching = [at for at in matching if addressees[at] == task.mailbox]
        if not stamp.sent_microseconds:
            return len(matching)
        now = stamp.sent_microseconds + task.log.time.age_of(stamp.microseconds)
        return len(set(unexpired(batch, now)).intersection(matching))

    def _finish(self, job: _Job) -> None:
        reply, job.reply = job.reply, None
        if reply is None:
            return
        counts = []
        for task, tally in job.tallies.items():
            if tally.pages >= _PAGES_WORTH_REMEMBERING and not tally.may_expire:
                self._remembered.pop(task, None)
                self._remembered[task] = replace(tally)
                if len(self._remembered) > _MAX_REMEMBERED:
                    self._remembered.popitem(last=False)
            if tally.events or tally.has_gap or not tally.is_whole:
                origin, left = origin_of(task.log.stream), self._seconds_left(task.log, tally)
                time = tally.oldest.microseconds if tally.oldest else 0
                counts += [
                    Count(reader, origin, tally.events, time, tally.is_whole, tally.has_gap, left)
                    for reader in job.readers[task]
                ]
        clocks = {origin_of(log.stream): log.time.read_clock() for log in job.until}
        reply({"answer": cbor.encode(Answer(clocks, counts))})

    def _seconds_left(self, log: Log, tally: _Tally) -> float | None:
        """By age, or by size if the log goes on filling as it has since the oldest event."""
        origin = self._context.cluster.brokers.get(origin_of(log.stream))
        if not (origin and tally.oldest and tally.position):
            return None
        first, age = tally.oldest.sequence, log.time.age_of(tally.oldest.microseconds) / 1e6
        size = tally.size * max(1, log.head - first) / max(1, tally.position.sequence - first)
        rate = size / max(age, _LEAST_SECONDS_FOR_A_RATE)
        retention = origin.retention
        return max(0.0, min(retention.max_age - age, (retention.max_size - size) / rate))


def _task(log: Log, reader: Reader) -> _Task:
    filters, start = None if reader.filters is None else tuple(reader.filters), reader.start
    for stream, epoch, sequence in start.cursor:
        if stream == log.stream:
            return _Task(log, filters, reader.mailbox, Position(epoch, sequence), 0)
    since = start.since_microseconds
    if since is None:
        since = dict(start.clocks or ()).get(origin_of(log.stream))
    if since is None:
        since = _ago(log, start.age_seconds + _TRAVEL_SECONDS)
    return _Task(log, filters, reader.mailbox, None, since)


def _ago(log: Log, seconds: float) -> int:
    # A burst may have put the stamps a little ahead of the clock.
    now = max(log.time.read_clock(), log.last_microseconds)
    return log.time.clock.before(now, microseconds(min(max(0, seconds), now / 1e6)))


def _has_nothing_from(position: Position | None, log: Log, until: int) -> bool:
    """Most readers are at the head, or were when they were asked, and need no page."""
    if not position or position.epoch != log.epoch or position.sequence < log.floor.sequence:
        return False
    if not log.holds(position.sequence, 0):
        return False
    entry = next(log.entries_from(position.sequence, 0), None)
    return entry is None or entry.stamp.microseconds > until
