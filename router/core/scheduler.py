"""When things run. Long work is done in slices, so that heartbeats and events never wait long.

A *task* is a plain call, such as handling one frame or one timer. It runs to its end.

A *signal* is how a part tells the layers above it what has happened. Signals queue up, and are
handed out in order after the task, or at a job's next `yield`.

A *matching job* matches events against filters:

1. It starts at once, and as a rule ends at once. Only if it uses up the input's budget is it left
   half done, to go on at the following ticks.
2. Meanwhile only heartbeats, handshakes and the signals of the job's own task are handled. So the
   outcome is that of matching without a break.
3. Other tasks wait, and then run in the order in which they came.
4. `match` may return before the job is done, so its caller must change nothing that the job reads.

A *background job*, such as a change of routes, holds nothing up. Tasks run between its slices.
"""

import heapq
import math
from collections import deque
from collections.abc import Callable, Iterator
from itertools import count

from contrada.covering.matching.match_index import Budget
from contrada.router.core.tuning import Tuning

Task = Callable[[], object]
Matching = Iterator[None]
"""A matching job. It yields whenever the budget is used up."""
Work = Iterator[int]
"""A background job. It yields the cost of each piece, in short filters handled."""

HANDLE_SIGNALS = 0
"""For a background job to yield, if all that it wants is to have its signals handled."""

_COST_OF_A_TASK = 100


class Signal:
    """Subclasses are dataclasses, each beside the part that emits it."""

    __slots__ = ()


class Scheduler:
    def __init__(self, tuning: Tuning, now: float, hand_out: Callable[[Signal], None]) -> None:
        self.budget = Budget(tuning.matching_slice)
        self.is_matching = False
        self.is_busy = False
        """A matching job is half done, or some task still waits."""
        self._tuning = tuning
        self._now = now
        self._hand_out = hand_out
        self._signals: deque[Signal | Task] = deque()
        self._waiting: deque[Task] = deque()
        self._matching: deque[Matching] = deque()
        self._background: deque[Work] = deque()
        self._background_is_half_done = self._background_is_waiting = False
        self._timers: list[tuple[float, int, Task, bool]] = []
        self._timer_numbers = count()

    # For the parts

    def emit(self, signal: Signal) -> None:
        """Have the router hand this to the parts that listen, after the present task."""
        self._signals.append(signal)

    def after_signals(self, task: Task) -> None:
        """Run a task once the signals that were emitted so far have been handled."""
        self._signals.append(task)

    def match(self, job: Matching) -> None:
        """Start a matching job, or queue it behind the one that is half done."""
        self._matching.append(job)
        if len(self._matching) == 1:
            self._advance_match()

    def in_background(self, job: Work) -> None:
        """Queue a background job. Its first slice runs at the end of this input."""
        self._background.append(job)

    def after(self, seconds: float, task: Task, *, punctual: bool = False) -> None:
        """Set a timer. It cannot be cancelled, so its task checks whether it is still wanted.

        A punctual one never waits, and so must be harmless to a matching job that is half done.
        """
        timer = self._now + seconds, next(self._timer_numbers), task, punctual
        heapq.heappush(self._timers, timer)

    def every(self, seconds: float, task: Task, *, punctual: bool = False) -> None:
        """Set a timer that repeats for good."""

        def repeat() -> None:
            self.after(seconds, repeat, punctual=punctual)
            task()

        self.after(seconds, repeat, punctual=punctual)

    # For the router

    @property
    def deadline(self) -> float:
        """When the next tick is due, on the steady clock."""
        if self.is_busy or self._background:
            return -math.inf
        return self._timers[0][0] if self._timers else math.inf

    def begin_input(self, now: float) -> None:
        """Each input has a budget of its own for matching."""
        self._now = now
        self.budget.left = self._tuning.matching_slice

    def run(self, task: Task) -> None:
        """Run a task now, or else behind all that wait."""
        if self.is_busy:
            self._waiting.append(task)
        else:
            task()
            self.flush_signals()

    def flush_signals(self) -> None:
        """Hand out the signals, including those that their handlers emit."""
        while self._signals:
            if isinstance(signal := self._signals.popleft(), Signal):
                self._hand_out(signal)
            else:
                signal()

    def tick(self, between_tasks: Task) -> None:
        """Do a slice of everything that is due."""
        while self._matching and self._advance_match():
            self.flush_signals()
        self.flush_signals()
        while not self.is_matching and self._waiting and self.budget.left > 0:
            between_tasks()
            self.budget.left -= _COST_OF_A_TASK
            self._waiting.popleft()()
            self.flush_signals()
        self.is_busy = self.is_matching or bool(self._waiting)
        while self._timers and self._timers[0][0] <= self._now:
            _, _, task, punctual = heapq.heappop(self._timers)
            if punctual:
                task()
                self.flush_signals()
            else:
                self.run(task)
        if self._background and not self._background_is_waiting:
            self._background_is_waiting = True
            self.run(self._resume_background)

    def end_input(self) -> None:
        """Start any new background job. A long one goes on only at ticks, not at every input."""
        self.flush_signals()
        if self._background and not (self._background_is_half_done or self.is_busy):
            self._advance_background()

    def _advance_match(self) -> bool:
        """True if the first job has ended."""
        for _ in self._matching[0]:
            self.is_matching = self.is_busy = True
            return False
        self._matching.popleft()
        self.is_matching = bool(self._matching)
        self.is_busy |= self.is_matching
        return True

    def _resume_background(self) -> None:
        self._background_is_waiting = False
        self._advance_background()

    def _advance_background(self) -> None:
        left = self._tuning.background_slice
        while self._background:
            self._background_is_half_done = True
            for cost in self._background[0]:
                if self._signals:
                    self.flush_signals()
                left -= cost
                if left <= 0 or self.is_matching:
                    return
            self._background.popleft()
            self._background_is_half_done = False
            self.flush_signals()


class Backlog:
    """The tasks for all that one connection brought while the router was busy, in order."""

    __slots__ = ("_scheduler", "_tasks")

    def __init__(self, scheduler: Scheduler) -> None:
        self._scheduler = scheduler
        self._tasks: deque[Task] | None = None

    def __bool__(self) -> bool:
        return bool(self._tasks)

    def add(self, task: Task) -> None:
        if self._tasks is None:
            self._tasks = deque([task])
            self._scheduler.run(self._work_off)
        else:
            self._tasks.append(task)

    def clear(self) -> None:
        self._tasks = None

    def _work_off(self) -> None:
        while self._tasks and not self._scheduler.is_matching:
            self._tasks.popleft()()
            self._scheduler.flush_signals()
        if self._tasks:
            # To the back of the line, so that one publisher's burst keeps nobody else waiting.
            self._scheduler.run(self._work_off)
        else:
            self._tasks = None
