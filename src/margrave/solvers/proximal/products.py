"""The model for when no copy fits in memory: ∇²L is known only by its products, each a pass.

It is minimised by accelerated proximal gradient steps (Beck and Teboulle, 2009), in the metric of
its diagonal. A step that meets more curvature than the metric has is tried again, shorter. The
momentum is dropped whenever a step turns against it (O'Donoghue and Candès, 2015).
"""

from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy import uint64

from margrave.data.dataset import Sweeps
from margrave.kernels import simd
from margrave.kernels.jit import kernel
from margrave.kernels.simd import vectors
from margrave.solvers.diagonal import gather_diagonal
from margrave.solvers.proximal.objective import ProximalTile

VECTORS = 6  # for each feature and lane

_MOST_PRODUCTS = 200
_FORCING = 1e-2  # the share of the first step's gain at which the method stops
_SHORTENING, _LENGTHENING = 1.5, 0.95  # factors of the metric


class _State(NamedTuple):
    """Each is a vector for each feature. Steps start ahead of the direction, by the momentum."""

    weights: Any
    direction: Any
    slopes: Any  # of the model's smooth part
    ahead: Any
    slopes_ahead: Any
    diagonal: Any
    moves: Any
    product: Any  # ∇²L·moves


@kernel
def _propose(state: _State, l1: float, lanes: Any, sums: Any) -> None:
    """Fill in the moves, given each lane's factor of the metric and its shift.

    Sums their products with themselves and with the momentum, in that metric.
    """
    gain = onward = simd.like(sums, 0)
    for at in range(uint64(len(state.weights))):
        curvature = lanes[0] * state.diagonal[at] + lanes[1]
        point, slope = state.weights[at] + state.ahead[at], state.slopes_ahead[at]
        move = simd.minimum(
            simd.maximum(-point, -(slope + l1) / curvature), (l1 - slope) / curvature
        )
        state.moves[at] = move
        gain += curvature * move * move
        onward += curvature * move * (state.ahead[at] + move - state.direction[at])
    sums[0], sums[1] = gain, onward


@kernel
def _accept(state: _State, lanes: Any) -> None:
    """Make the moves, given whether each lane should, its shift and its momentum."""
    taken, shift, momentum = lanes[0] > 0, lanes[1], lanes[2]
    for at in range(uint64(len(state.weights))):
        weight, ahead, move = state.weights[at], state.ahead[at], state.moves[at]
        direction = simd.where(move == -(weight + ahead), -weight, ahead + move)
        slope = state.slopes_ahead[at] + state.product[at] + shift * move
        state.ahead[at] = simd.where(
            taken, direction + momentum * (direction - state.direction[at]), ahead
        )
        state.slopes_ahead[at] = simd.where(
            taken, slope + momentum * (slope - state.slopes[at]), state.slopes_ahead[at]
        )
        state.direction[at] = simd.where(taken, direction, state.direction[at])
        state.slopes[at] = simd.where(taken, slope, state.slopes[at])


def minimise(tile: ProximalTile, live: np.ndarray) -> Sweeps[None]:
    """Fill in the tile's direction in the lanes of a mask."""
    own = slopes, _, slopes_ahead, diagonal, moves, product = [
        tile.per_feature() for _ in range(VECTORS)
    ]
    state = _State(*map(vectors, (tile.weights, tile.direction, *own)))
    slopes[:] = tile.gradient
    tile.combine(1, slopes, tile.l2, tile.weights)
    slopes_ahead[:] = slopes
    yield from gather_diagonal(tile, diagonal)
    factor, streak, enough = np.full(tile.width, 2.0), *np.zeros((2, tile.width))
    gain, onward = sums = np.empty((2, tile.width))
    for _ in range(_MOST_PRODUCTS):
        _propose(state, tile.l1, vectors(np.array([factor, tile.shift])), vectors(sums))
        if not (live := live & (gain > enough)).any():
            break
        product.fill(0)
        yield from tile.summed(partial(tile.multiply_part, moves), 0, product)
        met = tile.inner(moves, product) + tile.shift * tile.inner(moves, moves)
        excess = np.divide(met, gain, np.zeros(tile.width), where=live)
        taken = live & (excess <= 1)
        streak = np.where(taken & (onward < 0), 0, streak + taken)
        _accept(state, vectors(np.array([taken, tile.shift, streak / (streak + 3)])))
        enough = np.where(taken & (enough == 0), _FORCING * gain, enough)
        factor *= np.where(excess <= 1, _LENGTHENING, _SHORTENING * excess)
