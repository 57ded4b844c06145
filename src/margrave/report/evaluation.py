"""The page of `margrave evaluate`."""

from collections.abc import Sequence
from heapq import nlargest
from pathlib import PurePath

import numpy as np
from matplotlib import colormaps
from matplotlib.collections import PolyCollection
from matplotlib.colors import LinearSegmentedColormap, PowerNorm
from matplotlib.figure import Figure

from margrave.data.sources import without_secrets
from margrave.metrics.classes import Evaluation
from margrave.report import charts
from margrave.report.page import Card, Panel, Table, render

_MOST_CLASSES = 60  # in the matrix
_FEW_CLASSES = 10  # whose matrix fits half of the page
_MOST_COUNTED = 30  # classes whose cells have room for a number
_MISTAKES = 10


@charts.styled()
def evaluation_page(model: str, data: str, result: Evaluation) -> str:
    data = without_secrets(data)
    figures = {"Macro-F1": result.macro_f1, "AUC": result.auc, "Log loss": result.log_loss}
    cards = [Card("Accuracy", f"{result.accuracy:.2%}")]
    cards += [Card(name, f"{value:.4f}") for name, value in figures.items() if value is not None]
    panels = [_matrix(result), _sizes(result)]
    if result.reliability:
        panels.append(_reliability(result.reliability))
    halves = sum(not panel.wide for panel in panels)
    panels += [_mistakes(result)._replace(wide=halves % 2 == 0), _per_class(result)]
    unseen = sum(result.unseen_labels.values())
    return render(
        f"{PurePath(model).name} tested on {PurePath(data).name}",
        f"{result.rows:,} rows in {len(result.per_class):,} classes.",
        cards,
        panels,
        {"Model": model, "Data": data},
        [f"Rows whose label training never saw count as errors: {unseen:,}."] * bool(unseen),
    )


def _matrix(result: Evaluation) -> Panel:
    lines, note = result.per_class, "Colour is the share of each true class's rows."
    names = list(lines)
    if wide := len(names) > _FEW_CLASSES:
        names = nlargest(_MOST_CLASSES, names, lambda name: lines[name].support)
        note += " The largest classes come first"
        note += f"; these are {len(names)} of {len(lines):,}." if len(names) < len(lines) else "."
    counts = np.array([[result.confusion.get((true, said), 0) for said in names] for true in names])
    shares = counts / np.array([[max(lines[name].support, 1)] for name in names])
    size = (charts.WHOLE, min(10, 4 + len(names) / 6)) if wide else (charts.HALF, 4.2)
    figure, axes = charts.chart(*size, xlabel="Predicted", ylabel="True")
    _draw_cells(figure, counts, shares)
    charts.name_ticks(axes.xaxis, names, 150 if wide else 45)
    charts.name_ticks(axes.yaxis, names)
    return Panel("Confusion matrix", note, figure, wide)


def _draw_cells(figure: Figure, counts: np.ndarray, shares: np.ndarray) -> None:
    """Only the cells that have rows are drawn, which keeps the page small."""
    axes, (trues, saids), count = figure.axes[0], counts.nonzero(), len(counts)
    corners = 0.48 * np.array([[-1, -1], [1, -1], [1, 1], [-1, 1]])
    blues = LinearSegmentedColormap.from_list("", colormaps["Blues"](np.linspace(0.08, 1, 16)))
    squares = np.column_stack([saids, trues])[:, None] + corners
    cells = PolyCollection(list(squares), cmap=blues, norm=PowerNorm(0.5, 0, 1), linewidth=0)
    cells.set_array(shares[trues, saids])
    axes.add_collection(cells)
    axes.set(xlim=(-0.5, count - 0.5), ylim=(count - 0.5, -0.5))
    scale = figure.colorbar(cells, ticks=[0, 0.05, 0.25, 0.5, 1], aspect=40, pad=0.02)
    scale.outline.set_visible(False)
    charts.percentages(scale.ax.yaxis)
    for true, said in np.argwhere(counts).tolist() if count <= _MOST_COUNTED else ():
        colour = "white" if shares[true, said] > 0.3 else charts.INK
        look = {"ha": "center", "va": "center", "fontsize": 11 if count < 6 else 8}
        axes.text(said, true, f"{counts[true, said]:,}", look, color=colour)


def _sizes(result: Evaluation) -> Panel:
    lines = [line for line in result.per_class.values() if line.support]
    if len(result.per_class) <= _FEW_CLASSES:
        figure, axes = charts.chart(height=4.2)
        for at, name in enumerate(("precision", "recall", "f1")):
            values = [getattr(line, name) for line in result.per_class.values()]
            places = np.arange(len(values)) + 0.27 * (at - 1)
            axes.bar(places, values, 0.25, color=charts.COLOURS[at], label=name.capitalize())
        axes.set_ylim(0, 1)
        charts.name_ticks(axes.xaxis, list(result.per_class), 60)
        charts.legend(figure)
        return Panel("By class", "Precision, recall and their harmonic mean.", figure)
    figure, axes = charts.chart(height=4.2, xlabel="Rows of the class", ylabel="F1", xscale="log")
    points = {(line.support, round(line.f1, 3)) for line in lines}
    axes.plot(*zip(*sorted(points), strict=True), "o", color=charts.COLOURS[0], alpha=0.6, ms=6)
    axes.set_ylim(-0.03, 1.03)
    charts.logarithmic(axes.xaxis)
    return Panel("F1 by class size", "Each point is a class.", figure)


def _reliability(bins: Sequence[tuple[float, float, int]]) -> Panel:
    claimed, right, rows = np.array(bins, float).T
    labels = {"xlabel": "Probability of the predicted class", "ylabel": "Share that was right"}
    figure, axes = charts.chart(charts.HALF, 4.2, **labels)
    shares = rows / rows.sum()
    axes.bar(claimed, shares, 0.03, color=charts.FAINT, alpha=0.7, label="Share of rows")
    axes.plot([0, 1], [0, 1], "--", color=charts.GREY, linewidth=1, label="Perfect")
    axes.plot(claimed, right, "o-", color=charts.COLOURS[0], label="This model")
    axes.set(xlim=(0, 1.02), ylim=(0, 1.02))
    charts.percentages(axes.xaxis)
    charts.percentages(axes.yaxis)
    charts.legend(figure)
    error = 100 * shares @ abs(claimed - right)
    note = f"Below the diagonal the model is too sure. It is {error:.1f} points off on average."
    return Panel("Reliability", note, figure)


def _mistakes(result: Evaluation) -> Panel:
    wrong = ((pair, rows) for pair, rows in result.confusion.items() if pair[0] != pair[1])
    commonest = nlargest(_MISTAKES, wrong, lambda item: item[1])
    lines = [[true, said, f"{rows:,}"] for (true, said), rows in commonest]
    errors = round(result.rows * (1 - result.accuracy))
    note = f"Of {result.rows:,} rows, {errors:,} got the wrong class."
    return Panel("Commonest mistakes", note, Table(["True", "Predicted", "Rows"], lines))


def _per_class(result: Evaluation) -> Panel:
    lines = [
        [name, f"{line.precision:.4f}", f"{line.recall:.4f}", f"{line.f1:.4f}", f"{line.support:,}"]
        for name, line in result.per_class.items()
    ]
    table = Table(["Class", "Precision", "Recall", "F1", "Rows"], lines)
    return Panel("Classes", "Every label that occurs or is predicted.", table, True)
