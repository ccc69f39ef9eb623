"""A consumer's transactions, from the end of their block until the queue has answered them.

Their events do not go to the outbox, as only the queue can tell whether this worker was the first
to finish. Any frame may be lost, so they are sent again until answered. A repeat is harmless.
"""

from collections import deque
from collections.abc import Iterator

from contrada.protocol.frames import Outcome
from contrada.protocol.limits import MIB, WINDOW_SIZE
from contrada.protocol.queues import size_of

_MAX_SIZE = 16 * MIB
_LEAST_WAIT_SECONDS = 1.0
_LONGEST_WAIT_SECONDS = 16.0


class Outcomes:
    def __init__(self) -> None:
        self.count = 0
        """How many there have been, which is the number of the next."""
        self.unanswered: dict[int, Outcome] = {}
        self._unsent: deque[int] = deque()
        self._sent: dict[int, float] = {}
        """When each was last sent, oldest first."""
        self._size = self._sent_size = 0
        self._wait_seconds = _LEAST_WAIT_SECONDS

    @property
    def is_full(self) -> bool:
        return self._size >= _MAX_SIZE

    def has_answers(self, count: int) -> bool:
        """Whether so many, from the first, have all been answered."""
        return next(iter(self.unanswered), count) >= count

    def add(self, inputs: list[tuple[str, int]], priority: int, body: bytes) -> None:
        outcome = self.unanswered[self.count] = Outcome(self.count, inputs, priority, body)
        self._unsent.append(self.count)
        self._size += size_of(outcome)
        self.count += 1

    def take(self, steady: float) -> Iterator[Outcome]:
        """Those to send now."""
        if self._sent and steady >= next(iter(self._sent.values())) + self._wait_seconds:
            # On a thin link they may only be slow.
            self._wait_seconds = min(2 * self._wait_seconds, _LONGEST_WAIT_SECONDS)
            self.start_over()
        while self._unsent and self._sent_size < WINDOW_SIZE:
            if outcome := self.unanswered.get(self._unsent.popleft()):
                self._sent[outcome.number] = steady
                self._sent_size += size_of(outcome)
                yield outcome

    def start_over(self) -> None:
        self._unsent, self._sent, self._sent_size = deque(self.unanswered), {}, 0

    def on_answer(self, number: int) -> Outcome | None:
        """None if it has been answered before."""
        if outcome := self.unanswered.pop(number, None):
            self._size -= size_of(outcome)
            if self._sent.pop(number, None) is not None:
                self._sent_size -= size_of(outcome)
            self._wait_seconds = _LEAST_WAIT_SECONDS
        return outcome
