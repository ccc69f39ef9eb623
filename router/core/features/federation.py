"""Federation: what a broker does for its clients because the cluster has peers.

To this broker, a peer is a client that may only subscribe. What we import comes through a gateway
(`contrada/gateways/federation`), which is a client that publishes. Routing knows of neither.

- A peer is asked only for what someone here subscribes to. So a durable subscription's filters are
  handed to the gateways, which keep them while it is away. A gateway that no longer has them when
  they next come logs a gap for their owner. No clock has a say in that.
- Any other subscription's filters get a long grace period. One that was away for longer, or that
  looks back, is told that imports may have *lapsed*.
- A gap at a peer is logged as an event, so that it reaches those who come back later. Every
  subscription has an implied filter for those events.
"""

import math
from collections import Counter
from collections.abc import Iterable, Sequence
from contextlib import suppress
from functools import partial
from hashlib import blake2b
from typing import Any

from contrada.covering.filter import Filter, parse_shared
from contrada.covering.query import without_needs
from contrada.errors import FilterError, ProtocolError
from contrada.protocol import frames
from contrada.protocol.batch import Batch
from contrada.protocol.federation import (
    FILTERS,
    GAP,
    GAPS,
    GATEWAY_NAMES,
    ONWARD_SECONDS,
    OWNERS,
    RENEWALS_PER_EXPIRY,
    TO_GAPS,
    is_gateways,
    is_gateways_mailbox,
    read_gap,
)
from contrada.protocol.layouts import wire_name
from contrada.protocol.limits import MAX_TOLD, MAX_TOLD_TEXT
from contrada.router.core.context import Reloaded
from contrada.router.core.effects import DurableFilters
from contrada.router.core.feature import Feature, Handlers
from contrada.router.core.parts import Parts
from contrada.router.core.scheduler import Work
from contrada.router.core.sessions.clients import (
    GRACE_SECONDS,
    Client,
    ClientJoined,
    ClientLeft,
    Subscription,
)
from contrada.router.core.sessions.delivery import ControlEvent
from contrada.router.core.sessions.resuming import Resumed
from contrada.router.core.sessions.subscriptions import FiltersSet
from contrada.topology.model import Cluster, User

_MAX_COMPARED = 64
# A subscription that is older when it is first served looks back, or was made offline.
_OPENING_SECONDS = 1.0
_FROM_PEERS = (
    frames.Heartbeat,
    frames.Ack,
    frames.Pace,
    frames.MoreFilters,
    frames.Pause,
    frames.Reached,
    frames.Unsubscribe,
)


class Federation(Feature):
    def __init__(self, parts: Parts) -> None:
        super().__init__(parts)
        self.imports: dict[str, dict[str, Any]] = {}
        """What each peer's gateway says of itself."""
        self._exported: Counter[str] = Counter()
        """Events, by peer, over its connections that have ended."""
        self._renewal_at = math.inf
        parts.delivery.control_addresses.add(GAPS)

    def handlers(self) -> Handlers:
        return Handlers(
            from_client={
                object: self._restrict_peers,
                frames.Publish: self._check_publish,
                frames.Subscribe: self._guard_mailbox,
                frames.Unsubscribe: self._on_unsubscribe,
            },
            signals={
                ClientJoined: lambda signal: self._set_terms(signal.client),
                ClientLeft: self._on_client_left,
                FiltersSet: self._on_filters_set,
                Resumed: self._on_resumed,
                ControlEvent: self._pass_on_gap,
                Reloaded: self._on_reloaded,
            },
        )

    def status(self) -> dict[str, Any]:
        def of(name: str) -> dict[str, Any]:
            clients = [each for each in self.parts.clients if each.user.peer == name]
            return {
                "state": "off",
                "last_error": None,
                **dict.fromkeys(("events_imported", "events_dropped", "filters_sent", "gaps"), 0),
                **self.imports.get(name, {}),
                "admitted": bool(clients),
                "events_exported": self._exported[name] + sum(c.events_delivered for c in clients),
                "filters_received": sum(each.filter_count for each in clients),
            }

        return {"peers": {n: of(n) for n in self.context.cluster.peers_of(self.context.name)}}

    # What clients may do

    def _restrict_peers(self, client: Client, frame: frames.Frame) -> bool:
        """A peer may only subscribe, and mark its start by our clocks."""
        if not client.user.peer or isinstance(frame, _FROM_PEERS):
            return False
        match frame:
            case frames.Subscribe(mailbox=None) | frames.Survey(topic=frames.CLOCK):
                return False
            case frames.Subscribe() | frames.Survey() | frames.Advertise() | frames.Join():
                client.begin_request()
                reason = "a peer may only subscribe to what is exported"
                self.parts.clients.refuse(client, frame.request, reason)
                return True
        raise ProtocolError(f"a peer may not send {wire_name(type(frame))}")

    def _check_publish(self, client: Client, frame: frames.Publish) -> None:
        is_plain = client.is_insider or GATEWAY_NAMES.isdisjoint(frame.batch.contents.names)
        if not is_plain and is_gateways(frame.batch):
            raise ProtocolError("only a broker's gateway may publish imported events, or gaps")

    def _guard_mailbox(self, client: Client, request: frames.Subscribe) -> bool:
        if is_barred := is_gateways_mailbox(request.mailbox) and not client.user.admin:
            reason = "that mailbox is the brokers' own"
            self.parts.subscriptions.on_subscribe(client, request, reason)
        return is_barred

    def _set_terms(self, client: Client) -> None:
        cluster = self.context.cluster
        client.implied_filters = (TO_GAPS,) if _hears_from_peers(cluster, client) else ()
        seconds = self.context.tuning.peer_grace_seconds if cluster.peers else GRACE_SECONDS
        client.grace_seconds = 0 if client.user.peer else seconds

    def _on_reloaded(self, signal: Reloaded) -> None:
        context, before = self.context, signal.before
        for each in self._durables():
            if not _hears_from_peers(before, each.client):
                self._hand_over(each.client, each.durable, each.filters, continues=False)
        peers = context.cluster.peers_of(context.name)
        for name, peer in before.peers_of(context.name).items():
            if peer.transit and not (name in peers and peers[name].transit):
                context.effects.append(DurableFilters(_key(peer.as_user(), ""), []))
        # A client whose user is gone should hear that first.
        context.scheduler.after_signals(partial(self._renew_terms, before))

    def _renew_terms(self, before: Cluster) -> None:
        context = self.context
        peers = context.cluster.peers_of(context.name)
        for client in self.parts.clients:
            self._set_terms(client)
            name, dismiss = client.user.peer, self.parts.connections.dismiss
            if name in peers and before.peers[name].authority != peers[name].authority:
                dismiss(client.connection, "its ca has changed")
            elif client.subscriptions and context.cluster.peers and not before.peers:
                # As they resume, they are set up to hear from peers.
                dismiss(client.connection, "the cluster has its first peer")

    # Filters that outlast a connection

    def _on_filters_set(self, signal: FiltersSet) -> None:
        each = signal.subscription
        if each.durable:
            self._hand_over(each.client, each.durable, each.filters, signal.had_filters)
        is_peers = each.active and each.client.user.peer
        if is_peers and not any(each in stream.behind for stream in self.parts.readers):
            each.owed_from = self.context.now.steady + ONWARD_SECONDS

    def _on_unsubscribe(self, client: Client, request: frames.Unsubscribe) -> None:
        def just_before_it() -> Work:
            if request.durable:
                self._hand_over(client, request.durable, (), continues=False)
            if each := client.subscriptions.get(request.subscription):
                yield from self._keep_for_return(client, [each])

        if self.context.cluster.peers:
            self.parts.propagation.submit(just_before_it())

    def _on_client_left(self, signal: ClientLeft) -> None:
        client = signal.client
        if client.user.peer:
            self._exported[client.user.peer] += client.events_delivered
        if client.has_left and self.context.cluster.peers:
            job = self._keep_for_return(client, list(client.subscriptions.values()))
            self.parts.propagation.submit(job)

    def _keep_for_return(self, client: Client, closed: list[Subscription]) -> Work:
        """Their reader may keep the cursor. Closing them then counts as a lost connection."""
        return self.parts.grace_periods.start(client, [each for each in closed if each.may_return])

    def _hand_over(
        self, client: Client, durable: str, filters: Iterable[Filter], continues: bool
    ) -> None:
        """Tell the gateways a durable subscription's filters. With none, it has been deleted."""
        context = self.context
        if not _hears_from_peers(context.cluster, client):
            return
        texts = [str(without_needs(each)) for each in filters]
        if len(texts) > MAX_TOLD or sum(map(len, texts)) > MAX_TOLD_TEXT:
            texts = [str(client.user.subscribe)]
        context.effects.append(DurableFilters(_key(client.user, durable), texts, continues))
        # It is sooner than one that is pending only if a reload has lowered the limit.
        seconds = context.limits.forget_after / RENEWALS_PER_EXPIRY
        if (due := context.now.steady + seconds) < self._renewal_at:
            self._renewal_at = due
            context.scheduler.after(seconds, lambda: self._renew(due))

    def _renew(self, due: float) -> None:
        if due == self._renewal_at:
            self._renewal_at = math.inf
            for each in self._durables():
                self._hand_over(each.client, each.durable, each.filters, continues=True)

    def _durables(self) -> list[Subscription]:
        clients = self.parts.clients
        return [
            s
            for c in clients
            for s in c.subscriptions.values()
            if s.durable and (s.active or s.totals)
        ]

    # Gaps

    def _on_resumed(self, signal: Resumed) -> None:
        each, resume = signal.subscription, signal.subscription.resume
        if each.client.user.peer and resume.age_seconds <= 0 and not resume.returning:
            each.owed_from = each.started_at + ONWARD_SECONDS
        for peer in self._lapsed_peers(each):
            self.parts.delivery.missed(f"{peer}/*", frames.Loss(0, None, "lapsed"), [each])

    def _lapsed_peers(self, resumed: Subscription) -> list[str]:
        """Those that may not have been sending for it all the while since its start."""
        cluster, resume = self.context.cluster, resumed.resume
        asker = cluster.peers.get(resumed.client.user.peer)
        if resumed.mailbox or (asker and not asker.transit):
            return []
        if resumed.in_force_at is not None:
            return []  # Its `subscribe()` has yet to return, however long that has taken.
        if resume.returning:
            # The gateways know whether they still hold a durable one's filters.
            is_late = resume.away_seconds > self.context.tuning.peer_grace_seconds
            has_lapsed = is_late and not resumed.durable
        elif resume.since_microseconds is not None:
            has_lapsed = resume.since_microseconds != frames.FROM_THE_OLDEST
        else:
            has_lapsed = self.context.now.steady - resumed.started_at > _OPENING_SECONDS
        if not has_lapsed:
            return []
        filters = resumed.filters
        if len(filters) > _MAX_COMPARED:
            filters = (resumed.client.user.subscribe,)
        sources = (peer for peer in cluster.peers.values() if peer is not asker)
        return [peer.name for peer in sources if any(map(peer.imports.overlaps, filters))]

    def _pass_on_gap(self, signal: ControlEvent) -> None:
        notice, cluster = signal.events.batch, self.context.cluster
        if gap := read_gap(notice.column(GAP)[0]):
            hearing = [s for s in signal.subscriptions if _hears_from_peers(cluster, s.client)]
            self.parts.delivery.missed(*gap, _concerned(notice, hearing))


def _hears_from_peers(cluster: Cluster, client: Client) -> bool:
    peer = cluster.peers.get(client.user.peer)
    return peer.transit if peer else bool(cluster.peers)


def _concerned(notice: Batch, subscriptions: list[Subscription]) -> list[Subscription]:
    """Those to whom a gateway's word of a gap applies."""
    if isinstance(keys := notice.column(OWNERS)[0], list):
        owners = set(map(str, keys))
        return [s for s in subscriptions if s.durable and _key(s.client.user, s.durable) in owners]
    if isinstance(texts := notice.column(FILTERS)[0], list):
        with suppress(FilterError):
            late = [parse_shared(str(text)) for text in texts]
            return [each for each in subscriptions if _may_cover(late, each.filters)]
    return subscriptions


def _may_cover(wider: list[Filter], filters: Sequence[Filter]) -> bool:
    if len(wider) * len(filters) > _MAX_COMPARED:
        return True
    return any(each.covers(filter) for each in wider for filter in filters)


def _key(user: User, durable: str) -> str:
    """Each user has its own names, and a peer only one."""
    owner = repr((user.name, "" if user.peer else durable))
    return blake2b(owner.encode(), digest_size=16).hexdigest()
