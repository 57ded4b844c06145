"""The VW reader's options, limits and errors, and the choice of a format."""

import gzip
import json
import tracemalloc
from dataclasses import asdict

import numpy as np
import pytest

from margrave.data.chunks import concatenate
from margrave.data.text.formats import TextFormat, detect, open_reader
from margrave.errors import DataError, OptionError

VW = TextFormat("vw")
GOOD = "1 |a x:0.5 y\n"
CLEAN = "cat | 3:0.5 0:2\ndog 2.5 'second |\ncat third| 1:-1 2 1:-0.25 9 9:-1\n"


@pytest.fixture
def write(write):
    return lambda text, name="data.vw": write(text, name)


@pytest.mark.parametrize("chunk_bytes", [1, 1 << 20])
@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        CLEAN.rstrip(),
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace("\n", " \n\n\t\n"),
        CLEAN.replace("| ", "|\t").replace(" ", "  "),
        "\ufeff" + CLEAN.replace("\n", "\n\ufeff"),
    ],
)
def test_spellings_of_one_file_agree(write, text, chunk_bytes):
    reader = open_reader(write(text), VW, comments=True, chunk_bytes=chunk_bytes)
    data = concatenate(reader)
    assert [array.tolist() for array in data.rows] == [
        [0, 2, 2, 4],
        [0, 3, 1, 2],
        [2, 0.5, -1.25, 1],
    ]
    assert (reader.spellings, data.labels.tolist(), data.width) == (["cat", "dog"], [0, 1, 0], 4)
    assert (data.weights.dtype, data.weights.tolist()) == (np.float32, [1, 2.5, 1])
    assert data.comments.tolist() == ["", "second", "third"]


def test_what_is_absent_or_not_asked_for_is_none(write):
    reader = open_reader(
        write("1 1 'tag | a\n| b\n2:1 | c"), VW, need_labels=False, query_id="auto"
    )
    (chunk,) = reader
    assert chunk.labels.tolist() == [-1] * 3
    assert (chunk.weights, chunk.comments, chunk.qids, reader.has_qids) == (None, None, None, False)
    with pytest.raises(OptionError, match="no qids"):
        open_reader(write(GOOD), VW, query_id=True)


@pytest.mark.parametrize("interactions", [(), ("aa",)])
@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("1 3:0.5 4:1", "--format svmlight"),
        ("1 3:0.5 # a|b", "--format svmlight"),
        ("1", "no '|'"),
        ("| a", "no label"),
        ("1| a", "touches the bar"),
        ("1\t| a", "a tab"),
        ("1 tag | a", "apostrophe"),
        ("1 'tag 2 | a", "follows the tag"),
        ("1 -2 | a", "negative"),
        ("1 nan | a", "NaN"),
        ("1 0,5 | a", "decimal comma"),
        ("1 1 0.5 | a", "initial prediction"),
        ("1 1 0 0 | a", "too many"),
        ("1:0.5 | a", "cost"),
        ("1:0.5 2:1 | a", "cost"),
        ("1,2 | a", "multi-label"),
        ("1 |12:0.5 13:1", "space after"),
        ("1 |:2 a", "no name"),
        ("1 |a:b c", "scale"),
        ("1 |a:nan c", "NaN"),
        ("1 | a:", "followed by a value"),
        ("1 | a: 2", "followed by a value"),
        ("1 | a:NaN", "NaN"),
        ("1 | a:-inf", "infinity"),
        ("1 | a:1e39", "float32"),
        ("1 | a:0,5", "decimal comma"),
        ("1 | a:2nd", "a=2nd"),
        ("1 | a:info", "a=info"),
        ("1 | grade:E", "grade=E"),
        ("1 | a:1D3", "not a decimal"),
        ("1 | a:0x10", "not a decimal"),
        ("1 | a:1:2", "not a decimal"),
        ("1 | a:red|b c", "touches a '|'"),
        ("1 | a\0b", "binary"),
        ("1 |a:1e30 x:1e30", "float32"),
        ("1 | x:3e38 x:3e38", "float32"),
    ],
)
def test_bad_line(write, line, cause, interactions):
    path = write(f"\r\n{GOOD}{line}\n{GOOD}")
    with pytest.raises(DataError, match=r"data.vw, line 3: ") as caught:
        list(open_reader(path, TextFormat("vw", 18, interactions)))
    assert cause in str(caught.value)


@pytest.mark.parametrize("threads", [1, 3])
@pytest.mark.parametrize(
    ("line", "cause"),
    [("1 |a x:1e20", "float32"), ("1 |a" + " x" * 1413, "1,000,404 features.*1,000,000")],
    ids=["overflow", "size"],
)
def test_bad_interactions_name_their_line(write, line, cause, threads):
    path = write(GOOD * 70 + line + "\n" + GOOD * 50)
    with pytest.raises(DataError, match=f"line 71: .*{cause}"):
        list(open_reader(path, TextFormat("vw", 18, ["aa"]), threads=threads, chunk_bytes=200))


def test_interactions_keep_memory_bounded_and_ignore_threads(write):
    words = " ".join(f"w{index}" for index in range(60))
    path = write("".join(f"{row % 3} |a {words} r{row}\n" for row in range(2000)))
    chunk_bytes, summaries = 100_000, []
    for threads in 1, 2:
        reader = open_reader(
            path, detect(path, None, 24, ["aa"]), threads=threads, chunk_bytes=chunk_bytes
        )
        next(iter(reader))  # loads the kernels
        tracemalloc.start()
        try:
            summaries.append([(len(chunk.rows.ids), int(chunk.rows.ids.sum())) for chunk in reader])
            assert tracemalloc.get_traced_memory()[1] < 14 * threads * chunk_bytes
        finally:
            tracemalloc.stop()
    assert summaries[0] == summaries[1]
    assert 8 * sum(entries for entries, _ in summaries[0]) > 300 * chunk_bytes


@pytest.mark.parametrize("need_labels", [True, False])
@pytest.mark.parametrize("line", ["3 | 1:2", "1 2 'x |a b", "| 1:2", "|a 1:2", "'x| 1:2", "1 |"])
def test_vw_text_read_as_svmlight_names_the_option(write, line, need_labels):
    with pytest.raises(DataError, match=r"line 1: .*--format vw"):
        list(open_reader(write(line), TextFormat(), need_labels=need_labels))


def test_svmlight_labels_and_comments_may_hold_bars(write):
    reader = open_reader(write("a|b 1:2 # c | d\n"), TextFormat())
    assert (len(concatenate(reader)), reader.spellings) == (1, ["a|b"])


def test_detect(write, tmp_path):
    plain, other = write(GOOD), write("1 1:1", "a.vw.svm")
    packed = tmp_path / "b.VW.gz"
    packed.write_bytes(gzip.compress(GOOD.encode()))
    assert detect([plain, packed, "-"]) == detect(tmp_path / "b*") == TextFormat("vw", 18, ())
    assert detect("memory://folder/a.vw.zst") == detect(other, "vw") == VW
    assert detect(other) == detect("-") == detect(plain, "svmlight") == TextFormat()
    assert [chunk.source for chunk in open_reader([plain, packed], VW)] == [0, 1]
    with pytest.raises(OptionError, match=r"data.vw is named .*a.vw.svm is not.*--format"):
        detect([plain, other])


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["csv"], "--format must"),
        *((["vw", bits], "--bits must") for bits in (0, 33, 2.5, "18", True)),
        *((["vw", 18, [pair]], "two ASCII") for pair in ("a", "abc", "éa", "a|", "a\n", 12)),
        ([None, 18], "--bits applies only"),
        (["svmlight", None, ["ab"]], "--interactions applies only"),
    ],
)
def test_bad_options(arguments, cause):
    with pytest.raises(OptionError, match=cause):
        detect("-", *arguments)


@pytest.mark.parametrize("given", [TextFormat(), VW, TextFormat("vw", np.int64(5), ["b:", "aa"])])
def test_formats_survive_json(given):
    assert {TextFormat(**json.loads(json.dumps(asdict(given))))} == {given}
