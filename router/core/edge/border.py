"""What a broker does at its edge because the cluster has peers. Routing knows nothing of them.

A peer is asked only for what someone here subscribes to. So a durable subscription leaves a note of
its filters for the gateways, which outlasts its connection. A gateway that no longer holds the note
when the next one comes logs a gap for its owner. No clock has a say in that.
"""

import math
from collections.abc import Iterable, Sequence
from contextlib import suppress
from hashlib import blake2b
from typing import Any

from contrada.covering.filter import Filter, parse_shared
from contrada.errors import FilterError, ProtocolError
from contrada.protocol import frames
from contrada.protocol.batch import Batch
from contrada.protocol.federation import (
    FILTERS,
    OWNERS,
    RENEWALS_PER_EXPIRY,
    TO_GAPS,
    is_gateways_mailbox,
)
from contrada.protocol.layouts import wire_name
from contrada.router.core.context import Context
from contrada.router.core.edge.clients import Client, Clients, Subscription
from contrada.router.core.edge.demand import MAX_TOLD, MAX_TOLD_TEXT
from contrada.router.core.effects import Note
from contrada.topology.model import Cluster, User

_MAX_COMPARED = 64
_FROM_PEERS = (frames.Heartbeat, frames.Ack, frames.MoreFilters, frames.Pause, frames.Unsubscribe)


class Border:
    def __init__(self, context: Context, clients: Clients) -> None:
        self.imports: dict[str, dict[str, Any]] = {}
        """What each peer's gateway says of itself."""
        self._context = context
        self._clients = clients
        self._renewal_at = math.inf

    def lets_through(self, client: Client, frame: frames.Frame) -> bool:
        """For a peer's frame. It may only subscribe, and mark its start by our clocks."""
        if isinstance(frame, frames.Subscribe):
            if frame.mailbox is None:
                return True
        elif isinstance(frame, _FROM_PEERS) or _asks_clocks(frame):
            return True
        elif not isinstance(frame, frames.Survey | frames.Advertise | frames.Join):
            raise ProtocolError(f"a peer may not send {wire_name(type(frame))}")
        client.begin_request()
        self._clients.refuse(client, frame.request, "a peer may only subscribe to what is exported")
        return False

    def guard_mailbox(self, client: Client, request: frames.Subscribe) -> str | None:
        is_barred = is_gateways_mailbox(request.mailbox) and not client.user.admin
        return "that mailbox is the brokers' own" if is_barred else None

    def implied_by(self, subscription: Subscription) -> tuple[Filter, ...]:
        """Word of a gap at a peer comes as an event."""
        hears = hears_from_peers(self._context.cluster, subscription.client)
        return (TO_GAPS,) if hears and not subscription.mailbox else ()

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

    def note(
        self, client: Client, durable: str, filters: Iterable[Filter], continues: bool
    ) -> None:
        """With no filters, it has been deleted."""
        if not hears_from_peers(self._context.cluster, client):
            return
        texts = list(map(str, filters))
        if len(texts) > MAX_TOLD or sum(map(len, texts)) > MAX_TOLD_TEXT:
            texts = [str(client.user.subscribe)]
        self._context.effects.append(Note(_key(client.user, durable), texts, continues))
        # It is sooner than one that is pending only if a reload has lowered the limit.
        seconds = self._context.limits.forget_after / RENEWALS_PER_EXPIRY
        if (due := self._context.now.steady + seconds) < self._renewal_at:
            self._renewal_at = due
            self._context.after(seconds, lambda: self._renew(due))

    def follow_file(self, before: Cluster) -> None:
        """Note those who now hear from peers, and drop a peer that has lost its transit."""
        context = self._context
        for each in self._clients.active():
            if each.durable and not hears_from_peers(before, each.client):
                self.note(each.client, each.durable, each.filters, continues=False)
        peers = context.cluster.peers_of(context.name)
        for name, peer in before.peers_of(context.name).items():
            if peer.transit and not (name in peers and peers[name].transit):
                context.effects.append(Note(_key(peer.as_user(), ""), []))

    def _renew(self, due: float) -> None:
        if due != self._renewal_at:
            return
        self._renewal_at = math.inf
        for each in self._clients.active():
            if each.durable:
                self.note(each.client, each.durable, each.filters, continues=True)


def _asks_clocks(frame: frames.Frame) -> bool:
    return isinstance(frame, frames.Survey) and frame.topic == frames.CLOCK


def hears_from_peers(cluster: Cluster, client: Client) -> bool:
    peer = cluster.peers.get(client.user.peer)
    return peer.transit if peer else bool(cluster.peers)


def concerned(
    cluster: Cluster, notice: Batch, subscriptions: Iterable[Subscription]
) -> Iterable[Subscription]:
    """Those to whom a gateway's word of a gap applies."""
    found = [each for each in subscriptions if hears_from_peers(cluster, each.client)]
    if isinstance(keys := notice.column(OWNERS)[0], list):
        owners = set(map(str, keys))
        return (s for s in found if s.durable and _key(s.client.user, s.durable) in owners)
    if isinstance(texts := notice.column(FILTERS)[0], list):
        with suppress(FilterError):
            late = [parse_shared(str(text)) for text in texts]
            return (s for s in found if _may_cover(late, s.filters))
    return found


def _may_cover(wider: list[Filter], filters: Sequence[Filter]) -> bool:
    if len(wider) * len(filters) > _MAX_COMPARED:
        return True
    return any(each.covers(filter) for each in wider for filter in filters)


def _key(user: User, durable: str) -> str:
    """Each user has its own names, and a peer only one."""
    owner = repr((user.name, "" if user.peer else durable))
    return blake2b(owner.encode(), digest_size=16).hexdigest()
