"""Choosing the ranker's preconditioner from the shape of the data and the memory at hand."""

from dataclasses import replace

import numpy as np

from margrave.data.dataset import JobSize, Shape
from margrave.kernels.memory import footprint
from margrave.progress import Progress
from margrave.solvers import hessian, newton
from margrave.solvers.problem import Problem
from margrave.solvers.ranking.objective import ROW_BYTES, RankTile
from margrave.solvers.ranking.preconditioners import Diagonal, Scatter, scatter_bytes

_VECTORS = 8  # Newton's, and the answer
_MOST_SCATTER_BYTES = 1 << 30
_SCATTER_SHARE = 8  # of the spare memory, one part in this many at most
_AFFORDABLE_PASSES = 100  # about what a diagonal adds, on data that is scaled well
_AFFORDABLE_CYCLES = 1e9
_COMPARING_CYCLES = 100  # for each row
_SCATTER_FORCING = 0.03  # its products gain much each, and cost less than steps
_GROWTH, _MOST_STAGES = 10.0, 8  # of C, on the way to a large one
_STAGE_TOL, _STAGE_STEPS = 0.1, 30


def size(features: int, threads: int, spare: int) -> JobSize:
    own = (_VECTORS + threads) * footprint(8 * (features + 1))
    return JobSize(own + _room_for_scatter(features, threads, spare), ROW_BYTES)


def solve(problem: Problem, spare: int) -> None:
    """Fill in the problem's answer."""
    for C in _easier_costs(problem):
        rough = replace(problem, C=C, tol=_STAGE_TOL, most_passes=_STAGE_STEPS)
        _solve(replace(rough, progress=Progress(), checkpoint=None), spare)
        problem.warm = True
    _solve(problem, spare)


def _easier_costs(problem: Problem) -> list[float]:
    """Rising values of C, from that at which C·‖x‖² is about 1, each to start the next.

    With more features than rows, the pairs can usually be separated. From zero weights, Newton's
    method then takes many short steps to find the few that matter at a large C.
    """
    shape = problem.data.shape
    resumed = problem.checkpoint and problem.checkpoint.kinds()
    if problem.warm or resumed or problem.most_passes or shape.features < shape.rows:
        return []
    stages = round(np.log(max(problem.C * shape.mean_square_norm, 1)) / np.log(_GROWTH))
    return [problem.C / _GROWTH**stage for stage in range(min(stages, _MOST_STAGES), 0, -1)]


def _solve(problem: Problem, spare: int) -> None:
    shape, tile = problem.data.shape, RankTile(problem)
    if problem.warm:
        tile.load()
    if _room_for_scatter(shape.features, problem.threads, spare) and _scatter_pays(shape):
        job = newton.solve(tile, Scatter(tile), _SCATTER_FORCING)
    else:
        job = newton.solve(tile, Diagonal(tile))
    problem.data.run([job], size(shape.features, problem.threads, spare), problem.threads)


def _room_for_scatter(features: int, threads: int, spare: int) -> int:
    """Its bytes, or 0 if they are too many."""
    needed = scatter_bytes(features, threads)
    return needed if needed <= min(spare // _SCATTER_SHARE, _MOST_SCATTER_BYTES) else 0


def _scatter_pays(shape: Shape) -> bool:
    in_single_precision, _ = hessian.gram_cycles(shape)
    cycles = 2 * in_single_precision * shape.rows + shape.features**3 / 50
    one_pass = hessian.pass_cycles(shape) + _COMPARING_CYCLES * shape.rows
    return cycles < _AFFORDABLE_PASSES * one_pass + _AFFORDABLE_CYCLES
