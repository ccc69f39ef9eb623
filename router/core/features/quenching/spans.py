"""Following what one advertisement's publisher may have quenched, as its filters change."""

import math
from collections import deque
from collections.abc import Callable

from contrada.covering.advertisement import Advertisement
from contrada.router.core.context import Context
from contrada.router.core.features.quenching.notices import Notices, Span

# Each span is written to the log. After a burst, so many bytes are allowed each second.
_BYTES_PER_SECOND = 512
_SPAN_OVERHEAD = 300


class Spans:
    def __init__(self, context: Context, notices: Notices) -> None:
        self._context = context
        self._notices = notices
        self._current: Span | None = None
        self._next: tuple[frozenset[str], Span] | None = None
        self._earlier: deque[tuple[int, Span]] = deque()
        """Each goes on until the publisher has heard of that round."""
        self._paid_until = -math.inf

    @property
    def change_too_fast(self) -> bool:
        """Whether spans have taken more than their share of the log."""
        owed = (self._paid_until - self._context.now.steady) * _BYTES_PER_SECOND
        return owed > self._context.tuning.quench_burst_size

    def prepare(
        self, advertisement: Advertisement, wanted: frozenset[str], then: Callable[[], None]
    ) -> bool:
        """Whether a span with these filters is on disk. If one is on its way, `then` follows."""
        if not self._next or self._next[0] != wanted:
            self._drop_next()
            self._next = wanted, self._open(advertisement, wanted)
            if (waiting := self._next[1].waiting) is not None:
                waiting.append(then)
        return self._next[1].is_stored

    def when_prepared(self, action: Callable[[], None]) -> None:
        """Act once the next span is on disk, or has failed to get there."""
        if self._next and (waiting := self._next[1].waiting) is not None:
            waiting.append(action)
        else:
            action()

    def begin(self, advertisement: Advertisement, wanted: frozenset[str]) -> None:
        """Open a span with these filters, unless one is open already."""
        if self._current:
            return
        if self._next and self._next[0] == wanted:
            self._current, self._next = self._next[1], None
        else:
            self._current = self._open(advertisement, wanted)

    def _open(self, advertisement: Advertisement, wanted: frozenset[str]) -> Span:
        span = self._notices.open(advertisement, wanted)
        seconds = (len(span.stored.body) + _SPAN_OVERHEAD) / _BYTES_PER_SECOND
        self._paid_until = max(self._context.now.steady, self._paid_until) + seconds
        return span

    def _drop_next(self) -> None:
        if self._next:
            self._notices.end(self._next[1])
            self._next = None

    def end_with(self, round: int, lease_seconds: float) -> None:
        """The open one ends when the publisher has heard of this round, or its lease is over."""
        if self._current:
            self._notices.begin_to_end(self._current)
            self._earlier.append((round, self._current))
            self._current = None
            self._context.scheduler.after(
                lease_seconds, lambda: self._end_up_to(round, is_reported=False)
            )

    def end_now(self, is_reported: bool) -> None:
        """Unless the publisher has said all that it did, it is taken to have quenched until now."""
        if self._current:
            self._earlier.append((0, self._current))
            self._current = None
        self._end_up_to(math.inf, is_reported)

    def close(self, is_reported: bool) -> None:
        """The watch is over."""
        self._drop_next()
        self.end_now(is_reported)

    def on_heard(self, round: int, quenched_microseconds_ago: int | None) -> None:
        """A publisher reports what it has quenched before it takes in the next filters."""
        self._end_up_to(round, is_reported=True)
        span = self._earlier[0][1] if self._earlier else self._current
        if span and quenched_microseconds_ago is not None:
            self._notices.note_use(span, quenched_microseconds_ago)

    def _end_up_to(self, round: float, is_reported: bool) -> None:
        while self._earlier and self._earlier[0][0] <= round:
            _, span = self._earlier.popleft()
            if not is_reported:
                self._notices.note_use(span)
            self._notices.end(span)
