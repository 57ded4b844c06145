"""RankSVM over listed pairs, and synthetic queries."""

import numpy as np
from reference import dense
from scipy import sparse
from scipy.optimize import brentq


def queries(rows=300, features=8, count=12, grades=4, density=0.4, seed=0):
    """A CSR matrix, noisy grades and qids whose rows are scattered. No `grades` gives reals."""
    random = np.random.default_rng(seed)
    X = random.normal(size=(rows, features)) * (random.random((rows, features)) < density)
    merit = X @ np.linspace(-1, 1, features) + random.normal(size=rows)
    y = merit.argsort().argsort() * grades // rows if grades else merit.round(4)
    return sparse.csr_array(X.astype(np.float32)), y, random.integers(count, size=rows)


def write_queries(path, X, y, qid, comments=None):
    with path.open("w", encoding="utf-8") as file:
        for at, row in enumerate(dense(X)):
            pairs = (f"{id_}:{row[id_]:.9g}" for id_ in np.flatnonzero(row))
            comment = [f"# {comments[at]}"] if comments and comments[at] else []
            print(y[at], f"qid:{qid[at]}", *pairs, *comment, file=file)
    return path


class Pairs:
    def __init__(self, X, y, qid=None, weights=None, C=1.0):
        X, qid = dense(X).astype(float), np.zeros(len(y)) if qid is None else qid
        weights = np.ones(len(y)) if weights is None else weights
        better, worse = np.nonzero((y[:, None] > y) & (qid[:, None] == qid))
        self.rows, self.costs = X[better] - X[worse], C * weights[better] * weights[worse]

    def objective(self, w):
        return w @ w / 2 + self.costs @ np.maximum(1 - self.rows @ w, 0) ** 2

    def gradient(self, w):
        return w - 2 * (self.costs * np.maximum(1 - self.rows @ w, 0)) @ self.rows

    def optimum(self):
        """The least objective, by least squares on the active pairs until they settle."""
        w = np.zeros(self.rows.shape[1])
        for _ in range(100):
            weighted = self.rows.T * (2 * self.costs * (self.rows @ w < 1))
            system = np.eye(len(w)) + weighted @ self.rows
            scales = np.diag(system) ** -0.5
            scaled = np.linalg.solve(system * np.outer(scales, scales), scales * weighted.sum(1))
            target = scales * scaled
            if np.array_equal(self.rows @ target < 1, self.rows @ w < 1):
                return self.objective(target)
            w = self._best_between(w, target)
        raise AssertionError("the reference did not converge")

    def _best_between(self, w, target):
        def slope(step):
            return self.gradient(w + step * (target - w)) @ (target - w)

        return target if slope(1) <= 0 else w + brentq(slope, 0, 1) * (target - w)

    def check(self, model, tol=1e-3):
        """The model's objective is the stated one, and its gap bounds the true excess."""
        proof, least = model.certificate, self.optimum()
        objective = self.objective(model.coefficients()[0].astype(float))
        assert np.isclose(proof.objective, objective, rtol=1e-7)
        assert proof.figures["pairs"] == np.count_nonzero(self.costs)
        assert -1e-9 <= 1 - least / objective <= proof.gap + 1e-7
        assert proof.converged
        assert proof.gap <= tol
