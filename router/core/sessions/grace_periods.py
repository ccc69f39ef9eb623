"""Keeping a vanished client's filters for a while, as it may be on its way to another broker.

Logs make up for what is merely not routed. They cannot for what a publisher quenches, for a request
that is refused because nobody listens, or for what a peer is no longer asked for.
"""

from collections.abc import Iterable
from itertools import count

from contrada.covering.filter import EVERYTHING, Filter
from contrada.covering.matching.match_index import MatchIndex
from contrada.router.core.context import Context
from contrada.router.core.routing.propagation import Propagation
from contrada.router.core.routing.table import Table, cost_of
from contrada.router.core.scheduler import Work
from contrada.router.core.sessions.clients import Client, Subscription

_MAX_FILTERS = 1_000_000


class GracePeriods:
    def __init__(self, context: Context, table: Table, propagation: Propagation) -> None:
        self.index: MatchIndex[int] = MatchIndex()
        """Over the filters that are being kept."""
        self._context = context
        self._table = table
        self._propagation = propagation
        self._numbers = count()
        self._held = 0

    def on_client_left(self, client: Client) -> None:
        """Call this before its own filters are taken out."""
        if not client.has_left:
            self._propagation.submit(self.start(client, list(client.subscriptions.values())))

    def start(self, client: Client, subscriptions: Iterable[Subscription]) -> Work:
        """A job that keeps their filters in the table for the client's `grace_seconds`."""
        kept = (each for each in subscriptions if client.grace_seconds and not each.mailbox)
        if not (filters := dict.fromkeys(f for each in kept for f in each.all_filters)):
            return
        if self._held and self._held + len(filters) > _MAX_FILTERS:
            filters = {EVERYTHING: None}
        self._held += len(filters)
        end = self._end(number := next(self._numbers), filters)
        self._context.scheduler.after(client.grace_seconds, lambda: self._propagation.submit(end))
        for filter in filters:
            self.index.add(filter, number)
            self._table.add_subscription(filter, None)
            yield cost_of(filter)

    def _end(self, number: int, filters: dict[Filter, None]) -> Work:
        self._held -= len(filters)
        for filter in filters:
            self.index.remove(filter, number)
            self._table.remove_subscription(filter, None)
            yield cost_of(filter)
