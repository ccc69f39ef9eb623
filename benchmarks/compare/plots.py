"""Bar charts of the results: a bar is a median, and its whisker the range."""

import re
import statistics
from pathlib import Path

from matplotlib.figure import Figure

from benchmarks.compare.report import number
from benchmarks.compare.results import Line, Result

OURS, THEIRS = "#1f6fb4", "#a5a5a5"

Bar = tuple[str, list[float], str]


def draw_all(results: dict[str, Result], folder: Path) -> list[str]:
    """Draws what there are results for, and returns the Markdown that shows it."""

    def lines(name: str):
        return results[name].lines if name in results else []

    rates = []
    if found := lines("one-to-one"):
        *peers, bulk, blocking = found
        rates += [("Contrada, in bulk", bulk.ours, OURS)]
        rates += [("Contrada, asyncio", peers[0].ours, OURS)]
        rates += [("Contrada, blocking", blocking.ours, OURS)]
        rates += [(line.other, line.theirs, THEIRS) for line in peers]
        rates += [(line.other, line.theirs, THEIRS) for line in lines("nats-at-its-best")[:1]]

    filtered = [(f"Contrada: {line.work}", line.ours, OURS) for line in lines("selectors")]
    filtered += [(f"Contrada: {line.work}", line.ours, OURS) for line in lines("million")[:1]]
    for line in lines("selectors")[:1]:
        filtered += [(f"{line.other}: {line.work.partition(', as')[0]}", line.theirs, THEIRS)]

    delays = []
    if medians := [line for line in lines("latency") if line.work.endswith("p50")]:
        delays += [(medians[0].other, medians[0].theirs, THEIRS)]
        delays += [(f"Contrada, chain of {n}", m.ours, OURS) for n, m in enumerate(medians, 1)]

    stored = []
    if beside := lines("data-dir")[:2]:
        stored += [("Contrada, synced", beside[0].ours, OURS)]
        stored += [(line.other.replace("`", ""), line.theirs, THEIRS) for line in beside]

    charts = [
        ("on-disk", "One publisher to one subscriber, on disk", "events/s", stored),
        ("one-to-one", "One publisher to one subscriber, in memory", "events/s", rates),
        ("selectors", "Through many filters", "events/s", filtered),
        ("latency", "Median latency at 1,000 events/s, in memory", "ms (less is better)", delays),
    ]
    shown = []
    for name, title, unit, bars in charts:
        if bars := [bar for bar in bars if bar[1]]:
            folder.mkdir(exist_ok=True)
            _chart(title, unit, bars).savefig(folder / f"compare-{name}.png", dpi=100)
            shown.append(f"![{title}]({folder.name}/compare-{name}.png)")
    if curves := _index_curves(lines("index")):
        folder.mkdir(exist_ok=True)
        _curve_chart(curves).savefig(folder / "compare-index.png", dpi=100)
        shown.append(f"![The index alone]({folder.name}/compare-index.png)")
    return shown


def _index_curves(lines: list[Line]) -> dict[str, dict[int, Line]]:
    """The cases that were timed at several sizes."""
    cases: dict[str, dict[int, Line]] = {}
    for line in lines:
        if found := re.search(r"([\d,]+) filters, ([^:]+)", line.work):
            cases.setdefault(found[2], {})[int(found[1].replace(",", ""))] = line
    return {case: sizes for case, sizes in cases.items() if len(sizes) > 1}


def _curve_chart(curves: dict[str, dict[int, Line]]) -> Figure:
    figure = Figure(figsize=(8.5, 3), layout="constrained")
    (row,) = figure.subplots(1, len(curves), sharey=True, squeeze=False)
    for axes, (case, sizes) in zip(row, curves.items(), strict=True):
        for side, label, colour in (("ours", "Contrada", OURS), ("theirs", "py-a-tree", THEIRS)):
            runs = {
                size: figures for size, line in sizes.items() if (figures := getattr(line, side))
            }
            medians = list(map(statistics.median, runs.values()))
            axes.loglog(list(runs), medians, "o-", color=colour, label=label)
        axes.set(title=case, xlabel="filters")
        axes.spines[["top", "right"]].set_visible(False)
    row[0].set_ylabel("µs/event (less is better)")
    row[0].legend(frameon=False)
    return figure


def _chart(title: str, unit: str, bars: list[Bar]) -> Figure:
    figure = Figure(figsize=(8.5, 1.1 + 0.36 * len(bars)), layout="constrained")
    axes = figure.subplots()
    for place, (_, runs, colour) in enumerate(bars):
        median = statistics.median(runs)
        whisker = [[median - min(runs)], [max(runs) - median]]
        axes.barh(place, median, color=colour, xerr=whisker, error_kw={"linewidth": 0.8})
        axes.annotate(
            number(median), (max(runs), place), (5, 0), textcoords="offset points", va="center"
        )
    axes.set_yticks(range(len(bars)), [label for label, _, _ in bars])
    axes.invert_yaxis()
    axes.set_xlim(0, 1.2 * max(max(runs) for _, runs, _ in bars))
    axes.locator_params(axis="x", nbins=5)
    axes.xaxis.set_major_formatter(lambda figure, _: number(figure))
    axes.set_xlabel(unit)
    axes.set_title(title, loc="left")
    axes.spines[["top", "right"]].set_visible(False)
    return figure
