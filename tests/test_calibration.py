"""Calibrated probabilities, and how `evaluate` measures them."""

from dataclasses import replace

import numpy as np
import pytest
from scipy.special import softmax
from sklearn.calibration import CalibratedClassifierCV, calibration_curve
from sklearn.metrics import confusion_matrix, log_loss
from sklearn.svm import LinearSVC
from test_tuning import TIGHT, rows

import margrave
from margrave import calibration


@pytest.mark.parametrize(("slopes", "offsets"), [([2, 2, 2], [0, 0, 0]), ([1, 2, 3], [1, 0, -1])])
def test_the_fit_recovers_what_made_the_labels(slopes, offsets):
    random = np.random.default_rng(0)
    logits = (scores := random.normal(size=(30_000, 3))) * slopes + offsets
    truth = (logits + random.gumbel(size=scores.shape)).argmax(axis=1)
    found = calibration.fit(scores, truth, np.ones(len(truth)))
    assert found.probabilities(scores) == pytest.approx(softmax(logits, axis=1), abs=0.03)


@pytest.mark.parametrize("spread", [0, 1, 1e20])
def test_separable_or_constant_scores_give_probabilities(spread):
    truth = np.arange(20) % 2
    scores = spread * (2 * np.eye(2)[truth] - 1)
    right = calibration.fit(scores, truth, np.ones(20)).probabilities(scores)[range(20), truth]
    assert right == pytest.approx(21 / 22 if spread else 0.5, abs=0.01)


@pytest.mark.parametrize("classes", [2, 3])
def test_log_loss_is_as_good_as_scikit_learns(classes, tmp_path):
    X, y, _ = rows(classes, 4000)
    (X, test), (y, truth) = (X[:2000], X[2000:]), np.split(y, 2)
    model = margrave.train(X, y, calibrate=True, class_weight={0: 5}, **TIGHT)
    peer = CalibratedClassifierCV(LinearSVC(class_weight={0: 5})).fit(X.toarray(), y)
    theirs = log_loss(truth, peer.predict_proba(test.toarray()))
    assert log_loss(truth, model.probabilities(test)) < 1.01 * theirs
    assert np.array_equal(model.weights, margrave.train(X, y, class_weight={0: 5}, **TIGHT).weights)
    model.save(tmp_path / "model")
    loaded = margrave.load(tmp_path / "model")
    assert np.array_equal(loaded.probabilities(test), model.probabilities(test))
    replace(model, calibration=calibration.Calibration(*np.ones((2, 2, 9)))).save(tmp_path / "m")
    with pytest.raises(margrave.ModelError, match="calibration"):
        margrave.load(tmp_path / "m")


def test_classes_of_one_row_are_calibrated():
    X = rows()[0][:3]
    assert margrave.train(X, [0, 1, 2], calibrate=True, **TIGHT).probabilities(
        X
    ).sum() == pytest.approx(3)


def test_evaluation_agrees_with_scikit_learn():
    X, y, _ = rows()
    model = margrave.train(X, y, calibrate=True)
    result, chances = model.evaluate(X, y), model.probabilities(X)
    assert result.log_loss == pytest.approx(log_loss(y, chances), 1e-5)
    matrix = [[result.confusion.get((a, b), 0) for b in "012"] for a in "012"]
    assert matrix == confusion_matrix(y, model.predict(X)).tolist()
    right, sure = calibration_curve(chances.argmax(axis=1) == y, chances.max(axis=1), n_bins=10)
    assert np.array(result.reliability)[:, :2] == pytest.approx(np.c_[sure, right])
    unseen = model.evaluate(X[:1], [9])
    assert unseen.confusion == {("9", str(model.predict(X[:1])[0])): 1}
    assert unseen.log_loss == pytest.approx(23 * np.log(2))
    assert margrave.train(X, y).evaluate(X, y).log_loss is None
