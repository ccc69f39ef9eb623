"""What `status`, `routes` and `covers` print."""

from collections.abc import Mapping
from typing import Any

from contrada import Filter
from contrada.covering.relation import compare
from contrada.operations.json_lines import to_json
from contrada.operations.tables import count_of, format_table

_BROKER_COLUMNS = {
    "clients": "clients",
    "subscriptions": "subscriptions",
    "advertisements": "advertisements",
    "published": "events_published",
    "delivered": "events_delivered",
    "catching up": "catching_up",
}
_LINK_COLUMNS = {
    "state": "state",
    "events sent": "events_sent",
    "replayed": "events_replayed",
    "spared": "events_spared",
    "filters sent": "filters_sent",
    "covered": "filters_covered",
    "queued bytes": "queued_bytes",
}
_VERDICTS = {
    "equal": "equal: both match the same events",
    "covers": "covers: the first matches every event that the second does",
    "covered": "covered: the second matches every event that the first does",
    "overlap": "overlap: some events match both, but neither is known to cover the other",
    "disjoint": "disjoint: no event matches both",
    "unknown": "unknown: no relation can be proved, so brokers forward both",
}


def describe_status(report: Mapping[str, Any]) -> str:
    brokers = sorted(report["brokers"].items())
    links = [
        (f"{name} -> {peer}", link)
        for name, broker in brokers
        for peer, link in sorted(broker["links"].items())
    ]
    broker_rows = [
        [name, *map(broker.get, _BROKER_COLUMNS.values()), _log(broker["log"])]
        for name, broker in brokers
    ]
    link_rows = [[name, *map(link.get, _LINK_COLUMNS.values())] for name, link in links]
    faults = [
        f"{name} is down: {link['last_error']}"
        for name, link in links
        if link["state"] == "down" and link["last_error"]
    ]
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
        _heading(report),
        format_table(["broker", *_BROKER_COLUMNS, "log"], broker_rows),
        format_table(["link", *_LINK_COLUMNS], link_rows) if links else "",
        "\n".join(faults),
        "\n".join(counters),
    ]
    return "\n\n".join(filter(None, sections))


def describe_routes(report: Mapping[str, Any]) -> str:
    sections = [_heading(report)]
    for name, broker in sorted(report["brokers"].items()):
        for peer, link in sorted(broker["links"].items()):
            lines = [
                *_listing("subscribes", link["subscriptions"], link["subscriptions_total"]),
                *_listing(
                    "advertises",
                    [_advertisement(offer) for offer in link["advertisements"]],
                    link["advertisements_total"],
                ),
            ]
            title = f"{name} -> {peer} ({link['state']})"
            sections.append("\n".join([title, *(lines or ["  nothing"])]))
    return "\n\n".join(sections)


def describe_relation(first: Filter, second: Filter) -> str:
    relation = compare(first, second)
    examples = (
        ("only the first matches: ", relation.only_first),
        ("only the second matches:", relation.only_second),
        ("both match:             ", relation.both),
    )
    lines = [f"  {label} {to_json(event)}" for label, event in examples if event is not None]
    return "\n".join([_VERDICTS[relation.kind], *lines])


def _heading(report: Mapping[str, Any]) -> str:
    heading = f"cluster {report['cluster']}: {count_of(len(report['brokers']), 'broker')} answered"
    if report["unreachable"]:
        heading += f"; unreachable: {', '.join(sorted(report['unreachable']))}"
    return heading


def _log(log: Mapping[str, Any]) -> str:
    return f"{log['events']:,} {'on disk' if log['on_disk'] else 'in memory'}"


def _advertisement(offer: Mapping[str, Any]) -> str:
    text: str = offer["filter"] or "(anything)"
    if offer["attributes"] is None:
        return text
    return f"{text}  (attributes: {', '.join(offer['attributes'])})"


def _listing(verb: str, texts: list[str], total: int) -> list[str]:
    lines = [f"  {verb}  {text or '(everything)'}" for text in texts]
    if total > len(texts):
        lines.append(f"  {verb}  ... and {total - len(texts):,} more; --limit shows them")
    return lines
