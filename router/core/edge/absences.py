"""Keeping the filters of a client that has vanished, as it may be on its way to another broker.

Logs make up for what is merely not routed. They cannot for what a publisher quenches, for a request
that is refused because nobody listens, or for what a peer is no longer asked for.
"""

from collections.abc import Iterable
from itertools import count

from contrada.covering.filter import EVERYTHING, Filter
from contrada.covering.matching.match_index import MatchIndex
from contrada.protocol.frames import FROM_THE_OLDEST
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
# A subscription that is older when it is first served looks back, or was made offline.
_OPENING_SECONDS = 1.0


class Absences:
    def __init__(self, context: Context, table: Table, propagation: Propagation) -> None:
        self.index: MatchIndex[int] = MatchIndex()
        self._context = context
        self._table = table
        self._propagation = propagation
        self._filters: dict[int, list[Filter]] = {}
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
        if self._filters and self._held + len(filters) > _MAX_FILTERS:
            filters = [EVERYTHING]
        context, number = self._context, next(self._numbers)
        self._filters[number] = filters
        self._held += len(filters)
        self._propagation.submit(self._add(number, filters))
        seconds = ABSENCE_SECONDS if context.cluster.peers else MOVE_SECONDS
        context.after(seconds, lambda: self._give_up(number))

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


def lapsed_peers(cluster: Cluster, resumed: Subscription, now: float) -> list[str]:
    """Those that may not have been sending for it all the while since its start."""
    resume, asker = resumed.resume, cluster.peers.get(resumed.client.user.peer)
    if resumed.mailbox or (asker and not asker.transit):
        return []
    if resumed.in_force_at is not None:
        return []  # Its `subscribe()` has yet to return, however long that has taken.
    if resume.returning:
        # The gateways know whether they still hold a durable one's note.
        has_lapsed = not resumed.durable and resume.away_seconds > ABSENCE_SECONDS
    elif resume.since_microseconds is not None:
        has_lapsed = resume.since_microseconds != FROM_THE_OLDEST
    else:
        has_lapsed = now - resumed.started_at > _OPENING_SECONDS
    if not has_lapsed:
        return []
    filters = resumed.filters
    if len(filters) > _MAX_COMPARED:
        filters = (resumed.client.user.subscribe,)
    sources = (peer for peer in cluster.peers.values() if peer is not asker)
    return [peer.name for peer in sources if any(map(peer.imports.overlaps, filters))]
