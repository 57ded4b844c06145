"""Metrics of held-out rows. Unlike `evaluate`, they heed weights: k acts as k copies of a row."""

import re
from collections.abc import Iterable
from typing import Any

import numpy as np

from margrave.diagnostics import log_losses
from margrave.errors import OptionError
from margrave.kernels.best import best_classes
from margrave.options import Options
from margrave.prediction import probabilities_of, winners

# The first of each task is the default.
METRICS = {
    "classify": ("accuracy", "balanced_accuracy", "macro_f1", "auc", "log_loss"),
    "rank": ("ndcg@10", "map", "mrr", "pair_accuracy"),
    "multilabel": ("micro_f1", "macro_f1", "precision@1"),
    "regress": ("rmse", "mse", "mae", "r2"),
}
LOWER_IS_BETTER = ("log_loss", "rmse", "mse", "mae")
AUC_ROW_BYTES = 72  # a score and two weights, joined and sorted

Figures = dict[str, float]


def checked(metric: str | None, options: Options) -> str:
    """The metric's name, if the task has it."""
    task = options.task or "classify"
    known = [re.sub(r"@\d+", "@K", name) for name in METRICS[task]]
    pattern = "|".join(known).replace("@K", "@[1-9][0-9]{0,8}")
    metric = METRICS[task][0] if metric is None else metric
    if not isinstance(metric, str) or not re.fullmatch(pattern, metric):
        raise OptionError(f"the task {task} has the metrics {', '.join(known)}, not {metric!r}")
    if metric == "log_loss" and options.loss not in ("logistic", "softmax"):
        raise OptionError(f"the metric log_loss needs logistic or softmax, not {options.loss}")
    return metric


def cutoff(metric: str) -> int:
    """The K of a name such as ndcg@K, or 0."""
    return int(metric.partition("@")[2] or 0)


class Measure:
    """Sums over rows, which can be added up over folds."""

    def __init__(self, metric: str, loss: str) -> None:
        self.metric, self.loss = metric, loss
        self.sums: Any = 0  # by class
        self.weight, self.own = 0.0, 0.0  # and the sum for a metric that needs one of its own

    def add(self, truth: np.ndarray, scores: np.ndarray, weights: np.ndarray) -> None:
        self.weight += weights.sum()
        self.sums = self.sums + self._sums_of(truth, scores, weights)

    def totals(self) -> tuple[Any, float, float]:
        return self.sums, self.weight, self.own

    def of_all(self, totals: Iterable[tuple[Any, float, float]]) -> Figures:
        """The figures of several measures' rows together."""
        self.sums, self.weight, self.own = map(sum, zip(*totals, strict=True))
        return self.figures()

    def figures(self) -> Figures:
        """Those that are defined."""
        found = self._figures() if self.weight else {}
        return {name: float(value) for name, value in found.items()}

    def _sums_of(self, truth: np.ndarray, scores: np.ndarray, weights: np.ndarray) -> np.ndarray:
        raise NotImplementedError

    def _figures(self) -> Figures:
        raise NotImplementedError


class OfClasses(Measure):
    def __init__(self, metric: str, loss: str) -> None:
        super().__init__(metric, loss)
        self._ranked: list[np.ndarray] = []

    def _sums_of(self, truth: np.ndarray, scores: np.ndarray, weights: np.ndarray) -> np.ndarray:
        predicted, count = winners(scores), max(scores.shape[1], 2)
        if self.metric == "log_loss":
            self.own += (weights * log_losses(probabilities_of(self.loss)(scores), truth)).sum()
        if self.metric == "auc":
            self._ranked.append(np.stack([scores[:, 0], weights * (1 - truth), weights * truth]))
        counted = (truth, weights * (predicted == truth)), (truth, weights), (predicted, weights)
        return np.array([np.bincount(each, sizes, count) for each, sizes in counted])

    def _figures(self) -> Figures:
        correct, support, predicted = self.sums
        occurs, used = support > 0, support + predicted > 0
        found = {
            "accuracy": correct.sum() / self.weight,
            "balanced_accuracy": (correct[occurs] / support[occurs]).mean(),
            "macro_f1": (2 * correct[used] / (support + predicted)[used]).mean(),
        }
        if self.metric == "log_loss":
            found["log_loss"] = self.own / self.weight
        if self._ranked and occurs.all():
            found["auc"] = _auc(*np.hstack(self._ranked))
        return found


def _auc(scores: np.ndarray, negatives: np.ndarray, positives: np.ndarray) -> float:
    _, levels = np.unique(scores, return_inverse=True)
    low, high = np.bincount(levels, negatives), np.bincount(levels, positives)
    return (high * (low.cumsum() - low / 2)).sum() / (low.sum() * high.sum())


class OfLabels(Measure):
    """The truth is a mask [rows, labels]."""

    def _sums_of(self, truth: np.ndarray, scores: np.ndarray, weights: np.ndarray) -> np.ndarray:
        if k := cutoff(self.metric):
            best = best_classes(scores, k)
            self.own += (weights * np.take_along_axis(truth, best, 1).sum(axis=1)).sum() / k
        masks = truth & (scores > 0), truth, scores > 0
        return np.array([np.einsum("r,rl->l", weights, mask) for mask in masks])

    def _figures(self) -> Figures:
        correct, either = self.sums[0], self.sums[1] + self.sums[2]
        found = {self.metric: self.own / self.weight} if cutoff(self.metric) else {}
        if either.any():
            found["micro_f1"] = 2 * correct.sum() / either.sum()
            found["macro_f1"] = (2 * correct / np.where(either > 0, either, 1)).mean()
        return found


class OfTargets(Measure):
    def _sums_of(self, truth: np.ndarray, scores: np.ndarray, weights: np.ndarray) -> np.ndarray:
        y, s = truth.astype(np.float64), scores[:, 0].astype(np.float64)
        terms = abs(s - y), (s - y) ** 2, y, y * y, s, s * s, s * y
        return np.array([(weights * term).sum() for term in terms])

    def _figures(self) -> Figures:
        mae, mse, y, yy, s, ss, sy = self.sums / self.weight
        found = {"rmse": mse**0.5, "mse": mse, "mae": mae}
        if (variance := yy - y * y) > 1e-14 * yy:  # less is rounding
            found["r2"] = 1 - mse / variance
            if ss - s * s > 1e-14 * ss:
                found["squared_correlation"] = (sy - s * y) ** 2 / (variance * (ss - s * s))
        return found


MEASURES: dict[str, type[Measure]] = {
    "classify": OfClasses,
    "multilabel": OfLabels,
    "regress": OfTargets,
}
