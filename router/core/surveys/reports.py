"""What one broker says of itself in a survey."""

from collections.abc import Iterable, Iterator
from datetime import UTC, datetime
from heapq import nlargest
from itertools import islice
from typing import Any, TypeVar

from contrada.router.core.edge.clients import Client
from contrada.router.core.parts import Parts
from contrada.router.core.routing.peers import Peer, Peers
from contrada.router.core.transport.connections import STOPPING

T = TypeVar("T")

COUNTERS = (
    "brokers_refused",
    "clients_refused",
    "clients_stalled",
    "commits_failed",
    "denied",
    "events_expired",
    "events_thinned",
    "gaps",
    "handshakes_failed",
    "keys_evicted",
    "links_stalled",
    "pages_dropped",
    "payloads_unread",
    "protocol_errors",
    "requests_refused",
    "resends_dropped",
    "timeouts",
)

_MAX_LAGGING = 20
# Lists of routes are cut short, to keep a report within a frame.
_MAX_ROUTES_TEXT = 8_000_000


def status(parts: Parts) -> dict[str, Any]:
    clients, logs, context = parts.clients.connected, parts.logs, parts.context
    ways = parts.membership.ways
    oldest = min(filter(None, (log.oldest_microseconds for log in logs)), default=None)
    return {
        **context.facts,
        "config": context.cluster.digest or None,
        "started_at": timestamp(context.epoch / 1e6),
        "trouble": trouble(parts),
        "unreachable": [n for n in context.cluster.brokers if n not in ways and n != context.name],
        "clients": len(clients),
        "subscriptions": sum(client.filter_count for client in clients),
        "advertisements": sum(len(client.offers.by_number) for client in clients),
        "events_published": sum(origin.events_published for origin in parts.origins),
        "events_delivered": parts.delivery.events_delivered,
        "events_routed": parts.forwarding.events_routed,
        "catching_up": len({each for feed in parts.streams.feeds.values() for each in feed.behind}),
        "queued_bytes": sum(client.channel.queued_bytes for client in clients),
        "lagging": _lagging(parts),
        "recent_gaps": [
            {"at": timestamp(at), "client": client, "origin": origin, "reason": reason}
            for at, client, origin, reason in parts.delivery.recent_gaps
        ],
        "unread_payloads": parts.unread_payloads.report(),
        "log": {
            "events": sum(log.head - log.floor.sequence for log in logs),
            "on_disk": logs[0].history.durable,
            "oldest_at": None if oldest is None else timestamp(oldest / 1e6),
        },
        "retained": {"keys": len(parts.retained), "bytes": parts.retained.size},
        "queues": parts.relay.status(),
        "peers": parts.border.status(),
        "tree": f"{parts.membership.fingerprint:08x}" if parts.membership.settled else None,
        "counters": {name: parts.context.counters[name] for name in COUNTERS},
        "links": {name: _link_status(parts.peers, p) for name, p in parts.peers.by_name.items()},
    }


def trouble(parts: Parts) -> str | None:
    """Why clients should go elsewhere. Other brokers have no part in this."""
    failures = filter(None, (origin.failure for origin in parts.origins))
    return STOPPING if parts.context.draining else next(failures, None)


def timestamp(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


def _lagging(parts: Parts) -> list[dict[str, Any]]:
    """The clients with most waiting for them. To wait for an unreachable origin is not to lag."""
    origins: dict[Client, list[str]] = {
        client: [] for client in parts.clients.connected if client.channel.queued_bytes
    }
    for feed in parts.streams.feeds.values():
        if parts.streams.can_reach(feed):
            for client in dict.fromkeys(each.client for each in feed.behind):
                origins.setdefault(client, []).append(feed.origin)
    return [
        {
            "client": client.name,
            "user": client.user.name or None,
            "queued_bytes": client.channel.queued_bytes,
            "catching_up_with": sorted(set(origins[client]))[:_MAX_LAGGING],
        }
        for client in nlargest(_MAX_LAGGING, origins, key=lambda each: each.channel.queued_bytes)
    ]


def _link_status(peers: Peers, peer: Peer) -> dict[str, Any]:
    link = peer.link
    standing = len(link.filters_sent.standing) if link else 0
    return {
        "state": peers.state(peer),
        "events_sent": peer.totals.events_sent,
        "events_replayed": peer.totals.events_replayed,
        "events_spared": peer.totals.events_spared,
        "filters_sent": standing,
        "filters_received": len(link.filters_received.by_number) if link else 0,
        "filters_covered": max(0, link.filters_sent.candidates - standing) if link else 0,
        "queued_bytes": peer.channel.queued_bytes if peer.channel else 0,
        "damped": peer.damped,
        "last_error": peer.last_error,
    }


def routes(peers: Peers, limit: int) -> dict[str, Any]:
    room = _MAX_ROUTES_TEXT

    def first(entries: Iterable[T]) -> Iterator[T]:
        nonlocal room
        for entry in islice(entries, limit):
            room -= len(str(entry))
            if room < 0:
                return
            yield entry

    links = {}
    for name, peer in peers.by_name.items():
        filters = peer.link.filters_sent.standing.values() if peer.link else ()
        offers = peer.link.offers_sent.standing.values() if peer.link else ()
        advertisements = (
            {
                "filter": str(offer.filter),
                "attributes": None if offer.attributes is None else sorted(offer.attributes),
            }
            for offer in offers
        )
        links[name] = {
            "state": peers.state(peer),
            "subscriptions": list(first(map(str, filters))),
            "subscriptions_total": len(filters),
            "advertisements": list(first(advertisements)),
            "advertisements_total": len(offers),
        }
    return {"links": links}
