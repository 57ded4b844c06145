"""Writing a matrix as SVMlight text."""

import os
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from importlib import import_module
from itertools import islice
from typing import Any, NamedTuple

import numpy as np

from margrave.data.arrays import as_matrix
from margrave.data.budget import MIB, Budget
from margrave.data.chunks import Chunk
from margrave.data.label_sets import LabelSets
from margrave.data.labels import EXACT_IN_FLOAT, checked_labels, distinct, spell
from margrave.data.matrix_chunks import column_of, matrix_slices
from margrave.data.sources import CODECS, suffixes
from margrave.data.tags import Tags, as_tags, translated
from margrave.data.text import writing
from margrave.data.text.faults import quoted
from margrave.data.text.pairs import COLON, LINE_FEED, ONE, SPACE, ZERO
from margrave.data.text.parsed import MAX_TOKEN_BYTES
from margrave.data.text.writing import Names, Tables, write_byte
from margrave.errors import DataError
from margrave.files import PathLike, atomic_output, check_output
from margrave.kernels.jit import kernel
from margrave.kernels.rows import SparseRows
from margrave.threads import available_cores, parallel_map

_PAIR_BYTES = 12 + writing.NUMBER_BYTES  # with a space, an id of ten digits and a colon
_ROW_BYTES = 5  # a line feed, and the pair that marks an empty row
_BUDGET = Budget(512 * MIB, whole_process=False)  # sets the size of the slices
_MOST_THREADS = 8

# What would not read back as it was written.
_BAD_QID = re.compile(r"^$|[\0- #\ud800-\udfff]")
_BAD_LABEL = re.compile(
    _BAD_QID.pattern + r"|[\s,\x7f\u200b\ufeff]|^\||\|$|^qid:|:[-+.0-9]|^[-+.0-9].*:"
    r"|^[-+]?(?i:nan|inf|infinity)$"
)
_BAD_IN_LIST = re.compile(_BAD_LABEL.pattern + "|:")


class _Words(NamedTuple):
    """The labels or the qids of some rows."""

    tags: Tags
    names: Names


def dump_svmlight(
    X: Any, y: Any, path: PathLike, query_id: Any = None, multilabel: bool = False
) -> None:
    """Write a NumPy or SciPy matrix and its labels as SVMlight text that `load_svmlight` reads.

    A column's number is its id. Values are written as float32, in as few digits as read back
    exactly, and zeros are left out. y holds numbers or words; with `multilabel`, a collection of
    them for each row, or a 0/1 indicator matrix. `query_id` has a qid for each row. A `path` that
    ends like an archive's is compressed. After a failure, an older file is still whole.
    """
    if not isinstance(path, str | os.PathLike):
        raise DataError(f"dump_svmlight writes to a path, not to {type(path).__name__}")
    check_output(path)
    if not (count := (matrix := as_matrix(X)).shape[0]):
        raise DataError("the matrix has no rows")
    labels_of = _label_lists(y, count) if multilabel else _column(y, count, "label", _BAD_LABEL)
    qids_of = None if query_id is None else _column(query_id, count, "qid", _BAD_QID, b" qid:")

    def text_of(item: tuple[slice, Chunk]) -> memoryview:
        part, chunk = item
        return _text(chunk.rows, labels_of(part), qids_of(part) if qids_of else _none(len(chunk)))

    slices, threads = matrix_slices(matrix, _BUDGET), min(available_cores(), _MOST_THREADS)
    with _output(path) as stream:
        while batch := list(islice(slices, 2 * threads)):
            for text in parallel_map(text_of, batch, threads):
                stream.write(text)


@contextmanager
def _output(path: PathLike) -> Iterator[Any]:
    with atomic_output(path) as stream:
        ending = suffixes(os.fspath(path))[1]
        if ending == ".gz":  # which would otherwise record the time and the draft's name
            from gzip import GzipFile

            with GzipFile("", "wb", 6, stream, mtime=0) as packed:
                yield packed
        elif ending:
            with import_module(CODECS[ending]).open(stream, "wb") as packed:
                yield packed
        else:
            yield stream


def _label_lists(y: Any, rows: int) -> Callable[[slice], _Words]:
    sets = LabelSets(y, rows)
    names = Names.of(_spelled(sets.classes.values, "label", _BAD_IN_LIST))
    return lambda part: _Words(translated(sets.tags(part), np.arange(len(sets.classes))), names)


def _column(
    given: Any, rows: int, kind: str, bad: re.Pattern[str], prefix: bytes = b""
) -> Callable[[slice], _Words]:
    try:
        column = checked_labels(column_of(given, rows, f"{kind}s"))
    except DataError as error:
        raise DataError(re.sub(r"^y\b", "query_id" if prefix else "y", str(error))) from None

    def words(part: slice) -> _Words:
        values, places = distinct(column[part])
        names = _spelled(values, kind, bad)
        return _Words(as_tags(places), Names.of([prefix + x for x in names] if prefix else names))

    return words


def _none(rows: int) -> _Words:
    return _Words(Tags.of_counts(np.zeros(rows, np.int64), np.empty(0)), Names.of([]))


def _spelled(values: np.ndarray, kind: str, bad: re.Pattern[str]) -> list[bytes]:
    if values.dtype.kind == "f":
        whole = (values % 1 == 0) & (abs(values) < np.float64(EXACT_IN_FLOAT))
        numbers = (values if values.dtype == np.float64 else values.astype(str)).astype(object)
        numbers[whole] = values[whole].astype(np.int64)
        return " ".join(map(str, numbers.tolist())).encode().split()
    if values.dtype.kind != "U":
        return [spell(value + 0).encode() for value in values.tolist()]
    for name in values.tolist():
        if bad.search(name) or len(name.encode()) > MAX_TOKEN_BYTES:
            raise DataError(f"SVMlight text cannot hold the {kind} {quoted(name)}; rename it")
    return [name.encode() for name in values.tolist()]


def _text(rows: SparseRows, labels: _Words, qids: _Words) -> memoryview:
    size = _PAIR_BYTES * len(rows.ids) + _ROW_BYTES * rows.size() + writing.SLACK
    text = np.empty(size + writing.list_bytes(*labels) + writing.list_bytes(*qids), np.uint8)
    return text[: _write_rows(rows, labels, qids, writing.TABLES, text)].data


@kernel
def _write_rows(
    rows: SparseRows, labels: _Words, qids: _Words, tables: Tables, text: np.ndarray
) -> int:
    end = 0
    for row in range(len(rows.offsets) - 1):
        start = end
        end = writing.write_list(labels.tags, row, labels.names, text, end)
        end = writing.write_list(qids.tags, row, qids.names, text, end)
        for at in range(rows.offsets[row], rows.offsets[row + 1]):
            feature, value = rows.ids[np.uint64(at)], rows.values[np.uint64(at)]
            end = writing.write_integer(feature, tables, text, write_byte(SPACE, text, end))
            end = write_byte(COLON, text, end)
            if value == 1:  # many matrices hold nothing else
                end = write_byte(ONE, text, end)
            else:
                end = writing.write_number(value, True, tables, text, end)
        if end == start:  # a blank line would be no row
            for byte in (SPACE, ZERO, COLON, ZERO):
                end = write_byte(byte, text, end)
        end = write_byte(LINE_FEED, text, end)
    return end
