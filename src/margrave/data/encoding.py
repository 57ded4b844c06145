"""The values of named columns as features: filling in missing ones, and one-hot categories."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import cache, partial

import numpy as np

from margrave.data.buffer import nonzeros
from margrave.data.schema import Header, Schema
from margrave.errors import DataError
from margrave.kernels.rows import DenseRows, SparseRows

_CATEGORY_BYTES = 400  # beside its text: in a set, a tuple, a table of ids and a saved header


class Census:
    """Finds what a schema needs from all of its rows: the categories and the means."""

    def __init__(self, schema: Schema, room: float = np.inf) -> None:
        self._schema, self._room = schema, room
        self._sums, self._counts = np.zeros((2, len(schema.numeric)))
        self._categories: dict[str, set[str]] = {name: set() for name in schema.categories}

    def add_numbers(self, numbers: np.ndarray) -> None:
        """Rows of the numeric columns, with NaN for what is missing."""
        present = np.isfinite(numbers)
        self._sums += numbers.sum(axis=0, dtype=np.float64, where=present)
        self._counts += present.sum(axis=0)

    def add_categories(self, name: str, categories: Iterable[str]) -> None:
        known = self._categories[name]
        known.update(new := set(categories) - known - {""})
        self._room -= sum(_CATEGORY_BYTES + 4 * len(each) for each in new)
        if self._room < 0:
            raise DataError(
                f"the column {name!r} has too many categories for the memory budget, "
                f"{len(known):,} so far; raise --memory, or --ignore it if it is an id"
            )

    def schema(self) -> Schema:
        means = (self._sums / np.maximum(self._counts, 1)).astype(np.float32).tolist()
        return replace(
            self._schema,
            categories={name: tuple(sorted(found)) for name, found in self._categories.items()},
            means=tuple(means) if self._schema.missing == "mean" else None,
        )


def category_ids(schema: Schema, name: str, categories: Iterable[str]) -> np.ndarray:
    """The feature of each category of a column; -1 for one that training did not see."""
    id_of = cache(partial(schema.category_id, name))
    return np.fromiter(map(id_of, categories), np.int64)


def filled(schema: Schema, numbers: np.ndarray) -> np.ndarray:
    if (fills := schema.fills) is None:
        return numbers
    return np.where(np.isnan(numbers), np.array(fills, np.float32), numbers)


def encoded(numbers: np.ndarray, ids: Sequence[np.ndarray]) -> SparseRows:
    """Rows of float32 numbers, and of the `category_ids` of each categorical column."""
    if not ids:
        return nonzeros(DenseRows(np.ascontiguousarray(numbers)))
    chosen = np.column_stack(ids)
    rows = nonzeros(DenseRows(np.ascontiguousarray(np.hstack([numbers, chosen >= 0]))))
    rows.ids[rows.ids >= numbers.shape[1]] = chosen[chosen >= 0]
    return rows


def renumbering(own: Schema, wanted: Schema, holder: str) -> np.ndarray | None:
    """For rows that their `own` schema encoded, each id's wanted one or -1. None if none moves."""
    header = Header(own.inputs, holder)
    places = dict(zip(wanted.inputs, header.places(wanted.inputs), strict=True))
    ids = np.full(own.width, -1)
    for number, (name, place) in enumerate(places.items()):
        spelled = own.inputs[place]
        if (name in wanted.categories) != (spelled in own.categories):
            raise DataError(f"{holder} and the model disagree on whether {name!r} is categorical")
        if name in wanted.categories:
            found = own.category_ids[spelled]
            ids[list(found.values())] = category_ids(wanted, name, found)
        else:
            ids[place] = number
    if own.missing and wanted.missing:
        ours, theirs = np.array(own.fills), np.array(wanted.fills)
        if (ours[list(places.values())[: len(theirs)]] != theirs).any():
            raise DataError(f"{holder} has other values for missing cells; give the table itself")
    same = own.width == wanted.width and (ids == np.arange(own.width)).all()
    return None if same else ids


def renumbered(rows: SparseRows, ids: np.ndarray) -> SparseRows:
    """The rows after a `renumbering`."""
    new, row = ids.take(rows.ids), np.arange(rows.size()).repeat(np.diff(rows.offsets))
    order = np.lexsort((new, row))
    order = order[new[order] >= 0]
    offsets = np.searchsorted(row[order], np.arange(rows.size() + 1))
    return SparseRows(offsets, new[order].astype(np.uint32), rows.values[order])
