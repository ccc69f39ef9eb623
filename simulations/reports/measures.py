"""The numbers of a run, and their means over seeds."""

import dataclasses
import itertools
import statistics
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from contrada.simulations.results import Run
from contrada.simulations.scenario import Parameter
from contrada.simulations.sweep import Outcome

MEASURES = tuple(
    field.name
    for field in dataclasses.fields(Run)
    if field.name not in ("strategy", "seed", "links", "brokers")
)
HEADLINE_MEASURES = (
    "delivered",
    "missed",
    "duplicated",
    "event_hops",
    "false_positives",
    "filters_sent",
    "table_entries",
    "bytes_sent",
    "latency_p99_ms",
)
FAULT_MEASURES = ("heal_ms", "replayed_hops", "recovery_bytes", "gaps", "missed_with_warning")
WRONG_DELIVERIES = ("missed", "duplicated", "unwanted")


def label(measure: str) -> str:
    return measure.replace("_ms", " (ms)").replace("_", " ")


def format_number(value: float | None, measure: str) -> str:
    if value is None:
        return "-"
    # A mean of a third of a miss must not read as none.
    if 0 < value < 1:
        return f"{value:.2g}"
    return f"{value:,.1f}" if measure.endswith("_ms") else f"{value:,.0f}"


def format_parameter(value: Parameter) -> str:
    if isinstance(value, float):
        return f"{value:,.12g}"
    if value is None or isinstance(value, bool):
        return str(value).lower()
    return f"{value:,}" if isinstance(value, int) else value


def describe_parameters(parameters: Mapping[str, Parameter]) -> str:
    return ", ".join(f"{key} = {format_parameter(value)}" for key, value in parameters.items())


def describe_wrong_deliveries(outcomes: Sequence[Outcome]) -> list[str]:
    """A line for each run that delivered wrongly."""
    lines = []
    for outcome in outcomes:
        counts = {name: getattr(outcome.run, name) for name in WRONG_DELIVERIES}
        if wrong := [f"{count:,} {name}" for name, count in counts.items() if count]:
            lines.append(f"{outcome.job}: {', '.join(wrong)}")
    return lines


@dataclass(frozen=True, slots=True)
class Group:
    """The runs that differ only in their seed."""

    parameters: Mapping[str, Parameter]
    strategy: str
    runs: Sequence[Run]

    def values(self, measure: str) -> list[float]:
        return [value for run in self.runs if (value := getattr(run, measure)) is not None]

    def mean(self, measure: str) -> float | None:
        values = self.values(measure)
        return statistics.fmean(values) if values else None


def group_seeds(outcomes: Sequence[Outcome]) -> list[Group]:
    grouped = itertools.groupby(
        outcomes, lambda outcome: (outcome.job.setting.parameters, outcome.job.strategy)
    )
    return [Group(*key, [outcome.run for outcome in members]) for key, members in grouped]


def headline_measures(groups: Sequence[Group]) -> tuple[str, ...]:
    have_mirrors = any(group.mean("mirror_bytes") for group in groups)
    return (*HEADLINE_MEASURES, "mirror_bytes") if have_mirrors else HEADLINE_MEASURES


def have_faults(groups: Sequence[Group]) -> bool:
    return any(group.values("heal_ms") for group in groups)


def summary_table(
    groups: Sequence[Group], measures: Sequence[str]
) -> tuple[list[str], list[list[str]]]:
    """Headings and rows: the swept keys, the strategy, then the mean of each measure."""
    rows = [
        [
            *map(format_parameter, group.parameters.values()),
            group.strategy,
            *(format_number(group.mean(measure), measure) for measure in measures),
        ]
        for group in groups
    ]
    return [*groups[0].parameters, "strategy", *map(label, measures)], rows
