"""A matrix and its columns of labels as a stream of chunks, converted a few rows at a time."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from margrave.data.arrays import as_rows, numeric_array
from margrave.data.budget import MIB, ROW_BYTES, Budget
from margrave.data.buffer import nonzeros
from margrave.data.chunks import Chunk
from margrave.data.inputs import check_count
from margrave.data.label_sets import LabelSets
from margrave.data.labels import NO_CLASSES, Classes, classes_in_slices
from margrave.data.tags import Labels
from margrave.data.text.spellings import LARGEST_GRADE
from margrave.errors import DataError

_ENTRIES_AT_ONCE = 1 << 16


def matrix_slices(
    matrix: Any, budget: Budget, label_bytes: int = 0
) -> Iterator[tuple[slice, Chunk]]:
    """Chunks without labels, and the rows that they hold."""
    row_bytes = ROW_BYTES + (8 * matrix.size + label_bytes) // matrix.shape[0]
    step = max(1, budget.piece_bytes // row_bytes)
    for first, slab in _slabs(matrix, max(1, max(4 * MIB, budget.spare // 32) // row_bytes)):
        for start in range(0, slab.shape[0], step):
            part = slab[start : start + step]
            if not isinstance(part, np.ndarray):
                part = part.copy()
                part.sum_duplicates()
            rows, width = as_rows(part, first_row=first + start)
            chunk = Chunk(nonzeros(rows), np.full(rows.size(), -1, np.int32), None, width)
            yield slice(first + start, first + start + len(chunk)), chunk


def _slabs(matrix: Any, rows: int) -> Iterator[tuple[int, Any]]:
    """Taking any rows of CSC or COO reads the whole matrix, so those give many at a time."""
    if isinstance(matrix, np.ndarray):
        yield 0, matrix
    elif matrix.format not in ("csc", "coo"):
        yield 0, matrix.tocsr()
    else:
        for start in range(0, matrix.shape[0], rows):
            yield start, _csr_rows(matrix, start, min(start + rows, matrix.shape[0]))


def _csr_rows(matrix: Any, start: int, stop: int) -> Any:
    if matrix.format == "csc":
        return matrix[start:stop].tocsr()
    found = [np.empty(0, np.int64)]
    for at in range(0, matrix.nnz, _ENTRIES_AT_ONCE):
        rows = matrix.row[at : at + _ENTRIES_AT_ONCE]
        found.append(at + np.flatnonzero((start <= rows) & (rows < stop)))
    chosen = np.concatenate(found)
    places = matrix.row[chosen] - start, matrix.col[chosen]
    return type(matrix)((matrix.data[chosen], places), (stop - start, matrix.shape[1])).tocsr()


class MatrixChunks:
    """A matrix with classes, sets of labels or targets, as the task has them."""

    def __init__(self, matrix: Any, y: Any, budget: Budget, task: str | None = None) -> None:
        self._matrix, self._budget, self._label_bytes = matrix, budget, 0
        self._labels_of: Callable[[slice], Labels]
        self.classes: Classes = NO_CLASSES
        if task == "multilabel":
            sets = LabelSets(y, matrix.shape[0])
            self.classes, self._labels_of = sets.classes, sets.tags
            self._label_bytes = 8 * sets.count
            return
        column = column_of(y, matrix.shape[0], "labels")
        if task == "regress":
            self._labels_of = lambda part: checked_grades(column[part], part.start)
        else:
            self.classes = classes_in_slices(column, budget.piece_bytes // 8)
            self._labels_of = lambda part: self.classes.match_array(column[part])

    def __iter__(self) -> Iterator[Chunk]:
        for part, chunk in matrix_slices(self._matrix, self._budget, self._label_bytes):
            yield chunk.labelled(self._labels_of(part))


def column_of(values: Any, rows: int, name: str) -> np.ndarray:
    """An array with one of `name` for each row of a matrix."""
    try:
        array = np.atleast_1d(values)
    except ValueError:
        raise DataError(f"{name} must be one for each row, not lists") from None
    if array.shape[1:] not in ((), (1,)):
        raise DataError(f"{name} must be one for each row, but have the shape {array.shape}")
    check_count(rows, len(array), name)
    return array.reshape(rows)


def checked_grades(y: np.ndarray, first_row: int = 0) -> np.ndarray:
    grades = numeric_array(y, "y")
    if grades.dtype.kind not in "biuf":
        raise DataError(f"y must hold numbers for this task, not {grades.dtype}")
    grades = grades.astype(np.float64)
    if not (fine := abs(grades) <= LARGEST_GRADE).all():
        raise DataError(f"y[{first_row + fine.argmin()}] is NaN, infinite or beyond float32")
    return grades
