"""pandas and Polars frames as matrices, and their columns by name. Neither library is imported."""

import sys
from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np

from margrave.errors import DataError


def _is(library: str, kind: str, data: Any) -> bool:
    return isinstance(data, getattr(sys.modules.get(library), kind, ()))


def is_frame(data: Any) -> bool:
    return _is("pandas", "DataFrame", data) or _is("polars", "DataFrame", data)


def is_series(data: Any) -> bool:
    """Whether `data` is a pandas series, which a row of a frame is."""
    return _is("pandas", "Series", data)


def names_of(data: Any) -> tuple[str, ...] | None:
    """A frame's column names. Other data has none, nor has a frame whose columns are numbered."""
    if not is_frame(data) or not any(isinstance(name, str) for name in data.columns):
        return None
    names = tuple(map(str, list(data.columns)))
    if len(set(names)) < len(names):
        raise DataError(
            f"the frame has several columns named {Counter(names).most_common()[0][0]!r}"
        )
    return names


def _is_pair(data: Any) -> bool:
    return isinstance(data, tuple | list) and len(data) == 2 and is_frame(data[0])


def named(data: Any, earlier: tuple[str, ...] | None) -> tuple[Any, tuple[str, ...] | None]:
    """Training data and the names of its columns, in the order of any `earlier` model's."""
    names = names_of(data[0] if _is_pair(data) else data)
    if names and earlier and (new := set(names).difference(earlier)):
        raise DataError(f"the model to go on from has no column {min(new)!r}")
    return in_order(data, earlier), earlier or names


def in_order(data: Any, columns: tuple[str, ...] | None) -> Any:
    """A frame's `columns`, found by name, alone or in `(X, y)`. Other data passes unchanged."""
    if _is_pair(data):
        return in_order(data[0], columns), data[1]
    if not columns or (names := names_of(data)) is None or names == columns:
        return data
    places = {name: place for place, name in enumerate(names)}
    if missing := [name for name in columns if name not in places]:
        raise missing_columns("the frame", missing)
    chosen = [places[name] for name in columns]
    return data[:, chosen] if _is("polars", "DataFrame", data) else data.iloc[:, chosen]


def missing_columns(holder: str, missing: Sequence[str]) -> DataError:
    others = f" and {len(missing) - 1:,} more" * (len(missing) > 1)
    return DataError(f"{holder} lacks the model's column {missing[0]!r}{others}")


def matrix_of(frame: Any) -> Any:
    """A frame's values, with NaN for those that are missing. Any sparse column makes it sparse."""
    if _is("polars", "DataFrame", frame):
        return _of_polars(frame)
    kinds = set(frame.dtypes)
    if len(kinds) == 1 and all(isinstance(k, np.dtype) and k.kind in "biuf" for k in kinds):
        return frame.to_numpy()  # usually a view
    if any(_is("pandas", "SparseDtype", kind) for kind in kinds):
        return _of_sparse(frame)
    by_column = np.empty(frame.shape[::-1], np.float32)
    for out, (name, column) in zip(by_column, frame.items(), strict=True):
        out[:] = _numbers(name, column.array)
    return by_column.T


def _of_polars(frame: Any) -> np.ndarray:
    polars = sys.modules["polars"]
    for name, kind in frame.schema.items():
        if not (kind.is_numeric() or kind in (polars.Boolean, polars.Null)):
            raise _not_numbers(name, kind)
    return frame.cast(polars.Float32).to_numpy()


def _of_sparse(frame: Any) -> Any:
    from scipy.sparse import csc_array

    rows, values = zip(*(_entries(name, part.array) for name, part in frame.items()), strict=True)
    offsets = np.cumsum([0, *map(len, rows)])
    return csc_array((np.concatenate(values), np.concatenate(rows), offsets), frame.shape).tocsr()


def _entries(name: Any, column: Any) -> tuple[np.ndarray, np.ndarray]:
    """The rows and values of a column's non-zeros.

    A fill of NaN stands for zero, as in scikit-learn: pandas gives it to SciPy's matrices.
    """
    if _is("pandas", "SparseDtype", column.dtype) and column.dtype.kind in "biuf":
        if sys.modules["pandas"].isna(column.fill_value) or column.fill_value == 0:
            return column.sp_index.to_int_index().indices, column.sp_values
        column = sys.modules["pandas"].array(column.to_dense())
    values = _numbers(name, column)
    return np.flatnonzero(values), values[values != 0]


def _numbers(name: Any, column: Any) -> np.ndarray:
    """A pandas array as float32."""
    try:
        if column.dtype.kind in "biufO":
            with np.errstate(over="ignore"):
                return column.to_numpy(np.float32, na_value=np.nan)
    except (TypeError, ValueError):
        pass
    raise _not_numbers(name, column.dtype)


def _not_numbers(name: Any, kind: Any) -> DataError:
    return DataError(f"the column {name!r} holds {kind}, not numbers; encode it or leave it out")
