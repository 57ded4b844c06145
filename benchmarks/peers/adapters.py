"""Each peer's way to minimise ½‖w‖² + C Σ loss(y·w·x), one class against all.

`convert` is not timed. It gets a matrix whose last column is the constant 1, so every peer
has the same regularised bias. `fit` is timed. It gets labels 0 to K - 1, and returns one column
of weights for each class, or only that of class 1 when there are two.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from ..cases import Case
from ..settings import LIBLINEAR_SOLVERS, Setting

MANY = 100_000  # an iteration limit that leaves stopping to the tolerance


class Adapter(NamedTuple):
    convert: Callable[[Any, Setting], Any]
    fit: Callable[[Any, np.ndarray, Case, Setting, float], np.ndarray]
    one_against_all: bool  # whether `fit` takes more than two classes


def convert_liblinear(X: Any, setting: Setting) -> Any:
    from liblinear.liblinearutil import problem

    return problem(np.zeros(X.shape[0]), X)


def fit_liblinear(rows: Any, y: np.ndarray, case: Case, setting: Setting, tol: float) -> np.ndarray:
    from liblinear.liblinearutil import train

    np.ctypeslib.as_array(rows.y, y.shape)[:] = y
    options = f"-q -s {LIBLINEAR_SOLVERS[case.loss][setting.solver]} -c {case.C} -e {tol}"
    model = train(rows, options + (f" -m {setting.threads}" if setting.threads > 1 else ""))
    labels = model.get_labels()
    if len(labels) == 2:
        return np.ctypeslib.as_array(model.w, (rows.n, 1)) * (1 if labels[0] == 1 else -1)
    return np.ctypeslib.as_array(model.w, (rows.n, len(labels)))[:, np.argsort(labels)]


def convert_snapml(X: Any, setting: Setting) -> Any:
    import snapml  # noqa: F401

    if setting.solver == "dual":
        return X
    return X.tocsc() if sparse.issparse(X) else np.asfortranarray(X)


def fit_snapml(X: Any, y: np.ndarray, case: Case, setting: Setting, tol: float) -> np.ndarray:
    import snapml

    options = {"tol": tol, "max_iter": MANY, "n_jobs": setting.threads}
    if case.loss == "logistic":
        dual = setting.solver == "dual"
        model = snapml.LogisticRegression(regularizer=1 / case.C, dual=dual, **options)
    else:
        model = snapml.SupportVectorMachine(loss=case.loss, regularizer=1 / case.C, **options)
    return model.fit(X, y).coef_.T


def convert_cyanure(X: Any, setting: Setting) -> Any:
    import cyanure.estimators  # noqa: F401

    return X


def fit_cyanure(X: Any, y: np.ndarray, case: Case, setting: Setting, tol: float) -> np.ndarray:
    from cyanure.estimators import Classifier

    scale = 2 if case.loss == "squared_hinge" else 1  # its squared hinge is halved
    model = Classifier(
        loss=case.loss,
        lambda_1=1 / (scale * case.C * len(y)),  # it takes the mean of the loss
        fit_intercept=False,
        multi_class="ovr",
        solver=setting.solver,
        tol=tol,
        duality_gap_interval=3,  # the default of 10 overshoots on easy problems
        max_iter=5000,  # it allocates a history of this length
        n_threads=setting.threads,
        verbose=False,
        safe=False,
    )
    return model.fit(X, y).coef_.reshape(X.shape[1], -1)


def convert_sklearn(X: Any, setting: Setting) -> Any:
    import sklearn.svm

    sklearn.set_config(assume_finite=True, skip_parameter_validation=True)
    return X.astype(np.float64) if setting.solver in ("dual", "primal") else X


def fit_sklearn(X: Any, y: np.ndarray, case: Case, setting: Setting, tol: float) -> np.ndarray:
    from sklearn.linear_model import LogisticRegression
    from sklearn.svm import LinearSVC

    options = {"C": case.C, "tol": tol, "max_iter": MANY, "fit_intercept": False, "random_state": 0}
    dual = setting.solver == "dual"
    if case.loss != "logistic":
        model = LinearSVC(loss=case.loss, dual=dual, **options)
    else:
        solver = "liblinear" if setting.solver in ("dual", "primal") else setting.solver
        model = LogisticRegression(solver=solver, dual=dual, **options)
    return model.fit(X, y).coef_.T


ADAPTERS = {
    "liblinear": Adapter(convert_liblinear, fit_liblinear, True),
    "liblinear-multicore": Adapter(convert_liblinear, fit_liblinear, True),
    "snapml": Adapter(convert_snapml, fit_snapml, True),
    "cyanure": Adapter(convert_cyanure, fit_cyanure, True),
    "scikit-learn": Adapter(convert_sklearn, fit_sklearn, False),
}
