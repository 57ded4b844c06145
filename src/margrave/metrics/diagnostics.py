"""What `evaluate` finds beyond the counts by class: confusions, AUC, log loss, reliability."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from margrave.metrics.roc import RocTally

_BINS = 10
_LEAST_PROBABILITY = float(np.finfo(np.float32).eps)  # as in scikit-learn


def log_losses(probabilities: np.ndarray, truth: np.ndarray) -> np.ndarray:
    """Each row's. A negative `truth` is a label that the model gives no chance."""
    given = probabilities[np.arange(len(truth)), np.maximum(truth, 0)] * (truth >= 0)
    return -np.log(np.maximum(given, _LEAST_PROBABILITY), dtype=np.float64)


class Diagnostics:
    def __init__(self, names: Sequence[str], roc: RocTally) -> None:
        self._names, self._loss, self._roc = names, 0.0, roc
        self._confusion: Counter[tuple[str, str]] = Counter()
        self._bins = np.zeros((3, _BINS))  # the sums of confidence, hits and rows

    def add(self, truth: np.ndarray, predicted: np.ndarray, unseen: Sequence[str]) -> None:
        """`unseen` has the label of each row whose `truth` is negative."""
        names, seen = self._names, truth >= 0
        pairs = np.unique(truth[seen] * np.int64(len(names)) + predicted[seen], return_counts=True)
        for pair, rows in np.transpose(pairs).tolist():
            self._confusion[names[pair // len(names)], names[pair % len(names)]] += rows
        self._confusion.update(zip(unseen, (names[at] for at in predicted[~seen]), strict=True))

    def add_scores(self, truth: np.ndarray, scores: np.ndarray) -> None:
        if len(self._names) == 2:
            self._roc.add(scores[:, 0], truth == 1, 1.0 * (truth >= 0))

    def add_probabilities(self, truth: np.ndarray, probabilities: np.ndarray) -> None:
        self._loss += log_losses(probabilities, truth).sum()
        likeliest = probabilities.argmax(axis=1)
        confidence = np.nan_to_num(probabilities[np.arange(len(truth)), likeliest])
        bins = np.minimum(confidence * _BINS, _BINS - 1).astype(np.intp)
        self._bins += [np.bincount(bins, x, _BINS) for x in (confidence, likeliest == truth, None)]

    def merge(self, other: "Diagnostics", spellings: Mapping[str, str]) -> None:
        """As `Tally.merge`."""
        self._loss, self._bins = self._loss + other._loss, self._bins + other._bins
        self._roc.merge(other._roc)
        for (label, predicted), rows in other._confusion.items():
            self._confusion[spellings.get(label, label), predicted] += rows

    def fields(self) -> dict[str, Any]:
        """Those of an `Evaluation`."""
        bins, rows = self._bins.T.tolist(), self._bins[2].sum()
        return {
            "auc": self._roc.area(),
            "log_loss": float(self._loss / rows) if rows else None,
            "confusion": dict(self._confusion),
            "reliability": [(total / n, hits / n, int(n)) for total, hits, n in bins if n],
        }
