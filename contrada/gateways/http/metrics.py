"""One broker's status, as Prometheus reads it. Nothing is counted for this alone."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from prometheus_client import ProcessCollector, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric

MEDIA_TYPE = "text/plain; version=0.0.4; charset=utf-8"

_LINK_STATES = ("active", "standby", "down")
# By their keys in the status. A counter's name gains `_total`.
_COUNTERS = {
    "events_published": "Events that this broker's clients published.",
    "events_delivered": "Events handed to this broker's subscribers.",
    "events_routed": "Events that this broker matched, from clients and from links.",
}
_GAUGES = {
    "clients": "Clients connected.",
    "subscriptions": "Filters that this broker's clients subscribe to.",
    "bans": "Kicks that still keep clients out.",
    "advertisements": "Advertisements that this broker's clients hold.",
    "queued_bytes": "Bytes that wait for this broker's clients.",
}
_LINK_COUNTERS = {
    "events_sent": "Events sent to the peer, live or from a log.",
    "events_replayed": "Events sent to the peer from a log, for subscribers that catch up.",
    "events_spared": "Events not sent to the peer, as nobody behind it wanted them.",
    "bytes_sent": "Bytes of all frames sent to the peer, after compression and before TLS.",
    "bytes_spared_by_filters": "Bytes of the events that were not sent to the peer.",
    "bytes_spared_by_conflation": "Bytes of the events that newer ones replaced at their origin.",
    "bytes_spared_by_compression": "Bytes that compression took off the events sent to the peer.",
}
_LINK_GAUGES = {
    "filters_sent": "Filters that stand at the peer on this broker's behalf.",
    "filters_received": "Filters that stand here on the peer's behalf.",
    "filters_covered": "Filters not sent to the peer, as others cover them.",
    "queued_bytes": "Bytes that wait for the peer.",
    "compressed": "1 if events are compressed on the link.",
    "damped": "1 if the link keeps dropping, so that the tree avoids it.",
}
_PEER_COUNTERS = {
    "events_imported": "Events taken in from the peer cluster.",
    "events_exported": "Events sent to the peer cluster.",
    "events_dropped": "Events of the peer cluster that were too large, or not allowed in.",
    "gaps": "Gaps in what came from the peer cluster.",
}
_PEER_GAUGES = {
    "connected": "1 if this broker is connected to the peer cluster, to import.",
    "admitted": "1 if the peer cluster is connected to this broker, to import.",
    "filters_sent": "Filters that the peer cluster is asked for.",
    "filters_received": "Filters that the peer cluster asks for.",
}
_QUEUE_COUNTERS = {
    "acknowledged": "Events that consumers have finished.",
    "expired": "Events whose time ran out.",
    "set_aside": "Events that used up their tries.",
    "gaps": "Gaps in what the queue collected.",
}
_QUEUE_GAUGES = {
    "waiting": "Events read from the logs that wait for a consumer.",
    "more_in_logs": "1 if further events may wait in the logs.",
    "leased": "Events that consumers hold.",
    "consumers": "Consumers connected.",
}
_MIRROR_GAUGES = {
    "connected": "1 if the mirror is connected, and asks for this broker's log.",
    "in_sync": "1 if the mirror is connected, and has caught up.",
    "awaited": "1 if an event is acknowledged only once such a mirror has it.",
    "lag_events": "Events of this broker's log that the mirror lacks.",
    "lag_seconds": "How long ago the mirror last had all of this broker's log.",
}
_USER_COUNTERS = {
    "events_published": "Events that the user published here.",
    "bytes_published": "Their encoded size.",
    "events_delivered": "Events handed to the user's subscribers here.",
}
_USER_GAUGES = {
    "connections": "The user's connections to this broker.",
    "subscriptions": "Filters that they subscribe to.",
}
_USER_RETAINED = {"retained_bytes": "The room that the user's retained values take here."}
_QUOTA_COUNTERS = {
    "slowed_seconds": "Time in which some of the user's events waited for its rate.",
    "refusals": "Connections and subscriptions that were refused, as over the user's quota.",
}
_QUOTA_GAUGES = {
    "held_bytes": "Bytes of the user's events that wait for its rate.",
    "connections": "How many connections the user may have here.",
    "subscriptions": "How many filters the user may subscribe to here.",
    "events_per_second": "How many events the user may publish here in a second.",
    "bytes_per_second": "How many bytes the user may publish here in a second.",
    "retained_bytes": "The room that the user's retained values may take here.",
}
_COPY_GAUGES = {"served": "1 if this broker serves its copy, as the origin cannot."}
_LAG_GAUGES: dict[str, tuple[str, Callable[[list[Any]], float], str]] = {
    "events": ("events_behind", sum, "Matching events that the reader has yet to process."),
    "seconds": ("seconds_behind", max, "The age of the oldest of those events."),
    "seconds_left": ("seconds_left", min, "Until the retention drops one of them."),
    "exact": ("is_exact", all, "1 if their number is exact, and not a bound."),
    "gap": ("has_gap", any, "1 if a log no longer has all that the reader has yet to fetch."),
}
_process = ProcessCollector(registry=None)


@dataclass(frozen=True, slots=True)
class _Scrape:
    metrics: list[Metric]

    def collect(self) -> list[Metric]:
        return self.metrics


def exposition(
    cluster: str,
    broker: str,
    status: Mapping[str, Any],
    denied: int,
    lag: Iterable[Mapping[str, Any]] = (),
) -> bytes:
    info = GaugeMetricFamily(
        "contrada_broker_info",
        "Which broker this is, and what it runs.",
        labels=["cluster", "broker", "version", "config"],
    )
    info.add_metric([cluster, broker, status["version"], status["config"] or ""], 1)
    faults = CounterMetricFamily(
        "contrada_incidents", "Refusals, stalls, gaps and failures, by kind.", labels=["kind"]
    )
    for kind, count in {**status["counters"], "http_denied": denied}.items():
        faults.add_metric([kind], count)
    metrics = [info, *_of_broker(status), faults, *_of_links(status["links"]), *_process.collect()]
    peers = {n: {**p, "connected": p["state"] == "connected"} for n, p in status["peers"].items()}
    if peers:
        metrics += _of_each("peer", "peer", peers, _PEER_COUNTERS, _PEER_GAUGES)
    if status["queues"]:
        metrics += _of_each("queue", "queue", status["queues"], _QUEUE_COUNTERS, _QUEUE_GAUGES)
    if mirrors := {name: _mirror(facts) for name, facts in status["mirrors"].items()}:
        metrics += _of_each("mirror", "mirror", mirrors, {}, _MIRROR_GAUGES)
    if copies := {name: {"served": each["is_served"]} for name, each in status["copies"].items()}:
        metrics += _of_each("copy", "origin", copies, {}, _COPY_GAUGES)
    metrics += _of_readers(lag)
    if status["users"]:
        metrics += _of_each("user", "user", status["users"], _USER_COUNTERS, _USER_GAUGES)
    if sizes := {n: {"retained_bytes": s} for n, s in status["retained_bytes_by_user"].items()}:
        metrics += _of_each("user", "user", sizes, {}, _USER_RETAINED)
    if status["quotas"]:
        metrics += _of_each("quota", "user", status["quotas"], _QUOTA_COUNTERS, _QUOTA_GAUGES)
    return generate_latest(_Scrape(metrics))


def _of_broker(status: Mapping[str, Any]) -> Iterator[Metric]:
    for key, meaning in _COUNTERS.items():
        yield CounterMetricFamily(f"contrada_{key}", meaning, status[key])
    log, totals = status["log"], status["totals"]
    meaning = "Events added to totals here, once for each query."
    yield CounterMetricFamily("contrada_events_folded", meaning, totals["events_folded"])
    gauges = [
        *((key, meaning, status[key]) for key, meaning in _GAUGES.items()),
        ("ready", "1 if /readyz says so.", status["trouble"] is None),
        ("unreachable_brokers", "Brokers with no way to them.", len(status["unreachable"])),
        ("retiring", "1 once it is being retired.", status["retiring"]),
        ("subscriptions_catching_up", "Subscriptions behind an origin.", status["catching_up"]),
        ("totals_subscriptions", "Its clients' subscriptions to totals.", totals["subscriptions"]),
        ("totals_foldings", "Totals that it is folding its logs into.", totals["foldings"]),
        ("log_events", "Events that this broker's log retains.", log["events"]),
        (
            "log_oldest_event_timestamp_seconds",
            "When the oldest retained event was published.",
            _seconds(log["oldest_at"]),
        ),
        (
            "certificate_expiry_timestamp_seconds",
            "When this broker's certificate expires.",
            _seconds(status["certificate_expires_at"]),
        ),
    ]
    for name, meaning, value in gauges:
        if value is not None:
            yield GaugeMetricFamily(f"contrada_{name}", meaning, value)


def _of_readers(rows: Iterable[Mapping[str, Any]]) -> Iterator[Metric]:
    """Plain subscriptions come and go, so they count by their client, and only while behind."""
    groups: dict[tuple[str, ...], list[dict[str, Any]]] = {}
    for row in rows:
        if row["name"] or row["events_behind"]:
            labels = row["kind"], row["name"] or row["client"], row["user"] or ""
            groups.setdefault(labels, []).append({**row, "is_exact": row["accuracy"] == "exact"})
    for name, (key, combine, meaning) in _LAG_GAUGES.items():
        metric = GaugeMetricFamily(f"contrada_lag_{name}", meaning, labels=["kind", "name", "user"])
        for named, group in groups.items():
            if values := [row[key] for row in group if row[key] is not None]:
                metric.add_metric(named, combine(values))
        if metric.samples:
            yield metric


def _mirror(facts: Mapping[str, Any]) -> dict[str, Any]:
    return {
        "connected": facts["state"] != "away",
        "in_sync": facts["state"] == "in sync",
        "awaited": facts["is_awaited"],
        "lag_events": facts["events_behind"],
        "lag_seconds": facts["seconds_behind"],
    }


def _of_links(links: Mapping[str, Mapping[str, Any]]) -> Iterator[Metric]:
    states = GaugeMetricFamily(
        "contrada_link_state", "1 for the state that the link is in.", labels=["peer", "state"]
    )
    for peer, link in links.items():
        for state in _LINK_STATES:
            states.add_metric([peer, state], link["state"] == state)
    yield states
    yield from _of_each("link", "peer", links, _LINK_COUNTERS, _LINK_GAUGES)


def _of_each(
    kind: str,
    label: str,
    facts_by_name: Mapping[str, Mapping[str, Any]],
    counters: Mapping[str, str],
    gauges: Mapping[str, str],
) -> Iterator[Metric]:
    for family, keys in ((CounterMetricFamily, counters), (GaugeMetricFamily, gauges)):
        for key, meaning in keys.items():
            metric = family(f"contrada_{kind}_{key}", meaning, labels=[label])
            for name, facts in facts_by_name.items():
                if facts[key] is not None:
                    metric.add_metric([name], facts[key])
            yield metric


def _seconds(timestamp: str | None) -> float | None:
    return None if timestamp is None else datetime.fromisoformat(timestamp).timestamp()
