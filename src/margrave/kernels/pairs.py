"""A row with its bias, and the difference of two rows, as kinds of rows.

An id may occur more than once among their entries, so a norm needs the entries merged: the row is
added to spare zeros, and `drain` sums their squares while it makes them zeros again. Where no
id can recur, `quick_norm` gives ‖x‖² without that; elsewhere it gives UNKNOWN.
"""

from typing import Any, NamedTuple

from numpy import uint64

from margrave.kernels import simd
from margrave.kernels.jit import inline
from margrave.kernels.rows import DenseRows, Rows, add_at
from margrave.kernels.simd import Vector

NO_ROW = -1
UNKNOWN = -1.0


class Bias(NamedTuple):
    """A constant entry of every row. A stored entry with the same id adds to it."""

    feature: int
    value: float


@inline
def _drain_one(feature: uint64, spare: Any) -> float:
    value = simd.double(spare[feature])
    spare[feature] = simd.like(spare, 0)
    return simd.total(value * value)


@inline
def drain_entries(rows: Rows, row: Any, spare: Any) -> float:
    """Zero `spare` at the ids of a stored row, and return the sum of the squares it had there."""
    start, stop = rows.span(row)
    squares = 0.0
    for position in range(start, stop):
        squares += _drain_one(rows.entry(row, uint64(position))[0], spare)
    return squares


class BiasedRows(NamedTuple):
    """Stored rows and a bias."""

    rows: Rows
    bias: Bias
    apart: bool  # whether no row stores the bias's id

    def dot(self, row: Any, weights: Any) -> Vector:
        return self.rows.dot(row, weights) + self.bias.value * weights[uint64(self.bias.feature)]

    def add_scaled(self, row: Any, scale: Vector, weights: Any) -> Vector:
        scores = self.rows.add_scaled(row, scale, weights)
        return scores + add_at(weights, uint64(self.bias.feature), self.bias.value, scale)

    def quick_norm(self, row: Any, weights: Any) -> float:
        if not self.apart:
            return UNKNOWN
        return self.rows.squared_norm(row, weights) + self.bias.value * self.bias.value

    def drain(self, row: Any, spare: Any) -> float:
        return drain_entries(self.rows, row, spare) + _drain_one(uint64(self.bias.feature), spare)

    def prefetch_span(self, row: Any) -> None:
        self.rows.prefetch_span(row)

    def prefetch(self, row: Any) -> None:
        self.rows.prefetch(row)


def biased(rows: Rows, bias: Bias) -> BiasedRows:
    if isinstance(rows, DenseRows):
        return BiasedRows(rows, bias, bias.feature >= rows.values.shape[1])
    among = len(rows.ids) and rows.ids.min() <= bias.feature <= rows.ids.max()
    return BiasedRows(rows, bias, not among)


@inline
def _members(pair: Any) -> int:
    return int(pair[0] != NO_ROW) + int(pair[1] != NO_ROW)


class PairRows(NamedTuple):
    """The row named (a, b) is x_a − x_b. (a, NO_ROW) is x_a itself, and (NO_ROW, NO_ROW) is zero.

    Each method loops over the members, so that the code of the inner rows is compiled once.
    """

    rows: Any  # BiasedRows or CrossedRows
    spare: Any  # zeros: a float32 vector of one lane for each feature

    def dot(self, pair: Any, weights: Any) -> Vector:
        score = simd.like(weights, 0)
        for side in range(_members(pair)):
            score += (1 - 2 * side) * self.rows.dot(pair[side], weights)
        return score

    def add_scaled(self, pair: Any, scale: Vector, weights: Any) -> Vector:
        scores = simd.like(weights, 0)
        for side in range(_members(pair)):
            sign = 1 - 2 * side
            scores += sign * self.rows.add_scaled(pair[side], sign * scale, weights)
        return scores

    def squared_norm(self, pair: Any, weights: Any) -> float:
        quick = self.rows.quick_norm(pair[0], weights) if _members(pair) == 1 else UNKNOWN
        if quick != UNKNOWN:
            return quick
        self.add_scaled(pair, simd.like(self.spare, 1), self.spare)
        squares = 0.0
        for side in range(_members(pair)):
            squares += self.rows.drain(pair[side], self.spare)
        return squares

    def prefetch_span(self, pair: Any) -> None:
        self.rows.prefetch_span(pair[0])
        self.rows.prefetch_span(pair[1])

    def prefetch(self, pair: Any) -> None:
        for side in range(_members(pair)):
            self.rows.prefetch(pair[side])
