"""Elementary functions, losses and symmetric matrices, against NumPy and finite differences."""

import numpy as np
import pytest
from reference import LOSSES as PLAIN_LOSSES
from reference import blobs
from scipy.special import expit

from margrave.data.arrays import as_rows
from margrave.kernels import elementary, symmetric
from margrave.kernels.jit import kernel
from margrave.kernels.losses import LOSSES
from margrave.kernels.simd import vectors

each_loss = pytest.mark.parametrize("loss", LOSSES)
MARGINS = np.linspace(-12, 12, 400)  # none lies near a kink


@kernel
def _elementary(x, out):
    for at in range(len(x)):
        out[0, at] = elementary.exp_of_negative(abs(x[at]))
        out[1, at] = elementary.log(abs(x[at]))
        out[2, at] = elementary.log1p(x[at])
        out[3, at], out[4, at] = elementary.sigmoid(x[at])


@kernel
def _loss(loss, given, out):
    for at in range(given.shape[1]):
        margin, dual, reach = given[0, at], given[1, at], given[2, at]
        out[0, at] = loss.value(margin)
        out[1, at], out[2, at] = loss.derivatives(margin, dual, reach)
        out[3, at] = loss.dual_value(dual)
        out[4, at] = loss.best_dual(dual, margin, reach)


def elementary_at(x):
    out = np.zeros((5, len(x)), x.dtype)
    _elementary(vectors(x.reshape(-1, 4)), vectors(out.reshape(5, -1, 4)))
    return dict(zip(("exp", "log", "log1p", "sigmoid", "slope"), out, strict=True))


def loss_at(loss, margin=0.0, dual=0.0, reach=1.0):
    """`dual` and `reach` also serve as the anchor and stiffness of the derivatives."""
    given = np.array(np.broadcast_arrays(margin, dual, reach), np.float64)
    out = np.zeros((5, given.shape[1]))
    _loss(LOSSES[loss], vectors(given.reshape(3, -1, 4)), vectors(out.reshape(5, -1, 4)))
    return dict(zip(("value", "pull", "curvature", "dual_value", "best"), out, strict=True))


@pytest.mark.parametrize(("dtype", "rtol"), [(np.float32, 1e-6), (np.float64, 2e-15)])
def test_elementary_functions_match_numpy(dtype, rtol):
    def check(name, x, exact):
        x = x.astype(dtype)
        np.testing.assert_allclose(elementary_at(x)[name], exact(x.astype(np.float64)), rtol=rtol)

    moderate, wide = np.linspace(-39, 39, 4000), np.logspace(-30, 30, 4000)
    check("exp", abs(moderate), lambda x: np.exp(-x))
    check("log", np.append(wide, np.linspace(0.5, 2, 4000)), np.log)
    check("log1p", np.append(wide, -np.logspace(-30, -0.01, 4000)), np.log1p)
    check("sigmoid", moderate, expit)
    check("slope", moderate, lambda x: expit(x) * expit(-x))
    far = elementary_at(np.array([-3e38, -1e3, 1e3, 3e38], dtype))
    np.testing.assert_allclose(far["sigmoid"], [0, 0, 1, 1], atol=1e-17)


@each_loss
def test_losses_match_their_formulas(loss):
    margins = np.append(MARGINS, [-1e30, 0, 1, 1e30])
    expected = PLAIN_LOSSES[loss](margins)
    np.testing.assert_allclose(loss_at(loss, margins)["value"], expected, rtol=1e-14, atol=1e-100)


@each_loss
def test_derivatives_match_finite_differences(loss):
    step = 1e-5
    below, at, above = (loss_at(loss, MARGINS + shift, 0.3, 0.5) for shift in (-step, 0, step))
    np.testing.assert_allclose(
        at["curvature"], (below["pull"] - above["pull"]) / (2 * step), atol=1e-8
    )
    pull = loss_at(loss, MARGINS, 0.3, 1e9)["pull"]  # so stiff that hinge keeps its kink
    np.testing.assert_allclose(pull, (below["value"] - above["value"]) / (2 * step), atol=1e-8)


@each_loss
def test_a_loss_is_the_maximum_of_its_dual_lines(loss):
    at = loss_at(loss, MARGINS, reach=1e9)
    touching = loss_at(loss, dual=at["pull"])["dual_value"] - at["pull"] * MARGINS
    np.testing.assert_allclose(touching, at["value"], atol=1e-12)
    duals = np.linspace(0, 1, 100)
    lines = loss_at(loss, dual=duals)["dual_value"][:, None] - np.outer(duals, MARGINS)
    assert (lines <= at["value"] + 1e-12).all()


@each_loss
@pytest.mark.parametrize("reach", [0, 0.1, 10, 1e4])
@pytest.mark.parametrize("dual", [0, 0.3, 1])
def test_a_dual_step_does_as_well_as_a_search(loss, reach, dual):
    def gain(new, margins):
        value = loss_at(loss, dual=new)["dual_value"]
        return value - (new - dual) * margins - reach / 2 * (new - dual) ** 2

    grid = np.linspace(0, 30 if loss == "squared_hinge" else 1, 2000)
    best = loss_at(loss, MARGINS, dual, reach)["best"]
    assert ((best >= 0) & (best <= grid[-1])).all()
    assert (gain(best, MARGINS) >= gain(grid, MARGINS[:, None]).max(axis=1) - 1e-4).all()


@pytest.mark.parametrize("features", [1, 31, 32, 70])
@pytest.mark.parametrize(
    ("layout", "precision"),
    [("sparse", None), ("sparse", np.float32), ("sparse", np.float64), ("dense", np.float32)],
)
def test_gram_matrices_match_numpy(features, layout, precision):
    X, _ = blobs(rows=400, features=features)
    random = np.random.default_rng(0)
    X = X[:, random.permutation(features)]  # which leaves each row's ids out of order
    rows, _ = as_rows(X if layout == "sparse" else X.toarray())
    chosen, scales = random.permutation(400)[:301].astype(np.uint32), random.normal(size=301)
    gram = np.triu(np.ones((symmetric.padded_size(features + 1),) * 2))
    symmetric.add_gram(gram, rows, chosen, scales, 1.0, features, precision)

    extended = np.zeros((301, len(gram)))
    extended[:, :features], extended[:, features] = X.toarray()[chosen], 1
    expected = 1 + (extended.T * scales) @ extended
    atol = 1e-3 if precision is np.float32 else 1e-11
    np.testing.assert_allclose(np.triu(gram), np.triu(expected), atol=atol)


@pytest.mark.parametrize("size", [1, 31, 32, 33, 100])
def test_cholesky_factors_and_solutions_match_numpy(size):
    random, padded = np.random.default_rng(0), symmetric.padded_size(size)
    halves = random.normal(size=(2, 50, size))
    products = halves.transpose(0, 2, 1) @ halves
    matrix = np.eye(size) + products.sum(axis=0)
    grams, factors = np.zeros((2, 2, padded, padded))
    grams[:, :size, :size] = np.triu(products)
    symmetric.factor_with_identity(grams, factors[1])
    upper = np.triu(factors[1, :size, :size])
    np.testing.assert_allclose(upper, np.linalg.cholesky(matrix).T, atol=1e-9)

    given, solved = random.normal(size=(size, 2)), np.zeros((size, 2))
    symmetric.solve_factored(factors, np.array([1]), given, solved, np.empty(size))
    np.testing.assert_allclose(solved[:, 1], np.linalg.solve(matrix, given[:, 1]), atol=1e-9)
    assert not solved[:, 0].any()
