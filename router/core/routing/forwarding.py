"""Forwarding events: each link gets the part of a batch that a subscription from there matches."""

from collections.abc import Mapping

from contrada.covering.matching.match_index import Budget
from contrada.covering.reserved import GROUP
from contrada.protocol.frames import Events
from contrada.router.core.overlay.link import TreeLink
from contrada.router.core.routing.table import Table
from contrada.router.core.scheduler import Matching
from contrada.router.core.transport.send_queue import SendQueue


def forward(
    table: Table,
    events: Events,
    downstream: Mapping[TreeLink, bool],
    source: SendQueue,
    since: float,
    budget: Budget,
) -> Matching:
    """Forward over the links for which `downstream` is true. A full one holds `source` back."""
    names, rows, _ = events.batch.contents
    count = len(rows)
    for interface in table.interfaces:
        if not downstream.get(link := interface.link):
            continue
        wanted = None
        if not interface.takes_all_events:
            wanted = yield from interface.wanted.select_within(budget, names, rows)
        # A transaction goes whole: a subscription may begin or change while it is on its way.
        if wanted is None or len(wanted) == count or (wanted and GROUP in names):
            link.totals.events_sent += count
            part = events
        else:
            link.totals.events_sent += len(wanted)
            link.totals.events_spared += count - len(wanted)
            if not wanted:
                continue
            part = events.part(wanted)
        queue = link.connection.queue_for(events.stamp.stream)
        queue.enqueue(part, len(part.batch.body), source, since)
