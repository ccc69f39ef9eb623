"""Writing one of this broker's own streams: number a batch, log it, and only then pass it on.

- What a publisher sends again is dropped, by the last number that is logged for it, unless
  it asks otherwise.
- With a disk, one commit is under way at a time, and all that comes meanwhile shares the next
  (group commit). With none, everything counts as committed at once.
- If a commit fails, so does all that waited behind it.
- A commit can also change the key-value table that is stored beside the log.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import partial

from contrada.protocol.aliases import attempt_alias, publisher_alias
from contrada.protocol.batch import Batch
from contrada.protocol.frames import Events, Position, Publish, Stamp
from contrada.protocol.instant import microseconds
from contrada.protocol.limits import HEARTBEAT_SECONDS
from contrada.protocol.priorities import priority_of
from contrada.router.core.clock import Segment
from contrada.router.core.context import Context
from contrada.router.core.effects import Store
from contrada.router.core.storage import MAX_PUBLISHERS, ROUTED, Entry, Floor, Value
from contrada.router.core.streams.feeds import Feeds
from contrada.router.core.streams.log import Log
from contrada.router.core.transport.send_queue import SendQueue

Outcome = Callable[[bool], None]
"""Hears whether a commit has worked."""

_Published = tuple[Batch, SendQueue]


@dataclass(eq=False, slots=True)
class Commit:
    entries: list[tuple[Entry, _Published | None]] = field(default_factory=list)
    publishers: dict[str, int] = field(default_factory=dict)
    kept: dict[tuple[str, str], Value] = field(default_factory=dict)
    """The latest for each key and user. They are stored after the others are dropped."""
    dropped: list[Value] = field(default_factory=list)
    discarded: list[Value] = field(default_factory=list)
    segments: list[Segment] = field(default_factory=list)
    outcomes: list[Outcome] = field(default_factory=list)
    """A commit starts only once somebody waits for it."""


class Writer:
    def __init__(self, context: Context, feeds: Feeds, log: Log) -> None:
        self.log = log
        self.priority = priority_of(log.stream)
        self.events_published = 0
        self.failure: str | None = None
        """Why the last commit failed."""
        self.may_commit = True
        self.settled: int | None = None
        """These two are for mirroring to set. See `Store.settled`."""
        self.gathering = Commit()
        self.committing: Commit | None = None
        self._context = context
        self._feeds = feeds
        self._publishers = dict(log.history.publishers)
        self._next_sequence = log.head
        context.scheduler.every(HEARTBEAT_SECONDS, self._expire)

    def reload(self) -> None:
        """Follow a change of the retention."""
        self.log.max_held_bytes = max_held_bytes(self._context)

    def append(self, frame: Publish, source: SendQueue) -> tuple[Stamp, Batch] | None:
        """Number the events of it that are new, if any. Slow readers will hold `source` back."""
        context, log, rows = self._context, self.log, len(frame.batch.contents.rows)
        publisher = publisher_alias(frame.publisher)
        known = 0 if frame.relogs else min(rows, max(0, self._expected(publisher) - frame.number))
        context.counters["resends_dropped"] += known
        if known == rows:
            return None
        batch, time = frame.batch.part(range(known, rows)), context.stamp_time()
        stamp = Stamp(
            log.stream,
            log.epoch,
            self._next_sequence,
            publisher,
            attempt_alias(frame.attempt),
            frame.number + known,
            time,
            frame.sent_microseconds,
            context.hybrid_clock.stamp(time, context.now) - time,
        )
        if context.is_durable:
            self.gathering.publishers[publisher] = frame.number + rows
        self._add(Entry(stamp, rows - known, batch.body), (batch, source))
        return stamp, batch

    def append_notice(self, body: bytes) -> None:
        """Log something of the broker's own, which only those who read the log will see."""
        log, time = self.log, self._context.stamp_time()
        stamp = Stamp(log.stream, log.epoch, self._next_sequence, "", 0, 0, time)
        self._add(Entry(stamp, 1, body), None)

    def append_routed_notice(self, batch: Batch) -> None:
        """Log rows of the broker's own. `removals.py` says who is sent them."""
        log, time = self.log, self._context.stamp_time()
        stamp = Stamp(log.stream, log.epoch, self._next_sequence, "", ROUTED, 0, time)
        self._add(Entry(stamp, len(batch.contents.rows), batch.body), None)

    def save(self, kept: Iterable[Value], dropped: list[Value], outcome: Outcome) -> None:
        """Change the key-value table, in the commit that takes what was just appended."""
        if not self._context.is_durable:
            outcome(True)
            return
        commit = self.gathering
        commit.kept.update(((each.key, each.user), each) for each in kept)
        for key, user, stamp, _, _ in dropped:
            if (unstored := commit.kept.get((key, user))) and unstored.stamp == stamp:
                del commit.kept[key, user]
        commit.dropped += dropped
        commit.outcomes.append(outcome)

    def discard(self, value: Value) -> None:
        """Take a row out of the key-value table, with whichever commit next works."""
        if self._context.is_durable:
            self.gathering.discarded.append(value)

    def next_number(self, publisher: str) -> int:
        """One past the highest number that is logged for it."""
        return self._publishers.get(publisher_alias(publisher), 0)

    def is_logging(self, publisher: str) -> bool:
        """Whether some of its events wait for a commit."""
        return self._expected(publisher_alias(publisher)) > self.next_number(publisher)

    # Commits

    def commit(self) -> None:
        """Call this after each input, so that all that it brought shares one commit."""
        if self.gathering.outcomes and self.committing is None and self.may_commit:
            self._start_commit()

    def on_stored(self, floor: Floor) -> None:
        """Pass on what has been committed, and then tell those who waited."""
        commit, self.committing = self.committing, None
        assert commit is not None
        for entry, published in commit.entries:
            self._release(entry, published)
        self._context.clock.note_saved(commit.segments)
        waiting = self.gathering.entries
        self.log.uncommitted_since = waiting[0][0].stamp.microseconds if waiting else None
        self.log.floor = floor
        if self.failure and commit.entries:
            self.failure = None
            self._context.log("info", "the log can be written again")
        self._tell(commit.outcomes, True)

    def on_store_failed(self, reason: str) -> None:
        """Give up this commit and the next, and take their numbers back."""
        failed, behind = self.committing, self.gathering
        assert failed is not None
        reason = f"broker {self._context.name} cannot write its log: {reason}"
        if reason != self.failure:
            self._context.log("error", reason)
        self.failure = reason
        self._context.counters["commits_failed"] += 1
        self.gathering = Commit(discarded=failed.discarded + behind.discarded)
        self.committing = None
        self._next_sequence, self.log.uncommitted_since = self.log.head, None
        self._tell(failed.outcomes + behind.outcomes, False)

    def _tell(self, outcomes: list[Outcome], has_worked: bool) -> None:
        # Behind the delivery of the events, which may hold their publishers back.
        for outcome in outcomes:
            self._context.scheduler.after_signals(partial(outcome, has_worked))

    def _expected(self, publisher: str) -> int:
        for commit in (self.gathering, self.committing):
            if commit and publisher in commit.publishers:
                return commit.publishers[publisher]
        return self._publishers.get(publisher, 0)

    def _add(self, entry: Entry, published: _Published | None) -> None:
        self._next_sequence = entry.end
        if self._context.is_durable:
            self.log.uncommitted_since = self.log.uncommitted_since or entry.stamp.microseconds
            self.gathering.entries.append((entry, published))
        else:
            self._release(entry, published)

    def _release(self, entry: Entry, published: _Published | None) -> None:
        stamp = entry.stamp
        self.log.append(entry)
        feed = self._feeds.announce(stamp.stream)
        if published:
            self._note_publisher(entry)
        elif entry.is_routed_notice:
            self._feeds.route_notice(feed, Events(stamp, None, Batch(entry.body)))
            return
        if not published or published[0].forgets:
            # Nobody is sent these.
            feed.position = Position(stamp.epoch, entry.end)
            return
        age = self._context.age_of(stamp.microseconds) if stamp.sent_microseconds else 0
        self._feeds.route(feed, Events(stamp, None, published[0], age), published[1])

    def _note_publisher(self, entry: Entry) -> None:
        stamp, publishers = entry.stamp, self._publishers
        self.events_published += entry.rows
        publishers.pop(stamp.publisher, None)
        publishers[stamp.publisher] = stamp.number + entry.rows
        if len(publishers) > MAX_PUBLISHERS:
            self._publishers = dict(list(publishers.items())[MAX_PUBLISHERS // 10 :])

    def _start_commit(self) -> None:
        commit = self.committing = self.gathering
        self.gathering = Commit()
        commit.segments = self._context.clock.unsaved
        entries, dropped = [entry for entry, _ in commit.entries], commit.discarded + commit.dropped
        self._context.effects.append(
            Store(
                entries,
                self._too_old(),
                self.priority,
                list(commit.kept.values()),
                dropped,
                commit.segments,
                self.settled,
            )
        )

    def _too_old(self) -> int:
        context = self._context
        max_age = microseconds(context.broker.retention.max_age)
        return context.clock.before(context.read_clock(), max_age)

    def _expire(self) -> None:
        log = self.log
        log.expire(self._too_old())
        has_work = log.floor.sequence < log.head or self.gathering.discarded
        if self._context.is_durable and has_work and self.committing is None and self.may_commit:
            self._start_commit()


def max_held_bytes(context: Context) -> int:
    """How much of a log is kept in memory."""
    size = context.broker.retention.max_size
    return min(size, context.tuning.tail_size) if context.is_durable else size
