"""Whether a subscription may have wanted any of the events that a notice says were quenched."""

from collections.abc import Generator

from contrada.covering.filter import Filter, parse_shared
from contrada.covering.matching.match_index import Budget
from contrada.covering.tables.clipping import clip
from contrada.errors import FilterError
from contrada.protocol.frames import Loss, Page, Quenched
from contrada.router.core.routing.rounds import parse_advertisement
from contrada.router.core.scheduler import Matching
from contrada.router.core.sessions.catch_up import PageAccepted
from contrada.router.core.sessions.clients import Subscription
from contrada.router.core.sessions.delivery import Delivery
from contrada.router.core.sessions.readers import StreamReaders

# A filter that was in force at an origin cannot have left it this soon, unless the stream was
# interrupted. The margin keeps a page's travel time from moving earlier quenching past the start.
_SURE_SECONDS = 1.0
_COST_OF_A_COMPARISON = 50


def report_gaps(delivery: Delivery, accepted: PageAccepted, now: float, budget: Budget) -> Matching:
    """Give each of a page's readers a gap for the first of its notices that concerns it."""
    stream, page = accepted.stream, accepted.page
    for each in accepted.group:
        for notice in page.quenched:
            if _came_after_start(notice, each, stream, page, now) and (
                yield from _may_have_wanted(notice, each, budget)
            ):
                delivery.missed(page.stream, Loss(notice.sequence, None, "quenched"), [each])
                break


def _came_after_start(
    notice: Quenched, subscription: Subscription, stream: StreamReaders, page: Page, now: float
) -> bool:
    age = notice.age_microseconds + page.microseconds - page.read_at_microseconds
    resume, quenched_at = subscription.resume, now - age / 1e6
    if quenched_at < subscription.owed_from:
        return False
    in_force_at = subscription.in_force_at
    if in_force_at is not None and stream.interrupted_at < in_force_at - _SURE_SECONDS:
        return quenched_at >= in_force_at + _SURE_SECONDS
    since = resume.since_microseconds or dict(resume.clocks or ()).get(stream.feed.origin)
    if since is not None:
        return notice.microseconds >= since
    return quenched_at >= subscription.started_at


def _may_have_wanted(
    notice: Quenched, subscription: Subscription, budget: Budget
) -> Generator[None, None, bool]:
    if subscription.mailbox:
        return False
    try:
        advertised = parse_advertisement(notice.advertisement, notice.attributes)
        wanted = dict.fromkeys(map(parse_shared, notice.wanted))
    except FilterError:
        return True  # A later version's syntax.

    def is_covered(filter: Filter) -> bool:
        budget.left -= _COST_OF_A_COMPARISON * len(wanted)
        return any(each.covers(filter) for each in wanted)

    for filter in subscription.filters:
        budget.left -= _COST_OF_A_COMPARISON
        is_unwanted = (
            filter not in wanted and advertised.overlaps(filter) and not is_covered(filter)
        )
        # A restricted publisher is told only what a filter says of its own events.
        if is_unwanted and not all(is_covered(Filter(part)) for part in clip(filter, advertised)):
            return True
        if budget.left < 0:
            yield
    return False
