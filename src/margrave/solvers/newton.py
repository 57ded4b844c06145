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
from margrave.solvers.stepping import ROOM, Course, line_search

_MOST_PRODUCTS = 500
_FIRST_STIFFNESS, _TIGHTENING, _STIFFEST = 0.5, 3.0, 1e9
_INNER_SHARE = 2.0  # a smoothed problem counts as solved when ½‖g‖² is within this times R
_FORCING = 0.2  # the share of the residual that conjugate gradients leave
_ENOUGH = 0.5  # they also stop at a ‖residual‖² of this times the gap that is allowed
_FLAT = 0.1  # the share of the slope that the line search leaves


class Preconditioner(Protocol):
    exact: bool  # whether it is the Hessian itself

    def update(self, live: np.ndarray) -> Sweeps[None]: ...

    def solve(self, live: np.ndarray, given: np.ndarray, solved: np.ndarray) -> None: ...


def solve(tile: NewtonTile, preconditioner: Preconditioner, forcing: float = _FORCING) -> Job:
    problem, step = tile.problem, np.zeros(tile.width)
    gradient, direction = tile.per_feature(), tile.per_feature()
    tile.controls[STIFFNESS] = _FIRST_STIFFNESS / problem.unit * tile.live
    tile.resume()
    live, bounds, stiffness = tile.live, tile.bounds, tile.controls[STIFFNESS].copy()
    if tile.weights.any() or isinstance(problem.labelling, Target):
        yield from tile.measure()
    course = Course(tile)
    while True:
        objectives, residual = yield from tile.differentiate(step, stiffness, gradient)
        pull = 0.5 * tile.inner(gradient, gradient)
        bounds[:] = np.where(live, np.fmax(bounds, objectives - pull - residual), bounds)
        if not course.goes_on(objectives):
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
                tile,
                preconditioner,
                live,
                gradient,
                direction,
                forcing,
                _ENOUGH * problem.tol * objectives,
            )
        step = yield from _line_search(tile, direction, descent)
        tile.combine(1, tile.weights, step, direction)
    yield from _save_rounded(tile, bounds, course.gaps <= problem.tol)


def _save_rounded(tile: NewtonTile, bounds: np.ndarray, converged: np.ndarray) -> Sweeps[None]:
    """Certify the weights as float32, against the solver's own duals."""
    tile.round_weights(tile.real)
    objectives = yield from tile.measure()
    tile.save(objectives, bounds)
    if tile.anchors and (converged & (relative_gaps(objectives, bounds) > tile.problem.tol)).any():
        # Rounding put rows inside the margin, which costs much at a large C; push them out again.
        tile.weights *= 1 + (1 - ROOM) * tile.problem.tol / 4
        tile.round_weights(tile.real)
        tile.save((yield from tile.measure()), bounds)


def _conjugate_gradients(
    tile: NewtonTile, preconditioner: Preconditioner, live: np.ndarray, residual: np.ndarray,
    direction: np.ndarray, forcing: float, enough: np.ndarray,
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
        live &= (size > forcing**2 * first_size) & (tile.inner(residual, residual) > enough)
        if not live.any():
            break
        kept = np.divide(size, previous, np.zeros(tile.width), where=live)
        tile.combine(kept, search, live, solved)
    return descent


def _line_search(
    tile: NewtonTile, direction: np.ndarray, descent: np.ndarray
) -> Sweeps[np.ndarray]:
    if not np.isfinite(squares := tile.inner(direction, direction)).all():
        lost = ~np.isfinite(squares)
        direction[:, lost] = descent[lost] = squares[lost] = 0
    along = tile.inner(tile.weights, direction)
    return line_search(
        tile, direction, lambda step: (along + step * squares, 0, squares), _FLAT * descent
    )
