"""Input past a limit of docs/formats.md is refused early, and a claimed size takes no memory."""

import gzip
import io
import struct
import sys
import tracemalloc
import zipfile
from pathlib import Path

import numpy as np
import pytest
from numpy.lib import format as npy

import margrave
from margrave import DataError, ModelError, model_file
from margrave.data.text.cutting import MAX_LINE_BYTES
from margrave.exchange import sofia_files
from margrave.solvers import answers

FIXTURES = Path(__file__).parent / "fixtures"
MIB = 1 << 20
LIBLINEAR = b"solver_type L2R_LR\nnr_class 3\nlabel 1 2 3\nnr_feature %d\nbias -1\nw\n"


class Endless(io.RawIOBase):
    """A pipe that repeats a text after its start."""

    def __init__(self, start, repeated):
        self._waiting, self._repeated, self.count = start, repeated * 4096, 0

    def readable(self):
        return True

    def readinto(self, buffer):
        text = self._waiting or self._repeated
        part, self._waiting = text[: len(buffer)], text[len(buffer) :]
        buffer[: len(part)] = part
        self.count += len(part)
        assert self.count < 2 * MAX_LINE_BYTES, "the reader does not stop"
        return len(part)


def assert_refused(error, cause, most_bytes, function, *arguments, **options):
    """tracemalloc sees what Python and NumPy ask for, even if it is never touched."""
    tracemalloc.start()
    try:
        with pytest.raises(error, match=cause):
            function(*arguments, **options)
        assert tracemalloc.get_traced_memory()[1] < most_bytes
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("format", ["svmlight", "vw"])
def test_an_endless_line(monkeypatch, tmp_path, format):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BufferedReader(Endless(b"1 ", b"1:1 "))))
    split = margrave.split, "-", tmp_path / "store"
    assert_refused(DataError, "line 1: the line is longer", 120 * MIB, *split, format=format)


def test_a_small_archive_of_one_huge_line(tmp_path):
    (path := tmp_path / "rows.gz").write_bytes(gzip.compress(b"7" * MIB) * 1000)
    assert_refused(DataError, "line 1: the line is longer", 120 * MIB, margrave.train, path)


@pytest.mark.parametrize(("label", "cause"), [("%d.5", "not whole"), ("%d", "more than 100,000")])
def test_targets_read_as_classes(tmp_path, label, cause):
    (path := tmp_path / "rows").write_text("".join(f"{label % n} 1:1\n" for n in range(100_001)))
    with pytest.raises(DataError, match=f"{cause}.*--task regress"):
        margrave.train(path)


def test_the_largest_id_costs_nothing_and_the_next_is_refused(tmp_path):
    (path := tmp_path / "rows").write_text(f"1 1:1\n2 {2**32 - 1}:1\n")
    margrave.train(path, memory="112M").save(tmp_path / "model")
    assert (tmp_path / "model").stat().st_size < 4096
    assert margrave.load(tmp_path / "model").predict(path).tolist() == [1, 2]
    path.write_text(f"1 1:1\n2 {2**32}:1\n")
    with pytest.raises(DataError, match=r"line 2: .* beyond the largest"):
        margrave.train(path)


def test_too_many_weights_are_refused_before_training(tmp_path):
    classes, each = 20_000, 44
    assert classes * classes * each > answers.MAX_WEIGHTS
    table = np.column_stack([np.arange(classes), np.arange(classes * each).reshape(classes, each)])
    np.savetxt(tmp_path / "rows", table, "%d" + " %d:1" * each)
    with pytest.raises(DataError, match="20,000 classes pass the limit"):
        margrave.train(tmp_path / "rows", memory="1G", work_dir=tmp_path)


def with_member(path, name, content, claimed=None):
    """The version 1 model with another member, whose size the archive may misstate."""
    with zipfile.ZipFile(FIXTURES / "version-1.model") as old, zipfile.ZipFile(path, "w") as new:
        for member in old.namelist():
            new.writestr(member, content if member == name else old.read(member), 8, 1)
        new.getinfo(name).file_size = claimed or len(content)
    return path


@pytest.mark.parametrize(("claimed", "cause"), [(None, "not as long"), (2**50 + 128, "available")])
def test_a_model_that_claims_huge_weights(tmp_path, claimed, cause):
    header, content = {"descr": "<f4", "fortran_order": False, "shape": (2**48,)}, io.BytesIO()
    npy.write_array_header_1_0(content, header)
    path = with_member(tmp_path / "model", "weights.npy", content.getvalue(), claimed)
    assert_refused(ModelError, cause, 4 * MIB, margrave.load, path)


@pytest.mark.parametrize(("claimed", "cause"), [(None, "longer than the limit"), (99, "damaged")])
def test_a_model_whose_header_inflates(monkeypatch, tmp_path, claimed, cause):
    monkeypatch.setattr(model_file, "MAX_HEADER_BYTES", MIB)
    path = with_member(tmp_path / "model", "header.json", b" " * 16 * MIB, claimed)
    assert_refused(ModelError, cause, 4 * MIB, margrave.load, path)


@pytest.mark.parametrize("field", range(3))
def test_a_store_that_claims_a_huge_index(tmp_path, field):
    content = bytearray((FIXTURES / "version-1-classes.store").read_bytes())
    struct.pack_into("<q", content, 8 * field - 32, 2**32)
    (path := tmp_path / "store").write_bytes(content)
    assert_refused(DataError, "damaged", 4 * MIB, margrave.train, path)


@pytest.mark.parametrize(
    ("load", "start", "repeated", "cause"),
    [
        (margrave.load, b"", b"1 1:1\n", "not a Margrave model"),
        (margrave.load, LIBLINEAR % 2, b"1 ", "has more weights"),
        (margrave.load, LIBLINEAR % 2, b"1", "line 7"),
        (margrave.load, LIBLINEAR % 2_000_000_000, b"1 ", "more than LIBLINEAR holds"),
        (sofia_files.read_model, b"1 ", b"1", "weight 1 is"),
        (sofia_files.read_model, b"", b"\0", "weight 0 is"),
        (sofia_files.read_model, b"", b"1\n", "one line of weights"),
    ],
)
def test_an_endless_model(monkeypatch, load, start, repeated, cause):
    pipe = Endless(start, repeated)
    usual = Path.open

    def opened(path, *arguments, **options):
        return (
            io.BufferedReader(pipe) if path.name == "pipe" else usual(path, *arguments, **options)
        )

    monkeypatch.setattr(Path, "open", opened)
    with pytest.raises(ModelError, match=cause):
        load("pipe")
    assert pipe.count < 4 * MIB
