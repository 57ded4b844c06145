"""A multi-label y: a 0/1 indicator matrix, or a collection of labels for each row."""

from collections.abc import Collection, Mapping
from itertools import chain
from typing import Any

import numpy as np

from margrave.data.arrays import as_matrix
from margrave.data.inputs import check_count
from margrave.data.labels import NO_CLASSES, Classes, classes_of_array
from margrave.data.tags import Tags, join_labels, tags_of_indicator
from margrave.errors import DataError

_CELLS_AT_ONCE = 1 << 17
_ROWS_AT_ONCE = 1 << 12
_FORMS = "y must be a 0/1 indicator matrix, or hold a collection of labels for each row"


class LabelSets:
    """Checks y, and converts it a few rows at a time. An indicator's classes are its columns."""

    def __init__(self, y: Any, rows: int) -> None:
        self.is_indicator = len(getattr(y, "shape", ())) == 2 or _is_nested_indicator(y)
        self._rows, self._step = rows, _ROWS_AT_ONCE
        if self.is_indicator:
            y = as_matrix(y)
            self._y = y if isinstance(y, np.ndarray) else y.tocsr()
            check_count(rows, y.shape[0], "sets of labels")
            cells = max(y.size // max(rows, 1), 1)
            self._step = max(1, _CELLS_AT_ONCE // cells)
            self.classes = _classes_of(np.arange(y.shape[1]))
            self.count = int(np.count_nonzero(y) if isinstance(y, np.ndarray) else y.nnz)
        else:
            self._y = _checked_collections(y)
            check_count(rows, len(self._y), "sets of labels")
            self.classes, self._numbers = _numbered(self._y)
            self.count = sum(map(len, self._y))  # of tags, at most

    def tags(self, part: slice = slice(None)) -> Tags:
        """The classes of some rows. A row may repeat one."""
        start, stop, _ = part.indices(self._rows)
        convert = self._of_indicator if self.is_indicator else self._of_collections
        firsts = range(start, max(stop, start + 1), self._step)
        return join_labels([convert(self._y[at : min(at + self._step, stop)]) for at in firsts])

    def _of_collections(self, rows: Any) -> Tags:
        numbers = map(self._numbers.__getitem__, chain.from_iterable(rows))
        return Tags.of_counts(np.fromiter(map(len, rows), np.int64), np.fromiter(numbers, np.int32))

    def _of_indicator(self, rows: Any) -> Tags:
        if isinstance(rows, np.ndarray):
            tags = tags_of_indicator(marks := rows != 0)
            values = rows[marks]
        else:
            rows = rows.copy()
            rows.sum_duplicates()
            rows.eliminate_zeros()
            tags, values = Tags.of_counts(np.diff(rows.indptr), rows.indices), rows.data
            if not ((tags.classes >= 0) & (tags.classes < rows.shape[1])).all():
                raise DataError("the sparse matrix y is damaged: a column lies outside its width")
        if len(odd := values[values != 1]):
            raise DataError(f"{_FORMS}, but it is a matrix that holds {odd[0]}")
        return tags


def _is_nested_indicator(y: Any) -> bool:
    """Lists of one length that hold only 0 and 1. A tuple (0, 1) names two labels."""
    if not isinstance(y, list | tuple) or not y or not hasattr(y[0], "__getitem__"):
        return False
    if not isinstance(y[0], Collection) or len(y[0]) < 2 + isinstance(y[0], tuple):
        return False
    return all(
        isinstance(row, list | tuple | np.ndarray)
        and len(row) == len(y[0])
        and all(np.isscalar(cell) and cell in (0, 1) for cell in row)
        for row in y
    )


def _checked_collections(y: Any) -> Any:
    if not isinstance(y, Collection) or isinstance(y, str | bytes | Mapping):
        raise DataError(f"{_FORMS}, not {type(y).__name__}")
    y = y if isinstance(y, list | tuple | np.ndarray) else list(y)
    for kind in set(map(type, y)):
        if not issubclass(kind, Collection) or issubclass(kind, str | bytes | Mapping):
            raise DataError(f"{_FORMS}, but a row has one of type {kind.__name__}")
    return y


def _numbered(y: Any) -> tuple[Classes, dict[Any, int]]:
    """The classes, and the class of each label."""
    try:
        labels = list(dict.fromkeys(chain.from_iterable(y)))
    except TypeError:
        raise DataError("labels must be strings or finite numbers") from None
    column = np.fromiter(labels, object, len(labels))
    classes = _classes_of(column)
    numbers = classes.match_array(column).tolist() if labels else []
    return classes, dict(zip(labels, numbers, strict=True))


def _classes_of(labels: np.ndarray) -> Classes:
    return classes_of_array(labels)[0] if len(labels) else NO_CLASSES
