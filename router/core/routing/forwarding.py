"""Forwarding events: each link gets the part of a batch that a subscription from there matches."""

from collections.abc import Callable, Generator, Mapping
from dataclasses import replace
from functools import reduce

from contrada.covering.filter import Filter
from contrada.covering.language.selection import Selection, united
from contrada.covering.matching.match_index import Budget
from contrada.covering.reserved import GROUP
from contrada.covering.tags import TAGS
from contrada.protocol.batch import Batch
from contrada.protocol.frames import Events
from contrada.protocol.trimming import to_forward, trim
from contrada.router.core.overlay.link import TreeLink
from contrada.router.core.routing.interface import Interface
from contrada.router.core.routing.table import Table
from contrada.router.core.routing.withholding import Withholding
from contrada.router.core.scheduler import Matching
from contrada.router.core.transport.send_queue import SendQueue

_Needs = dict[int, Selection | None]
"""The rows that are wanted beyond a link, each with what is needed of it. None is all."""


def forward(
    table: Table,
    events: Events,
    downstream: Mapping[TreeLink, bool],
    withholding: Callable[[TreeLink], Withholding],
    source: SendQueue,
    since: float,
    budget: Budget,
) -> Matching:
    """Forward over the links for which `downstream` is true. A full one holds `source` back."""
    names, rows, _ = events.batch.contents
    for interface in table.interfaces:
        if not downstream.get(link := interface.link):
            continue
        part: Events | None
        withheld = 0
        if interface.takes_all_events:
            part = events
        elif interface.tags:
            part, withheld = yield from _not_withheld(interface, events, withholding(link), budget)
        elif interface.needs or events.batch.kept:
            found = yield from interface.wanted.match_within(budget, names, rows)
            needs = yield from _needs_by_row(interface, events.batch, found, budget)
            part = _trimmed(events, needs)
        else:
            wanted = yield from interface.wanted.select_within(budget, names, rows)
            part = _part(events, wanted)
        sent = len(part.batch.contents.rows) if part else 0
        link.totals.events_sent += sent
        link.totals.events_spared += len(rows) - sent
        if part is not events:
            # Encoding a part anew may make it larger than the whole.
            spared = len(events.batch.body) - _size(part) - withheld
            link.totals.bytes.spared_by_filters += max(0, spared)
        if part:
            queue = link.connection.queue_for(events.stamp.stream)
            queue.enqueue(part, len(part.batch.body), source, since)


def _not_withheld(
    interface: Interface, events: Events, withholding: Withholding, budget: Budget
) -> Generator[None, None, tuple[Events | None, int]]:
    """What untagged filters want, and what each tag adds unless that is withheld. Also its size."""
    names, rows, _ = events.batch.contents
    by_tag: dict[int, dict[Filter, list[int]]] = {}
    for filter, matched in (yield from interface.wanted.match_within(budget, names, rows)).items():
        by_tag.setdefault(interface.tags.get(filter, 0), {})[filter] = matched
    found = by_tag.get(0, {})
    needs = yield from _needs_by_row(interface, events.batch, found, budget)
    part, withheld = _trimmed(events, needs), 0
    for tag in (each for each in TAGS if each in by_tag):
        more = yield from _needs_by_row(interface, events.batch, found | by_tag[tag], budget)
        if more != needs:
            larger = _trimmed(events, more)
            if withholding.withholds(tag, extra := max(0, _size(larger) - _size(part))):
                withheld = max(withheld, extra)
            else:
                found, needs, part = found | by_tag[tag], more, larger
    return part, withheld


def _needs_by_row(
    interface: Interface, batch: Batch, found: Mapping[Filter, list[int]], budget: Budget
) -> Generator[None, None, _Needs]:
    by_row: _Needs = {}
    for filter, matched in found.items():
        for at, needs in to_forward(batch, matched, filter, interface.needs.get(filter)):
            by_row[at] = united(by_row[at], needs) if at in by_row else needs
        budget.left -= len(matched)
        if budget.left < 0:
            yield
    names, rows, _ = batch.contents
    if by_row and GROUP in names:
        return dict.fromkeys(range(len(rows)), reduce(united, by_row.values()))
    return by_row


def _part(events: Events, wanted: list[int]) -> Events | None:
    if not wanted:
        return None
    # A transaction goes whole: a subscription may begin or change while it is on its way.
    return events if GROUP in events.batch.contents.names else events.part(wanted)


def _trimmed(events: Events, needs: _Needs) -> Events | None:
    if not (part := _part(events, wanted := sorted(needs))):
        return None
    batch = trim(part.batch, [needs[at] for at in wanted])
    return part if batch is part.batch else replace(part, batch=batch)


def _size(events: Events | None) -> int:
    return len(events.batch.body) if events else 0
