"""Keeping the filters of a client that has vanished, as it may be on its way to another broker.

Logs make up for what is merely not routed. They cannot for what a publisher quenches, for a request
that is refused because nobody listens, or for what a peer is no longer asked for.
"""

from collections.abc import Iterable
from itertools import count

from contrada.covering.filter import Filter
from contrada.covering.matching.match_index import MatchIndex
from contrada.router.core.context import Context
from contrada.router.core.edge.clients import Client, Subscription
from contrada.router.core.routing.propagation import Propagation
from contrada.router.core.routing.table import Table, Work, cost_of
from contrada.topology.model import Cluster

MOVE_SECONDS = 3.0
ABSENCE_SECONDS = 60.0
"""In a cluster with peers, where all that is imported is at stake."""

_MAX_FILTERS = 1_000_000
_MAX_COMPARED = 64


class Absences:
    def __init__(self, context: Context, table: Table, propagation: Propagation) -> None:
        self.index: MatchIndex[int] = MatchIndex()
        self._context = context
        self._table = table
        self._propagation = propagation
        self._filters: dict[int, list[Filter]] = {}
        """Oldest first."""
        self._numbers = count()
        self._held = 0

    def miss(self, client: Client) -> None:
        """Call this before its own filters are taken out."""
        if client.has_left:
            for each in client.subscriptions.values():
                self.await_return(each)
        else:
            self._keep(client.subscriptions.values())

    def await_return(self, closed: Subscription) -> None:
        if closed.may_return and self._context.cluster.peers:
            self._keep([closed])

    def _keep(self, subscriptions: Iterable[Subscription]) -> None:
        kept = (each for each in subscriptions if not (each.mailbox or each.client.user.peer))
        if not (filters := [filter for each in kept for filter in each.standing]):
            return
        context, number = self._context, next(self._numbers)
        self._filters[number] = filters
        self._held += len(filters)
        self._propagation.submit(self._add(number, filters))
        seconds = ABSENCE_SECONDS if context.cluster.peers else MOVE_SECONDS
        context.after(seconds, lambda: self._give_up(number))
        while self._held > _MAX_FILTERS and len(self._filters) > 1:
            self._give_up(next(iter(self._filters)))

    def _give_up(self, number: int) -> None:
        if filters := self._filters.pop(number, None):
            self._held -= len(filters)
            self._propagation.submit(self._remove(number, filters))

    def _add(self, number: int, filters: Iterable[Filter]) -> Work:
        for filter in dict.fromkeys(filters):
            self.index.add(filter, number)
            self._table.add_filter(filter, None)
            yield cost_of(filter)

    def _remove(self, number: int, filters: Iterable[Filter]) -> Work:
        for filter in dict.fromkeys(filters):
            self.index.remove(filter, number)
            self._table.remove_filter(filter, None)
            yield cost_of(filter)


def lapsed_peers(cluster: Cluster, returning: Subscription) -> list[str]:
    """Those that may have stopped sending for it while it was away."""
    seconds = ABSENCE_SECONDS
    if returning.durable:
        # Any broker may have written its note.
        seconds = min(broker.limits.forget_after for broker in cluster.brokers.values())
    resume, asker = returning.resume, cluster.peers.get(returning.client.user.peer)
    if returning.mailbox or (asker and not asker.transit):
        return []
    if not (resume.returning and resume.away_seconds > seconds):
        return []
    filters = returning.filters
    if len(filters) > _MAX_COMPARED:
        filters = (returning.client.user.subscribe,)
    sources = (peer for peer in cluster.peers.values() if peer is not asker)
    return [peer.name for peer in sources if any(map(peer.imports.overlaps, filters))]
