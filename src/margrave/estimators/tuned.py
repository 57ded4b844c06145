"""The classifier that chooses its own C."""

from collections.abc import Mapping
from numbers import Integral
from typing import Any, Self

import numpy as np
from sklearn.model_selection import check_cv

from margrave.data.sources import is_paths
from margrave.errors import OptionError
from margrave.estimators.exact import LinearClassifier
from margrave.model import Model
from margrave.tuning import tune

_METRIC_NAMES = {
    "f1_macro": "macro_f1",
    "f1_micro": "micro_f1",
    "roc_auc": "auc",
    "neg_log_loss": "log_loss",
}


class LinearClassifierCV(LinearClassifier):
    """A `LinearClassifier` whose C is chosen by cross-validation. See docs/tuning.md.

    `Cs` is a list of values, or a number of them from 1e-4 to 1e4; the default grid extends at its
    edge. `cv` is a number of folds, or a splitter whose test sets partition the rows.
    """

    def __init__(
        self,
        Cs: Any = None,
        loss: str = "squared_hinge",
        *,
        cv: Any = 5,
        scoring: str | None = None,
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
        tol: float = 1e-3,
        max_iter: int | None = None,
        memory: int | str | None = None,
        n_jobs: int | None = None,
        random_state: Any = None,
        options: dict[str, Any] | None = None,
    ) -> None:
        self.Cs = Cs
        self.loss = loss
        self.cv = cv
        self.scoring = scoring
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
        self.tol = tol
        self.max_iter = max_iter
        self.memory = memory
        self.n_jobs = n_jobs
        self.random_state = random_state
        self.options = options

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None, *, groups: Any = None) -> Self:
        """As `LinearClassifier.fit`. `groups` are for the splitter."""
        return self._fit(X, y, sample_weight, groups=groups)

    def _train(self, X: Any, y: Any, **keywords: Any) -> Model:
        grid, cv, scoring, groups = map(keywords.pop, ("Cs", "cv", "scoring", "groups"))
        if isinstance(grid, Integral):
            grid = np.logspace(-4, 4, max(int(grid), 0))
        metric = _METRIC_NAMES.get(str(scoring), scoring)
        folds = _folds(5 if cv is None else cv, X, y, groups)
        found = tune(X, y, grid=grid, folds=folds, shuffle=False, metric=metric, **keywords)
        sign = -1 if scoring == "neg_log_loss" else 1
        self.C_, self.best_score_, self.curve_ = found.C, sign * found.score, found.curve
        self.Cs_ = np.array([point.C for point in found.curve])
        self.scores_ = sign * np.array([point.folds for point in found.curve], float).T
        return found.model


def _folds(cv: Any, X: Any, y: Any, groups: Any) -> Any:
    """Their number, or each row's fold."""
    if isinstance(cv, Integral):
        if groups is not None:
            raise OptionError("groups need a splitter as cv, such as GroupKFold")
        return cv
    if is_paths(X):
        raise OptionError("a splitter needs a matrix; with files, cv is a number")
    folds, tested, partition = np.full(X.shape[0], -1), 0, True
    for fold, (train, test) in enumerate(check_cv(cv).split(X, y, groups)):
        folds[test], tested = fold, tested + len(folds[test])
        others = np.flatnonzero(folds != fold)
        partition &= np.array_equal(np.sort(np.arange(len(folds))[train]), others)
    if not partition or tested != len(folds) or folds.min() < 0:
        raise OptionError(
            "cv must test each row exactly once and train on all the others, as KFold does"
        )
    return folds
