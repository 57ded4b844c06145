"""Slow, obvious NumPy twins of what the solvers compute, and makers of synthetic data."""

import numpy as np
import pytest
from scipy import sparse
from scipy.special import expit

import margrave

LOSSES = {
    "squared_hinge": lambda margins: np.maximum(1 - margins, 0) ** 2,
    "hinge": lambda margins: np.maximum(1 - margins, 0),
    "logistic": lambda margins: np.logaddexp(0, -margins),
}
# Each loss compiles kernels of its own, for each layout and number of lanes.
FIRST_LOSS_QUICK = [
    "squared_hinge",
    *(pytest.param(loss, marks=pytest.mark.slow) for loss in ("hinge", "logistic")),
]
each_loss = pytest.mark.parametrize("loss", LOSSES)
each_solver = pytest.mark.parametrize("solver", ["dual", "newton"])


def train(data, y=None, **options):
    """`margrave.train` on two threads, so that every machine compiles the same few kernels."""
    return margrave.train(data, y, **{"threads": 2} | options)


def blobs(rows=200, features=12, classes=2, density=0.6, spread=1.0, seed=0):
    """Noisy clouds as a float32 CSR matrix and labels from 0. Less `spread` parts the classes."""
    random = np.random.default_rng(seed)
    y = random.permutation(rows) % classes
    X = 0.5 * random.normal(size=(classes, features))[y]
    X += spread * random.normal(size=X.shape)
    X *= random.random(X.shape) < density
    return sparse.csr_array(X.astype(np.float32)), y


def one_hot_rows(rows=12_000, sizes=(10, 200, 2000)):
    """A value of each of a few fields, by Zipf's law. Each field's columns add up to the bias's."""
    random, firsts = np.random.default_rng(0), np.cumsum([0, *sizes])
    ids = np.power(sizes, random.random((rows, len(sizes)))).astype(np.int32) + firsts[:-1]
    parts = np.ones(ids.size, np.float32), ids.ravel(), np.arange(0, ids.size + 1, len(sizes))
    X = sparse.csr_matrix(parts, (rows, firsts[-1]))
    return X, (X @ random.normal(size=firsts[-1]) + random.logistic(size=rows) > 0).astype(int)


def write_svmlight(path, X, y, ids=None):
    """Write rows that read back exactly. `ids` renames the columns, which otherwise start at 0."""
    ids = range(X.shape[1]) if ids is None else ids
    with path.open("w", encoding="utf-8") as file:
        for label, row in zip(y, dense(X), strict=True):
            print(label, *(f"{ids[at]}:{row[at]:.9g}" for at in np.flatnonzero(row)), file=file)
    return path


def dense(X):
    return X.toarray() if sparse.issparse(X) else np.asarray(X)


def signs(y):
    """±1 as [rows, lanes]. Two classes make one lane, whose positive side is the second."""
    classes = np.unique(y)
    return np.where(np.asarray(y)[:, None] == classes[1 if len(classes) == 2 else 0 :], 1.0, -1.0)


def objectives(X, y, coefficients, biases, loss, C=1.0, weights=1.0):
    """Each lane's ½‖w‖² + ½b² + C Σ weight·loss(y·(w·x + b)), for w as [lanes, features]."""
    w, b = np.asarray(coefficients, np.float64), np.asarray(biases, np.float64)
    losses = LOSSES[loss](signs(y) * (X.astype(np.float64) @ w.T + b))
    return 0.5 * ((w**2).sum(axis=1) + b**2) + C * (np.reshape(weights, (-1, 1)) * losses).sum(0)


def objectives_of(model, X, y, weights=1.0):
    loss, C = model.options["loss"], model.options["C"]
    return objectives(X, y, model.coefficients(), model.bias, loss, C, weights)


def optimum(X, y, loss, C=1.0, bias=True, weights=1.0):
    """Each lane's least objective, from above and to about nine digits. For few features."""
    X = dense(X).astype(np.float64)
    extended = np.column_stack([X, np.full(len(X), float(bias))])
    costs = C * np.broadcast_to(weights, len(X))
    w = np.array([_minimise(extended * sign[:, None], costs, loss) for sign in signs(y).T])
    return objectives(X, y, w[:, :-1], w[:, -1], loss, C, weights)


def _minimise(signed_rows, costs, loss):
    """Newton's method. Hinge is the limit of ever sharper logistic losses."""
    w = np.zeros(signed_rows.shape[1])
    for softness in np.logspace(0, -10, 21) if loss == "hinge" else [1.0]:

        def derivatives(w, softness=softness):
            slopes, curvatures = _derivatives(signed_rows @ w, loss, softness)
            return w + signed_rows.T @ (costs * slopes), costs * curvatures

        for _ in range(100):
            gradient, curvatures = derivatives(w)
            hessian = np.eye(len(w)) + (signed_rows.T * curvatures) @ signed_rows
            step = -np.linalg.solve(hessian, gradient)
            if -gradient @ step < 1e-12 * (w @ w):
                break
            for _ in range(60):  # halve a step that passes the minimum along its line
                if derivatives(w + step)[0] @ step <= 0:
                    break
                step /= 2
            w = w + step
    return w


def _derivatives(margins, loss, softness):
    if loss == "squared_hinge":
        return -2 * np.maximum(1 - margins, 0), 2.0 * (margins < 1)
    pull = expit(-margins if loss == "logistic" else (1 - margins) / softness)
    return -pull, pull * (1 - pull) / softness


def assert_honest(model, X, y, weights=1.0, best=None):
    """The certificate's objective is that of the saved weights, and its bound is a true one.

    `best` holds objectives that some weights reach; by default, the optimum.
    """
    proof, options = model.certificate, model.options
    if best is None:
        best = optimum(X, y, options["loss"], options["C"], options["bias"], weights)
    rounding = min(1e-5, options["tol"] / 10)  # solvers may work in float32 at loose tolerances
    reached = objectives_of(model, X, y, weights)
    np.testing.assert_allclose(proof.objectives, reached, rtol=rounding)
    np.testing.assert_array_less(proof.objectives * (1 - proof.gaps), best * (1 + rounding))
    assert proof.converged == (proof.gap <= options["tol"])


def assert_optimal(model, X, y, weights=1.0, best=None):
    assert model.certificate.converged, model.certificate
    assert_honest(model, X, y, weights, best)
