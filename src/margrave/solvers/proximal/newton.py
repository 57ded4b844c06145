"""The proximal Newton method (Lee, Sun and Saunders, 2014) on an `objective`.

A step's direction d minimises a model of f in which only the losses are approximated:

    (G + (1 − r)·w)·d + ½·dᵀ(∇²L + shift·I)·d + r·‖w + d‖₁

The shift is 1 − r plus a damping, which grows when steps overshoot, since ∇²L may be singular.
The model's minimum has exact zeros, so the line search takes the whole step whenever that will do.
"""

from typing import Protocol

import numpy as np

from margrave.data.dataset import Job, Sweeps
from margrave.solvers.proximal.objective import ProximalTile
from margrave.solvers.stepping import ROOM, Course, line_search

_FLAT = 0.2  # the share of the slope that the line search leaves
_NARROW = 0.6  # a bracket is narrow enough when its ends are in this ratio
_FIRST_DAMPING = 0.1  # at 1, the penalty alone just takes a typical weight to zero
_DAMPING_RANGE = 1e-12, 1e12
_SHORT_STEP, _MORE_DAMPING, _LESS_DAMPING = 0.5, 4.0, 0.5  # after a short step, and a whole one


class Model(Protocol):
    def minimise(self) -> Sweeps[None]:
        """Fill in the tile's direction, which is zero so far, in its live lanes."""


def solve(tile: ProximalTile, model: Model) -> Job:
    tile.damping[:] = _FIRST_DAMPING
    tile.resume()
    if tile.weights.any():
        yield from tile.measure()
    course, step = Course(tile), np.zeros(tile.width)
    while course.goes_on((yield from tile.advance(step, ROOM * tile.problem.tol))):
        tile.direction.fill(0)
        yield from model.minimise()
        step = yield from _line_search(tile)
        tile.combine(1, tile.weights, step, tile.direction)
        change = np.select([step < _SHORT_STEP, step < 1], [_MORE_DAMPING, 1], _LESS_DAMPING)
        np.clip(tile.damping * change, *_DAMPING_RANGE, out=tile.damping)
    tile.round_weights(tile.real)
    tile.save((yield from tile.measure()), tile.bounds)


def _line_search(tile: ProximalTile) -> Sweeps[np.ndarray]:
    slope, corners, _, tangent = tile.penalty_along_line(np.zeros(tile.width))
    descent = -(slope + corners + tangent)
    tile.direction[:, ~np.isfinite(descent)] = descent[~np.isfinite(descent)] = 0

    def penalty(step: np.ndarray) -> np.ndarray:
        return tile.penalty_along_line(step)[:3]

    return line_search(tile, tile.direction, penalty, _FLAT * descent, _NARROW)
