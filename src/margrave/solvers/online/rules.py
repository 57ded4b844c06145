"""The update rules. Row t has the sign y, the weight h and the margin m = y·w·x in each lane.

Plain:  w += η/tᵖ · h · (−ℓ′(m)) · y·x.

Adaptive:  each value is divided by its feature's largest magnitude so far, z = x/s, and the
weights u = s·w are kept in those units (Ross, Mineiro and Langford, 2013). Nothing then depends on
a feature's scale, and nothing overflows. Each weight has its own step (Duchi, Hazan and Singer,
2011):

    G += h·min(|ℓ′(m)|/c, 1)²·z²,    ηᵢ = η / √(mean ‖z‖²) / √(G₀ + G).

Clipping the gradient at c lets near misses count as much as early blunders, which helps on text.

u moves along ηᵢ·y·z until m has gone as far as the loss's `flow` takes it in the time h·Σ ηᵢz²
(Karampatziakis and Langford, 2011). The result is a mean of u over the rows that favours the late
ones: row t counts t⁴ − (t − 1)⁴ times (Shamir and Zhang, 2013). That is u − lag/t⁴, where each
step adds (t − 1)⁴ times itself to the lag. Between passes, `shrink` regularises.

The bias is a feature whose value is 1. It has slot 0, and feature i has slot i + 1.

Lanes never mix, and unless rows are shuffled every sum runs over a row's entries in order. A lane's
result is then the same, bit for bit, in a tile of any width, from dense rows or sparse.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy import float32, uint64

from margrave.kernels import simd
from margrave.kernels.elementary import exp_of_negative, inverse_sqrt, log
from margrave.kernels.jit import inline
from margrave.kernels.losses import OnlineLoss
from margrave.kernels.rows import Rows
from margrave.kernels.simd import Vector

# The entries of a clock: rows seen, Σ‖z‖², the gravity so far, and the row weight of this pass.
CLOCK = ROWS, NORMS, PULL, WEIGHT = range(4)

LEAST_SCALE = float32(1e-32)  # the scale of a feature that has only been zero
_MOST_SQUARE = 1e24  # that one row adds to G, which then stays finite for 10¹⁴ rows
_MOST_INHERITED = 1e12  # in units of the scale, so that squared margins stay finite
_NEGLIGIBLE_SLOPE = 1e-4  # the logistic loss has it at a margin of 9.2
_LARGEST = float(np.finfo(float32).max)
_TINY = 1e-30
NARROW = 4  # tiles up to this width find the directions of several entries at once


class State(NamedTuple):
    """What a tile has learned. Arrays that the settings do not need are empty."""

    weights: Any  # a vector for each slot: w, or u
    squares: Any  # G
    lags: Any
    inherited: Any  # the w that adaptive steps started from
    scales: np.ndarray  # float32 for each slot: s, negated until this pass has the feature
    pulls: np.ndarray  # float64 for each slot: the clock's gravity when it was last truncated
    clock: np.ndarray  # float64


class Scratch(NamedTuple):
    """Room for one row, and a pack more."""

    values: np.ndarray  # z
    directions: Any
    squares: Any  # the row's G side by side, if the tile is narrow
    sums_in_order: bool


@inline
def entry(rows: Rows, row: Any, position: Any) -> tuple[uint64, float32]:
    """The slot and value at a position of a row."""
    feature, value = rows.entry(row, position)
    return feature + uint64(1), value


@inline
def lateness(rows: float) -> float:
    """t⁴, in a unit that keeps it within float32 from the first row to the 10¹³th."""
    return (rows * 1e-4) ** 4


class Plain(NamedTuple):
    learning_rate: float
    power: float
    bias: float  # the constant feature: 1, or 0 for none

    def score(self, state: State, rows: Rows, row: Any, scratch: Scratch) -> Vector:
        """w·x. Called once for each row, before the other methods."""
        weights = state.weights
        score = weights[0]
        start, stop = rows.span(row)
        for position in range(start, stop):
            slot, value = entry(rows, row, position)
            score += value * weights[slot]
        return score

    def negligible_slope(self) -> float:
        """A lane skips the rows whose |ℓ′| is no more than this."""
        return 0.0

    def rate(self, state: State) -> float:
        """The part of the step size that all weights share."""
        decay = exp_of_negative(self.power * log(simd.like(state.clock, state.clock[ROWS])))
        return self.learning_rate * simd.total(decay)

    def own_rate(self, state: State, slot: Any) -> Vector:
        """What turns `rate` times a gradient in w into a change of the stored weights."""
        return simd.like(state.weights, 1)

    def unit(self, state: State, slot: Any) -> float:
        """The stored weight that stands for w = 1."""
        return 1.0

    def update(
        self, state: State, rows: Rows, row: Any, scratch: Scratch, loss: OnlineLoss,
        margin: Vector, sign: Vector, cost: Vector,
    ) -> None:  # fmt: skip
        weights = state.weights
        step = self.rate(state) * cost * loss.slope(margin) * sign
        weights[0] += self.bias * step
        start, stop = rows.span(row)
        for position in range(start, stop):
            slot, value = entry(rows, row, position)
            weights[slot] += value * step

    def settled(self, state: State, slot: Any, stored: Vector) -> Vector:
        """The model's weights, given the stored ones."""
        return stored


class Adaptive(NamedTuple):
    """The methods are those of `Plain`."""

    learning_rate: float
    first_square: float  # G₀
    clip: float  # c
    bias: float

    def score(self, state: State, rows: Rows, row: Any, scratch: Scratch) -> Vector:
        if len(state.inherited):
            _carry_inherited(state, rows, row)
        weights, scales, values = state.weights, state.scales, scratch.values
        score, norm = weights[0], float32(self.bias)
        start, stop = rows.span(row)
        for position in range(start, stop):
            slot, value = entry(rows, row, position)
            scale = scales[slot]
            if abs(value) > scale and value != 0:
                scale = scales[slot] = max(abs(scale), abs(value))
            value = values[position - start] = value / scale
            score += value * weights[slot]
            norm += value * value
            if simd.width(weights) <= NARROW:
                scratch.squares[position - start] = state.squares[slot]
        state.clock[NORMS] += norm
        return score

    def negligible_slope(self) -> float:
        return _NEGLIGIBLE_SLOPE

    def rate(self, state: State) -> float:
        return self.learning_rate * np.sqrt(state.clock[ROWS] / max(state.clock[NORMS], 1.0))

    def own_rate(self, state: State, slot: Any) -> Vector:
        return inverse_sqrt(state.squares[slot] + self.first_square) * (1 / self.unit(state, slot))

    def unit(self, state: State, slot: Any) -> float:
        return abs(state.scales[slot])

    def direction(self, squares: Any, at: Any, value: Any, square: Vector) -> Vector:
        """Add to G, and give z / √(G₀ + G)."""
        total = squares[at] + value * value * square
        squares[at] = total
        return value * inverse_sqrt(total + self.first_square)

    def packed_directions(
        self, scratch: Scratch, count: Any, square: Vector, reach: Vector
    ) -> Vector:
        """Find the directions of a narrow tile, and add Σ z·direction to `reach`."""
        values, directions = scratch.values, scratch.directions
        packs, squares = simd.packed(directions), simd.packed(scratch.squares)
        step, reaches = uint64(simd.width(packs) // simd.width(square)), simd.like(packs, 0)
        for at in range(step):
            values[count + at] = 0
        for at in range((count + step - uint64(1)) // step):
            value = simd.spread(values, at * step, directions)
            direction = packs[at] = self.direction(squares, at, value, simd.repeat(square))
            reaches += value * direction
        if not scratch.sums_in_order:
            return reach + simd.fold(reaches, directions)
        for at in range(count):
            reach += values[at] * directions[at]
        return reach

    def update(
        self, state: State, rows: Rows, row: Any, scratch: Scratch, loss: OnlineLoss,
        margin: Vector, sign: Vector, cost: Vector,
    ) -> None:  # fmt: skip
        values, directions, narrow = scratch.values, scratch.directions, simd.width(cost) <= NARROW
        clipped = simd.minimum(abs(loss.slope(margin)) * (1 / self.clip), 1)
        square = simd.minimum(cost * clipped * clipped, _MOST_SQUARE)
        reach = of_bias = self.direction(state.squares, uint64(0), float32(self.bias), square)
        start, stop = rows.span(row)
        if narrow:
            reach = self.packed_directions(scratch, stop - start, square, reach)
        else:
            for position in range(start, stop):
                slot, value = entry(rows, row, position)[0], values[position - start]
                direction = self.direction(state.squares, slot, value, square)
                directions[position - start] = direction
                reach += value * direction
        time = simd.minimum(self.rate(state) * reach * cost, 1 / _TINY)
        step = sign * loss.flow(margin, time) / simd.maximum(reach, _TINY)
        late_step = lateness(state.clock[ROWS] - 1) * step
        _move(state, uint64(0), of_bias, step, late_step)
        for position in range(start, stop):
            slot = entry(rows, row, position)[0]
            _move(state, slot, directions[position - start], step, late_step)
            if narrow:
                state.squares[slot] = scratch.squares[position - start]

    def settled(self, state: State, slot: Any, stored: Vector) -> Vector:
        if len(state.lags):
            stored -= state.lags[slot] * (1 / lateness(max(state.clock[ROWS], 1.0)))
        if len(state.inherited) and self.unit(state, slot) == LEAST_SCALE:
            return state.inherited[slot]
        return _within(stored * (1 / self.unit(state, slot)), _LARGEST)


Rule = Plain | Adaptive


@inline
def _move(state: State, slot: Any, direction: Vector, step: Vector, late_step: Vector) -> None:
    state.weights[slot] += direction * step
    if len(state.lags):
        state.lags[slot] += direction * late_step


@inline
def _within(vector: Vector, limit: float) -> Vector:
    return simd.maximum(simd.minimum(limit, vector), -limit)


@inline
def _carry_inherited(state: State, rows: Rows, row: Any) -> None:
    """A growing scale shrinks w = u/s. That suits what was learned here, not what was given."""
    start, stop = rows.span(row)
    for position in range(start, stop):
        slot, value = entry(rows, row, position)
        growth = abs(value) - abs(state.scales[slot])
        if growth > 0:
            state.weights[slot] += _within(state.inherited[slot] * growth, _MOST_INHERITED)
