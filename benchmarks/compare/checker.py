"""Whether each subscription gets exactly its events, in order."""

import threading
import time
from collections import defaultdict, deque
from collections.abc import Iterable

from benchmarks.compare.workload import Planned

SILENCE_SECONDS = 60


class Checker:
    """Faults are kept, not raised, since client libraries swallow what their callbacks raise."""

    def __init__(self, payload: bytes | None = None, is_timing_each: bool = False) -> None:
        self.arrivals: list[float] = []
        self.finished = 0.0
        self._payload = payload
        self._is_timing_each = is_timing_each
        self._due: dict[int, deque[dict]] = defaultdict(deque)
        self._remaining = 0
        self._fault: str | None = None
        self._ended = threading.Event()

    def expect(self, plan: Iterable[Planned]) -> None:
        self.arrivals = []
        self._ended.clear()
        for event, subscription in plan:
            if subscription is not None:
                self._due[subscription].append(event)
                self._remaining += 1

    def take(self, subscription: int, event: dict, payload: bytes | None = None) -> None:
        if self._is_timing_each:
            self.arrivals.append(time.monotonic())
        due = self._due[subscription]
        expected = due.popleft() if due else "nothing"
        if event != expected:
            self._fail(f"subscription {subscription} got {event} when {expected} was due")
        elif payload != self._payload:
            self._fail(f"{event} came with the wrong payload")
        self._remaining -= 1
        if not self._remaining:
            self.finished = time.monotonic()
            self._ended.set()

    def _fail(self, fault: str) -> None:
        self._fault = self._fault or fault
        self._ended.set()

    def wait(self, silence_seconds: float = SILENCE_SECONDS) -> str | None:
        """Wait for all that is due, and return the first fault."""
        while not self._fault and (before := self._remaining):
            if not self._ended.wait(silence_seconds) and self._remaining == before:
                self._fail(f"{before:,} events never came")
        return self._fault
