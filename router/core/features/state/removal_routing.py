"""Who is sent a removal: a subscription that asks for them, matches the old value, and not the new.

The routing table cannot say that, as a wider filter hides those that it covers, and as a value
outlives its advertisement. `removal_filters.py` has the filters that count here.

A client is sent only the key and the version of the value that it had.
"""

from collections.abc import Generator
from contextlib import suppress
from typing import TypeVar

from contrada.covering.matching.match_index import MatchIndex
from contrada.covering.reserved import KEY, REMOVED
from contrada.errors import ProtocolError
from contrada.protocol.batch import Batch, Contents
from contrada.protocol.frames import Events, Fetch
from contrada.router.core.features.state.removal_filters import RemovalFilters
from contrada.router.core.parts import Parts
from contrada.router.core.scheduler import Matching
from contrada.router.core.sessions.clients import Subscription
from contrada.router.core.streams.feeds import Feed
from contrada.router.core.streams.pages import index_of

K = TypeVar("K")


class RemovalRouting:
    def __init__(self, parts: Parts, filters: RemovalFilters) -> None:
        self._budget = parts.context.scheduler.budget
        self._clients = parts.clients
        self._filters = filters

    def forward(self, feed: Feed, events: Events) -> Matching:
        """Pass on live removals."""
        for link, asked in list(self._filters.by_link.items()):
            if feed.downstream.get(link) and (
                wanted := (yield from self._select(asked.index, events.batch))
            ):
                part, queue = events.part(wanted), link.connection.queue_for(feed.stream)
                # With itself as the source, a queue that has grown too long still stalls.
                queue.enqueue(part, len(part.batch.body), queue, None)

    def for_page(self, fetch: Fetch, batch: Batch) -> Generator[None, None, list[int]]:
        """The rows that belong in a page."""
        return self._select(None if fetch.filters is None else index_of(*fetch.filters), batch)

    def for_clients(
        self, events: Events
    ) -> Generator[None, None, tuple[Events, dict[Subscription, list[int]]]]:
        """The same rows as clients may see them, and which of them each subscription is owed."""
        if not self._filters.has_local:
            return events, {}
        batch = events.batch
        keys, found = batch.column(KEY), (yield from self._left(self._clients.index, batch))
        rows = list(map(list, zip(keys, batch.column(REMOVED), strict=True)))
        bare = Batch(contents=Contents((KEY, REMOVED), rows, None))
        owed = {each: at for each, at in found.items() if each.resume.removals}
        return Events(events.stamp, events.offsets, bare), owed

    def _select(
        self, index: MatchIndex[str] | None, batch: Batch
    ) -> Generator[None, None, list[int]]:
        if index is None:
            return list(range(len(batch.contents.rows)))
        return sorted(set().union(*(yield from self._left(index, batch)).values()))

    def _left(
        self, index: MatchIndex[K], batch: Batch
    ) -> Generator[None, None, dict[K, list[int]]]:
        """For each target of the index, the rows that it matched and does not match now."""
        names, rows, payloads = batch.contents
        if not (had := (yield from index.match_within(self._budget, names, rows))):
            return {}
        replaced = {
            at: dict(zip(names, rows[at], strict=True)) | changes
            for at in set().union(*had.values())
            if payloads and (changes := _changes(payloads[at]))
        }
        if not replaced:
            return had
        names = tuple({name: None for each in replaced.values() for name in each})
        rows = [list(map(each.get, names)) for each in replaced.values()]
        has, positions = (yield from index.match_within(self._budget, names, rows)), list(replaced)
        return {
            target: sorted(set(matched).difference(positions[at] for at in has.get(target, ())))
            for target, matched in had.items()
        }


def _changes(payload: bytes | None) -> dict[str, object]:
    """A matching job must not fail, so one that makes no sense counts as having no next value."""
    with suppress(ProtocolError):
        if payload:
            names, rows, _ = Batch(payload).contents
            return dict(zip(names, rows[0], strict=True))
    return {}
