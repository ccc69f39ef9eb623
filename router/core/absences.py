"""Keeping the filters of a client that has vanished, as it may be on its way to another broker.

Logs make up for what is merely not routed. They cannot for what a publisher quenches, for a request
that is refused because nobody listens, or for what a peer is no longer asked for.
"""

from collections.abc import Iterable

from contrada.covering.filter import Filter
from contrada.covering.match_index import MatchIndex
from contrada.router.core.clients import Client
from contrada.router.core.context import Context
from contrada.router.core.propagation import Propagation
from contrada.router.core.table import Table, Work, cost_of

MOVE_SECONDS = 3.0
ABSENCE_SECONDS = 60.0
"""In a cluster with peers, where all that is imported is at stake."""

_MAX_FILTERS = 1_000_000


class Absences:
    def __init__(self, context: Context, table: Table, propagation: Propagation) -> None:
        self.index: MatchIndex[int] = MatchIndex()
        self._context = context
        self._table = table
        self._propagation = propagation
        self._filters: dict[int, list[Filter]] = {}
        """By connection, oldest first."""
        self._held = 0

    def miss(self, client: Client) -> None:
        """Call this before its own filters are taken out."""
        if client.has_left or client.user.peer:
            return
        kept = (each for each in client.subscriptions.values() if not each.mailbox)
        if not (filters := [filter for each in kept for filter in each.filters]):
            return
        context, connection = self._context, client.channel.connection
        self._filters[connection] = filters
        self._held += len(filters)
        self._propagation.submit(self._add(connection, filters))
        seconds = ABSENCE_SECONDS if context.cluster.peers else MOVE_SECONDS
        context.after(seconds, lambda: self._give_up(connection))
        while self._held > _MAX_FILTERS and len(self._filters) > 1:
            self._give_up(next(iter(self._filters)))

    def _give_up(self, connection: int) -> None:
        if filters := self._filters.pop(connection, None):
            self._held -= len(filters)
            self._propagation.submit(self._remove(connection, filters))

    def _add(self, connection: int, filters: Iterable[Filter]) -> Work:
        for filter in dict.fromkeys(filters):
            self.index.add(filter, connection)
            self._table.add_filter(filter, None)
            yield cost_of(filter)

    def _remove(self, connection: int, filters: Iterable[Filter]) -> Work:
        for filter in dict.fromkeys(filters):
            self.index.remove(filter, connection)
            self._table.remove_filter(filter, None)
            yield cost_of(filter)
