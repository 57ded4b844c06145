"""Metrics of rows that have one class each, and the counts by class behind them."""

import math
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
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
    """Counts by class."""

    def __init__(self, names: Sequence[str]) -> None:
        self.rows, self._names = 0, names
        self._counts = np.zeros((3, len(names)))  # as `class_metrics` takes them
        self._unseen_labels: Counter[str] = Counter()

    def add(self, truth: np.ndarray, predicted: np.ndarray, weights: Any = None) -> None:
        """Count rows by class number. A negative `truth` is a label that training never saw."""
        weights, seen = np.ones(len(truth)) if weights is None else weights, truth >= 0
        self.rows += len(truth)
        for counts, classes, sizes in zip(
            self._counts,
            (predicted, predicted, np.maximum(truth, 0)),
            (weights * (predicted == truth), weights, weights * seen),
            strict=True,
        ):
            counts += np.bincount(classes, sizes, len(counts))

    def add_unseen_labels(self, rows_by_label: Mapping[str, int]) -> None:
        self._unseen_labels.update(rows_by_label)

    def merge(self, other: "Tally", spellings: Mapping[str, str] | None = None) -> None:
        """Add another's rows. `spellings` gives the names here of its unseen labels."""
        self.rows += other.rows
        self._counts += other._counts
        for name, rows in other._unseen_labels.items():
            self._unseen_labels[(spellings or {}).get(name, name)] += rows

    def figures(self) -> dict[str, float]:
        lines = self._per_class().values()
        return {
            "accuracy": float(self._counts[0].sum() / self._counts[1].sum()),
            "balanced_accuracy": float(np.mean([line.recall for line in lines if line.support])),
            "macro_f1": macro_f1(lines),
        }

    def result(self, unseen_feature_share: float = 0.0) -> Evaluation:
        found = self.figures()
        return Evaluation(
            rows=self.rows,
            accuracy=found["accuracy"],
            macro_f1=found["macro_f1"],
            auc=None,
            per_class=self._per_class(),
            unseen_labels=dict(self._unseen_labels),
            unseen_feature_share=unseen_feature_share,
        )

    def _per_class(self) -> dict[str, ClassMetrics]:
        lines = zip(self._names, self._counts.T.tolist(), strict=True)
        per_class = {name: class_metrics(*counts) for name, counts in lines if any(counts)}
        for name, support in self._unseen_labels.items():
            per_class.setdefault(name, class_metrics(0, 0, support))
        return per_class


def class_metrics(correct: float, predicted: float, support: float) -> ClassMetrics:
    return ClassMetrics(
        precision=_ratio(correct, predicted),
        recall=_ratio(correct, support),
        f1=_ratio(2 * correct, predicted + support),
        support=math.ceil(support),  # any weight at all counts as a row
    )


def macro_f1(lines: Collection[ClassMetrics]) -> float:
    return sum(line.f1 for line in lines) / len(lines)


def _ratio(part: float, whole: float) -> float:
    return part / whole if whole else 0.0
