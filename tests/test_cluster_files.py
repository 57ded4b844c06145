"""Dealing files into parts, which needs no cluster."""

import gzip

import pytest

pytest.importorskip("distributed")

from margrave import DataError
from margrave.cluster import files
from margrave.data.inputs import open_paths


def parts_of(paths, count):
    listed, _ = files.listing(None, list(map(str, paths)))
    return [part for part in files.deal(listed, count) if part]


def labels_in(part):
    with files.naming_lines(part):
        reader = open_paths(part, threads=1)
        return [reader.spellings[label] for chunk in reader for label in chunk.labels]


@pytest.mark.parametrize("ending", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("head", ["", "\ufeff", "# a comment\n\n"])
def test_every_row_is_read_once_wherever_the_cuts_fall(tmp_path, ending, head):
    path, labels = tmp_path / "rows", list("abcdef")
    path.write_bytes((head + ending.join(f"{label} 1:1" for label in labels)).encode())
    for count in 1, 2, 3, 7, path.stat().st_size, 100:
        assert [label for part in parts_of([path], count) for label in labels_in(part)] == labels


@pytest.mark.parametrize("ending", ["\n", "\r\n", "\r"])
def test_a_bad_line_is_numbered_from_the_start_of_its_file(tmp_path, ending):
    path = tmp_path / "rows"
    path.write_bytes(ending.join(["a 1:1"] * 8 + ["b 1:x", "a 2:1"]).encode())
    for count in 1, 2, 5, path.stat().st_size:
        with pytest.raises(DataError, match="rows, line 9: "):
            list(map(labels_in, parts_of([path], count)))


def test_archives_stay_whole_and_in_order(tmp_path):
    paths = [tmp_path / name for name in ("1.svm", "2.svm.gz", "3.svm")]
    for path, label in zip(paths, "abc", strict=True):
        text = f"{label} 1:1\n".encode() * 10
        path.write_bytes(gzip.compress(text) if path.suffix == ".gz" else text)
    for count in 1, 2, 4, 9:
        found = [label for part in parts_of(paths, count) for label in labels_in(part)]
        assert found == sorted("abc" * 10)


def test_urls_are_read_by_ranges(tmp_path):
    (tmp_path / "rows").write_text("a 1:1\nb 1:1\nc 1:1\n")
    parts = parts_of([f"file://{tmp_path}/row*"], 3)
    assert list(map(labels_in, parts)) == [["a"], ["b"], ["c"]]
