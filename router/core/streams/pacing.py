"""Reading logs in small steps, so that live events seldom find the broker busy with a replay.

While live events come, steps are spaced out. Each then reads some times what was logged since
the last, so that a reader still gains on the busiest stream.
"""

import math
from collections.abc import Callable

from contrada.router.core.context import Context
from contrada.router.core.routing.propagation import Propagation
from contrada.router.core.streams.feeds import Feeds
from contrada.router.core.streams.log import Log

_GAIN = 4
_WAITS_FOR_A_COMMIT = 6
_RECENT_SECONDS = 1.0
# Events that come more seldom than this wait for one step at most, and need not slow a replay.
_LIVE_SECONDS = 0.05


class Pacing:
    def __init__(self, context: Context, propagation: Propagation, feeds: Feeds) -> None:
        self._context = context
        self._feeds = feeds
        self._propagation = propagation
        self._next_step_at = -math.inf
        self._last_step: dict[Log, tuple[float, int]] = {}
        """Its time, and how many bytes had been logged by then."""

    def note_step(self, log: Log) -> None:
        """A step has ended with more to read."""
        context, now = self._context, self._context.now.steady
        self._last_step[log] = now, log.appended_bytes
        if now - self._feeds.routed_at < _LIVE_SECONDS:
            self._next_step_at = max(self._next_step_at, now) + context.tuning.replay_step_seconds

    def begin(self, log: Log, step: Callable[[int], None]) -> None:
        """Take a step of some size, as soon as one is due."""
        now, tuning = self._context.now.steady, self._context.tuning
        scheduler = self._context.scheduler
        time, before = self._last_step.get(log, (-math.inf, 0))
        if now - time > _RECENT_SECONDS:
            before = log.appended_bytes

        def take() -> None:
            step(tuning.replay_step_size + _GAIN * (log.appended_bytes - before))

        def take_soon(waits: int = _WAITS_FOR_A_COMMIT) -> None:
            # A commit's thread needs the interpreter again and again, and would wait each time.
            if log.uncommitted_since and waits:
                scheduler.after(tuning.replay_step_seconds / 4, lambda: take_soon(waits - 1))
            else:
                take()

        if self._next_step_at > now:
            scheduler.after(self._next_step_at - now, take_soon)
        else:
            take()

    def go_on(self, log: Log, step: Callable[[int], None]) -> None:
        """The same, but other inputs come first."""
        self._propagation.after_sending(lambda: self.begin(log, step), costly=True)
