"""Rows with any number of labels, from text to metrics."""

import json
import sys
from functools import cache

import numpy as np
import pytest
from reference import blobs, objectives, train
from scipy import sparse
from scipy.special import expit, softmax
from sklearn.datasets import dump_svmlight_file, load_svmlight_file
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import accuracy_score, f1_score
from streaming import LEAST, LEAST_FOR_COMMAND, MIB, clouds, streamed, trained

import margrave
from margrave import DataError, OptionError
from margrave.data.chunks import concatenate
from margrave.data.input_formats import format_of
from margrave.data.inputs import open_paths
from margrave.data.labels import classes_of_array
from margrave.data.tags import rows_of
from margrave.options import SourceOptions

TASK = {"task": "multilabel"}


def indicator(X, labels=5):
    random = np.random.default_rng(1)
    scores = X @ random.normal(size=(X.shape[1], labels))
    return (scores / scores.std() + 0.5 * random.normal(size=scores.shape) > 0.6).astype(int)


def sets_of(Y):
    return [tuple(np.flatnonzero(row).tolist()) for row in Y]


@cache
def sample():
    X, _ = blobs(300)
    return X, indicator(X)


@cache
def fitted():
    return train(*sample(), loss="logistic", **TASK)


@pytest.fixture
def text(tmp_path):
    dump_svmlight_file(*sample(), str(tmp_path / "text"), multilabel=True)
    return tmp_path / "text"


def assert_optimal(model, X, Y, weights=None):
    """Each label's objective is the certificate's, and that which LIBLINEAR reaches."""
    w, b, weights = (
        model.coefficients(),
        model.bias,
        np.ones(len(Y)) if weights is None else weights,
    )
    assert model.certificate.converged
    for lane, y in enumerate(Y.T):
        peer = LogisticRegression(solver="liblinear").fit(X, y, weights)
        best = objectives(X, y, peer.coef_, peer.intercept_, "logistic", weights=weights)
        reached = objectives(X, y, w[[lane]], b[[lane]], "logistic", weights=weights)
        assert reached == pytest.approx(model.certificate.objectives[lane], rel=1e-5)
        assert reached == pytest.approx(best, rel=1.1e-3)


@pytest.mark.parametrize("labels", [1, 2, 5])
def test_each_label_reaches_its_optimum(labels):
    X, Y = sample()
    model = train(X, Y[:, :labels], loss="logistic", **TASK)
    assert_optimal(model, X, Y[:, :labels])
    np.testing.assert_array_equal(model.predict(X), X @ model.coefficients().T + model.bias > 0)
    np.testing.assert_allclose(model.probabilities(X), expit(model.scores(X)), rtol=1e-5)


def test_streamed_rows_with_weights_reach_the_optimum(tmp_path):
    X, _ = clouds()
    Y, weights = indicator(X), np.arange(X.shape[0]) % 3
    margrave.dump_svmlight(X, Y, tmp_path / "text", multilabel=True)
    margrave.split(tmp_path / "text", tmp_path / "store", memory=LEAST, **TASK)
    for data in (X, Y), (tmp_path / "text",), (tmp_path / "store",):
        assert_optimal(streamed(*data, weights=weights, loss="logistic", **TASK), X, Y, weights)
    assert margrave.load_svmlight(tmp_path / "store", multilabel=True)[1] == sets_of(Y)


def test_every_form_of_y_gives_one_model(text):
    X, Y = sample()
    words = [{"abcde"[label] for label in row} for row in sets_of(Y)]
    for y in sparse.csc_array(Y), Y.astype(bool), Y.tolist(), sets_of(Y), words:
        model = train(X, y, loss="logistic", **TASK)
        np.testing.assert_array_equal(model.weights, fitted().weights)
    assert model.classes.names == tuple("abcde")
    assert_optimal(train(text, loss="logistic", **TASK), X, Y)


def test_a_column_that_is_never_or_always_set_keeps_its_lane():
    X, Y = sample()
    Y = np.column_stack([Y[:, :3], 0 * Y[:, 0], 0 * Y[:, 0] + 1])
    model = train(X, Y, loss="logistic", **TASK)
    assert model.certificate.converged
    np.testing.assert_array_equal(model.predict(X)[:, 3:], Y[:, 3:])


@pytest.mark.parametrize(
    ("y", "cause"),
    [
        ([0, 1, 2], "collection of labels"),
        (["ab", "c", "d"], "type str"),
        (np.array([[0, 2], [1, 0], [1, 1]]), "holds 2"),
        ([[1], [2]], "3 rows but 2"),
        ([[], [], []], "no row with a label"),
        ([[1.0], [np.nan], []], "finite"),
    ],
)
def test_a_bad_y_is_refused(y, cause):
    with pytest.raises(DataError, match=cause):
        train(np.eye(3), y, **TASK)


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.svm", "\ufeff9,1,9 1:1\r\n 2:1\r\n# note\r\n1.0,+1,3,\r\n\r\n3 qid:4 1:2 # 5,6"),
        ("a.vw", "9,1,9 |a x\n|a y\n1.0,+1,3, 2 |\n3 'tag |a x z"),
    ],
)
@pytest.mark.parametrize("chunk_bytes", [16, 1000])
def test_lists_are_read(tmp_path, name, content, chunk_bytes):
    (path := tmp_path / name).write_bytes(content.encode())
    assert margrave.load_svmlight(path, multilabel=True)[1] == [(1, 9), (), (1, 3), (3,)]
    crossed = format_of([str(path)], SourceOptions(interactions=["aa"] * name.count(".vw")))
    reader = open_paths(path, crossed, multilabel=True, chunk_bytes=chunk_bytes)
    tags = concatenate(reader).tags
    assert rows_of(tags).tolist() == [0, 0, 2, 2, 2, 3]
    assert [reader.spellings[at] for at in tags.classes] == ["9", "1", "1.0", "+1", "3", "3"]


def test_real_files_load_as_in_scikit_learn(shared):
    for path in "formats/sklearn-svmlight_multilabel.txt", "data/delicious.test.xz":
        X, y = margrave.load_svmlight(shared / path, multilabel=True)
        with margrave.data.sources.Stream(str(shared / path)) as stream:
            theirs = load_svmlight_file(stream._file, multilabel=True, zero_based=True)
        assert y == theirs[1]
        assert abs(X - theirs[0]).max() < 1e-6


@pytest.mark.parametrize(
    ("content", "flags", "cause"),
    [
        ("1 1:1\n1,2 3:1", [], "line 2: .*--task multilabel"),
        ("1,2 1:1\n 3:1", [], "--task multilabel"),
        ("1 1:1\n1,2", [], "--task multilabel"),
        ("1,5,7\n0,2,3", ["--task", "multilabel"], "CSV"),
        ("1 1:1\n1, 2 3:1", ["--task", "multilabel"], "line 2: .*commas alone"),
        ("1 1:1\n2,nan 3:1", ["--task", "multilabel"], "line 2: .*NaN"),
    ],
)
def test_bad_lists_are_refused(tmp_path, content, flags, cause):
    (tmp_path / "bad").write_text(content)
    with pytest.raises(DataError, match=cause):
        train(tmp_path / "bad", **TASK if flags else {})


def test_metrics_are_scikit_learns(text):
    (X, Y), model = sample(), fitted()
    predicted, order = model.predict(X), np.argsort(-model.scores(X), axis=1, kind="stable")
    for data in (X, Y), (X, sets_of(Y)), (text,):
        result = model.evaluate(*data, k=[1, 3, 7], **{"chunk_bytes": 999})
        assert result.micro_f1 == pytest.approx(f1_score(Y, predicted, average="micro"))
        assert result.macro_f1 == pytest.approx(f1_score(Y, predicted, average="macro"))
        assert result.subset_accuracy == pytest.approx(accuracy_score(Y, predicted))
        hits = np.take_along_axis(Y, order, 1)
        assert result.precision == pytest.approx(
            {k: hits[:, :k].sum() / k / 300 for k in (1, 3, 7)}
        )
    np.testing.assert_array_equal(model.top(X, 3), order[:, :3])


def test_unseen_labels_are_missed():
    (X, Y), model = sample(), fitted()
    wider = np.column_stack([Y, np.arange(300) < 40])
    result = model.evaluate(X, sets_of(wider))
    predicted = np.column_stack([model.predict(X), np.zeros(300)])
    assert result.unseen_labels == {"5": 40}
    assert result.micro_f1 == pytest.approx(f1_score(wider, predicted, average="micro"))
    assert result.macro_f1 == pytest.approx(f1_score(wider, predicted, average="macro"))
    with pytest.raises(DataError, match="6 columns"):
        model.evaluate(X, wider)


def test_the_commands(cli, capfd, text, tmp_path):
    path, store, X = tmp_path / "model", tmp_path / "store", sample()[0]
    cli("split", text, "-o", store, "--task", "multilabel")
    assert "--task multilabel" in cli("train", store, "-o", path, status=1).stderr
    flags = "--task", "multilabel", "--loss", "logistic", "--threads", 2
    shown = cli("train", store, "-o", path, *flags, "--test", text).stdout
    assert "5 labels" in shown
    assert "precision@5" in shown
    model = margrave.load(path)
    lines = [",".join(map(str, row)) for row in sets_of(model.predict(X))]
    assert "" in lines
    cli("predict", path, store)
    assert capfd.readouterr().out.splitlines() == lines
    cli("predict", path, text, "--top", 2, "--probabilities")
    best = np.loadtxt(capfd.readouterr().out.replace(":", ",").splitlines(), delimiter=",")
    np.testing.assert_array_equal(best[:, ::2], model.top(X, 2))
    np.testing.assert_allclose(best[:, 1], model.probabilities(X).max(axis=1), rtol=1e-5)
    report = json.loads(cli("evaluate", path, store, "--json").stdout)
    assert report["precision@3"] == model.evaluate(*sample()).precision[3]
    assert "Label" in cli("evaluate", path, text, "-k", 2).stdout
    assert "5 labels" in cli("inspect", path).stdout
    assert "be resumed" in cli("train", text, "-o", store, "--resume", path, status=2).stderr


def test_top_serves_classes_too(cli, capfd, pets):
    model = margrave.load(pets / "model")
    expected = model.classes.values[np.argsort(-model.scores(pets / "test"), axis=1)]
    np.testing.assert_array_equal(model.top(pets / "test", 9), expected)
    cli("predict", pets / "model", pets / "test", "--top", 2)
    assert capfd.readouterr().out.splitlines() == [",".join(row[:2]) for row in expected]


def test_a_store_of_classes_has_one_label_a_row(pets, tmp_path):
    margrave.split(pets / "train", tmp_path / "store")
    expected = margrave.load(pets / "model").certificate.objectives
    for solver in "auto", "block":
        model = train(tmp_path / "store", loss="logistic", solver=solver, **TASK)
        np.testing.assert_allclose(model.certificate.objectives, expected, rtol=2e-3)


def test_a_checkpoint_knows_its_labels(tmp_path):
    X, Y = sample()
    train(X, Y, loss="logistic", checkpoint=tmp_path, **TASK)
    with pytest.raises((DataError, OptionError), match="checkpoint"):
        train(X, Y[::-1], loss="logistic", checkpoint=tmp_path, **TASK)


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
@pytest.mark.slow
def test_long_lists_stay_within_the_least_budget(tmp_path):
    random, text = np.random.default_rng(0), tmp_path / "text"
    lines = (
        f"{','.join(map(str, row))} {row[0]}:1\n" for row in random.integers(16, size=(999, 30))
    )
    text.write_text("".join(lines) * 400)
    flags = "--task", "multilabel", "--solver", "dual", "--passes", 1, "--test", text
    report = trained(text, "-o", tmp_path / "model", "--memory", LEAST_FOR_COMMAND, *flags)
    assert report["out_of_core"]
    assert report["peak_memory"] <= 128 * MIB


@pytest.mark.parametrize("lanes", [1, 3])
def test_softmax_probabilities(lanes):
    classes, _ = classes_of_array(range(max(lanes, 2)))
    weights = np.float32([[1, -2, 300], [0.5, 0, -1]])[:, :lanes].copy()
    known = classes, 2, np.uint32([0, 1]), weights, np.zeros(lanes, np.float32)
    model, X = margrave.Model(*known, {"loss": "softmax"}, None), np.eye(2)
    np.testing.assert_allclose(model.probabilities(X), softmax(model.scores(X), axis=1), rtol=1e-5)
