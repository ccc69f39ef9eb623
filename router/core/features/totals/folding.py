"""An origin answers a question by folding a stretch of its log.

- It reads the log as any reader does, so it is paced beside live events, and meets the same losses.
- An answer ends where a window does, or at a whole minute of a longer one. So those who began at
  different times soon ask equal questions. It ends early if it is large, or has taken long.
- If that time has yet to come, it folds the events as they are logged, and answers then.
- The log's clock never goes back, so the answer is final. Only a restart with the clock set back
  can date an event before it, and such an event is a `late` gap.
"""

import math
from collections.abc import Callable, Generator
from dataclasses import replace
from functools import lru_cache

from contrada.covering.filter import parse_shared
from contrada.covering.query import split_query
from contrada.covering.reserved import TO
from contrada.covering.totals import Totals
from contrada.errors import FilterError
from contrada.protocol.batch import Batch
from contrada.protocol.frames import (
    FROM_THE_OLDEST,
    Answer,
    Hole,
    Loss,
    Page,
    Part,
    Partial,
    Question,
    Run,
    Stamp,
)
from contrada.protocol.limits import MIB
from contrada.protocol.priorities import NORMAL, priority_of
from contrada.router.core.features.totals.groups import Groups
from contrada.router.core.parts import Parts
from contrada.router.core.routing.quenched import may_have_wanted
from contrada.router.core.scheduler import Matching
from contrada.router.core.streams.fetch_filters import index_of
from contrada.router.core.streams.pages import RawFetch
from contrada.router.core.streams.repair import FetchArrived

_LONGEST_WAIT_MICROSECONDS = 60_000_000
_LONGEST_READ_SECONDS = 1.0
_POLL_SECONDS = 1.0
_LEAST_POLL_SECONDS = 0.002
_MAX_ANSWER_SIZE = 4 * MIB
_RUN_SIZE = 40
_COST_OF_PACKING = 3000


class Folding:
    def __init__(
        self, parts: Parts, request: int, question: Question, send: Callable[[Answer], None]
    ) -> None:
        self.is_cancelled = False
        self._parts, self._context = parts, parts.context
        self._question, self._send = question, send
        self._log = parts.logs[question.stream]
        since = question.owed_from_microseconds or question.since_microseconds
        # An epoch that its log has kept says nothing of the part of a window that came before.
        running = 0 if self._log.history.spans(question.running_epoch) else question.running_epoch
        self._fetch = RawFetch(
            request,
            [],
            question.stream,
            None,
            max(since, FROM_THE_OLDEST),
            question.epoch or running,
            None,
            was_running=bool(question.epoch or running),
            first_epoch=question.first_epoch,
        )
        self._skipped: dict[tuple[str, int], list[range]] = {}
        for publisher, attempt, first, last in question.skipped:
            self._skipped.setdefault((publisher, attempt), []).append(range(first, last + 1))
        self._windows: dict[int, tuple[Groups, dict[tuple[str, int], Run]]] = {}
        self._holes: dict[Loss, Hole] = {}
        self._late: Hole | None = None
        self._notices: list[Part] = []
        self._size = self._until = self._logged_until = 0
        self._give_up_at = math.inf

    def begin(self) -> None:
        """`send` is called with the answer, now or later."""
        question, since = self._question, self._question.since_microseconds
        try:
            self._totals = _totals_of(question.totals)
            self._filters = list(map(parse_shared, question.filters))
        except FilterError as error:
            self._fail(f"broker {self._context.name} cannot read this query: {error}")
            return
        next_window = self._totals.window_of(since) + self._totals.every_microseconds
        next_cut = min(
            next_window, since - since % _LONGEST_WAIT_MICROSECONDS + _LONGEST_WAIT_MICROSECONDS
        )
        self._until = max(next_cut if question.waits else since, self._last_cut())
        if self._until == since:
            self._send(Answer(since, question.epoch, True, [], [], [], self._other_priorities()))
        else:
            self._read()

    def on_page(self, page: Page) -> Matching:
        """Fold a page that it asked for, and then answer or read on."""
        context, since = self._context, self._question.since_microseconds
        yield from self._note_losses(page)
        for part in page.parts:
            time = part.stamp.microseconds
            if time > since and self._size >= _MAX_ANSWER_SIZE:
                self._until = min(self._until, time)
            if time >= self._until:
                yield from self._finish()
                return
            if excess := (yield from self._fold(part)):
                yield from self._stop_at(self._totals.window_of(time), excess)
                return
            if time >= since and context.now.steady >= self._give_up_at:
                self._until = time + 1
        self._fetch = replace(self._fetch, position=page.end)
        if not page.fence:
            self._parts.propagation.after_sending(self._read, costly=True)
        elif self._logged_until >= self._until:
            yield from self._finish()
        else:
            self._give_up_at = math.inf
            seconds = min((self._until - context.read_clock()) / 1e6, _POLL_SECONDS)
            context.scheduler.after(max(seconds, _LEAST_POLL_SECONDS), self._read)

    def _stop_at(self, window: int, excess: str) -> Matching:
        """The windows before one that is too large are still answered."""
        if window <= self._question.since_microseconds:
            self._fail(excess)
            return
        del self._windows[window]
        self._until = window
        yield from self._finish()

    def _read(self) -> None:
        if not self.is_cancelled:
            context = self._context
            self._give_up_at = min(self._give_up_at, context.now.steady + _LONGEST_READ_SECONDS)
            self._logged_until = self._log.uncommitted_since or context.pin_time()
            context.emit(FetchArrived(self._fetch))

    def _last_cut(self) -> int:
        now = self._context.read_clock()
        is_long = self._totals.every_microseconds > _LONGEST_WAIT_MICROSECONDS
        return max(self._totals.window_of(now), is_long * (now - now % _LONGEST_WAIT_MICROSECONDS))

    def _note_losses(self, page: Page) -> Matching:
        since, log = self._question.since_microseconds, self._log
        for loss in page.losses:
            end = (
                log.floor.microseconds
                if loss.reason == "expired"
                else log.history.born_microseconds
            )
            self._holes[loss] = Hole(loss, since, max(since, end))
        for notice in page.quenched:
            if (yield from may_have_wanted(notice, self._filters, self._context.scheduler.budget)):
                loss = Loss(notice.sequence, None, "quenched")
                self._holes[loss] = Hole(loss, min(since, notice.microseconds), notice.microseconds)

    def _fold(self, part: Part) -> Generator[None, None, str | None]:
        """Returns the limit that its window has passed, if any."""
        stamp, batch, budget = part.stamp, Batch(part.body), self._context.scheduler.budget
        names, rows, _ = batch.contents
        budget.left -= len(rows)
        addressees = batch.column(TO) if TO in names else None
        if addressees and str(addressees[0]) in self._parts.delivery.control_addresses:
            self._notices.append(part)
        if batch.forgets or not (index := index_of(*self._question.filters)):
            return None
        matching = yield from index.select_within(budget, names, rows)
        if addressees:
            matching = [at for at in matching if addressees[at] is None]
        if skipped := self._skipped.get(key := (stamp.publisher, stamp.attempt)):
            matching = [at for at in matching if not any(stamp.number + at in r for r in skipped)]
        if not matching:
            return None
        if (time := stamp.microseconds) < self._question.since_microseconds:
            self._note_late(stamp, part.rows)
            return None
        if (window := self._totals.window_of(time)) not in self._windows:
            self._windows[window] = Groups(self._totals), {}
        groups, runs = self._windows[window]
        before = groups.size + _RUN_SIZE * len(runs)
        groups.fold(names, [rows[at] for at in matching], time)
        run = runs.get(key) or Run(*key, stamp.number + matching[0], 0)
        runs[key] = run._replace(last=stamp.number + matching[-1])
        self._size += groups.size + _RUN_SIZE * len(runs) - before
        self._context.counters["events_folded"] += len(matching)
        budget.left -= len(matching) * len(self._totals.columns)
        if budget.left < 0:
            yield
        return groups.excess

    def _note_late(self, stamp: Stamp, rows: int) -> None:
        """Unless its window has been closed without it, the event only precedes the first."""
        question, time = self._question, stamp.microseconds
        if 0 < question.epoch != stamp.epoch or 0 < question.owed_from_microseconds <= time:
            first = self._late or Hole(Loss(stamp.sequence, None, "late"), time, time)
            loss = first.loss._replace(end=stamp.sequence + rows)
            self._late = Hole(loss, first.start_microseconds, time)

    def _finish(self) -> Matching:
        until, budget, partials = self._until, self._context.scheduler.budget, []
        for window, (groups, runs) in self._windows.items():
            partials.append(Partial(window, [], list(runs.values())))
            for packed in groups.packed():
                partials[-1].groups.append(packed)
                budget.left -= min(len(groups), _COST_OF_PACKING)
                if budget.left < 0:
                    yield
        holes = [
            hole._replace(end_microseconds=min(hole.end_microseconds, until - 1))
            for hole in filter(None, [*self._holes.values(), self._late])
        ]
        # The next question must meet the loss of an earlier log again, until it is past that.
        is_past = until > self._log.history.born_microseconds
        epoch = self._log.epoch if is_past or not _has_restart(holes) else self._question.epoch
        is_current, others = until >= self._last_cut(), self._other_priorities()
        self._send(Answer(until, epoch, is_current, partials, holes, self._notices, others))

    def _other_priorities(self) -> list[int]:
        if priority_of(self._question.stream) != NORMAL:
            return []
        others = (each for each in self._parts.writers if each.priority != NORMAL)
        return [each.priority for each in others if each.log.head or each.log.uncommitted_since]

    def _fail(self, reason: str) -> None:
        self._send(Answer(self._question.since_microseconds, 0, False, [], [], [], [], reason))


def _has_restart(holes: list[Hole]) -> bool:
    return any(each.loss.reason == "restarted" for each in holes)


@lru_cache(maxsize=256)
def _totals_of(text: str) -> Totals:
    if not isinstance(totals := split_query(text)[0], Totals):
        raise FilterError("it asks for no totals")
    return totals
