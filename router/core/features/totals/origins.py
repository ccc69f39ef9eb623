"""Which origins one subscription to totals waits for, which are late, and what they have lost.

It waits for every broker in the cluster file or within reach, until the cluster gives that one up.
"""

from contrada.protocol.batch import Batch
from contrada.protocol.frames import Answer, Events, Loss, Question, Record
from contrada.protocol.priorities import origin_of
from contrada.router.core.features.totals.merging import Merging, Source
from contrada.router.core.features.totals.relay import Relay
from contrada.router.core.parts import Parts
from contrada.router.core.sessions.clients import Subscription
from contrada.router.core.sessions.delivery import ControlEvent

# One that is within reach may only be busy, or behind a thin link.
_MORE_PATIENCE_IF_REACHABLE = 5


class Origins:
    def __init__(
        self,
        parts: Parts,
        relay: Relay,
        subscription: Subscription,
        filters: list[str],
        exact: Merging,
        owed_from: int,
    ) -> None:
        """`owed_from` is the start of the subscription's first window."""
        assert subscription.totals
        self.epochs: dict[str, int] = {}
        """Each origin's, as the client's cursor has it."""
        self._parts, self._context, self._relay = parts, parts.context, relay
        self._subscription, self._totals, self._filters = subscription, subscription.totals, filters
        self._exact, self._owed_from = exact, owed_from
        self._restarts: dict[str, int] = {}
        """The epoch of each whose lost log has been reported."""

    def follow_cluster(self, merging: Merging, late: frozenset[str] = frozenset()) -> None:
        """Give it a source for every broker, and end those of any that has been given up."""
        membership = self._parts.membership
        in_cursor = self.epochs.keys() if merging is self._exact else set()
        names = {*self._context.cluster.brokers, *membership.next_hops, self._context.name}
        for name in sorted((names | in_cursor) - merging.sources.keys()):
            if name in in_cursor or not membership.is_given_up(name):
                self._add(name, merging).is_late = name in late
        for source in merging.sources.values():
            if not source.is_removed and membership.is_given_up(origin_of(source.stream)):
                if merging is self._exact:
                    self._report_gone(source)
                self._relay.cancel(source)
                source.remove()
            elif source.is_removed and self.is_reachable(source) and not source.tallies:
                self._add(source.stream, merging)

    def is_reachable(self, source: Source) -> bool:
        name = origin_of(source.stream)
        return name == self._context.name or name in self._parts.membership.next_hops

    def find_late(self, merging: Merging) -> frozenset[str]:
        """The origins that have kept a window waiting for too long, and have yet to catch up."""
        now, patience = self._context.now.steady, self._context.tuning.totals_patience_seconds
        # This broker's own log sets the pace, unless that waits for a mirror.
        own, is_stuck = merging.sources[self._context.name], self._parts.publishing.lack_of_mirror
        due = self._totals.window_of(self._context.read_clock() if is_stuck else own.since)
        for source in merging.sources.values():
            # Over a link that is slower than a window, even a fresh answer is behind `due`.
            if source.is_current and source.silent_since is None:
                source.is_late = False
            if source.since >= due and (source.is_current or not source.is_late):
                source.is_late, source.silent_since = False, None
            elif source.silent_since is None or not source.asked:
                source.silent_since = now
            else:
                factor = _MORE_PATIENCE_IF_REACHABLE if self.is_reachable(source) else 1
                source.is_late |= now - source.silent_since >= factor * patience
        return frozenset(origin_of(s.stream) for s in merging.sources.values() if s.is_late)

    def report_gaps(self, source: Source, answer: Answer) -> None:
        """Call this before the exact merging takes the answer."""
        told = {each.loss for each in source.holes}
        for loss, _, end in answer.holes:
            if loss not in told and end >= self._owed_from:
                self._report(source.stream, loss)
        for part in answer.notices:
            events = Events(part.stamp, None, Batch(part.body))
            self._context.emit(ControlEvent(events, [self._subscription]))
            self._exact.holes.append((part.stamp.microseconds,) * 2)

    def on_log_lost(self, record: Record) -> None:
        """While its new log passed for the first, it may have answered for earlier times."""
        if self._owed_from < record.epoch:
            self._exact.holes.append((self._owed_from, record.epoch))
            self._report(record.broker, Loss(0, None, "restarted"))

    def _add(self, stream: str, merging: Merging) -> Source:
        name, start = origin_of(stream), merging.closed_until
        epoch = self.epochs.get(name, 0)
        asked = Question(stream, self._totals.text(), self._filters, start, False, [], epoch)
        if not epoch:
            is_newcomer = merging is self._exact and self.epochs and name not in self.epochs
            running, first = self._parts.resuming.epochs_known(name, self._subscription)
            asked = Question(*asked[:7], running, first, self._owed_from if is_newcomer else 0)
        source = merging.sources[stream] = Source(asked)
        return source

    def _report_gone(self, source: Source) -> None:
        """One that never had an event has lost none, and only leaves the cursor."""
        record = self._parts.membership.records.get(name := origin_of(source.stream))
        if not (is_empty := record and not record.streams):
            self._exact.holes.append((source.since, self._context.read_clock()))
        self._report(source.stream, Loss(0, 0 if is_empty else None, "gone"))
        self.epochs.pop(name, None)

    def _report(self, stream: str, loss: Loss) -> None:
        """One restart is one gap, though each stream and the membership may bring word of it."""
        record = self._parts.membership.records.get(origin_of(stream))
        if record and loss.reason == "restarted":
            if self._restarts.get(record.broker) == record.epoch:
                return
            self._restarts[record.broker] = record.epoch
        self._parts.delivery.missed(stream, loss, [self._subscription])
