"""Solvers reach the optimum that other programs find, and their certificates tell the truth."""

import warnings

import numpy as np
import pytest
from reference import (
    FIRST_LOSS_QUICK,
    assert_honest,
    assert_optimal,
    blobs,
    dense,
    each_loss,
    each_solver,
    objectives,
    objectives_of,
    one_hot_rows,
    optimum,
    signs,
    train,
)
from scipy import sparse

import margrave

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")


def liblinear_weights(X, y, loss, bias):
    liblinear = pytest.importorskip("liblinear.liblinearutil")
    kind = {"squared_hinge": 2, "hinge": 3, "logistic": 0}[loss]
    flags = f"-q -s {kind} -e 1e-8 -B {1 if bias else -1}"
    rows, lanes = sparse.csr_matrix(X, dtype=np.float64), []
    for sign in signs(y).T:
        model = liblinear.train(sign, rows, flags)
        lanes.append(model.get_decfun(model.get_labels().index(1)))
    return np.array([w for w, _ in lanes]), np.array([b for _, b in lanes])


def scikit_learn_weights(X, y, loss, bias):
    from sklearn.linear_model import LogisticRegression
    from sklearn.svm import LinearSVC

    settings = {"fit_intercept": bias, "tol": 1e-7, "max_iter": 10**6, "random_state": 0}
    if loss == "logistic":
        peer = LogisticRegression(solver="liblinear", **settings)
    else:
        peer = LinearSVC(loss=loss, **settings)
    lanes = [
        np.append(peer.fit(dense(X).astype(np.float64), sign).coef_, peer.intercept_)
        for sign in signs(y).T
    ]
    return np.array(lanes)[:, :-1], np.array(lanes)[:, -1]


def assert_agrees(model, X, y, coefficients, biases):
    best = objectives(X, y, coefficients, biases, model.options["loss"])
    assert_optimal(model, X, y, best=best)
    # LIBLINEAR's cap on iterations can leave it short of hinge's optimum.
    rtol = 1e-2 if model.options["loss"] == "hinge" else 2 * model.options["tol"]
    np.testing.assert_allclose(model.certificate.objectives, best, rtol=rtol)
    scores = X @ coefficients.T + biases
    expected = scores.argmax(axis=1) if model.lanes > 1 else scores[:, 0] > 0
    assert np.mean(model.predict(X) == expected) >= 0.98


@each_loss
@each_solver
@pytest.mark.parametrize("layout", [dense, sparse.csr_array], ids=["dense", "sparse"])
@pytest.mark.parametrize("bias", [True, False], ids=["bias", "no_bias"])
@pytest.mark.parametrize("peer", [liblinear_weights, scikit_learn_weights])
def test_two_classes_agree_with_liblinear(loss, solver, layout, bias, peer):
    X, y = blobs()
    model = train(layout(X), y, loss=loss, solver=solver, bias=bias, tol=1e-4)
    assert model.certificate.solver == solver
    assert bias == model.bias.any()
    assert_agrees(model, layout(X), y, *peer(X, y, loss, bias))


@pytest.mark.parametrize("loss", FIRST_LOSS_QUICK)
@each_solver
@pytest.mark.parametrize("peer", [liblinear_weights, scikit_learn_weights])
def test_seven_classes_agree_with_liblinear(loss, solver, peer):
    X, y = blobs(rows=300, classes=7, spread=0.5)
    model = train(X, y, loss=loss, solver=solver, tol=1e-4)
    assert_agrees(model, X, y, *peer(X, y, loss, True))


def test_rows_sorted_by_class_take_no_more_passes():
    X, y = blobs(rows=6000, features=300, density=0.02, spread=0.5)
    order = np.argsort(y)
    mixed, in_order = (
        train(*rows, solver="dual", C=0.1) for rows in [(X, y), (X[order], y[order])]
    )
    assert in_order.certificate.passes <= mixed.certificate.passes + 1
    assert_optimal(in_order, X, y)


def test_very_short_rows_agree_with_liblinear():
    X, y = one_hot_rows()
    model = train(X, y, tol=1e-4)
    assert model.certificate.solver == "newton"
    assert_agrees(model, X, y, *scikit_learn_weights(X, y, "squared_hinge", True))


@each_loss
@each_solver
def test_many_features_agree_with_liblinear(loss, solver):
    X, y = blobs(rows=300, features=6000, density=0.005, spread=0.3)
    model = train(X, y, loss=loss, solver=solver, tol=1e-4)
    assert_agrees(model, X, y, *scikit_learn_weights(X, y, loss, True))


@each_loss
@each_solver
@pytest.mark.parametrize("C", [1e-4, 0.05, 2])
@pytest.mark.parametrize("tol", [0.5, 1e-2])
def test_a_loose_certificate_is_honest(loss, solver, C, tol):
    X, y = blobs(seed=1)
    assert_optimal(train(X, y, loss=loss, solver=solver, C=C, tol=tol), X, y)


@each_loss
@pytest.mark.parametrize("solver", ["auto", "dual", "newton"])
@pytest.mark.parametrize("passes", [1, 2, 5])
def test_a_certificate_after_few_passes_is_honest(loss, solver, passes):
    X, y = blobs(seed=2)
    with warnings.catch_warnings(action="error"):
        model = train(X, y, loss=loss, solver=solver, passes=passes)
    assert 1 <= model.certificate.passes <= passes
    assert_honest(model, X, y)


@each_loss
@each_solver
def test_a_tight_tolerance_is_reached(loss, solver):
    X, y = blobs(seed=3)
    tol = 1e-6 if loss == "hinge" else 1e-10  # at a kink, rounding the weights costs first order
    assert_optimal(train(X, y, loss=loss, solver=solver, C=0.1, tol=tol), X, y)


def test_a_tolerance_beyond_float32_ends_with_that_reason():
    X, y = blobs(seed=3)
    with pytest.warns(margrave.ConvergenceWarning, match="float32"):
        model = train(X, y, loss="hinge", tol=1e-13)
    assert not model.certificate.converged
    assert model.certificate.gap < 1e-6


@pytest.mark.parametrize("C", [1e2, 1e4, 1e6])
@pytest.mark.parametrize("spread", [0.1, 1], ids=["separable", "overlapping"])
def test_hinge_converges_at_a_large_cost(C, spread):
    X, y = blobs(spread=spread, density=1)
    assert_optimal(train(X, y, loss="hinge", C=C), X, y)


@pytest.mark.parametrize("loss", ["squared_hinge", "hinge"])
def test_newton_takes_over_when_dual_descent_stalls(loss):
    X, y = blobs(rows=300, features=6000, density=0.005, spread=0.3)
    X, y = sparse.vstack([X, X[:100]]), np.append(y, 1 - y[:100])  # twins with opposite labels
    model = train(X, y, loss=loss, C=1000)
    assert model.certificate.solver == "dual+newton"
    alone = train(X, y, loss=loss, C=1000, solver="newton", tol=1e-5)
    assert_optimal(model, X, y, best=objectives_of(alone, X, y))


@each_loss
def test_newton_is_exact_on_enough_rows_to_sample_and_split(loss):
    X, y = blobs(rows=20_000, features=8, density=1)
    assert_optimal(train(X, y, loss=loss, solver="newton"), X, y)


@each_loss
@pytest.mark.parametrize("solver", ["auto", "dual", "newton"])
@pytest.mark.parametrize("scale", [1e-30, 1e-10, 1e10, 1e30, np.logspace(-30, 30, 12)], ids=str)
@pytest.mark.filterwarnings("ignore::margrave.ConvergenceWarning")
def test_extreme_values_give_finite_weights_and_a_true_objective(loss, solver, scale):
    X, y = blobs(rows=40)
    X = sparse.csr_array((dense(X) * scale).astype(np.float32))
    model = train(X, y, loss=loss, solver=solver)
    assert np.isfinite(model.weights).all() and np.isfinite(model.bias).all()
    at_zero = objectives(X, y, np.zeros((1, 12)), [0], loss)
    assert_honest(model, X, y, best=np.minimum(at_zero, objectives_of(model, X, y)))


@each_loss
@pytest.mark.parametrize("value", [99_999_999, -99_999_999])
def test_one_huge_value_does_not_stall_training(loss, value):
    X, y = blobs()
    X = dense(X)
    X[0, 0] = value
    assert_optimal(train(sparse.csr_array(X), y, loss=loss), X, y)


@each_loss
@pytest.mark.filterwarnings("ignore::margrave.ConvergenceWarning")  # proof needs more digits
def test_two_columns_of_timestamps_do_not_spoil_the_model(loss):
    X, y = blobs()
    X = dense(X)
    X[:, 0] = 1.7e9 + 1e4 * np.arange(len(y))
    X[:, 1] = X[:, 0] + 1000 * np.random.default_rng(0).random(len(y))
    without = optimum(X[:, 2:], y, loss)  # zero weights on both columns reach this
    model = train(sparse.csr_array(X), y, loss=loss)
    assert_honest(model, X, y, best=without)
    assert model.certificate.objective <= 1.002 * without[0]
