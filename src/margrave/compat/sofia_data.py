"""SVMlight data as sofia-ml understands it: real labels, and groups that rows may lack."""

import io
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import numpy as np

from margrave.data.chunks import concatenate
from margrave.data.labels import number_of
from margrave.data.sources import Stream, display_name, expand, stored_size
from margrave.data.svmlight import SvmlightReader
from margrave.errors import DataError
from margrave.kernels.rows import SparseRows

# A label, and perhaps a group: the text after the colon of a token that starts with a letter.
_ROW_HEAD = re.compile(r"[\s\ufeff]*([^\s\ufeff#:]+)(?![^\s#])(?:\s+[A-Za-z][^\s#:]*:([^\s#]+))?")
_NO_GROUP = "(none)"
_LARGEST = float(np.finfo(np.float32).max)


class Examples(NamedTuple):
    rows: SparseRows
    labels: np.ndarray  # float32
    groups: np.ndarray | None  # strings
    width: int  # the largest id, plus one


def read_examples(path: str, grouped: bool = False) -> Examples:
    """All the rows of a source, and their groups if `grouped`."""
    sources = expand(path)
    if None not in map(stored_size, sources):  # files, which can be read again
        with suppress(DataError):
            return _read(sources, grouped)
    elif not grouped:
        return _read(sources, grouped)
    return _read_with_qids_added(sources, grouped)


def _read(sources: list[str], grouped: bool) -> Examples:
    reader = SvmlightReader(sources, any_labels=True, query_id=grouped)
    data = concatenate(reader)
    if reader.first_unlabelled:
        raise DataError(f"{reader.first_unlabelled}: the row has no label")
    numbers = [number_of(spelling) for spelling in reader.spellings]
    for spelling, number in zip(reader.spellings, numbers, strict=True):
        if number is None or abs(number) > _LARGEST:
            cause = "is not a number" if number is None else "is too large"
            raise DataError(f"{_place_of_label(sources, spelling)}: the label {spelling!r} {cause}")
    return Examples(data.rows, np.array(numbers, np.float32)[data.labels], data.qids, data.width)


def _read_with_qids_added(sources: list[str], grouped: bool) -> Examples:
    """The reader wants `qid:G` on every row, so it gets a copy that has it, line for line."""
    with TemporaryDirectory(prefix="margrave-") as folder:
        copies = [Path(folder, f"{number}.svm") for number in range(len(sources))]
        for source, copy in zip(sources, copies, strict=True):
            with copy.open("w", encoding="utf-8", errors="surrogateescape") as out:
                out.writelines(map(_with_qid, _lines(source)))
        try:
            return _read(list(map(str, copies)), grouped)
        except DataError as error:
            message = str(error)
            for source, copy in zip(sources, copies, strict=True):
                message = message.replace(str(copy), display_name(source))
            raise DataError(message) from None


def _with_qid(line: str) -> str:
    head = _ROW_HEAD.match(line)
    if head is None or number_of(head[1]) is None:
        return line
    return f"{head[1]} qid:{head[2] or _NO_GROUP}{line[head.end() :]}"


def _place_of_label(sources: list[str], label: str) -> str:
    for source in filter(stored_size, sources):
        for number, line in enumerate(_lines(source), 1):
            if (head := _ROW_HEAD.match(line)) and head[1] == label:
                return f"{source}, line {number}"
    return ", ".join(map(display_name, sources))


class _Bytes(io.RawIOBase):
    """A source as a file object."""

    def __init__(self, stream: Stream) -> None:
        self._stream = stream

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        return self._stream.fill(memoryview(buffer))


def _lines(source: str) -> Iterator[str]:
    with Stream(source) as stream:
        yield from io.TextIOWrapper(io.BufferedReader(_Bytes(stream)), "utf-8", "surrogateescape")
