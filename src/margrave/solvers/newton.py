"""Newton's method on the primal objective (see `primal`), with a line search on kept margins.

A step solves H·d = −g: directly where the Hessian is at hand, otherwise by preconditioned
conjugate gradients. Hinge has no curvature, so it is solved as a sequence of smoothed problems,
the augmented Lagrangian method (Yan and Li, 2020): once ½‖g‖² is small beside R, the dual
variables become the anchors and the smoothing narrows.
"""

import numpy as np

from margrave.data.dataset import Job
from margrave.solvers.dual import P
from margrave.solvers.preconditioners import Diagonal, Factored
from margrave.solvers.primal import PrimalTile, Sweeps
from margrave.solvers.problem import relative_gaps

_MOST_STEPS = 1000
_MOST_PRODUCTS = 500
_MOST_TRIALS = 40
_FIRST_STIFFNESS = P("S0", 0.5)
_TIGHTENING = P("TIGHT", 3)
_INNER_SHARE = P("INNER", 0.3)
_FLAT = P("FLAT", 0.1)


def solve(tile: PrimalTile, preconditioner: Diagonal | Factored) -> Job:
    problem, count = tile.problem, len(tile.lanes)
    live = tile.real.copy()
    gradient, direction = tile.per_feature(), tile.per_feature()
    none = np.zeros(tile.width, bool)
    step, bounds = np.zeros(tile.width), tile.padded(problem.bounds[tile.lanes])
    tile.stiffness = np.where(live, _FIRST_STIFFNESS, 0.0)
    if tile.weights.any():
        yield from tile.measure()
    tile.products = tile.trials = 0
    for steps in range(_MOST_STEPS):
        objectives, residual = yield from tile.differentiate(step, none, tile.stiffness, gradient)
        pull = 0.5 * tile.inner(gradient, gradient)
        bounds = np.where(live, np.fmax(bounds, objectives - pull - residual), bounds)
        gaps = relative_gaps(objectives, bounds)
        problem.report(tile.lanes, gaps[:count])
        if P("V", 0): print(tile.lanes[0], steps, np.array2string(gaps[:count], precision=1, formatter={"float": "{:.1e}".format}), step[:count].round(2), tile.products, tile.stiffness[:count])
        live &= gaps > 0.99 * problem.tol
        if not live.any():
            break
        tile.stiffness = tile.stiffness * live
        if (anchoring := live & (pull <= _INNER_SHARE * residual)).any():
            stiffness = np.where(anchoring, _TIGHTENING, 1) * tile.stiffness
            yield from tile.differentiate(0 * step, anchoring, stiffness, gradient)
        yield from preconditioner.update(live)
        tile.combine(-1.0 * live, gradient, 0, gradient)
        if preconditioner.exact:
            direction.fill(0)
            preconditioner.solve(live, gradient, direction)
            descent = tile.inner(gradient, direction)
        else:
            descent = yield from _conjugate_gradients(tile, preconditioner, live, gradient, direction)
        step = yield from _line_search(tile, live, direction, descent)
        tile.combine(1, tile.weights, step, direction)
    if P("W", 0): print("   newton", tile.lanes[0], "steps", steps, "products", tile.products, "trials", tile.trials)
    tile.weights[:] = tile.weights.astype(np.float32)
    tile.save((yield from tile.measure()), bounds)


def _conjugate_gradients(tile, preconditioner, live, residual, direction) -> Sweeps[np.ndarray]:
    solved, search, product = tile.per_feature(), tile.per_feature(), tile.per_feature()
    direction.fill(0)
    live = live.copy()
    preconditioner.solve(live, residual, solved)
    search[:] = solved
    size = first = tile.inner(residual, solved)
    descent = np.zeros(tile.width)
    for products in range(1, _MOST_PRODUCTS + 1):
        yield from tile.multiply(live, search, product)
        tile.products += 1
        curvature = tile.inner(search, product)
        live &= curvature > 0
        length = np.divide(size, curvature, np.zeros(tile.width), where=live)
        tile.combine(1, direction, length, search)
        tile.combine(1, residual, -length, product)
        descent += length * size
        preconditioner.solve(live, residual, solved)
        size, previous = tile.inner(residual, solved), size
        if P("QUAD", 0):
            live &= products * length * previous > P("QUAD", 0) * descent
        else:
            live &= size > P("FORCE", 0.1) ** 2 * first
        if not live.any():
            break
        tile.combine(np.divide(size, previous, np.zeros(tile.width), where=live), search, 1.0 * live, solved)
    return descent


def _line_search(tile, live, direction, descent) -> Sweeps[np.ndarray]:
    along, square = tile.inner(tile.weights, direction), tile.inner(direction, direction)
    searching = live & (descent > 0)
    step = 1.0 * searching
    low, high = np.zeros(tile.width), np.full(tile.width, np.inf)
    for trial in range(_MOST_TRIALS):
        first, second = yield from tile.along_line(step, None if trial else direction)
        tile.trials += 1
        first += along + step * square
        searching &= abs(first) > _FLAT * descent
        if not searching.any():
            return step
        low, high = np.where(first < 0, step, low), np.where(first < 0, high, step)
        guess = step - first / (second + square + 1e-300)
        guess = np.where((low < guess) & (guess < high), guess, 0.5 * (low + high))
        step = np.where(searching, guess, step)
    return np.where(searching, low, step)
