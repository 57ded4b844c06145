"""The default solver converges on every real classification set, with every loss."""

from functools import lru_cache

import numpy as np
import pytest
from reference import LOSSES, assert_optimal, objectives, objectives_of, train

import margrave

CHEAP = ["a9a", "w8a", "sofia-demo", "covtype15k", "covtype15k-raw", "letter", "connect-4"]
COSTLY = ["r52", "news20", "wordnet"]
CASES = [(name, C) for name in CHEAP for C in (0.01, 1, 100)] + [(name, 1) for name in COSTLY]


@lru_cache(maxsize=1)
def load(path):
    return margrave.load_svmlight(path)


@pytest.mark.parametrize("loss", LOSSES)
@pytest.mark.parametrize(("name", "C"), CASES)
@pytest.mark.slow
def test_auto_converges(shared, name, C, loss):
    X, y = load(shared / "data" / f"{name}.train.xz")
    model = train(X, y, loss=loss, C=C)
    assert model.certificate.converged, model.certificate
    rounding = model.options["tol"] / 20  # of margins in float32
    np.testing.assert_allclose(model.certificate.objectives, objectives_of(model, X, y), rounding)


@pytest.mark.parametrize("name", ["a9a", "covtype15k", "sofia-demo"])
def test_objectives_and_test_predictions_agree_with_liblinear(shared, name):
    from sklearn.svm import LinearSVC

    X, y = load(shared / "data" / f"{name}.train.xz")
    model, peer = train(X, y), LinearSVC(dual=False, tol=1e-6).fit(X, y)
    best = objectives(X, y, peer.coef_, peer.intercept_, "squared_hinge")
    assert_optimal(model, X, y, best=best)
    np.testing.assert_allclose(model.certificate.objectives, best, rtol=1.001e-3)
    test, _ = margrave.load_svmlight(shared / "data" / f"{name}.test.xz", n_features=model.width)
    assert np.mean(model.predict(test) == peer.predict(test)) > 0.98
