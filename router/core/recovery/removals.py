"""Letting subscriptions stop waiting for a broker that has been taken out of the cluster.

Each is told once whether it may have missed something. `REMOVED` is then added to its cursor, so
that no other broker tells it again. It keeps its true place, in case the origin is put back.
"""

from collections.abc import Iterable

from contrada.protocol.frames import IN_STATE, REMOVED, Loss, Position, Record
from contrada.router.core.edge.clients import Subscription
from contrada.router.core.edge.delivery import Delivery
from contrada.router.core.recovery.streams import Feed

NOTHING_LOST = Loss(0, 0, "gone")
"""It only takes the stream out of a cursor."""
_NOWHERE = Position(IN_STATE, 0)


def release(
    feed: Feed, record: Record | None, subscriptions: Iterable[Subscription], delivery: Delivery
) -> None:
    for each in (subscriptions := list(subscriptions)):
        place = feed.behind[each]
        if not ((feed.stream, place) in each.told_gone or _has_had_all(feed, record, each)):
            delivery.missed(feed, gone(place), [each])
        epoch, sequence = place or _NOWHERE
        delivery.progress(feed, Position(epoch, sequence + REMOVED), [each])
    delivery.pending(feed, False, subscriptions)


def true_place(epoch: int, sequence: int) -> Position | None:
    place = Position(epoch, sequence % REMOVED)
    return None if place == _NOWHERE else place


def gone(place: Position | None) -> Loss:
    return Loss(place.sequence if place and place.epoch != IN_STATE else 0, None, "gone")


def _has_had_all(feed: Feed, record: Record | None, subscription: Subscription) -> bool:
    heads = record.final_heads if record else []
    if (place := feed.behind[subscription]) is None:
        # One that did not drain may have gone on taking events, out of our reach.
        ended_at = feed.way_changed_at if heads else feed.removed_at or 0.0
        looks_back = subscription.resume.since_microseconds is not None
        return not looks_back and subscription.started_at >= ended_at
    is_last_run = record is not None and record.epoch == place.epoch
    return is_last_run and feed.priority < len(heads) and place.sequence >= heads[feed.priority]
