"""Letting subscriptions stop waiting for a broker that has been taken out of the cluster.

Each is told once whether it may have missed something. Its cursor then says `PAST_THE_END`, so no
other broker tells it again. Here it keeps its true place, in case the origin is put back.
"""

from collections.abc import Iterable

from contrada.protocol.frames import IN_STATE, PAST_THE_END, Loss, Position, Record
from contrada.router.core.edge.clients import Subscription
from contrada.router.core.edge.delivery import Delivery
from contrada.router.core.recovery.streams import Feed


def release(
    feed: Feed, record: Record | None, subscriptions: Iterable[Subscription], delivery: Delivery
) -> None:
    for each in (subscriptions := list(subscriptions)):
        place = feed.behind[each]
        if not _has_had_all(feed, record, each):
            delivery.missed(feed, gone(place), [each])
        epoch = record.epoch if record else place.epoch if place else IN_STATE
        delivery.progress(feed, Position(epoch, PAST_THE_END), [each])
    delivery.pending(feed, False, subscriptions)


def gone(place: Position | None) -> Loss:
    if place and place.sequence >= PAST_THE_END:
        return NOTHING_LOST
    return Loss(place.sequence if place and place.epoch != IN_STATE else 0, None, "gone")


NOTHING_LOST = Loss(0, 0, "gone")
"""It only takes the stream out of a cursor."""


def _has_had_all(feed: Feed, record: Record | None, subscription: Subscription) -> bool:
    if (place := feed.behind[subscription]) is None:
        looks_back = subscription.resume.since_microseconds is not None
        return not looks_back and subscription.started_at >= feed.way_changed_at
    if place.sequence >= PAST_THE_END:
        return True
    heads = record.final_heads if record and record.epoch == place.epoch else []
    return feed.priority < len(heads) and place.sequence >= heads[feed.priority]
