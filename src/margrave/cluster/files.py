"""Dealing files out in order, as parts of like size. Plain text is cut between lines."""

import io
import os
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import accumulate
from typing import Any, NamedTuple

import fsspec

from margrave.data.inputs import format_of
from margrave.data.sources import STANDARD_INPUT, Excerpt, Stream, expand, stored_size, suffixes
from margrave.data.store.reader import is_store
from margrave.data.table_format import schema_of
from margrave.data.text.faults import line_number
from margrave.data.text.formats import TextFormat
from margrave.errors import DataError, OptionError

_LINE_BREAK = re.compile(rb"\r\n|\n|\r")
_STEP = 1 << 16


class Listed(NamedTuple):
    source: str
    size: int
    divisible: bool


class Span(Excerpt):
    """The lines of a file that start within a range of bytes."""

    start: int
    stop: int

    @classmethod
    def of(cls, source: str, start: int, stop: int) -> "Span":
        span = cls(source)
        span.start, span.stop = start, stop
        return span

    def narrowed(self, file: Any) -> Any:
        start, stop = _line_start(file, self.start), _line_start(file, self.stop)
        file.seek(start)
        return _Limited(file, stop - start)

    def lines_before(self) -> int:
        lines, last, text = 0, b"", bytearray(16 * _STEP)
        with Stream(Span.of(self, 0, self.start)) as stream:
            while not stream.ended:
                read = last + text[: stream.fill(memoryview(text))]  # CRLF may be split
                lines += line_number(read, len(read)) - line_number(last, 1)
                last = bytes(read[-1:])
        return lines


class _Whole(Excerpt):
    """A part of a table, which may hold no rows."""

    def narrowed(self, file: Any) -> Any:
        return file


class _Limited(io.RawIOBase):
    def __init__(self, file: Any, size: int) -> None:
        self._file, self._left = file, size

    def readinto(self, buffer: Any) -> int:
        count = self._file.readinto(buffer[: self._left]) if self._left else 0
        self._left -= count
        return count


def _line_start(file: Any, position: int) -> int:
    """The first start of a line at or after a position, or else the end of the file."""
    if not position:
        return 0
    at = file.seek(position - 1)
    while text := file.read(_STEP):
        text += file.read(1) if text.endswith(b"\r") else b""
        if found := _LINE_BREAK.search(text):
            return at + found.end()
        at += len(text)
    return at


@contextmanager
def naming_lines(sources: Sequence[str]) -> Iterator[None]:
    """Make an error's line count from the start of its file. Only an error pays for the count."""
    try:
        yield
    except DataError as error:
        for span in sources[:1]:  # only a part's first source can start within its file
            found = re.match(rf"({re.escape(span)}, line )([0-9]+)(.*)", str(error), re.DOTALL)
            if found and isinstance(span, Span):
                line = int(found[2]) + span.lines_before()
                raise DataError(f"{found[1]}{line}{found[3]}") from None
        raise


def absolute(paths: Any) -> list[str]:
    """Paths that mean the same in a worker's folder."""
    given: Any = [paths] if isinstance(paths, str | os.PathLike) else paths
    names = [os.fspath(path) for path in given]
    if STANDARD_INPUT in names:
        raise OptionError("workers cannot read standard input; give a cluster files or URLs")
    return [n if "://" in n else os.path.abspath(os.path.expanduser(n)) for n in names]  # noqa: PTH100, PTH111


def listing(_: object, paths: list[str], *text: Any) -> tuple[list[Listed], TextFormat]:
    """The files as a worker sees them, and their format. `text` is for `format_of`."""
    sources = expand(paths)
    listed, text_format = list(map(_listed, sources)), format_of(sources, *text)
    if schema_of(text_format):  # a table's rows need its header, and a cell may hold line breaks
        listed = [Listed(_Whole(file.source), file.size, False) for file in listed]
    return listed, text_format


def _listed(source: str) -> Listed:
    if source.startswith(("http://", "https://")):  # not every server knows sizes and ranges
        return Listed(source, 1, False)
    if "://" in source:
        with Stream(source):  # for its errors
            system, path = fsspec.url_to_fs(source)
            size = system.size(path)
    elif (size := stored_size(source)) is None:
        if os.path.isdir(source):  # noqa: PTH112
            Stream(source)  # for its error
        raise OptionError(f"{source} is a pipe; give a cluster files or URLs")
    return Listed(source, size or 1, bool(size) and not (suffixes(source)[1] or is_store(source)))


def deal(files: Sequence[Listed], count: int) -> list[list[str]]:
    """So many parts, of which some may be empty."""
    total, parts = sum(file.size for file in files), list[list[str]]([] for _ in range(count))
    edges = [total * number // count for number in range(count + 1)]
    for file, end in zip(files, accumulate(file.size for file in files), strict=True):
        first = end - file.size
        if not file.divisible:
            parts[(first + end) * count // (2 * total)].append(file.source)
            continue
        for number in range(first * count // total, min(count, end * count // total + 1)):
            start, stop = max(edges[number], first) - first, min(edges[number + 1], end) - first
            if stop - start == file.size:
                parts[number].append(file.source)
            elif start < stop:
                parts[number].append(Span.of(file.source, start, stop))
    return parts
