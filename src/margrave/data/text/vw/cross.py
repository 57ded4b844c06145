"""The kernels that add the products of interacting namespaces to rows.

As in vw, a namespace is known by its first byte, its letter. Two letters give the product of each
feature of one with each of the other. One letter twice gives each pair once, squares included.
"""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from margrave.data.text.scanning import WIDTH
from margrave.data.text.sorting import SortingSpace, tidy_hashed
from margrave.data.text.vw.hashing import hash_pair
from margrave.kernels.jit import inline, kernel
from margrave.kernels.rows import SparseRows

WILDCARD = ":"
PRINTABLE = slice(ord(" "), ord("~") + 1)  # the letters that the wildcard stands for
LETTERS = 256


class Crossing(NamedTuple):
    """Rows as they were written, and how to cross them."""

    rows: SparseRows
    letters: np.ndarray  # of each entry
    pairs: np.ndarray  # whether [first letter, second letter] interact


class Groups(NamedTuple):
    """Scratch space for one row's features, grouped by letter."""

    letters: np.ndarray  # those that the row has
    sizes: np.ndarray  # by letter; zeros between rows
    stops: np.ndarray  # by letter


def new_groups() -> Groups:
    return Groups(*np.zeros((3, LETTERS), dtype=np.int64))


def pair_table(interactions: Iterable[str]) -> np.ndarray:
    """Which letters interact. Order changes the hash; given both orders, vw keeps the rising."""
    pairs = np.zeros((LETTERS, LETTERS), dtype=np.uint8)
    for pair in interactions:
        first, second = (PRINTABLE if letter == WILDCARD else ord(letter) for letter in pair)
        pairs[first, second] = 1
    return pairs & ~np.tril(pairs.T, -1)


@inline
def _count_groups(source: Crossing, row: int, groups: Groups) -> int:
    """Count a row's non-zeros by letter. Returns the number of its letters."""
    present = 0
    for entry in range(source.rows.offsets[row], source.rows.offsets[row + 1]):
        letter = source.letters[np.uint64(entry)]
        if source.rows.values[np.uint64(entry)] != 0:
            if groups.sizes[letter] == 0:
                groups.letters[present] = letter
                present += 1
            groups.sizes[letter] += 1
    return present


@inline
def _clear(groups: Groups, present: int) -> None:
    for group in range(present):
        groups.sizes[groups.letters[group]] = 0


@kernel
def crossed_sizes(source: Crossing, groups: Groups, sizes: np.ndarray, met: np.ndarray) -> None:
    """The features and products of each row, before those that collide are summed.

    `met` is marked at each pair of letters that a row has.
    """
    for row in range(len(sizes)):
        present, size = _count_groups(source, row, groups), 0
        for one in range(present):
            first = groups.letters[one]
            count = groups.sizes[first]
            size += count
            for other in range(present):
                second = groups.letters[other]
                if not met[first, second]:  # threads share it, so it is seldom written
                    met[first, second] = 1
                if source.pairs[first, second]:
                    size += (
                        count * (count + 1) // 2 if one == other else count * groups.sizes[second]
                    )
        sizes[row] = size
        _clear(groups, present)


@inline
def _copy_groups(
    source: Crossing, row: int, groups: Groups, present: int, rows: SparseRows, count: int
) -> int:
    """Append a row's own features, letter by letter and otherwise in the order written."""
    for group in range(present):
        groups.stops[groups.letters[group]] = count
        count += groups.sizes[groups.letters[group]]
    for entry in range(source.rows.offsets[row], source.rows.offsets[row + 1]):
        letter, value = source.letters[np.uint64(entry)], source.rows.values[np.uint64(entry)]
        if value != 0:
            place = np.uint64(groups.stops[letter])
            rows.ids[place], rows.values[place] = source.rows.ids[np.uint64(entry)], value
            groups.stops[letter] += 1
    return count


@inline
def _multiply(
    groups: Groups, first: int, second: int, mask: int, rows: SparseRows, count: int
) -> int:
    """Append the products of two groups that `_copy_groups` has placed."""
    stop = groups.stops[second]
    for left in range(groups.stops[first] - groups.sizes[first], groups.stops[first]):
        feature, value = rows.ids[np.uint64(left)], rows.values[np.uint64(left)]
        for right in range(left if first == second else stop - groups.sizes[second], stop):
            rows.ids[np.uint64(count)] = hash_pair(feature, rows.ids[np.uint64(right)]) & mask
            rows.values[np.uint64(count)] = value * rows.values[np.uint64(right)]
            count += 1
    return count


@kernel
def cross_rows(
    source: Crossing,
    start: int,
    bits: int,
    rows: SparseRows,
    groups: Groups,
    sorting: SortingSpace,
    facts: np.ndarray,
) -> int:
    """Fill `rows` from row `start` on, and the width. Returns the row that overflows, or -1."""
    rows.offsets[0] = count = width = 0
    for row in range(len(rows.offsets) - 1):
        present = _count_groups(source, start + row, groups)
        count = _copy_groups(source, start + row, groups, present, rows, count)
        for one in range(present):
            for other in range(present):
                first, second = groups.letters[one], groups.letters[other]
                if source.pairs[first, second]:
                    count = _multiply(groups, first, second, (1 << bits) - 1, rows, count)
        _clear(groups, present)
        count = tidy_hashed(rows, rows.offsets[row], count, bits, sorting)
        if count < 0:
            return start + row
        width = max(width, rows.ids[count - 1] + 1) if count else 0
        rows.offsets[row + 1] = count
    facts[WIDTH] = width
    return -1
