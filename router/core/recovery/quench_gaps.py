"""Whether a subscription may have wanted any of the events that a notice says were quenched."""

from collections.abc import Generator

from contrada.covering.filter import Filter, parse_shared
from contrada.covering.matching.match_index import Budget
from contrada.covering.tables.clipping import clip
from contrada.errors import FilterError
from contrada.protocol.frames import Page, Quenched
from contrada.router.core.edge.clients import Subscription
from contrada.router.core.recovery.streams import Feed
from contrada.router.core.routing.propagation import parse_offer

# A filter that was in force at an origin cannot have left it this soon, unless the stream was
# interrupted. The margin keeps a page's travel time from moving earlier quenching past the start.
_SURE_SECONDS = 1.0
_COST_OF_A_COMPARISON = 50


def came_after_start(
    notice: Quenched, subscription: Subscription, feed: Feed, page: Page, now: float
) -> bool:
    age = notice.age_microseconds + page.microseconds - page.read_at_microseconds
    resume, quenched_at = subscription.resume, now - age / 1e6
    if quenched_at < subscription.owed_from:
        return False
    in_force_at = subscription.in_force_at
    if in_force_at is not None and feed.interrupted_at < in_force_at - _SURE_SECONDS:
        return quenched_at >= in_force_at + _SURE_SECONDS
    since = resume.since_microseconds or dict(resume.clocks or ()).get(feed.origin)
    if since is not None:
        return notice.microseconds >= since
    return quenched_at >= subscription.started_at


def may_have_wanted(
    notice: Quenched, subscription: Subscription, budget: Budget
) -> Generator[None, None, bool]:
    if subscription.mailbox:
        return False
    try:
        offer = parse_offer(notice.advertisement, notice.attributes)
        wanted = dict.fromkeys(map(parse_shared, notice.wanted))
    except FilterError:
        return True  # A later version's syntax.

    def is_covered(filter: Filter) -> bool:
        budget.left -= _COST_OF_A_COMPARISON * len(wanted)
        return any(each.covers(filter) for each in wanted)

    for filter in subscription.filters:
        budget.left -= _COST_OF_A_COMPARISON
        is_unwanted = filter not in wanted and offer.overlaps(filter) and not is_covered(filter)
        # A restricted publisher is told only what a filter says of its own events.
        if is_unwanted and not all(is_covered(Filter(part)) for part in clip(filter, offer)):
            return True
        if budget.left < 0:
            yield
    return False
