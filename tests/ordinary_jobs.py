"""Jobs unlike the warm-up's. As a script it runs them here, for the losses named or else all."""

import shlex
import sys
import warnings
from itertools import product

import numpy as np
from scipy import sparse

import margrave
from margrave.cli import margrave as commands
from margrave.options import BINARY_LOSSES, JOINT_LOSSES, LEARNERS, LOSSES

random = np.random.default_rng(1)
SHAPES = [(300, 7, 1), (30_000, 12, 1), (400, 900, 1), (3000, 100, 0.1), (500, 200_000, 1e-4)]


def matrix(rows, features, density):
    if density == 1:
        return random.normal(size=(rows, features))
    return sparse.random_array((rows, features), density=density, format="csr", rng=random)


def labels(X, classes):
    scores = X @ random.normal(size=(X.shape[1], classes))
    return (scores + random.normal(size=scores.shape)).argmax(axis=1)


def fit_matrices(loss):
    for shape, classes in product(SHAPES, (2, 4, 7, 13, 70)):
        X = matrix(*shape)
        y = labels(X, classes)
        common = {"loss": loss, "passes": 6, "threads": int(random.integers(1, 9))}
        ways = []
        if loss in (*BINARY_LOSSES, *JOINT_LOSSES):
            ways += [{}, {"C": 100, "class_weight": "balanced"}, {"solver": "dual", "tol": 1e-9}]
            ways += [{"solver": "newton", "bias": False}, {"scale": "maxabs"}]
        if loss in BINARY_LOSSES:
            ways += [{"positive_weight": {int(y[0]): 3}}, {"solver": "block"}]
            margrave.train(X, np.eye(classes)[y], task="multilabel", **common).predict(X)
            margrave.tune(X, y, grid=[0.1, 1, 10], folds=2, **common)
        if loss in ("squared_hinge", "logistic"):
            ways += [{"penalty": "l1"}, {"penalty": "elasticnet"}]
        if loss in (*BINARY_LOSSES, "squared"):
            plain = {"update": "sgd", "learning_rate": 1e-4, "gravity": 1e-6}
            ways += [{"solver": "online"}, {"solver": "online", **plain}]
        if loss not in (*BINARY_LOSSES, *JOINT_LOSSES):
            margrave.train(X, y / 3, task="regress", **common).evaluate(X, y / 3)
        for way in ways:
            model = margrave.train(X, y, **common, **way)
            model.evaluate(X, y), model.top(X, 2)


def fit_others(losses):
    for shape, classes in product(SHAPES[::3], (2, 6, 40)):
        X = matrix(*shape)
        y, qid = labels(X, classes), np.arange(shape[0]) // 10
        for solver, bits in zip(LEARNERS, [0, 10] * 4, strict=True):
            margrave.train(X, y, solver=solver, iterations=99, cross_bits=bits).predict(X)
        margrave.train(X, y % 4, qid=qid, solver="pegasos", iterations=99).predict(X)
        if "squared_hinge" in losses:
            margrave.tune(X, y % 4, qid=qid.astype(str), grid=[1]).model.evaluate(X, y % 4, qid=qid)
        if "logistic" in losses:
            margrave.LinearClassifier(loss="logistic").fit(X, y).predict_proba(X)
            online = margrave.OnlineClassifier()
            for _ in range(2):
                online.partial_fit(X, y, classes=np.arange(classes)).predict(X)


def run_commands():
    for name, shape in {"thin": (4000, 3000, 0.003), "full": (40_000, 30, 0.9)}.items():
        X = sparse.hstack([np.zeros((shape[0], 1)), matrix(*shape)], format="csr")
        y = labels(X, 5)
        margrave.dump_svmlight(X, y, f"{name}.gz")
        margrave.dump_svmlight(X, 2 * (y > 1) - 1, "two")
        margrave.dump_svmlight(X, y, "ranked", query_id=np.arange(len(y)) % 99)
        margrave.dump_svmlight(X, [[label, 7] for label in y], "tags", multilabel=True)
        margrave.load_svmlight("ranked", query_id=True), margrave.load_svmlight(f"{name}.gz")
        train = f"train {name}.gz -q -o model --loss logistic"
        for line in (
            f"{train} --memory 128M --checkpoint {name}.state --test {name}.gz",
            f"{train} --memory 128M --penalty l1",
            f"{train} --solver online --validation {name}.gz --memory 128M",
            f"{train} --solver online --resume model --in-order",
            f"{train} --calibrate",
            f"predict model {name}.gz -q --probabilities --top 3 -o out",
            f"split {name}.gz -q -o store",
            "tune store -q -o model --loss logistic --grid 0.1,1 --memory 128M",
            "evaluate model store -q",
            "inspect model",
            "train tags -q -o model --task multilabel --loss logistic --memory 128M --test tags",
            "train ranked -q -o model --solver pegasos --iterations 99 --memory 128M --test ranked",
            f"liblinear train -q -s 0 -w1 2 -B 1 {name}.gz model",
            f"liblinear predict -b 1 {name}.gz model out",
            "liblinear train -q -s 7 -v 3 two",
            "sofia --training_file two --model_out model --training_objective",
            "sofia --model_in model --test_file two --results_file out",
            "sofia --training_file two --test_file two --results_file out --hash_mask_bits 9",
        ):
            commands(shlex.split(line), standalone_mode=False)


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    chosen = sys.argv[1:] or LOSSES
    run_commands()
    fit_others(chosen)
    for each in chosen:
        fit_matrices(each)
