"""What a broker does at its edge because the cluster has peers. Routing knows nothing of them.

A peer is asked only for what someone here subscribes to, so a filter must outlast its connection
whenever its subscriber will be back: for a while if the client has vanished, and as a note for the
gateways if the subscription is durable.
"""

from collections import deque
from collections.abc import Callable, Iterable
from hashlib import blake2b
from typing import Any

from contrada.covering.filter import Filter
from contrada.errors import ProtocolError
from contrada.protocol import frames
from contrada.protocol.federation import TO_GAPS
from contrada.router.core.clients import Client, Clients
from contrada.router.core.context import Context
from contrada.router.core.demand import MAX_TOLD, MAX_TOLD_TEXT
from contrada.router.core.effects import Note
from contrada.router.core.propagation import Propagation
from contrada.router.core.table import Table, Work, cost_of

ABSENCE_SECONDS = 60.0
"""How long the filters of a client that has vanished stay in force."""
_MAX_ABSENT_FILTERS = 1_000_000
_RENEWALS_PER_EXPIRY = 24

_FROM_PEERS = (frames.Heartbeat, frames.Taken, frames.MoreFilters, frames.Pause, frames.Unsubscribe)

_Absence = list[Filter]


class Border:
    def __init__(
        self, context: Context, table: Table, propagation: Propagation, clients: Clients
    ) -> None:
        self.imports: dict[str, dict[str, Any]] = {}
        """What each peer's gateway says of itself."""
        self._context = context
        self._table = table
        self._propagation = propagation
        self._clients = clients
        self._absences: deque[_Absence] = deque()
        self._absent_filters = 0
        self._is_renewing = False

    def lets_through(self, client: Client, frame: frames.Frame) -> bool:
        """For a peer's frame. It may only subscribe."""
        if isinstance(frame, frames.Subscribe):
            if frame.mailbox is None:
                return True
        elif isinstance(frame, _FROM_PEERS):
            return True
        elif not isinstance(frame, frames.Survey | frames.Advertise | frames.Join):
            raise ProtocolError(f"a peer may not send {type(frame).__name__}")
        client.begin_request()
        self._clients.refuse(client, frame.request, "a peer may only subscribe to what is exported")
        return False

    def status(self) -> dict[str, Any]:
        context = self._context
        guests = [client for client in self._clients.connected if client.user.peer]
        return {
            name: {
                "state": "off",
                "last_error": None,
                **dict.fromkeys(("events_imported", "events_dropped", "filters_sent", "gaps"), 0),
                **self.imports.get(name, {}),
                "admitted": any(each.user.peer == name for each in guests),
                "events_exported": context.exported[name],
                "filters_received": sum(g.filter_count for g in guests if g.user.peer == name),
            }
            for name, peer in context.cluster.peers.items()
            if peer.broker == context.name
        }

    # Durable subscriptions

    def note(self, client: Client, durable: str, filters: Iterable[Filter]) -> None:
        """With no filters, it has been deleted."""
        if not self._clients.hears_from_peers(client):
            return
        texts = [str(each) for each in filters if each != TO_GAPS]
        if len(texts) > MAX_TOLD or sum(map(len, texts)) > MAX_TOLD_TEXT:
            texts = [str(client.user.subscribe)]
        # Each user has its own names, and a peer only one.
        owner = repr((client.user.name, "" if client.user.peer else durable))
        self._context.effects.append(Note(blake2b(owner.encode()).hexdigest()[:32], texts))
        if not self._is_renewing:
            self._is_renewing = True
            self._context.after(
                self._context.limits.forget_after / _RENEWALS_PER_EXPIRY, self._renew
            )

    def _renew(self) -> None:
        self._is_renewing = False
        for each in self._clients.active():
            if each.durable:
                self.note(each.client, each.durable, each.filters)

    # Clients that have vanished

    def miss(self, client: Client) -> None:
        """Call this before its own filters are taken out."""
        if client.has_left or client.user.peer or not self._context.cluster.peers:
            return
        kept = (each for each in client.subscriptions.values() if not each.mailbox)
        if not (absence := [filter for each in kept for filter in each.filters]):
            return
        self._absences.append(absence)
        self._absent_filters += len(absence)
        self._propagation.submit(self._apply(self._table.add_filter, absence))
        self._context.after(ABSENCE_SECONDS, lambda: self._give_up(absence))
        while self._absent_filters > _MAX_ABSENT_FILTERS and len(self._absences) > 1:
            self._give_up(self._absences[0])

    def _give_up(self, absence: _Absence) -> None:
        if self._absences and self._absences[0] is absence:
            self._absent_filters -= len(self._absences.popleft())
            self._propagation.submit(self._apply(self._table.remove_filter, absence))

    def _apply(self, change: Callable[[Filter, None], object], filters: list[Filter]) -> Work:
        for filter in filters:
            change(filter, None)
            yield cost_of(filter)
