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

The bias is a feature whose value is 1.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy import float32

from margrave.kernels import simd
from margrave.kernels.elementary import exp_of_negative, inverse_sqrt, log
from margrave.kernels.jit import inline
from margrave.kernels.losses import OnlineLoss
from margrave.kernels.rows import Rows
from margrave.kernels.simd import Vector
from margrave.solvers.online.state import LEAST_SCALE, NORMS, ROWS, State, entry
from margrave.solvers.online.walks import Walk, direction_at, move_at

_MOST_SQUARE = 1e24  # that one row adds to G, which then stays finite for 10¹⁴ rows
_MOST_INHERITED = 1e12  # in units of the scale, so that squared margins stay finite
_NEGLIGIBLE_SLOPE = 1e-4  # the logistic loss has it at a margin of 9.2
_LARGEST = float(np.finfo(float32).max)
_TINY = 1e-30


@inline
def lateness(rows: float) -> float:
    """t⁴, in a unit that keeps it within float32 from the first row to the 10¹³th."""
    return (rows * 1e-4) ** 4


class Plain(NamedTuple):
    learning_rate: float
    power: float
    bias: float  # the constant feature: 1, or 0 for none

    def score(self, state: State, rows: Rows, row: Any, walk: Walk) -> Vector:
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
        self, state: State, rows: Rows, row: Any, walk: Walk, loss: OnlineLoss,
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

    def score(self, state: State, rows: Rows, row: Any, walk: Walk) -> Vector:
        if len(state.inherited):
            _carry_inherited(state, rows, row)
        score, norm = walk.score(state, rows, row, float32(self.bias))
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

    def update(
        self, state: State, rows: Rows, row: Any, walk: Walk, loss: OnlineLoss,
        margin: Vector, sign: Vector, cost: Vector,
    ) -> None:  # fmt: skip
        clipped = simd.minimum(abs(loss.slope(margin)) * (1 / self.clip), 1)
        square = simd.minimum(cost * clipped * clipped, _MOST_SQUARE)
        of_bias = direction_at(state.squares, 0, float32(self.bias), square, self.first_square)
        reach = walk.aim(state, rows, row, square, self.first_square, of_bias)
        time = simd.minimum(self.rate(state) * reach * cost, 1 / _TINY)
        step = sign * loss.flow(margin, time) / simd.maximum(reach, _TINY)
        late_step = lateness(state.clock[ROWS] - 1) * step
        move_at(state.weights, state.lags, 0, of_bias, step, late_step)
        walk.move(state, rows, row, step, late_step)

    def settled(self, state: State, slot: Any, stored: Vector) -> Vector:
        if len(state.lags):
            stored -= state.lags[slot] * (1 / lateness(max(state.clock[ROWS], 1.0)))
        if len(state.inherited) and self.unit(state, slot) == LEAST_SCALE:
            return state.inherited[slot]
        return _within(stored * (1 / self.unit(state, slot)), _LARGEST)


Rule = Plain | Adaptive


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
