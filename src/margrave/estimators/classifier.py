"""What the classifiers share."""

from typing import Any

import numpy as np
from sklearn.base import ClassifierMixin
from sklearn.utils.metaestimators import available_if

from margrave.calibration import has_probabilities
from margrave.data.sources import is_paths
from margrave.errors import DataError
from margrave.estimators.base import LinearModel


class Classifier(ClassifierMixin, LinearModel):
    _task = "classify"

    @property
    def classes_(self) -> np.ndarray:
        """The labels, sorted, in the order of the columns of scores."""
        return self._fitted().classes.values

    def predict(self, X: Any) -> np.ndarray:
        """Each row's label; for a multi-label model, 0 or 1 as [rows, classes]."""
        labels = self._predict(X)
        return labels if labels.ndim == 1 else labels.astype(int)

    def decision_function(self, X: Any) -> np.ndarray:
        """w·x + b as [rows, classes]; with two classes, [rows] for the second."""
        scores = self._scores(X)
        return scores[:, 1] if scores.shape[1] > self._fitted().lanes else scores

    def _has_probabilities(self) -> bool:
        """The parameters decide until there is a model."""
        if "model_" in vars(self):
            return has_probabilities(self.model_.options)
        return has_probabilities(self._options() | dict(self.options or {}))

    @available_if(_has_probabilities)
    def predict_proba(self, X: Any) -> np.ndarray:
        """Probabilities as [rows, classes]."""
        return self._fitted().probabilities(self._checked_rows(X), **self._reading(X))

    @available_if(_has_probabilities)
    def predict_log_proba(self, X: Any) -> np.ndarray:
        """The logarithms of `predict_proba`."""
        with np.errstate(divide="ignore"):
            return np.log(self.predict_proba(X))

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """The accuracy. Files carry their own labels."""
        if not is_paths(X):
            return super().score(X, y, sample_weight)
        found = self._evaluate(X, y, sample_weight)
        return found.subset_accuracy if self._fitted().task == "multilabel" else found.accuracy

    def _checked_targets(self, y: Any) -> Any:
        y = super()._checked_targets(y)
        if y.dtype.kind == "f" and np.isfinite(y).all() and (y != np.rint(y)).any():
            raise DataError("Unknown label type: y is continuous, and a classifier needs classes")
        return y
