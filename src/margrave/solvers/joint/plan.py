"""Choosing a solver for a joint loss, as `solvers.plan` does for the binary ones."""

from dataclasses import replace
from typing import Any

import numpy as np

from margrave.data.dataset import Dataset, Job, JobSize, Shape
from margrave.data.store.streamed import StreamedDataset
from margrave.kernels.losses import Hinge, Logistic
from margrave.options import Options
from margrave.solvers import newton, plan
from margrave.solvers.dual import Patience
from margrave.solvers.hessian import pass_cycles
from margrave.solvers.joint import preconditioners
from margrave.solvers.joint.dual import JointDual
from margrave.solvers.joint.losses import CrammerSinger, Softmax
from margrave.solvers.joint.primal import JointPrimal
from margrave.solvers.joint.tile import ONLY_LANE, Layout
from margrave.solvers.problem import Problem
from margrave.solvers.tiling import NEWTON_VECTORS, dual_size

_LOSSES: dict[str, Any] = {"softmax": Softmax(), "crammer_singer": CrammerSinger()}
_BINARY_LOSSES: dict[str, Any] = {"softmax": Logistic(), "crammer_singer": Hinge()}
_PAIR_CYCLES = 3e5  # the calls for one pair of classes in a Hessian


def resident_bytes(shape: Shape, lanes: int, options: Options, threads: int, spare: int) -> int:
    """The room that solving wants if the rows are in memory."""
    if lanes == 1:
        return plan.resident_bytes(shape, lanes, options, threads, spare)
    layout, loss = Layout.of(lanes), _LOSSES[options.loss]
    size = dual_size(shape, layout.lanes, np.float64)
    larger = _newton_size(shape, layout, loss, threads, False)
    if options.solver == "newton" or (options.solver == "auto" and larger.own < spare // 2):
        size = larger
    sample = 8 * shape.entries // plan.SAMPLE_STRIDE
    weights = size.own + layout.weight_bytes(shape, np.float32)
    return size.per_row * shape.rows + sample + max(weights, spare // 8)


def solve(problem: Problem, options: Options) -> str:
    """Fill in the problem's answers, and leave it one objective, bound and count of passes."""
    if len(problem.positives) == 1:
        return _solve_two_classes(problem, options)
    whole = replace(
        problem, positives=ONLY_LANE, positive_share=np.ones(1), loss=_LOSSES[options.loss]
    )
    problem.objectives, problem.bounds, problem.passes = (
        whole.objectives,
        whole.bounds,
        whole.passes,
    )
    return _solve_many_classes(whole, options.solver)


def _solve_two_classes(problem: Problem, options: Options) -> str:
    """With W = (−v/2, v/2), the objective is half the binary one of v at twice the C."""
    binary = replace(problem, C=2 * problem.C, loss=_BINARY_LOSSES[options.loss])
    if problem.warm:
        _scale_answers(problem, 2)
    solver = plan.solve(binary, options)
    _scale_answers(problem, 0.5)
    problem.objectives, problem.bounds = binary.objectives / 2, binary.bounds / 2
    problem.passes = binary.passes
    return solver


def _scale_answers(problem: Problem, factor: float) -> None:
    column = np.zeros((problem.data.shape.features + 1, 1), np.float32)
    problem.answers.get(0, column[:, 0])
    column *= factor
    problem.answers.put(ONLY_LANE, column, ONLY_LANE)


def _solve_many_classes(problem: Problem, solver: str) -> str:
    factored, newton_cycles = _price_newton(problem)
    if solver == "dual" or (solver == "auto" and not _fits(problem, _size(problem, factored))):
        _solve_dual(problem, Patience(np.inf if problem.most_passes else plan.DUAL_PATIENCE))
        return "dual"
    patience = newton_cycles / _dual_pass_cycles(problem)
    if solver == "newton" or (factored and patience < _expected_dual_passes(problem)):
        _solve_newton(problem, factored, problem.warm)
        return "newton"
    _solve_dual(problem, Patience(2 * patience, plan.FORESIGHT))
    (gap,) = problem.gaps()
    if gap <= problem.tol or problem.passes_left(ONLY_LANE) <= 0:
        return "dual"
    _solve_newton(problem, factored, warm=gap < 0.5)
    return "dual+newton"


def _solve_dual(problem: Problem, patience: Patience) -> None:
    dtype = plan.dual_type(problem)

    def job() -> Job:
        yield from JointDual(problem, dtype, patience).solve()

    _run(problem, job(), plan.dual_job_size(problem, _layout(problem).lanes))


def _solve_newton(problem: Problem, factored: bool, warm: bool) -> None:
    warm = warm or (factored and _start_from_sample(problem))

    def job() -> Job:
        tile = JointPrimal(problem)
        if warm:
            tile.load()
        kind = preconditioners.Hessian if factored else preconditioners.Diagonal
        yield from newton.solve(tile, kind(tile))

    _run(problem, job(), _size(problem, factored))


def _start_from_sample(problem: Problem) -> bool:
    shape = problem.data.shape
    if shape.rows < 4 * plan.SAMPLE_STRIDE * max(shape.features, 100):
        return False
    sample = plan.sample_problem(problem)
    if sample.data.shape.rows > shape.rows / 4 or not _fits(sample, _size(sample, True)):
        return False
    _solve_newton(sample, True, warm=False)
    problem.objectives[:] = np.inf  # the answers are now the sample's
    return True


def _run(problem: Problem, job: Job, size: JobSize) -> None:
    problem.data = _in_blocks_for(problem.data, size)
    if not _fits(problem, size):
        raise plan.no_room(problem, size)
    problem.data.run([job], size, problem.threads)


def _fits(problem: Problem, size: JobSize) -> bool:
    return _in_blocks_for(problem.data, size).at_once(size, 1) > 0


def _in_blocks_for(data: Dataset, size: JobSize) -> Dataset:
    """With a number for each class, a block's row states can be far larger than its rows."""
    while isinstance(data, StreamedDataset) and data.blocks < len(data.pieces):
        if data.at_once(size, 1):
            break
        data = replace(data, blocks=min(2 * data.blocks, len(data.pieces)))
    return data


def _layout(problem: Problem) -> Layout:
    return Layout.of(len(problem.answers.biases))


def _size(problem: Problem, factored: bool) -> JobSize:
    return _newton_size(
        problem.data.shape, _layout(problem), problem.loss, problem.threads, factored
    )


def _newton_size(shape: Shape, layout: Layout, loss: Any, threads: int, factored: bool) -> JobSize:
    parts = layout.parts(shape, threads)
    own = (NEWTON_VECTORS + parts) * layout.weight_bytes(shape, np.float64)
    own += factored * preconditioners.hessian_bytes(shape, layout.classes, parts)
    states = (2 + loss.has_kink()) * 8 * layout.lanes
    return JobSize(own, states + factored * parts * preconditioners.ROW_BYTES)


def _expected_dual_passes(problem: Problem) -> float:
    """Passes grow with the reach, which softmax spreads over its classes."""
    reach = plan.reach(problem)
    return 30 + 8 * reach if problem.loss.has_kink() else 5 + 2 * reach / _layout(problem).classes


def _dual_pass_cycles(problem: Problem) -> float:
    shape, layout = problem.data.shape, _layout(problem)
    per_entry = layout.lanes / 6 if shape.dense else 5 * layout.groups
    return (400 + 10 * layout.lanes) * shape.rows + per_entry * shape.entries


def _price_newton(problem: Problem) -> tuple[bool, float]:
    """Whether Newton's method should factor its Hessian, and its rough cost if so or not."""
    shape, layout = problem.data.shape, _layout(problem)
    steps, sweeps, products = (15, 50, 10_000) if problem.loss.has_kink() else (5, 15, 300)
    sweep = layout.lanes / 8 * (pass_cycles(shape) + 30 * shape.features) + 100 * shape.rows
    terms = preconditioners.sample_terms(shape, layout) * min(preconditioners.term_cycles(shape))
    hessian = (
        terms
        + _PAIR_CYCLES * layout.classes**2 / 2
        + (layout.classes * (shape.features + 1)) ** 3 / 50
    )
    products *= max(1, int(plan.reach(problem) ** 0.25 / 3))
    sweep /= layout.parts(shape, problem.threads)
    factored, iterative = sweeps * sweep + steps * hessian, products * sweep
    if factored < iterative and _fits(problem, _size(problem, True)):
        return True, factored
    return False, iterative
