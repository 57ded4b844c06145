"""Classification metrics, as scikit-learn defines them, gathered chunk by chunk."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from typing import Any

import numpy as np


@dataclass(frozen=True)
class ClassMetrics:
    """One line of the per-class table. A ratio with nothing to divide by is zero."""

    precision: float
    recall: float
    f1: float
    support: int


@dataclass(frozen=True)
class Evaluation:
    """How well a model's predictions match the labels."""

    rows: int
    accuracy: float
    macro_f1: float  # over every label that occurs or is predicted
    auc: float | None  # for a two-class model, when both classes occur
    per_class: dict[str, ClassMetrics] = field(repr=False)
    unseen_labels: dict[str, int]  # rows by label, for labels that training never saw
    unseen_feature_share: float  # of the non-zero values, those whose id training never saw
    log_loss: float | None = None  # for a model that gives probabilities
    # Rows by true and predicted label. For bins of the likeliest class's probability: its mean,
    # the share of rows where that class is right, and the rows.
    confusion: dict[tuple[str, str], int] = field(default_factory=dict, repr=False)
    reliability: list[tuple[float, float, int]] = field(default_factory=list, repr=False)

    def summary(self) -> dict[str, Any]:
        figures = asdict(replace(self, confusion={}))
        del figures["confusion"], figures["reliability"]
        return figures


class Tally:
    """Counts per class, and for two classes the scores that AUC needs."""

    def __init__(self, names: Sequence[str]) -> None:
        self._names = names
        self._support, self._predicted, self._correct = np.zeros((3, len(names)), np.int64)
        self._scores_by_class = bytearray(), bytearray()  # of float32; they grow in place
        self._unseen_labels: Counter[str] = Counter()
        self._values = 0
        self._unseen_values = 0

    def add(self, truth: np.ndarray, predicted: np.ndarray, scores: np.ndarray) -> None:
        """Count rows by class number. A negative `truth` is a label that training never saw."""
        classes = len(self._names)
        self._support += np.bincount(truth[truth >= 0], minlength=classes)
        self._predicted += np.bincount(predicted, minlength=classes)
        self._correct += np.bincount(predicted[predicted == truth], minlength=classes)
        if classes == 2:
            for number, kept in enumerate(self._scores_by_class):
                kept.extend(scores[truth == number, 0].astype(np.float32).tobytes())

    def add_unseen_labels(self, rows_by_label: Mapping[str, int]) -> None:
        self._unseen_labels.update(rows_by_label)

    def add_values(self, total: int, unseen: int) -> None:
        self._values += total
        self._unseen_values += unseen

    def merge(self, other: "Tally", spellings: Mapping[str, str]) -> None:
        """Add another's rows. `spellings` gives the names here of its unseen labels."""
        self._support += other._support
        self._predicted += other._predicted
        self._correct += other._correct
        for kept, more in zip(self._scores_by_class, other._scores_by_class, strict=True):
            kept.extend(more)
        for name, rows in other._unseen_labels.items():
            self._unseen_labels[spellings.get(name, name)] += rows

    @property
    def rows(self) -> int:
        return int(self._predicted.sum())

    def result(self) -> Evaluation:
        counts = zip(self._names, self._correct, self._predicted, self._support, strict=True)
        per_class = {
            name: class_metrics(int(correct), int(predicted), int(support))
            for name, correct, predicted, support in counts
            if predicted or support
        }
        for name, support in self._unseen_labels.items():
            per_class.setdefault(name, class_metrics(0, 0, support))
        negatives, positives = (np.frombuffer(kept, np.float32) for kept in self._scores_by_class)
        return Evaluation(
            rows=self.rows,
            accuracy=int(self._correct.sum()) / self.rows,
            macro_f1=sum(line.f1 for line in per_class.values()) / len(per_class),
            auc=roc_auc(negatives, positives),
            per_class=per_class,
            unseen_labels=dict(self._unseen_labels),
            unseen_feature_share=_ratio(self._unseen_values, self._values),
        )


def roc_auc(negatives: np.ndarray, positives: np.ndarray) -> float | None:
    """The chance that a positive outscores a negative, a tie counting half. Sorts in place."""
    if not len(negatives) or not len(positives):
        return None
    negatives.sort()
    positives.sort()
    parts = np.array_split(positives, 1 + len(positives) // 65536)  # bounds the ranks' memory
    ranks = (negatives.searchsorted(part, side) for part in parts for side in ("left", "right"))
    return sum(int(each.sum()) for each in ranks) / (2 * len(negatives) * len(positives))


def class_metrics(correct: int, predicted: int, support: int) -> ClassMetrics:
    return ClassMetrics(
        precision=_ratio(correct, predicted),
        recall=_ratio(correct, support),
        f1=_ratio(2 * correct, predicted + support),
        support=support,
    )


def _ratio(part: int, whole: int) -> float:
    return part / whole if whole else 0.0
