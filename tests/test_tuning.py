"""Cross-validation against scikit-learn's folds and metrics, and against separate fits."""

import json
from functools import cache

import numpy as np
import pytest
from scipy import sparse
from sklearn import metrics
from sklearn.model_selection import GridSearchCV, GroupKFold, KFold, ShuffleSplit, StratifiedKFold
from sklearn.svm import LinearSVC
from streaming import LEAST, clouds, write_rows

import margrave
from margrave import DataError, OptionError
from margrave.tuning import DEFAULT_GRID, cross_validate

pytestmark = pytest.mark.filterwarnings("ignore:The least populated class")

GRID = [0.02, 0.1, 1.0]
TIGHT = {"tol": 1e-8, "threads": 2, "solver": "dual"}  # which has the fewest kernels to compile
SHUFFLED = {"n_splits": 5, "shuffle": True, "random_state": 0}


@cache
def rows(classes=3, count=300):
    random = np.random.default_rng(classes)
    X = sparse.random_array((count, 40), density=0.15, format="csr", dtype="f4", random_state=1)
    scores = X @ random.normal(size=(40, classes)) + random.normal(size=(count, classes)) / 2
    return X, scores.argmax(axis=1), scores


def separately(X, y, splits, score, weights=None, **options):
    """[C, fold] of `score(model, test)`."""
    weights, splits = np.ones(X.shape[0]) if weights is None else weights, list(splits)
    return [
        [
            score(margrave.train(X[fit], y[fit], weights=weights[fit], C=C, **options), test)
            for fit, test in splits
        ]
        for C in GRID
    ]


def by_fold(found):
    return np.array([point.folds for point in found.curve])


@pytest.mark.parametrize(
    ("classes", "options"),
    [
        (3, {"solver": "newton"}),
        (3, {}),
        (7, {"class_weight": {0: 3}, "bias_scale": 2}),
        (3, {"class_weight": "balanced", "scale": "standard"}),
    ],
)
def test_scores_are_those_of_separate_fits(classes, options):
    (X, y, _), options = rows(classes), TIGHT | options
    weights = np.random.default_rng(0).integers(4, size=len(y))

    def score(model, test):
        return metrics.accuracy_score(y[test], model.predict(X[test]), sample_weight=weights[test])

    found = margrave.tune(X, y, grid=GRID, weights=weights, **options)
    wanted = separately(X, y, StratifiedKFold(**SHUFFLED).split(X, y), score, weights, **options)
    assert by_fold(found) == pytest.approx(np.array(wanted))
    assert GRID[by_fold(found).mean(axis=1).argmax()] == found.C
    plain = margrave.train(X, y, weights=weights, C=found.C, **options)
    assert np.array_equal(found.model.weights, plain.weights)


def test_a_start_from_the_last_c_keeps_certificates_true():
    from margrave.training.folds import lanes
    from margrave.training.folds.dealing import Dealing
    from margrave.training.folds.rows import RowFolds
    from margrave.tuning import tuning_run

    (X, y, _), folds = rows(7), np.arange(300) % 5
    run = tuning_run({"solver": "dual", "tol": 1e-4, "threads": 2}, None)
    loaded = RowFolds(run, X, y, None, Dealing.of(folds, 0)).loaded
    for (C,), problem, _ in lanes.solve(run, loaded, folds, [0.25, 0.5, 1.0]):
        best = margrave.train(X[folds != 4], y[folds != 4], C=C, **TIGHT).certificate.objectives
        assert problem.prepare
        assert (problem.bounds[-7:] <= best * (1 + 1e-6)).all()
        assert problem.objectives[-7:] == pytest.approx(best, 1.1e-4)


@pytest.mark.parametrize(
    ("metric", "reference", "output"),
    [
        ("balanced_accuracy", metrics.balanced_accuracy_score, "predict"),
        ("macro_f1", lambda *a, **k: metrics.f1_score(*a, average="macro", **k), "predict"),
        ("auc", lambda y, s, **k: metrics.roc_auc_score(y, s[:, 1], **k), "scores"),
        ("log_loss", metrics.log_loss, "probabilities"),
    ],
)
def test_metrics_of_classes(metric, reference, output):
    (X, y, _), options = rows(2), TIGHT | {"loss": "logistic"}
    weights = np.random.default_rng(0).random(len(y))

    def score(model, test):
        return reference(y[test], getattr(model, output)(X[test]), sample_weight=weights[test])

    found = cross_validate(X, y, grid=GRID, metric=metric, weights=weights, **options)
    wanted = separately(X, y, StratifiedKFold(**SHUFFLED).split(X, y), score, weights, **options)
    assert by_fold(found) == pytest.approx(np.array(wanted), abs=2e-3 if metric == "auc" else 1e-4)
    best = np.argmin if metric == "log_loss" else np.argmax
    assert GRID[best(by_fold(found).mean(axis=1))] == found.C


@pytest.mark.parametrize(
    ("task", "metric"),
    [
        ("regress", "rmse"),
        ("regress", "r2"),
        ("multilabel", "macro_f1"),
        ("multilabel", "precision@1"),
    ],
)
def test_other_tasks(task, metric):
    X, _, scores = rows()
    y = scores[:, 0] if task == "regress" else (scores > 0.3).astype(int)

    def score(model, test):
        return model.evaluate(X[test], y[test]).summary()[metric]

    found = cross_validate(X, y, grid=GRID, metric=metric, task=task, **TIGHT)
    wanted = separately(X, y, KFold(**SHUFFLED).split(X), score, task=task, **TIGHT)
    assert by_fold(found) == pytest.approx(np.array(wanted), abs=1e-4)


def test_folds_of_ranking_hold_whole_queries():
    (X, _, scores), qid = rows(), np.arange(300) % 20
    y = np.digitize(scores[:, 0], [0, 1])
    found = margrave.tune(X, y, qid=qid, grid=GRID, metric="ndcg@5", tol=1e-9)
    for fold, (_, queries) in enumerate(KFold(**SHUFFLED).split(range(20))):
        test = np.isin(qid, queries)
        model = margrave.train(X[~test], y[~test], qid=qid[~test], C=GRID[1], tol=1e-9)
        wanted = model.evaluate(X[test], y[test], qid=qid[test], k=5).ndcg[5]
        assert found.curve[1].folds[fold] == pytest.approx(wanted)
    assert found.model.task == "rank"
    assert by_fold(cross_validate(X, y, qid=qid % 3, grid=GRID)).shape == (3, 3)
    assert by_fold(cross_validate(X, y, task="rank", grid=GRID)).shape == (3, 5)


def test_pair_accuracy_tells_close_grades_apart():
    (X, y, _), given = rows(), {"qid": np.arange(300) % 20, "grid": [1], "metric": "pair_accuracy"}
    assert cross_validate(X, y + 1.7e9, **given).score == cross_validate(X, y, **given).score


def test_streamed_folds_of_ranking_hold_each_query_once():
    from margrave.training.folds.dealing import Dealing
    from margrave.tuning import tuning_run
    from margrave.tuning.queries import QueryFolds

    (X, y), qid = clouds(), np.arange(20_000) % 1001
    run = tuning_run({"task": "rank", "memory": LEAST, "tol": 1e-9, "threads": 2}, None)
    named = qid / 1001 + 2  # weights by which a row's query can be told
    dealt = QueryFolds(run, X.tocsc(), y, named, qid, Dealing.of(3, 0))
    held = [[] for _ in range(3)]
    for block in dealt.loaded.data.blocks(False):
        for fold, queries in enumerate(held):
            queries.append(np.rint((block.weights[dealt._holds(fold, block)] - 2) * 1001))
    assert len(held[0]) > 1
    held = [np.unique(np.concatenate(queries)) for queries in held]
    assert list(map(len, held)) == [334, 334, 333]
    assert np.array_equal(np.sort(np.concatenate(held)), range(1001))
    for queries, score in zip(held, dealt.points([0.01], "map")[0].folds, strict=True):
        test = np.isin(qid, queries)
        given = {"qid": qid[~test], "weights": named[~test], "C": 0.01, "tol": 1e-9}
        model = margrave.train(X[~test], y[~test], **given)
        assert score == pytest.approx(model.evaluate(X[test], y[test], qid=qid[test]).map, 1e-4)


def test_folds_that_stop_short_give_one_warning_and_leave_the_filters_alone(monkeypatch):
    (X, y, _), given = rows(), {"qid": np.arange(300) % 20, "grid": [1], "tol": 1e-15}
    with pytest.warns(margrave.ConvergenceWarning) as raised, monkeypatch.context() as patched:
        patched.delattr("warnings.catch_warnings")  # it is not safe among threads
        cross_validate(X, y, **given)
    assert len(raised) == 1


def test_a_splitter_takes_lists_of_labels():
    (X, _, scores), given = rows(), {"cv": KFold(3), "solver": "dual", "tol": 1e-8}
    lists = [np.flatnonzero(row > 0).tolist() for row in scores]
    found = margrave.LinearClassifierCV([1], multilabel=True, **given).fit(X, lists)
    wanted = margrave.LinearClassifierCV([1], **given).fit(X, scores > 0)
    assert found.best_score_ == pytest.approx(wanted.best_score_)


def test_rare_classes():
    X, y = rows()[0], np.minimum(rows()[1], 1)
    y[7] = 2

    def score(model, test):
        return np.mean(model.predict(X[test]) == y[test])

    found = margrave.tune(X, y, grid=GRID, **TIGHT)
    wanted = separately(X, y, StratifiedKFold(**SHUFFLED).split(X, y), score, **TIGHT)
    assert by_fold(found) == pytest.approx(np.array(wanted))
    assert len(found.model.classes) == 3
    lone = cross_validate(X, y == 2, grid=GRID, metric="auc", **TIGHT)
    assert sum(score is not None for score in lone.curve[0].folds) == 1
    assert by_fold(cross_validate(X[:3], [0, 1, 2], grid=[1], **TIGHT)).tolist() == [[0] * 3]


@pytest.mark.parametrize("factor", [1e-2, 1e2])
def test_the_default_grid_extends_until_its_best_is_inside(factor):
    X, _, scores = rows()
    found = cross_validate(X * np.float32(factor), scores[:, 0], task="regress", tol=1e-8)
    tried = [point.C for point in found.curve]
    assert set(DEFAULT_GRID) < set(tried) and tried[0] < found.C < tried[-1]
    assert (found.C > 8) == (factor < 1) and (np.diff(np.log2(tried)) == 1).all()


def test_streaming_keeps_the_folds():
    (X, y), options = clouds(), TIGHT | {"grid": [1e-3, 1e-2], "metric": "auc"}
    streamed = margrave.tune(X.tocsc(), y, memory=LEAST, **options)
    assert streamed.model.certificate.out_of_core
    assert by_fold(streamed) == pytest.approx(by_fold(cross_validate(X, y, **options)), abs=1e-4)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"C": 1}, "grid"),
        ({"grid": []}, "at least one"),
        ({"grid": [1, -1]}, "C must be"),
        ({"folds": 1}, "folds must be"),
        ({"folds": [0, 1]}, "300 rows"),
        ({"metric": "ndcg@10"}, "has the metrics"),
        ({"metric": "auc"}, "two classes"),
        ({"metric": "log_loss"}, "logistic"),
        ({"solver": "online"}, "no C"),
    ],
)
def test_refusals(options, message):
    with pytest.raises((OptionError, DataError), match=message):
        margrave.tune(*rows()[:2], **options)


@pytest.mark.parametrize("cv", [4, GroupKFold(5)])
def test_the_estimator_agrees_with_a_grid_search(cv):
    X, y, _ = rows()
    X = sparse.csr_matrix((X.data, X.indices.astype("i4"), X.indptr.astype("i4")), X.shape)
    groups = {} if cv == 4 else {"groups": np.arange(300) % 11}
    ours = margrave.LinearClassifierCV(GRID, cv=cv, tol=1e-9).fit(X, y, **groups)
    theirs = GridSearchCV(LinearSVC(tol=1e-10), {"C": GRID}, cv=cv).fit(X, y, **groups)
    assert ours.scores_.mean(axis=0) == pytest.approx(theirs.cv_results_["mean_test_score"])
    assert theirs.best_params_["C"] == ours.C_
    assert np.array_equal(ours.predict(X), theirs.predict(X))
    with pytest.raises(OptionError, match="exactly once"):
        margrave.LinearClassifierCV(cv=ShuffleSplit(random_state=0)).fit(X, y)


def test_command(cli, tmp_path):
    data, model = write_rows(tmp_path / "data", *rows()[:2]), tmp_path / "model"
    found = json.loads(cli("tune", data, "-o", model, "--test", data, "--json", "-q").stdout)
    assert found["test"] == json.loads(cli("evaluate", model, data, "--json").stdout)
    assert set(DEFAULT_GRID) <= {point["C"] for point in found["curve"]}
    assert found["score"] == max(point["score"] for point in found["curve"])
    assert margrave.load(model).options["C"] == found["C"]
    assert "best" in cli("tune", data, "-o", model, "--grid", "0.1,1", "--calibrate").stdout
    assert margrave.load(model).calibration
    cli("tune", data, "-o", model, "--report", model, status=2)
    cli("tune", data, "-o", model, "--grid", "1,x", status=2)
    assert "Tested on" in cli("tune", data, "-o", model, "--grid", 1, "--test", data).stdout
    cli("tune", data, "-o", tmp_path / "never", "--test", tmp_path / "missing", status=1)
    assert not (tmp_path / "never").exists()


def test_reports(cli, tmp_path):
    pytest.importorskip("matplotlib")
    data, model = write_rows(tmp_path / "data", *rows()[:2]), tmp_path / "model"
    cli("tune", data, "-o", model, "--calibrate", "--report", page := tmp_path / "page.html")
    assert "Best C" in page.read_text()
    assert "log loss" in cli("evaluate", model, data, "--report", page).stdout
    assert "Log loss" in page.read_text()
