"""The look of charts, and charts as inline SVG whose text the browser sets."""

import io
import re
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import matplotlib.style
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, LogLocator, NullFormatter

# The first seven are Okabe and Ito's, which colour-blind readers can tell apart.
COLOURS = "#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#333333", "#7b52c7"
INK, GREY, FAINT = "#1c2430", "#5b6676", "#b9c1cd"
HALF, WHOLE = 5.6, 11.8  # inches: the widths of a panel

_LONGEST_LABEL = 24
_MANY_TICKS = 30
_STYLE: Any = {
    "text.parse_math": False,  # a label may hold dollar signs
    "svg.fonttype": "none",
    "font.size": 10,
    "text.color": INK,
    **dict.fromkeys(("axes.labelcolor", "xtick.labelcolor", "ytick.labelcolor"), GREY),
    **dict.fromkeys(("axes.edgecolor", "xtick.color", "ytick.color"), FAINT),
    **dict.fromkeys(("axes.spines.top", "axes.spines.right", "legend.frameon"), False),
    **dict.fromkeys(("axes.grid", "axes.axisbelow", "figure.constrained_layout.use"), True),
    "axes.formatter.useoffset": False,
    "grid.color": "#edf0f4",
    "lines.linewidth": 1.8,
    "lines.markersize": 4.5,
    "legend.columnspacing": 1.0,
    "legend.handlelength": 1.5,
    "legend.handletextpad": 0.4,
}


@contextmanager
def styled() -> Iterator[None]:
    """Charts are made and rendered in here, whatever the user's own Matplotlib settings."""
    with matplotlib.style.context(["default", _STYLE]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        yield


def chart(width: float = HALF, height: float = 3.5, **labels: str) -> tuple[Figure, Axes]:
    figure = Figure((width, height))
    return figure, figure.add_subplot(**labels)


def legend(figure: Figure) -> None:
    figure.legend(loc="outside upper left", ncols=5, borderaxespad=0)


def logarithmic(axis: Axis, unit: str = "") -> None:
    """Give a logarithmic axis plain numbers, at 1, 2 and 5 if it spans few powers of ten."""
    low, high = axis.get_view_interval()
    steps = (1,) if high > 2000 * low else (1, 2, 5) if high > 4 * low else range(1, 10)
    axis.set_major_locator(LogLocator(subs=tuple(steps), numticks=20))
    axis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:g}{unit}"))
    axis.set_minor_formatter(NullFormatter())


def percentages(axis: Axis) -> None:
    axis.set_major_formatter(FuncFormatter(lambda value, _: f"{round(100 * value, 4):g}%"))


def name_ticks(axis: Axis, names: Sequence[str], room: int = 0) -> None:
    """Label places 0, 1, … with users' text, upright if it takes more than `room` characters."""
    labels = [_short(name) for name in names]
    upright = 0 < room < len(labels) * (max(map(len, labels)) + 1)
    size = 8.5 if len(labels) > _MANY_TICKS else 10
    axis.set_ticks(range(len(labels)), labels, rotation=90 * upright, fontsize=size)
    axis.grid(False)


def _short(name: str) -> str:
    name = "".join(char if char.isprintable() else "\N{REPLACEMENT CHARACTER}" for char in name)
    kept = _LONGEST_LABEL // 2
    return name if len(name) <= _LONGEST_LABEL else f"{name[: kept - 1]}…{name[-kept:]}"


def svg(figure: Figure, name: str) -> str:
    """`name` keeps the ids of one page's charts apart."""
    text, metadata = io.StringIO(), dict.fromkeys(("Creator", "Date", "Format", "Type"))
    with matplotlib.rc_context({"svg.hashsalt": name}):
        figure.savefig(text, format="svg", metadata=metadata, transparent=True)
    drawing = text.getvalue()
    drawing = re.sub(r'<g id="[^"]*"', "<g", drawing[drawing.index("<svg") :])
    return re.sub(
        r"(<text [^>]*?)'DejaVu Sans'[^;\"]*",
        r"\1system-ui, 'Liberation Sans', sans-serif",
        drawing,
    )
