"""Strategies compared, a panel for each measure. Marks are means, and ranges span the seeds."""

import math
from collections.abc import Sequence

from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, MaxNLocator, NullLocator

from contrada.simulations.reports.figures import short_number, short_numbers
from contrada.simulations.reports.measures import Group, format_number, format_parameter, label

_COLUMNS = 3
_MARKERS = "osD^vPX<>*h"
# Strategies often tie, and a dashed line lets the one beneath show through.
_DASHES = ("-", "--", "-.", ":")


def plot_bars(groups: Sequence[Group], measures: Sequence[str]) -> Figure:
    """Plot a bar for each strategy, at one setting."""
    figure, panels = _panels(len(measures), 0.9 + 0.27 * len(groups))
    for index, (axes, measure) in enumerate(zip(panels, measures, strict=True)):
        for row, group in enumerate(groups):
            mean, values = group.mean(measure), group.values(measure) or [0]
            axes.barh(row, mean or 0, color=_colour(row))
            axes.hlines(row, min(values), max(values), color="black", linewidth=1)
            text = format_number(mean, measure)
            axes.annotate(text, (max(values), row), (4, -3), textcoords="offset points", size=8)
        names = [group.strategy if index % _COLUMNS == 0 else "" for group in groups]
        axes.set_yticks(range(len(groups)), names)
        axes.invert_yaxis()
        axes.set_xlim(0, 1.35 * axes.get_xlim()[1])
        axes.xaxis.set_major_locator(MaxNLocator(4))
        axes.xaxis.set_major_formatter(short_numbers())
        axes.set_title(label(measure), loc="left")
    return figure


def plot_sweep(groups: Sequence[Group], key: str, measures: Sequence[str]) -> Figure:
    """Plot a line for each strategy, across settings that differ only in `key`."""
    figure, panels = _panels(len(measures), 2.9, 0.5)
    strategies = list(dict.fromkeys(group.strategy for group in groups))
    values = list(dict.fromkeys(group.parameters[key] for group in groups))
    numbers = [value for value in values if isinstance(value, int | float)]
    is_numeric = len(numbers) == len(values) and not isinstance(values[0], bool)
    positions = dict(zip(values, numbers if is_numeric else range(len(values)), strict=True))
    for axes, measure in zip(panels, measures, strict=True):
        for index, strategy in enumerate(strategies):
            # Named values have no order, so their marks stand side by side and are not joined.
            shift = 0 if is_numeric else 0.6 * ((index + 0.5) / len(strategies) - 0.5)
            points = sorted(
                (positions[group.parameters[key]] + shift, mean, group.values(measure))
                for group in groups
                if group.strategy == strategy and (mean := group.mean(measure)) is not None
            )
            _draw_series(axes, points, index, strategy, is_joined=is_numeric)
        if is_numeric:
            _scale_x(axes, numbers)
        else:
            names = [format_parameter(value)[-24:] for value in values]
            axes.set_xticks(range(len(values)), names, rotation=25, ha="right")
            axes.set_xlim(-0.5, len(values) - 0.5)
        _scale_y(axes, [value for group in groups for value in group.values(measure)])
        axes.set_xlabel(key)
        is_logarithmic = axes.get_yscale() != "linear"
        axes.set_title(label(measure) + (", log scale" if is_logarithmic else ""), loc="left")
        axes.grid(axis="y")
    handles, names = panels[0].get_legend_handles_labels()
    figure.legend(handles, names, loc="outside upper center", ncols=4, frameon=False)
    return figure


def _panels(count: int, row_inches: float, legend_inches: float = 0) -> tuple[Figure, list[Axes]]:
    rows = math.ceil(count / _COLUMNS)
    figure = Figure(figsize=(10, rows * row_inches + legend_inches))
    return figure, [figure.add_subplot(rows, _COLUMNS, at + 1) for at in range(count)]


def _colour(index: int) -> tuple[float, ...]:
    # The ten strong colours of the palette, then their pale twins.
    return tuple(colormaps["tab20"](2 * index % 20 + index // 10 % 2))


def _draw_series(
    axes: Axes,
    points: Sequence[tuple[float, float, list[float]]],
    index: int,
    name: str,
    *,
    is_joined: bool,
) -> None:
    across = [x for x, _, _ in points]
    axes.plot(
        across,
        [mean for _, mean, _ in points],
        label=name,
        color=_colour(index),
        marker=_MARKERS[index % len(_MARKERS)],
        markerfacecolor="none",
        linestyle=_DASHES[index % len(_DASHES)] if is_joined else "",
        clip_on=not points,
    )
    lows, highs = [min(each) for *_, each in points], [max(each) for *_, each in points]
    axes.vlines(across, lows, highs, color=_colour(index), linewidth=1)


def _tick_logarithmically(axis: Axis, values: Sequence[float]) -> None:
    """Powers of ten alone may give a short axis only one label."""
    axis.set_minor_locator(NullLocator())
    if (ratio := max(values) / min(values)) < 1000:
        axis.set_major_locator(LogLocator(subs=(1, 2, 5) if ratio < 100 else (1, 3), numticks=10))


def _scale_x(axes: Axes, values: Sequence[float]) -> None:
    if min(values) > 0 and max(values) >= 10 * min(values):
        axes.set_xscale("log")
        _tick_logarithmically(axes.xaxis, values)
    axes.xaxis.set_major_formatter(short_numbers())
    if len(values) <= 6:
        axes.set_xticks(values, [short_number(value) for value in values])


def _scale_y(axes: Axes, values: Sequence[float]) -> None:
    positive = [value for value in values if value > 0]
    if not positive or max(positive) < 30 * min(positive):
        axes.set_ylim(0, 1.08 * max(positive, default=1))
    elif len(positive) == len(values):
        axes.set_yscale("log")
        _tick_logarithmically(axes.yaxis, values)
    else:
        # Zero has no logarithm, so the scale is linear below the least other value.
        least = 10 ** math.floor(math.log10(min(positive)))
        axes.set_yscale("symlog", linthresh=least, linscale=0.4)
        axes.set_ylim(0, 1.5 * max(positive))
    axes.yaxis.set_major_formatter(short_numbers())
