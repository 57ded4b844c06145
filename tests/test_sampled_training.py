"""The sampled learners as solvers of `train`."""

import json

import numpy as np
import pytest
from rank_reference import queries, write_queries
from reference import blobs, train, write_svmlight
from scipy import sparse

import margrave
from margrave import ModelError, OptionError
from margrave.options import LEARNERS, LOOPS

SMALLEST = "96M"


def cosine(first, second):
    first, second = first.coefficients().ravel(), second.coefficients().ravel()
    return first @ second / np.linalg.norm(first) / np.linalg.norm(second)


def test_pegasos_nears_the_exact_optimum_in_each_lane():
    X, y = blobs(classes=3, density=0.4)
    given = {"weights": np.arange(200) % 3, "class_weight": {0: 2}}
    mass = (given["weights"] * np.where(y == 0, 2, 1)).sum()
    exact = train(X, y, loss="hinge", C=1 / (0.05 * mass), tol=1e-5, **given)
    model = train(X, y, solver="pegasos", lambda_=0.05, iterations=1e6, **given)
    assert model.weights == pytest.approx(exact.weights, abs=0.03)
    assert model.bias == pytest.approx(exact.bias, abs=0.03)


@pytest.mark.parametrize("loop", LOOPS)
@pytest.mark.parametrize("solver", LEARNERS)
def test_every_learner_and_loop_gives_sofias_model(cli, tmp_path, solver, loop):
    X, y, qid = queries(grades=3, count=1, density=0.3)
    X = sparse.hstack([sparse.csr_array((300, 1)), X])  # sofia-ml's id 0 is the bias
    path = write_queries(tmp_path / "a", X, y - 1, qid)
    flags = ["--iterations", 300, *(["--lambda", 0.1] * (solver not in ("romma", LEARNERS[2])))]
    cli(
        "train", path, "-o", tmp_path / "m", "--solver", solver, "--loop", loop, "--seed", 1, *flags
    )
    flags += ["--learner_type", solver, "--loop_type", loop, "--dimensionality", 9]
    cli("sofia", "--training_file", path, "--model_out", tmp_path / "s", "--random_seed", 1, *flags)
    model, expected = margrave.load(tmp_path / "m"), np.loadtxt(tmp_path / "s")
    found = [*model.bias, *model.coefficients()[0, 1:]]
    assert found == pytest.approx(expected, abs=1e-3 * abs(expected).max())
    assert (model.task, model.options["loop"]) == ("rank", loop)


def test_cross_products_learn_what_no_line_can(cli, tmp_path):
    X = np.random.default_rng(0).normal(size=(400, 2)).astype(np.float32)
    y, saved = np.where(X[:, 0] * X[:, 1] > 0, "same", "other"), tmp_path / "m"
    path = write_svmlight(tmp_path / "a", X, y, ids=[900, 5])
    flags = ["--solver", "logreg", "--cross-bits", 10, "--iterations", "1e5", "--lambda", 1e-3]
    report = json.loads(cli("train", path, "-o", saved, "--test", path, "--json", *flags).stdout)
    assert report["test"]["accuracy"] > 0.95
    model, (matrix, _) = margrave.load(saved), margrave.load_svmlight(path)
    assert model.probabilities(matrix) == pytest.approx(model.probabilities(path))
    assert "1,024 slots" in cli("inspect", saved).stdout
    with pytest.raises(ModelError, match="hashed slot"):
        model.coefficients()
    with pytest.raises(OptionError, match="cannot be resumed"):
        train(path, resume=model)
    with pytest.raises(OptionError, match="would work"):
        train(path, solver="pegasos", cross_bits=28, memory=SMALLEST)
    flags = ["--solver", "pegasos", "--cross-bits", 19, "--memory", "128M", "--test", path]
    assert "--test, which" in cli("train", path, "-o", saved, *flags, status=2).stderr


@pytest.mark.parametrize("loop", ["stochastic", "roc"])
def test_classes_out_of_core(loop):
    X, y = blobs(rows=150_000, classes=3, density=0.4)
    order, given = y.argsort(), {"solver": "pegasos", "loop": loop, "lambda_": 0.01}
    streamed = train(X[order], y[order], memory=SMALLEST, **given)
    assert streamed.certificate.out_of_core
    assert cosine(streamed, train(X, y, **given)) > 0.995


def test_classes_take_turns_when_their_weights_do_not_fit():
    X, y = blobs(classes=8, density=0.4)
    given = {"solver": "pegasos", "loop": "roc", "cross_bits": 19, "iterations": 2000}
    assert np.array_equal(
        train(X, y, memory=SMALLEST, **given).weights, train(X, y, **given).weights
    )


@pytest.mark.parametrize("loop", ["rank", "query-norm-rank", "combined-roc"])
@pytest.mark.parametrize("grouped", [False, True])
def test_ranking_out_of_core(loop, grouped):
    X, y, qid = queries(rows=100_000, count=3000, density=0.3)
    given = {"solver": "pegasos", "task": "rank", "loop": loop, "lambda_": 0.01}
    given["qid"] = qid if grouped else None
    streamed = train(X, y, memory=SMALLEST, **given)
    assert streamed.certificate.out_of_core
    assert cosine(streamed, train(X, y, **given)) > 0.995
