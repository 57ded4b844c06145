"""Scoring one row in microseconds: NumPy alone, and nothing shared is ever written."""

from __future__ import annotations

import struct
from collections.abc import Collection, Iterator, Mapping, Sequence
from numbers import Integral, Real
from operator import itemgetter
from typing import TYPE_CHECKING, Any

import numpy as np

from margrave.data import frames
from margrave.data.schema import Header, Schema, category_of, is_missing
from margrave.errors import DataError

if TYPE_CHECKING:
    from margrave.model import Model

_LARGEST = float(np.finfo(np.float32).max)
_WIDE = 1024  # a dense row of more columns is searched for its non-zeros
_SINGLE, _ID = np.dtype(np.float32), np.dtype(np.uint32)


class Server:
    """Reads a model's own arrays, unless training left its weights on disk by class."""

    def __init__(self, model: Model) -> None:
        self._ids, self._bias = model.ids, model.bias
        self._weights = np.ascontiguousarray(model.weights)
        self._width, self._columns, self._crosses = model.width, model.columns, model.crosses
        self._task, self._classes = model.task, model.classes.values
        self._labels, self._hashed = self._classes.tolist(), model.text_format.name == "vw"
        self._schema = schema = model.schema
        self._by_name = itemgetter(*schema.inputs) if schema else None
        self._fills = schema and schema.fills
        self._categorical = list(schema.category_ids) if schema else []

    def prediction(self, row: Any) -> Any:
        """What `Model.predict_one` gives."""
        scores = self._lanes(row)
        if self._task == "classify":
            return self._labels[_winner(scores)]
        return self._classes[scores > 0].tolist() if self._task == "multilabel" else scores.item()

    def predictions(self, row: Any) -> np.ndarray:
        """The prediction as an array of one row; for several labels, their indicator."""
        scores = self._lanes(row)
        if self._task == "classify":
            return self._classes[(winner := _winner(scores)) : winner + 1].copy()
        return (scores[None] > 0).view(np.int8) if self._task == "multilabel" else scores

    def scores(self, row: Any) -> Any:
        """What `Model.scores_one` gives."""
        scores = self._lanes(row)
        if len(scores) < len(self._labels):
            return np.concatenate([0 - scores, scores])
        return scores if self._labels else scores[0]

    def _lanes(self, row: Any) -> np.ndarray:
        if type(row) is dict:
            return self._of_mapping(row)
        if type(row) is np.ndarray:
            return self._of_array(row)
        if hasattr(row, "tocsr"):
            return self._of_sparse(row)
        if frames.is_frame(row):
            return self._of_frame(row)
        named = frames.is_series(row) and self._columns and row.index.dtype.kind == "O"
        if named or isinstance(row, Mapping):
            return self._of_mapping(dict(row.items()))
        if isinstance(row, list | tuple) and len(row) == self._width:
            return self._of_dense(_packed(row, self._columns or range(self._width)))
        from margrave.data.arrays import numeric_array

        return self._of_array(numeric_array(row, "a row that is not a dict"))

    def _of_frame(self, row: Any) -> np.ndarray:
        if not (self._schema and self._schema.encodes and frames.names_of(row)):
            return self._lanes(frames.matrix_of(frames.features_of(row, self._schema)))
        self._check_shape((len(row), self._width))
        return self._of_mapping({name: row[name].to_list()[0] for name in row.columns})

    def _of_mapping(self, row: dict[Any, Any]) -> np.ndarray:
        if self._schema and self._by_name and any(isinstance(key, str) for key in row or [""]):
            return self._of_names(row, self._schema, self._by_name)
        try:
            ids = np.frombuffer(struct.pack(f"{len(row)}I", *row), _ID)
        except struct.error:
            ids = np.array([self._id_of(key) for key in row], _ID)
        return self._of_entries(ids, _packed(row.values(), row))

    def _of_names(self, row: dict[Any, Any], schema: Schema, by_name: itemgetter) -> np.ndarray:
        count = len(schema.numeric)
        try:
            values = by_name(row) if count + len(self._categorical) > 1 else [by_name(row)]
        except KeyError:
            given = list(row.values())
            values = [given[place] for place in Header(row, "the row").places(schema.inputs)]
        numbers = _packed(values[:count], schema.numeric, self._fills)
        if not self._categorical:
            return self._of_dense(numbers)
        ids = np.array([*range(count), *self._ids_of_categories(schema, values[count:])], _ID)
        return self._of_entries(ids, np.append(numbers, np.ones(len(ids) - count, _SINGLE)))

    def _ids_of_categories(self, schema: Schema, values: Sequence[Any]) -> Iterator[int]:
        for name, category in zip(self._categorical, map(category_of, values), strict=True):
            if (feature := schema.category_id(name, category)) >= 0:
                yield feature
            elif not category and self._fills is None:
                raise DataError(f"the value of column {name} is missing")

    def _id_of(self, key: Any) -> int:
        """JSON spells ids as strings."""
        if isinstance(key, str) and self._hashed:
            raise DataError(
                "the model's features are hashed from Vowpal Wabbit text, so a row must be given "
                f"by hashed id, not by a name such as {key!r}; or pass a file to predict"
            )
        spelled = isinstance(key, str) and key.isdecimal() and len(key) <= 10
        if not (spelled or isinstance(key, Integral)) or not 0 <= int(key) < 2**32:
            unnamed = ", and the model has no column names" * isinstance(key, str)
            raise DataError(f"the key {key!r} is not an id from 0 to 2^32 - 1{unnamed}")
        return int(key)

    def _of_array(self, row: np.ndarray) -> np.ndarray:
        self._check_shape(row.shape)
        return self._of_dense(_checked(row.ravel(), self._columns or range(self._width)))

    def _of_sparse(self, row: Any) -> np.ndarray:
        self._check_shape(row.shape)
        if row.format != "csr":
            row = row.reshape(1, -1).tocsr()
        return self._of_entries(row.indices.astype(_ID), _checked(row.data, row.indices))

    def _check_shape(self, shape: tuple[int, ...]) -> None:
        if shape != (1, self._width) and shape != (self._width,):
            raise DataError(
                f"a row must be a dict, or an array of the model's {self._width} columns, "
                f"not of the shape {shape}"
            )

    def _of_dense(self, values: np.ndarray) -> np.ndarray:
        if self._crosses or self._width > _WIDE:
            (ids,) = (values != 0).nonzero()
            if self._crosses or 8 * len(ids) < self._width:
                return self._of_entries(ids.astype(_ID), values[ids])
        if len(self._ids) < self._width:
            values = values.take(self._ids)
        return values.dot(self._weights) + self._bias

    def _of_entries(self, ids: np.ndarray, values: np.ndarray) -> np.ndarray:
        """Ids that the model lacks score nothing."""
        if self._crosses:
            from margrave.kernels.crosses import products

            places, values = products(ids, values, *self._crosses)
        elif not len(self._ids):
            return self._bias.copy()
        else:
            places = self._ids.searchsorted(ids)
            values = values * (self._ids.take(places, mode="clip") == ids)
        return values.dot(self._weights.take(places, 0, mode="clip")) + self._bias


def _winner(scores: np.ndarray) -> int:
    return int(scores[0] > 0 if len(scores) == 1 else scores.argmax())


def _packed(values: Collection[Any], keys: Any, fills: Any = None) -> np.ndarray:
    """Python's numbers as float32. `struct` is quicker than NumPy, and refuses strings."""
    try:
        array = np.frombuffer(struct.pack(f"={len(values)}f", *values), _SINGLE)
    except (struct.error, OverflowError):
        array = np.fromiter(values, object)
    if fills and (array.dtype != _SINGLE or np.isnan(array).any()):
        pairs = zip(values, fills, strict=True)
        return _packed([fill if is_missing(x) or x == "" else x for x, fill in pairs], keys)
    return _checked(array, keys)


def _checked(values: np.ndarray, keys: Any) -> np.ndarray:
    """The values as float32, if all are finite there."""
    kind = values.dtype.kind
    if kind not in "biu" and not (kind == "f" and float(np.vdot(values, values)) <= _LARGEST):
        for key, value in zip(keys, values.tolist(), strict=True):
            is_number = isinstance(value, Real | np.bool_)
            if not (is_number and -_LARGEST <= value <= _LARGEST):
                shown = "NaN" if isinstance(value, float) and value != value else repr(value)
                raise DataError(f"the value of column {key} is {shown}, not a finite float32")
    return values.astype(_SINGLE, copy=False)
