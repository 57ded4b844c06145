"""Scoring folds of rows. Unlike `evaluate`, this heeds the rows' weights."""

from typing import Any

import numpy as np

from margrave.data.dataset import Job
from margrave.errors import OptionError
from margrave.metrics.classes import Tally
from margrave.metrics.diagnostics import log_losses
from margrave.metrics.label_sets import LabelSetTally
from margrave.metrics.regression import ResidualTally
from margrave.metrics.roc import ROW_BYTES, SUMMING_BYTES, RocTally
from margrave.prediction import probabilities_of, winners
from margrave.training.folds.rows import Fit, RowFolds
from margrave.tuning.measures import cutoff
from margrave.tuning.results import Point

_ROC_SHARE = 16  # of the spare memory, the AUC of a fold gets one part in this many


class ScoredRowFolds(RowFolds):
    def points(self, grid: list[float], metric: str) -> list[Point]:
        if metric == "auc" and self.classes != 2:
            raise OptionError(f"the metric auc needs two classes, and there are {self.classes}")
        wanted = ROW_BYTES * int(np.ceil(1.1 * self.rows / self.count))
        room = min(wanted, self.run.budget.spare // _ROC_SHARE) * (metric == "auc")
        found: dict[float, list[Any]] = {C: [None] * self.count for C in grid}

        def measure(fit: Fit) -> Job:
            own = _Measure(self, metric, room)
            yield from self.held_out(self.without_absent(fit), own.add)
            found[fit.C][fit.fold] = own.finish(), own, fit.converged

        def point(C: float) -> Point:
            scores, measures, converged = zip(*found[C], strict=True)
            pooled = _Measure(self, metric)
            for each in measures:
                pooled.merge(each)
            return Point.of(C, scores, pooled.figures(), all(converged))

        self.for_each_fit(self.run, grid, measure, room and room + SUMMING_BYTES)
        return list(map(point, grid))


class _Measure:
    """The tally of the task, and what only one metric needs beside it."""

    def __init__(self, dealt: RowFolds, metric: str, roc_room: int = 0) -> None:
        options, names = dealt.run.options, dealt.loaded.weighting.classes.names
        self._metric, self._probabilities = metric, probabilities_of(options.loss)
        self._roc = RocTally(roc_room, options.work_dir) if roc_room else None
        self._losses = np.zeros(2)  # the weighted log losses, and the weights
        self._tally: Any = ResidualTally()
        if dealt.task == "classify":
            self._tally = Tally(names)
        elif dealt.task == "multilabel":
            self._tally = LabelSetTally(names, cutoff(metric) or 1)

    def add(self, truth: Any, scores: np.ndarray, weights: np.ndarray) -> None:
        if isinstance(self._tally, Tally):
            self._tally.add(truth, winners(scores), weights)
        else:
            self._tally.add(truth, scores, weights)
        if self._roc:
            self._roc.add(scores[:, 0], truth == 1, weights)
        if self._metric == "log_loss":
            losses = log_losses(self._probabilities(scores), truth)
            self._losses += (weights * losses).sum(), weights.sum()

    def finish(self) -> float | None:
        """The metric, if it is defined. The scores that AUC needed are let go."""
        ranked, self._roc = self._roc, None
        return ranked.area() if ranked else self.figures().get(self._metric)

    def merge(self, other: "_Measure") -> None:
        self._tally.merge(other._tally)
        self._losses += other._losses

    def figures(self) -> dict[str, float]:
        total, weight = self._losses.tolist()
        found = self._tally.figures() if self._tally.rows else {}
        return found | ({"log_loss": total / weight} if weight else {})
