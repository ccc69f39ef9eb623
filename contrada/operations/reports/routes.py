"""What `routes` prints."""

from collections.abc import Mapping
from typing import Any

from contrada.operations.reports.phrases import heading, join_lines


def describe_routes(report: Mapping[str, Any]) -> str:
    sections = [heading(report)]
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
            sections.append(join_lines([title, *(lines or ["  nothing"])]))
    return "\n\n".join(sections)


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
