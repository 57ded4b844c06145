"""The three walks of an adaptive step along its row: to score it, to aim, and to move.

    score   grow the scales s, find z = x/s, and give u·z and ‖z‖²
    aim     add to G, find the directions z / √(G₀ + G), and give Σ z·direction
    move    add the directions, times a step, to the weights and the lags

A narrow tile fills its registers with packs of several entries. Those of a dense row lie side by
side in the state; those of a sparse row are gathered first.

Lanes never mix, and `in_order` makes every sum run over a row's entries in order. A lane's result
is then the same, bit for bit, in a tile of any width, from dense rows or sparse.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy import float32, uint64

from margrave.kernels import simd
from margrave.kernels.elementary import inverse_sqrt
from margrave.kernels.jit import inline
from margrave.kernels.memory import aligned_zeros
from margrave.kernels.rows import Rows
from margrave.kernels.simd import Vector, vectors
from margrave.solvers.online.state import PACK_SLOTS, State, entry, prefetch_slot

NARROW = 4  # lanes; gathering more would cost what packs save


class Scratch(NamedTuple):
    """Room for one row, and a pack more."""

    values: np.ndarray  # z
    directions: Any  # if the tile is narrow, `score` leaves z here in every lane
    squares: Any  # the row's G side by side, if the tile is narrow


def new_scratch(entries: int, width: int) -> Scratch:
    length = entries + PACK_SLOTS
    directions, squares = (
        vectors(aligned_zeros((count, width), float32))
        for count in (length, length * (width <= NARROW))
    )
    return Scratch(aligned_zeros((length,), float32), directions, squares)


@inline
def _is_narrow(model: Any) -> bool:
    return simd.width(model) <= NARROW


@inline
def direction_at(squares: Any, at: Any, value: Any, square: Vector, first_square: float) -> Vector:
    """Add z² times `square` to G, and give z / √(G₀ + G)."""
    total = squares[at] = squares[at] + value * value * square
    return value * inverse_sqrt(total + first_square)


@inline
def move_at(
    weights: Any, lags: Any, at: Any, direction: Vector, step: Vector, late: Vector
) -> None:
    weights[at] += direction * step
    if len(lags):
        lags[at] += direction * late


@inline
def _per_pack(array: Any) -> uint64:
    return uint64(simd.width(simd.packed(array)) // simd.width(array))


@inline
def _pack_count(entries: Any, array: Any) -> tuple[uint64, uint64]:
    """The packs that cover so many vectors of an array, and the vectors in each."""
    each = _per_pack(array)
    return (entries + each - uint64(1)) // each, each


@inline
def _aim_packs(
    walk: Any, squares: Any, count: Any, square: Vector, first_square: float, reach: Vector
) -> Vector:
    """`aim`, given the row's G side by side, and zeros after its z to the end of a pack."""
    values, directions, _ = walk.scratch
    packs, square_packs = simd.packed(directions), simd.packed(squares)
    pack_count, each = _pack_count(count, directions)
    reaches = simd.like(packs, 0)
    for at in range(pack_count):
        value = packs[at] if _is_narrow(square) else simd.spread(values, at * each, directions)
        direction = direction_at(square_packs, at, value, simd.repeat(square), first_square)
        packs[at] = direction
        reaches += value * direction
    if not walk.in_order:
        return reach + simd.fold(reaches, directions)
    for at in range(count):
        reach += values[at] * directions[at]
    return reach


class SparseWalk(NamedTuple):
    """For any rows and any state."""

    scratch: Scratch
    in_order: bool

    def score(self, state: State, rows: Rows, row: Any, norm: float32) -> tuple[Vector, float32]:
        weights, scales, (values, directions, squares) = state.weights, state.scales, self.scratch
        score, (start, stop) = weights[0], rows.span(row)
        for position in range(start, stop):
            slot, value = entry(rows, row, position)
            scale = scales[slot]
            if abs(value) > scale and value != 0:
                scale = scales[slot] = max(abs(scale), abs(value))
            value = values[position - start] = value / scale
            score += value * weights[slot]
            norm += value * value
            if _is_narrow(weights):
                squares[position - start] = state.squares[slot]
                directions[position - start] = simd.like(directions, value)
            else:
                prefetch_slot(state.squares, slot)
        return score, norm

    def aim(
        self, state: State, rows: Rows, row: Any, square: Vector, first_square: float, reach: Vector
    ) -> Vector:
        (values, directions, squares), (start, stop) = self.scratch, rows.span(row)
        if _is_narrow(square):
            for at in range(_per_pack(directions)):
                directions[stop - start + at] = simd.like(directions, 0)
            return _aim_packs(self, squares, stop - start, square, first_square, reach)
        for position in range(start, stop):
            slot, value = entry(rows, row, position)[0], values[position - start]
            prefetch_slot(state.lags, slot)
            direction = direction_at(state.squares, slot, value, square, first_square)
            directions[position - start] = direction
            reach += value * direction
        return reach

    def move(self, state: State, rows: Rows, row: Any, step: Vector, late: Vector) -> None:
        (_, directions, squares), (start, stop) = self.scratch, rows.span(row)
        for position in range(start, stop):
            slot = entry(rows, row, position)[0]
            move_at(state.weights, state.lags, slot, directions[position - start], step, late)
            if _is_narrow(step):
                state.squares[slot] = squares[position - start]


class DenseWalk(NamedTuple):
    """For dense rows, and a state that is not interleaved.

    The last pack runs past the row, where z is zero and so nothing changes.
    """

    scratch: Scratch
    in_order: bool

    def score(self, state: State, rows: Rows, row: Any, norm: float32) -> tuple[Vector, float32]:
        x, values, weights = rows.values[uint64(row)], self.scratch.values, state.weights[1:]
        scales, value_packs = simd.packed(state.scales[1:]), simd.packed(values)
        score, norms = state.weights[0], simd.like(scales, 0)
        count, each = _pack_count(uint64(len(x)), values)
        whole = simd.packed(x)
        for at in range(count):
            value = whole[at] if at < uint64(len(whole)) else simd.load_within(x, at * each, norms)
            grown = simd.maximum(abs(scales[at]), abs(value))
            scale = scales[at] = simd.where(value != 0, grown, scales[at])
            value = value_packs[at] = value / scale
            norms += value * value
        packs, spread = simd.packed(weights), simd.packed(self.scratch.directions)
        (count, each), scores = _pack_count(uint64(len(x)), weights), simd.like(packs, 0)
        for at in range(count):
            value_pack = simd.spread(values, at * each, weights)
            scores += value_pack * packs[at]
            if _is_narrow(weights):
                spread[at] = value_pack
        if not self.in_order:
            return score + simd.fold(scores, weights), norm + simd.total(norms)
        for at in range(uint64(len(x))):
            score += values[at] * weights[at]
            norm += values[at] * values[at]
        return score, norm

    def aim(
        self, state: State, rows: Rows, row: Any, square: Vector, first_square: float, reach: Vector
    ) -> Vector:
        return _aim_packs(self, state.squares[1:], rows.span(row)[1], square, first_square, reach)

    def move(self, state: State, rows: Rows, row: Any, step: Vector, late: Vector) -> None:
        weights, lags = simd.packed(state.weights[1:]), simd.packed(state.lags[1:])
        directions = self.scratch.directions
        packs, steps, lates = simd.packed(directions), simd.repeat(step), simd.repeat(late)
        for at in range(_pack_count(rows.span(row)[1], directions)[0]):
            move_at(weights, lags, at, packs[at], steps, lates)


Walk = SparseWalk | DenseWalk
