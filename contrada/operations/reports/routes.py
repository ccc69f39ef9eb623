"""What `routes` prints."""

from collections.abc import Mapping
from typing import Any

from contrada.covering.tags import without_tag
from contrada.operations.reports.common import heading, join_lines


def describe_routes(report: Mapping[str, Any]) -> str:
    sections = [heading(report)]
    for name, broker in sorted(report["brokers"].items()):
        if folded := [each["query"] for each in broker["totals"] if each["via"] is None]:
            sections.append(join_lines([name, *_listing("folds", folded, 0)]))
        if more := broker["totals_total"] - len(broker["totals"]):
            sections.append(f"{name} has {more:,} more queries of totals; --limit shows them")
        for neighbour, link in sorted(broker["links"].items()):
            lines = [
                *_listing(
                    "subscribes",
                    list(map(_subscription, link["subscriptions"])),
                    link["subscriptions_total"],
                ),
                *(
                    f"  subscribes  {text or '(everything)'}  (only for totals: no events cross)"
                    for text in link["for_totals"]
                ),
                *(
                    f"  asks for  {each['query']}  (folded at {', '.join(each['origins'])})"
                    for each in broker["totals"]
                    if each["via"] == neighbour
                ),
                *_listing(
                    "advertises",
                    [_advertisement(advertisement) for advertisement in link["advertisements"]],
                    link["advertisements_total"],
                ),
            ]
            title = f"{name} -> {neighbour} ({link['state']})"
            sections.append(join_lines([title, *(lines or ["  nothing"])]))
    return "\n\n".join(sections)


def _subscription(text: str) -> str:
    if (rest := without_tag(text)) == text:
        return text
    return f"{rest or '(everything)'}  (conflated at the origin)"


def _advertisement(advertisement: Mapping[str, Any]) -> str:
    text: str = advertisement["filter"] or "(anything)"
    if advertisement["attributes"] is None:
        return text
    return f"{text}  (attributes: {', '.join(advertisement['attributes'])})"


def _listing(verb: str, texts: list[str], total: int) -> list[str]:
    lines = [f"  {verb}  {text or '(everything)'}" for text in texts]
    if total > len(texts):
        lines.append(f"  {verb}  ... and {total - len(texts):,} more; --limit shows them")
    return lines
