"""What plots and maps share: a style, and turning a figure into an image. Needs matplotlib."""

import io
import warnings
from collections.abc import Iterator
from contextlib import contextmanager

import matplotlib.style
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter


@contextmanager
def style() -> Iterator[None]:
    """Make and render figures inside this."""
    settings = {
        "font.size": 9,
        "axes.titlesize": 10,
        "axes.spines.top": False,
        "axes.spines.right": False,
        "axes.axisbelow": True,
        "grid.color": "#e6e6e6",
        "figure.constrained_layout.use": True,
        "figure.constrained_layout.h_pad": 0.09,
        "figure.constrained_layout.w_pad": 0.07,
        # Labels hold users' text, where a dollar sign is no formula.
        "text.parse_math": False,
        "svg.hashsalt": "contrada",
    }
    with matplotlib.style.context(["default", settings]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from")
        yield


def render(figure: Figure, image_format: str) -> bytes:
    """Return the figure as an image. The same figure always gives the same bytes."""
    image = io.BytesIO()
    metadata = {"Date": None, "Creator": None} if image_format == "svg" else {"Software": None}
    figure.savefig(image, format=image_format, dpi=100, metadata=metadata)
    return image.getvalue()


def short_number(value: float) -> str:
    for size, suffix in ((1e9, "G"), (1e6, "M"), (1e3, "k")):
        if abs(value) >= size:
            return f"{value / size:.4g}{suffix}"
    return f"{value:.4g}"


def short_numbers() -> FuncFormatter:
    return FuncFormatter(lambda value, position: short_number(value))
