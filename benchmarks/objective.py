"""The objective that judges every program alike, in float64."""

from typing import Any

import numpy as np

from .arrays import Arrays
from .cases import Case

LOSSES = {
    "squared_hinge": lambda margins: np.maximum(0, 1 - margins) ** 2,
    "hinge": lambda margins: np.maximum(0, 1 - margins),
    "logistic": lambda margins: np.logaddexp(0, -margins),
}


class Objective:
    """Σ over classes of ½‖w‖² + C Σ loss(y·w·x), where the bias is the last row of weights."""

    def __init__(self, data: Arrays) -> None:
        self.X = data.X.astype(np.float64)
        self.signs = np.where(data.y[:, None] == data.positives(), 1.0, -1.0)

    def __call__(self, case: Case, weights: np.ndarray) -> float:
        W = np.ascontiguousarray(weights, np.float64)
        margins = self.signs * (self.X @ W[:-1] + W[-1])
        value = 0.5 * np.square(W).sum() + case.C * LOSSES[case.loss](margins).sum()
        return float(value) if np.isfinite(value) else np.inf

    def of_model(self, case: Case, model: Any, first_id: int = 0) -> float:
        """The objective of a Margrave model. `first_id` is its id for the first column."""
        weights = np.zeros((first_id + self.X.shape[1] + 1, self.signs.shape[1]))
        weights[model.ids], weights[-1] = model.weights, model.bias
        return self(case, weights[first_id:])
