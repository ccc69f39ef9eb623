"""Noting in the log that events were quenched, so that those who catch up get a gap.

A *span* is a time in which one publisher may quench what one set of filters does not want. If it
did, a *notice* takes a place in the log when the span ends. A page carries the notices that it
crosses, and the reader's broker reports a gap unless the span's filters covered the reader's own.

- A reader whom the filters do not cover changes them, which ends the span. Its fetch waits until
  the publisher has said whether it quenched anything, or its lease is over.
- An open span is stored beside the retained values. After a crash it is taken to have been used,
  for as long as its publisher's lease may last.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import partial
from itertools import count

import cbor2

from contrada.covering.advertisement import Advertisement
from contrada.protocol import cbor
from contrada.protocol.frames import Quenched, Stamp
from contrada.protocol.limits import LEASE_SECONDS
from contrada.router.core.clock import Timekeeper
from contrada.router.core.context import Context
from contrada.router.core.storage import Entry, Value
from contrada.router.core.streams.feeds import Feeds
from contrada.router.core.streams.writer import Writer

_SPANS = "/quenching"
"""The user of the values that are open spans. No real one has such a name."""
_RETRY_SECONDS = 1.0


@dataclass(eq=False, slots=True)
class Span:
    stored: Value
    last_quenched: int | None = None
    """By the log's clock."""
    is_stored: bool = False
    waiting: list[Callable[[], None]] | None = field(default_factory=list)
    """For the first try at storing it. None once that is over."""


class Notices:
    def __init__(self, context: Context, feeds: Feeds, writer: Writer) -> None:
        self.stream = writer.log.stream
        self._context = context
        self._writer = writer
        self._numbers = count()
        self._open: set[Span] = set()
        self._ending: dict[Span, list[Callable[[], None]]] = {}
        """With what waits for each."""
        self._unlogged: dict[Span, bytes] = {}
        for span in (Span(each) for each in writer.log.history.values if each.user == _SPANS):
            # So that nobody starts live, ahead of the notice that it will leave.
            feeds.announce(self.stream)
            self._open.add(span)
            self.begin_to_end(span)
            context.scheduler.after(LEASE_SECONDS, partial(self._end_as_used, span))

    def _end_as_used(self, span: Span) -> None:
        self.note_use(span)
        self.end(span)

    def open(self, advertisement: Advertisement, wanted: Iterable[str]) -> Span:
        """Begin a span, and store it."""
        context = self._context
        attributes = None if advertisement.attributes is None else sorted(advertisement.attributes)
        body = cbor2.dumps([str(advertisement.filter), attributes, sorted(wanted)])
        stamp = Stamp(context.name, context.epoch, 0, "", 0, 0, context.pin_time())
        span = Span(Value(f"{context.epoch} {next(self._numbers)}", _SPANS, stamp, 0, body))
        self._open.add(span)
        self._store(span)
        return span

    def note_use(self, span: Span, microseconds_ago: int = 0) -> None:
        """Its publisher has quenched something, or may have."""
        context = self._context
        span.last_quenched = context.clock.before(context.pin_time(), microseconds_ago)

    def begin_to_end(self, span: Span) -> None:
        """Fetches wait from now until it ends."""
        self._ending[span] = []

    def end(self, span: Span) -> None:
        """Replace the stored span by a notice, if it was used."""
        self._open.remove(span)
        if span.last_quenched is not None:
            self._unlogged[span] = cbor2.dumps([span.last_quenched, span.stored.body])
        self._log(span)
        for action in self._ending.pop(span, ()):
            action()

    def delay(self, action: Callable[[], None]) -> bool:
        """If some spans are ending, act once they have ended. False if none is."""
        awaited = len(self._ending)

        def count_down() -> None:
            nonlocal awaited
            if not (awaited := awaited - 1):
                self._context.scheduler.after(0, action)

        for waiting in self._ending.values():
            waiting.append(count_down)
        return bool(awaited)

    def read(self, notices: Iterable[Entry], head: int | None, clock: Timekeeper) -> list[Quenched]:
        """The latest of each kind. A page that reaches the head has those on their way, too."""
        bodies = [(entry.stamp.sequence, entry.body) for entry in notices]
        if head is not None:
            bodies += ((head, body) for body in self._unlogged.values())
        latest: dict[bytes, Quenched] = {}
        for sequence, body in bodies:
            time, terms = cbor.decode(body)
            if earlier := latest.get(terms):
                sequence, time = earlier.sequence, max(time, earlier.microseconds)
            age = clock.age_of(time)
            latest[terms] = Quenched(sequence, time, age, *cbor.decode(terms))
        return list(latest.values())

    def _store(self, span: Span) -> None:
        def finish(is_stored: bool) -> None:
            span.is_stored, waiting, span.waiting = is_stored, span.waiting, None
            for action in waiting or ():
                action()
            if not is_stored:
                self._context.scheduler.after(_RETRY_SECONDS, lambda: self._store(span))

        if span in self._open:
            self._writer.save([span.stored], [], finish)

    def _log(self, span: Span) -> None:
        def finish(is_stored: bool) -> None:
            if is_stored:
                self._unlogged.pop(span, None)
            else:
                self._context.scheduler.after(_RETRY_SECONDS, lambda: self._log(span))

        if notice := self._unlogged.get(span):
            self._writer.append_notice(notice)
        self._writer.save([], [span.stored], finish)
