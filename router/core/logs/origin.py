"""Taking in what is published here at one priority: number it, log it, and only then pass it on.

- What a publisher sends again is dropped, by the highest number logged for it.
- With a disk, one commit is under way at a time, and all that comes meanwhile shares the next.
  A checkpoint is answered once everything before it is committed.
- If a commit fails, so does all that waited behind it. Each publisher is told, and is ignored until
  it starts over, so that no later event of its can be logged ahead of the lost ones.
"""

from collections.abc import Callable
from dataclasses import dataclass, field

from contrada.covering.filter import EVERYTHING
from contrada.errors import ProtocolError
from contrada.protocol.aliases import attempt_alias, publisher_alias
from contrada.protocol.batch import Batch
from contrada.protocol.federation import GATEWAY_NAMES, NOTHING, is_gateways
from contrada.protocol.frames import Events, Nack, Position, Publish, Stamp
from contrada.protocol.instant import microseconds
from contrada.protocol.limits import EVENT_SIZE_CEILING, HEARTBEAT_SECONDS, WINDOW_SIZE
from contrada.protocol.priorities import priority_of
from contrada.router.core.clock import Segment
from contrada.router.core.context import Context
from contrada.router.core.edge.clients import Client
from contrada.router.core.effects import Store
from contrada.router.core.logs.claims import Claims
from contrada.router.core.logs.log import MAX_PUBLISHERS, Entry, Floor, Log, Value
from contrada.router.core.logs.retained import Retained, values_in
from contrada.router.core.routing.forwarding import Forwarding


@dataclass(slots=True)
class _Commit:
    batches: list[tuple[Entry, tuple[Batch, Client] | None]] = field(default_factory=list)
    values: list[Value] = field(default_factory=list)
    dropped: list[Value] = field(default_factory=list)
    segments: list[Segment] = field(default_factory=list)
    publishers: dict[str, int] = field(default_factory=dict)
    checkpoints: dict[Client, int | None] = field(default_factory=dict)
    """Every client with a stake in this commit, and the checkpoint that it is owed."""
    afterwards: list[Callable[[], None]] = field(default_factory=list)
    spans: list[Value] = field(default_factory=list)
    """Stored as values are, but not retained."""
    ended_spans: list[Value] = field(default_factory=list)
    outcomes: list[Callable[[bool], None]] = field(default_factory=list)


class Origin:
    on_commit: Callable[["Origin"], None]

    def __init__(
        self, context: Context, log: Log, forwarding: Forwarding, retained: Retained, claims: Claims
    ) -> None:
        self.events_published = 0
        self._context = context
        self._log = log
        self._priority = priority_of(log.stream)
        self._durable = log.history.durable
        self._forwarding = forwarding
        self._retained = retained
        self._claims = claims
        self._publishers = dict(log.history.publishers)
        self._next_sequence = log.head
        self._gathering = _Commit()
        self._committing: _Commit | None = None
        self.failure: str | None = None
        context.every(HEARTBEAT_SECONDS, self._expire)

    def publish(self, client: Client, frame: Publish) -> None:
        intake = client.intakes[self._priority]
        self._check(client, frame)
        if self._context.draining:
            # It stays unacknowledged, and so goes to the publisher's next broker.
            intake.attempt = intake.refused_attempt = frame.attempt
        if frame.attempt == intake.refused_attempt or self._is_fenced_off(client, frame):
            return
        intake.attempt = frame.attempt
        rows, batch = len(frame.batch.contents.rows), frame.batch
        publisher = publisher_alias(frame.publisher)
        known = min(rows, max(0, self._expected(publisher) - frame.number))
        self._context.counters["resends_dropped"] += known
        commit = self._gathering
        if self._durable:
            commit.checkpoints.setdefault(client, None)
            intake.uncommitted_bytes += len(batch.body)
        if known < rows:
            batch = batch.part(range(known, rows))
            entry = Entry(self._stamp(frame, known), rows - known, batch.body)
            self._next_sequence = entry.end
            values = values_in(batch, entry.stamp, client.author)
            if self._durable:
                self._log.uncommitted_since = (
                    self._log.uncommitted_since or entry.stamp.microseconds
                )
                commit.batches.append((entry, (batch, client)))
                commit.values += values
                commit.publishers[publisher] = frame.number + rows
            else:
                self._release(entry, batch, client)
                self._retain(values)

    def _is_fenced_off(self, client: Client, frame: Publish) -> bool:
        """Its publisher may have moved on, and published newer values elsewhere."""
        if not frame.fence:
            return False
        client.channel.lane(self._priority).tells_time = True
        if (time := self._context.hybrid_time()) < frame.fence:
            return False
        intake = client.intakes[self._priority]
        intake.attempt = intake.refused_attempt = frame.attempt
        client.channel.send(Nack(frame.attempt, "its fence has passed", self._priority, time))
        return True

    def on_checkpoint(self, client: Client, position: int) -> None:
        intake = client.intakes[self._priority]
        if intake.attempt is not None and intake.attempt == intake.refused_attempt:
            return
        for commit in (self._gathering, self._committing):
            if commit and client in commit.checkpoints:
                commit.checkpoints[client] = position
                return
        client.channel.lane(self._priority).on_checkpoint(position)

    def after_events_of(self, client: Client, action: Callable[[], None]) -> None:
        """Act once all that it has published so far is passed on, or has failed."""
        for commit in (self._gathering, self._committing):
            if commit and client in commit.checkpoints:
                commit.afterwards.append(action)
                return
        action()

    def keep(self, span: Value, outcome: Callable[[bool], None]) -> None:
        if self._durable:
            self._gathering.spans.append(span)
            self._gathering.outcomes.append(outcome)
        else:
            outcome(True)

    def replace_by_notice(
        self, span: Value, notice: bytes | None, outcome: Callable[[bool], None]
    ) -> None:
        commit = self._gathering
        if notice:
            time, log = self._context.stamp_time(), self._log
            entry = Entry(
                Stamp(log.stream, log.epoch, self._next_sequence, "", 0, 0, time), 1, notice
            )
            self._next_sequence = entry.end
            if self._durable:
                log.uncommitted_since = log.uncommitted_since or time
                commit.batches.append((entry, None))
            else:
                self._release_notice(entry)
        if not self._durable:
            outcome(True)
            return
        if span in commit.spans:
            commit.spans.remove(span)
        commit.ended_spans.append(span)
        commit.outcomes.append(outcome)

    def commit(self) -> None:
        """Call this after each input, so that all that it brought shares one commit."""
        gathering = self._gathering
        if (gathering.checkpoints or gathering.outcomes) and self._committing is None:
            self._start_commit()

    def stored(self, floor: Floor) -> None:
        commit, self._committing = self._committing, None
        assert commit is not None
        for entry, published in commit.batches:
            if published:
                self._release(entry, *published)
            else:
                self._release_notice(entry)
        for outcome in commit.outcomes:
            outcome(True)
        self._retain(commit.values)
        self._context.clock.note_saved(commit.segments)
        waiting = self._gathering.batches
        self._log.uncommitted_since = waiting[0][0].stamp.microseconds if waiting else None
        self._log.floor = floor
        for client, position in commit.checkpoints.items():
            client.intakes[self._priority].uncommitted_bytes = 0
            if position is not None:
                client.channel.lane(self._priority).on_checkpoint(position)
        if self.failure and commit.batches:
            self.failure = None
            self._context.log("info", "the log can be written again")
        for action in commit.afterwards:
            action()

    def store_failed(self, reason: str) -> None:
        assert self._committing is not None
        reason = f"broker {self._context.name} cannot write its log: {reason}"
        if reason != self.failure:
            self._context.log("error", reason)
        self.failure = reason
        self._context.counters["commits_failed"] += 1
        for client in self._committing.checkpoints | self._gathering.checkpoints:
            intake = client.intakes[self._priority]
            assert intake.attempt is not None
            intake.refused_attempt, intake.uncommitted_bytes = intake.attempt, 0
            client.channel.send(Nack(intake.attempt, reason, self._priority))
        self._retained.unsaved_drops += self._committing.dropped
        outcomes = self._committing.outcomes + self._gathering.outcomes
        afterwards = self._committing.afterwards + self._gathering.afterwards
        self._gathering, self._committing = _Commit(), None
        self._next_sequence, self._log.uncommitted_since = self._log.head, None
        for outcome in outcomes:
            outcome(False)
        for action in afterwards:
            action()

    def _check(self, client: Client, frame: Publish) -> None:
        size, limit = len(frame.batch.body), self._context.limits.max_event_size
        if size > limit:
            raise ProtocolError(
                f"a batch of {size:,} bytes is over the limit of {limit:,} (limits.max_event_size)"
            )
        frame.batch.check_new()
        uncommitted = client.intakes[self._priority].uncommitted_bytes
        if uncommitted > 2 * WINDOW_SIZE + 2 * EVENT_SIZE_CEILING:
            raise ProtocolError("events kept coming past the window: wait for Taken")
        client.channel.lane(self._priority).on_events(size)
        names, rows, _ = frame.batch.contents
        if not (GATEWAY_NAMES.isdisjoint(names) or client.is_insider) and is_gateways(frame.batch):
            raise ProtocolError("only a broker's gateway may publish imported events, or gaps")
        may_forget = frame.batch.forgets and client.user.publish != NOTHING
        if not (may_forget or client.offers.admit(names, rows)):
            rule = "no advertisement admits"
            if client.user.publish != EVERYTHING:
                rule += f", or that user {client.user.name!r} may not publish"
            raise ProtocolError(f"an event was published that {rule}")

    def next_number(self, publisher: str) -> int:
        """One past the highest number that is logged for it."""
        return self._publishers.get(publisher_alias(publisher), 0)

    def is_logging(self, publisher: str) -> bool:
        """Whether some of its events wait for a commit."""
        return self._expected(publisher_alias(publisher)) > self.next_number(publisher)

    def _expected(self, publisher: str) -> int:
        for commit in (self._gathering, self._committing):
            if commit and publisher in commit.publishers:
                return commit.publishers[publisher]
        return self._publishers.get(publisher, 0)

    def _stamp(self, frame: Publish, skipped: int) -> Stamp:
        context = self._context
        time = context.stamp_time()
        return Stamp(
            self._log.stream,
            self._log.epoch,
            self._next_sequence,
            publisher_alias(frame.publisher),
            attempt_alias(frame.attempt),
            frame.number + skipped,
            time,
            frame.sent_microseconds,
            context.hybrid_clock.stamp(time, context.now) - time,
        )

    def _release(self, entry: Entry, batch: Batch, client: Client) -> None:
        stamp, publishers = entry.stamp, self._publishers
        publishers.pop(stamp.publisher, None)
        publishers[stamp.publisher] = stamp.number + entry.rows
        if len(publishers) > MAX_PUBLISHERS:
            self._publishers = dict(list(publishers.items())[MAX_PUBLISHERS // 10 :])
        self._log.append(entry)
        self.events_published += entry.rows
        events = Events(stamp, None, batch)
        if stamp.sent_microseconds:
            events.age_microseconds = self._context.age_of(stamp.microseconds)
        self._forwarding.originate(events, client.channel.lane(self._priority))

    def _release_notice(self, notice: Entry) -> None:
        self._log.append(notice)
        self._forwarding.pass_over(self._priority, Position(notice.stamp.epoch, notice.end))

    def _retain(self, values: list[Value]) -> None:
        if values:
            for value in values:
                self._retained.put(value)
            self._claims.announce(value for value in values if not value.body)

    def _start_commit(self) -> None:
        commit, retained = self._gathering, self._retained
        self._committing, self._gathering = commit, _Commit()
        commit.dropped, retained.unsaved_drops = retained.unsaved_drops, []
        entries, too_old = [each[0] for each in commit.batches], self._too_old()
        commit.segments = self._context.clock.unsaved
        kept, dropped = commit.values + commit.spans, commit.dropped + commit.ended_spans
        store = Store(entries, too_old, self._priority, kept, dropped, commit.segments)
        self._context.effects.append(store)
        self.on_commit(self)

    def _too_old(self) -> int:
        context = self._context
        return context.clock.before(context.read_clock(), microseconds(self._log.retention.max_age))

    def _expire(self) -> None:
        log = self._log
        log.expire(self._too_old())
        has_work = log.floor.sequence < log.head or self._retained.unsaved_drops
        if self._durable and has_work and self._committing is None:
            self._start_commit()
