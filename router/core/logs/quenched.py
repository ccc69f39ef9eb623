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
from typing import Protocol

import cbor2

from contrada.covering.advertisement import Advertisement
from contrada.protocol import cbor
from contrada.protocol.frames import Quenched, Stamp
from contrada.protocol.limits import LEASE_SECONDS
from contrada.router.core.context import Context
from contrada.router.core.logs.log import Entry, Value

SPANS = "/quenching"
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


class Writer(Protocol):
    """Each outcome hears whether the commit has worked."""

    def keep(self, span: Value, outcome: Callable[[bool], None]) -> None: ...
    def replace_by_notice(
        self, span: Value, notice: bytes | None, outcome: Callable[[bool], None]
    ) -> None: ...


class QuenchLog:
    def __init__(self, context: Context, origin: Writer, left_open: Iterable[Value]) -> None:
        self._context = context
        self._origin = origin
        self._numbers = count()
        self._open: set[Span] = set()
        self._ending: dict[Span, list[Callable[[], None]]] = {}
        """With what waits for each."""
        self._unlogged: dict[Span, bytes] = {}
        for span in map(Span, left_open):
            self._open.add(span)
            self.begin_to_end(span)
            context.after(LEASE_SECONDS, partial(self._end_as_used, span))

    def _end_as_used(self, span: Span) -> None:
        self.note_use(span)
        self.end(span)

    def open(self, offer: Advertisement, wanted: Iterable[str]) -> Span:
        context = self._context
        attributes = None if offer.attributes is None else sorted(offer.attributes)
        body = cbor2.dumps([str(offer.filter), attributes, sorted(wanted)])
        stamp = Stamp(context.name, context.epoch, 0, "", 0, 0, context.pin_time())
        span = Span(Value(f"{context.epoch} {next(self._numbers)}", SPANS, stamp, 0, body))
        self._open.add(span)
        self._store(span)
        return span

    def note_use(self, span: Span, microseconds_ago: int = 0) -> None:
        context = self._context
        span.last_quenched = context.clock.before(context.pin_time(), microseconds_ago)

    def begin_to_end(self, span: Span) -> None:
        self._ending[span] = []

    def end(self, span: Span) -> None:
        self._open.remove(span)
        if span.last_quenched is not None:
            self._unlogged[span] = self._notice(span, span.last_quenched)
        self._log(span)
        for action in self._ending.pop(span, ()):
            action()

    def when_settled(self, action: Callable[[], None]) -> None:
        """Act once the spans that are ending now have ended."""
        awaited = len(self._ending)

        def count_down() -> None:
            nonlocal awaited
            if not (awaited := awaited - 1):
                self._context.after(0, action)

        for waiting in self._ending.values():
            waiting.append(count_down)
        if not awaited:
            action()

    def read(self, notices: Iterable[Entry], head: int | None) -> list[Quenched]:
        """The latest of each kind. A page that reaches the head has those on their way, too."""
        bodies = [(entry.stamp.sequence, entry.body) for entry in notices]
        if head is not None:
            bodies += ((head, body) for body in self._unlogged.values())
        latest: dict[bytes, Quenched] = {}
        for sequence, body in bodies:
            time, terms = cbor.decode(body)
            if earlier := latest.get(terms):
                sequence, time = earlier.sequence, max(time, earlier.microseconds)
            age = self._context.age_of(time)
            latest[terms] = Quenched(sequence, time, age, *cbor.decode(terms))
        return list(latest.values())

    def _notice(self, span: Span, time: int) -> bytes:
        return cbor2.dumps([time, span.stored.body])

    def _store(self, span: Span) -> None:
        def finish(is_stored: bool) -> None:
            span.is_stored, waiting, span.waiting = is_stored, span.waiting, None
            for action in waiting or ():
                action()
            if not is_stored:
                self._context.after(_RETRY_SECONDS, lambda: self._store(span))

        if span in self._open:
            self._origin.keep(span.stored, finish)

    def _log(self, span: Span) -> None:
        def finish(is_stored: bool) -> None:
            if is_stored:
                self._unlogged.pop(span, None)
            else:
                self._context.after(_RETRY_SECONDS, lambda: self._log(span))

        self._origin.replace_by_notice(span.stored, self._unlogged.get(span), finish)
