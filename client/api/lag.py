"""Putting the brokers' reports of lag together."""

from collections.abc import Mapping
from typing import Any


def merge_lag(report: Mapping[str, Any]) -> dict[str, Any]:
    """From the answer to `MeasureLag`. Whoever is furthest behind comes first."""
    # A broker that ran out of time may have said only who the members are.
    brokers = {name: facts for name, facts in report["brokers"].items() if "readers" in facts}
    readers = [{"broker": name, **row} for name in brokers for row in brokers[name]["readers"]]
    readers.sort(key=lambda row: (-row["events_behind"], row["name"] or row["client"] or ""))
    return {
        "cluster": report["cluster"],
        "unreachable": sorted({*report["unreachable"], *report["brokers"]} - brokers.keys()),
        "unmeasured": sum(facts["unmeasured"] for facts in brokers.values()),
        "readers": readers,
    }
