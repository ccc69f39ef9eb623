"""What `lag` prints."""

from collections.abc import Mapping
from typing import Any

from contrada.operations.reports.common import join_lines
from contrada.operations.tables import count_of, format_table, list_some

_COLUMNS = (
    "name",
    "kind",
    "user",
    "broker",
    "state",
    "events behind",
    "oldest",
    "time left",
    "filter",
)
_FILTER_WIDTH = 40
_UNITS = (("d", 86_400), ("h", 3600), ("min", 60))


def describe_lag(report: Mapping[str, Any], limit: int) -> str:
    readers = report["readers"]
    notes = []
    if len(readers) > limit:
        notes.append(f"{len(readers) - limit:,} more are no further behind: see --limit")
    if report["unmeasured"]:
        notes.append(f"{count_of(report['unmeasured'], 'subscription')} had no room to be measured")
    if names := report["unreachable"]:
        notes.append(f"no answer from {list_some(names)}: readers there are not listed")
    if names := sorted({origin for row in readers for origin in row["unasked"]}):
        notes.append(f"events in the log of {list_some(names)} could not be counted")
    if any(row["state"] == "silent" for row in readers[:limit]):
        notes.append(
            "a silent client does not answer, and is counted from where it last said it was"
        )
    table = format_table(_COLUMNS, map(_cells, readers[:limit])) if readers else "no readers"
    return "\n\n".join(filter(None, [table, join_lines(notes)]))


def describe_count(row: Mapping[str, Any]) -> str:
    count = f"{row['events_behind']:,}"
    return count if row["accuracy"] == "exact" else f"{row['accuracy']} {count}"


def describe_seconds(seconds: float) -> str:
    for unit, size in _UNITS:
        if seconds >= 2 * size:
            return f"{seconds // size:,.0f} {unit}"
    return f"{seconds:.{0 if seconds >= 10 else 1}f} s"


def _cells(row: Mapping[str, Any]) -> list[str]:
    left, filter = row["seconds_left"], row["filter"]
    cells = [
        row["name"] or row["client"],
        row["kind"],
        row["user"] or "-",
        row["broker"],
        row["state"],
        describe_count(row),
        describe_seconds(row["seconds_behind"]) if row["events_behind"] else "-",
        "has a gap" if row["has_gap"] else "-" if left is None else describe_seconds(left),
        filter if len(filter) <= _FILTER_WIDTH else filter[: _FILTER_WIDTH - 3] + "...",
    ]
    return [join_lines([cell]) for cell in cells]
