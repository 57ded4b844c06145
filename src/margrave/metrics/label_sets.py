"""Metrics of rows that have any number of labels."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from typing import Any

import numpy as np

from margrave.data.tags import Tags, rows_of
from margrave.kernels.best import best_classes
from margrave.metrics.classes import ClassMetrics, class_metrics, macro_f1
from margrave.metrics.cut_offs import checked_cut_offs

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


class LabelSetTally:
    def __init__(self, names: Sequence[str], k: Any = CUT_OFFS) -> None:
        self.rows, self._weight, self._right_sets = 0, 0.0, 0.0
        self._names, self._hits = names, dict.fromkeys(checked_cut_offs(k), 0.0)
        self._counts = np.zeros((3, len(names)))  # as `class_metrics` takes them

    def add(self, truth: Tags, scores: np.ndarray, weights: Any = None) -> None:
        """Count rows, which repeat no tag. Tags beyond the scores' columns are unseen labels."""
        (count, labels), rows = scores.shape, rows_of(truth)
        weights = np.ones(count) if weights is None else weights
        self.rows, self._weight = self.rows + count, self._weight + float(weights.sum())
        self._widen(truth.classes.max(initial=0) + 1)
        correct, predicted, support = self._counts
        support += np.bincount(truth.classes, weights[rows], len(support))

        known, chosen = truth.classes < labels, scores > 0
        rows, classes = rows[known], truth.classes[known]
        found = chosen[rows, classes]
        predicted[:labels] += np.einsum("r,rl->l", weights, chosen)
        correct += np.bincount(classes, weights[rows] * found, len(correct))
        sizes = np.diff(truth.offsets) + np.count_nonzero(chosen, axis=1)
        right = sizes == 2 * np.bincount(rows[found], minlength=count)
        self._right_sets += float(weights[right].sum())

        chosen[:] = False
        chosen[rows, classes] = True
        hits = np.take_along_axis(chosen, best_classes(scores, max(self._hits)), axis=1)
        hits_by_place = np.einsum("r,rp->p", weights, hits)
        for k in self._hits:
            self._hits[k] += float(hits_by_place[:k].sum())

    def merge(self, other: "LabelSetTally", numbers: Sequence[int] | None = None) -> None:
        """Add another's rows. `numbers` gives the tag here of each of its tags."""
        numbers = (numbers or range(len(self._names)))[: other._counts.shape[1]]
        self._widen(max(numbers) + 1)
        self._counts[:, numbers] += other._counts
        self.rows, self._weight = self.rows + other.rows, self._weight + other._weight
        self._right_sets += other._right_sets
        self._hits = {k: hits + other._hits[k] for k, hits in self._hits.items()}

    def figures(self) -> dict[str, float]:
        """Those that are defined."""
        found = self.result((), 0.0)
        f1 = {"micro_f1": found.micro_f1, "macro_f1": found.macro_f1} if self._counts.any() else {}
        return {f"precision@{k}": value for k, value in found.precision.items()} | f1

    def result(self, unseen: Sequence[str], unseen_feature_share: float) -> MultilabelEvaluation:
        """`unseen` names the tags beyond the model's labels."""
        self._widen(len(self._names) + len(unseen))
        lines = zip([*self._names, *unseen], self._counts.T.tolist(), strict=True)
        per_class = {name: class_metrics(*line) for name, line in lines}
        return MultilabelEvaluation(
            rows=self.rows,
            micro_f1=class_metrics(*self._counts.sum(axis=1).tolist()).f1,
            macro_f1=macro_f1(per_class.values()),
            subset_accuracy=self._right_sets / self._weight,
            precision={k: hits / (k * self._weight) for k, hits in self._hits.items()},
            per_class=per_class,
            unseen_labels={name: per_class[name].support for name in unseen},
            unseen_feature_share=unseen_feature_share,
        )

    def _widen(self, tags: int) -> None:
        if (more := tags - self._counts.shape[1]) > 0:
            self._counts = np.pad(self._counts, ((0, 0), (0, more)))
