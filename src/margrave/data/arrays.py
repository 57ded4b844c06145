"""Matrices and frames as rows: checked, and copied only where their type demands it."""

import sys
from typing import Any

import numpy as np

from margrave.data import frames
from margrave.errors import DataError
from margrave.kernels.jit import kernel
from margrave.kernels.rows import DenseRows, Rows, SparseRows
from margrave.threads import even_ranges, parallel_map, useful_threads

_MAGNITUDE_BITS, _ALL_BITS = 0x7FFFFFFF, 0xFFFFFFFF
_CONVERTED_AT_ONCE = 1 << 17  # entries; they stay in the cache while columns become rows


@kernel
def _largest_word(words: np.ndarray, mask: int) -> int:
    largest = np.uint32(0)
    for at in range(len(words)):
        largest = max(largest, np.uint32(words[np.uint64(at)] & mask))
    return np.int64(largest)  # type: ignore[return-value]


def _largest(array: np.ndarray, mask: int, threads: int) -> int:
    words = array.reshape(-1).view(np.uint32)
    if (threads := useful_threads(threads, len(words) // 16)) == 1:
        return _largest_word(words, mask)
    parts = [words[start:stop] for start, stop in even_ranges(len(words), threads)]
    return max(parallel_map(lambda part: _largest_word(part, mask), parts, threads))


def largest_magnitude(values: np.ndarray, threads: int = 1) -> float:
    """max |value| of float32 values: not finite if any is not. Floats order as their bits."""
    return float(np.uint32(_largest(values, _MAGNITUDE_BITS, threads)).view(np.float32))


def as_matrix(matrix: Any) -> Any:
    """A NumPy or SciPy matrix."""
    sparse = sys.modules.get("scipy.sparse")
    if frames.is_frame(matrix):
        matrix = frames.matrix_of(matrix)
    elif not (sparse and sparse.issparse(matrix)):
        matrix = numeric_array(matrix, "the matrix")
    if matrix.ndim != 2:
        raise DataError(
            f"the matrix must have two dimensions, rows by features, not the shape {matrix.shape}"
        )
    return matrix


def is_memory_map(matrix: Any) -> bool:
    while isinstance(matrix, np.ndarray) and not isinstance(matrix, np.memmap):
        matrix = matrix.base
    return isinstance(matrix, np.memmap)


def conversion_bytes(matrix: Any) -> int:
    """A bound on the memory that a matrix's rows take beside it, renumbered if need be."""
    if isinstance(matrix, np.ndarray):
        return 0 if matrix.dtype == np.float32 and matrix.flags.c_contiguous else 4 * matrix.size
    if matrix.format != "csr":
        return 40 * matrix.nnz
    copies = 2 + (matrix.dtype != np.float32) + (matrix.indices.dtype != np.int32)
    return 4 * copies * matrix.nnz + 48 * min(matrix.shape[1], matrix.nnz)


def as_rows(matrix: Any, threads: int = 1, first_row: int = 0) -> tuple[Rows, int]:
    """A matrix's rows and its width. The rows may share its memory, and are never written to."""
    rows, width = unchecked_rows(matrix, threads)
    check_finite(rows, threads, first_row)
    return rows, width


def unchecked_rows(matrix: Any, threads: int) -> tuple[Rows, int]:
    """As `as_rows`, but values may be NaN or infinite. Ids are checked."""
    if isinstance(matrix := as_matrix(matrix), np.ndarray):
        return DenseRows(_as_float32(matrix, threads)), matrix.shape[1]
    return _sparse_rows(matrix.tocsr(), threads), matrix.shape[1]


def check_finite(rows: Rows, threads: int, first_row: int = 0) -> None:
    if np.isfinite(largest_magnitude(rows.values, threads)):
        return
    at = int(np.argmin(np.isfinite(rows.values)))
    if isinstance(rows, SparseRows):
        row, column = int(np.searchsorted(rows.offsets, at, "right")) - 1, int(rows.ids[at])
    else:
        row, column = divmod(at, rows.values.shape[1])
    cause = "NaN" if np.isnan(rows.values.flat[at]) else "infinite or beyond float32"
    raise DataError(f"the value in row {row + first_row}, column {column} of the matrix is {cause}")


def numeric_array(values: Any, name: str) -> np.ndarray:
    """Any array-like of real numbers as an array; masked entries become NaN."""
    try:
        if type(values) is not np.ndarray and np.ma.is_masked(values):
            values = values.astype(np.float64).filled(np.nan)
        array = np.asarray(values)
        return array if array.dtype.kind != "O" else array.astype(np.float64)
    except (TypeError, ValueError) as error:
        raise DataError(f"{name} must be an array of numbers: {error}") from None


def _as_float32(values: np.ndarray, threads: int) -> np.ndarray:
    if values.dtype.kind not in "biuf":
        raise DataError(f"the matrix must hold real numbers, not {values.dtype}")
    return _converted(values, np.float32, threads)


def _converted(array: np.ndarray, dtype: Any, threads: int) -> np.ndarray:
    """The array in C order and of a type: itself, if it is so already."""
    if array.dtype == dtype and array.flags.c_contiguous and array.flags.aligned:
        return array
    if array.size <= _CONVERTED_AT_ONCE:
        with np.errstate(over="ignore"):
            return array.astype(dtype, "C")
    result = np.empty(array.shape, dtype)
    step = max(16, _CONVERTED_AT_ONCE * len(array) // array.size)

    def convert(start: int) -> None:
        with np.errstate(over="ignore"):
            result[start : start + step] = array[start : start + step]

    parallel_map(convert, range(0, len(array), step), useful_threads(threads, array.size // 4))
    return result


def _sparse_rows(matrix: Any, threads: int) -> SparseRows:
    width, ids = matrix.shape[1], matrix.indices
    if width > _ALL_BITS + 1:
        raise DataError(f"the matrix has {width} columns, and the most is 2^32")
    offsets = _converted(matrix.indptr, np.int64, threads)
    count = int(offsets[-1])
    if (
        len(offsets) != matrix.shape[0] + 1
        or offsets[0] != 0
        or count > min(len(ids), len(matrix.data))
        or (offsets[1:] < offsets[:-1]).any()
    ):
        raise DataError("the sparse matrix is damaged: its index pointers are out of order")
    if ids.dtype == np.int32:
        ids = _converted(ids[:count], np.int32, threads).view(np.uint32)
        fits = count == 0 or _largest(ids, _ALL_BITS, threads) < min(width, 2**31)
    else:
        ids = _converted(ids[:count], np.int64, threads).view(np.uint64)
        fits = count == 0 or ids.max() < width
        ids = _converted(ids, np.uint32, threads)
    if not fits:
        raise DataError(f"the sparse matrix is damaged: a column lies outside its width, {width}")
    return SparseRows(offsets, ids, _as_float32(matrix.data[:count], threads))
