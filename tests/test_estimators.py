"""The estimators against scikit-learn's, and in its tools."""

import pickle
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

import margrave

sklearn = pytest.importorskip("sklearn")

from sklearn.base import clone  # noqa: E402
from sklearn.linear_model import Ridge  # noqa: E402
from sklearn.model_selection import GridSearchCV, GroupKFold  # noqa: E402
from sklearn.pipeline import make_pipeline  # noqa: E402
from sklearn.preprocessing import StandardScaler  # noqa: E402
from sklearn.svm import LinearSVC  # noqa: E402

from margrave import (  # noqa: E402
    LinearClassifier,
    LinearRanker,
    LinearRegressor,
    OnlineClassifier,
    SampledClassifier,
)

RANDOM = np.random.default_rng(0)
X = RANDOM.normal(size=(240, 6)).astype(np.float32)
MERIT = X @ RANDOM.normal(size=(6, 3)) + RANDOM.normal(size=(240, 3))
Y, WEIGHTS, QID = MERIT.argmax(axis=1), RANDOM.integers(4, size=240), np.arange(240) // 12


@pytest.mark.parametrize("y", [Y, np.array(["no", "yes"])[Y % 2]], ids=["three", "two"])
def test_linear_svc_is_replaced_by_one_word(y):
    given = {"C": 0.3, "dual": False, "intercept_scaling": 2, "tol": 1e-9, "max_iter": 1000}
    ours, theirs = (kind(**given).fit(X, y, WEIGHTS) for kind in (LinearClassifier, LinearSVC))
    assert_allclose(ours.coef_, theirs.coef_, atol=1e-3)
    assert_allclose(ours.intercept_, theirs.intercept_, atol=1e-3)
    assert_allclose(ours.decision_function(X), theirs.decision_function(X), atol=1e-2)
    assert_allclose(ours.decision_function(X[:1]), theirs.decision_function(X[:1]), atol=1e-2)
    assert_array_equal(ours.classes_, theirs.classes_)
    assert ours.score(X, y) == theirs.score(X, y)
    assert ours.certificate_.gap <= 1e-9


def test_the_regressor_finds_ridge():
    ours = LinearRegressor(C=0.05, fit_intercept=False, tol=1e-9).fit(X, MERIT[:, 0], WEIGHTS)
    theirs = Ridge(alpha=10, fit_intercept=False).fit(X, MERIT[:, 0], WEIGHTS)
    assert_allclose(ours.coef_, theirs.coef_, atol=1e-3)
    assert_allclose(ours.predict(X[:1]), theirs.predict(X[:1]), atol=1e-2)


@pytest.mark.parametrize("kind", [LinearClassifier, LinearRegressor])
def test_a_weight_acts_as_repeated_rows(kind):
    weighted = kind(tol=1e-9).fit(X, Y, sample_weight=WEIGHTS)
    repeated = kind(tol=1e-9).fit(X.repeat(WEIGHTS, axis=0), Y.repeat(WEIGHTS))
    assert_allclose(weighted.coef_, repeated.coef_, atol=1e-3)


def test_an_indicator_gives_a_classifier_for_each_label():
    tags = MERIT > 1
    ours = LinearClassifier(tol=1e-9).fit(X, sparse.csr_array(tags))
    theirs = [LinearSVC(tol=1e-9).fit(X, column).coef_[0] for column in tags.T]
    assert_allclose(ours.coef_, theirs, atol=1e-3)
    assert_array_equal(ours.predict(X), ours.decision_function(X) > 0)
    assert_array_equal(ours.predict(X[:1]), ours.predict(X)[:1])


@pytest.mark.parametrize("kind", [LinearClassifier, LinearRegressor, LinearRanker])
def test_a_warm_start_goes_on_from_the_last_fit(kind):
    estimator = kind(warm_start=True, tol=1e-6)
    cold = estimator.fit(X, Y).certificate_
    warm = estimator.fit(X, Y).certificate_
    assert warm.passes < cold.passes
    assert warm.objective == pytest.approx(cold.objective, rel=1e-6)


def test_a_sampled_warm_start_goes_on_with_the_schedule():
    halves = SampledClassifier(iterations=500, alpha=0.1, warm_start=True).fit(X, Y).fit(X, Y)
    whole = SampledClassifier(iterations=1000, alpha=0.1).fit(X, Y)
    assert_allclose(halves.coef_, whole.coef_, atol=1e-4)
    with pytest.raises(margrave.OptionError, match="other classes"):
        halves.fit(X, Y + 1)


def test_stopping_at_max_iter_warns():
    with pytest.warns(margrave.ConvergenceWarning, match="max_iter"):
        LinearClassifier(max_iter=1, tol=1e-9).fit(X, Y)


def test_only_some_models_have_probabilities():
    for estimator in LinearClassifier(), OnlineClassifier("hinge"), SampledClassifier():
        assert not hasattr(estimator, "predict_proba")
    for estimator in LinearClassifier(calibrate=True), SampledClassifier("logreg"):
        assert hasattr(estimator, "predict_proba")
    fitted = OnlineClassifier("log_loss").fit(X, Y).set_params(loss="hinge")
    assert_allclose(fitted.predict_proba(X).sum(axis=1), 1, rtol=1e-5)


def test_grid_search_over_a_pipeline():
    def search(classifier):
        pipeline = make_pipeline(StandardScaler(), classifier)
        return GridSearchCV(pipeline, {f"{pipeline.steps[1][0]}__C": [1e-4, 1]}, cv=2).fit(X, Y)

    ours, theirs = search(LinearClassifier(tol=1e-9)), search(LinearSVC(tol=1e-9))
    assert_allclose(ours.cv_results_["mean_test_score"], theirs.cv_results_["mean_test_score"])
    assert_array_equal(pickle.loads(pickle.dumps(ours)).predict(X), theirs.predict(X))


def test_grid_search_routes_queries_to_a_ranker():
    grades = np.digitize(MERIT[:, 0], [-1, 1])
    with sklearn.config_context(enable_metadata_routing=True):
        ranker = LinearRanker().set_fit_request(qid=True).set_score_request(qid=True)
        search = GridSearchCV(ranker, {"C": [1]}, cv=GroupKFold(2))
        search.fit(X, grades, qid=QID, groups=QID)
    assert search.best_score_ > 0.9
    assert_array_equal(search.predict(X), margrave.train(X, grades, qid=QID).predict(X))


def test_paths_and_stores_and_the_command_line(pets, cli, tmp_path):
    margrave.split(pets / "train", tmp_path / "store")
    rows, labels = margrave.load_svmlight(pets / "test")
    for source in pets / "train", str(tmp_path / "store"):
        fitted = LinearClassifier().fit(source)
        assert_array_equal(fitted.predict(pets / "test"), fitted.predict(rows))
        assert fitted.score(pets / "test") == fitted.score(rows, labels) > 0.6
    fitted.save(tmp_path / "model")
    cli("predict", tmp_path / "model", pets / "test", "-o", tmp_path / "labels")
    assert (tmp_path / "labels").read_text().split() == fitted.predict(rows).tolist()


@pytest.mark.parametrize("layout", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("labels", [np.array(["a", "b", "c"]), np.array([3.0, 1.0, 2.0])])
def test_batches_give_the_model_of_one_pass(layout, labels):
    order = np.append(np.argsort(Y[:60]), np.arange(60, 240))  # the classes come one by one
    rows, y, learner = X[order], labels[Y[order]], OnlineClassifier(shuffle=False)
    for start in range(0, 240, 8):
        part = slice(start, start + 8)
        learner.partial_fit(layout(rows[part]), y[part], sample_weight=1 + WEIGHTS[part])
        if start % 64 == 0:
            learner = pickle.loads(pickle.dumps(learner))
    whole = margrave.train(rows, y, weights=1 + WEIGHTS, solver="online", in_order=True)
    assert_array_equal(learner.coef_, whole.coefficients())
    assert_array_equal(learner.classes_, whole.classes.values, strict=True)


def test_partial_fit_goes_on_from_fit_files_and_saved_models(pets, tmp_path):
    rows, y = margrave.load_svmlight(pets / "test")
    learner = OnlineClassifier(shuffle=False).fit(pets / "train")
    early = learner.partial_fit(rows.toarray(), y).model_
    learner.partial_fit(pets / "train")
    early.save(tmp_path / "early")
    resumed = margrave.train(pets / "train", resume=tmp_path / "early", in_order=True)
    whole = OnlineClassifier(shuffle=False).fit([pets / "train", pets / "test", pets / "train"])
    assert_array_equal(learner.coef_, whole.coef_)
    assert_array_equal(resumed.coefficients(), whole.coef_)


def test_partial_fit_sums_repeated_columns_and_changes_no_input():
    halves = np.repeat(X, 2, axis=1).ravel() / 2, np.tile(np.arange(6).repeat(2), 240)
    repeats = sparse.csr_array((*halves, np.arange(241) * 12))
    before = repeats.copy()
    ours, plain = (OnlineClassifier().partial_fit(m, Y) for m in (repeats, sparse.csr_array(X)))
    assert_array_equal(ours.coef_, plain.coef_)
    assert_array_equal(repeats.indices, before.indices)


def test_a_refused_batch_leaves_the_learner_whole():
    y = Y % 2
    learner = OnlineClassifier().partial_fit(X, y, classes=[0, 1, 7])
    expected = clone(learner).partial_fit(X, y, classes=[0, 1, 7]).partial_fit(X, y)
    for bad in (X * np.nan, y), (X[:, :5], y), (X, y[1:] + 9):
        with pytest.raises(ValueError, match=r"NaN|5 features|239 labels"):
            learner.partial_fit(*bad)
    with pytest.raises(margrave.OptionError, match="fit anew"):
        learner.set_params(loss="hinge").partial_fit(X, y)
    learner.set_params(loss="logistic", n_jobs=1).partial_fit(X, y)
    assert_array_equal(learner.coef_, expected.coef_)
    assert learner.classes_.tolist() == [0, 1, 7]


def test_one_class_so_far_is_not_yet_a_model():
    learner = OnlineClassifier().partial_fit(X[:5], np.zeros(5))
    assert not hasattr(learner, "coef_")
    with pytest.raises(sklearn.exceptions.NotFittedError, match="only one class"):
        learner.predict(X)


def test_without_scikit_learn_the_message_names_the_extra():
    code = "import sys; sys.modules['sklearn'] = None; from margrave import *; import margrave; "
    command = [sys.executable, "-c", code + "margrave.LinearClassifier"]
    assert (
        "extra `sklearn`: pip install scikit-learn"
        in subprocess.run(command, capture_output=True, text=True).stderr
    )


def test_the_examples_of_serving(tmp_path, monkeypatch):
    page = (Path(__file__).parent.parent / "docs" / "serving.md").read_text()
    words = {"sport": "the match ended with a late goal", "money": "shares fell as rates rose"}
    lines = (f"{label}\t{text} {n}\n" for n in range(1100) for label, text in words.items())
    (tmp_path / "news.tsv").write_text("".join(lines))
    monkeypatch.chdir(tmp_path)
    examples = re.findall(r"```python\n(.*?)```", page.partition("## Raw text")[2], re.DOTALL)
    assert len(examples) == 3
    for example in examples:
        exec(example, names := {})
        assert names["label"] == "sport"
