"""From the queries that a client sends to the filters that are routed for it.

- A user's permission is joined to each filter, and so is tested on the whole event.
- If the permission is a SELECT, the user may neither select nor test any other attribute.
- All the queries of one subscription select the same.
"""

from collections.abc import Generator
from typing import NamedTuple

from contrada.covering.filter import EVERYTHING, Filter
from contrada.covering.language.query_parser import Asked
from contrada.covering.language.selection import NO_EVENTS, Selection
from contrada.covering.query import (
    hidden_in,
    names_needs,
    needs_for,
    split_query,
    tested_by,
    with_needs,
)
from contrada.covering.reserved import TO
from contrada.covering.tags import names_tag
from contrada.covering.totals import Totals
from contrada.errors import FilterError
from contrada.protocol.frames import ROWS, Subscribe
from contrada.protocol.keys import Key
from contrada.protocol.limits import MAX_TOTALS, MAX_TOTALS_TEXT
from contrada.router.core.routing.table import Table, cost_of
from contrada.router.core.sessions.clients import FROM_NOW, Subscription, narrowed
from contrada.topology.model import User

# Past this many, what waits for the last filter to be read would fragment the heap for good.
_MAX_KEPT_PARSED = 10_000


class Wants(NamedTuple):
    filters: dict[Filter, None]
    selection: Selection | None = None
    needs: Selection | None = None
    totals: Totals | None = None


def read_queries(
    texts: list[str], subscription: Subscription, table: Table
) -> Generator[int, None, Wants]:
    """A background job's part. Raises FilterError with the reason to refuse them."""
    client = subscription.client
    filters: dict[Filter, None] = {}
    selections: set[Asked] = set()
    for text in texts:
        if client.connection.closed:
            break
        selection, filter = _permitted(*split_query(text, table.subscriptions.parse), client.user)
        if client.is_restricted:
            filter = narrowed(filter, client.user.subscribe)
        if mailbox := subscription.mailbox:
            # Or it would attract, and seem to want, events that it is never given.
            filter = narrowed(filter, Filter(f'"{TO}" = :mailbox', params={"mailbox": mailbox}))
        if len(filters) > _MAX_KEPT_PARSED:
            filter._shrink()
        filters[filter] = None
        selections.add(selection)
        yield cost_of(filter)
    if len(selections) > 1:
        raise FilterError("the queries of one subscription must all select the same attributes")
    if not (selection := next(iter(selections), None)):
        return Wants(filters)
    if isinstance(selection, Totals):
        if sum(len(str(each)) for each in filters) > MAX_TOTALS_TEXT:
            raise FilterError(
                f"the filters of totals may have {MAX_TOTALS_TEXT:,} characters in all"
            )
        return Wants({with_needs(each, NO_EVENTS): None for each in filters}, totals=selection)
    if subscription.conflation and (
        name := Key(subscription.conflation.attributes).outside(selection)
    ):
        raise FilterError(f"latest_by names {name!r:.60}, which is not among those selected")
    tested, routed = set(), dict[Filter, None]()
    for filter in filters:
        tested.add(tested_by(filter))
        yield cost_of(filter)
    if not (needs := needs_for(selection, tested)):
        return Wants(filters, selection)
    for filter in filters:
        routed[with_needs(filter, needs)] = None
        yield cost_of(filter)
    return Wants(routed, selection, needs)


def check_kind(subscription: Subscription, request: Subscribe, totals: Totals | None) -> None:
    """Raises FilterError if its options, its past or its cursor do not fit what it now asks for."""
    resume, others = request.resume or FROM_NOW, subscription.client.subscriptions
    had_totals = bool(subscription.totals) or any(each[0] == ROWS for each in resume.cursor)
    if (subscription.number in others or resume.cursor) and had_totals != bool(totals):
        was, wanted = ("totals", "events") if had_totals else ("events", "totals")
        raise FilterError(f"this subscription has been for {was}: open another for {wanted}")
    if not totals or subscription.number in others:
        return
    if resume.current or subscription.mailbox or subscription.conflation:
        raise FilterError("totals count every event, so leave out current, latest_by and the like")
    if sum(bool(each.totals) for each in others.values()) >= MAX_TOTALS:
        raise FilterError(f"a client may have {MAX_TOTALS:,} subscriptions to totals: use GROUP BY")


def _permitted(selection: Asked, filter: Filter, user: User) -> tuple[Asked, Filter]:
    may_be_reserved = "$" in str(filter)
    if may_be_reserved and names_needs(filter):
        raise FilterError("$NEEDS is for brokers: write SELECT a, b WHERE ... instead")
    if may_be_reserved and names_tag(filter):
        raise FilterError("that attribute is for brokers: use latest_by or min_interval instead")
    if (visible := user.visible) is None:
        return selection, filter
    is_totals = isinstance(selection, Totals)
    hidden = hidden_in(
        selection.reads if isinstance(selection, Totals) else selection, filter, visible
    )
    if hidden and user.peer and not is_totals:
        # Its own brokers test the filter again, on what it may see.
        return visible, EVERYTHING
    if hidden:
        raise FilterError(f"user {user.name!r} may see only {visible}, and not {hidden}")
    return selection or visible, filter
