"""What ranking needs of the reader: qids when present, comments, and each chunk's source."""

import pytest

from margrave.data.chunks import concatenate, runs
from margrave.data.text.svmlight.reader import SvmlightReader
from margrave.errors import DataError

pytestmark = pytest.mark.parametrize("chunk_bytes", [1, 40, 1 << 20])
RANKED, PLAIN = "1 qid:7 1:1\n", "1 1:1\n"


def reader_of(folder, *texts, **options):
    for name, text in enumerate(texts):
        (folder / str(name)).write_bytes(text.encode())
    return SvmlightReader(folder / "*", **options)


def test_qids_are_read_when_present(tmp_path, chunk_bytes):
    text = "# head\n" + RANKED * 3 + "0 qid:größe\n0 qid:007#\n" + RANKED
    reader = reader_of(tmp_path, text, query_id="auto", chunk_bytes=chunk_bytes)
    names, lengths = runs(concatenate(reader).qids)
    assert (names, lengths.tolist()) == (["7", "größe", "007", "7"], [3, 1, 1, 1])
    assert reader.has_qids
    reader = reader_of(tmp_path, PLAIN * 9, query_id="auto", chunk_bytes=chunk_bytes)
    assert concatenate(reader).qids is None
    assert reader.has_qids is False


@pytest.mark.parametrize(("first", "then", "cause"), [(RANKED, PLAIN, "no"), (PLAIN, RANKED, "a")])
def test_a_mix_of_rows_with_and_without_qids_is_refused(tmp_path, chunk_bytes, first, then, cause):
    options = {"query_id": "auto", "chunk_bytes": chunk_bytes}
    with pytest.raises(DataError, match=f"0, line 8: the row has {cause} qid, though"):
        list(reader_of(tmp_path, first * 7 + then + first, **options))
    with pytest.raises(DataError, match=f"1, line 1: the row has {cause} qid, though"):
        list(reader_of(tmp_path, first, then, **options))


def test_comments_and_sources(tmp_path, chunk_bytes):
    texts = "# none's\n1 1:1 # doc = é #2 \r\n1 2:1\n", "1 1:1#x\r1 #\n1 #last"
    chunks = list(reader_of(tmp_path, *texts, comments=True, chunk_bytes=chunk_bytes))
    assert concatenate(chunks).comments.tolist() == ["doc = é #2", "", "x", "", "last"]
    assert [chunk.source for chunk in chunks for _ in chunk.labels] == [0, 0, 1, 1, 1]


@pytest.mark.parametrize("labels", [{}, {"grades": "auto"}, {"multilabel": True}])
def test_a_long_qid_does_not_widen_those_of_all_rows(tmp_path, chunk_bytes, labels):
    qids = ["7"] * 200 + ["q" * 1000] + ["é"] * 200
    text = "".join(f"{n % 3} qid:{qid} {n}:1 #{n}\n" for n, qid in enumerate(qids))
    options = {"query_id": True, "comments": True, "chunk_bytes": chunk_bytes}
    chunks = list(reader_of(tmp_path, text, **options, **labels))
    assert max(chunk.qids.nbytes for chunk in chunks) <= 4 * len(text.encode())
    whole = concatenate(chunks)
    assert whole.qids.tolist() == qids
    assert whole.rows.ids.tolist() == list(map(int, whole.comments)) == list(range(401))
    given = whole.tags.classes if whole.tags else whole.given
    assert given.tolist() == [n % 3 for n in range(401)]
