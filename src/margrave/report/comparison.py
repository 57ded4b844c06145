"""The page of `margrave compare`."""

from itertools import cycle
from pathlib import PurePath
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from margrave.compare.results import Comparison, duration, size
from margrave.report import charts
from margrave.report.page import Card, Panel, Table, render

_MOST_CLASSES = 60  # that get a bar with a name
_FEW_CLASSES = 12  # whose bars fit half of the page
Looks = dict[str, dict[str, Any]]  # each method's colour and marker


@charts.styled()
def comparison_page(result: Comparison) -> str:
    pairs = zip(result.curves, cycle(charts.COLOURS), cycle("osD^vPX"), strict=False)
    looks = {c.method: {"color": colour, "marker": mark} for c, colour, mark in pairs}
    train, test, repeats = result.train, result.test, result.settings["repeats"]
    runs = "from one run" if repeats == 1 else f"the mean of {repeats} runs"
    many = len(train.classes) > _FEW_CLASSES
    panels = [
        Panel(
            "Accuracy against time",
            "Higher and further left is better. Each point is a pass that was tested.",
            _curves(result, looks, "seconds", "accuracy", charts.HALF if many else charts.WHOLE),
            wide=not many,
        ),
        Panel(
            "Accuracy per pass",
            "On the test rows. A curve ends where its method had converged.",
            _curves(result, looks, "passes", "accuracy"),
        ),
        Panel(
            "Time per pass",
            "Cumulative, with parsing and splitting but without testing.",
            _curves(result, looks, "passes", "seconds"),
        ),
        Panel(
            "Peak memory",
            "Of each method's own process, with Python and its libraries.",
            _memory(result, looks),
        ),
        Panel("Class frequencies", _classes_note(result), _classes(result, many), wide=many),
        Panel(
            "Methods", "At their last pass, and at their best.", Table(*result.by_method()), True
        ),
        Panel("Pass by pass", "Each method's best accuracy is marked.", _by_pass(result), True),
    ]
    return render(
        f"Methods compared on {PurePath(train.name).name}",
        f"{train.rows:,} training rows in {len(train.classes):,} classes, and {test.rows:,} test "
        f"rows. Times and accuracies are {runs}.",
        _cards(result, looks),
        panels,
        _facts(result),
        [f"{method} was left out: {reason}" for method, reason in result.failures.items()],
    )


def _cards(result: Comparison, looks: Looks) -> list[Card]:
    titles = "Quickest", "Most accurate", "Soonest near the best"
    curves = result.quickest, result.most_accurate, result.first_near_best[0]
    return [
        Card(title, curve.method, sentence, looks[curve.method]["color"])
        for title, curve, sentence in zip(titles, curves, result.verdict(), strict=True)
    ]


def _curves(result: Comparison, looks: Looks, x: str, y: str, width: float = charts.HALF) -> Figure:
    names = {"passes": "Passes", "seconds": "Time", "accuracy": "Test accuracy"}
    figure, axes = charts.chart(width, xlabel=names[x], ylabel=names[y], xscale="log")
    for curve in result.curves:
        look = looks[curve.method]
        xs, ys = ([getattr(point, name) for point in curve.points] for name in (x, y))
        if xs == [None]:
            axes.axhline(ys[0], color=look["color"], label=curve.method, linestyle="--", lw=1.4)
            continue
        axes.plot(xs, ys, **look, label=curve.method, markersize=7 if len(xs) == 1 else None)
        if y == "seconds":
            spread = np.array([(p.least_seconds, p.most_seconds) for p in curve.points]).T
            axes.fill_between(xs, *spread, color=look["color"], alpha=0.15, linewidth=0)
    if x == "passes":
        axes.set_xlim(result.passes[0] / 1.15, max(result.passes[-1], 2) * 1.15)
    charts.logarithmic(axes.xaxis, " s" * (x == "seconds"))
    if x == "passes" and result.passes[-1] < 5:
        axes.set_xticks(result.passes)
    if y == "seconds":
        axes.set_yscale("log")
        charts.logarithmic(axes.yaxis, " s")
    else:
        low, high = axes.get_ylim()
        axes.set_ylim(max(low, -0.002), min(high, 1.002))
        charts.percentages(axes.yaxis)
    charts.legend(figure)
    return figure


def _memory(result: Comparison, looks: Looks) -> Figure:
    figure, axes = charts.chart(xlabel="MiB")
    peaks, count = [curve.peak_memory for curve in result.curves], len(result.curves)
    colours = [look["color"] for look in looks.values()]
    bars = axes.barh(range(count), np.divide(peaks, 2**20), min(0.6, 0.15 * count), color=colours)
    axes.bar_label(bars, list(map(size, peaks)), padding=5)
    axes.set(xlim=(0, 1.2 * max(peaks) / 2**20), ylim=(count - 0.5, -0.5))
    charts.name_ticks(axes.yaxis, list(looks))
    return figure


def _classes(result: Comparison, wide: bool) -> Figure:
    train, test = result.train, result.test
    names = sorted(train.classes, key=lambda name: -train.classes[name])[:_MOST_CLASSES]
    figure, axes = charts.chart(charts.WHOLE if wide else charts.HALF, ylabel="Share of rows")
    sides = (train, "Training", charts.GREY, -0.2), (test, "Test", charts.FAINT, 0.2)
    for rows, label, colour, shift in sides:
        shares = [rows.classes.get(name, 0) / rows.rows for name in names]
        axes.bar(np.arange(len(names)) + shift, shares, 0.4, color=colour, label=label)
    if train.classes[names[0]] > 50 * train.classes[names[-1]]:
        axes.set(yscale="log", ylabel="Share of rows (logarithmic)")
        axes.yaxis.set_minor_formatter("")
    axes.set_xlim(-0.7, len(names) - 0.3)
    charts.percentages(axes.yaxis)
    charts.name_ticks(axes.xaxis, names, 165 if wide else 60)
    charts.legend(figure)
    return figure


def _classes_note(result: Comparison) -> str:
    train, test = result.train.classes, result.test.classes
    commonest = max(train, key=train.__getitem__)
    note = f"Always answering {commonest} would score {test[commonest] / result.test.rows:.2%}."
    if len(train) > _MOST_CLASSES:
        note += f" These are the {_MOST_CLASSES} largest of {len(train):,} classes."
    if unseen := sum(rows for name, rows in test.items() if name not in train):
        note += f" Test rows whose label training never saw count as errors: {unseen:,}."
    return note


def _by_pass(result: Comparison) -> Table:
    curves, lines, marked = [curve for curve in result.curves if curve.last.passes], [], set()
    for row, (passes, points) in enumerate(result.by_pass()):
        lines.append(line := [str(passes)])
        for curve, point in zip(curves, points, strict=True):
            line += [duration(point.seconds), f"{point.accuracy:.2%}"] if point else ["", ""]
            if point is curve.best:
                marked.add((row, len(line) - 1))
    headings = (heading for curve in curves for heading in (f"{curve.method}: time", "accuracy"))
    return Table(["Pass", *headings], lines, marked)


def _facts(result: Comparison) -> dict[str, str]:
    settings = result.settings
    return {
        "Training data": result.train.name,
        "Test data": result.test.name,
        "Non-zeros in training": f"{result.train.nonzeros:,}",
        "Memory budget": size(settings["memory"]),
        **{name.capitalize(): str(settings[name]) for name in ("threads", "blocks", "seed")},
        "C": f"{settings['C']:g}",
        "Tolerance": f"{settings['tol']:g}",
    }
