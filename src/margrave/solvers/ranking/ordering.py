"""Sorting a query's rows by score, in kernels. It is quickest if they are nearly in order."""

import numpy as np
from numpy import uint64

from margrave.kernels.jit import inline

_RUN = 24  # rows that are sorted by insertion


@inline
def _insert_all(keys: np.ndarray, items: np.ndarray, start: int, stop: int) -> None:
    for at in range(start + 1, stop):
        key, item, hole = keys[uint64(at)], items[uint64(at)], at
        while hole > start and keys[uint64(hole - 1)] > key:
            keys[uint64(hole)], items[uint64(hole)] = (
                keys[uint64(hole - 1)],
                items[uint64(hole - 1)],
            )
            hole -= 1
        keys[uint64(hole)], items[uint64(hole)] = key, item


@inline
def _merge(
    keys: np.ndarray, items: np.ndarray, spare_keys: np.ndarray, spare_items: np.ndarray,
    start: int, middle: int, stop: int,
) -> None:  # fmt: skip
    """Merge two runs, without a branch on the keys. The rest of the second is already in place."""
    for at in range(uint64(start), uint64(middle)):
        spare_keys[at], spare_items[at] = keys[at], items[at]
    left, right, out = uint64(start), uint64(middle), uint64(start)
    while left < uint64(middle) and right < uint64(stop):
        first, second = spare_keys[left], keys[right]
        first_item, second_item, swapped = spare_items[left], items[right], second < first
        keys[out], items[out] = min(first, second), second_item if swapped else first_item
        left, right, out = left + uint64(not swapped), right + uint64(swapped), out + uint64(1)
    for at in range(left, uint64(middle)):
        keys[out + at - left], items[out + at - left] = spare_keys[at], spare_items[at]


@inline
def sort_together(
    keys: np.ndarray, items: np.ndarray, spare_keys: np.ndarray, spare_items: np.ndarray
) -> None:
    """A stable merge sort of `keys`, with `items` in step."""
    count, run = len(keys), _RUN
    for start in range(0, count, _RUN):
        _insert_all(keys, items, start, min(start + _RUN, count))
    while run < count:
        middle = run
        while middle < count:
            if keys[uint64(middle - 1)] > keys[uint64(middle)]:
                stop = min(middle + run, count)
                _merge(keys, items, spare_keys, spare_items, middle - run, middle, stop)
            middle += 2 * run
        run *= 2
