"""Multi-label and regression metrics, as scikit-learn defines them, gathered chunk by chunk."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass, field
from numbers import Integral
from typing import Any

import numpy as np

from margrave.data.tags import Tags, rows_of
from margrave.errors import OptionError
from margrave.kernels.best import best_classes
from margrave.metrics import ClassMetrics, class_metrics

CUT_OFFS = (1, 3, 5)


@dataclass(frozen=True)
class MultilabelEvaluation:
    """How well the labels that score above zero, or highest, match those of the rows."""

    rows: int
    micro_f1: float
    macro_f1: float  # over the model's labels and the unseen ones
    subset_accuracy: float  # the share of rows whose whole set is right
    precision: dict[int, float]  # by k: the share of a row's k best labels that it has
    per_class: dict[str, ClassMetrics] = field(repr=False)
    unseen_labels: dict[str, int]  # rows by label, for labels that training never saw
    unseen_feature_share: float

    def summary(self) -> dict[str, Any]:
        summary = asdict(self)
        return {f"precision@{k}": value for k, value in summary.pop("precision").items()} | summary


@dataclass(frozen=True)
class RegressionEvaluation:
    """How far a model's values lie from the targets."""

    rows: int
    rmse: float
    mae: float
    r2: float  # if all targets are equal, 1 for a perfect fit and otherwise 0
    unseen_feature_share: float

    def summary(self) -> dict[str, Any]:
        return asdict(self)


class LabelSetTally:
    def __init__(self, names: Sequence[str], k: Any = CUT_OFFS) -> None:
        cut_offs = list(k) if isinstance(k, Iterable) else [k]
        if not cut_offs or not all(
            isinstance(each, Integral) and int(each) > 0 for each in cut_offs
        ):
            raise OptionError(f"k must be one or more whole numbers, at least 1, not {k!r}")
        self.rows = self._right_sets = 0
        self._names, self._hits = names, dict.fromkeys(map(int, cut_offs), 0)
        self._support, self._predicted, self._correct = np.zeros((3, len(names)), np.int64)

    def add(self, truth: Tags, scores: np.ndarray) -> None:
        """Count rows, which repeat no tag. Tags beyond the scores' columns are unseen labels."""
        count, labels = scores.shape
        support = np.bincount(truth.classes, minlength=len(self._support))
        support[: len(self._support)] += self._support
        self._support, self.rows = support, self.rows + count

        known, chosen = truth.classes < labels, scores > 0
        rows, classes = rows_of(truth)[known], truth.classes[known]
        found = chosen[rows, classes]
        self._predicted += np.count_nonzero(chosen, axis=0)
        self._correct += np.bincount(classes[found], minlength=labels)
        sizes = np.diff(truth.offsets) + np.count_nonzero(chosen, axis=1)
        self._right_sets += int((sizes == 2 * np.bincount(rows[found], minlength=count)).sum())

        best = best_classes(scores, max(self._hits))
        chosen[:] = False
        chosen[rows, classes] = True
        hits_by_place = np.take_along_axis(chosen, best, axis=1).sum(axis=0)
        for k in self._hits:
            self._hits[k] += int(hits_by_place[:k].sum())

    def merge(self, other: "LabelSetTally", numbers: list[int]) -> None:
        """Add another's rows. `numbers` gives the tag here of each of its tags."""
        support = np.zeros(max(len(self._support), max(numbers) + 1), np.int64)
        support[numbers[: len(other._support)]] = other._support
        support[: len(self._support)] += self._support
        self._support, self.rows = support, self.rows + other.rows
        self._predicted += other._predicted
        self._correct += other._correct
        self._right_sets += other._right_sets
        self._hits = {k: hits + other._hits[k] for k, hits in self._hits.items()}

    def result(self, unseen: Sequence[str], unseen_feature_share: float) -> MultilabelEvaluation:
        """`unseen` names the tags beyond the model's labels."""
        counts = np.zeros((3, len(self._names) + len(unseen)), np.int64)
        for row, own in enumerate((self._correct, self._predicted, self._support)):
            counts[row, : len(own)] = own
        lines = zip([*self._names, *unseen], counts.T.tolist(), strict=True)
        per_class = {name: class_metrics(*line) for name, line in lines}
        return MultilabelEvaluation(
            rows=self.rows,
            micro_f1=class_metrics(*counts.sum(axis=1).tolist()).f1,
            macro_f1=sum(line.f1 for line in per_class.values()) / len(per_class),
            subset_accuracy=self._right_sets / self.rows,
            precision={k: hits / (k * self.rows) for k, hits in self._hits.items()},
            per_class=per_class,
            unseen_labels={name: per_class[name].support for name in unseen},
            unseen_feature_share=unseen_feature_share,
        )


class ResidualTally:
    """Targets are summed as distances from the first, so that a large mean costs no precision."""

    def __init__(self) -> None:
        self.rows, self._origin, self._sums = 0, 0.0, np.zeros(4)

    def add(self, targets: np.ndarray, values: np.ndarray) -> None:
        if len(targets) and not self.rows:
            self._origin = float(targets[0])
        errors, distances = abs(targets - values), targets - self._origin
        self._sums += [part.sum() for part in (errors, errors**2, distances, distances**2)]
        self.rows += len(targets)

    def merge(self, other: "ResidualTally") -> None:
        self._origin = self._origin if self.rows else other._origin
        shift, count = other._origin - self._origin, other.rows
        self._sums += other._sums
        self._sums[2:] += shift * count, shift * (2 * other._sums[2] + shift * count)
        self.rows += count

    def result(self, unseen_feature_share: float) -> RegressionEvaluation:
        mae, mse, mean, square = (self._sums / self.rows).tolist()
        variance = square - mean**2
        r2 = 1 - mse / variance if variance > 0 else float(not mse)
        return RegressionEvaluation(self.rows, math.sqrt(mse), mae, r2, unseen_feature_share)
