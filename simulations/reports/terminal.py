"""The table that a terminal shows."""

from collections.abc import Sequence

from contrada.simulations.reports.measures import (
    FAULT_MEASURES,
    Group,
    describe_parameters,
    group_seeds,
    have_faults,
    headline_measures,
    summary_table,
)
from contrada.simulations.sweep import Outcome


def format_summary(outcomes: Sequence[Outcome]) -> str:
    """A row for each strategy, under a title for each point of the sweep."""
    groups = group_seeds(outcomes)
    lines = _table(groups, headline_measures(groups))
    if have_faults(groups):
        lines += ["", *_table(groups, FAULT_MEASURES)]
    if (seeds := len(groups[0].runs)) > 1:
        lines += ["", f"Each number is the mean of {seeds} seeds."]
    return "\n".join(lines)


def _table(groups: Sequence[Group], measures: Sequence[str]) -> list[str]:
    swept = len(groups[0].parameters)
    headings, rows = summary_table(groups, measures)
    # Headings take two lines, to keep the table near 100 columns.
    halves = [name.split(" ", 1) if " " in name else ["", name] for name in headings[swept:]]
    cells = [*zip(*halves, strict=True), *(row[swept:] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    aligned = [
        "  ".join([name.ljust(widths[0]), *map(str.rjust, numbers, widths[1:])])
        for name, *numbers in cells
    ]
    lines = aligned[:2]
    for group, line in zip(groups, aligned[2:], strict=True):
        if swept and group.strategy == groups[0].strategy:
            lines += ["", describe_parameters(group.parameters)]
        lines.append(line)
    return lines
