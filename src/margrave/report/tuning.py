"""The page of `margrave tune`."""

import math
from collections.abc import Mapping, Sequence
from pathlib import PurePath

import numpy as np
from matplotlib.figure import Figure

from margrave.data.sources import without_secrets
from margrave.report import charts
from margrave.report.page import Card, Panel, Table, render

_MOST_TICKS = 16


@charts.styled()
def tuning_page(
    data: str, metric: str, grid: Sequence[float], means: Sequence[float],
    by_fold: Sequence[Sequence[float]], best: float, facts: Mapping[str, str],
) -> str:  # fmt: skip
    """`means` and `by_fold` have an item for each C of `grid`, of which `best` is one.

    A fold without a score has NaN. `facts` are shown as they are, such as {"Rows": "15,564"}.
    """
    data, order = without_secrets(data), np.argsort(grid)
    values, mean, folds = (np.array(each, float)[order] for each in (grid, means, by_fold))
    at, count = int(np.argmin(abs(values - best))), folds.shape[1]
    scored = folds[at][np.isfinite(folds[at])]
    spread = (
        f"From {_figure(min(scored))} to {_figure(max(scored))} by fold." if len(scored) else ""
    )
    cards = [
        Card(
            "Best C", f"{best:g}", f"Of {len(values)} tried, from {values[0]:g} to {values[-1]:g}."
        ),
        Card(f"Cross-validated {metric}", _figure(mean[at]), spread),
    ]
    table = Table(
        ["C", "All folds", *(f"Fold {fold + 1}" for fold in range(count))],
        [[f"{C:g}", *map(_figure, (m, *f))] for C, m, f in zip(values, mean, folds, strict=True)],
        {(at, column) for column in range(count + 2)},
    )
    curve = _curve(metric, values, mean, folds, at)
    panels = [
        Panel(f"The {metric} against C", "A smaller C regularises more.", curve, True),
        Panel("Scores", f"The {metric} on held-out rows. The best C is marked.", table, True),
    ]
    at_edge = len(values) > 1 and at in (0, len(values) - 1)
    warnings = ["The best C is at the edge of the grid, so a better one may lie beyond."] * at_edge
    title = f"C tuned on {PurePath(data).name}"
    return render(
        title, f"{count}-fold cross-validation on {data}.", cards, panels, facts, warnings
    )


def _figure(value: float) -> str:
    return f"{value:#.5g}".removesuffix(".") if math.isfinite(value) else "-"


def _curve(metric: str, grid: np.ndarray, means: np.ndarray, folds: np.ndarray, at: int) -> Figure:
    figure, axes = charts.chart(charts.WHOLE, 4.2, xlabel="C", ylabel=metric, xscale="log")
    axes.plot(grid, folds, ".-", color=charts.FAINT, linewidth=1)[0].set_label("Each fold")
    axes.plot(grid, means, "o-", color=charts.COLOURS[0], linewidth=2.4, label="All folds")
    colour, label = charts.COLOURS[1], f"Best, C = {grid[at]:g}"
    axes.plot(grid[at], means[at], "o", color=colour, label=label, ms=13, mew=2, fillstyle="none")
    axes.axvline(grid[at], color=colour, linewidth=1, linestyle=":")
    ticks = grid[:: -(-len(grid) // _MOST_TICKS)]
    axes.set_xticks(ticks, [f"{value:.4g}" for value in ticks])
    axes.minorticks_off()
    charts.legend(figure)
    return figure
