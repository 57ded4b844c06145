"""The proximal Newton method (Lee, Sun and Saunders, 2014) on an `objective`.

A step's direction d minimises a model of f in which only the losses are approximated:

    (G + (1 − r)·w)·d + ½·dᵀ(∇²L + shift·I)·d + r·‖w + d‖₁

The shift is 1 − r plus a damping, which grows when steps overshoot, since ∇²L may be singular.
The model's minimum has exact zeros, so the line search takes the whole step whenever that will do.
"""

from typing import Protocol

import numpy as np

from margrave.data.dataset import Job, Sweeps
from margrave.solvers.problem import relative_gaps
from margrave.solvers.proximal.objective import ProximalTile

_MOST_STEPS = 1000
_MOST_IDLE_STEPS = 30  # in a row, in which the gap does not narrow
_MOST_TRIALS = 60
_FLAT = 0.2  # the share of the slope that the line search leaves
_NARROW = 0.6  # a bracket is narrow enough when its ends are in this ratio
_ROOM = 0.98  # of the tolerance; the rest is for rounding the weights
_FIRST_DAMPING = 0.1  # at 1, the penalty alone just takes a typical weight to zero
_DAMPING_RANGE = 1e-12, 1e12
_SHORT_STEP, _MORE_DAMPING, _LESS_DAMPING = 0.5, 4.0, 0.5  # after a short step, and a whole one


class Model(Protocol):
    def minimise(self) -> Sweeps[None]:
        """Fill in the tile's direction, which is zero so far, in its live lanes."""


def solve(tile: ProximalTile, model: Model) -> Job:
    problem, count = tile.problem, len(tile.lanes)
    step, idle, closest = np.zeros(tile.width), np.zeros(tile.width), np.full(tile.width, np.inf)
    tile.damping[:] = _FIRST_DAMPING
    tile.resume()
    if tile.weights.any():
        yield from tile.measure()
    most_steps = int(problem.passes_left(tile.lanes)) if problem.most_passes else _MOST_STEPS
    for steps in range(most_steps + 1):
        objectives = yield from tile.advance(step, _ROOM * problem.tol)
        gaps, distances = relative_gaps(objectives, tile.bounds), objectives - tile.bounds
        problem.report(tile.lanes, gaps[:count], min(steps, 1), problem.data.shape.rows)
        tile.remember()
        idle = np.where(distances < (1 - 1e-6) * closest, 0, idle + 1)
        closest = np.fmin(closest, distances)
        tile.live &= (gaps > _ROOM * problem.tol) & (idle < _MOST_IDLE_STEPS)
        if steps == most_steps or not tile.live.any():
            break
        tile.direction.fill(0)
        yield from model.minimise()
        step = yield from _line_search(tile)
        tile.combine(1, tile.weights, step, tile.direction)
        change = np.select([step < _SHORT_STEP, step < 1], [_MORE_DAMPING, 1], _LESS_DAMPING)
        np.clip(tile.damping * change, *_DAMPING_RANGE, out=tile.damping)
    tile.round_weights(tile.real)
    tile.save((yield from tile.measure()), tile.bounds)


def _line_search(tile: ProximalTile) -> Sweeps[np.ndarray]:
    """A step near each lane's minimum along the direction: Newton's method within a bracket."""
    slope, corners, _, tangent = tile.penalty_along_line(np.zeros(tile.width))
    descent = -(slope + corners + tangent)
    tile.direction[:, ~np.isfinite(descent)] = 0
    searching = tile.live & (descent > 0) & np.isfinite(descent)
    step, low, high = 1.0 * searching, np.zeros(tile.width), np.full(tile.width, np.inf)
    for trial in range(_MOST_TRIALS):
        slope, curvature = yield from tile.along_line(step, None if trial else tile.direction)
        rise, corners, bend, _ = tile.penalty_along_line(step)
        slope += rise
        slope -= np.clip(slope, -corners, corners)
        searching &= ~(abs(slope) <= _FLAT * descent)
        low, high = np.where(slope < 0, step, low), np.where(slope < 0, high, step)
        narrow = searching & (low > _NARROW * high)  # the slope jumps at a corner in between
        step, searching = np.where(narrow, low, step), searching & ~narrow
        if not searching.any():
            return step
        guess = step - slope / (curvature + bend + 1e-300)
        middle = np.where(np.isfinite(high), 0.5 * (low + high), 2 * low)
        step = np.where(searching, np.where((low < guess) & (guess < high), guess, middle), step)
    return np.where(searching, low, step)
