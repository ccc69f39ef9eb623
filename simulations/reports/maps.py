"""The overlay under each strategy, coloured by load on one scale."""

import math
from collections import Counter
from collections.abc import Sequence

from matplotlib import colormaps
from matplotlib.cm import ScalarMappable
from matplotlib.collections import LineCollection
from matplotlib.colors import ListedColormap, Normalize
from matplotlib.figure import Figure

from contrada.simulations.reports.figures import short_numbers
from contrada.simulations.reports.layout import place_brokers
from contrada.simulations.reports.map_labels import MAX_LABELLED_BROKERS, label_brokers
from contrada.simulations.results import Run
from contrada.topology.graph import Graph

# The palest yellows would vanish on white.
_COLOURS = ListedColormap([colormaps["inferno_r"](0.12 + step / 80) for step in range(64)])


def plot_maps(graph: Graph, runs: Sequence[Run]) -> Figure:
    """The runs are on this graph, and on the same tree."""
    loads = [_events_by_link(run) for run in runs]
    points = place_brokers(graph, loads[0])
    scale = Normalize(0, max([1, *(count for load in loads for count in load.values())]))
    busiest = max([1, *(broker.events for run in runs for broker in run.brokers)])
    is_labelled = len(graph) <= MAX_LABELLED_BROKERS
    largest_dot = min(50, 2000 / len(graph))
    width, height = (max(axis) - min(axis) or 1 for axis in zip(*points.values(), strict=True))
    columns = 3 if len(runs) > 4 and len(graph) < 100 else min(2, len(runs))
    rows = math.ceil(len(runs) / columns)
    row_inches = 10 / max(2, columns) * min(1, max(0.4, height / width)) + 0.3
    figure = Figure(figsize=(10, rows * row_inches + 0.7))
    for index, (run, load) in enumerate(zip(runs, loads, strict=True)):
        axes = figure.add_subplot(rows, columns, index + 1)
        network = [(points[one], points[other]) for one, other in graph.edges]
        axes.add_collection(LineCollection(network, colors="#d5d9de", linewidths=0.6))
        used = sorted((count, ends) for ends, count in load.items() if count)
        overlay = LineCollection(
            [(points[one], points[other]) for _, (one, other) in used],
            colors=[_COLOURS(scale(count)) for count, _ in used],
            linewidths=[1.2 + 2 * scale(count) for count, _ in used],
        )
        axes.add_collection(overlay)
        axes.scatter(
            [points[broker.name][0] for broker in run.brokers],
            [points[broker.name][1] for broker in run.brokers],
            [largest_dot * (0.1 + 0.9 * broker.events / busiest) for broker in run.brokers],
            color="#2f6690",
            edgecolors="white",
            linewidths=0.4,
            zorder=3,
        )
        axes.margins(0.12 if is_labelled else 0.05)
        axes.set_aspect("equal", adjustable="datalim")
        axes.set_axis_off()
        axes.set_title(f"{run.strategy}\n{run.event_hops:,} event hops")
    figure.colorbar(
        ScalarMappable(scale, _COLOURS),
        ax=figure.axes,
        location="bottom",
        shrink=0.5,
        aspect=40,
        format=short_numbers(),
        label="events that crossed the link, both ways together",
    )
    if is_labelled:
        figure.draw_without_rendering()
        figure.set_layout_engine("none")  # Nothing may move once the names are placed.
        label_brokers(figure.axes[: len(runs)], points)
    return figure


def _events_by_link(run: Run) -> Counter[tuple[str, str]]:
    events = Counter[tuple[str, str]]()
    for link in run.links:
        events[min(link.source, link.target), max(link.source, link.target)] += link.events
    return events
