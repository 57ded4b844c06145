"""Dealing rows into folds, exactly as scikit-learn's shuffled `StratifiedKFold` and `KFold` do.

Folds follow the order in which the rows came, so they are the same in memory and on disk.
"""

from collections.abc import Iterator
from numbers import Integral
from typing import Any

import numpy as np
from numpy import uint64

from margrave.data.store.streamed import StreamedDataset
from margrave.errors import DataError, OptionError
from margrave.kernels.jit import kernel

DEALING_ROW_BYTES = 10  # a class, a place in a deck and a fold
_MOST_FOLDS = 1 << 16


def checked(folds: Any) -> int | np.ndarray:
    """A number of folds, or each row's fold renumbered from 0."""
    if isinstance(folds, Integral) and 2 <= int(folds) <= _MOST_FOLDS:
        return int(folds)
    if (given := np.asarray(folds)).ndim == 1 and given.dtype.kind in "iu":
        names, numbers = np.unique(given, return_inverse=True)
        if 2 <= len(names) <= _MOST_FOLDS and names[0] >= 0:
            return numbers.astype(_type_for(len(names)))
    raise OptionError(
        f"folds must be a number from 2 to {_MOST_FOLDS}, or each row's fold, counted from 0"
    )


def of_rows(data: Any, folds: int | np.ndarray, seed: int, stratify: bool) -> np.ndarray:
    """Each row's fold, by its number in the data set."""
    if isinstance(folds, np.ndarray):
        check_length(folds, data.shape.rows)
    elif stratify:
        folds = stratified(_classes_as_they_came(data), folds, seed)
    else:
        folds = shuffled(data.shape.rows, folds, seed)
    if not isinstance(data, StreamedDataset):
        return folds
    return np.concatenate([folds[numbers] for numbers, _ in _pieces(data)])


def check_length(folds: np.ndarray, rows: int) -> None:
    if len(folds) != rows:
        raise DataError(f"the data has {rows} rows but folds are given for {len(folds)}")


def shuffled(items: int, count: int, seed: int) -> np.ndarray:
    """Each item's fold. With fewer items than folds, each is a fold."""
    if items < 2:
        raise DataError("cross-validation needs at least two rows")
    order, folds = np.arange(items, dtype=_type_for(items)), np.empty(items, _type_for(count))
    _generator(seed).shuffle(order)
    for fold, members in enumerate(np.array_split(order, count)):
        folds[members] = fold
    return folds


def stratified(classes: np.ndarray, count: int, seed: int) -> np.ndarray:
    """The classes, in order of appearance, take folds in turn; each then shuffles its share."""
    classes += 1  # rows of a class without weight have -1
    sizes, order = np.zeros((2, int(classes.max()) + 1), np.int64)
    found = _count(classes, sizes, order)
    deck, starts = np.empty(len(classes), _type_for(count)), np.zeros_like(sizes)
    random, start, every = _generator(seed), 0, np.arange(count)
    for number in order[:found]:
        starts[number], size = start, sizes[number]
        share = deck[start : start + size]
        share[:] = every.astype(deck.dtype).repeat(-(((every - start) % count - size) // count))
        random.shuffle(share)
        start += size
    _deal(classes, deck, starts, folds := np.empty_like(deck))
    return folds


@kernel
def _count(classes: np.ndarray, sizes: np.ndarray, order: np.ndarray) -> int:
    found = 0
    for number in classes:
        if not sizes[uint64(number)]:
            order[found] = number
            found += 1
        sizes[uint64(number)] += 1
    return found


@kernel
def _deal(classes: np.ndarray, deck: np.ndarray, starts: np.ndarray, folds: np.ndarray) -> None:
    for row in range(len(classes)):
        folds[row] = deck[starts[uint64(classes[row])]]
        starts[uint64(classes[row])] += 1


def _generator(seed: int) -> Any:
    return np.random.RandomState(seed % 2**32)


def _type_for(count: int) -> np.dtype:
    return np.min_scalar_type(count - 1)


def _classes_as_they_came(data: Any) -> np.ndarray:
    if not isinstance(data, StreamedDataset):
        return data.block.classes[: data.block.length].astype(np.int32)
    classes = np.zeros(data.shape.rows, np.int32)
    for numbers, labels in _pieces(data):
        classes[numbers] = data.weighting.class_of_label.take(labels, mode="wrap")
    return classes


def _pieces(data: StreamedDataset) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """For each piece of the store, where its rows stood before they were shuffled, and labels."""
    runs = data.cache.store.directory["run"]
    for number, first in enumerate(data.first_rows[runs.searchsorted(runs)]):
        piece = data.cache.piece(number)
        yield np.minimum(first + piece.places, data.shape.rows - 1), piece.labels
