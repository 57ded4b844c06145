"""Paths, patterns, archives, pipes and URLs."""

import bz2
import gzip
import io
import lzma
import os
import signal
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import fsspec
import numpy as np
import pytest

from margrave.data.matrices import load_svmlight
from margrave.data.sources import expand, is_paths
from margrave.data.text.formats import TextFormat, open_reader
from margrave.data.text.svmlight.reader import SvmlightReader
from margrave.errors import DataError

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

ROWS = 3000
TEXT = b"".join(b"%d 1:%d\n" % (row % 3, row + 1) for row in range(ROWS))
COMPRESSORS = {"gz": gzip.compress, "bz2": bz2.compress, "xz": lzma.compress, "zst": zstd.compress}


def assert_whole(paths):
    assert load_svmlight(paths)[0].data.tolist() == list(range(1, ROWS + 1))


def test_is_paths():
    assert all(map(is_paths, ["a", Path("a"), ["a", Path("b")], ("a",)]))
    assert not any(map(is_paths, [[], [[1.0]], np.zeros((2, 2)), ("a", 1), None]))


def test_patterns_are_sorted_and_existing_names_are_not_patterns(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("b.svm", "a1.svm", "a[1].svm"):
        Path(name).touch()
    assert expand("*.svm") == ["a1.svm", "a[1].svm", "b.svm"]
    assert expand(["b.svm", Path("a[1].svm"), "-"]) == ["b.svm", "a[1].svm", "-"]


@pytest.mark.parametrize(
    ("name", "cause"), [("absent", "no such file"), ("*.svm", "no file matches"), ("", "folder")]
)
def test_names_that_are_not_files(tmp_path, name, cause):
    with pytest.raises(DataError, match=cause):
        load_svmlight(tmp_path / name)


def test_several_files_make_one_data_set(tmp_path):
    middle = TEXT.index(b"\n", 1000)
    (tmp_path / "1.svm").write_bytes(TEXT[:middle])  # with no final newline
    (tmp_path / "2.svm.gz").write_bytes(gzip.compress(b"\xef\xbb\xbf" + TEXT[middle + 1 :]))
    assert_whole(tmp_path / "*")
    calls = []
    list(SvmlightReader(tmp_path / "*", on_progress=lambda *call: calls.append(call)))
    assert calls[-1] == (sum(path.stat().st_size for path in tmp_path.iterdir()),) * 2


@pytest.mark.parametrize("suffix", COMPRESSORS)
def test_archives_of_several_members_are_read_whole(tmp_path, suffix):
    path = tmp_path / f"data.{suffix}"
    path.write_bytes(b"".join(map(COMPRESSORS[suffix], [TEXT[:1001], b"", TEXT[1001:]])))
    assert_whole(path)


@pytest.mark.parametrize("suffix", COMPRESSORS)
def test_cut_off_archives_are_refused(tmp_path, suffix):
    path, whole = tmp_path / f"data.{suffix}", COMPRESSORS[suffix](TEXT)
    for content in (whole[:8], whole[: len(whole) // 2], whole[:-1], whole + whole[:20]):
        path.write_bytes(content)
        with pytest.raises(DataError, match=f"data.{suffix}: the archive is cut off"):
            list(SvmlightReader(path, chunk_bytes=1000))


@pytest.mark.parametrize("suffix", COMPRESSORS)
def test_plain_text_named_like_an_archive_is_refused(tmp_path, suffix):
    (tmp_path / f"data.{suffix}").write_bytes(TEXT)
    with pytest.raises(DataError, match="cannot be read"):
        load_svmlight(tmp_path / f"data.{suffix}")


def test_standard_input(monkeypatch):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(TEXT)))
    assert_whole("-")
    assert not sys.stdin.closed
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(b"1 x")))
    with pytest.raises(DataError, match="standard input, line 1"):
        load_svmlight("-")


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="this system has no named pipes")
def test_named_pipe(tmp_path):
    pipe = tmp_path / "pipe.gz"
    os.mkfifo(pipe)
    threading.Thread(target=pipe.write_bytes, args=[gzip.compress(TEXT)], daemon=True).start()
    assert_whole(pipe)


@pytest.fixture
def pipe(monkeypatch):
    """The open end of a pipe to standard input."""
    reading, writing = os.pipe()
    with os.fdopen(reading) as stdin, os.fdopen(writing, "wb", buffering=0) as writer:
        monkeypatch.setattr(sys, "stdin", stdin)
        yield writer


@pytest.fixture
def signal_soon():
    """Have a signal call a handler while this thread waits."""
    previous = signal.getsignal(signal.SIGUSR1)
    timer = threading.Timer(0.1, signal.pthread_kill, [threading.get_ident(), signal.SIGUSR1])

    def arrange(handler):
        signal.signal(signal.SIGUSR1, handler)
        timer.start()

    yield arrange
    timer.join()
    signal.signal(signal.SIGUSR1, previous)


@pytest.mark.parametrize(("name", "head"), [("svmlight", b"1"), ("vw", b"1 |")])
def test_prompt_reading_hands_over_the_lines_that_have_arrived(pipe, name, head):
    chunks = iter(open_reader("-", TextFormat(name), threads=2, prompt=True))
    pipe.write(b"%b 1:1\n%b 1:2\r\n%b 1:3" % (head, head, head))
    assert next(chunks).rows.values.tolist() == [1, 2]
    pipe.write(b"4\n%b 1:5\r" % head)
    assert next(chunks).rows.values.tolist() == [34]
    pipe.write(b"\n")
    assert next(chunks).rows.values.tolist() == [5]
    pipe.write(b"%b 1:nan" % head)
    pipe.close()
    with pytest.raises(DataError, match="standard input, line 5"):
        next(chunks)


@pytest.mark.parametrize(("rest", "values"), [(b"1 1:2", []), (b"1 1:2\r", [2])])
def test_stopping_keeps_whole_lines_and_drops_a_part(pipe, signal_soon, rest, values):
    reader = SvmlightReader("-", prompt=True)
    chunks = iter(reader)
    pipe.write(b"1 1:1\n" + rest)
    assert len(next(chunks)) == 1
    signal_soon(lambda *_: reader.stop())
    assert [value for chunk in chunks for value in chunk.rows.values] == values


def test_an_interrupt_ends_the_wait(pipe, signal_soon):
    signal_soon(signal.default_int_handler)
    with pytest.raises(KeyboardInterrupt):
        list(SvmlightReader("-", prompt=True))


@pytest.mark.parametrize("chunk_bytes", [5, 1 << 20])
def test_prompt_named_pipe(tmp_path, signal_soon, chunk_bytes):
    os.mkfifo(path := tmp_path / "pipe")
    reader = SvmlightReader(path, prompt=True)
    signal_soon(lambda *_: reader.stop())
    assert not list(reader)  # no writer came
    threading.Timer(0.1, path.write_bytes, [TEXT]).start()
    chunks = SvmlightReader(path, prompt=True, chunk_bytes=chunk_bytes)
    assert [value for chunk in chunks for value in chunk.rows.values] == list(range(1, ROWS + 1))


def test_patterns_in_urls(tmp_path):
    middle = TEXT.index(b"\n", 1000)
    memory = fsspec.filesystem("memory")
    memory.pipe({"/parts/b.xz": lzma.compress(TEXT[middle:]), "/parts/a": TEXT[:middle]})
    try:
        assert_whole("memory://parts/*")
    finally:
        memory.rm("/parts", recursive=True)
    (tmp_path / "a").write_bytes(TEXT)
    assert_whole((tmp_path / "a").as_uri())
    with pytest.raises(DataError, match="Protocol not known"):
        load_svmlight("unheard-of://a")


class Handler(BaseHTTPRequestHandler):
    """Serves whole files only, without ranges."""

    def do_GET(self):
        files = {"/a.svm": TEXT, "/a.gz?key=1": gzip.compress(TEXT), "/dropped": TEXT}
        if self.path not in files:
            self.send_error(404)
            return
        self.send_response(200)
        self.send_header("Content-Length", str(len(files[self.path])))
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(files[self.path][: 600 if self.path == "/dropped" else None])

    do_HEAD = do_GET

    def log_message(self, *arguments):
        pass


def test_http():
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        address = f"http://127.0.0.1:{server.server_port}"
        try:
            assert_whole(f"{address}/a.svm")
            assert_whole(f"{address}/a.gz?key=1")
            with pytest.raises(DataError, match=r"/absent: cannot be read \(404"):
                load_svmlight(f"{address}/absent")
            with pytest.raises(DataError, match="/dropped: cannot be read"):
                load_svmlight(f"{address}/dropped")
        finally:
            server.shutdown()
