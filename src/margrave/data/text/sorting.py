"""Putting a row's entries in order of id, in kernels."""

from typing import NamedTuple

import numpy as np

from margrave.data.text.pairs import FLOAT32_OVERFLOW
from margrave.kernels.jit import inline
from margrave.kernels.rows import SparseRows

BUCKETS_PER_ENTRY = 2  # fewer leave more to sort, and more take longer to count


class SortingSpace(NamedTuple):
    """Scratch arrays for `tidy_hashed`. Longer rows are still sorted, but more slowly."""

    ids: np.ndarray
    values: np.ndarray
    buckets: np.ndarray


def sorting_space(entries: int) -> SortingSpace:
    buckets = np.empty(BUCKETS_PER_ENTRY * entries, np.uint32)
    return SortingSpace(np.empty(entries, np.uint32), np.empty(entries, np.float32), buckets)


@inline
def irregularities(rows: SparseRows, start: int, stop: int) -> tuple[bool, bool]:
    """Whether a row's ids fail to rise, and whether it has zeros. Rows are never empty here."""
    unsorted, zeros = False, rows.values[np.uint64(start)] == 0
    for entry in range(start + 1, stop):
        unsorted |= rows.ids[np.uint64(entry)] <= rows.ids[np.uint64(entry - 1)]
        zeros |= rows.values[np.uint64(entry)] == 0
    return unsorted, zeros


@inline
def sort_row(rows: SparseRows, start: int, stop: int, reach: int) -> None:
    """Shell sort by id, in place. No entry is as far as `reach` from where it belongs."""
    ids, values = rows.ids, rows.values
    gap = reach
    while gap > 1:
        gap = 1 if gap < 16 else (gap * 5 // 16) | 1
        for entry in range(start + gap, stop):
            feature, value = ids[np.uint64(entry)], values[np.uint64(entry)]
            hole = entry
            while hole - gap >= start and ids[np.uint64(hole - gap)] > feature:
                ids[np.uint64(hole)] = ids[np.uint64(hole - gap)]
                values[np.uint64(hole)] = values[np.uint64(hole - gap)]
                hole -= gap
            ids[np.uint64(hole)], values[np.uint64(hole)] = feature, value


@inline
def _spread(rows: SparseRows, start: int, stop: int, bits: int, space: SortingSpace) -> int:
    """Counting sort by the leading part of each id. Returns the size of the fullest bucket.

    Hashes are spread evenly, so this leaves few entries out of order.
    """
    buckets, count = space.buckets, BUCKETS_PER_ENTRY * (stop - start)
    for bucket in range(count):
        buckets[np.uint64(bucket)] = 0
    for entry in range(stop - start):
        space.ids[np.uint64(entry)] = feature = rows.ids[np.uint64(start + entry)]
        space.values[np.uint64(entry)] = rows.values[np.uint64(start + entry)]
        buckets[np.uint64((np.int64(feature) * count) >> bits)] += 1
    place, fullest = start, 0
    for bucket in range(count):
        size = buckets[np.uint64(bucket)]
        buckets[np.uint64(bucket)] = place
        place += size
        fullest = max(fullest, size)
    for entry in range(stop - start):
        feature = space.ids[np.uint64(entry)]
        own = np.uint64((np.int64(feature) * count) >> bits)
        target = buckets[own]
        buckets[own] = target + 1
        rows.ids[target], rows.values[target] = feature, space.values[np.uint64(entry)]
    return fullest


@inline
def _sum_repeats(rows: SparseRows, start: int, stop: int) -> int:
    """Written without branches, since repeated words come at random."""
    last, previous, total = start - 1, -1, 0.0
    for entry in range(start, stop):
        feature = int(np.int64(rows.ids[np.uint64(entry)]))
        total = total * (feature == previous) + rows.values[np.uint64(entry)]
        last += feature != previous
        rows.ids[np.uint64(last)], rows.values[np.uint64(last)] = feature, total
        previous = feature
    return last + 1


@inline
def drop_zeros(rows: SparseRows, start: int, stop: int) -> int:
    kept = start
    for entry in range(start, stop):
        value = rows.values[np.uint64(entry)]
        rows.ids[np.uint64(kept)] = rows.ids[np.uint64(entry)]
        rows.values[np.uint64(kept)] = value
        kept += value != 0
    return kept


@inline
def tidy_hashed(rows: SparseRows, start: int, stop: int, bits: int, space: SortingSpace) -> int:
    """Sort ids below 2**bits, sum repeats and drop zeros. Returns the new stop; -1 on overflow."""
    if stop == start:
        return stop
    unsorted, zeros = irregularities(rows, start, stop)
    if unsorted:
        reach = stop - start
        if reach <= len(space.ids):
            reach = _spread(rows, start, stop, bits, space)
        sort_row(rows, start, stop, reach)
        stop = _sum_repeats(rows, start, stop)
        zeros = irregularities(rows, start, stop)[1]
    if zeros:
        stop = drop_zeros(rows, start, stop)
    finite = True
    for entry in range(start, stop):
        finite &= abs(rows.values[np.uint64(entry)]) < FLOAT32_OVERFLOW
    return stop if finite else -1
