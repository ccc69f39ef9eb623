"""What `clients` and `kick` print."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from contrada.operations.reports.common import join_lines
from contrada.operations.tables import count_of, format_table
from contrada.protocol.client_list import Selector

_TEXT_COLUMNS = ("id", "name", "user", "protocol", "address")
_NUMBER_COLUMNS = {
    "subs": "subscriptions",
    "published": "events_published",
    "pub/s": "published_per_second",
    "delivered": "events_delivered",
    "del/s": "delivered_per_second",
    "queued": "queued_bytes",
    "held": "held_bytes",
}
_UNITS = (("d", 86400), ("h", 3600), ("m", 60), ("s", 1))


def describe_clients(report: Mapping[str, Any], offset: int) -> str:
    rows, matching = report["clients"], report["matching"]
    title = f"cluster {report['cluster']}: {count_of(matching, 'client')}"
    if rows and len(rows) < matching:
        title += f", of which {offset + 1:,} to {offset + len(rows):,} are shown"
    if rows and offset + len(rows) < matching:
        title += f" (next: --offset {offset + len(rows)})"
    table = ["", *client_table(rows), ""] if rows else []
    return join_lines([title, *table, *_bans(report), *_unreachable(report)]).rstrip()


def describe_kick(report: Mapping[str, Any]) -> str:
    lines = [f"kicked {count_of(report['kicked'], 'client')}", *client_table(report["clients"])]
    return join_lines([*lines, *_bans(report), *_unreachable(report)])


def describe_lift(report: Mapping[str, Any]) -> str:
    lines = [f"lifted the ban on {_selector(ban)}" for ban in report["bans"]]
    return join_lines([*(lines or ["lifted no ban"]), *_unreachable(report)])


def client_table(clients: Sequence[Mapping[str, Any]]) -> list[str]:
    rows: list[list[str | int]] = [
        [
            *(join_lines([each[key] or "-"]) for key in _TEXT_COLUMNS),
            _span(each["age_seconds"]),
            *(round(each[key]) for key in _NUMBER_COLUMNS.values()),
        ]
        for each in clients
    ]
    return format_table((*_TEXT_COLUMNS, "age", *_NUMBER_COLUMNS), rows).split("\n") if rows else []


def _bans(report: Mapping[str, Any]) -> Iterator[str]:
    for ban in report["bans"]:
        yield f"{_selector(ban)}, for another {_span(ban['seconds_left'])}: {ban['notice']}"


def _unreachable(report: Mapping[str, Any]) -> Iterator[str]:
    if report["unreachable"]:
        yield f"no answer from {', '.join(report['unreachable'])}"


def _selector(ban: Mapping[str, Any]) -> Selector:
    return Selector(*(ban[key] or "" for key in Selector._fields))


def _span(seconds: float) -> str:
    """In its two largest units."""
    left, parts = round(seconds), list[str]()
    for unit, size in _UNITS:
        amount, left = divmod(left, size)
        if amount or parts:
            parts.append(f"{amount}{unit}" if amount else "")
    return "".join(parts[:2]) or "0s"
