"""The online learner against eager, obvious versions of its rules."""

import json
from dataclasses import replace

import numpy as np
import pytest
from scipy.integrate import solve_ivp
from scipy.sparse import csr_array
from scipy.special import expit

from margrave.data.block import Block, padded
from margrave.data.labels import lane_count
from margrave.errors import MargraveError, ModelError
from margrave.kernels.jit import kernel
from margrave.kernels.losses import ONLINE_LOSSES
from margrave.kernels.random import permutation
from margrave.kernels.rows import DenseRows, SparseRows
from margrave.kernels.simd import vectors
from margrave.solvers.online import Learner, Settings, state_bytes
from margrave.solvers.online import learner as learner_module
from margrave.solvers.online import tile as tile_module

VALUES = {
    "squared": lambda m: (1 - m) ** 2,
    "squared_hinge": lambda m: np.maximum(1 - m, 0) ** 2,
    "hinge": lambda m: np.maximum(1 - m, 0),
    "logistic": lambda m: np.logaddexp(0, -m),
}
SLOPES = {
    "squared": lambda m: 2 * (1 - m),
    "squared_hinge": lambda m: 2 * np.maximum(1 - m, 0),
    "hinge": lambda m: 1.0 * (m < 1),
    "logistic": lambda m: expit(-m),
}
SGD = Settings("squared", update="sgd", learning_rate=0.05)
GRAVITY = {"gravity": 0.01, "threshold": 0.4, "truncate_every": 3}
RULES = [Settings(), Settings(**GRAVITY), replace(SGD, **GRAVITY)]


def settled(learner):
    slots = learner.settled()
    return slots[1:], slots[0]


def sample(rows=120, classes=3, features=12, seed=0):
    random = np.random.default_rng(seed)
    y = random.integers(classes, size=rows)
    X = random.normal(size=(classes, features))[y] + random.normal(size=(rows, features))
    X *= random.random(X.shape) < 0.4
    return X.astype(np.float32), y, random.choice([0, 0.5, 1, 1, 2], rows)


def block(X, y, h=None, dense=False):
    matrix = csr_array(X)
    rows = SparseRows(matrix.indptr.astype(np.int64), matrix.indices.astype(np.uint32), matrix.data)
    weights = padded(np.ones(len(y)) if h is None else h)
    return Block(DenseRows(X) if dense else rows, len(y), padded(y), weights)


def trained(settings, X, y, h=None, **given):
    learner = Learner(settings, X.shape[1], y.max() + 1, **given)
    learner.learn(block(X, y, h))
    return learner


def model(learner):
    return np.vstack(settled(learner))


def accuracy(learner, X, y):
    weights, biases = settled(learner)
    return np.mean((X.astype(float) @ weights + biases).argmax(axis=1) == y)


def resumed(learner, **given):
    header, arrays = learner.state()
    return Learner.from_state(json.loads(json.dumps(header, allow_nan=False)), arrays, **given)


def flow(loss, margin, time):
    """Solve dm/dt = −ℓ′(m), by bisection where it has no closed form."""
    if loss == "logistic":
        low, high = np.zeros_like(margin), np.minimum(time, 30)
        for _ in range(45):
            middle = (low + high) / 2
            short = middle + np.exp(margin) * np.expm1(middle) < time
            low, high = np.where(short, middle, low), np.where(short, high, middle)
        return low
    if loss == "hinge":
        return np.clip(1 - margin, 0, time)
    return SLOPES[loss](margin) / 2 * -np.expm1(-2 * time)


def eager(settings, X, y, h, passes=1):
    """Visits every weight at every row. Gives the model, bias last, and the last pass's loss."""
    rule, loss = settings.rule(), settings.loss
    X = np.c_[X, np.full(len(X), float(settings.bias))][h > 0]
    signs, h = np.where(y[h > 0, None] == np.arange(y.max() + 1), 1, -1), h[h > 0]
    stored, squares, mean = np.zeros((3, X.shape[1], signs.shape[1]))
    scales, norms, t, is_feature = np.full((X.shape[1], 1), 1e-32), 0, 0, np.ones_like(stored)
    is_feature[-1] = 0

    def steps():
        if settings.adaptive:
            return rule.learning_rate / np.sqrt(norms / t * (squares + rule.first_square))
        return rule.learning_rate / t**rule.power

    for done in range(passes):
        if done and settings.averaged:
            stored /= 1 + settings.penalty(norms / t) * steps() * is_feature
        losses = []
        for x, sign, weight in zip(X[:, :, None], signs, h, strict=True):
            t += 1
            scales = np.maximum(scales, abs(x)) if settings.adaptive else np.ones_like(x)
            z = x / scales
            norms += np.sum(z * z)
            margin = sign * np.sum(z * stored, axis=0)
            losses.append(VALUES[loss](margin).mean())
            if t % settings.truncate_every == 0:
                w = stored / scales
                pull = settings.truncate_every * settings.gravity * steps() / scales**2
                pulled = np.sign(w) * np.maximum(abs(w) - pull * is_feature, 0)
                stored = np.where(abs(w) <= settings.threshold, pulled, w) * scales
            slope = SLOPES[loss](margin)
            if settings.adaptive:
                squares += weight * np.minimum(abs(slope) / rule.clip, 1) ** 2 * z * z
                reach = np.sum(steps() * z * z, axis=0)
                stored += sign * flow(loss, margin, weight * reach) * steps() * z / (reach + 1e-300)
            else:
                stored += steps() * weight * slope * sign * x
            mean += (stored - mean) * (1 - ((t - 1) / t) ** 4)
    return (mean if settings.averaged else stored) / scales, np.average(losses, weights=h)


@kernel
def _flow(loss, margins, times, distances):
    for at in range(len(margins)):
        distances[at] = loss.flow(margins[at], times[at])


@pytest.mark.parametrize("loss", VALUES)
def test_flow_is_the_limit_of_small_steps(loss):
    margins = np.array([-12, -3, -0.5, 0, 0.9, 1.5, 4, 10], np.float32)
    times = np.array([1e-6, 0.01, 0.1, 0.5, 3, 20, 1000])
    path = solve_ivp(
        lambda _, d: SLOPES[loss](margins + d), (0, 1000), np.zeros(8), t_eval=times, rtol=1e-7,
        atol=1e-14,
    )  # fmt: skip
    found = np.zeros((len(times), 8), np.float32)
    grid = np.tile(margins, (len(times), 1)), np.repeat(times, 8).reshape(-1, 8).astype(np.float32)
    _flow(ONLINE_LOSSES[loss], *map(vectors, (*grid, found)))
    np.testing.assert_allclose(found, path.y.T, rtol=0.02 if loss == "logistic" else 1e-4)


@pytest.mark.parametrize("bias", [True, False])
@pytest.mark.parametrize("update", ["adaptive", "sgd"])
@pytest.mark.parametrize("loss", VALUES)
@pytest.mark.parametrize("gravity", [{}, {"gravity": 0.02}, GRAVITY], ids=["no", "full", "capped"])
def test_matches_the_eager_rule(loss, update, bias, gravity):
    exact = update == "sgd"  # adaptive steps take a rough square root
    settings = Settings(loss, bias, update, 0.05 if exact else 0.3, power_t=0.3, **gravity)
    X, y, h = sample(rows=60)
    learner = trained(settings, X, y, h)
    learner.next_pass()
    learner.learn(block(X, y, h))
    expected, expected_loss = eager(settings, X, y, h, passes=2)
    np.testing.assert_allclose(model(learner), expected, atol=1e-5 if exact else 5e-3)
    assert learner.loss == pytest.approx(expected_loss, rel=1e-5 if exact else 5e-3)
    assert learner.rows == 2 * np.count_nonzero(h)


@pytest.mark.parametrize("settings", [Settings(gravity=0.05), replace(SGD, gravity=0.3)])
def test_gravity_leaves_exact_zeros(settings):
    X, y, _ = sample(rows=500)
    noise = np.random.default_rng(1).permutation(X)
    weights, _ = settled(trained(settings, np.c_[X, noise * (abs(noise) > 2)], y))
    assert np.mean(weights[12:] == 0) > 0.5 > np.mean(weights[:12] == 0)


@pytest.mark.parametrize("settings", RULES)
@pytest.mark.parametrize("arrival", [(0, 1, 2), (1, 0, 2), (2, 0, 1), (2, 1, 0)])
def test_finding_classes_and_features_late_changes_nothing(settings, arrival):
    X, y, h = sample()
    y[:10], y[10:50], y[10] = arrival[0], np.take(arrival, y[10:50] % 2), arrival[1]
    X[:10, 4:] = X[:50, 9:] = 0
    learner, known = Learner(settings, 0, 0), np.array([], int)
    for start, stop, features in (0, 10, 4), (10, 33, 9), (33, 50, 9), (50, 120, 12):
        classes = np.unique(y[:stop])
        learner.grow_classes(len(classes), np.searchsorted(classes, known))
        learner.grow_features(features)
        numbers = np.searchsorted(classes, y[start:stop])
        learner.learn(block(X[start:stop], numbers, h[start:stop]))
        assert settled(learner)[0].shape == (features, lane_count(len(classes)))
        learner, known = resumed(learner), classes
    whole = trained(settings, X, y, h)
    np.testing.assert_array_equal(model(learner), model(whole))
    assert learner.loss == whole.loss


def test_two_classes_have_one_lane_that_is_positive_for_the_second():
    X, y, h = sample(classes=2)
    expected, _ = eager(SGD, X, y, h)
    np.testing.assert_allclose(model(trained(SGD, X, y, h)), expected[:, 1:], atol=1e-5)


@pytest.mark.parametrize("settings", RULES[:2])
def test_layout_threads_and_numbering_change_nothing(settings, monkeypatch):
    X, y, h = sample(rows=6000, classes=19)
    whole = trained(settings, X, y, h)
    expected = model(whole)
    groups = [trained(settings, X, y, h, lanes=range(at, at + 4)) for at in range(0, 20, 4)]
    np.testing.assert_array_equal(np.hstack([model(group) for group in groups]), expected)
    np.testing.assert_array_equal(model(resumed(whole, lanes=range(15, 18))), expected[:, 15:18])

    monkeypatch.setattr(learner_module, "_ENTRIES_PER_CALL", 10_000)
    dense = Learner(settings, 12, 19, threads=2)
    dense.learn(block(X, y, h, dense=True))
    np.testing.assert_array_equal(model(dense), expected)

    renumbered, backwards = Learner(settings, 12, 19, threads=2), block(X, 18 - y, h)
    renumbered.learn(backwards._replace(rows=backwards.rows._replace(ids=11 - backwards.rows.ids)))
    renumbered.grow_classes(19, range(18, -1, -1))
    np.testing.assert_array_equal(settled(renumbered)[0][::-1], expected[:-1])


@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize("dense", [False, True])
def test_shuffled_rows_are_learned_as_if_they_came_in_that_order(classes, dense):
    X, y, h = sample(classes=classes, features=37)
    shuffled, order = Learner(Settings(), 37, classes), permutation(len(y), 5)
    shuffled.learn(block(X, y, h, dense), 5)
    expected = model(trained(Settings(), X[order], y[order], h[order]))
    np.testing.assert_allclose(model(shuffled), expected, atol=2e-3)


@pytest.mark.parametrize("settings", RULES[:2])
def test_interleaving_a_growing_state_changes_nothing(settings, monkeypatch):
    X, y, h = sample(features=60)
    X[:40, 9:] = X[:80, 30:] = 0
    start = np.random.default_rng(0).normal(size=(9, 3)).astype(np.float32)

    def learned():
        learner = Learner.from_weights(settings, start, np.ones(3), 3)
        for first, features in (0, 9), (40, 30), (80, 60):
            learner.grow_features(features)
            learner.learn(block(*(each[first : first + 40] for each in (X, y, h))))
            learner.next_pass()
        tables = [table[:61, :4] for _, _, table in learner.lane_states()]
        return np.hstack([model(learner), model(resumed(learner)), *tables])

    expected = learned()
    monkeypatch.setattr(tile_module, "_MANY_SLOTS", 20)
    np.testing.assert_array_equal(learned(), expected)


@pytest.mark.parametrize("classes", [2, 3, 19])
@pytest.mark.parametrize("features", [1, 16, 17])
def test_dense_rows_leave_the_features_beyond_them_alone(classes, features):
    X, y, h = sample(classes=classes, features=40)
    dense, sparse = (trained(Settings(), X, y, h) for _ in range(2))
    for learner in dense, sparse:
        learner.learn(block(X[:, :features].copy(), y, h, dense=learner is dense))
    np.testing.assert_equal(dense.state()[1], sparse.state()[1])


def test_tiles_that_pass_between_threads_see_the_rows_in_order():
    X, y, h = sample(rows=6000, classes=47)
    alone, shared = (trained(Settings(), X, y, h, threads=threads) for threads in (1, 2))
    np.testing.assert_array_equal(model(shared), model(alone))


def test_shuffling_rescues_rows_sorted_by_class():
    X, y, _ = sample(rows=3000)
    order = np.argsort(y)
    learners = [Learner(Settings(), 12, 3) for _ in range(3)]
    for learner, key in zip(learners, (1, 1, 2), strict=True):
        learner.learn(block(X[order], y[order]), key)
    assert accuracy(learners[0], X, y) > accuracy(trained(Settings(), X, y), X, y) - 0.01
    assert np.array_equal(model(learners[0]), model(learners[1]))
    assert not np.array_equal(model(learners[0]), model(learners[2]))


def test_the_scale_of_a_feature_changes_nothing():
    X, y, h = sample()
    scales = np.exp2(np.linspace(-90, 90, 12).round()).astype(np.float32)
    scaled, _ = settled(trained(Settings(), X * scales, y, h))
    plain, _ = settled(trained(Settings(), X, y, h))
    np.testing.assert_array_equal(scaled * scales[:, None], plain)


@pytest.mark.parametrize("loss", VALUES)
@pytest.mark.parametrize("gravity", [0, 1e-3])
@pytest.mark.parametrize("bias", [True, False])
def test_extreme_values_and_weights_stay_finite(loss, gravity, bias):
    X, y, _ = sample(rows=400)
    random, settings = np.random.default_rng(0), Settings(loss, bias, gravity=gravity)
    for exponents in random.uniform(-30, 30, X.shape), np.linspace(-30, 30, 400)[:, None], -30:
        values = (np.sign(X) * 10.0**exponents).astype(np.float32)
        huge = np.full((12, 3), 1e30, np.float32)
        for learner in (
            Learner(settings, 12, 3),
            Learner.from_weights(settings, huge, np.ones(3), 3),
        ):
            for weights in 10 ** random.uniform(-30, 30, 400), None:
                learner.learn(block(values, y, weights))
                assert np.isfinite(model(learner)).all() and np.isfinite(learner.loss)
                learner.next_pass()


@pytest.mark.parametrize("loss, scale", [("squared", 30), ("squared_hinge", 30), ("hinge", 1e30)])
def test_divergence_names_the_learning_rate(loss, scale):
    X, y, _ = sample()
    with pytest.raises(MargraveError, match=r"diverged.*lower the learning rate from 0\.5"):
        trained(Settings(loss, update="sgd"), X * np.float32(scale), y)


@pytest.mark.parametrize(
    "settings", [Settings(learning_rate=1e-9), replace(SGD, learning_rate=1e-9)]
)
def test_given_weights_are_the_starting_point(settings):
    X, y, _ = sample()
    X[:, 5] = 0
    start = np.random.default_rng(0).normal(size=(13, 3)).astype(np.float32)
    learner = Learner.from_weights(settings, start[:-1], start[-1], 3)
    np.testing.assert_array_equal(model(learner), start)
    learner.learn(block(X, y))
    margins = np.where(y[:, None] == range(3), 1, -1) * (X @ start[:-1] + start[-1])
    assert learner.loss == pytest.approx(VALUES[settings.loss](margins).mean(), rel=1e-4)
    np.testing.assert_allclose(model(resumed(learner)), start, atol=1e-4)


def test_passes_over_new_data_spare_the_features_that_it_lacks():
    X, y, _ = sample()
    learner = trained(Settings(), X, y)
    before = learner.state()[1]["weights"]
    learner.next_data()
    X[:, 6:] = 0
    learner.learn(block(X, y))
    learner.next_pass()
    np.testing.assert_array_equal(learner.state()[1]["weights"][7:], before[7:])


@pytest.mark.parametrize("settings", RULES)
def test_the_stated_size_is_the_state(settings):
    few, many = (Learner(settings, features, 3).state()[1].values() for features in (10, 170))
    added = sum(array.nbytes for array in many) - sum(array.nbytes for array in few)
    assert added == state_bytes(settings, 170, 4) - state_bytes(settings, 10, 4)


def test_a_state_of_the_wrong_shape_is_refused():
    header, arrays = Learner(Settings(), 5, 3).state()
    with pytest.raises(ModelError, match="squares"):
        Learner.from_state(header, arrays | {"squares": arrays["squares"][:1]})
