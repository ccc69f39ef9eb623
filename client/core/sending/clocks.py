"""What a publisher's clocks must carry over to the next process that opens its state file.

Deadlines are by a clock that starts with the wall clock, and ignores its steps. So each process has
its own. Only the time from one process to the next is measured by the wall clock.
"""

from collections.abc import Callable, Iterable

import cbor2

from contrada.client.core.state import State
from contrada.protocol import cbor
from contrada.protocol.instant import Instant

_LEAST_STEP_SECONDS = 0.5
# A fence is stored this much too late, so that not every batch needs a write.
_FENCE_SLACK_MICROSECONDS = 5_000_000


class Clocks:
    def __init__(self, state: State | None, own: list[str], earlier: Iterable[str]) -> None:
        """These are this process's publisher ids, and those of the events in the file."""
        self._state, self._own = state, own
        self._source: Callable[[], Instant] | None = None
        self._step_at_start = 0.0
        stored = state.load_clocks() if state else None
        fence, steps = cbor.decode(stored) if stored else (0, dict[str, float]())
        self._steps: dict[str, float] = {name: steps.get(name, 0.0) for name in earlier}
        """By publisher: how far the wall clock was ahead of the one for its deadlines."""
        self.highest_fence: int = fence if self._steps else 0

    def follow(self, source: Callable[[], Instant]) -> None:
        """Its steady clock is the one for deadlines. Until this is called, the wall clock is."""
        self._source, now = source, source()
        self._step_at_start = now.wall - now.steady

    def for_deadlines(self, publisher: str, wall: float) -> float:
        if self._source is None:
            return wall
        if publisher in self._own:
            return self._source().steady
        return self._source().steady + self._step_at_start - self._steps[publisher]

    def save(self, fence: int = 0) -> None:
        """Store any step of the wall clock, and a fence that is about to be sent."""
        if not self._state:
            return
        now = self._source() if self._source else Instant(0, 0)
        step = now.wall - now.steady
        has_stepped = abs(step - self._steps.get(self._own[0], 0.0)) > _LEAST_STEP_SECONDS
        if not has_stepped and fence <= self.highest_fence:
            return
        if fence > self.highest_fence:
            self.highest_fence = fence + _FENCE_SLACK_MICROSECONDS
        self._steps |= dict.fromkeys(self._own, step)
        since_start = step - self._step_at_start
        steps = {
            name: each if name in self._own else each + since_start
            for name, each in self._steps.items()
        }
        self._state.save_clocks(cbor2.dumps([self.highest_fence, steps]))
