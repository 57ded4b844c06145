"""Choosing solvers from the shape of the data, and dealing lanes into tiles.

Choices rest on counts and rough costs in cycles, never on the clock, so runs repeat exactly.
"""

from dataclasses import replace

import numpy as np

from margrave.data.dataset import Job
from margrave.progress import Progress
from margrave.solvers import hessian, newton
from margrave.solvers.diagonal import Diagonal
from margrave.solvers.dual import DualTile
from margrave.solvers.primal import PrimalTile
from margrave.solvers.problem import Problem

DUAL_LANES, NEWTON_LANES = 16, 8  # a cache line of float32, and of float64

_DUAL_PATIENCE = 2000.0  # in full passes, when no other solver will follow
_MOST_HESSIAN_BYTES = 1 << 30
_SAMPLE_STRIDE = 16
_SAMPLE_STEPS = 4
_SAMPLE_COST = 2  # times C; a sample's best C lies between the whole's, and that times the stride


def solve(problem: Problem, solver: str) -> str:
    """Fill in the problem's answer. Returns the names of the solvers that worked on it."""
    lanes = np.arange(len(problem.positives))
    if solver == "dual":
        _solve_dual(problem, lanes, np.inf if problem.most_passes else _DUAL_PATIENCE, False)
        return "dual"
    factored, newton_cycles = _price_newton(problem)
    patience = newton_cycles / _dual_pass_cycles(problem)
    if solver == "newton" or (factored and patience < _expected_dual_passes(problem)):
        _solve_newton(problem, lanes, factored, warm=False)
        return "newton"
    _solve_dual(problem, lanes, 2 * patience, True)
    lanes = lanes[
        (problem.gaps() > problem.tol) & (problem.passes < (problem.most_passes or np.inf))
    ]
    if not len(lanes):
        return "dual"
    _solve_newton(problem, lanes, factored, warm=problem.gaps()[lanes].max() < 0.5)
    return "dual+newton"


def _deal(problem: Problem, lanes: np.ndarray, widest: int, whole: int) -> tuple[list, int]:
    """Groups of like work, and their width. More than `whole` lanes are spread over the threads."""
    count = -(-len(lanes) // widest)
    if len(lanes) > whole:
        count = min(len(lanes), count + -count % problem.threads)
    lanes = lanes[np.argsort(-problem.positive_share[lanes], kind="stable")]
    groups = [lanes[first::count] for first in range(count)]
    return groups, 1 << (len(groups[0]) - 1).bit_length()


def _solve_dual(problem: Problem, lanes: np.ndarray, patience: float, foresight: bool) -> None:
    groups, width = _deal(problem, lanes, DUAL_LANES, 1)
    dtype = np.float32 if _single_precision_serves(problem) else np.float64

    def job(group: np.ndarray) -> Job:
        yield from DualTile(problem, group, width, dtype, patience, foresight).solve()

    problem.data.run([job(group) for group in groups], problem.threads)


def _solve_newton(problem: Problem, lanes: np.ndarray, factored: bool, warm: bool) -> None:
    shape = problem.data.shape
    if not warm:
        problem.forget(lanes)
        if factored and shape.rows > 4 * _SAMPLE_STRIDE * max(shape.features, 100):
            _start_from_sample(problem, lanes)
    widest = _hessian_lanes(problem) if factored else NEWTON_LANES
    groups, width = _deal(problem, lanes, widest, min(widest, NEWTON_LANES))

    def job(group: np.ndarray) -> Job:
        tile = PrimalTile(problem, group, width)
        tile.load()
        yield from newton.solve(tile, hessian.Hessian(tile) if factored else Diagonal(tile))

    problem.data.run([job(group) for group in groups], problem.threads)


def _start_from_sample(problem: Problem, lanes: np.ndarray) -> None:
    """Newton's first steps only find out roughly which rows matter; a sample does that cheaply."""
    sample = replace(
        problem,
        data=problem.data.sample(_SAMPLE_STRIDE),
        C=problem.C * _SAMPLE_COST,
        tol=0.1,
        most_passes=_SAMPLE_STEPS,
        progress=Progress(),
    )
    _solve_newton(sample, lanes, True, warm=False)
    problem.weights[:, lanes], problem.biases[lanes] = (
        sample.weights[:, lanes],
        sample.biases[lanes],
    )


def _reach(problem: Problem) -> float:
    """C·‖x‖² of a typical row: how much stiffer the losses are than the penalty."""
    return problem.C * (problem.data.shape.mean_square_norm + problem.bias)


def _single_precision_serves(problem: Problem) -> bool:
    """Whether float32 has the range for the dual solver, and the digits for its certificate."""
    shape = problem.data.shape
    in_range = 1e-6 < shape.largest < 1e6 and 1e-10 < problem.C * shape.heaviest < 1e10
    return in_range and problem.tol > 1e-6 * (10 + _reach(problem) * shape.heaviest)


def _expected_dual_passes(problem: Problem) -> float:
    """With more rows than features, passes grow with the reach."""
    return 8 + 2 * _reach(problem) / max(problem.loss.softness() / 4, 0.5)


def _dual_pass_cycles(problem: Problem) -> float:
    shape, lanes = problem.data.shape, len(problem.positives)
    tiles = max(-(-lanes // DUAL_LANES), problem.threads)  # a lone tile leaves threads idle
    per_entry = max(1, 2.5 * min(1, lanes / tiles / DUAL_LANES)) if shape.dense else 5
    return tiles * (200 * shape.rows + per_entry * shape.entries)


def _hessian_lanes(problem: Problem) -> int:
    """The widest tile whose Hessians fit, or 0."""
    shape, threads = problem.data.shape, problem.threads
    widths = (16, 8, 4, 2, 1)
    fitting = (
        w
        for w in widths
        if threads * hessian.hessian_bytes(shape, w, threads) <= _MOST_HESSIAN_BYTES
    )
    return next(fitting, 0)


def _price_newton(problem: Problem) -> tuple[bool, float]:
    """Whether Newton's method should factor its Hessians, and its rough cost if so or not."""
    shape, lanes = problem.data.shape, len(problem.positives)
    steps, sweeps, products = (25, 75, 5000) if problem.loss.has_kink() else (8, 12, 500)
    sweep = -(-lanes // NEWTON_LANES) * (hessian.pass_cycles(shape) + 30 * shape.features)
    terms = min(shape.rows, 2 * hessian.sample_rows(shape, min(lanes, NEWTON_LANES)))
    hessians = steps * shape.features**3 / 50 + 2 * terms * min(hessian.gram_cycles(shape))
    factored, iterative = sweeps * sweep + lanes * hessians, 2 * products * sweep
    if _hessian_lanes(problem) and factored < iterative:
        return True, factored
    return False, iterative
