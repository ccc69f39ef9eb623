"""Reading a subscription into its ledger, and deciding when what has not come is lost."""

import contextlib
import time
from collections.abc import Callable

from benchmarks.soak.oracle import Ledger, Marks
from benchmarks.soak.plan import PATIENCE_SECONDS

POLL_SECONDS = 0.5


class Audit:
    """It takes marks, waits for all that is owed below them, and takes new ones."""

    def __init__(
        self,
        ledger: Ledger,
        take_marks: Callable[[], Marks],
        on_new_marks: Callable[[], None],
        patience_seconds: float = PATIENCE_SECONDS,
    ) -> None:
        self.ledger = ledger
        self._take_marks = take_marks
        self._on_new_marks = on_new_marks
        self._patience_seconds = patience_seconds
        self._marks = take_marks()
        self.marked_at = time.monotonic()

    async def read(self, subscription, is_over: Callable[[], bool]) -> None:
        while not is_over():
            with contextlib.suppress(TimeoutError):
                for event in await subscription.get_many(timeout=POLL_SECONDS):
                    self.ledger.take(event)
            if time.monotonic() - self.marked_at > self._patience_seconds:
                self.ledger.give_up(self._marks)
            if self.ledger.has_all(self._marks):
                self._marks, self.marked_at = self._take_marks(), time.monotonic()
                self._on_new_marks()

    async def settle(self, subscription, marks: Marks) -> None:
        """Read until all that is owed below the marks has come, or is taken for lost."""
        await self.read(subscription, lambda: self.ledger.has_all(marks))
