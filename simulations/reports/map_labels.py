"""Brokers' names on a map, each on the side of its dot where it hides least."""

from collections.abc import Mapping, Sequence

from matplotlib.axes import Axes
from matplotlib.text import Annotation
from matplotlib.transforms import Bbox

from contrada.simulations.reports.layout import Point

MAX_LABELLED_BROKERS = 30

_MAX_CHARACTERS = 20
_GAP_POINTS = 4
# Level with the dot comes last: a name there blocks two corners, and often lies on a link.
_SIDES = ((0, 1), (0, -1), (1, 1), (-1, 1), (1, -1), (-1, -1), (1, 0), (-1, 0))


def label_brokers(panels: Sequence[Axes], points: Mapping[str, Point]) -> None:
    """The panels are alike, and their layout is done. A name with no room is left out."""
    first = panels[0]
    room = first.bbox.padded(0, 3 * _GAP_POINTS)
    centres = first.transData.transform(list(points.values()))
    dots = [Bbox.from_bounds(x, y, 0, 0).padded(_GAP_POINTS) for x, y in centres]
    taken: list[Bbox] = []
    for name, point in zip(_shortened(list(points)), points.values(), strict=True):
        free = {}
        for side in _SIDES:
            trial = _label(first, name, point, side)
            box = trial.get_window_extent()
            trial.remove()
            is_inside = all(room.contains(*corner) for corner in box.corners())
            if is_inside and not box.count_overlaps(taken):
                free[side] = box
        if free:
            best = min(free, key=lambda side: free[side].count_overlaps(dots))
            taken.append(free[best].padded(1))
            for axes in panels:
                _label(axes, name, point, best)


def _shortened(names: Sequence[str]) -> list[str]:
    """Long names often differ only at the end. Those that would still look alike stay whole."""
    short = [
        f"{name[: _MAX_CHARACTERS - 7]}\u2026{name[-6:]}" if len(name) > _MAX_CHARACTERS else name
        for name in names
    ]
    return [cut if short.count(cut) == 1 else name for name, cut in zip(names, short, strict=True)]


def _label(axes: Axes, name: str, point: Point, side: tuple[int, int]) -> Annotation:
    across, up = side
    return axes.annotate(
        name,
        point,
        (_GAP_POINTS * across, _GAP_POINTS * up),
        textcoords="offset points",
        ha=("right", "center", "left")[across + 1],
        va=("top", "center", "bottom")[up + 1],
        size=7,
        bbox={"facecolor": "white", "alpha": 0.7, "linewidth": 0, "pad": 0.3},
        in_layout=False,
    )
