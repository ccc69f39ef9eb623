"""Which events a subscription has seen.

A publisher that fails over sends its unacknowledged events again, so two origins may log the same
one, and the first may come back later with earlier ones. Within one attempt its events come in
order and with no hole, so the first and last number seen stand for all between. An event is a
duplicate if it lies in such a *span* of another attempt. A single highest number would lose the
earlier ones, and a set of numbers would grow with every event that the filter skips.
"""

from contrada.protocol.frames import Run, Stamp

MAX_SPANS = 2048
CLOSED = -1
"""The attempt of a span that grows no more, and that holds against every attempt."""


class Spans:
    __slots__ = ("_count", "by_publisher")

    def __init__(self, by_publisher: dict[str, list[list[int]]] | None = None) -> None:
        self.by_publisher = by_publisher or {}
        """Lists of [attempt, first, last], for the publisher least recently heard first."""
        self._count = sum(map(len, self.by_publisher.values()))

    @classmethod
    def of(cls, runs: list[Run]) -> "Spans":
        """The inverse of `runs`."""
        spans: dict[str, list[list[int]]] = {}
        for publisher, attempt, first, last in runs[-MAX_SPANS:]:
            spans.setdefault(publisher, []).append([attempt or CLOSED, first, last])
        return cls(spans)

    def runs(self) -> list[Run]:
        """For the wire, where a closed span has the attempt 0."""
        return [
            Run(publisher, max(0, attempt), first, last)
            for publisher, spans in self.by_publisher.items()
            for attempt, first, last in spans
        ]

    def of_other_attempts(self, stamp: Stamp | Run) -> list[range]:
        spans = self.by_publisher.get(stamp.publisher, ())
        return [
            range(first, last + 1) for attempt, first, last in spans if attempt != stamp.attempt
        ]

    def extend(self, stamp: Stamp | Run, first: int, last: int) -> None:
        spans = self.by_publisher[stamp.publisher] = self.by_publisher.pop(stamp.publisher, [])
        for span in reversed(spans):
            if span[0] == stamp.attempt:
                span[2] = last
                return
        spans.append([stamp.attempt, first, last])
        self._count += 1
        if self._count > MAX_SPANS:
            publisher, oldest = next(iter(self.by_publisher.items()))
            del oldest[0]
            self._count -= 1
            if not oldest:
                del self.by_publisher[publisher]

    def split(self) -> None:
        """After a gap, the events between the last seen and the next were not all seen."""
        for spans in self.by_publisher.values():
            for span in spans:
                span[0] = CLOSED
