"""A result as text, as JSON and as a plot."""

import json
from collections import Counter
from pathlib import Path

from benchmarks.soak.cast import ROLES
from benchmarks.soak.levels import MIB, SHORTEST_JUDGED_SECONDS, series
from benchmarks.soak.oracle import FAULTS
from benchmarks.soak.plan import BROKERS, VICTIMS
from benchmarks.soak.run import Result

UNITS = {
    "memory_bytes": ("memory, MiB", MIB),
    "objects": ("objects, 1000s", 1000),
    "descriptors": ("descriptors", 1),
    "disk_bytes": ("disk, MiB", MIB),
}


def describe(result: Result) -> str:
    counts, actions = result.counts, Counter(step.action for step in result.steps)
    rate = counts["published"] / result.seconds

    def listed(names) -> str:
        return ", ".join(f"{name.replace('_', ' ')} {counts[name]:,}" for name in names)

    lines = [
        f"{result.seconds / 60:g} min, seed {result.seed}: {rate:,.0f} events/s"
        f" of the {result.asked_events_per_second:,.0f} asked for",
        f"brokers killed {actions['kill']}, processes frozen {actions['freeze']}",
        listed(sorted(counts.keys() - FAULTS)),
        listed(FAULTS),
    ]
    if result.levels:
        lines.append(f"{'medians':<28}{'middle third':>14}{'last third':>12}")
    elif result.seconds < SHORTEST_JUDGED_SECONDS:
        lines.append(f"levelling off is judged from {SHORTEST_JUDGED_SECONDS / 60:g} min up")
    for process, measure, middle, last, _ in sorted(result.levels, key=lambda x: x.measure):
        label, unit = UNITS[measure]
        lines.append(f"{label:<16}{process:<12}{middle / unit:>14.1f}{last / unit:>12.1f}")
    verdict = "FAILED: " + "; ".join(result.failures) if result.failures else "PASSED"
    return "\n".join([*lines, verdict])


def write_json(result: Result, path: Path) -> None:
    records = {
        name: [record._asdict() for record in getattr(result, name)]
        for name in ("levels", "steps", "samples")
    }
    path.write_text(json.dumps(vars(result) | records) + "\n")


def draw(result: Result, path: Path) -> None:
    # Not before the clients are forked, or it would count in their memory.
    from matplotlib.figure import Figure

    figure = Figure(figsize=(11, 9), layout="constrained")
    grid = figure.subplots(len(UNITS), 2, sharex=True)
    for row, (measure, (label, unit)) in zip(grid, UNITS.items(), strict=True):
        row[0].set_ylabel(label)
        for axes, names in zip(row, (BROKERS, ROLES), strict=True):
            for name in names:
                points = series(result.samples, name, measure)
                minutes, values = [x / 60 for x, _ in points], [y / unit for _, y in points]
                if name in VICTIMS:
                    axes.plot(minutes, values, label=f"{name}, killed", linewidth=0.7, alpha=0.6)
                else:
                    axes.plot(minutes, values, label=name, linewidth=1.4, zorder=3)
            for third in (1, 2):
                axes.axvline(third * result.seconds / 180, color="grey", linestyle=":")
            axes.set_ylim(0, 1.08 * axes.get_ylim()[1])
            axes.spines[["top", "right"]].set_visible(False)
    # Brokers' objects are not counted, which leaves room for the legend.
    grid[1][0].set_axis_off()
    grid[1][1].set_ylabel(UNITS["objects"][0])
    for column, title in enumerate(("Brokers", "Client processes")):
        grid[0][column].set_title(title, loc="left")
        grid[1][column].legend(loc="lower right", ncols=2, frameon=False)
        grid[-1][column].set_xlabel("minutes")
    figure.savefig(path, dpi=100)
