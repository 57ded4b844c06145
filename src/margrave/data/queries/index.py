"""Queries: a 64-bit key for each qid, and an index of the rows by query and grade.

Keys stand in for a table of qids, which would grow with the data. Whole numbers never share a
key. Other qids are hashed, so two of a million are taken for one with a chance of 3·10⁻⁸.
"""

import logging
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy import uint64

from margrave.errors import DataError
from margrave.kernels.jit import kernel
from margrave.kernels.random import GOLDEN_RATIO, mixed
from margrave.kernels.rows import Rows

# What is known of a row beside its entries. Evaluation keeps a score in place of the weight.
RECORD = np.dtype(
    [("key", "u8"), ("grade", "f8"), ("weight", "f4"), ("source", "u4"), ("entries", "i8")]
)

_ZERO, _NINE, _PLUS, _MINUS = b"09+-"
_MOST_DIGITS = 19  # these fit in 64 bits


@kernel
def _number_or_hash(characters: np.ndarray, out: np.ndarray) -> None:
    for row in range(len(characters)):
        text = characters[row]
        number, digest, digits, others = uint64(0), uint64(GOLDEN_RATIO), 0, 0
        for at in range(len(text)):
            if text[at]:
                digest = mixed(digest + uint64(text[at]))
                if _ZERO <= text[at] <= _NINE:
                    number, digits = number * uint64(10) + uint64(text[at] - _ZERO), digits + 1
                elif at or (text[at] != _PLUS and text[at] != _MINUS):
                    others += 1
        number = uint64(0) - number if text[0] == _MINUS else number
        out[row] = number if 0 < digits <= _MOST_DIGITS and not others else digest


def query_keys(qids: np.ndarray, salt: int = 0) -> np.ndarray:
    """Evenly spread keys. `7`, `"7"` and `"07"` have one key, and each salt gives other keys."""
    if qids.dtype.kind in "OT":
        if any(qid is None or qid != qid for qid in qids):
            raise DataError("a qid is missing; every row needs one")
        qids = np.array([str(qid) for qid in qids], str)
    if qids.dtype.kind == "f" and not np.isfinite(qids).all():
        raise DataError("a qid is NaN or infinite; every row needs one")
    if qids.dtype.kind in "biu":
        numbers = qids.astype(uint64)
    elif qids.dtype.kind == "f":
        whole = (qids % 1 == 0) & (abs(qids) < np.float64(2**63))
        bits = qids.astype(np.float64).view(np.int64)
        numbers = np.where(whole, (qids * whole).astype(np.int64), bits).view(uint64)
    else:
        text = (
            np.ascontiguousarray(qids, str)
            if qids.dtype.kind != "S"
            else np.char.decode(qids, "latin-1")
        )
        numbers = np.empty(len(text), uint64)
        _number_or_hash(text.view(np.uint32).reshape(len(text), text.itemsize // 4), numbers)
    return mixed(mixed(numbers) + uint64(salt * GOLDEN_RATIO % 2**64))


def records_of(
    grades: np.ndarray, qids: np.ndarray | None, weights: np.ndarray | None, source: int = 0,
    per_file: bool = False,
) -> np.ndarray:  # fmt: skip
    """A `RECORD` for each row. Without qids, all rows are a query; with `per_file`, each file."""
    records = np.zeros(len(grades), RECORD)
    records["key"] = query_keys(np.zeros(1, int) if qids is None else qids, source * per_file)
    records["grade"], records["source"] = grades, source
    records["weight"] = 1 if weights is None else weights
    return records


class QueryIndex(NamedTuple):
    """Rows by query, and within a query by rising grade. Queries come in order of appearance."""

    members: np.ndarray  # uint32 rows
    starts: np.ndarray  # int64: each query's first member, and the end
    queries: np.ndarray  # uint32, by row: its query
    levels: np.ndarray  # uint32, by row: how many distinct grades of its query lie below its own

    def size(self) -> int:
        """The number of queries."""
        return len(self.starts) - 1

    def level_count(self, query: Any) -> int:
        return int(self.levels[self.members[self.starts[query + 1] - 1]]) + 1


class QueryBlock(NamedTuple):
    """Whole queries, whose rows may be in any order."""

    first: int  # the rows in earlier blocks
    length: int
    grades: np.ndarray  # float32
    weights: np.ndarray  # float32
    by_query: QueryIndex
    rows: Rows


@kernel
def _find_levels(index: QueryIndex, grades: np.ndarray) -> None:
    for query in range(index.size()):
        members, level = index.members[index.starts[query] : index.starts[query + 1]], 0
        for at in range(len(members)):
            level += grades[members[at]] != grades[members[max(at - 1, 0)]]
            index.levels[members[at]] = level


def index_queries(records: np.ndarray) -> QueryIndex:
    keys, grades = records["key"], np.ascontiguousarray(records["grade"])
    run_starts = np.flatnonzero(np.append(True, keys[1:] != keys[:-1]))
    _, first_runs, by_key = np.unique(keys[run_starts], return_index=True, return_inverse=True)
    numbers = first_runs.argsort().argsort().astype(np.uint32)
    queries = numbers[by_key].repeat(np.diff(run_starts, append=len(keys)))
    members = np.lexsort((grades, queries)).astype(np.uint32)
    starts = np.append(0, np.bincount(queries).cumsum())
    index = QueryIndex(members, starts, queries, np.empty(len(keys), np.uint32))
    _find_levels(index, grades)
    return index


@kernel
def _count_pairs(index: QueryIndex, weights: np.ndarray) -> int:
    pairs = 0
    for query in range(index.size()):
        below = seen = level = 0
        for row in index.members[index.starts[query] : index.starts[query + 1]]:
            if index.levels[row] != level:
                below, level = seen, np.int64(index.levels[row])  # type: ignore[assignment]
            if weights[row] > 0:
                pairs, seen = pairs + below, seen + 1
    return pairs


@dataclass
class Census:
    """Counts over blocks of whole queries."""

    queries: int = 0
    pairs: int = 0  # of rows with one query, different grades and some weight
    recurring: int = 0  # queries with rows in several files

    def add(self, index: QueryIndex, sources: np.ndarray, weights: np.ndarray | None) -> None:
        self.queries += index.size()
        if weights is not None:
            self.pairs += _count_pairs(index, weights)
        if sources.min() < sources.max():
            ordered, starts = sources[index.members], index.starts[:-1]
            spread = np.minimum.reduceat(ordered, starts) < np.maximum.reduceat(ordered, starts)
            self.recurring += int(spread.sum())

    def tell_of_recurring(self) -> None:
        if self.recurring:
            logging.getLogger("margrave").warning(
                f"Note: {self.recurring:,} of {self.queries:,} qids occur in more than one file, "
                "and each is taken as one query; --per-file-qids keeps the files' queries apart"
            )
