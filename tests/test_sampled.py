"""The learners against a slow float64 twin that steps on the same draws."""

import csv
from itertools import combinations_with_replacement

import numpy as np
import pytest
from scipy.sparse import csr_matrix

from margrave.errors import DataError, OptionError
from margrave.kernels.crosses import CrossScorer
from margrave.kernels.pairs import Bias
from margrave.kernels.random import subkey
from margrave.kernels.rows import DenseRows, SparseRows
from margrave.options import LEARNERS, LOOPS, SIDED_LOOPS
from margrave.solvers.sampled.learner import Learner
from margrave.solvers.sampled.loops import Sampler, draw_pairs
from margrave.solvers.sampled.settings import Settings

BIAS = Bias(0, 1.0)


def sparse(matrix):
    m = csr_matrix(matrix, dtype=np.float32)
    return SparseRows(m.indptr.astype(np.int64), m.indices.astype(np.uint32), m.data)


def sample(rows=40, features=12):
    random = np.random.default_rng(0)
    x = random.normal(size=(rows, features)) * (random.random((rows, features)) < 0.6) / 2
    x[:, 0] = x[3] = 0
    grades = random.choice([-1, 0, 1, 2.5], rows)
    return x.astype(np.float32), grades, random.integers(5, size=rows)


def slot(bits, i, j=None):
    def shift(value, places):
        value %= 2**32
        signed = value - 2**32 if j is None and value >= 2**31 else value
        return (value ^ signed >> places) % 2**32

    mixed = shift(1025 * i, 6)
    if j is not None:
        mixed = shift(1025 * (mixed + j), 6)
    return 32769 * shift(9 * mixed, 11) % 2**bits


def expanded(x, bits):
    x = x.astype(np.float64)
    x[:, 0] = 1
    if not bits:
        return x
    phi = np.zeros((len(x), 2**bits))
    for i in range(x.shape[1]):
        phi[:, slot(bits, i)] += x[:, i]
    for i, j in combinations_with_replacement(range(x.shape[1]), 2):
        phi[:, slot(bits, i, j)] += x[:, i] * x[:, j]
    return phi


def twin_step(settings, w, x, y, t):
    name, lam = settings.learner, settings.lambda_
    eta = {"basic": 1000 / (t + 1000), "pegasos": 1 / (lam * t), "constant": 0.02}[
        settings.schedule
    ]
    s, r = w @ x, max(1 - eta * lam, 1e-7)
    if name in ("pegasos", "sgd-svm"):
        w = r * w + (y * s < 1) * eta * y * x
    elif name.startswith("logreg"):
        w = r * w + eta * y * x / (1 + np.exp(y * s))
    elif name == "least-mean-squares":
        w = r * w + eta * (y - s) * x
    elif name == "margin-perceptron":
        w = w + (y * s <= settings.perceptron_margin_size) * eta * y * x
    elif name == "passive-aggressive":
        lam = settings.passive_aggressive_lambda
        w = w + np.clip((1 - y * s) / (x @ x), 0, settings.passive_aggressive_c) * y * x
    elif not w.any():
        w = np.sign(y) * x
    elif y * s < 1 and (q := (x @ x) * (w @ w)) >= y * s:
        w = ((q - y * s) * w + (w @ w) * (y - s) * x) / (q - s * s)
    if name in ("pegasos", "logreg-pegasos", "least-mean-squares", "passive-aggressive"):
        w = w / max(1, np.sqrt(lam * w @ w))
    return w


def twin(settings, phi, labels, groups, iterations):
    per_iteration = 2 if settings.loop == "balanced-stochastic" else 1
    sampler = Sampler(settings, labels, labels > 0, None, groups)
    pairs = np.empty((iterations * per_iteration, 2), np.int32)
    draw_pairs(sampler.index, sampler.loop(subkey(settings.seed), 1), 0, pairs)
    w, regression = np.zeros(phi.shape[1]), settings.learner == "least-mean-squares"
    for step, (a, b) in enumerate(pairs):
        if b >= 0:
            x, y = phi[a] - phi[b], labels[a] - labels[b]
            y = y if regression else np.sign(y)
        else:
            x, y = phi[a], labels[a] if regression else labels[a] or -1
        if a >= 0:
            w = twin_step(settings, w, x, y, step // per_iteration + 1)
    return w


def trained(settings, rows, targets, groups, iterations, **options):
    learner = Learner(settings, 12, BIAS, **options)
    learner.run(rows, targets, None, groups, iterations)
    return learner.weights()


def assert_close(actual, expected, tolerance=2e-4):
    np.testing.assert_allclose(actual, expected, atol=tolerance * np.abs(expected).max(), rtol=0)


@pytest.mark.parametrize("bits", [0, 5])
@pytest.mark.parametrize("loop", LOOPS)
@pytest.mark.parametrize("learner", LEARNERS)
def test_every_learner_in_every_loop_matches_the_twin(learner, loop, bits):
    x, labels, groups = sample()
    settings = Settings(
        learner, loop, lambda_=0.5, cross_bits=bits, passive_aggressive_c=0.3,
        passive_aggressive_lambda=0.7, perceptron_margin_size=0.6,
    )  # fmt: skip
    expected = twin(settings, expanded(x, bits), labels, groups, 60)
    assert_close(trained(settings, sparse(x), labels, groups, 60)[:, 0], expected)


@pytest.mark.parametrize(("schedule", "lambda_"), [("constant", 20), ("basic", 2), ("basic", 0.1)])
def test_weights_survive_many_rescalings(schedule, lambda_):
    x, labels, _ = sample()
    settings = Settings("logreg-pegasos", schedule=schedule, lambda_=lambda_)
    expected = twin(settings, expanded(x, 0), labels, None, 3000)
    assert_close(trained(settings, sparse(x), labels, None, 3000)[:, 0], expected)


def test_dense_rows_learn_the_same():
    x, labels, groups = sample()
    settings = Settings("passive-aggressive", "combined-ranking")
    expected = trained(settings, sparse(x), labels, groups, 200)
    assert_close(trained(settings, DenseRows(x), labels, groups, 200), expected)


@pytest.mark.parametrize("learner", LEARNERS)
@pytest.mark.parametrize("loop", ["stochastic", *SIDED_LOOPS])
def test_each_lane_learns_its_class_as_if_alone(learner, loop):
    x, _, classes = sample()
    settings, rows, lanes = Settings(learner, loop, lambda_=0.5), sparse(x), np.arange(5)
    together = trained(settings, rows, classes, None, 50, classes=lanes, threads=2)
    for lane in lanes:
        alone = trained(settings, rows, classes, None, 50, classes=lanes[lane : lane + 1])
        assert_close(together[:, lane], alone[:, 0])
    order = np.argsort(classes, kind="stable")  # then the last class's draws match a binary run's
    last = trained(settings, sparse(x[order]), classes[order], None, 50, classes=lanes[-1:])
    signs = np.where(classes[order] == 4, 1, -1)
    assert_close(last[:, 0], twin(settings, expanded(x[order], 0), signs, None, 50))


@pytest.mark.parametrize("loop", LOOPS)
def test_runs_continue_where_the_last_one_ended(loop):
    x, labels, groups = sample()
    learner = Learner(Settings(loop=loop), 12, BIAS)
    for iterations in 7, 0, 40_000, 993:
        learner.run(sparse(x), labels, None, groups, iterations)
    assert learner.iterations == 41_000
    whole = trained(learner.settings, sparse(x), labels, groups, 41_000)
    np.testing.assert_array_equal(learner.weights(), whole)


def test_pegasos_reaches_the_optimum_of_the_weighted_problem():
    svm = pytest.importorskip("sklearn.svm")
    x, labels, weights = sample()
    y, phi, lambda_ = np.where(labels > 0, 1, -1), expanded(x, 0), 0.05
    learner = Learner(Settings(lambda_=lambda_), 12, BIAS)
    learner.run(sparse(x), y, weights, None, 5_000_000)
    cost = 1 / (lambda_ * weights.sum())
    peer = svm.LinearSVC(loss="hinge", C=cost, fit_intercept=False, tol=1e-8, max_iter=10**6)
    assert_close(learner.weights()[:, 0], peer.fit(phi, y, weights).coef_[0], 0.03)


def test_romma_stays_finite_where_nothing_separates_the_rows():
    x, labels, _ = sample()
    weights = trained(Settings("romma"), sparse(x), np.sign(labels), None, 200_000)
    assert np.linalg.norm(weights) == pytest.approx(1e12, rel=0.01)


def test_a_pair_of_equal_rows_moves_nothing():
    start = np.linspace(-1, 1, 12, dtype=np.float32)[:, None]
    rows, labels = sparse(sample()[0][[0, 0]]), np.array([1, -1])
    weights = trained(Settings("passive-aggressive", "roc"), rows, labels, None, 9, start=start)
    np.testing.assert_array_equal(weights, start)


def test_overflow_is_an_error():
    x, labels, _ = sample()
    with pytest.raises(DataError, match="overflowed"):
        trained(Settings("sgd-svm", lambda_=1e-20), sparse(x * 1e30), labels, None, 50)


def test_rank_loops_refuse_classes():
    with pytest.raises(OptionError, match="grades"):
        Learner(Settings(loop="rank"), 12, BIAS, classes=np.arange(3))


@pytest.mark.parametrize("features", [1, 2, 5, 12, 70])
def test_crossed_scores_match_the_expanded_rows(features):
    x = sample(features=features)[0]
    weights = np.random.default_rng(1).normal(size=(2**17, 1)).astype(np.float32)
    assert_close(CrossScorer(weights, BIAS).scores(sparse(x), 2), expanded(x, 17) @ weights, 1e-5)


def test_slots_are_the_originals(shared):
    with (shared / "sofia-ml/reference/hash-slots.tsv").open() as lines:
        table = list(csv.reader(lines, delimiter="\t"))[1:]
    for bits, *names, expected in table:
        ids = [int(name) for name in names if name != "-"]
        assert slot(int(bits), *ids) == int(expected)
        weights = np.zeros((2 ** int(bits), 1), np.float32)
        weights[int(expected)] = 1
        distinct = np.unique(ids).astype(np.uint32)
        values = np.full(len(distinct), 3, np.float32)
        rows = SparseRows(np.array([0, len(distinct)]), distinct, values)
        assert CrossScorer(weights, Bias(0, 0)).scores(rows, 1)[0, 0] == 3 ** len(ids)
