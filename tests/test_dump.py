"""`dump_svmlight` writes what Margrave and scikit-learn read."""

import numpy as np
import pytest
from reference import blobs
from scipy import sparse
from sklearn.datasets import load_svmlight_file

from margrave import DataError, dump_svmlight, load_svmlight


@pytest.fixture
def path(tmp_path):
    return tmp_path / "rows.svm"


def test_values_come_back_exactly_in_few_digits(path):
    random = np.random.default_rng(0)
    anything = random.integers(1, 0x7F800000, 200_000, np.uint32).view(np.float32)
    powers = np.float32([*2.0 ** np.arange(-149, 128), *10.0 ** np.arange(-44, 39)])
    edges = [powers, np.nextafter(powers[1:], 0), np.nextafter(powers, np.inf), [3.4028235e38]]
    usual = random.normal(size=20_000).astype(np.float32)
    values = np.concatenate([usual, -anything, *edges], dtype=np.float32)
    dump_svmlight(values[:, None], np.zeros(len(values)), path)
    np.testing.assert_array_equal(load_svmlight(path)[0].data, values)
    written = np.array(path.read_text().replace("0 0:", "").split(), np.float64)
    np.testing.assert_array_equal(np.float32(written), values)
    assert np.mean(written[:20_000] == usual.astype(str).astype(np.float64)) > 0.999


def test_the_text(path):
    ids = [0, 7, 10**8, 2**32 - 1, 99_999_999]
    X = sparse.coo_array(([0.1, 1, -250, 1e-7, 0], ([0, 0, 0, 2, 2], ids)), (3, 2**32))
    dump_svmlight(X, ["é", "b:c", "é"], path, query_id=[3, 3, 2**60])
    assert path.read_text("utf-8").splitlines() == [
        "é qid:3 0:0.1 7:1 100000000:-250",
        "b:c qid:3",
        f"é qid:{2**60} 4294967295:1e-07",
    ]


@pytest.mark.parametrize("layout", [sparse.csr_matrix, sparse.csc_array, lambda X: X.toarray()])
def test_scikit_learn_reads_it(path, layout):
    X, y, qid = blobs(20_000)[0], np.random.default_rng(0).normal(size=20_000), np.arange(20_000)
    y[::3] = y[::3].round()
    dump_svmlight(layout(X), y, path, query_id=qid // 7)
    theirs = load_svmlight_file(path, dtype=np.float32, zero_based=True, query_id=True)
    for read in theirs, load_svmlight(path, query_id=True):
        assert (read[0] != X).nnz == 0
        np.testing.assert_array_equal(read[1], y)
        np.testing.assert_array_equal(read[2], qid // 7)


@pytest.mark.parametrize("suffix", ["", ".gz", ".bz2", ".xz", ".zst"])
def test_label_lists_and_empty_rows_come_back(tmp_path, suffix):
    X, y = np.array([[1, 2], [0, 0], [0, 0], [0, 3]]), [("a", "b"), (), ("b", "c"), ()]
    dump_svmlight(X, y, tmp_path / f"rows{suffix}", multilabel=True)
    rows, labels = load_svmlight(tmp_path / f"rows{suffix}", multilabel=True)
    assert (rows.toarray().tolist(), labels) == (X.tolist(), y)


@pytest.mark.parametrize("label", ["", "a b", "a,b", "a#b", "a\n", "|a", "a:1", "qid:a", "nan"])
def test_a_label_that_would_not_come_back_keeps_the_old_file(path, label):
    path.write_text("old")
    with pytest.raises(DataError, match="cannot hold the label"):
        dump_svmlight(np.eye(2), ["fine", label], path)
    assert [file.read_text() for file in path.parent.iterdir()] == ["old"]


@pytest.mark.parametrize(
    ("X", "y", "cause"),
    [([[np.nan]], [1], "NaN"), ([[1]], [np.inf], "infinite"), ([[1]], [1, 2], "2 labels")],
)
def test_bad_arrays_are_refused(path, X, y, cause):
    with pytest.raises(DataError, match=cause):
        dump_svmlight(X, y, path)
    assert not path.exists()
