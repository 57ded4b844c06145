"""One row at a time agrees with batches."""

import multiprocessing
import pickle
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse

import margrave

FIXTURES = Path(__file__).parent / "fixtures"
RANDOM = np.random.default_rng(0)
X = np.float32(RANDOM.normal(size=(60, 8)) * (RANDOM.random((60, 8)) < 0.5))
X[1] = 0
SEEN = X * (np.arange(8) != 5)  # training never sees column 5
Y = (X @ RANDOM.normal(size=(8, 3))).argmax(axis=1)
TASKS = {
    "classes": (np.array(["a", "b", "c"])[Y], {}),
    "two classes": (Y > 0, {}),
    "rank": (Y, {"task": "rank"}),
    "regress": (Y, {"task": "regress"}),
    "multilabel": (X[:, :2] > 0, {"task": "multilabel"}),
    "crosses": (Y, {"solver": "pegasos", "iterations": 500, "lambda_": 0.1, "cross_bits": 7}),
}


@pytest.fixture(scope="module")
def model():
    return margrave.train(SEEN, Y)


def as_dict(row):
    return {int(id_): float(row[id_]) for id_ in np.flatnonzero(row)[::-1]}


@pytest.mark.parametrize("task", TASKS)
def test_every_form_of_row_agrees_with_the_batch(task):
    y, options = TASKS[task]
    model = margrave.train(SEEN, y, **options)
    named = model.named(tuple("abcdefgh"))
    for row, scores, expected in zip(X[:12], model.scores(X), model.predict(X), strict=False):
        expected = np.flatnonzero(expected) if task == "multilabel" else expected
        spelled = {str(id_): value for id_, value in as_dict(row).items()}
        by_name = {"note": "text", **dict(zip("hgfedcba", row[::-1], strict=True))}
        arrays = row, row[None].astype(float), row.tolist(), sparse.coo_array(row[None])
        for server, given in (
            *((model, a) for a in (as_dict(row), spelled, *arrays)),
            (named, by_name),
        ):
            assert_allclose(server.scores_one(given), scores, atol=1e-5)
            assert server.predict_one(given) == pytest.approx(expected.tolist(), abs=1e-5)
            assert type(server.predict_one(given)) is type(expected.tolist())


def test_wide_rows_and_unknown_ids(model):
    wide = replace(model, ids=model.ids * 500, width=4000)
    row = np.zeros(4000)
    row[::500] = X[0]
    for given in row, row + (row == 0) * (np.arange(4000) % 500 > 0), as_dict(row) | {2**32 - 1: 9}:
        assert_allclose(wide.scores_one(given), model.scores(X)[0], atol=1e-5)


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ({1: float("nan")}, "column 1 is NaN"),
        ({1: 1, 99: 1e39}, "column 99 is 1e\\+39"),
        ({1: "2"}, "column 1 is '2'"),
        ({1: None}, "column 1 is None"),
        ({-1: 1}, "key -1 is not an id"),
        ({1.5: 1}, "key 1.5 is not an id"),
        ({"age": 1}, "no column names"),
        (np.full(8, np.inf), "column 0 is inf"),
        (np.ma.masked_less(np.arange(8), 1), "column 0 is NaN"),
        (X[:2], "8 columns"),
        ([1, 2], "8 columns"),
        ("1:2", "must be a dict"),
    ],
)
def test_a_bad_row_is_refused(model, row, message):
    with pytest.raises(margrave.DataError, match=message):
        model.predict_one(row)


def test_a_missing_name_is_refused(model):
    with pytest.raises(margrave.DataError, match="lacks the model's column 'h'"):
        model.named(tuple("abcdefgh")).predict_one(dict.fromkeys("abcdefg", 1))


def test_a_hashed_model_takes_ids_and_refuses_names():
    model = margrave.train(FIXTURES / "clicks.vw")
    row = sparse.csr_array(([2.0], model.ids[-1:], [0, 1]), (1, model.width))
    assert_allclose(model.scores_one({model.ids[-1]: 2}), model.scores(row)[0], atol=1e-6)
    with pytest.raises(margrave.DataError, match="hashed"):
        model.predict_one({"word": 1})


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_threads_forks_and_pickles_agree(model):
    rows, expected = list(map(as_dict, X)), model.predict(X).tolist()
    fresh = pickle.loads(pickle.dumps(model))
    with ThreadPoolExecutor(4) as pool:
        served = pool.map(fresh.predict_one, rows * 20)
        child = multiprocessing.get_context("fork").Process(
            target=lambda: sys.exit(list(map(fresh.predict_one, rows)) != expected), daemon=True
        )
        child.start()
        assert list(served) == expected * 20
    child.join(60)
    assert child.exitcode == 0


def test_serving_imports_no_compiler():
    code = (
        "import sys, margrave\n"
        "for path in sys.argv[1:]: margrave.load(path).predict_one({1: 1})\n"
        "assert not {'numba', 'llvmlite', 'scipy', 'sklearn'} & set(sys.modules)"
    )
    models = FIXTURES / "version-1.model", FIXTURES / "version-1-crosses.model"
    subprocess.run([sys.executable, "-c", code, *models], check=True)
