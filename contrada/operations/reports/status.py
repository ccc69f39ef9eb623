"""What `status` prints."""

from collections.abc import Iterator, Mapping
from typing import Any

from contrada.operations.reports.common import (
    describe_client,
    describe_unread,
    heading,
    join_lines,
)
from contrada.operations.reports.lag import describe_count, describe_seconds
from contrada.operations.reports.mirrors import describe_mirrors, mirror_problems
from contrada.operations.tables import format_table

_SET_UP_COLUMNS = ("broker", "version", "config", "certificate until", "log", "oldest event")
_BROKER_COLUMNS = {
    "clients": "clients_listed",
    "subscriptions": "subscriptions",
    "advertisements": "advertisements",
    "published": "events_published",
    "delivered": "events_delivered",
    "catching up": "catching_up",
    "queued bytes": "queued_bytes",
}
_LINK_COLUMNS = {
    "state": "state",
    "events sent": "events_sent",
    "replayed": "events_replayed",
    "spared": "events_spared",
    "filters sent": "filters_sent",
    "covered": "filters_covered",
}
_LINK_BYTE_COLUMNS = {
    "bytes sent": "bytes_sent",
    "spared by filters": "bytes_spared_by_filters",
    "spared by conflation": "bytes_spared_by_conflation",
    "spared by compression": "bytes_spared_by_compression",
    "queued bytes": "queued_bytes",
}
_TOTALS_COLUMNS = {
    "subscriptions to totals": "subscriptions",
    "folding now": "foldings",
    "events folded": "events_folded",
}
_QUEUE_COLUMNS = {
    "waiting": "waiting",
    "leased": "leased",
    "consumers": "consumers",
    "acknowledged": "acknowledged",
    "expired": "expired",
    "set aside": "set_aside",
    "gaps": "gaps",
}
_PEER_COLUMNS = {
    "state": "state",
    "events in": "events_imported",
    "events out": "events_exported",
    "filters sent": "filters_sent",
    "filters received": "filters_received",
    "dropped": "events_dropped",
    "gaps": "gaps",
}


def describe_status(report: Mapping[str, Any]) -> str:
    brokers = sorted(report["brokers"].items())
    links = [
        (f"{name} -> {neighbour}", link)
        for name, broker in brokers
        for neighbour, link in sorted(broker["links"].items())
    ]
    broker_rows = [[name, *map(broker.get, _BROKER_COLUMNS.values())] for name, broker in brokers]
    link_rows = [[name, *map(link.get, _LINK_COLUMNS.values())] for name, link in links]
    byte_rows = [[name, *map(link.get, _LINK_BYTE_COLUMNS.values())] for name, link in links]
    totals_rows = [
        [name, *map(broker["totals"].get, _TOTALS_COLUMNS.values())]
        for name, broker in brokers
        if any(broker["totals"].values())
    ]
    queue_rows = [
        [queue, name, describe_count(facts), *map(facts.get, _QUEUE_COLUMNS.values())]
        for name, broker in brokers
        for queue, facts in sorted(broker["queues"].items())
    ]
    peer_rows = [
        [peer, name, *map(facts.get, _PEER_COLUMNS.values())]
        for name, broker in brokers
        for peer, facts in sorted(broker["peers"].items())
    ]
    faults = [
        f"{name} {'is down' if link['state'] == 'down' else 'last dropped'}: {link['last_error']}"
        for name, link in links
        if link["last_error"]
    ]
    faults += mirror_problems(report)
    faults += [f"{name}: {line}" for name, broker in brokers for line in _problems(broker)]
    faults += [
        f"{name} keeps dropping, so the tree avoids it for now"
        for name, link in links
        if link["damped"] and link["state"] != "down"
    ]
    counters = [
        f"{name}: {counter} {count:,}"
        for name, broker in brokers
        for counter, count in sorted(broker["counters"].items())
        if count
    ]
    sections = [
        heading(report),
        format_table(_SET_UP_COLUMNS, [_set_up(name, broker) for name, broker in brokers]),
        format_table(["broker", *_BROKER_COLUMNS], broker_rows),
        format_table(["link", *_LINK_COLUMNS], link_rows) if links else "",
        format_table(["link", *_LINK_BYTE_COLUMNS], byte_rows) if links else "",
        describe_mirrors(report),
        format_table(["broker", *_TOTALS_COLUMNS], totals_rows) if totals_rows else "",
        format_table(["queue", "broker", "behind", *_QUEUE_COLUMNS], queue_rows)
        if queue_rows
        else "",
        format_table(["peer", "broker", *_PEER_COLUMNS], peer_rows) if peer_rows else "",
        join_lines(faults),
        "\n".join(counters),
    ]
    return "\n\n".join(filter(None, sections))


def _set_up(name: str, broker: Mapping[str, Any]) -> list[str]:
    log = broker["log"]
    return [
        name,
        broker.get("version") or "-",
        (broker["config"] or "-") + (", joined" if broker["joined"] else ""),
        (broker.get("certificate_expires_at") or "-")[:10],
        f"{log['events']:,} {'on disk' if log['on_disk'] else 'in memory'}",
        log["oldest_at"] or "-",
    ]


def _problems(broker: Mapping[str, Any]) -> Iterator[str]:
    if broker["trouble"]:
        yield broker["trouble"]
    if names := broker["retired_but_in_file"]:
        yield f"its file still has {', '.join(names)}, which is retired"
    for queue, facts in broker["queues"].items():
        if facts["trouble"]:
            yield f"queue {queue} has stopped: {facts['trouble']}"
        if trouble := facts.get("endpoint_trouble"):
            yield f"webhook {queue} is failing: {trouble}"
    for peer, facts in broker["peers"].items():
        if facts["last_error"]:
            tense = "last failed" if facts["state"] == "connected" else "is down"
            yield f"peer {peer} {tense}: {facts['last_error']}"
    for each in broker["lagging"]:
        age = describe_seconds(each["seconds_behind"])
        yield f"{describe_client(each)} is {describe_count(each)} events and {age} behind"
    yield from describe_unread(broker)
    for gap in broker["recent_gaps"]:
        yield f"client {gap['client']!r} had a gap at {gap['at']}: {gap['origin']} {gap['reason']}"
