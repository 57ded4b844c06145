"""What a comparison found, as numbers, tables and sentences."""

import csv
import io
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from statistics import fmean
from typing import Any

from margrave.compare.trial import Outcome

NEAR = 0.005  # of accuracy: half a point
Table = tuple[list[str], list[list[str]]]  # headings and lines


@dataclass(frozen=True)
class Rows:
    name: str
    rows: int
    nonzeros: int
    classes: dict[str, int]  # rows by label


@dataclass(frozen=True)
class Point:
    """Means over the runs."""

    passes: int | None  # None for a method that does not tell its passes
    seconds: float
    accuracy: float
    least_seconds: float
    most_seconds: float


@dataclass(frozen=True)
class Curve:
    method: str
    points: list[Point]  # the last is that of the last pass that any run needed
    peak_memory: int  # the most of any run

    @classmethod
    def of(cls, method: str, runs: Sequence[Outcome], passes: Sequence[int]) -> "Curve":
        made = max(run.points[-1][0] or 0 for run in runs)
        points = []
        for number in [*(number for number in passes if number < made), made or None]:
            # A run that had already finished counts with its last figures.
            found = [
                next((p for p in run.points if p[0] == number), run.points[-1]) for run in runs
            ]
            _, times, accuracies = zip(*found, strict=True)
            points.append(Point(number, fmean(times), fmean(accuracies), min(times), max(times)))
        return cls(method, points, max(run.peak_memory for run in runs))

    @property
    def last(self) -> Point:
        return self.points[-1]

    @property
    def best(self) -> Point:
        """The earliest of the most accurate."""
        return max(self.points, key=_shown_accuracy)

    def after(self, passes: int) -> Point:
        return next((point for point in self.points if point.passes == passes), self.last)


@dataclass(frozen=True)
class Comparison:
    train: Rows
    test: Rows
    settings: dict[str, Any]
    passes: list[int]
    curves: list[Curve]
    failures: dict[str, str]  # the reason, by method

    @property
    def quickest(self) -> Curve:
        return min(self.curves, key=lambda curve: curve.last.seconds)

    @property
    def most_accurate(self) -> Curve:
        return max(self.curves, key=lambda each: (_shown_accuracy(each.best), -each.best.seconds))

    @property
    def first_near_best(self) -> tuple[Curve, Point]:
        enough = self.most_accurate.best.accuracy - NEAR
        near = ((c, point) for c in self.curves for point in c.points if point.accuracy >= enough)
        return min(near, key=lambda pair: pair[1].seconds)

    def verdict(self) -> list[str]:
        quickest, winner, (early, point) = self.quickest, self.most_accurate, self.first_near_best
        best, last = winner.best, quickest.last
        level = [
            curve.method
            for curve in self.curves
            if curve is not winner and _shown_accuracy(curve.best) == _shown_accuracy(best)
        ]
        return [
            f"{quickest.method} was the quickest: it finished in {duration(last.seconds)}"
            f"{_after(last)}, at {last.accuracy:.2%}.",
            f"{winner.method} was the most accurate: {best.accuracy:.2%}{_after(best)}, in "
            f"{duration(best.seconds)}{f', which {_listed(level)} matched later' * bool(level)}.",
            f"{early.method} was the first within half a point of that: {point.accuracy:.2%}"
            f"{_after(point)}, in {duration(point.seconds)}.",
        ]

    def by_method(self) -> Table:
        headings = ["Method", "Passes", "Time", "Accuracy", "Best", "At pass", "Peak memory"]
        return headings, [
            [
                *(curve.method, str(curve.last.passes or "-"), duration(curve.last.seconds)),
                *(f"{curve.last.accuracy:.2%}", f"{curve.best.accuracy:.2%}"),
                *(str(curve.best.passes or "-"), size(curve.peak_memory)),
            ]
            for curve in self.curves
        ]

    def by_pass(self) -> list[tuple[int, list[Point | None]]]:
        """Each curve's figures after each pass; None once its last have been given."""
        lines = []
        for before, passes in zip([0, *self.passes], self.passes, strict=False):
            points = [
                curve.after(passes) if (curve.last.passes or 0) > before else None
                for curve in self.curves
                if curve.last.passes
            ]
            lines += [(passes, points)] * any(points)
        return lines

    def summary(self) -> dict[str, Any]:
        methods = {
            curve.method: {
                **{name: getattr(curve.last, name) for name in ("passes", "seconds", "accuracy")},
                "peak_memory": curve.peak_memory,
                "curve": [asdict(point) | {"passes": n} for n, point in self._filled(curve)],
            }
            for curve in self.curves
        }
        return {
            "train": asdict(self.train),
            "test": asdict(self.test),
            **self.settings,
            "passes": self.passes,
            "methods": methods,
            "failures": self.failures,
            "quickest": self.quickest.method,
            "most_accurate": self.most_accurate.method,
        }

    def csv(self) -> str:
        text, files = io.StringIO(), [_inert(self.train.name), _inert(self.test.name)]
        writer = csv.writer(text)
        figures = "passes", "passes_made", "seconds", "accuracy", "peak_memory"
        writer.writerow(["train", "test", "method", *figures, "failure"])
        for curve in self.curves:
            for passes, point in self._filled(curve):
                found = point.passes, f"{point.seconds:.6f}", f"{point.accuracy:.6f}"
                writer.writerow([*files, curve.method, passes, *found, curve.peak_memory, ""])
        for method, reason in self.failures.items():
            writer.writerow([*files, method, *[""] * len(figures), _inert(reason)])
        return text.getvalue()

    def _filled(self, curve: Curve) -> list[tuple[int | None, Point]]:
        """A point for every pass that was asked for; a method that has finished stays put."""
        if not curve.last.passes:
            return [(None, curve.last)]
        return [(passes, curve.after(passes)) for passes in self.passes]


def duration(seconds: float) -> str:
    return f"{seconds:,.{3 if seconds < 1 else 2 if seconds < 10 else 1}f} s"


def size(count: int) -> str:
    return f"{count / 2**20:,.0f} MiB" if count < 2**30 else f"{count / 2**30:,.1f} GiB"


def _shown_accuracy(point: Point) -> float:
    return round(point.accuracy, 4)


def _after(point: Point) -> str:
    return f" after {point.passes} pass{'es' * (point.passes > 1)}" if point.passes else ""


def _listed(names: list[str]) -> str:
    return " and ".join(filter(None, [", ".join(names[:-1]), *names[-1:]]))


def _inert(text: str) -> str:
    """Text that a spreadsheet will not take for a formula."""
    starts_formula = text.lstrip().startswith(("=", "+", "-", "@")) or text[:1] in ("\t", "\r")
    return f"'{text}" if starts_formula else text
