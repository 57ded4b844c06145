"""Where data comes from: files, patterns, URLs and standard input, as streams of bytes."""

import glob
import io
import os
import re
import select
import stat
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from importlib import import_module
from pathlib import Path
from typing import Any, TypeAlias

from margrave.errors import DataError

Paths: TypeAlias = str | os.PathLike[str] | Sequence[str | os.PathLike[str]]

STANDARD_INPUT = "-"
STORE_SIGNATURE = b"\x89Margrave store\n"  # a store's first bytes
_ZSTD = "compression.zstd" if sys.version_info >= (3, 14) else "backports.zstd"
CODECS = {  # the module that opens each kind of archive
    ".gz": "isal.igzip",
    ".bz2": "bz2",
    **dict.fromkeys((".xz", ".lzma"), "lzma"),
    **dict.fromkeys((".zst", ".zstd"), _ZSTD),
}
POLL_SECONDS = 0.05  # how soon a wait on a silent pipe notices a request to stop
_STEP = 1 << 20  # bytes at a time, since decompressors copy what they give
TABLE_SUFFIXES = {".csv": "csv", ".tsv": "tsv", ".parquet": "parquet", ".pq": "parquet"}
_MARKERS = ("/_SUCCESS", "/_metadata", "/_common_metadata")


class Excerpt(str):
    """The name of a plain file, of which only some lines are read. They may hold no rows."""

    def narrowed(self, file: Any) -> Any:
        """A stream of those lines, from the open file."""
        raise NotImplementedError


def is_paths(data: object) -> bool:
    """Whether `data` names files, rather than holding rows."""
    names = data if isinstance(data, list | tuple) else [data]
    return len(names) > 0 and all(isinstance(name, str | os.PathLike) for name in names)


def expand(paths: Paths) -> list[str]:
    """The sources that `paths` name, with each pattern replaced by its matches, sorted."""
    names = [paths] if isinstance(paths, str | os.PathLike) else paths
    if not names:
        raise DataError("no data file was given")
    return [part for name in names for part in with_parts(_matches(os.fspath(name)))]


def with_parts(paths: list[str]) -> list[str]:
    """The paths without Spark's markers, and with the tables in a folder in place of it."""
    kept = [path for path in paths if not path.endswith(_MARKERS)] or paths
    return [part for path in kept for part in _tables_in(path) or [path]]


def _tables_in(folder: str) -> list[str]:
    """Names that start with an underscore or a point are of work in progress, or about the data."""
    if folder == STANDARD_INPUT or not os.path.isdir(folder):  # noqa: PTH112
        return []
    found = glob.glob("**", root_dir=folder, recursive=True)  # noqa: PTH207 (it skips hidden names)
    paths = (Path(folder, name) for name in sorted(found) if "/_" not in f"/{name}")
    parts = [str(p) for p in paths if suffixes(str(p))[0] in TABLE_SUFFIXES and not p.is_dir()]
    if len({TABLE_SUFFIXES[suffixes(part)[0]] for part in parts}) > 1:
        raise DataError(f"{folder} holds tables of several formats; give a pattern for one")
    return parts


def display_name(source: str) -> str:
    """What messages call a source."""
    return "standard input" if source == STANDARD_INPUT else source


def without_secrets(names: str) -> str:
    """What a report calls sources. It is passed around, so URLs lose passwords and tokens."""
    names = re.sub(r"(?i)(https?://[^?\s]*)\?\S*", r"\1", names)
    return re.sub(r"://[^/\s]*@", "://", names)


def suffixes(source: str) -> tuple[str, str]:
    """The endings that tell a source's format and its compression, such as (".vw", ".gz")."""
    path = Path((source.split("?")[0] if _is_url(source) else source).lower())
    return (Path(path.stem).suffix, path.suffix) if path.suffix in CODECS else (path.suffix, "")


def stored_size(source: str) -> int | None:
    """The bytes that a local file takes, compressed or not; None for pipes and URLs."""
    if source == STANDARD_INPUT or _is_url(source):
        return None
    with _reading(source):
        status = Path(source).stat()
    return status.st_size if stat.S_ISREG(status.st_mode) else None


class Stream:
    """An open source, decompressed if its name ends like an archive's. A context manager.

    A `prompt` stream does not wait for more once a line has come from a pipe of plain text.
    """

    def __init__(self, source: str, prompt: bool = False) -> None:
        self.ended = False
        self._source = source
        self._delivered, self._stored_size = 0, stored_size(source)
        self._stored_position: Callable[[], int] | None = None
        codec = CODECS.get(suffixes(source)[1])
        prompt = prompt and not codec and not _is_url(source)
        with _reading(source), ExitStack() as opened:
            self._file: Any = _open_stored(source, opened, prompt)
            if isinstance(source, Excerpt):
                self._file = source.narrowed(self._file)
            self._prompt = prompt and not self._file.seekable()
            if codec:
                if self._stored_size is not None:
                    self._stored_position = self._file.tell
                self._file = opened.enter_context(_unpacking(codec, self._file))
            self._opened = opened.pop_all()

    def __enter__(self) -> "Stream":
        return self

    def __exit__(self, *exception: object) -> None:
        self._opened.close()

    @property
    def position(self) -> int:
        """How far reading has come, in the bytes that `stored_size` counts where it can."""
        return self._stored_position() if self._stored_position else self._delivered

    @property
    def unread(self) -> int:
        """The most bytes that a plain local file still holds, unless it grows; 0 for any other."""
        plain = self._stored_size and not self._stored_position
        return max((self._stored_size or 0) - self._delivered, 0) if plain else 0

    def fill(self, buffer: memoryview, stopped: Callable[[], bool] = lambda: False) -> int:
        """Read into `buffer` and return the count, which falls short only at the end.

        From a prompt pipe it also falls short after a line break, and once `stopped()`.
        """
        with _reading(self._source):
            filled = self._fill_promptly(buffer, stopped) if self._prompt else self._fill(buffer)
        self._delivered += filled
        return filled

    def was_cut_off(self, stopped: Callable[[], bool]) -> bool:
        """Whether a prompt pipe ended by the signal that stops us, which may reach us second."""
        if self._prompt and not stopped():
            time.sleep(POLL_SECONDS)
        return self._prompt and stopped()

    def _fill(self, buffer: memoryview) -> int:
        # `readinto` would wait on a stalled pipe without handling a signal that has already come.
        plain = isinstance(self._file, io.BufferedReader)
        filled, read = 0, self._file.readinto1 if plain else self._file.readinto
        while filled < len(buffer) and (count := read(buffer[filled : filled + _STEP])):
            filled += count
        self.ended = filled < len(buffer)
        return filled

    def _fill_promptly(self, buffer: memoryview, stopped: Callable[[], bool]) -> int:
        filled = 0
        while filled < len(buffer) and not stopped():
            if select.select([self._file], [], [], POLL_SECONDS)[0]:
                arrived = self._file.read1(len(buffer) - filled)
                buffer[filled : filled + len(arrived)] = arrived
                filled += len(arrived)
                self.ended = not arrived
                if self.ended or b"\n" in arrived or b"\r" in arrived:
                    break
        return filled


def _is_url(name: str) -> bool:
    return "://" in name and not os.path.lexists(name)


def _matches(name: str) -> list[str]:
    if name == STANDARD_INPUT or os.path.lexists(name):
        return [name]
    if _is_url(name):
        # In a web address "?" starts the query, and there is no listing to match against.
        if name.startswith(("http://", "https://")) or not glob.has_magic(name):
            return [name]
        import fsspec

        with _reading(name):
            system, pattern = fsspec.url_to_fs(name)
            if system.exists(pattern):
                return [name]
            matches = [system.unstrip_protocol(match) for match in system.glob(pattern)]
    else:
        name = os.path.expanduser(name)  # noqa: PTH111 (Path would rewrite the rest of the name)
        matches = glob.glob(name, recursive=True)  # noqa: PTH207 (Path takes no absolute pattern)
    if not matches:
        cause = "no file matches this pattern" if glob.has_magic(name) else "no such file"
        raise DataError(f"{name}: {cause}")
    return sorted(matches)


def _open_stored(source: str, opened: ExitStack, prompt: bool) -> Any:
    if source == STANDARD_INPUT:
        return sys.stdin.buffer
    if not _is_url(source):
        return opened.enter_context(open(source, "rb", opener=_open_at_once if prompt else None))
    import fsspec

    system, path = fsspec.url_to_fs(source)
    # One streamed request works with every web server; ranges do not.
    options = {"block_size": 0} if source.startswith(("http://", "https://")) else {}
    return opened.enter_context(system.open(path, "rb", **options))


def _unpacking(codec: str, file: Any) -> Any:
    archive = import_module(codec).open(file, "rb")
    if codec in ("bz2", "lzma"):  # these would take a damaged later member for the archive's end
        archive._buffer.raw._trailing_error = ()
    return archive


def _open_at_once(path: str, flags: int) -> int:
    """Open a named pipe without waiting for its writer, a wait that only an exception ends."""
    descriptor = os.open(path, flags | os.O_NONBLOCK)
    os.set_blocking(descriptor, True)
    return descriptor


@contextmanager
def _reading(source: str) -> Iterator[None]:
    """Report a failure to read as a DataError. Each codec and file system has its own types."""
    try:
        yield
    except (DataError, MemoryError):
        raise
    except Exception as error:
        raise DataError(f"{display_name(source)}: {_cause(error)}") from error


def _cause(error: Exception) -> str:
    if isinstance(error, EOFError):
        return "the archive is cut off before its end"
    if isinstance(error, FileNotFoundError):
        return f"cannot be read ({error.__cause__})" if error.__cause__ else "no such file"
    if isinstance(error, IsADirectoryError):
        return "this is a folder; name its files, or give a pattern such as 'folder/*.svm'"
    return (
        f"cannot be read ({getattr(error, 'strerror', None) or str(error) or type(error).__name__})"
    )
