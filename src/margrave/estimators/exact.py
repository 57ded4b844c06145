"""The estimators that train to a certified optimum."""

from collections.abc import Mapping
from typing import Any, Self

import numpy as np
from scipy.sparse import issparse
from sklearn.base import RegressorMixin
from sklearn.utils import Tags

from margrave.data.sources import is_paths
from margrave.errors import DataError, OptionError
from margrave.estimators.base import LinearModel
from margrave.estimators.classifier import Classifier
from margrave.options import JOINT_LOSSES, TUBE_LOSSES


class LinearClassifier(Classifier):
    """A linear SVM or logistic regression, in place of `LinearSVC`. See docs/scikit-learn.md.

    It minimises ½‖w‖² + C Σ loss, or the same with another `penalty`, until the relative duality
    gap is below `tol`. `dual` is accepted and unused: the optimum is the same either way.
    """

    def __init__(
        self,
        C: float = 1.0,
        loss: str = "squared_hinge",
        *,
        penalty: str = "l2",
        l1_ratio: float = 0.5,
        fit_intercept: bool = True,
        intercept_scaling: float = 1.0,
        class_weight: str | Mapping[Any, float] | None = None,
        scale: str | None = None,
        calibrate: bool = False,
        multi_class: str = "ovr",
        multilabel: bool = False,
        solver: str = "auto",
        dual: bool | str = "auto",
        tol: float = 1e-3,
        max_iter: int | None = None,
        warm_start: bool = False,
        memory: int | str | None = None,
        n_jobs: int | None = None,
        random_state: Any = None,
        verbose: int = 0,
        options: dict[str, Any] | None = None,
    ) -> None:
        self.C = C
        self.loss = loss
        self.penalty = penalty
        self.l1_ratio = l1_ratio
        self.fit_intercept = fit_intercept
        self.intercept_scaling = intercept_scaling
        self.class_weight = class_weight
        self.scale = scale
        self.calibrate = calibrate
        self.multi_class = multi_class
        self.multilabel = multilabel
        self.solver = solver
        self.dual = dual
        self.tol = tol
        self.max_iter = max_iter
        self.warm_start = warm_start
        self.memory = memory
        self.n_jobs = n_jobs
        self.random_state = random_state
        self.verbose = verbose
        self.options = options

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Learn from paths, or from a matrix with labels or an indicator [rows, classes]."""
        return self._fit(X, y, sample_weight)

    def _fit(self, X: Any, y: Any, sample_weight: Any, **keywords: Any) -> Self:
        if self.multi_class not in ("ovr", "crammer_singer"):
            raise OptionError(f"multi_class is ovr or crammer_singer, not {self.multi_class!r}")
        if _is_indicator(y):
            keywords["task"] = "multilabel"
        return super()._fit(X, y, sample_weight, **keywords)

    def _options(self) -> dict[str, Any]:
        options = super()._options()
        options.pop("dual", None)
        if options.pop("multi_class", None) == "crammer_singer":
            options["loss"] = "crammer_singer"
        if options.pop("multilabel", False):
            options["task"] = "multilabel"
        if options.get("penalty") != "elasticnet":
            options.pop("l1_ratio", None)
        return options

    def _checked_targets(self, y: Any) -> Any:
        if self.multilabel:
            return y
        if _is_indicator(y):
            return y if issparse(y) else np.asarray(y)
        return super()._checked_targets(y)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        one_class_a_row = self.loss in JOINT_LOSSES or self.calibrate or self.multi_class != "ovr"
        tags.classifier_tags.multi_label = not one_class_a_row
        return tags


def _is_indicator(y: Any) -> bool:
    shape = y.shape if hasattr(y, "shape") else np.asarray(y, object).shape
    return len(shape) == 2 and shape[1] > 1


class LinearRegressor(RegressorMixin, LinearModel):
    """Ridge or support vector regression, in place of `Ridge` or `LinearSVR`.

    It minimises ½‖w‖² + C Σ loss. `epsilon` serves the two epsilon-insensitive losses.
    """

    _task = "regress"

    def __init__(
        self,
        C: float = 1.0,
        loss: str = "squared",
        *,
        epsilon: float = 0.1,
        fit_intercept: bool = True,
        intercept_scaling: float = 1.0,
        scale: str | None = None,
        solver: str = "auto",
        tol: float = 1e-3,
        max_iter: int | None = None,
        warm_start: bool = False,
        memory: int | str | None = None,
        n_jobs: int | None = None,
        random_state: Any = None,
        options: dict[str, Any] | None = None,
    ) -> None:
        self.C = C
        self.loss = loss
        self.epsilon = epsilon
        self.fit_intercept = fit_intercept
        self.intercept_scaling = intercept_scaling
        self.scale = scale
        self.solver = solver
        self.tol = tol
        self.max_iter = max_iter
        self.warm_start = warm_start
        self.memory = memory
        self.n_jobs = n_jobs
        self.random_state = random_state
        self.options = options

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Learn from paths, or from a matrix with a target for each row."""
        return self._fit(X, y, sample_weight)

    def predict(self, X: Any) -> np.ndarray:
        """w·x + b for each row."""
        return self._predict(X)

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """R². Files carry their own targets."""
        if is_paths(X):
            return self._evaluate(X, y, sample_weight).r2
        return super().score(X, y, sample_weight)

    def _options(self) -> dict[str, Any]:
        options = super()._options()
        if self.loss not in TUBE_LOSSES:
            del options["epsilon"]
        return options


class LinearRanker(LinearModel):
    """RankSVM: the squared hinge loss on every pair of unequal grades within a query."""

    _task = "rank"

    def __init__(
        self,
        C: float = 1.0,
        *,
        tol: float = 1e-3,
        max_iter: int | None = None,
        warm_start: bool = False,
        memory: int | str | None = None,
        n_jobs: int | None = None,
        random_state: Any = None,
        options: dict[str, Any] | None = None,
    ) -> None:
        self.C = C
        self.tol = tol
        self.max_iter = max_iter
        self.warm_start = warm_start
        self.memory = memory
        self.n_jobs = n_jobs
        self.random_state = random_state
        self.options = options

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None, *, qid: Any = None) -> Self:
        """Learn from paths, or from a matrix with grades. Without `qid`, it is all one query."""
        if getattr(X, "shape", ())[:1] == (1,):
            raise DataError("one sample cannot be ranked")
        return self._fit(X, y, sample_weight, qid=qid)

    def predict(self, X: Any) -> np.ndarray:
        """Each row's score. Higher comes first."""
        return self._predict(X)

    def score(self, X: Any, y: Any = None, *, qid: Any = None) -> float:
        """The mean over queries of NDCG at 10."""
        return self._evaluate(X, y, None, qid=qid, k=10).ndcg[10]
