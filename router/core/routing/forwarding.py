"""Forwarding events: each link gets the part of a batch that a subscription from there matches."""

from collections.abc import Generator, Mapping
from dataclasses import replace
from functools import reduce

from contrada.covering.language.selection import Selection, united
from contrada.covering.matching.match_index import Budget
from contrada.covering.reserved import GROUP
from contrada.protocol.batch import Batch
from contrada.protocol.frames import Events
from contrada.protocol.trimming import to_forward, trim
from contrada.router.core.overlay.link import TreeLink
from contrada.router.core.routing.interface import Interface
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
        wanted, needs = None, None
        if interface.takes_all_events:
            pass
        elif interface.needs or events.batch.kept:
            needs = yield from needs_by_row(interface, events.batch, budget)
            wanted = sorted(needs)
        else:
            wanted = yield from interface.wanted.select_within(budget, names, rows)
        # A transaction goes whole: a subscription may begin or change while it is on its way.
        if wanted is None or len(wanted) == count or (wanted and GROUP in names):
            link.totals.events_sent += count
            part = events
        else:
            link.totals.events_sent += len(wanted)
            link.totals.events_spared += count - len(wanted)
            if not wanted:
                link.totals.bytes.spared_by_filters += len(events.batch.body)
                continue
            part = events.part(wanted)
        if needs and wanted:
            part = replace(part, batch=trim(part.batch, [needs[at] for at in wanted]))
        if part is not events:
            # Encoding a part anew may make it larger than the whole.
            spared = len(events.batch.body) - len(part.batch.body)
            link.totals.bytes.spared_by_filters += max(0, spared)
        queue = link.connection.queue_for(events.stamp.stream)
        queue.enqueue(part, len(part.batch.body), source, since)


def needs_by_row(
    interface: Interface, batch: Batch, budget: Budget
) -> Generator[None, None, dict[int, Selection | None]]:
    """The rows that are wanted beyond a link, each with what is needed of it. None is all."""
    names, rows, _ = batch.contents
    found = yield from interface.wanted.match_within(budget, names, rows)
    by_row: dict[int, Selection | None] = {}
    for filter, matched in found.items():
        for at, needs in to_forward(batch, matched, filter, interface.needs.get(filter)):
            by_row[at] = united(by_row[at], needs) if at in by_row else needs
        budget.left -= len(matched)
        if budget.left < 0:
            yield
    if by_row and GROUP in names:
        return dict.fromkeys(range(len(rows)), reduce(united, by_row.values()))
    return by_row
