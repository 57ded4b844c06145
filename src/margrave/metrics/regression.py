"""Metrics of numeric targets."""

import math
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np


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


class ResidualTally:
    """Moments are taken about the means, so that a large mean costs no precision."""

    def __init__(self) -> None:
        self.rows, self._weight = 0, 0.0
        self._errors = np.zeros(2)  # the sums of their sizes, and of their squares
        self._means, self._scatter = np.zeros(2), np.zeros((2, 2))  # of targets and values

    def add(self, targets: np.ndarray, scores: np.ndarray, weights: Any = None) -> None:
        """`scores` are [rows, 1]."""
        if not len(targets):
            return
        both, batch = np.array([targets, scores[:, 0]], np.float64), ResidualTally()
        weights = np.ones(len(targets)) if weights is None else weights
        errors, first = abs(both[0] - both[1]), both[:, 0].copy()
        batch.rows, batch._weight = len(targets), weights.sum()
        batch._errors[:] = (weights * errors).sum(), (weights * errors**2).sum()
        both -= first[:, None]  # equal numbers then have no scatter at all
        shifts = (weights * both).sum(axis=1) / batch._weight
        both -= shifts[:, None]
        batch._means, batch._scatter = first + shifts, np.einsum("ir,jr->ij", weights * both, both)
        self.merge(batch)

    def merge(self, other: "ResidualTally") -> None:
        """By the formula of Chan, Golub and LeVeque (1979)."""
        if not other.rows:
            return
        share, apart = other._weight / (self._weight + other._weight), other._means - self._means
        self._scatter += other._scatter + self._weight * share * np.outer(apart, apart)
        self._means += share * apart
        self._errors += other._errors
        self.rows, self._weight = self.rows + other.rows, self._weight + other._weight

    def figures(self) -> dict[str, float]:
        """Those that are defined."""
        mae, mse = (self._errors / self._weight).tolist()
        (of_targets, mixed), (_, of_values) = (self._scatter / self._weight).tolist()
        found = {"rmse": math.sqrt(mse), "mse": mse, "mae": mae}
        if of_targets:
            found["r2"] = 1 - mse / of_targets
        if of_targets and of_values:
            found["squared_correlation"] = mixed / of_targets * mixed / of_values
        return found

    def result(self, unseen_feature_share: float) -> RegressionEvaluation:
        found = self.figures()
        r2 = found.get("r2", float(not found["mse"]))
        return RegressionEvaluation(
            self.rows, found["rmse"], found["mae"], r2, unseen_feature_share
        )
