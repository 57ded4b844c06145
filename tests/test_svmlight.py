"""The reader on good files: spellings of one data set, chunking, and `load_svmlight`."""

import subprocess
import sys
import threading
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
from sklearn.datasets import dump_svmlight_file, load_svmlight_file

from margrave.data.chunks import concatenate
from margrave.data.labels import classes_of_array, classes_of_spellings
from margrave.data.matrices import load_svmlight
from margrave.data.text.svmlight.reader import SvmlightReader
from margrave.data.text.weights import read_weights
from margrave.errors import DataError, OptionError

FORMATS = Path(__file__).parents[2] / "shared" / "formats"
CLEAN = "1 0:2 3:0.5\n-1\n1 1:-1.25 2:1\n"
MATRIX = [[2, 0, 0, 0.5], [0, 0, 0, 0], [0, -1.25, 1, 0]]


@pytest.fixture(scope="module")
def large(tmp_path_factory):
    """6 MB, which is several chunks and outgrows the first memory map."""
    random = np.random.default_rng(0)
    matrix = (random.random((2000, 500)) < 0.6) * random.integers(1, 9, (2000, 500))
    labels = random.integers(0, 50, len(matrix))
    path = tmp_path_factory.mktemp("large") / "large.svm"
    dump_svmlight_file(matrix, labels, str(path), query_id=np.arange(len(matrix)) // 7)
    path.write_bytes(path.read_bytes() * 2)
    return path, np.tile(matrix, (2, 1)), np.tile(labels, 2)


@pytest.mark.parametrize("chunk_bytes", [1, 7, 1 << 20])
@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        CLEAN.rstrip(),
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace("\n", " \n\n \t\n"),
        CLEAN.replace("\n", "#touching 7:7\n# a comment: é\n"),
        CLEAN.replace("\n", "\n\ufeff"),
        "\ufeff" + CLEAN,
        "\ufeff# comment\n" + CLEAN,
        CLEAN.replace(" ", "\t"),
        "  " + CLEAN.replace(" ", " \t  "),
        "1 3:0.5 0:2\n-1 2:0 1:-0.0\n1 2:1 3:0e5 1:-1.25\n",
        "+1 0:2. 3:.5\n-1.0\n1e0 +1:-125E-2 0000000002:+0.1D+1\n",
        "1 qid:a-1 0:2 3:0.5\n-1 qid:7\n1 qid:7 1:-1.25 2:1#\n",
    ],
)
def test_spellings_of_one_file_agree(write, text, chunk_bytes):
    reader = SvmlightReader(write(text), chunk_bytes=chunk_bytes)
    data = concatenate(reader)
    assert data.rows.offsets.tolist() == [0, 2, 2, 4]
    assert data.rows.ids.tolist() == [0, 3, 1, 2]
    assert data.rows.values.tolist() == [2, 0.5, -1.25, 1]
    assert data.width == 4
    classes, class_of = classes_of_spellings(reader.spellings)
    assert classes.values[class_of[data.labels]].tolist() == [1, -1, 1]


def test_load_gives_float32_csr_with_ids_as_columns(write):
    matrix, y = load_svmlight(write(CLEAN))
    assert (matrix.format, matrix.dtype, matrix.indices.dtype) == ("csr", np.float32, np.int32)
    assert matrix.toarray().tolist() == MATRIX
    assert y.dtype == np.float64
    assert y.tolist() == [1, -1, 1]
    assert load_svmlight(write("1 1:1 5:0\n"))[0].shape == (1, 6)
    assert load_svmlight(write("1\n2\n"))[0].shape == (2, 0)


@pytest.mark.parametrize("width", range(7))
def test_n_features_pads_or_drops(write, width):
    matrix, _ = load_svmlight(write(CLEAN), n_features=width)
    matrix.check_format()
    assert np.array_equal(matrix.toarray(), np.pad(MATRIX, [(0, 0), (0, 3)])[:, :width])


@pytest.mark.parametrize("width", [-1, 2.5, "3"])
def test_n_features_must_be_a_count(write, width):
    with pytest.raises(OptionError, match="n_features"):
        load_svmlight(write(CLEAN), n_features=width)


def test_largest_id(write):
    matrix, _ = load_svmlight(write("1 4294967295:2 7:1\n"))
    assert matrix.shape == (1, 2**32)
    assert matrix.indices.tolist() == [7, 2**32 - 1]


@pytest.mark.parametrize(
    "labels",
    [
        ["10", "+9", "9.0", "-3"],
        ["0.5", "2", "-1.5"],
        ["10", "9", "nine", "9.0", "größe", "sport:tennis"],
        ["9007199254740993", "9007199254740992", "1"],
        ["18446744073709551617", "18446744073709551616", "0.5"],
    ],
)
def test_path_and_arrays_give_the_same_classes(write, labels):
    path = write("".join(f"{label} 1:1\n" for label in labels))
    reader = SvmlightReader(path)
    rows = concatenate(reader).labels
    from_path, class_of = classes_of_spellings(reader.spellings)
    from_array, places = classes_of_array(load_svmlight(path)[1])
    assert from_path.values.tolist() == from_array.values.tolist()
    assert class_of[rows].tolist() == places.tolist()


def test_load_takes_real_targets_and_unlabelled_files(write):
    targets = np.random.default_rng(0).normal(size=300).tolist()
    assert load_svmlight(write("".join(f"{y} 1:1\n" for y in targets)))[1].tolist() == targets
    assert np.isnan(load_svmlight(write("1:1\n2:1\n"))[1]).all()


def test_skipped_labels_may_be_anything(write):
    reader = SvmlightReader(write("? 1:1\n2:1\nnan 1:1\nqid:1 3:1\n0.123\n"), need_labels=False)
    data = concatenate(reader)
    assert data.labels.tolist() == [-1] * 5
    assert data.rows.ids.tolist() == [1, 2, 1, 3]
    assert reader.spellings == []


def test_qids(write):
    qids = load_svmlight(write("1 qid:07 1:1\n2 qid:7\n1 qid:9007199254740993#"), query_id=True)[2]
    assert qids.dtype == np.int64
    assert qids.tolist() == [7, 7, 9007199254740993]
    assert load_svmlight(write("1 qid:7\n1 qid:a:b\n"), query_id=True)[2].tolist() == ["7", "a:b"]


def test_large_file(large):
    path, expected, labels = large
    matrix, y, qids = load_svmlight(path, query_id=True)
    assert np.array_equal(matrix.toarray(), expected)
    assert np.array_equal(y, labels)
    assert np.array_equal(qids, np.arange(len(y)) % 2000 // 7)
    matrix.data *= 2  # the arrays are the caller's to change


def test_chunks_do_not_depend_on_threads(large):
    def read(threads):
        reader = SvmlightReader(large[0], threads=threads, chunk_bytes=100_000)
        chunks = list(reader)  # kept, so that one which shared a buffer would be spoiled
        return reader.spellings, [[a.tobytes() for a in (*c.rows, c.labels)] for c in chunks]

    assert read(1) == read(2) == read(5)


def test_memory_is_a_small_multiple_of_threads_and_chunk(large):
    threads, chunk_bytes = 2, 100_000
    reader = SvmlightReader(large[0], threads=threads, chunk_bytes=chunk_bytes)
    next(iter(reader))  # loads the kernels
    tracemalloc.start()
    try:
        assert sum(len(chunk) for chunk in reader) == len(large[2])
        assert tracemalloc.get_traced_memory()[1] < 7 * threads * chunk_bytes
    finally:
        tracemalloc.stop()


def test_leaving_early_ends_the_threads(large):
    for _ in SvmlightReader(large[0], threads=3, chunk_bytes=10_000):
        break
    assert not [thread for thread in threading.enumerate() if "parse" in thread.name]


def test_progress_rises_to_the_total(large):
    calls = []
    list(SvmlightReader([large[0]] * 2, on_progress=lambda *call: calls.append(call)))
    assert calls == sorted(calls)
    assert calls[-1] == (2 * large[0].stat().st_size,) * 2


def test_a_plain_file_needs_no_heavy_imports(write):
    path = write(CLEAN)
    load_svmlight(path)  # fills the kernel cache
    script = (
        "import sys; from margrave.data.text.svmlight.reader import SvmlightReader;"
        "list(SvmlightReader(sys.argv[1]));"
        "assert not {'fsspec', 'scipy', 'numba', 'gzip'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script, path], check=True)


@pytest.mark.skipif(not FORMATS.is_dir(), reason="../shared/formats is absent")
@pytest.mark.parametrize(
    "name",
    [
        "rankeval-qid.txt",
        "raw-heart_scale",
        "raw-mq2008.txt",
        "raw-mslr.txt",
        "raw-w8a",
        "sklearn-svmlight_classification.txt",
    ],
)
def test_other_programs_files_read_as_in_scikit_learn(name):
    ranked = b"qid:" in (FORMATS / name).read_bytes()
    ours = load_svmlight(FORMATS / name, query_id=ranked)
    theirs = load_svmlight_file(FORMATS / name, zero_based=True, dtype=np.float32, query_id=ranked)
    assert np.array_equal(ours[0].toarray(), theirs[0].toarray())
    for our_column, their_column in zip(ours[1:], theirs[1:], strict=True):
        assert np.array_equal(our_column, their_column)


def test_weights(write):
    for text in ("1\n0\n2.5", "\ufeff+1 # first\r\n\r\n 0.0\t\r\n# comment\r\n25e-1\r\n"):
        assert np.concatenate(list(read_weights(write(text)))).tolist() == [1, 0, 2.5]
    parts = list(read_weights(write("0.25\n" * 50_000)))
    assert len(parts) > 1
    assert sum(part.sum() for part in parts) == 12_500


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("-1", "negative"),
        ("nan", "not finite"),
        ("inf", "not finite"),
        ("1e39", "float32"),
        ("0,5", "decimal comma"),
        ("1 2", "one number"),
        ("1_0", "not a number"),
    ],
)
def test_bad_weights(write, line, cause):
    with pytest.raises(DataError, match=f"w.txt, line 50001: .*{cause}"):
        list(read_weights(write("1\n" * 50_000 + line, "w.txt")))


def test_no_weights(write):
    with pytest.raises(DataError, match="empty"):
        list(read_weights(write("\n")))
