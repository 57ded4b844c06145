"""Newton's method on a primal objective (see `primal`), with a line search on kept margins.

A step solves H·d = −g: directly where the Hessian is at hand, otherwise by preconditioned
conjugate gradients. Hinge has no curvature, so it is solved as a sequence of smoothed problems,
by the augmented Lagrangian method: once ½‖g‖² is as small as R, the dual variables become the
anchors and the smoothing narrows.
"""

from typing import Protocol

import numpy as np

from margrave.data.dataset import Job, Sweeps
from margrave.solvers.derivatives import STIFFNESS
from margrave.solvers.labelling import Target
from margrave.solvers.primal import NewtonTile
from margrave.solvers.problem import relative_gaps

_MOST_STEPS = 1000
_MOST_IDLE_STEPS = 30  # in a row, in which neither the objective nor its bound improves
_MOST_PRODUCTS = 500
_MOST_TRIALS = 60
_FIRST_STIFFNESS, _TIGHTENING, _STIFFEST = 0.5, 3.0, 1e9
_INNER_SHARE = 2.0  # a smoothed problem counts as solved when ½‖g‖² is within this times R
_FORCING = 0.2  # the share of the residual that conjugate gradients leave
_FLAT = 0.1  # the share of the slope that the line search leaves
_ROOM = 0.98  # of the tolerance; the rest is for rounding the weights


class Preconditioner(Protocol):
    exact: bool  # whether it is the Hessian itself

    def update(self, live: np.ndarray) -> Sweeps[None]: ...

    def solve(self, live: np.ndarray, given: np.ndarray, solved: np.ndarray) -> None: ...


def solve(tile: NewtonTile, preconditioner: Preconditioner, forcing: float = _FORCING) -> Job:
    problem, count = tile.problem, len(tile.lanes)
    gradient, direction = tile.per_feature(), tile.per_feature()
    step, idle, closest = np.zeros(tile.width), np.zeros(tile.width), np.full(tile.width, np.inf)
    tile.controls[STIFFNESS] = _FIRST_STIFFNESS / problem.unit * tile.live
    tile.resume()
    live, bounds, stiffness = tile.live, tile.bounds, tile.controls[STIFFNESS].copy()
    if tile.weights.any() or isinstance(problem.labelling, Target):
        yield from tile.measure()
    most_steps = problem.passes_left(tile.lanes) if problem.most_passes else _MOST_STEPS
    for steps in range(int(most_steps) + 1):
        objectives, residual = yield from tile.differentiate(step, stiffness, gradient)
        pull = 0.5 * tile.inner(gradient, gradient)
        bounds[:] = np.where(live, np.fmax(bounds, objectives - pull - residual), bounds)
        gaps = relative_gaps(objectives, bounds)
        problem.report(tile.lanes, gaps[:count], min(steps, 1), problem.data.shape.rows)
        tile.remember()
        idle = np.where(objectives - bounds < (1 - 1e-6) * closest, 0, idle + 1)
        closest = np.fmin(closest, objectives - bounds)
        live &= (gaps > _ROOM * problem.tol) & (idle < _MOST_IDLE_STEPS)
        if steps == most_steps or not live.any():
            break
        tile.controls[STIFFNESS] = stiffness = stiffness * live
        if tile.anchors and (solved := live & (pull <= _INNER_SHARE * residual)).any():
            growth = np.where(stiffness * problem.unit < _STIFFEST, _TIGHTENING, 1.001)
            stiffness = stiffness * np.where(solved, growth, 1)
            yield from tile.differentiate(0, stiffness, gradient)
        yield from preconditioner.update(live)
        gradient *= -1.0 * live
        if preconditioner.exact:
            preconditioner.solve(live, gradient, direction)
            descent = tile.inner(gradient, direction)
        else:
            descent = yield from _conjugate_gradients(
                tile, preconditioner, live, gradient, direction, forcing
            )
        if not np.isfinite(squares := tile.inner(direction, direction)).all():
            direction[:, ~np.isfinite(squares)] = descent[~np.isfinite(squares)] = 0
        step = yield from _line_search(tile, live & (descent > 0), direction, descent)
        tile.combine(1, tile.weights, step, direction)
    yield from _save_rounded(tile, bounds, gaps <= problem.tol)


def _save_rounded(tile: NewtonTile, bounds: np.ndarray, converged: np.ndarray) -> Sweeps[None]:
    """Certify the weights as float32, against the solver's own duals."""
    tile.round_weights(tile.real)
    objectives = yield from tile.measure()
    tile.save(objectives, bounds)
    if tile.anchors and (converged & (relative_gaps(objectives, bounds) > tile.problem.tol)).any():
        # Rounding put rows inside the margin, which costs much at a large C; push them out again.
        tile.weights *= 1 + (1 - _ROOM) * tile.problem.tol / 4
        tile.round_weights(tile.real)
        tile.save((yield from tile.measure()), bounds)


def _conjugate_gradients(
    tile: NewtonTile, preconditioner: Preconditioner, live: np.ndarray, residual: np.ndarray,
    direction: np.ndarray, forcing: float,
) -> Sweeps[np.ndarray]:  # fmt: skip
    """Solve H·direction = residual roughly, using `residual` up. Returns their first product."""
    solved, search, product = tile.per_feature(), tile.per_feature(), tile.per_feature()
    preconditioner.solve(live, residual, search)
    size = first_size = tile.inner(residual, search)
    live, descent = live.copy(), np.zeros(tile.width)
    direction.fill(0)
    for _ in range(_MOST_PRODUCTS):
        yield from tile.multiply(search, product)
        curvature = tile.inner(search, product)
        live &= curvature > 0
        length = np.divide(size, curvature, np.zeros(tile.width), where=live)
        tile.combine(1, direction, length, search)
        tile.combine(1, residual, -length, product)
        descent += length * size
        preconditioner.solve(live, residual, solved)
        size, previous = tile.inner(residual, solved), size
        live &= size > forcing**2 * first_size
        if not live.any():
            break
        kept = np.divide(size, previous, np.zeros(tile.width), where=live)
        tile.combine(kept, search, live, solved)
    return descent


def _line_search(
    tile: NewtonTile, searching: np.ndarray, direction: np.ndarray, descent: np.ndarray
) -> Sweeps[np.ndarray]:
    """A step near each lane's minimum along `direction`: Newton's method within a bracket."""
    along, square = tile.inner(tile.weights, direction), tile.inner(direction, direction)
    step, low, high = 1.0 * searching, np.zeros(tile.width), np.full(tile.width, np.inf)
    for trial in range(_MOST_TRIALS):
        slope, curvature = yield from tile.along_line(step, None if trial else direction)
        slope += along + step * square
        searching = searching & ~(abs(slope) <= _FLAT * descent)
        if not searching.any():
            return step
        low, high = np.where(slope < 0, step, low), np.where(slope < 0, high, step)
        guess = step - slope / (curvature + square + 1e-300)
        middle = np.where(np.isfinite(high), 0.5 * (low + high), 2 * low)
        step = np.where(searching, np.where((low < guess) & (guess < high), guess, middle), step)
    return np.where(searching, low, step)
