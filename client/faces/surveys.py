"""Putting the brokers' reports together into one answer."""

from typing import Any

from contrada.client.core.sending.rows import RowEncoder
from contrada.client.core.typed import Publishable, unwrap
from contrada.errors import EventError
from contrada.protocol.batch import Batch, Contents
from contrada.protocol.limits import MAX_EXPLAINED_SIZE

Report = dict[str, Any]


def gather(cluster: str, reports: dict[str, Report]) -> Report:
    brokers = dict(sorted(reports.items()))
    named = {name for facts in brokers.values() for name in facts.get("links", ())}
    named.update(*(facts.pop("members", ()) for facts in brokers.values()))
    return {"cluster": cluster, "unreachable": sorted(named - brokers.keys()), "brokers": brokers}


def encode_subject(event: Publishable) -> bytes:
    encoder = RowEncoder()
    row, _ = encoder.encode(*unwrap(event, None))
    body = Batch(contents=Contents(encoder.names, [row], None)).body
    if len(body) > MAX_EXPLAINED_SIZE:
        raise EventError(f"explain takes an event of at most {MAX_EXPLAINED_SIZE:,} bytes")
    return body


def trace(origin: str, report: Report) -> Report:
    """Add each hop from the origin outward, with how many subscriptions match behind it."""
    brokers = report["brokers"]
    hops: list[Report] = []
    stack = [(origin, "", False)]
    while stack:
        name, parent, standing = stack.pop()
        if parent:
            hops.append({"from": parent, "to": name, "standing": standing})
        onward = sorted(brokers[name].pop("onward", {}).items(), reverse=True)
        stack += [(peer, name, wanted) for peer, wanted in onward if peer in brokers]
    behind = {name: facts.get("matching", 0) for name, facts in brokers.items()}
    for hop in reversed(hops):
        hop["matching"] = behind[hop["to"]]
        # A filter may not stand here yet, but a publisher's advertisement would pull it.
        hop["crosses"] = hop["standing"] or hop["matching"] > 0
        behind[hop["from"]] += hop["matching"]
    return {"origin": origin, "hops": hops, **report}
