import numpy as np
import pytest
from sklearn import metrics

from margrave.metrics import Tally, roc_auc


@pytest.mark.parametrize("seed", range(5))
def test_metrics_match_scikit_learn_across_chunks(seed):
    random = np.random.default_rng(seed)
    # Class 0 is never predicted, 3 never occurs, 4 does neither, and -1 and -2 are unseen.
    truth, predicted = random.integers(-2, 3, 200), random.integers(1, 4, 200)
    tally = Tally(list("01234"))
    for part in np.array_split(np.arange(200), 3):
        tally.add(truth[part], predicted[part], np.zeros((len(part), 5)))
        tally.add_unseen_labels({str(label): int(sum(truth[part] == label)) for label in (-1, -2)})
    result = tally.result()

    expected = metrics.classification_report(truth, predicted, output_dict=True, zero_division=0)
    assert result.accuracy == pytest.approx(expected["accuracy"])
    assert result.macro_f1 == pytest.approx(expected["macro avg"]["f1-score"])
    assert result.auc is None
    assert set(result.per_class) == {"-2", "-1", "0", "1", "2", "3"}
    for name, line in result.per_class.items():
        assert list(vars(line).values()) == pytest.approx(list(expected[name].values()))


def test_auc_counts_ties_as_scikit_learn_does():
    random = np.random.default_rng(0)
    truth = random.integers(2, size=500)
    scores = np.round(truth + random.normal(size=500))[:, None]
    tally = Tally(["no", "yes"])
    for part in np.array_split(np.arange(500), 4):
        tally.add(truth[part], (scores[part, 0] > 0).astype(int), scores[part])
    assert tally.result().auc == pytest.approx(metrics.roc_auc_score(truth, scores))


def test_auc_is_undefined_for_one_class():
    assert roc_auc(np.array([]), np.array([1.0])) is None
