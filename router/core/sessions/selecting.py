"""From the queries that a client sends to the filters that are routed for it.

- A user's permission is joined to each filter, and so is tested on the whole event.
- If the permission is a SELECT, the user may neither select nor test any other attribute.
- All the queries of one subscription select the same.
"""

from collections.abc import Generator
from typing import NamedTuple

from contrada.covering.filter import EVERYTHING, Filter
from contrada.covering.language.selection import Selection
from contrada.covering.query import (
    hidden_in,
    names_needs,
    needs_for,
    split_query,
    tested_by,
    with_needs,
)
from contrada.covering.reserved import TO
from contrada.covering.totals import Totals
from contrada.errors import FilterError
from contrada.protocol.keys import Key
from contrada.router.core.routing.table import cost_of
from contrada.router.core.sessions.clients import Subscription, narrowed
from contrada.topology.model import User


class Wants(NamedTuple):
    filters: dict[Filter, None]
    selection: Selection | None = None
    needs: Selection | None = None


def read_queries(texts: list[str], subscription: Subscription) -> Generator[int, None, Wants]:
    """A background job's part. Raises FilterError with the reason to refuse them."""
    client = subscription.client
    filters: dict[Filter, None] = {}
    selections: set[Selection | None] = set()
    for text in texts:
        if client.connection.closed:
            break
        asked, filter = split_query(text)
        if isinstance(asked, Totals):
            raise FilterError("this broker cannot work out totals")
        selection, filter = _permitted(asked, filter, client.user)
        if client.is_restricted:
            filter = narrowed(filter, client.user.subscribe)
        if mailbox := subscription.mailbox:
            # Or it would attract, and seem to want, events that it is never given.
            filter = narrowed(filter, Filter(f'"{TO}" = :mailbox', params={"mailbox": mailbox}))
        filters[filter] = None
        selections.add(selection)
        yield cost_of(filter)
    if len(selections) > 1:
        raise FilterError("the queries of one subscription must all select the same attributes")
    if not (selection := next(iter(selections), None)):
        return Wants(filters)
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


def _permitted(
    selection: Selection | None, filter: Filter, user: User
) -> tuple[Selection | None, Filter]:
    if names_needs(filter):
        raise FilterError("$NEEDS is for brokers: write SELECT a, b WHERE ... instead")
    if (visible := user.visible) is None:
        return selection, filter
    hidden = hidden_in(selection, filter, visible)
    if hidden and user.peer:
        # Its own brokers test the filter again, on what it may see.
        return visible, EVERYTHING
    if hidden:
        raise FilterError(f"user {user.name!r} may see only {visible}, and not {hidden}")
    return selection or visible, filter
