"""What one broker says of itself in the cluster's status."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any, Literal

from contrada.router.core.feature import Feature
from contrada.router.core.overlay.neighbours import Neighbour
from contrada.router.core.parts import Parts
from contrada.router.core.routing.interface import Interface
from contrada.router.core.scheduler import Signal
from contrada.router.core.transport.connections import STOPPING

COUNTERS = (
    "brokers_refused",
    "clients_kicked",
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
    "repeats_dropped",
    "requests_refused",
    "resends_dropped",
    "timeouts",
)


@dataclass(slots=True)
class QueuesMeasured(Signal):
    """The lag of this broker's queues, for the status. One that is left out has none."""

    rows: dict[str, dict[str, Any]]


def status(parts: Parts, features: Sequence[Feature]) -> dict[str, Any]:
    """docs/monitoring.md says what each entry means."""
    context, clients, membership = parts.context, parts.clients, parts.membership
    logs = parts.logs.values()
    oldest = min(filter(None, (log.oldest_microseconds for log in logs)), default=None)
    reached = membership.tree.members
    return {
        **context.facts,
        "config": context.cluster.digest or None,
        "started_at": timestamp(context.epoch / 1e6),
        "trouble": trouble(parts),
        "unreachable": [name for name in context.cluster.brokers if name not in reached],
        "clients": len(clients),
        "subscriptions": sum(client.filter_count for client in clients),
        "advertisements": sum(len(client.advertisements.by_number) for client in clients),
        "events_published": sum(writer.events_published for writer in parts.writers),
        "events_delivered": clients.events_delivered,
        "events_routed": parts.feeds.events_routed,
        "catching_up": len({each for stream in parts.readers for each in stream.behind}),
        "queued_bytes": sum(client.connection.queued_bytes for client in clients),
        "recent_gaps": [
            {"at": timestamp(at), "client": client, "origin": origin, "reason": reason}
            for at, client, origin, reason in parts.delivery.recent_gaps
        ],
        "log": {
            "events": sum(log.head - log.floor.sequence for log in logs),
            "on_disk": context.is_durable,
            "oldest_at": None if oldest is None else timestamp(oldest / 1e6),
        },
        **{name: fact for feature in features for name, fact in feature.status().items()},
        "tree": f"{membership.fingerprint:08x}" if membership.settled else None,
        "counters": {name: context.counters[name] for name in COUNTERS},
        "links": {name: _link(parts, each) for name, each in parts.neighbours.by_name.items()},
    }


def trouble(parts: Parts) -> str | None:
    """Why clients should go elsewhere. No other broker has a part in this but a mirror."""
    failures = filter(None, (writer.failure for writer in parts.writers))
    if parts.context.cluster.retirement_of(parts.context.name) and not parts.context.draining:
        return "the broker is being retired"
    return STOPPING if parts.context.draining else next(failures, parts.publishing.lack_of_mirror)


def timestamp(seconds: float) -> str:
    """As RFC 3339 writes it, in UTC."""
    return datetime.fromtimestamp(seconds, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


def interface_of(parts: Parts, neighbour: Neighbour) -> Interface | None:
    """None unless its link is in the tree."""
    return parts.propagation.interfaces[neighbour.link] if neighbour.link else None


def link_state(parts: Parts, neighbour: Neighbour) -> Literal["active", "standby", "down"]:
    """A link whose place is not yet agreed counts as down."""
    if neighbour.link:
        return "active" if parts.propagation.is_ready(neighbour.link) else "down"
    record = parts.membership.records.get(neighbour.name)
    listed = record and any(name == parts.context.name for name, _ in record.links)
    undisputed = parts.membership.settled and not (neighbour.ours.mine or neighbour.theirs.mine)
    return "standby" if neighbour.connection and listed and undisputed else "down"


def _link(parts: Parts, neighbour: Neighbour) -> dict[str, Any]:
    interface, connection = interface_of(parts, neighbour), neighbour.connection
    sent = len(interface.subscriptions_out.forwarded) if interface else 0
    return {
        "state": link_state(parts, neighbour),
        "events_sent": neighbour.totals.events_sent,
        "events_replayed": neighbour.totals.events_replayed,
        "events_spared": neighbour.totals.events_spared,
        "bytes_sent": neighbour.totals.bytes.sent,
        "bytes_spared_by_filters": neighbour.totals.bytes.spared_by_filters,
        "bytes_spared_by_conflation": neighbour.totals.bytes.spared_by_conflation,
        "bytes_spared_by_compression": neighbour.totals.bytes.spared_by_compression,
        "compressed": bool(connection and connection.compressor),
        "filters_sent": sent,
        "filters_received": len(interface.subscriptions_in.by_number) if interface else 0,
        "filters_covered": max(0, interface.subscriptions_out.total - sent) if interface else 0,
        "queued_bytes": connection.queued_bytes if connection else 0,
        "damped": neighbour.damped,
        "last_error": neighbour.last_error,
    }
