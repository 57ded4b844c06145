"""The two layouts of rows. Solvers know data only through these methods.

`weights` is an array of vectors, one for each feature, so a call serves every lane at once.
Nothing here checks ids: `margrave.data` does that before a kernel sees them.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy import uint64

from margrave.kernels import simd
from margrave.kernels.jit import inline
from margrave.kernels.simd import Vector

_LINE = 16  # ids or values in a cache line
_PREFETCHED = 128  # entries of a row; the processor's own prefetcher takes over from there


@inline
def _sum_of_squares(values: np.ndarray, weights: Any) -> float:
    squares = simd.like(simd.packed(weights), 0)
    for at in range(0, len(values), simd.width(squares)):
        part = simd.load_within(values, at, squares)
        squares += part * part
    return simd.total(squares)


@inline
def add_at(weights: Any, at: Any, value: Any, scale: Vector) -> Vector:
    """One entry's part of `add_scaled`."""
    before = weights[at]
    after = weights[at] = before + value * scale
    return value * (before + after)


class SparseRows(NamedTuple):
    """Row i has the entries offsets[i] to offsets[i + 1]; its ids are distinct, in any order."""

    offsets: np.ndarray  # int64
    ids: np.ndarray  # uint32
    values: np.ndarray  # float32

    def size(self) -> int:
        """The number of rows."""
        return len(self.offsets) - 1

    def span(self, row: Any) -> tuple[uint64, uint64]:
        """The positions of a row's entries, for `entry`."""
        return uint64(self.offsets[uint64(row)]), uint64(self.offsets[uint64(row + 1)])

    def entry(self, row: Any, position: Any) -> tuple[uint64, np.float32]:
        """The id and value at a position of a row."""
        return uint64(self.ids[position]), self.values[position]

    def dot(self, row: Any, weights: Any) -> Vector:
        """x·w."""
        return self.dot_and_norm(row, weights)[0]

    def dot_and_norm(self, row: Any, weights: Any) -> tuple[Vector, float]:
        """x·w and ‖x‖², in the precision of `weights`."""
        _, ids, values = self
        at, stop = self.span(row)
        even = odd = simd.like(weights, 0)
        squares = simd.total(even)
        while at + uint64(1) < stop:
            first, second = values[at], values[at + uint64(1)]
            even += first * weights[ids[at]]
            odd += second * weights[ids[at + uint64(1)]]
            squares += type(squares)(first) * first + type(squares)(second) * second
            at += uint64(2)
        if at < stop:
            even += values[at] * weights[ids[at]]
            squares += type(squares)(values[at]) * values[at]
        return even + odd, squares

    def add_scaled(self, row: Any, scale: Vector, weights: Any) -> Vector:
        """w += scale · x. Returns x·w before plus x·w after, which is free where it is unused."""
        return self.update(row, scale, weights, row, False)

    def add_scaled_before(self, row: Any, scale: Vector, weights: Any, following: Any) -> None:
        """`add_scaled`, which meanwhile starts loading the weights of the following row."""
        self.update(row, scale, weights, following, True)

    def update(self, row: Any, scale: Vector, weights: Any, following: Any, fetch: bool) -> Vector:
        _, ids, values = self
        at, stop = self.span(row)
        ahead = min(self.span(following)[0], uint64(len(ids)) - (stop - at)) - at
        even = odd = simd.like(weights, 0)
        # Ids are read first: where loads may not pass a store to an unknown address, as in many
        # virtual machines, each entry would wait for the last.
        while at + uint64(3) < stop:
            a, b, c, d = ids[at], ids[at + uint64(1)], ids[at + uint64(2)], ids[at + uint64(3)]
            for offset in range(4 * fetch):
                simd.prefetch(weights, ids[at + ahead + uint64(offset)])
            even += add_at(weights, a, values[at], scale)
            odd += add_at(weights, b, values[at + uint64(1)], scale)
            even += add_at(weights, c, values[at + uint64(2)], scale)
            odd += add_at(weights, d, values[at + uint64(3)], scale)
            at += uint64(4)
        for position in range(at, stop):
            if fetch:
                simd.prefetch(weights, ids[position + ahead])
            even += add_at(weights, ids[position], values[position], scale)
        return even + odd

    def prefetch_weights(self, row: Any, weights: Any, most: int) -> None:
        """Start loading the weights of a row's first entries."""
        start, stop = self.span(row)
        for at in range(start, min(stop, start + uint64(most))):
            simd.prefetch(weights, self.ids[at])

    def squared_norm(self, row: Any, weights: Any) -> float:
        """‖x‖², in the precision of `weights`."""
        start, stop = self.span(row)
        return _sum_of_squares(self.values[start:stop], weights)

    def copy_to(self, row: Any, dense: np.ndarray) -> None:
        """Write a row's entries into an array of zeros."""
        start, stop = self.span(row)
        for at in range(start, stop):
            dense[self.ids[at]] = self.values[at]

    def prefetch_span(self, row: Any) -> None:
        """Start loading what `prefetch` will need."""
        simd.prefetch(self.offsets, row)

    def prefetch(self, row: Any) -> None:
        """Start loading a row."""
        start, stop = self.span(row)
        for at in range(int(start), int(min(stop, start + uint64(_PREFETCHED))) + _LINE, _LINE):
            simd.prefetch(self.ids, at)
            simd.prefetch(self.values, at)


class DenseRows(NamedTuple):
    """A C-ordered matrix, with the methods of `SparseRows`.

    Narrow weights are read as packs of several features, so that any lane count fills a register.
    """

    values: np.ndarray  # float32 [rows, features]

    def size(self) -> int:
        return len(self.values)

    def span(self, row: Any) -> tuple[uint64, uint64]:
        return uint64(0), uint64(self.values.shape[1])

    def entry(self, row: Any, position: Any) -> tuple[uint64, np.float32]:
        return position, self.values[uint64(row), position]

    def dot(self, row: Any, weights: Any) -> Vector:
        x, packs = self.values[uint64(row)], simd.packed(weights)
        step = simd.width(packs) // simd.width(weights)
        count = len(x) // step
        first = second = third = fourth = simd.like(packs, 0)
        for at in range(0, count - 3, 4):
            first += simd.spread(x, at * step, weights) * packs[uint64(at)]
            second += simd.spread(x, (at + 1) * step, weights) * packs[uint64(at + 1)]
            third += simd.spread(x, (at + 2) * step, weights) * packs[uint64(at + 2)]
            fourth += simd.spread(x, (at + 3) * step, weights) * packs[uint64(at + 3)]
        for at in range(count & -4, count):
            first += simd.spread(x, at * step, weights) * packs[uint64(at)]
        score = simd.fold((first + second) + (third + fourth), weights)
        for at in range(count * step, len(x)):
            score += x[uint64(at)] * weights[uint64(at)]
        return score

    def add_scaled(self, row: Any, scale: Vector, weights: Any) -> Vector:
        x, packs = self.values[uint64(row)], simd.packed(weights)
        step = simd.width(packs) // simd.width(weights)
        count, scales = len(x) // step, simd.repeat(scale)
        sums = simd.like(packs, 0)
        for at in range(count):
            sums += add_at(packs, uint64(at), simd.spread(x, at * step, weights), scales)
        scores = simd.fold(sums, weights)
        for at in range(count * step, len(x)):
            scores += add_at(weights, uint64(at), x[uint64(at)], scale)
        return scores

    def dot_and_norm(self, row: Any, weights: Any) -> tuple[Vector, float]:
        return self.dot(row, weights), self.squared_norm(row, weights)

    def add_scaled_before(self, row: Any, scale: Vector, weights: Any, following: Any) -> None:
        self.add_scaled(row, scale, weights)

    def prefetch_weights(self, row: Any, weights: Any, most: int) -> None:
        pass

    def squared_norm(self, row: Any, weights: Any) -> float:
        return _sum_of_squares(self.values[uint64(row)], weights)

    def copy_to(self, row: Any, dense: np.ndarray) -> None:
        x = self.values[uint64(row)]
        for at in range(len(x)):
            dense[uint64(at)] = x[uint64(at)]

    def prefetch_span(self, row: Any) -> None:
        pass

    def prefetch(self, row: Any) -> None:
        features = self.values.shape[1]
        for at in range(0, min(features, 2 * _PREFETCHED) + _LINE, _LINE):
            simd.prefetch(self.values, int(row) * features + at)


Rows = SparseRows | DenseRows


def longest_row(rows: Rows) -> int:
    """The most entries that a row stores."""
    if isinstance(rows, DenseRows):
        return rows.values.shape[1]
    return int((rows.offsets[1:] - rows.offsets[:-1]).max(initial=0))
