"""The penalties l1 and elasticnet, against SciPy and LIBLINEAR."""

import numpy as np
import pytest
from reference import LOSSES, blobs, dense, one_hot_rows, signs, train
from scipy import optimize, sparse
from scipy.special import expit
from streaming import clouds, streamed

from margrave.progress import Progress
from margrave.solvers.proximal import columns, coordinates, plan

BOTH_LOSSES = pytest.mark.parametrize("loss", ["squared_hinge", "logistic"])


@pytest.fixture(params=["gram", "columns", "products"])
def every_model(request, monkeypatch):
    """Small data takes each of the three ways to a step."""
    if request.param != "gram":
        monkeypatch.setattr(plan, "_GRAM_FEATURES", (0, 0))
    if request.param == "products":
        monkeypatch.setattr(columns, "_MOST_COPIES", 0)


def objective(w, X, sides, loss, costs, l1):
    losses = LOSSES[loss](sides * (X @ w))
    return l1 * abs(w).sum() + (1 - l1) * (w @ w) / 2 + (costs * losses).sum()


def slow_optimum(X, sides, loss, costs, l1):
    """L-BFGS-B on the positive and negative parts of w, in units of each feature's size."""
    sizes = np.maximum(dense(abs(X).max(axis=0)).ravel(), 1)

    def weights(parts):
        return np.subtract(*parts.reshape(2, -1)) / sizes

    def value_and_gradient(parts):
        w = weights(parts)
        margins = sides * (X @ w)
        pulls = expit(-margins) if loss == "logistic" else 2 * np.maximum(1 - margins, 0)
        smooth = (1 - l1) * w - X.T @ (costs * sides * pulls)
        overlap = 2 * l1 * (parts.reshape(2, -1).min(axis=0) / sizes).sum()
        gradient = np.array([l1 + smooth, l1 - smooth]) / sizes
        return objective(w, X, sides, loss, costs, l1) + overlap, gradient.ravel()

    start, settings = np.zeros(2 * X.shape[1]), {"ftol": 1e-15, "gtol": 1e-9}
    bounds = optimize.Bounds(0, np.inf)
    found = optimize.minimize(value_and_gradient, start, jac=True, bounds=bounds, options=settings)
    return weights(found.x)


def assert_optimal(model, X, sides, costs=1.0, solver=slow_optimum):
    """The certificate is that of the saved weights, and true. Returns the solver's weights."""
    options, proof = model.options, model.certificate
    l1, scale = options.get("l1_ratio", 1.0), options.get("bias_scale", 1.0)
    X = sparse.hstack([sparse.csr_array(X), np.full((len(sides), 1), scale * options["bias"])])
    X, costs = sparse.csr_array(X, dtype=np.float64), np.broadcast_to(costs, sides.T.shape)
    ours, theirs = np.column_stack([model.coefficients(), model.bias / scale]), []
    for lane, w in enumerate(ours.astype(np.float64)):
        posed = X, sides[:, lane], options["loss"], options["C"] * costs[lane], l1
        theirs.append(solver(*posed))
        assert proof.objectives[lane] == pytest.approx(objective(w, *posed), rel=1e-6)
        bound = proof.objectives[lane] * (1 - proof.gaps[lane])
        assert bound <= objective(theirs[-1], *posed) * (1 + 1e-9)
    assert proof.converged
    return np.array(theirs)


def test_one_hot_fields_are_certified_in_few_sweeps(monkeypatch):
    """Without momentum, descent takes over twice as many."""
    descend, sweeps = coordinates.descend, []

    def counted(model, key, most, enough):
        for sweep in range(most):
            sweeps.append(gain := descend(model, key + sweep, 1, enough))
            if not gain > enough:
                break
        return gain

    monkeypatch.setattr(coordinates, "descend", counted)
    model = train(*one_hot_rows(), penalty="l1")
    assert model.certificate.converged and len(sweeps) < 130


@BOTH_LOSSES
@pytest.mark.parametrize("penalty", ["l1", "elasticnet"])
def test_reaches_the_optimum_with_its_exact_zeros(every_model, loss, penalty):
    X, y = blobs(features=40)
    model = train(X, y, loss=loss, penalty=penalty, C=0.05, tol=1e-7)
    best = assert_optimal(model, X, signs(y))[:, :-1]
    assert 0 < np.count_nonzero(best) < best.size
    np.testing.assert_array_equal(model.coefficients() != 0, best != 0)
    np.testing.assert_allclose(model.coefficients(), best, atol=1e-3)


@pytest.mark.parametrize(
    "options",
    [
        {"C": 1e-4},
        {"C": 100},
        {"bias": False},
        {"bias_scale": 1e4},
        {"bias_scale": 1e-6},
        {"penalty": "elasticnet", "l1_ratio": 0.999999},
        {"penalty": "elasticnet", "l1_ratio": 1e-6},
    ],
    ids=str,
)
def test_extreme_options(every_model, options):
    X, y = blobs(spread=2)
    assert_optimal(train(X, y, **{"penalty": "l1"} | options), X, signs(y))


def test_row_weights(every_model):
    X, y = blobs()
    weights = np.random.default_rng(0).integers(4, size=len(y)).astype(float)
    assert_optimal(train(X, y, penalty="l1", weights=weights), X, signs(y), weights)


def test_unscaled_collinear_features():
    X, y = blobs(400)
    groups = np.eye(5)[(y + np.arange(400) // 3) % 5]  # they add up to the bias
    X = sparse.csr_array(np.column_stack([dense(X) * 1000 + 3000, groups, groups]).astype("f4"))
    assert_optimal(train(X, y, penalty="l1", C=100), X, signs(y))


@pytest.mark.slow
def test_many_labels(every_model):
    X, y = blobs(classes=3)
    labelled = signs(y) > 0
    labelled[::3] |= np.roll(labelled[::3], 1, axis=1)
    labelled[::7] = False
    model = train(X, labelled.astype(int), penalty="l1", task="multilabel")
    assert_optimal(model, X, 2.0 * labelled - 1)


@BOTH_LOSSES
def test_many_features_agree_with_liblinear(loss):
    liblinear = pytest.importorskip("liblinear.liblinearutil")

    def peer(X, sides, loss, costs, l1):
        flags = f"-s {6 if loss == 'logistic' else 5} -c {costs[0]} -e 1e-5 -q"
        fitted = liblinear.train(sides, sparse.csr_matrix(X), flags)
        return np.array(fitted.get_decfun(fitted.get_labels().index(1))[0])

    X, y = blobs(3000, 600, density=0.02)
    assert_optimal(train(X, y, loss=loss, penalty="l1", C=0.3), X, signs(y), solver=peer)


def test_out_of_core(every_model):
    X, y = clouds()
    assert_optimal(streamed(X, y, penalty="l1", C=0.01), X, signs(y))


def test_a_copy_that_overflows_is_thinned(monkeypatch):
    monkeypatch.setattr(plan, "_GRAM_FEATURES", (0, 0))
    monkeypatch.setattr(columns, "most_entries", lambda shape: 12_000)
    monkeypatch.delattr(columns, "products")
    X, y = clouds()
    assert_optimal(train(X, y, penalty="l1", C=0.01), X, signs(y))


def test_a_start_saves_passes(every_model):
    X, y = blobs()
    first = train(X, y, penalty="l1", tol=1e-6)
    again = train(X, y, penalty="l1", start=first)
    assert again.certificate.passes == 0
    assert_optimal(train(X, y, penalty="l1", C=2, start=first), X, signs(y))


def test_a_limit_on_passes():
    X, y = blobs()
    proof = train(X, y, penalty="l1", passes=1).certificate
    assert (proof.passes, proof.converged) == (1, False)
    assert proof.objectives * (1 - proof.gaps) < train(X, y, penalty="l1").certificate.objectives


def test_a_checkpoint_goes_on_to_the_same_model(every_model, tmp_path):
    class Interrupting(Progress):
        def __init__(self, stop=None):
            self.stop, self.seen = stop, []

        def training(self, passes, *rest):
            self.seen.append(passes)
            if passes == self.stop:
                raise KeyboardInterrupt

    X, y = blobs()
    options, resumed = {"penalty": "l1", "tol": 1e-7}, Interrupting()
    with pytest.raises(KeyboardInterrupt):
        train(X, y, **options, checkpoint=tmp_path, progress=Interrupting(3))
    model = train(X, y, **options, checkpoint=tmp_path, progress=resumed)
    assert resumed.seen[0] == 2
    np.testing.assert_allclose(model.weights, train(X, y, **options).weights, atol=1e-5)
