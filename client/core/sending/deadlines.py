"""What a publisher's clocks must carry over to the next process that opens its state file.

Deadlines are by a clock that starts with the wall clock, and ignores its steps. So each process has
its own. Only the time from one process to the next is measured by the wall clock.
"""

from collections.abc import Iterable

import cbor2

from contrada.client.core.clock import Clock
from contrada.client.core.state import CLOCKS, State
from contrada.protocol import cbor
from contrada.protocol.instant import Instant

_LEAST_STEP_SECONDS = 0.5
# A fence is stored this much too late, so that not every batch needs a write.
_FENCE_SLACK_MICROSECONDS = 5_000_000


class DeadlineClocks:
    def __init__(
        self, clock: Clock | None, state: State | None, own: list[str], earlier: Iterable[str]
    ) -> None:
        """`own` are this process's publisher ids, and `earlier` those of the events in the file."""
        self._state, self.own = state, own
        self._source = clock.unstepped if clock else None
        self._step_at_start = self._step()
        stored = state.load_cursor(CLOCKS) if state else None
        fence, steps = cbor.decode(stored) if stored else (0, dict[str, float]())
        self._steps: dict[str, float] = {name: steps.get(name, 0.0) for name in earlier}
        """By publisher: how far the wall clock was ahead of the one for its deadlines."""
        self.highest_fence: int = fence if self._steps else 0

    def for_deadlines(self, publisher: str, wall: float) -> float:
        """The time now by this publisher's deadline clock. With no `Clock`, that is `wall`."""
        if self._source is None:
            return wall
        if publisher in self.own:
            return self._source().steady
        return self._source().steady + self._step_at_start - self._steps[publisher]

    def own_time(self, wall: float) -> float:
        """The time now by the clock for this process's deadlines."""
        return self.for_deadlines(self.own[0], wall)

    def save(self, fence: int = 0) -> None:
        """Store any step of the wall clock, and a fence that is about to be sent."""
        if not self._state:
            return
        step = self._step()
        has_stepped = abs(step - self._steps.get(self.own[0], 0.0)) > _LEAST_STEP_SECONDS
        if not has_stepped and fence <= self.highest_fence:
            return
        if fence > self.highest_fence:
            self.highest_fence = fence + _FENCE_SLACK_MICROSECONDS
        self._steps |= dict.fromkeys(self.own, step)
        since_start = step - self._step_at_start
        steps = {
            name: each if name in self.own else each + since_start
            for name, each in self._steps.items()
        }
        self._state.save_cursor(CLOCKS, cbor2.dumps([self.highest_fence, steps]))

    def _step(self) -> float:
        now = self._source() if self._source else Instant(0, 0)
        return now.wall - now.steady
