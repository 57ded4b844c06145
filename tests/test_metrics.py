import pickle

import numpy as np
import pytest
from sklearn import metrics

import margrave
from margrave.data.tags import tags_of_indicator
from margrave.metrics.classes import Tally
from margrave.metrics.label_sets import LabelSetTally
from margrave.metrics.regression import ResidualTally
from margrave.metrics.roc import ROW_BYTES, RocTally


@pytest.mark.parametrize("seed", range(5))
def test_metrics_match_scikit_learn_across_chunks(seed):
    random = np.random.default_rng(seed)
    # Class 0 is never predicted, 3 never occurs, 4 does neither, and -1 and -2 are unseen.
    truth, predicted = random.integers(-2, 3, 200), random.integers(1, 4, 200)
    tally = Tally(list("01234"))
    for part in np.array_split(np.arange(200), 3):
        tally.add(truth[part], predicted[part])
        tally.add_unseen_labels({str(label): int(sum(truth[part] == label)) for label in (-1, -2)})
    result = tally.result()

    expected = metrics.classification_report(truth, predicted, output_dict=True, zero_division=0)
    assert result.accuracy == pytest.approx(expected["accuracy"])
    assert result.macro_f1 == pytest.approx(expected["macro avg"]["f1-score"])
    assert result.auc is None
    assert set(result.per_class) == {"-2", "-1", "0", "1", "2", "3"}
    for name, line in result.per_class.items():
        assert list(vars(line).values()) == pytest.approx(list(expected[name].values()))


@pytest.mark.parametrize("held", [700, 10**6])
@pytest.mark.parametrize("kind", ["distinct", "tied", "sorted", "all equal"])
def test_auc_is_scikit_learns_in_memory_and_on_disk(kind, held, tmp_path):
    random = np.random.default_rng(0)
    truth, weights = random.random(40_000) < 0.3, random.integers(4, size=40_000) / 2
    scores = np.float32(truth + random.normal(size=40_000))
    kinds = {"tied": scores.round(), "sorted": np.sort(scores), "all equal": 0 * scores}
    scores = kinds.get(kind, scores)
    tallies = [RocTally(held * ROW_BYTES, str(tmp_path)) for _ in range(2)]
    for number, part in enumerate(np.array_split(np.arange(40_000), 60)):
        tallies[number % 2].add(scores[part], truth[part], weights[part])
    tallies[0].merge(pickle.loads(pickle.dumps(tallies[1])))
    wanted = metrics.roc_auc_score(truth, scores, sample_weight=weights)
    assert tallies[0].area() == pytest.approx(wanted, 1e-12)


def test_evaluate_finds_the_same_auc_within_a_budget(tmp_path):
    (path := tmp_path / "rows").write_text("1 1:3\n0 1:1\n1 1:2\n0 1:2\n" * 100_000)
    model = margrave.train(path, solver="dual", passes=1)
    limits = {"memory": "96M", "work_dir": tmp_path / "work", "chunk_bytes": 1 << 16}
    assert model.evaluate(path, **limits).auc == 7 / 8
    assert (tmp_path / "work").is_dir()


def test_auc_is_undefined_for_one_class():
    tally = RocTally(1 << 20)
    assert tally.area() is None
    tally.add(np.ones(1), np.array([True]))
    assert tally.area() is None


def test_weighted_residuals_keep_their_digits_beside_a_large_mean():
    random = np.random.default_rng(0)
    targets, weights = 1e9 + random.normal(size=90), random.random(90)
    values, tally = targets + random.normal(size=90), ResidualTally()
    for part in np.array_split(np.arange(90), 3):
        tally.add(targets[part], values[part, None], weights[part])
    covariance = np.cov(targets, values, aweights=weights)
    found, given = tally.figures(), {"y_true": targets, "y_pred": values, "sample_weight": weights}
    assert found["r2"] == pytest.approx(metrics.r2_score(**given), abs=1e-6)
    assert found["mae"] == pytest.approx(metrics.mean_absolute_error(**given))
    correlation = covariance[0, 1] ** 2 / covariance.diagonal().prod()
    assert found["squared_correlation"] == pytest.approx(correlation)


def test_weighted_label_sets():
    random = np.random.default_rng(0)
    truth, weights = random.random((90, 4)) < 0.3, random.random(90)
    scores, tally = np.float32(truth - random.random((90, 4)) * 2 + 0.5), LabelSetTally("abcd", 1)
    tally.add(tags_of_indicator(truth), scores, weights)
    wanted = {
        f"{kind}_f1": metrics.f1_score(truth, scores > 0, average=kind, sample_weight=weights)
        for kind in ("micro", "macro")
    }
    wanted["precision@1"] = np.average(truth[range(90), scores.argmax(axis=1)], weights=weights)
    assert tally.figures() == pytest.approx(wanted)
