"""The problems of `benchmarks.tasks`, their objectives, and the peers that solve them."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from scipy.special import logsumexp
from sklearn.datasets import load_svmlight_file
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.preprocessing import MultiLabelBinarizer
from sklearn.svm import LinearSVC

from . import datasets
from .objective import LOSSES
from .settings import LIBLINEAR_SOLVERS
from .workspace import CORES, Workspace

EPSILON = 0.1
MANY = 100_000  # an iteration limit that leaves stopping to the tolerance
DENSE = ("sensor-79k", "letter")
RESIDUAL_LOSSES = {
    "squared": np.square,
    "epsilon_insensitive": lambda residuals: np.maximum(abs(residuals) - EPSILON, 0),
    "squared_epsilon_insensitive": lambda residuals: np.maximum(abs(residuals) - EPSILON, 0) ** 2,
}


class Peer(NamedTuple):
    """Each of `parts` gives some lanes' weights for a tolerance. They run side by side."""

    name: str
    parts: list[Callable[[float], np.ndarray]]
    first: float  # the tolerance to try first


@dataclass
class Problem:
    space: Workspace
    dataset: str
    task: str
    loss: str
    penalty: str = "l2"

    @cached_property
    def data(self) -> tuple[Any, np.ndarray]:
        """Regression gets synthetic targets: a random linear function, and as much noise."""
        if self.task == "multilabel":
            path = datasets.svmlight_file(self.space, self.dataset)
            X, labels = load_svmlight_file(str(path), multilabel=True, dtype=np.float32)
            return X, MultiLabelBinarizer().fit_transform(labels).astype(np.int8)
        X, y = datasets.arrays(self.space, self.dataset)
        if self.task == "regress":
            random = np.random.default_rng(0)
            signal = X @ random.normal(size=X.shape[1])
            y = (signal / signal.std() + random.normal(size=len(y))).astype(np.float32)
        return X.toarray() if self.dataset in DENSE else X, y

    @cached_property
    def extended(self) -> Any:
        """The rows in float64 with a last column of ones, so that all have the same bias."""
        X = self.data[0].astype(np.float64)
        ones = np.ones((X.shape[0], 1))
        return sparse.hstack([X, ones], "csr") if sparse.issparse(X) else np.hstack([X, ones])

    @cached_property
    def targets(self) -> np.ndarray:
        """[rows, lanes]: ±1, or the numbers to match."""
        y = self.data[1]
        if self.task != "classify":
            return 2.0 * y - 1 if self.task == "multilabel" else y[:, None].astype(np.float64)
        classes = np.unique(y)
        return np.where(y[:, None] == classes[1 if len(classes) == 2 else 0 :], 1.0, -1.0)

    def objective(self, W: np.ndarray) -> float:
        W = np.ascontiguousarray(W, np.float64)
        scores, truth = self.extended @ W, self.targets
        if self.task == "regress":
            losses = RESIDUAL_LOSSES[self.loss](scores - truth)
        elif self.loss == "softmax":
            losses = logsumexp(scores, axis=1) - scores[truth > 0]
        elif self.loss == "crammer_singer":
            losses = (scores + (truth < 0)).max(axis=1) - scores[truth > 0]
        else:
            losses = LOSSES[self.loss](truth * scores)
        return float((abs(W).sum() if self.penalty == "l1" else (W**2).sum() / 2) + losses.sum())

    def linear_svc(self) -> list[Peer]:
        forms = [(True, 0.3), (False, 0.01)][:: -1 if self.dataset in DENSE else 1]
        return [
            self._sklearn(f"LinearSVC, dual={dual}", LinearSVC(dual=dual), first)
            for dual, first in forms
        ]

    def logistic_regression(self) -> list[Peer]:
        solvers = {"sag": 0.03, "newton-cg": 1e-4, "lbfgs": 1e-4}
        if self.dataset in DENSE:
            solvers = {"newton-cholesky": 1e-3} | dict(reversed(solvers.items()))
        return [
            self._sklearn(f"LogisticRegression, {name}", LogisticRegression(solver=name), first)
            for name, first in solvers.items()
        ]

    def liblinear(self) -> list[Peer]:
        """Its solvers for the problem, and scikit-learn's where those are not copies of them."""
        if self.loss == "crammer_singer":
            return [Peer("LIBLINEAR -s 4", [self._crammer_singer], 0.1)]
        if self.penalty == "l1":
            return [self._by_lane("-s 5" if self.loss == "squared_hinge" else "-s 6", 0.01)]
        if self.task != "regress":
            solvers = LIBLINEAR_SOLVERS[self.loss].items()
            return [
                self._by_lane(f"-s {s}", 0.3 if form == "dual" else 0.01) for form, s in solvers
            ]
        if self.loss == "epsilon_insensitive":
            return [self._by_lane(f"-s 13 -p {EPSILON}", 0.01)]
        tube, ridges = 0 if self.loss == "squared" else EPSILON, []
        if self.loss == "squared":
            solvers = ["cholesky"] * (self.dataset in DENSE) + ["sparse_cg", "lsqr"]
            ridges = [self._sklearn(f"Ridge, {s}", Ridge(0.5, solver=s), 0.01) for s in solvers]
        return [
            *ridges,
            self._by_lane(f"-s 11 -p {tube}", 0.01),
            self._by_lane(f"-s 12 -p {tube}", 0.03),
        ]

    def _sklearn(self, name: str, estimator: Any, first: float) -> Peer:
        X, y = self.extended, self.data[1]
        X = X if isinstance(estimator, LinearSVC) else X.astype(np.float32)

        def fit(tol: float) -> np.ndarray:
            estimator.set_params(tol=tol, max_iter=MANY, fit_intercept=False, random_state=0)
            return np.atleast_2d(estimator.fit(X, y).coef_).T

        return Peer(name, [fit], first)

    @cached_property
    def _rows(self) -> Any:
        from liblinear.liblinearutil import problem

        return problem(np.zeros(len(self.targets)), sparse.csr_matrix(self.extended))

    def _train(self, y: np.ndarray, flags: str, tol: float) -> Any:
        from liblinear.liblinearutil import train

        np.ctypeslib.as_array(self._rows.y, y.shape)[:] = y
        return train(self._rows, f"-q {flags} -e {tol}")

    def _crammer_singer(self, tol: float) -> np.ndarray:
        model = self._train(self.targets.argmax(axis=1), "-s 4", tol)
        labels = model.get_labels()
        return np.ctypeslib.as_array(model.w, (self._rows.n, len(labels)))[:, np.argsort(labels)]

    def _by_lane(self, flags: str, first: float) -> Peer:
        """The lanes are shared among the cores."""
        by_lane = np.ascontiguousarray(self.targets.T)

        def fit(lanes: np.ndarray, tol: float) -> np.ndarray:
            W = np.empty((len(lanes), self._rows.n))
            for w, y in zip(W, lanes, strict=True):
                model = self._train(y, flags, tol)
                flipped = self.task != "regress" and model.get_labels()[0] < 0
                w[:] = np.ctypeslib.as_array(model.w, w.shape) * (-1 if flipped else 1)
            return W.T

        cores = min(CORES, len(by_lane))
        parts: Any = [partial(fit, by_lane[core::cores]) for core in range(cores)]
        return Peer(f"LIBLINEAR {flags}", parts, first)

    def prepare(self, peer: Peer) -> None:
        """Convert the rows before any clock starts."""
        if peer.name.startswith("LIBLINEAR"):
            _ = self._rows
