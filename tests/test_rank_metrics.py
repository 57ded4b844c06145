"""Ranking metrics, against scikit-learn, trec_eval and the mean over all orders of ties."""

from itertools import permutations

import numpy as np
import pytest
from sklearn.metrics import average_precision_score, ndcg_score

from margrave import Model, OptionError


def evaluate(scores, y, qid, **conventions):
    one, zero = np.ones((1, 1), np.float32), np.zeros(1, np.float32)
    identity = Model.ranker(1, np.zeros(1, np.uint32), one, zero, {}, None)
    return identity.evaluate(np.array(scores)[:, None], y, qid=qid, **conventions)


def sample(tied, grades=4):
    random = np.random.default_rng(0)
    qid = random.permutation(600) % 40
    y = random.integers(grades, size=600) * (qid > 5) * (random.random(600) < 0.6)
    scores = (y / grades + random.normal(size=600)).round(0 if tied else 6)
    return scores, y, qid, [qid == query for query in range(40)]


@pytest.mark.parametrize("tied", [False, True])
@pytest.mark.parametrize("gain", ["exponential", "linear"])
def test_ndcg_is_scikit_learns(tied, gain):
    scores, y, qid, groups = sample(tied)
    gains = 2**y - 1 if gain == "exponential" else y
    for k, found in evaluate(scores, y, qid, k=[1, 3, 10, 99], gain=gain).ndcg.items():
        each = [ndcg_score([gains[rows]], [scores[rows]], k=k) for rows in groups]
        assert found == pytest.approx(np.mean(each))


@pytest.mark.parametrize(("empty", "value"), [("zero", [0]), ("one", [1]), ("skip", [])])
def test_queries_without_a_relevant_row(empty, value):
    scores, y, qid, groups = sample(False)
    each = [average_precision_score(y[r] > 0, scores[r]) for r in groups if y[r].any()]
    result = evaluate(scores, y, qid, empty_queries=empty)
    assert (result.queries, result.queries_without_relevant) == (40, 6)
    assert result.map == pytest.approx(np.mean(each + 6 * value))


def test_against_trec_eval():
    trec = pytest.importorskip("pytrec_eval")
    scores, y, qid, groups = sample(False)
    truth, run = (
        {str(q): {str(at): x for at, x in enumerate(v[r].tolist())} for q, r in enumerate(groups)}
        for v in (y, scores)
    )
    names = "ndcg_cut_10", "map", "recip_rank"
    each = trec.RelevanceEvaluator(truth, {"ndcg_cut", *names[1:]}).evaluate(run).values()
    ours = evaluate(scores, y, qid, gain="linear")
    expected = [np.mean([query[name] for query in each]) for name in names]
    assert [ours.ndcg[10], ours.map, ours.mrr] == pytest.approx(expected)


@pytest.mark.parametrize("seed", range(8))
def test_ties_give_the_mean_over_their_orders(seed):
    random = np.random.default_rng(seed)
    scores, y = random.integers(2, size=6), np.append(random.integers(-1, 3, size=5), 1)
    figures = []
    for order in map(list, permutations(range(6))):
        if (np.diff(scores[order]) <= 0).all():
            places = 1 + np.flatnonzero(y[order] > 0)
            figures.append([np.mean((1 + np.arange(len(places))) / places), 1 / places[0]])
    result = evaluate(scores, y, None)
    assert [result.map, result.mrr] == pytest.approx(np.mean(figures, axis=0))


@pytest.mark.parametrize("grades", [2, 4, 5000])
def test_pair_accuracy(grades):
    scores, y, qid, _ = sample(True, grades)
    pairs = (y[:, None] > y) & (qid[:, None] == qid)
    result = evaluate(scores, y, qid)
    assert result.pair_accuracy == pytest.approx(
        (np.sign(scores[:, None] - scores)[pairs] + 1).mean() / 2
    )
    assert 0 < result.ndcg[10] < 1


def test_a_mean_over_nothing_is_none():
    result = evaluate([1, 2], [0, 0], None, empty_queries="skip")
    assert (result.ndcg, result.map, result.mrr, result.pair_accuracy) == ({10: None}, *[None] * 3)


@pytest.mark.parametrize("given", [{"k": 0}, {"k": []}, {"k": 1.5}, {"gain": "x"}, {"gains": 1}])
def test_bad_conventions(given):
    with pytest.raises(OptionError):
        evaluate([1, 2], [0, 1], None, **given)
