"""Matching in slices, so that heartbeats go on however long a batch takes.

1. A job runs at once, and as a rule ends at once. Only if it uses up the input's budget is it left
   half done, and goes on at the following ticks.
2. While one is half done the router is *held*: nothing may change a table, a feed or a queue. So
   the outcome is that of matching without a break. Only heartbeats and handshakes go on.
3. Other inputs and timers wait, and then take their turns in the order in which they came.
4. Whoever starts a job must leave nothing to do afterwards that the job would notice.
"""

from collections import deque
from collections.abc import Callable, Iterator

from contrada.covering.matching.match_index import Budget

Steps = Iterator[None]
"""Yields whenever the budget is used up."""

# Some tens of milliseconds.
_SLICE = 30_000
_COST_OF_A_TURN = 100


class Turns:
    def __init__(self) -> None:
        self.budget = Budget(_SLICE)
        self.is_held = False
        self.is_busy = False
        """It is held, or something still waits for its turn."""
        self._jobs: deque[Steps] = deque()
        self._waiting: deque[Callable[[], None]] = deque()

    def renew(self) -> None:
        self.budget.left = _SLICE

    def run(self, job: Steps) -> None:
        self._jobs.append(job)
        if len(self._jobs) == 1:
            self._work()

    def take(self, action: Callable[[], None]) -> None:
        """Act now, or else behind all that wait."""
        if self.is_busy:
            self._waiting.append(action)
        else:
            action()

    def go_on(self, after_each: Callable[[], None]) -> None:
        """Spend the budget on the jobs, and then on what waits."""
        self._work()
        while not self.is_held and self._waiting and self.budget.left > 0:
            after_each()
            self.budget.left -= _COST_OF_A_TURN
            self._waiting.popleft()()
        self.is_busy = self.is_held or bool(self._waiting)

    def _work(self) -> None:
        while self._jobs:
            for _ in self._jobs[0]:
                self.is_held = self.is_busy = True
                return
            self._jobs.popleft()
        self.is_held = False


class Backlog:
    """What is to be done, in order, about all that one connection brought while others waited."""

    __slots__ = ("_actions", "_turns")

    def __init__(self, turns: Turns) -> None:
        self._turns = turns
        self._actions: deque[Callable[[], None]] | None = None

    def __bool__(self) -> bool:
        return bool(self._actions)

    def add(self, action: Callable[[], None]) -> None:
        if self._actions is None:
            self._actions = deque([action])
            self._turns.take(self._work_off)
        else:
            self._actions.append(action)

    def clear(self) -> None:
        self._actions = None

    def _work_off(self) -> None:
        while self._actions and not self._turns.is_held:
            self._actions.popleft()()
        if self._actions:
            # To the back of the line, so that one publisher's burst keeps nobody else waiting.
            self._turns.take(self._work_off)
        else:
            self._actions = None
