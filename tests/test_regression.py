"""Real-valued targets, from text to metrics."""

import json
from functools import cache

import numpy as np
import pytest
from reference import blobs, train
from scipy import sparse
from sklearn import metrics
from streaming import LEAST, clouds, streamed

import margrave
from margrave import DataError
from margrave.data.chunks import concatenate
from margrave.data.inputs import open_paths

TASK = {"task": "regress"}
# Each loss's power and epsilon, and LIBLINEAR's solver of it.
LOSSES = {
    "squared": (2, 0.0, 11),
    "squared_epsilon_insensitive": (2, 0.1, 11),
    "epsilon_insensitive": (1, 0.1, 13),
}


def targets(X):
    random = np.random.default_rng(2)
    return X @ random.normal(size=X.shape[1]) + 3 + 0.3 * random.normal(size=X.shape[0])


@cache
def sample():
    X, _ = blobs(300)
    return X, targets(X)


@pytest.fixture
def text(tmp_path):
    margrave.dump_svmlight(*sample(), tmp_path / "text")
    return tmp_path / "text"


def objective(X, y, w, b, loss, weights=1.0):
    power, epsilon, _ = LOSSES[loss]
    w, b = np.float64(w), float(b)
    excess = np.maximum(abs(X @ w + b - y) - epsilon, 0)
    return (w @ w + b * b) / 2 + np.sum(weights * excess**power)


def assert_no_worse(model, X, y, peer, weights=1.0):
    """The certificate is of the saved weights, and the peer's do not beat its bound."""
    loss, proof = model.options["loss"], model.certificate
    reached = objective(X, y, model.coefficients()[0], model.bias[0], loss, weights)
    theirs = objective(X, y, peer[:-1], peer[-1], loss, weights)
    assert proof.converged
    assert proof.objective == pytest.approx(reached, rel=1e-4)
    assert reached * (1 - proof.gap) <= theirs * (1 + 1e-4)
    assert reached == pytest.approx(theirs, rel=1e-2)  # LIBLINEAR may stop at its limit of passes


def ridge(X, y, weights):
    rows = np.column_stack([X.toarray(), np.ones(len(y))])
    doubled = 2 * rows.T * weights
    return np.linalg.solve(np.eye(rows.shape[1]) + doubled @ rows, doubled @ y)


@pytest.mark.parametrize("loss", LOSSES)
@pytest.mark.parametrize("stream", [False, True])
def test_the_optimum_is_liblinears(loss, stream):
    liblinear = pytest.importorskip("liblinear.liblinearutil")
    X = clouds()[0] if stream else sample()[0]
    y, (_, epsilon, solver) = targets(X), LOSSES[loss]
    flags = f"-s {solver} -p {epsilon} -B 1 -e 1e-5 -q"
    w, b = liblinear.train(y, sparse.csr_matrix(X, dtype=np.float64), flags).get_decfun()
    model = (streamed if stream else train)(X, y, loss=loss, **TASK)
    assert_no_worse(model, X, y, np.append(w, b))


def test_weighted_text_and_stores_give_the_ridge_solution(tmp_path):
    X, _ = clouds()
    y, weights = targets(X), np.arange(X.shape[0]) % 3
    text, store = tmp_path / "text", tmp_path / "store"
    margrave.dump_svmlight(X, y, text)
    margrave.split(text, store, memory=LEAST, **TASK)
    for fit, data in (train, text), (streamed, text), (train, store), (streamed, store):
        assert_no_worse(fit(data, weights=weights, **TASK), X, y, ridge(X, y, weights), weights)
    assert_no_worse(streamed(store, **TASK), X, y, ridge(X, y, 1))
    np.testing.assert_array_equal(margrave.load_svmlight(store)[1], np.float32(y))


@pytest.mark.parametrize("solver", ["auto", "block"])
def test_a_store_of_numeric_classes_serves(tmp_path, solver):
    X, y = sample()[0], sample()[1].round()
    margrave.dump_svmlight(X, y, tmp_path / "text", query_id=np.arange(300) // 9)
    margrave.split(tmp_path / "text", tmp_path / "store")
    assert_no_worse(train(tmp_path / "store", solver=solver, **TASK), X, y, ridge(X, y, 1))


@pytest.mark.parametrize(("name", "features"), [("a.svm", "1:1"), ("a.vw", "| x")])
def test_targets_are_read_in_any_spelling(tmp_path, name, features):
    labels = ["+1", "-.5", "5.", "1e-3", "-2.5E+7", "0", "1e-300", "0.12345678901234567890123"]
    (tmp_path / name).write_text("".join(f"{label} {features}\r\n" for label in labels))
    grades = concatenate(open_paths(tmp_path / name, grades=True)).grades
    np.testing.assert_allclose(grades, list(map(float, labels)), rtol=1e-15)


@pytest.mark.parametrize(
    ("label", "cause"),
    [
        *[(label, "not a number") for label in ("cat", "nan", "1.2.3", "1e", "-", "3x")],
        ("1e39", "too large"),
        ("0,5", "decimal comma"),
        ("", "no label"),
    ],
)
def test_a_bad_target_is_refused(tmp_path, label, cause):
    (tmp_path / "bad").write_text(f"0.5 1:1\n{label} 1:2\n")
    with pytest.raises(DataError, match=f"line 2: .*{cause}"):
        train(tmp_path / "bad", **TASK)


def test_mismatches_are_refused(text, pets, tmp_path):
    margrave.split(text, tmp_path / "targets", **TASK)
    margrave.split(pets / "train", tmp_path / "words")
    for data in text, sample(), tmp_path / "targets":
        with pytest.raises(DataError, match="--task regress"):
            train(data)
    with pytest.raises(DataError, match="--task regress"):
        margrave.load(pets / "model").evaluate(tmp_path / "targets")
    with pytest.raises(DataError, match="not a number"):
        train(tmp_path / "words", **TASK)
    with pytest.raises(DataError, match=r"y\[1\] is NaN"):
        train(np.eye(2), [1, np.nan], **TASK)


def test_targets_of_zero_give_weights_of_zero():
    model = train(sample()[0], np.zeros(300), **TASK)
    assert model.certificate.converged
    assert not model.predict(sample()[0]).any()
    assert model.evaluate(sample()[0], np.zeros(300)).r2 == 1


def test_the_commands(cli, capfd, text, tmp_path):
    (X, y), path = sample(), tmp_path / "model"
    assert "RMSE" in cli("train", text, "-o", path, "--task", "regress", "--test", text).stdout
    model = margrave.load(path)
    values = model.predict(X)
    np.testing.assert_allclose(values, X @ model.coefficients()[0] + model.bias, atol=1e-5)
    cli("predict", path, text)
    written = np.loadtxt(capfd.readouterr().out.splitlines())
    np.testing.assert_allclose(written, values, rtol=1e-6)
    expected = {
        "rmse": metrics.root_mean_squared_error(y, values),
        "mae": metrics.mean_absolute_error(y, values),
        "r2": metrics.r2_score(y, values),
    }
    reports = model.evaluate(X, y).summary(), model.evaluate(text, chunk_bytes=999).summary()
    for report in *reports, json.loads(cli("evaluate", path, text, "--json").stdout):
        assert {name: report[name] for name in expected} == pytest.approx(expected)
    assert "A regressor" in cli("inspect", path).stdout
    sides = json.loads(cli("inspect", path, "--json").stdout)["target"]
    assert sides["lower"]["bias"] == sides["higher"]["bias"] == model.bias[0] != 0
    assert "no labels" in cli("predict", path, text, "--top", 1, status=1).stderr
    assert "logistic" in cli("predict", path, text, "--probabilities", status=1).stderr


def test_whole_targets_taken_for_classes_bring_a_warning(recwarn):
    X, _ = sample()
    margrave.train(X, np.arange(300), solver="online", task="classify")
    assert not recwarn
    with pytest.warns(UserWarning, match="300 classes.* regress"):
        margrave.train(X, np.arange(300), solver="online")
    with pytest.warns(UserWarning, match="112 classes.* regress"):
        margrave.tune(X, np.arange(300) % 112, grid=[0.01], folds=2)


def test_tuning_reaches_the_c_that_large_targets_need():
    X, y = sample()
    found = margrave.tune(X, 1e4 * (y + 30), loss="epsilon_insensitive", folds=2, **TASK)
    assert found.model.evaluate(X, 1e4 * (y + 30)).r2 > 0.5
