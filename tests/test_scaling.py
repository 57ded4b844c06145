"""Scaled features, a bias of any value, LIBLINEAR's class weights, and warm starts."""

import numpy as np
import pytest
from reference import LOSSES, blobs, dense, objectives, optimum, train, write_svmlight
from scipy import sparse
from sklearn.preprocessing import MaxAbsScaler, StandardScaler
from streaming import clouds, streamed

import margrave


def unscaled(classes=3):
    """Columns of every size: some far from zero, some mostly zero, a constant and an empty one."""
    X, y = blobs(300, 10, classes, density=0.3)
    X = X.toarray()
    X[:, :4] = blobs(300, 4, classes, density=1)[0].toarray() + np.array([0, 5, -40, 300])
    X[::9, 1], X[:, 8], X[:, 9] = 0, 7, 0
    return (X * 10.0 ** np.arange(-4, 6)).astype(np.float32), y


def standardised(X, weights=None):
    """As scikit-learn does it, but without centring the columns that are mostly zero."""
    scaler = StandardScaler().fit(X := dense(X).astype(float), sample_weight=weights)
    centred = np.average(X != 0, axis=0, weights=weights) > 0.5
    return (X - scaler.mean_ * centred) / scaler.scale_


@pytest.mark.parametrize("layout", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("method", ["maxabs", "standard"])
def test_scaling_is_folded_into_the_model(method, layout):
    X, y = unscaled()
    given, kept = layout(X), X.copy()
    scaled = standardised(X) if method == "standard" else MaxAbsScaler().fit_transform(X)
    model, plain = train(given, y, scale=method, tol=1e-7), train(scaled, y, tol=1e-7)
    best = optimum(scaled, y, "squared_hinge")
    np.testing.assert_allclose(model.certificate.objectives, best, rtol=1e-5)
    np.testing.assert_allclose(model.scores(given), plain.scores(scaled), atol=3e-3)
    np.testing.assert_array_equal(dense(given), kept)


def test_scaling_counts_rows_by_their_weights():
    X, y = unscaled()
    weights = np.arange(300) % 3
    X[weights == 0, 0] = 1e30
    model = train(X, y, weights=weights, scale="standard", tol=1e-7)
    copies = train(X.repeat(weights, 0), y.repeat(weights), scale="standard", tol=1e-7)
    np.testing.assert_allclose(model.scores(X[1::3]), copies.scores(X[1::3]), atol=3e-3)


def test_without_a_bias_nothing_is_centred():
    X, y = unscaled()
    model = train(X, y, scale="standard", bias=False, tol=1e-6)
    scaled = StandardScaler(with_mean=False).fit_transform(X.astype(float))
    best = optimum(scaled, y, "squared_hinge", bias=False)
    np.testing.assert_allclose(model.certificate.objectives, best, rtol=1e-4)
    assert not model.bias.any()


@pytest.mark.parametrize("solver", ["dual", "newton"])
@pytest.mark.parametrize("layout", ["dense", "mixed"])
def test_streamed_rows_are_scaled_alike(layout, solver):
    X, y = clouds(layout)
    model = streamed(X, y, scale="standard", solver=solver, C=0.01)
    best = optimum(standardised(X), y, "squared_hinge", C=0.01)
    np.testing.assert_allclose(model.certificate.objectives, best, rtol=1.1e-3)
    assert np.mean(model.predict(X) == train(X, y, scale="standard", C=0.01).predict(X)) > 0.99


@pytest.mark.parametrize("memory", [None, "96M"])
def test_a_ranker_is_scaled(memory):
    X, y = clouds("mixed")
    X, qid = X * 10.0 ** (np.arange(60) % 7 - 3), np.arange(len(y)) // 10
    scaled = StandardScaler(with_mean=False).fit_transform(X.tocsr())
    model = train(X.tocsc(), y, qid=qid, scale="standard", memory=memory, tol=1e-6)
    assert model.certificate.out_of_core == bool(memory)
    expected = train(scaled, y, qid=qid, tol=1e-6).scores(scaled)
    np.testing.assert_allclose(model.scores(X), expected, atol=2e-3)


def test_the_command_scales(cli, tmp_path):
    X, y = unscaled()
    path, model = write_svmlight(tmp_path / "rows", X, y), tmp_path / "model"
    cli("train", path, "-o", model, "--scale", "standard", "--tol", "1e-7")
    expected = train(X, y, scale="standard", tol=1e-7).scores(X)
    np.testing.assert_allclose(margrave.load(model).scores(path), expected, atol=3e-3)


@pytest.mark.parametrize("solver", ["dual", "newton"])
@pytest.mark.parametrize("scale", [0.1, 5.0])
def test_the_bias_is_a_feature_of_any_value(scale, solver):
    X, y = blobs(classes=3)
    extended = np.column_stack([X.toarray(), np.full(len(y), scale)])
    model = train(X, y, bias_scale=scale, solver=solver, tol=1e-5)
    w = np.column_stack([model.coefficients(), model.bias / scale])
    reached = objectives(extended, y, w, np.zeros(3), "squared_hinge")
    np.testing.assert_allclose(model.certificate.objectives, reached, rtol=1e-5)
    np.testing.assert_allclose(reached, optimum(extended, y, "squared_hinge", bias=False), 2e-5)


@pytest.mark.parametrize("solver", ["dual", "newton"])
def test_a_positive_weight_counts_in_its_own_lane_only(solver):
    X, y = blobs(classes=3)
    model = train(X, y, positive_weight={1: 4}, solver=solver, tol=1e-5)
    best = optimum(X, y, "squared_hinge")
    best[1] = optimum(X, y, "squared_hinge", weights=np.where(y == 1, 4, 1))[1]
    np.testing.assert_allclose(model.certificate.objectives, best, rtol=2e-5)


def test_with_two_classes_a_positive_weight_is_a_class_weight():
    X, y = blobs()
    model = train(X, y, positive_weight={0: 3, 1: 0.5}, tol=1e-5)
    best = optimum(X, y, "squared_hinge", weights=np.where(y == 0, 3, 0.5))
    np.testing.assert_allclose(model.certificate.objectives, best, rtol=2e-5)


@pytest.mark.parametrize("scale", [None, "standard"])
@pytest.mark.parametrize("solver", ["auto", "dual", "newton"])
def test_a_start_near_the_optimum_saves_passes(solver, scale):
    X, y = blobs(classes=3)
    options = {"solver": solver, "scale": scale, "C": 0.3}
    cold = train(X, y, **options)
    warm = train(X, y, start=train(X, y, tol=1e-7, **options), **options)
    assert warm.certificate.converged
    assert warm.certificate.passes < cold.certificate.passes
    assert warm.certificate.objective == pytest.approx(cold.certificate.objective, rel=1e-3)


@pytest.mark.parametrize("loss", LOSSES)
@pytest.mark.parametrize("solver", ["dual", "newton"])
def test_any_start_ends_at_the_optimum(solver, loss):
    X, y = blobs(classes=3)
    other = train(blobs(features=20, classes=3, seed=1), C=100)
    model = train(X, y, start=other, solver=solver, loss=loss)
    np.testing.assert_allclose(model.certificate.objectives, optimum(X, y, loss), rtol=1.1e-3)


def test_a_start_must_have_the_same_classes():
    with pytest.raises(margrave.OptionError, match="other classes"):
        train(blobs(classes=3), start=train(blobs(classes=4)))
