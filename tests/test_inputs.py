"""Matrices and frames of every kind give one model, and are neither copied nor changed."""

import os
import signal
import threading
import time

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

import margrave
from margrave.data.arrays import as_rows

RANDOM = np.random.default_rng(0)
X = RANDOM.poisson(0.8, (120, 4)).astype(np.float32)
Y = (X @ RANDOM.normal(size=(4, 3)) + RANDOM.normal(size=(120, 3))).argmax(axis=1)
NAMES = ("a", "b", "größe", "d d")


def unsorted(dtype, index_type):
    backwards = sparse.csr_array(X[:, ::-1].astype(dtype))
    backwards.indices = (3 - backwards.indices).astype(index_type)
    backwards.indptr = backwards.indptr.astype(index_type)
    return backwards


def pandas_frame(*kinds):
    pandas = pytest.importorskip("pandas")
    kinds = [pandas.SparseDtype(int, kind) if kind in (0, 1) else kind for kind in kinds]
    return pandas.DataFrame(X, columns=NAMES).astype(dict(zip(NAMES, kinds, strict=False)))


def polars_frame():
    polars = pytest.importorskip("polars")
    return polars.DataFrame(X, list(NAMES)).cast({"a": polars.Int8, "b": polars.Float64})


def from_scipy():
    frames = pytest.importorskip("pandas").DataFrame
    return frames.sparse.from_spmatrix(sparse.csr_matrix(X), columns=NAMES)


KINDS = {
    "columns": lambda: np.asfortranarray(X, np.float64),
    "strided": lambda: X.repeat(2, axis=1)[:, ::2],
    "big-endian": lambda: X.astype(">f4"),
    "counts": lambda: unsorted(np.int64, np.int32),
    "long indices": lambda: unsorted(np.float64, np.int64),
    "csc": lambda: sparse.csc_matrix(X),
    "pandas": pandas_frame,
    "nullable": lambda: pandas_frame("Int64", "Float32", object),
    "partly sparse": lambda: pandas_frame(0, 1, "Int8"),
    "sparse frame": from_scipy,
    "polars": polars_frame,
}


@pytest.fixture(scope="module")
def model():
    return margrave.train(X, Y, tol=1e-9)


@pytest.mark.parametrize("kind", KINDS)
def test_every_kind_gives_the_same_model(kind, model):
    data = KINDS[kind]()
    found = margrave.train(data, Y, tol=1e-9)
    assert_allclose(found.coefficients(), model.coefficients(), atol=1e-3)
    assert_allclose(model.scores(data), X @ model.coefficients().T + model.bias, atol=1e-5)
    assert found.columns == (NAMES if hasattr(data, "columns") else None)
    if sparse.issparse(data):
        assert_array_equal(data.indices, KINDS[kind]().indices)


def test_float32_is_used_where_it_lies(tmp_path):
    np.save(tmp_path / "X.npy", X)
    for dense in X, np.load(tmp_path / "X.npy", mmap_mode="r"):
        assert np.shares_memory(as_rows(dense)[0].values, dense)
    rows, _ = as_rows(matrix := unsorted(np.float32, np.int32))
    assert np.shares_memory(rows.values, matrix.data)
    assert np.shares_memory(rows.ids, matrix.indices)
    assert as_rows(from_scipy())[0].values.size == np.count_nonzero(X)


def test_large_matrices_are_converted_in_parts():
    matrix = RANDOM.normal(size=(9, 100_003)).T
    assert_array_equal(as_rows(matrix, threads=2)[0].values, matrix.astype(np.float32))


@pytest.mark.parametrize("make", [pandas_frame, polars_frame])
def test_columns_are_found_by_name(make, tmp_path):
    frame = make()
    margrave.train((frame, Y)).save(tmp_path / "model")
    model = margrave.load(tmp_path / "model")
    moved = type(frame)({"note": ["text"] * 120, **{name: frame[name] for name in NAMES[::-1]}})
    assert_array_equal(model.scores(moved), model.scores(X))
    assert model.evaluate((moved, Y)).accuracy == model.evaluate(X, Y).accuracy
    assert model.predict_one(moved[3:4]) == model.predict(X)[3]
    again = margrave.train(frame[list(NAMES[::-1])], Y, start=model)
    assert again.columns == NAMES
    assert_allclose(again.coefficients(), model.coefficients(), atol=0.05)
    with pytest.raises(margrave.DataError, match="has no column 'note'"):
        margrave.train(moved, Y, start=model)
    with pytest.raises(margrave.DataError, match="lacks the model's column 'größe' and 1 more"):
        model.predict(frame[["b", "a"]])
    with pytest.raises(margrave.DataError, match=r"column 'note' holds .*, not numbers"):
        margrave.train(moved, Y)


def test_validation_columns_are_found_by_name():
    frame = pandas_frame()
    plain, moved = (
        margrave.train(frame, Y, solver="online", validation=(held, Y)).certificate.figures
        for held in (frame, frame.iloc[:, ::-1])
    )
    assert plain == moved


def test_faults_of_frames_are_named():
    frame, polars = pandas_frame("Int64", "Float32"), pytest.importorskip("polars")
    with pytest.raises(margrave.DataError, match="several columns named 'a'"):
        margrave.train(frame.rename(columns={"b": "a"}), Y)
    with pytest.raises(margrave.DataError, match="'a' holds datetime"):
        margrave.train(frame.assign(a=np.datetime64("2020-01-01")), Y)
    frame.iloc[5, 1] = None
    for holed in frame, polars.DataFrame(frame.to_dict("list")):
        with pytest.raises(margrave.DataError, match=r"row 5, column 1 .* NaN"):
            margrave.train(holed, Y)


def test_another_thread_can_interrupt_training(request):
    earlier = signal.signal(signal.SIGINT, signal.default_int_handler)  # jobs may ignore it
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, earlier))

    def interrupt():
        started.wait()
        time.sleep(0.01)
        os.kill(os.getpid(), signal.SIGINT)

    class Watch(margrave.Progress):
        def sampling(self, *_):
            started.set()

    started, thread = threading.Event(), threading.Thread(target=interrupt, daemon=True)
    thread.start()
    with pytest.raises(KeyboardInterrupt):
        margrave.train(X, Y, solver="pegasos", iterations=10**9, progress=Watch())
    thread.join()
