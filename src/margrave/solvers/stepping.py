"""What Newton's method and its proximal form share: when to stop, and how far to step."""

from collections.abc import Callable
from typing import Any

import numpy as np

from margrave.data.dataset import Sweeps
from margrave.solvers.primal import NewtonTile
from margrave.solvers.problem import relative_gaps

ROOM = 0.98  # of the tolerance; the rest is for rounding the weights

_MOST_STEPS = 1000
_MOST_IDLE_STEPS = 30  # in a row, in which the gap does not narrow
_MOST_TRIALS = 60

# At a step along the line: the penalty's middle slope, how far a corner there lets that slope vary
# either way, and its curvature.
Penalty = Callable[[np.ndarray], Any]


class Course:
    """A tile's steps. A lane stays live until it is certified, or has stalled."""

    def __init__(self, tile: NewtonTile) -> None:
        problem, self._tile, self._steps = tile.problem, tile, 0
        self._most = problem.passes_left(tile.lanes) if problem.most_passes else _MOST_STEPS
        self._idle, self._closest = np.zeros(tile.width), np.full(tile.width, np.inf)

    def goes_on(self, objectives: np.ndarray) -> bool:
        """Report and remember the point reached. Returns whether another step is to be taken."""
        tile, problem = self._tile, self._tile.problem
        self.gaps, distances = relative_gaps(objectives, tile.bounds), objectives - tile.bounds
        passes, rows = min(self._steps, 1), problem.data.shape.rows
        problem.report(tile.lanes, self.gaps[: len(tile.lanes)], passes, rows)
        tile.remember()
        self._idle = np.where(distances < (1 - 1e-6) * self._closest, 0, self._idle + 1)
        self._closest = np.fmin(self._closest, distances)
        tile.live &= (self.gaps > ROOM * problem.tol) & (self._idle < _MOST_IDLE_STEPS)
        self._steps += 1
        return self._steps <= self._most and bool(tile.live.any())


def line_search(
    tile: NewtonTile, direction: np.ndarray, penalty: Penalty, flat: np.ndarray, narrow: float = 1
) -> Sweeps[np.ndarray]:
    """A step near each live lane's minimum along `direction`: Newton's method within a bracket.

    It ends at a slope within ±`flat`, or when the bracket's ends are in the ratio `narrow`, as
    they come to be around a corner. A lane whose `flat` is not positive takes no step.
    """
    searching = tile.live & (flat > 0)
    step, low, high = 1.0 * searching, np.zeros(tile.width), np.full(tile.width, np.inf)
    for trial in range(_MOST_TRIALS):
        slope, curvature = yield from tile.along_line(step, None if trial else direction)
        rise, corners, bend = penalty(step)
        slope += rise
        if not (searching := searching & ~(abs(slope) <= flat + corners)).any():
            return step
        slope -= np.sign(slope) * corners
        low, high = np.where(slope < 0, step, low), np.where(slope < 0, high, step)
        closed = searching & (low > narrow * high)
        step, searching = np.where(closed, low, step), searching & ~closed
        if not searching.any():
            return step
        guess = step - slope / (curvature + bend + 1e-300)
        middle = np.where(np.isfinite(high), 0.5 * (low + high), 2 * low)
        step = np.where(searching, np.where((low < guess) & (guess < high), guess, middle), step)
    return np.where(searching, low, step)
