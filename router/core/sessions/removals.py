"""Letting subscriptions stop waiting for a broker that will not be back.

A broker is *removed* once it has retired, or no cluster file names it. Each subscription is told
once whether it may have missed something. `REMOVED` is then added to its cursor, so that no other
broker tells it again. It keeps its true position, in case the origin is put back.

A broker is *forgotten* once it has been out of reach for `limits.forget_after`.
"""

from collections.abc import Iterable

from contrada.protocol.frames import IN_STATE, REMOVED, Loss, Position
from contrada.protocol.limits import HEARTBEAT_SECONDS
from contrada.router.core.context import Context
from contrada.router.core.overlay.membership import Membership
from contrada.router.core.sessions.clients import Subscription
from contrada.router.core.sessions.delivery import Delivery
from contrada.router.core.sessions.readers import Readers, StreamReaders
from contrada.router.core.streams.feeds import Feed, Feeds

_NOTHING_LOST = Loss(0, 0, "gone")
"""It only takes the stream out of a cursor."""
_NOWHERE = Position(IN_STATE, 0)


class Removals:
    def __init__(
        self,
        context: Context,
        membership: Membership,
        feeds: Feeds,
        delivery: Delivery,
        readers: Readers,
    ) -> None:
        self._context = context
        self._membership = membership
        self._feeds = feeds
        self._delivery = delivery
        self._readers = readers
        context.scheduler.every(HEARTBEAT_SECONDS, self._notice_removals)
        context.scheduler.every(15 * HEARTBEAT_SECONDS, self._forget_unreachable)

    def on_started(self, subscription: Subscription) -> None:
        """A new subscription need not wait for the origins that have been removed already."""
        for stream in self._readers:
            if stream.removed_at is not None and subscription in stream.behind:
                self._release(stream, [subscription])

    def on_interrupted(self, feed: Feed) -> None:
        """If its origin has been put back, its readers wait for it again."""
        stream = self._readers.by_feed.get(feed)
        if stream and stream.removed_at is not None and feed.upstream:
            stream.removed_at = None
            self._delivery.pending(feed.stream, True, stream.behind)

    def _release(self, stream: StreamReaders, subscriptions: Iterable[Subscription]) -> None:
        """Tell these that they need not wait for a removed origin."""
        name = stream.feed.stream
        for each in (subscriptions := list(subscriptions)):
            position = stream.behind[each]
            if not ((name, position) in each.told_removed or self._has_had_all(stream, each)):
                self._delivery.missed(name, gone(position), [each])
            epoch, sequence = position or _NOWHERE
            self._delivery.progress(name, Position(epoch, sequence + REMOVED), [each])
        self._delivery.pending(name, False, subscriptions)

    def _notice_removals(self) -> None:
        now, is_removed = self._context.now.steady, self._membership.is_removed
        for stream in [each for each in self._readers if is_removed(each.feed.origin)]:
            is_away = stream.feed.origin not in self._membership.next_hops
            has_stayed_away = is_away and now - stream.feed.upstream_changed_at >= HEARTBEAT_SECONDS
            if has_stayed_away and stream.removed_at is None:
                stream.removed_at = now
                self._release(stream, stream.behind)

    def _forget_unreachable(self) -> None:
        for feed, stream in list(self._readers.by_feed.items()):
            away_seconds = self._context.now.steady - feed.upstream_changed_at
            is_given_up = away_seconds > self._membership.patience_for(feed.origin)
            is_needless = not (feed.is_confirmed or stream.behind)
            if (is_given_up or is_needless) and not self._feeds.can_reach(feed):
                self._forget(stream)
        self._membership.forget_unreachable()

    def _forget(self, stream: StreamReaders) -> None:
        name = stream.feed.stream
        self._feeds.remove(stream.feed)
        del self._readers.by_feed[stream.feed]
        self._readers.due.pop(stream, None)
        for each, position in stream.behind.items():
            was_told = stream.removed_at is not None or (name, position) in each.told_removed
            self._delivery.missed(name, _NOTHING_LOST if was_told else gone(position), [each])
        self._delivery.pending(name, False, stream.behind)

    def _has_had_all(self, stream: StreamReaders, subscription: Subscription) -> bool:
        feed = stream.feed
        record = self._membership.records.get(feed.origin)
        heads = record.final_heads if record else []
        if (position := stream.behind[subscription]) is None:
            # One that did not drain may have gone on taking events, out of our reach.
            ended_at = feed.upstream_changed_at if heads else stream.removed_at or 0.0
            looks_back = subscription.resume.since_microseconds is not None
            return not looks_back and subscription.started_at >= ended_at
        if not (record and record.epoch == position.epoch and feed.priority < len(heads)):
            return False
        return position.sequence >= heads[feed.priority]


def true_position(epoch: int, sequence: int) -> Position | None:
    """What a cursor's entry says, whether or not it is marked as removed."""
    position = Position(epoch, sequence % REMOVED)
    return None if position == _NOWHERE else position


def gone(position: Position | None) -> Loss:
    """The loss of all that a stream had from there on."""
    return Loss(position.sequence if position and position.epoch != IN_STATE else 0, None, "gone")
