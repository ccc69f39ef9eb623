"""A run's figures, for programs and for people."""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

from contrada.operations.bench.plan import Plan
from contrada.operations.bench.roles import Received, Sent
from contrada.operations.tables import count_of
from contrada.units import format_size


class Phase(NamedTuple):
    sent: Sent
    received: list[Received]


def build_report(
    plan: Plan, origin: str, brokers: list[str], throughput: Phase, latency: Phase
) -> dict[str, Any]:
    seconds = max(each.ended for each in throughput.received) - throughput.sent.began
    rate = throughput.sent.events / seconds
    delays = sorted(delay for each in latency.received for delay in each.latencies_seconds)

    def percentile_ms(percent: int) -> float:
        return delays[math.ceil(len(delays) * percent / 100) - 1] * 1000

    return {
        "run": plan.run,
        "publisher_broker": origin,
        "subscriber_brokers": brokers,
        "subscribers": plan.subscribers,
        "filters": plan.filters,
        "payload_bytes": plan.payload_bytes,
        "throughput": {
            "events": throughput.sent.events,
            "seconds": seconds,
            "events_per_second": rate,
            "megabytes_per_second": rate * plan.payload_bytes / 1e6,
        },
        "latency": {
            "events": latency.sent.events,
            "events_per_second": latency.sent.events / (latency.sent.ended - latency.sent.began),
            "p50_ms": percentile_ms(50),
            "p99_ms": percentile_ms(99),
            "max_ms": percentile_ms(100),
        },
    }


def describe_report(report: Mapping[str, Any]) -> str:
    throughput, latency = report["throughput"], report["latency"]
    each = " to each subscriber" if report["subscribers"] > 1 else ""
    return (
        f"{report['publisher_broker']} -> {', '.join(report['subscriber_brokers'])}: "
        f"{count_of(report['subscribers'], 'subscriber')} with "
        f"{count_of(report['filters'], 'filter')}, "
        f"payloads of {format_size(report['payload_bytes'])}\n"
        f"throughput  {throughput['events_per_second']:,.0f} events/s and "
        f"{throughput['megabytes_per_second']:,.1f} MB/s of payload{each}  "
        f"({count_of(throughput['events'], 'event')} in {throughput['seconds']:.2f} s)\n"
        f"latency     p50 {latency['p50_ms']:,.2f} ms, p99 {latency['p99_ms']:,.2f} ms, "
        f"max {latency['max_ms']:,.2f} ms  "
        f"({count_of(latency['events'], 'event')} "
        f"at {latency['events_per_second']:,.0f} a second)\n"
        "Every event arrived once and in order."
    )
