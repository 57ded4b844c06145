"""pandas and Polars frames as matrices, and their columns by name. Neither library is imported."""

import sys
from collections import Counter
from functools import lru_cache
from typing import Any

import numpy as np

from margrave.data.labels import labels_in
from margrave.data.schema import Header, Schema, category_of, is_index, is_missing
from margrave.errors import DataError
from margrave.options import SourceOptions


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


def header_of(frame: Any) -> Header:
    return Header(frame.columns, "the frame")


def column_of(frame: Any, name: str, option: str, task: str | None = None) -> Any:
    """The column that an option names. Several labels may be joined by commas, as in a table."""
    column = frame[frame.columns[header_of(frame).place(name, option)]].to_numpy()
    if (option, task) != ("label", "multilabel"):
        return column
    return [() if is_missing(x) else labels_in(x) if isinstance(x, str) else x for x in column]


def schema_of(frame: Any, options: SourceOptions) -> Schema:
    """The schema of a frame that is to be trained on. With a `label`, it is read as a table."""
    header = header_of(frame)
    indexes = [at for at, name in enumerate(header.names) if options.label and is_index(name)]
    schema = Schema.chosen(header, options, indexes)
    if not schema.encodes:
        return schema
    from margrave.data.encoding import Census

    census = Census(schema)
    if schema.missing == "mean":
        census.add_numbers(_dense(_chosen(frame, header.places(schema.numeric))))
    for name, place in zip(schema.categories, header.places([*schema.categories]), strict=True):
        census.add_categories(name, _categories(frame, place))
    return census.schema()


def features_of(data: Any, schema: Schema | None) -> Any:
    """A frame's features, from columns that are found by name. Other data passes unchanged."""
    if not schema or (names := names_of(data)) is None:
        return data
    if not schema.encodes:
        same = names == schema.numeric
        return data if same else _chosen(data, header_of(data).places(schema.numeric))
    from scipy.sparse import csr_array

    from margrave.data.encoding import category_ids, encoded, filled

    places, count = header_of(data).places(schema.inputs), len(schema.numeric)
    numbers = _dense(_chosen(data, places[:count])) if count else np.empty((len(data), 0), "f4")
    ids = []
    for name, place in zip(schema.categories, places[count:], strict=True):
        found = _categories(data, place)
        if not schema.missing and "" in found:
            raise DataError(f"row {found.index('')} of the column {name!r} is missing")
        ids.append(category_ids(schema, name, found))
    if not ids:
        return filled(schema, numbers)
    rows = encoded(filled(schema, numbers), ids)
    return csr_array((rows.values, rows.ids, rows.offsets), (len(data), schema.width))


def _chosen(frame: Any, places: list[int]) -> Any:
    return frame[:, places] if _is("polars", "DataFrame", frame) else frame.iloc[:, places]


def _dense(frame: Any) -> np.ndarray:
    matrix = matrix_of(frame)
    with np.errstate(over="ignore"):
        return np.asarray(matrix.toarray() if hasattr(matrix, "tocsr") else matrix, np.float32)


def _categories(frame: Any, place: int) -> list[str]:
    column = frame[frame.columns[place]]
    return list(map(lru_cache(None, typed=True)(category_of), column.to_list()))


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
    return DataError(
        f"the column {name!r} holds {kind}, not numbers; encode it or leave it out, "
        "as the options categorical and ignore do"
    )
