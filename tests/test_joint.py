"""The joint losses reach the optimum that scikit-learn finds, and their certificates are honest.

Most tests share one layout of rows and classes, since each other one compiles its own kernels.
"""

from functools import cache

import numpy as np
import pytest
from reference import blobs, train
from scipy import sparse
from scipy.special import logsumexp
from streaming import LEAST, Reports, Stop, streamed

import margrave
from margrave.solvers.joint import plan

linear_model, svm = map(pytest.importorskip, ("sklearn.linear_model", "sklearn.svm"))

pytestmark = pytest.mark.filterwarnings("ignore:Liblinear failed to converge")  # still a bound

CLASSES = 35  # three groups of 16, the last mostly empty
each_loss = pytest.mark.parametrize("loss", ["softmax", "crammer_singer"])
each_solver = pytest.mark.parametrize("solver", ["dual", "newton"])


@cache
def rows(count=200, features=10, classes=CLASSES):
    X, y = blobs(count, features, classes, density=min(0.3, 8 / features))
    return X * np.float32(0.5), y


def objective(X, y, W, biases, loss, C=1.0, weights=1.0, bias_scale=1.0):
    W, biases = np.asarray(W, np.float64), np.asarray(biases, np.float64)
    if len(W) == 1:
        W, biases = np.vstack([-W, W]), np.append(-biases, biases)
    scores, own = X.astype(np.float64) @ W.T + biases, np.eye(len(W))[y]
    scores -= (scores * own).sum(axis=1, keepdims=True)
    losses = logsumexp(scores, axis=1) if loss == "softmax" else (scores + 1 - own).max(axis=1)
    penalty = (W**2).sum() + ((biases / bias_scale) ** 2).sum()
    return 0.5 * penalty + C * (weights * losses).sum()


def optimum(X, y, loss, C=1.0, constant=1.0):
    """The least objective, from above. The peers get the bias as a feature."""
    X = np.column_stack([X.toarray(), np.full(len(y), constant)]).astype(np.float64)
    settings = {"fit_intercept": False, "max_iter": 2000}
    two = y.max() == 1  # the peers then give the difference of the classes' weights
    if loss == "softmax":
        peer = linear_model.LogisticRegression(C=C * (1 + two), tol=1e-7, **settings)
    else:
        peer = svm.LinearSVC(C=C, multi_class=loss, tol=1e-4, random_state=0, **settings)
    W = peer.fit(X, y).coef_ / (1 + two)
    return objective(X, y, W, np.zeros(len(W)), loss, C)


@cache
def usual_optimum(loss, C):
    return optimum(*rows(), loss, C)


def assert_honest(model, X, y, best, **terms):
    proof, options = model.certificate, model.options
    (claimed,), (gap,) = proof.objectives, proof.gaps
    found = model.coefficients(), model.bias, options["loss"], options["C"]
    assert claimed == pytest.approx(objective(X, y, *found, **terms), rel=1e-6)
    assert claimed * (1 - gap) <= best * (1 + 1e-6)


def assert_optimal(model, X, y, best, **terms):
    assert model.certificate.converged
    assert_honest(model, X, y, best, **terms)


@each_loss
@each_solver
@pytest.mark.parametrize("C", [0.01, 5])
def test_the_optimum_is_reached(loss, solver, C):
    model = train(*rows(), loss=loss, solver=solver, C=C)
    assert model.certificate.solver == solver
    assert_optimal(model, *rows(), usual_optimum(loss, C))


@each_loss
def test_newton_needs_no_hessian_for_many_features(loss):
    X, y = rows(140, 400)
    model = train(X, y, loss=loss, solver="newton", tol=1e-5)
    assert_optimal(model, X, y, optimum(X, y, loss))


@each_loss
def test_unscaled_features_converge(loss):
    X, y = rows()
    X = sparse.csr_array(X.multiply(np.logspace(-1, 3, 10)), dtype=np.float32)
    model = train(X, y, loss=loss, solver="newton", C=100)
    assert_optimal(model, X, y, model.certificate.objectives[0])


@each_loss
def test_two_classes_share_one_lane(loss):
    X, y = rows(classes=2)
    model = train(X, y, loss=loss, C=3, solver="dual")
    assert model.lanes == 1
    assert_optimal(model, X, y, optimum(X, y, loss, 3))


@each_loss
@each_solver
def test_weights_count_as_copies_of_rows(loss, solver):
    X, y = rows()
    weights = np.random.default_rng(0).integers(3, size=len(y))
    weights[np.unique(y, return_index=True)[1]] = 1  # every class keeps a row
    model = train(X, y, weights=weights, class_weight={3: 2}, loss=loss, solver=solver)
    weights = weights * (1 + (y == 3))
    copies = np.repeat(np.arange(len(y)), weights)
    assert_optimal(model, X, y, optimum(X[copies], y[copies], loss), weights=weights)


@each_loss
@each_solver
def test_the_bias_is_a_feature_of_any_value(loss, solver):
    X, y = rows()
    model = train(X, y, loss=loss, solver=solver, bias_scale=4)
    assert_optimal(model, X, y, optimum(X, y, loss, constant=4), bias_scale=4)
    model = train(X, y, loss=loss, solver=solver, bias=False)  # some rows are empty
    assert_optimal(model, X, y, optimum(X, y, loss, constant=0))


@each_loss
@each_solver
def test_a_limit_on_passes_leaves_a_true_gap(loss, solver):
    model = train(*rows(), loss=loss, solver=solver, C=5, passes=1)
    assert (model.certificate.passes, model.certificate.converged) == (1, False)
    assert_honest(model, *rows(), usual_optimum(loss, 5))


@each_solver
def test_a_start_saves_passes(solver):
    options = {"loss": "softmax", "solver": solver, "C": 5}
    start = train(*rows(), loss="softmax", solver="newton", C=5, tol=1e-7)
    cold, warm = train(*rows(), **options), train(*rows(), start=start, **options)
    assert warm.certificate.passes <= 1 < cold.certificate.passes
    assert_optimal(warm, *rows(), start.certificate.objectives[0])


@each_loss
@each_solver
def test_a_stopped_run_goes_on_from_its_checkpoint(tmp_path, loss, solver):
    options = {"loss": loss, "solver": solver, "C": 5, "checkpoint": tmp_path}
    with pytest.raises(Stop):
        train(*rows(), progress=Reports(2), **options)
    model = train(*rows(), progress=(reports := Reports()), **options)
    assert reports.passes[0] >= (2 if solver == "dual" else 1)
    assert_optimal(model, *rows(), usual_optimum(loss, 5))


@each_loss
@each_solver
def test_streamed_rows_reach_the_same_optimum(monkeypatch, loss, solver):
    X, y = rows(4000)
    options = {"loss": loss, "solver": solver, "C": 0.1}
    resident = train(X, y, **options)
    assert (resident.weights == train(X, y, **options).weights).all()
    monkeypatch.setattr(plan, "resident_bytes", lambda *_: 1 << 40)
    assert_optimal(streamed(X, y, **options), X, y, resident.certificate.objectives[0])


def test_a_thousand_classes_train_within_the_least_budget():
    X, y = rows(12_000, 40, 1001)  # their duals alone would fill it
    model = streamed(X, y, loss="softmax", C=0.1)
    assert model.certificate.converged
    reached = objective(X, y, model.coefficients(), model.bias, "softmax", 0.1)
    assert model.certificate.objectives[0] == pytest.approx(reached, rel=1e-6)


def test_weights_that_do_not_fit_are_refused():
    X, y = sparse.eye_array(30_000, dtype=np.float32, format="csr"), np.arange(30_000) % 1001
    with pytest.raises(margrave.MargraveError, match="holds all the weights"):
        train(X, y, loss="softmax", memory=LEAST)


def test_a_saved_model_keeps_its_one_gap(tmp_path):
    model = train(*rows(), loss="crammer_singer", solver="dual")
    model.save(tmp_path / "model")
    assert margrave.load(tmp_path / "model").certificate.gaps.tolist() == [model.certificate.gap]
