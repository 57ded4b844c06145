"""What training must know of its rows before it starts: their shape, and the ids in use."""

from functools import reduce
from typing import NamedTuple

import numpy as np
from numpy import uint32, uint64

from margrave.data.arrays import largest_magnitude
from margrave.data.dataset import Shape
from margrave.kernels.jit import kernel
from margrave.kernels.rows import DenseRows, Rows, SparseRows
from margrave.threads import even_ranges, parallel_map, useful_threads

_SAMPLE_ROWS = 512
_SMALL_TABLE = 1 << 20  # ids below this, or below the entry count, are looked up by position
_WORTH_RENUMBERING = 0.6  # the share of ids in use below which the gaps cost more than a copy


class Columns(NamedTuple):
    ids: np.ndarray  # uint32, sorted: the columns that are not all zero
    positions: np.ndarray  # uint32: the feature that stands for each in the rows
    features: int

    @classmethod
    def of_numbered(cls, ids: np.ndarray) -> "Columns":
        """The columns of rows in which feature i stands for `ids[i]`."""
        pairs = np.empty((len(ids), 2), "<u4")  # sorting whole words is far quicker than argsort
        pairs[:, 0], pairs[:, 1] = np.arange(len(ids), dtype=uint32), ids
        pairs.view("<u8").sort(axis=0)
        return cls(pairs[:, 1].copy(), pairs[:, 0].copy(), len(ids))


@kernel
def _mark_ids(rows: Rows, start: int, stop: int, used: np.ndarray) -> int:
    """Mark the ids of non-zeros, and count the ids that do not rise."""
    falls = 0
    for row in range(start, stop):
        first, end = rows.span(row)
        least = uint64(0)
        if len(used) > _SMALL_TABLE:
            rows.prefetch_weights(min(row + 1, stop - 1), used, 64)
        for position in range(first, end):
            feature, value = rows.entry(row, position)
            if not used[feature] and value != 0:
                used[feature] = 1
            falls += int(feature < least)
            least = feature + uint64(1)
    return falls


@kernel
def _count_repeats(rows: SparseRows, start: int, stop: int, last_row: np.ndarray) -> int:
    """How often a row repeats an id. `last_row` notes the last row, from 1, that had each."""
    repeats = 0
    for row in range(start, stop):
        first, end = rows.span(row)
        for feature in rows.ids[first:end]:
            repeats += last_row[feature] == uint32(row + 1)
            last_row[feature] = row + 1
    return repeats


@kernel
def _sample_moments(rows: Rows, stride: int, sums: np.ndarray) -> None:
    for row in range(0, rows.size(), max(stride, 1)):
        first, end = rows.span(row)
        sums[0] += rows.squared_norm(row, sums)
        sums[1] += float(end - first) ** 2
        sums[2] += 1


@kernel
def _translate(ids: np.ndarray, table: np.ndarray, translated: np.ndarray) -> None:
    for at in range(len(ids)):
        translated[uint64(at)] = table[ids[uint64(at)]]


def sample_moments(rows: Rows) -> np.ndarray:
    """The mean square of the norms, and of the entry counts, of a sample of rows."""
    sums = np.zeros(3)
    _sample_moments(rows, rows.size() // _SAMPLE_ROWS, sums)
    return sums[:2] / sums[2]


def measure(rows: Rows, features: int, heaviest: float, threads: int) -> Shape:
    norm, length = sample_moments(rows)
    return Shape(
        rows=rows.size(),
        features=features,
        entries=rows.values.size,
        dense=isinstance(rows, DenseRows),
        largest=largest_magnitude(rows.values, threads),
        heaviest=heaviest,
        mean_square_norm=norm,
        mean_square_length=length,
    )


def compact(rows: Rows, width: int, threads: int) -> tuple[Rows, Columns]:
    """Rows whose features take memory by the ids that occur. The given arrays stay unchanged."""
    names = None
    if isinstance(rows, SparseRows) and width > max(_SMALL_TABLE, len(rows.ids)):
        from margrave.data.features import IdTable

        table, numbers = IdTable(), np.empty_like(rows.ids)
        table.number(rows.ids, numbers)
        rows, names, width = rows._replace(ids=numbers), table.ids, len(table)

    used, rising = _used_ids(rows, width, threads)
    rows = rows if rising else without_repeats(rows, width, threads)
    ids = used if names is None else names[used]
    if isinstance(rows, DenseRows) or (names is None and len(used) >= _WORTH_RENUMBERING * width):
        return rows, Columns(ids, used, width)

    order = np.argsort(ids)
    positions, new_ids = np.arange(len(ids), dtype=uint32), np.empty_like(rows.ids)
    translation = np.full(width, len(ids), uint32)  # explicit zeros may name an unused id
    translation[used[order]] = positions
    _translate(rows.ids, translation, new_ids)
    return rows._replace(ids=new_ids), Columns(ids[order], positions, len(ids) + 1)


def without_repeats(rows: Rows, width: int, threads: int = 1) -> Rows:
    """The rows, or a copy in which the entries of an id that a row repeats are summed."""
    if isinstance(rows, DenseRows):
        return rows

    def count(span: tuple[int, int]) -> int:
        return _count_repeats(rows, *span, np.zeros(width, uint32))

    threads = useful_threads(threads, rows.values.size - 2 * width)
    repeats = parallel_map(count, even_ranges(rows.size(), threads), threads)
    return _sum_repeats(rows, width) if any(repeats) else rows


def _used_ids(rows: Rows, width: int, threads: int) -> tuple[np.ndarray, bool]:
    """The ids that have a non-zero, and whether they rise within every row."""
    if isinstance(rows, DenseRows) and rows.values[:_SAMPLE_ROWS].any(axis=0).all():
        return np.arange(width, dtype=uint32), True

    def mark(span: tuple[int, int]) -> tuple[np.ndarray, int]:
        used = np.zeros(width, np.uint8)
        return used.view(bool), _mark_ids(rows, *span, used)

    threads = useful_threads(threads, rows.values.size - width // 2)
    marks, falls = zip(*parallel_map(mark, even_ranges(rows.size(), threads), threads), strict=True)
    return np.flatnonzero(reduce(np.logical_or, marks)).astype(uint32), not any(falls)


def _sum_repeats(rows: SparseRows, width: int) -> SparseRows:
    """SciPy lets a row repeat a column, and means the sum."""
    from scipy.sparse import csr_array

    from margrave.data.arrays import as_rows

    matrix = csr_array((rows.values, rows.ids, rows.offsets), (rows.size(), width), copy=True)
    matrix.sum_duplicates()
    summed, _ = as_rows(matrix)
    assert isinstance(summed, SparseRows)
    return summed
