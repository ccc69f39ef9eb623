"""Serving one subscription to totals.

- The *exact* merging waits for every origin, and its rows are complete. Meanwhile it reads ahead in
  the others, up to a bound, so that their retention does not matter.
- While an origin is late, a second, *early* merging goes on without it. Its rows are incomplete,
  and the exact one sends each window again. The two ask equal questions, which cost nothing more.
- The cursor is the first window that is not complete, each origin's epoch there, and the spans of
  what has been counted. All else follows from the logs, so any broker can take over.
"""

from functools import partial

from contrada.covering.query import without_needs
from contrada.covering.totals import Totals
from contrada.errors import ProtocolError
from contrada.protocol.frames import (
    EARLY_ROWS,
    ROWS,
    Answer,
    Ended,
    Pending,
    Position,
    Question,
    Totalled,
)
from contrada.protocol.instant import microseconds
from contrada.protocol.priorities import origin_of
from contrada.protocol.spans import Spans
from contrada.router.core.features.totals.merging import Merging, Source, TotalsError
from contrada.router.core.features.totals.origins import Origins
from contrada.router.core.features.totals.relay import Relay
from contrada.router.core.features.totals.rows import Rows
from contrada.router.core.parts import Parts
from contrada.router.core.scheduler import Matching
from contrada.router.core.sessions.clients import Subscription

_CHECK_SECONDS = 0.5


class Totalling:
    def __init__(
        self,
        parts: Parts,
        relay: Relay,
        subscription: Subscription,
        totals: Totals,
        cursor: dict[str, Position],
        spans: Spans,
    ) -> None:
        context = self._context = parts.context
        self._relay = relay
        self._subscription, self._totals = subscription, totals
        filters = sorted(str(without_needs(each)) for each in subscription.filters)
        self._rows = Rows(context, subscription, totals, filters)
        age = microseconds(max(0, context.now.steady - subscription.started_at))
        began_at = context.clock.before(context.read_clock(), age)
        since = subscription.resume.since_microseconds
        first = totals.window_of(began_at if since is None else since)
        reached = cursor.get(ROWS)
        start = totals.window_of(reached.epoch) if reached else first
        if reached and start != reached.epoch:
            spans = Spans()  # Its windows are longer now, and the first counts some events anew.
        self._exact = Merging(totals, start, spans, context.scheduler.budget)
        self._early: Merging | None = None
        self._early_until = totals.window_of(cursor.get(EARLY_ROWS, Position(0, 0)).epoch)
        self.origins = Origins(parts, relay, subscription, filters, self._exact, min(first, start))
        self.origins.epochs = {s: at.epoch for s, at in cursor.items() if origin_of(s) != ROWS}
        self._pending = {context.name}
        self._is_over = False
        # Peers sent nothing for it before it began, or while its filters had lapsed.
        imports = (peer.imports for peer in context.cluster.peers.values())
        if any(each.overlaps(filter) for each in imports for filter in subscription.filters):
            self._exact.holes.append(
                (0, context.read_clock() if subscription.has_gap else began_at)
            )
        self._rows.begin(start, reached)
        self._check()

    def hand_over(self) -> tuple[dict[str, Position], Spans]:
        """Stop, and give the cursor and the spans from which another query can go on."""
        self.stop()
        self._tell_pending({self._context.name})
        cursor = {name: Position(epoch, 0) for name, epoch in self.origins.epochs.items()}
        return {**cursor, ROWS: self._rows.position}, self._exact.resends.spans

    def stop(self) -> None:
        self._is_over = True
        self._cancel(self._exact)
        self._cancel(self._early)

    def _cancel(self, merging: Merging | None) -> None:
        for source in merging.sources.values() if merging else ():
            self._relay.cancel(source)

    def _check(self) -> None:
        if not self._is_over:
            self._context.scheduler.after(_CHECK_SECONDS, self._check)
            self._run(self._advance())

    def _on_answer(self, merging: Merging, source: Source, asked: Question, answer: Answer) -> None:
        def take() -> Matching:
            if source.asked is not asked or merging not in (self._exact, self._early):
                return
            if merging is self._exact:
                self.origins.report_gaps(source, answer)
            yield from merging.take(source, answer)
            yield from self._advance()

        self._run(take())

    def _run(self, job: Matching) -> None:
        def guarded() -> Matching:
            try:
                yield from () if self._is_over else job
            except TotalsError as error:
                self._end(str(error))
            except (ProtocolError, ValueError, TypeError, LookupError) as error:
                self._end(f"an origin sent totals that cannot be read: {error!r:.200}")

        self._context.scheduler.match(guarded())

    def _end(self, reason: str) -> None:
        self._rows.enqueue(Ended(self._subscription.number, reason))
        self.stop()

    def _advance(self) -> Matching:
        """Close what can be closed, and ask for more."""
        exact = self._exact
        self.origins.follow_cluster(exact)
        yield from self._close(exact)
        for each in exact.sources.values():
            if each.error and self._totals.window_of(each.since) <= exact.closed_until:
                raise TotalsError(each.error)
        late = self.origins.find_late(exact)
        if self._early and not late:
            self._cancel(self._early)
            self._early = None
        if late and not (self._early and self._early.closed_until >= exact.closed_until):
            self._cancel(self._early)
            start = max(self._rows.first_unsent_window, self._early_until)
            self._early = Merging(self._totals, start, Spans(), self._context.scheduler.budget)
            self.origins.follow_cluster(self._early, late)
        if early := self._early:
            self.origins.follow_cluster(early)
            self.origins.find_late(early)
            yield from self._close(early)
        if not self._is_over:
            for merging in filter(None, (exact, early)):
                self._ask(merging)
            self._tell_pending(self._behind())

    def _close(self, merging: Merging) -> Matching:
        is_early, rows = merging is not self._exact, self._rows
        awaited = (each for each in merging.sources.values() if not (is_early and each.is_late))
        until = self._totals.window_of(min((each.since for each in awaited), default=0))
        while merging.closed_until < until and rows.has_room and not self._is_over:
            if window := (yield from merging.close_next(until)):
                yield from rows.send(window, is_early)
            if is_early:
                self._early_until = merging.closed_until
                position = (EARLY_ROWS, merging.closed_until, 0)
                rows.enqueue(Totalled(self._subscription.number, [position], []))
                continue
            epochs = {
                name: source.epoch_at(merging.closed_until)
                for name, source in merging.sources.items()
                if name == origin_of(name) and not source.is_removed
            }
            changed = sorted(epochs.items() - self.origins.epochs.items())
            rows.move_to(merging.closed_until, changed, window.runs if window else [])
            self.origins.epochs = epochs

    def _ask(self, merging: Merging) -> None:
        may_read_ahead = merging.size < self._context.tuning.totals_ahead_size
        needed_until = merging.closed_until + self._totals.every_microseconds
        for source in merging.sources.values():
            if source.asked or source.is_removed or source.error:
                continue
            if may_read_ahead or source.since < needed_until:
                asked = source.asked = source.question(self._totals.window_of(source.since))
                self._relay.ask(source, asked, partial(self._on_answer, merging, source, asked))

    def _behind(self) -> set[str]:
        """The streams whose events, in windows that have ended, are not yet in complete rows."""
        sources = self._exact.sources.values()
        behind = {
            each.stream
            for each in sources
            if not each.is_removed
            if each.is_late or not (each.is_current and self.origins.is_reachable(each))
        }
        is_held_up = (
            not behind
            and self._totals.window_of(min(s.since for s in sources)) > self._exact.closed_until
        )
        return {self._context.name} if is_held_up else behind

    def _tell_pending(self, pending: set[str]) -> None:
        number = self._subscription.number
        for streams, is_pending in (
            (pending - self._pending, True),
            (self._pending - pending, False),
        ):
            for stream in sorted(streams):
                self._rows.enqueue(Pending(stream, is_pending, [number]))
        self._pending = pending
