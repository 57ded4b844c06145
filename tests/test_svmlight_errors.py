"""The reader on bad files: one DataError with file, line and cause."""

import gzip

import pytest

from margrave.data.matrices import load_svmlight
from margrave.data.text import cutting as pieces
from margrave.data.text import spellings
from margrave.data.text.svmlight.reader import SvmlightReader
from margrave.errors import DataError

GOOD = b"1 1:0.5 2:1\n"


@pytest.fixture
def refusal(tmp_path):
    """The message for a file's content, after the file's name."""

    def refusal(content, **options):
        path = tmp_path / "bad.svm"
        path.write_bytes(content)
        with pytest.raises(DataError) as caught:
            list(SvmlightReader(path, **options))
        message = str(caught.value)
        assert message.startswith(str(path))
        assert "\n" not in message
        return message.removeprefix(str(path))

    return refusal


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        (b"1 3:1 3:2", "id 3 is repeated"),
        (b"1 3:0 1:1 3:2", "id 3 is repeated"),
        (b"1 3:nan", "NaN"),
        (b"1 3:-Infinity", "infinity"),
        (b"1 3:3.5e38", "float32"),
        (b"1 3:1e99999999999999999999", "float32"),
        (b"1 3:0,5", "decimal comma"),
        (b"1 3:0.5, 4:1", "spaces alone"),
        (b"1 3:", "followed by a value"),
        (b"1 3: 4", "followed by a value"),
        (b"1 3 :4", "no colon"),
        (b"1 2:1 3", "no colon"),
        (b"1 :4", "whole number"),
        (b"1 -1:4", "whole number"),
        (b"1 1.0:4", "whole number"),
        (b"1 word:4", "whole number"),
        (b"1 4294967296:1", "beyond the largest"),
        (b"1 18446744073709551617:1", "beyond the largest"),
        (b"1 3:4:5", "not a decimal number"),
        (b"1 3:1.2.3", "not a decimal number"),
        (b"1 3:1e", "not a decimal number"),
        (b"1 3:.", "not a decimal number"),
        (b"1 3:-", "not a decimal number"),
        (b"1 3:1\xc2\xa04:1", r"\xa0"),
        (b"1 3:1 qid:4", "qid"),
        (b"1 qid: 3:1", "qid"),
        (b"1 3:1\x004:1", "binary"),
        (b"3:1 4:1", "no label"),
        (b"1,0.5,2", "CSV"),
        (b"1;0,5;2", "CSV"),
        (b"1, 0.5, 2", "CSV"),
        (b"1\t0.5\t2", "CSV"),
        (b"1,2 3:1", "multi-label"),
        (b"NaN 3:1", "NaN"),
        (b"1e999 3:1", "too large"),
        (b"C# 3:1", "'#' touches"),
        (b"caf\xe9 3:1", "not UTF-8"),
        (b"1\xc2\xa0 3:1", "invisible"),
        (b"x" * 1001 + b" 3:1", "longer than the limit"),
    ],
    ids=lambda value: value[:30] if isinstance(value, bytes) else "",
)
def test_bad_line(refusal, line, cause):
    message = refusal(b"# comment\r\n\n" + GOOD + line + b"\n" + GOOD)
    assert message.startswith(", line 4: ")
    assert cause in message


@pytest.mark.parametrize("need_labels", [True, False])
@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "empty"),
        (b"\n# only a comment\n", "empty"),
        (b"label,x,y\n1,2,3\n", "CSV"),
        (GOOD.decode().encode("utf-16"), "UTF-16"),
        (GOOD.decode().encode("utf-16-le"), "UTF-16"),
        (GOOD.decode().encode("utf-16-be"), "UTF-16"),
        (gzip.compress(GOOD, mtime=0), "compressed"),
        (b"\x93NUMPY\x01\x00v\x00", "binary"),
        (bytes(1000), "binary"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_file(refusal, content, cause, need_labels):
    assert cause in refusal(content, need_labels=need_labels)


@pytest.mark.parametrize("threads", [1, 3])
@pytest.mark.parametrize("ending", [b"\n", b"\r\n", b"\r"])
@pytest.mark.parametrize("chunk_bytes", [12, 13, 100, 1 << 20])
def test_the_first_bad_line_is_named_however_the_file_is_cut(refusal, threads, ending, chunk_bytes):
    content = (GOOD * 70 + b"1 x\n" * 50).replace(b"\n", ending)
    assert refusal(content, threads=threads, chunk_bytes=chunk_bytes).startswith(", line 71: ")


def test_each_file_counts_its_own_lines_and_needs_rows(tmp_path):
    (tmp_path / "a").write_bytes(GOOD * 5)
    for content, message in ((GOOD + b"1 x", "b, line 2: "), (b"", "b: the file is empty")):
        (tmp_path / "b").write_bytes(content)
        with pytest.raises(DataError, match=message):
            load_svmlight(tmp_path / "*")


def test_real_valued_targets_are_refused_early(refusal):
    lines = [b"%d.5 1:1\n" % row for row in range(5000)]
    assert refusal(b"".join(lines)).startswith(", line 101: '100.5' is one of 101 different")
    message = refusal(b"".join(lines[:30]))
    assert message.startswith(", line 30: ")
    assert "real-valued" in message


def test_ratings_are_classes(tmp_path):
    (tmp_path / "a").write_text("".join(f"{half / 2} 1:1\n" for half in range(21)))
    assert sum(map(len, SvmlightReader(tmp_path / "a"))) == 21


def test_the_count_of_labels_is_bounded(refusal, monkeypatch):
    monkeypatch.setattr(spellings, "MAX_CLASSES", 50)
    assert refusal(b"".join(b"%d\n" % row for row in range(99))).startswith(", line 51: there are")


def test_missing_qid(refusal):
    assert refusal(b"1 qid:1 1:1\n" + GOOD, query_id=True).startswith(
        ", line 2: the row has no qid"
    )


def test_load_refuses_labels_on_only_some_rows(tmp_path):
    (tmp_path / "a").write_bytes(GOOD + b"3:1\n")
    with pytest.raises(DataError, match="line 2: the row has no label"):
        load_svmlight(tmp_path / "a")


@pytest.mark.parametrize("threads", [1, 2])
def test_line_length_limit(refusal, monkeypatch, tmp_path, threads):
    monkeypatch.setattr(pieces, "MAX_LINE_BYTES", 1000)
    (tmp_path / "fits").write_bytes(GOOD + b"1 1:1".ljust(1000) + b"\r\n" + GOOD)
    assert sum(map(len, SvmlightReader(tmp_path / "fits", chunk_bytes=64))) == 3
    message = refusal(GOOD * 20 + b"1 1:1".ljust(1002) + b"\n", threads=threads, chunk_bytes=64)
    assert message.startswith(", line 21: the line is longer than the limit")
