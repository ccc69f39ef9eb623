"""Giving a gap to the subscriptions that may have wanted events that were quenched."""

from contrada.covering.matching.match_index import Budget
from contrada.protocol.frames import Loss, Page, Quenched
from contrada.router.core.routing.quenched import may_have_wanted
from contrada.router.core.scheduler import Matching
from contrada.router.core.sessions.catch_up import PageAccepted
from contrada.router.core.sessions.clients import Subscription
from contrada.router.core.sessions.delivery import Delivery
from contrada.router.core.sessions.readers import StreamReaders

# A filter that was in force at an origin cannot have left it this soon, unless the stream was
# interrupted. The margin keeps a page's travel time from moving earlier quenching past the start.
_SURE_SECONDS = 1.0


def report_gaps(delivery: Delivery, accepted: PageAccepted, now: float, budget: Budget) -> Matching:
    """Give each of a page's readers a gap for the first of its notices that concerns it."""
    stream, page = accepted.stream, accepted.page
    for each in accepted.group:
        for notice in () if each.mailbox else page.quenched:
            if _came_after_start(notice, each, stream, page, now) and (
                yield from may_have_wanted(notice, each.filters, budget)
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
