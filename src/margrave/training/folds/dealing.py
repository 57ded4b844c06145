"""Dealing rows into folds, exactly as scikit-learn's `StratifiedKFold` and `KFold` do.

Folds follow the order in which the rows came, so they are the same in memory and on disk.
"""

from collections.abc import Callable, Iterator
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np
from numpy import uint64

from margrave.data.store.streamed import StreamedDataset
from margrave.errors import DataError, OptionError
from margrave.kernels.jit import kernel

DEALING_ROW_BYTES = 10  # a class, a place in a deck and a fold
_MOST_FOLDS = 1 << 16


class Dealing(NamedTuple):
    """How folds are to be made."""

    folds: int
    seed: int | None  # None leaves the rows unshuffled
    given: np.ndarray | None = None  # each row's fold

    @classmethod
    def of(cls, folds: Any, seed: int | None) -> "Dealing":
        if isinstance(folds, Integral) and 2 <= int(folds) <= _MOST_FOLDS:
            return cls(int(folds), seed)
        if (given := np.asarray(folds)).ndim == 1 and given.dtype.kind in "iu":
            names, numbers = np.unique(given, return_inverse=True)
            if 2 <= len(names) <= _MOST_FOLDS and names[0] >= 0:
                return cls(len(names), seed, numbers.astype(_type_for(len(names))))
        raise OptionError(
            f"folds must be a number from 2 to {_MOST_FOLDS}, or each row's fold, counted from 0"
        )

    def of_rows(self, data: Any, stratify: bool) -> np.ndarray:
        """Each row's fold, by its number in the data set."""
        if data.shape.rows < 2:
            raise DataError("cross-validation needs at least two rows, not one sample")
        if (folds := self.given) is None:
            folds = self._stratified(data) if stratify else self.plain(data.shape.rows)
        if len(folds) != (rows := data.shape.rows):
            raise DataError(f"the data has {rows} rows but folds are given for {len(folds)}")
        if not isinstance(data, StreamedDataset):
            return folds
        return np.concatenate([folds[numbers] for numbers, _ in _pieces(data)])

    def plain(self, items: int, earlier: int = 0) -> np.ndarray:
        """Each item's fold. With fewer items than folds, each is a fold.

        The folds that get one more go on in turn from those of some `earlier` items.
        """
        order = np.arange(items, dtype=_type_for(items))
        self._shuffler()(order)
        folds = np.empty(items, _type_for(self.folds))
        for fold, members in enumerate(np.array_split(order, self.folds)):
            folds[members] = (fold + earlier) % self.folds
        return folds

    def _stratified(self, data: Any) -> np.ndarray:
        """The classes, in order of appearance, take folds in turn; each shuffles its share."""
        classes, count = _classes_as_they_came(data), self.folds
        classes += 1  # rows of a class without weight have -1
        sizes, order, starts = np.zeros((3, int(classes.max()) + 1), np.int64)
        deck, shuffle = np.empty(len(classes), _type_for(count)), self._shuffler()
        start, every = 0, np.arange(count)
        for number in order[: _count(classes, sizes, order)]:
            starts[number], share = start, deck[start : start + sizes[number]]
            turns = (len(share) + count - 1 - (every - start) % count) // count
            share[:] = every.astype(deck.dtype).repeat(turns)
            shuffle(share)
            start += len(share)
        _deal(classes, deck, starts, folds := np.empty_like(deck))
        return folds

    def _shuffler(self) -> Callable[[np.ndarray], None]:
        if self.seed is None:
            return lambda _: None
        return np.random.RandomState(self.seed % 2**32).shuffle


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


def _type_for(count: int) -> np.dtype:
    return np.min_scalar_type(count - 1)


def _classes_as_they_came(data: Any) -> np.ndarray:
    if not isinstance(data, StreamedDataset):
        return data.block.classes[: data.block.length].astype(np.int32)
    classes = np.zeros(data.shape.rows, np.int32)
    for numbers, labels in _pieces(data):
        classes[numbers] = data.weighting.class_of_label.take(labels, mode="wrap")
    return classes


def _pieces(data: StreamedDataset) -> Iterator[tuple[np.ndarray, Any]]:
    """For each piece of the store, where its rows stood before they were shuffled, and labels."""
    runs = data.cache.store.directory["run"]
    for number, first in enumerate(data.first_rows[runs.searchsorted(runs)]):
        piece = data.cache.piece(number)
        yield np.minimum(first + piece.places, data.shape.rows - 1), piece.labels
