"""Virtual time: a heap of things to do, done in order of time, and then of scheduling."""

import sys
from collections.abc import Callable
from heapq import heappop, heappush
from typing import Any


class Clock:
    limit = sys.maxsize
    """To schedule more than this is taken for a livelock."""

    def __init__(self) -> None:
        self.now = 0.0
        self._heap: list[tuple[float, int, Callable[..., None], tuple[Any, ...]]] = []
        self._scheduled = 0

    def at(self, time: float, action: Callable[..., None], *arguments: Any) -> None:
        self._scheduled = order = self._scheduled + 1
        if order > self.limit:
            raise AssertionError(f"it never ended: {self.limit:,} steps by {self.now:.3f} s")
        heappush(self._heap, (time if time > self.now else self.now, order, action, arguments))

    def run_to(self, time: float) -> None:
        heap = self._heap
        while heap and heap[0][0] <= time:
            self.now, _, action, arguments = heappop(heap)
            action(*arguments)
        self.now = max(self.now, time)

    def run_until(self, condition: Callable[[], bool], limit_seconds: float) -> bool:
        """Ask `condition` at every tenth of a second. False if it never held."""
        end = self.now + limit_seconds
        self.run_to(self.now)
        while not condition():
            if self.now >= end:
                return False
            self.run_to(self.now + 0.1)
        return True
