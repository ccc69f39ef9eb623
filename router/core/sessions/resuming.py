"""Working out where a subscription starts, and whether a log was lost since then.

A cursor gives a position in each stream that it names. In any other, a subscription reads from the
time of its own start. A log that began after that time may have replaced one that had its events,
which is a gap. Epochs decide that wherever they can, since clocks may have been stepped.
"""

import math
from dataclasses import dataclass
from itertools import chain

from contrada.protocol.frames import (
    FROM_THE_OLDEST,
    IN_STATE,
    REMOVED,
    Fetch,
    Loss,
    Position,
    Record,
    Resume,
    StateAsOf,
    Subscribe,
)
from contrada.protocol.instant import microseconds
from contrada.protocol.priorities import origin_of
from contrada.router.core.context import Context
from contrada.router.core.overlay.membership import Membership
from contrada.router.core.overlay.neighbours import Neighbours
from contrada.router.core.scheduler import Signal
from contrada.router.core.sessions.clients import Clients, Subscription
from contrada.router.core.sessions.delivery import Delivery
from contrada.router.core.sessions.readers import Readers, Requests
from contrada.router.core.sessions.removals import gone, true_position
from contrada.router.core.streams.feeds import Begun, Feeds

Cursor = dict[str, Position | None]

_RECHECK_SECONDS = 0.1
_STATE = "!state"


@dataclass(slots=True)
class Resumed(Signal):
    """A subscription that does not start now is about to be answered."""

    subscription: Subscription


class Resuming:
    def __init__(
        self,
        context: Context,
        membership: Membership,
        neighbours: Neighbours,
        feeds: Feeds,
        clients: Clients,
        delivery: Delivery,
        readers: Readers,
    ) -> None:
        self._context = context
        self._membership = membership
        self._neighbours = neighbours
        self._feeds = feeds
        self._clients = clients
        self._delivery = delivery
        self._readers = readers
        self._undecided: set[frozenset[tuple[str, int]]] = set()

    def locate(self, subscription: Subscription, request: Subscribe) -> Cursor:
        """Note when a new subscription starts, and report what is known to be lost."""
        resume, now = request.resume, self._context.now.steady
        subscription.started_at = now
        if not request.local and (not resume or (resume.current and not resume.returning)):
            subscription.in_force_at = now
        return self._resume(subscription, resume) if resume else {}

    def set_start(self, fetch: Fetch, subscription: Subscription, requests: Requests) -> None:
        """Say in a fetch when its reader started, and which of the origin's epochs it knows of.

        Unless it has a time of its own, that is counted back from the probe's answer, by steady
        clocks. As the answer took time to come, this errs early.
        """
        origin, resume = origin_of(fetch.stream), subscription.resume
        if resume.since_microseconds is not None:
            fetch.since_microseconds = resume.since_microseconds
            fetch.first_epoch = self._membership.first_epoch_since(origin, math.inf)
            return
        fetch.running_epoch = self._epoch_at_start(origin, subscription)
        fetch.was_running = dict(subscription.running).get(origin) == fetch.running_epoch > 0
        fetch.first_epoch = self._membership.first_epoch_since(origin, subscription.started_at)
        clocks = dict(resume.clocks or ())
        if (exact := clocks.get(fetch.stream + _STATE, clocks.get(origin))) is not None:
            fetch.since_microseconds = exact
        elif reading := requests.reading:
            # Less a microsecond, which rounding may have added.
            age = requests.read_at - subscription.started_at
            counted = reading - microseconds(age) + microseconds(-age) - 1
            fetch.since_microseconds, fetch.reading = max(0, counted), reading

    def move_start(self, subscription: Subscription, stream: str, microseconds: int) -> None:
        """Its state is as of this time, so any broker must replay what came next."""
        resume, client, pair = (
            subscription.resume,
            subscription.client,
            (stream + _STATE, microseconds),
        )
        subscription.resume = resume._replace(clocks=[*(resume.clocks or ()), pair])
        if not client.is_outdated:
            client.connection.queue_for(stream).enqueue(StateAsOf(*pair, subscription.number))

    def epochs_known(self, origin: str, subscription: Subscription) -> tuple[int, int]:
        """A fetch's `running_epoch` and `first_epoch`, for one that reads by the origin's clock."""
        running = self._epoch_at_start(origin, subscription)
        is_unmet = subscription.resume.returning and not running
        time = subscription.started_at if is_unmet else math.inf
        return running, self._membership.first_epoch_since(origin, time)

    def on_begun(self, begun: Begun) -> None:
        """All go live, but those older than the origin's run must ask about an earlier log."""
        feed, stream = begun.feed, self._readers.by_feed[begun.feed]
        stream.interrupted_at = -math.inf
        joining = [
            each
            for each, position in stream.behind.items()
            if position == feed.position
            or (
                position is None
                and each.resume.since_microseconds is None
                and self._epoch_at_start(feed.origin, each) == begun.epoch
            )
        ]
        # Only a fetch tells the brokers on the way that removals are wanted.
        self._readers.go_live(stream, [each for each in joining if not each.resume.removals])

    def on_log_lost(self, record: Record) -> None:
        """Some may have been served from the new log while it still passed for the first."""
        older = [
            each
            for each in self._clients.active()
            if (since := each.resume.since_microseconds) != FROM_THE_OLDEST
            and (since or not self._epoch_at_start(record.broker, each))
        ]
        for feed, stream in self._readers.by_feed.items():
            for each in older if feed.origin == record.broker else ():
                if (position := stream.behind.get(each, feed.position)) is None:
                    self._readers.void_fetches(each)
                elif position.epoch in (record.epoch, IN_STATE):
                    self._delivery.missed(feed.stream, Loss(0, None, "restarted"), [each])

    def _resume(self, subscription: Subscription, resume: Resume) -> Cursor:
        context, membership, feeds = self._context, self._membership, self._feeds
        cursor = {stream: true_position(epoch, at) for stream, epoch, at in resume.cursor}
        subscription.told_removed = [(s, cursor[s]) for s, _, at in resume.cursor if at >= REMOVED]
        subscription.started_at = subscription.client.welcomed_at - resume.age_seconds
        subscription.resume = resume._replace(cursor=[], counted=[])
        context.emit(Resumed(subscription))
        if resume.returning:
            subscription.running = resume.running or ()
        if subscription.totals:
            return {}  # It reads no feed.
        if resume.returning and self._epoch_at_start(context.name, subscription) != context.epoch:
            epochs = ((origin_of(stream), at.epoch) for stream, at in cursor.items() if at)
            self._check_for_lost_streams(frozenset(epochs))
        # Nobody else may remember these, which could have had events since it last heard of them.
        for name, _ in subscription.running:
            if not membership.knows(name):
                cursor.setdefault(name, None)
        for stream, position in cursor.items():
            is_known = stream in feeds.by_stream or membership.knows(origin_of(stream))
            if is_known or len(feeds.by_stream) < context.tuning.max_feeds:
                feeds.get(stream, for_cursor=True)
            else:
                self._delivery.missed(stream, gone(position), [subscription])
        return cursor

    def _check_for_lost_streams(self, epochs: frozenset[tuple[str, int]]) -> None:
        """A subscription from before this broker's start has come back, and knows of these epochs.

        If the others restarted too, nobody is left who knew which of them had a stream. So every
        broker's is read, and one whose log is younger than the subscription reports a gap. A broker
        that has just been added is remembered by nobody either, but finds an epoch still running.
        """
        context, records = self._context, self._membership.records
        if any(
            name != context.name and name in records and records[name].epoch == epoch
            for name, epoch in epochs
        ):
            return
        remembered = self._membership.is_remembered(self._neighbours.by_name)
        if remembered is False:
            for name in context.cluster.brokers:
                self._feeds.get(name)
        elif remembered is None:
            if not self._undecided:
                context.scheduler.after(_RECHECK_SECONDS, self._check_again)
            self._undecided.add(epochs)

    def _check_again(self) -> None:
        undecided, self._undecided = self._undecided, set()
        for epochs in undecided:
            self._check_for_lost_streams(epochs)

    def _epoch_at_start(self, origin: str, subscription: Subscription) -> int:
        """An epoch that the origin is known to have reached by then, or 0."""
        resume = subscription.resume
        present = self._membership.epoch_running_at(origin, subscription.started_at)
        # The age of one that has clocks may be by a clock that has since been set back.
        if present and not any(name == origin for name, _ in resume.clocks or ()):
            return present
        pairs = chain(subscription.running, resume.running or ())
        return next((epoch for name, epoch in pairs if name == origin and epoch), present)
