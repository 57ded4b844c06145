"""Whole files as SciPy matrices."""

import re
from contextlib import suppress
from itertools import pairwise
from numbers import Integral
from typing import Any

import numpy as np

from margrave.data.chunks import concatenate, runs
from margrave.data.inputs import open_paths
from margrave.data.labels import EXACT_IN_FLOAT, array_of_numbers, number_of
from margrave.data.sources import Paths
from margrave.data.tags import Tags, rows_of, translated
from margrave.errors import DataError, OptionError
from margrave.kernels.rows import SparseRows


def load_svmlight(
    path: Paths, n_features: int | None = None, query_id: bool = False, multilabel: bool = False
) -> tuple[Any, ...]:
    """Read SVMlight data into `(X, y)`, or `(X, y, qid)` if `query_id` is set.

    X is a float32 SciPy CSR matrix in which a feature's id is its column, so a file whose ids
    start at 1 has an empty column 0. `n_features` sets the width: it pads, or drops columns.
    y is float64, or strings if any label is a word; integers too large for float64 stay exact. A
    file with no labels at all gives NaN. qid is int64, or strings if any qid is not an integer.
    With `multilabel`, y is a list with a sorted tuple of labels for each row, as in scikit-learn.
    """
    from scipy.sparse import csr_matrix

    if n_features is not None and (not isinstance(n_features, Integral) or n_features < 0):
        raise OptionError(f"n_features must be a whole number, at least 0, not {n_features!r}")
    reader = open_paths(path, any_labels=True, query_id=bool(query_id), multilabel=bool(multilabel))
    data = concatenate(reader)
    if reader.first_unlabelled and reader.spellings:
        raise DataError(f"{reader.first_unlabelled}: the row has no label, though others have")
    width = data.width if n_features is None else int(n_features)
    offsets, ids, values = data.rows if width >= data.width else _narrowed(data.rows, width)
    if max(width, len(ids), len(data)) < 2**31:
        arrays = values, ids.view(np.int32), offsets.astype(np.int32)
    else:
        arrays = values, ids.astype(np.int64), offsets
    matrix = csr_matrix(arrays, shape=(len(data), width))
    matrix.has_canonical_format = True
    y: Any = data.grades  # from a store of targets
    if data.tags:
        y = _label_tuples(data.tags, _label_values(reader.spellings))
    elif y is None:
        y = _label_values(reader.spellings).take(data.labels)
    elif reader.spellings or len(y) < len(data):
        raise DataError("a store of real-valued targets can be loaded only with others like it")
    return (matrix, y) if data.qids is None else (matrix, y, _qid_values(data.qids))


def _narrowed(rows: SparseRows, width: int) -> SparseRows:
    kept = rows.ids < width
    offsets = rows.offsets - np.searchsorted(np.flatnonzero(~kept), rows.offsets)
    return SparseRows(offsets, rows.ids[kept], rows.values[kept])


def _label_values(spellings: list[str]) -> np.ndarray:
    if not spellings:
        return np.array([np.nan])
    if not re.search(r"[^-+.0-9eE]", "".join(spellings)):
        with suppress(ValueError):  # a word such as `e`
            if abs(values := np.fromiter(map(float, spellings), float)).max() < EXACT_IN_FLOAT:
                return values + 0.0  # which drops the sign of -0
    numbers = [number for number in map(number_of, spellings) if number is not None]
    if len(numbers) < len(spellings):
        return np.array(spellings, dtype=str)
    if max(map(abs, numbers)) <= EXACT_IN_FLOAT:
        return np.array(numbers, dtype=np.float64)
    return array_of_numbers(numbers)


def _label_tuples(tags: Tags, values: np.ndarray) -> list[tuple[Any, ...]]:
    ordered, places = np.unique(values, return_inverse=True)
    tags = translated(tags, places)
    labels = ordered.take(tags.classes[np.lexsort((tags.classes, rows_of(tags)))]).tolist()
    return [tuple(labels[start:stop]) for start, stop in pairwise(tags.offsets.tolist())]


def _qid_values(qids: np.ndarray) -> np.ndarray:
    """Integers if all qids are, converted once for each run of equal ones."""
    names, lengths = runs(qids)
    if not all(re.fullmatch(r"[-+]?[0-9]{1,19}", name) for name in names):
        return qids
    numbers = array_of_numbers([int(name) for name in names])
    return numbers.repeat(lengths) if numbers.dtype == np.int64 else qids
