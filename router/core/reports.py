"""What one broker says of itself in a survey."""

from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import islice
from typing import Any, TypeVar

from contrada.router.core.clients import Clients
from contrada.router.core.forwarding import Forwarding
from contrada.router.core.peers import Peer, Peers

T = TypeVar("T")

COUNTERS = ("clients_refused", "clients_stalled", "protocol_errors", "requests_refused", "timeouts")

# Lists of routes are cut short, to keep a report within a frame.
_MAX_ROUTES_TEXT = 8_000_000


def status(
    clients: Clients, peers: Peers, forwarding: Forwarding, counters: Counter[str]
) -> dict[str, Any]:
    return {
        "clients": len(clients.connected),
        "subscriptions": sum(client.filter_count for client in clients.connected),
        "advertisements": sum(len(client.offers.by_number) for client in clients.connected),
        "events_published": forwarding.events_published,
        "events_delivered": forwarding.events_delivered,
        "events_routed": forwarding.events_routed,
        "counters": {name: counters[name] for name in COUNTERS},
        "links": {name: _link_status(peer) for name, peer in peers.by_name.items()},
    }


def _link_status(peer: Peer) -> dict[str, Any]:
    link = peer.link
    standing = len(link.filters_sent.standing) if link else 0
    return {
        "state": peer.state,
        "in_tree": peer.in_tree,
        "events_sent": peer.events_sent + (link.events_sent if link else 0),
        "events_spared": peer.events_spared + (link.events_spared if link else 0),
        "filters_sent": standing,
        "filters_received": len(link.filters_received.by_number) if link else 0,
        "filters_covered": max(0, link.filters_sent.candidates - standing) if link else 0,
        "queued_bytes": peer.channel.queued_bytes if peer.channel else 0,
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
            "state": peer.state,
            "subscriptions": list(first(map(str, filters))),
            "subscriptions_total": len(filters),
            "advertisements": list(first(advertisements)),
            "advertisements_total": len(offers),
        }
    return {"links": links}
