"""A store's index: its ids, directory and header. See docs/store.md.

Kernels check no bounds, so no number here is trusted for its checksum alone.
"""

import os
import struct
from typing import Any, NamedTuple

import numpy as np
from xxhash import xxh3_64_intdigest as checksum

from margrave.data import headers
from margrave.data.disk import File
from margrave.data.headers import amount
from margrave.data.store.piece import RECORD, Record
from margrave.errors import DataError

VERSION = 2  # that of stores for `OWN_TASKS`; all others are as in version 1
OWN_TASKS = {"multilabel": "lists of labels", "regress": "real-valued targets"}
OPENING = struct.Struct("<16sq")  # the signature and the version
CLOSING = struct.Struct("<qqqQ")  # the counts of features, pieces and header bytes; their checksum

_HEADER_FORM = {
    "task?": OWN_TASKS.__contains__,
    "spellings": [str],
    "width": range(2**32 + 1),
    "blocks?": range(1, 2**31),
    "qids": bool,
    "notes": [range(2**64)],
    "tally": list,
    "largest": lambda value: amount(value) and value < 2**128,
    "moments": [amount],
}


class Index(NamedTuple):
    ids: np.ndarray
    directory: np.ndarray
    tag_counts: np.ndarray  # of each piece
    header: dict[str, Any]


def read_index(file: File) -> Index:
    """Damage raises ValueError."""
    _, version = OPENING.unpack(_bytes(file, 0, OPENING.size))
    if version > VERSION:
        raise DataError(
            f"{file.name} is a version {version} store and this Margrave reads up to "
            f"version {VERSION}; upgrade Margrave"
        )
    end = os.fstat(file.descriptor).st_size - CLOSING.size
    features, pieces, header_size, expected = CLOSING.unpack(_bytes(file, end, CLOSING.size))
    _require(min(version - 1, features, pieces - 1, header_size) >= 0, "counts")
    size = 4 * features + RECORD.itemsize * pieces + header_size
    content = checked_bytes(file, end - size, size, expected)
    ids = np.frombuffer(content, "<u4", features)
    directory = np.frombuffer(content, RECORD, pieces, ids.nbytes)
    header = _checked_header(bytes(content[size - header_size :]))
    _check_ids(ids, header["width"])
    _check_directory(directory, features, end - size)
    tag_counts = np.array([Record(*record.item()).tags for record in directory])
    multilabel = header.get("task") == "multilabel"
    _require(multilabel or not tag_counts.any(), "tags")
    _check_tally(header, int(tag_counts.sum() if multilabel else directory["rows"].sum()))
    return Index(ids, directory, tag_counts, header)


def checked_bytes(file: File, at: int, size: int, expected: int) -> memoryview:
    """Bytes that have the `expected` checksum, or ValueError."""
    content = _bytes(file, at, size)
    _require(checksum(content) == expected, "bytes")
    return content


def _bytes(file: File, at: int, size: int) -> memoryview:
    _require(0 <= at <= at + size <= os.fstat(file.descriptor).st_size, "places")
    content = np.empty(size, np.uint8)
    file.read(at, content)
    return content.data


def _checked_header(text: bytes) -> dict[str, Any]:
    header = headers.parse(text)
    headers.check(header, _HEADER_FORM)
    _require(len(header["notes"]) == 3 and len(header["moments"]) == 2, "lists")
    return {"blocks": None, **header}


def _check_ids(ids: np.ndarray, width: int) -> None:
    rising = np.sort(ids)
    _require((rising[1:] > rising[:-1]).all() and not (len(ids) and rising[-1] >= width), "ids")


def _check_directory(directory: np.ndarray, features: int, end: int) -> None:
    """Pieces follow each other, and so do runs."""
    taken, run = OPENING.size, 0
    for record in (Record(*record.item()) for record in directory):
        in_turn = record.at >= taken and run <= record.run <= run + 1
        _require(in_turn and record.is_sound() and record.features <= features, "records")
        taken, run = record.at + record.size, record.run
    _require(taken <= end and directory["run"][0] == 0, "records")


def _check_tally(header: dict[str, Any], labelled: int) -> None:
    """It counts so many labels. Only the labels of lists may have no rows, and then no place."""
    rows, weights, *figures = header["tally"]
    headers.check([rows, weights, figures], [[amount]])
    task, spellings = header.get("task"), len(header["spellings"])
    places = {None: spellings, "multilabel": min(spellings, len(rows)), "regress": 1}[task]
    _require(len(rows) == len(weights) == places and sum(rows) == labelled, "tallies")
    _require(len(figures) == 1 + bool(task) and not (task == "regress" and spellings), "tallies")


def _require(condition: Any, what: str) -> None:
    if not condition:
        raise ValueError(f"the store's {what} are wrong")
