"""Planning a joint loss: the solvers' costs and sizes, by the data's shape and the memory."""

from dataclasses import replace
from typing import Any

import numpy as np

from margrave.data.dataset import Dataset, Job, JobSize, Shape
from margrave.data.store.streamed import StreamedDataset
from margrave.kernels.losses import Hinge, Logistic
from margrave.options import Options
from margrave.solvers import newton, plan
from margrave.solvers.choice import SAMPLE_STRIDE, Choice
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
    sample = 8 * shape.entries // SAMPLE_STRIDE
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
    return _Joint(whole, ONLY_LANE).solve(options.solver)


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


class _Joint(Choice):
    @property
    def layout(self) -> Layout:
        return Layout.of(len(self.problem.answers.biases))

    def dual_pass_cycles(self) -> float:
        shape, layout = self.problem.data.shape, self.layout
        per_entry = layout.lanes / 6 if shape.dense else 5 * layout.groups
        return (400 + 10 * layout.lanes) * shape.rows + per_entry * shape.entries

    def expected_dual_passes(self) -> float:
        """Passes grow with the reach, which softmax spreads over its classes."""
        reach = plan.reach(self.problem)
        return (
            30 + 8 * reach if self.problem.loss.has_kink() else 5 + 2 * reach / self.layout.classes
        )

    def newton_cycles(self, factored: bool) -> float:
        problem, shape, layout = self.problem, self.problem.data.shape, self.layout
        steps, sweeps, products = (15, 50, 10_000) if problem.loss.has_kink() else (5, 15, 300)
        sweep = layout.lanes / 8 * (pass_cycles(shape) + 30 * shape.features) + 100 * shape.rows
        sweep /= layout.parts(shape, problem.threads)
        if not factored:
            return products * max(1, int(plan.reach(problem) ** 0.25 / 3)) * sweep
        terms = preconditioners.sample_terms(shape, layout) * min(
            preconditioners.term_cycles(shape)
        )
        factoring = (layout.classes * (shape.features + 1)) ** 3 / 50
        return sweeps * sweep + steps * (terms + _PAIR_CYCLES * layout.classes**2 / 2 + factoring)

    def newton_fits(self, factored: bool) -> bool:
        size = self._newton_size(factored)
        return _in_blocks_for(self.problem.data, size).at_once(size, 1) > 0

    def run_dual(self, patience: Patience) -> None:
        def job() -> Job:
            yield from JointDual(self.problem, plan.dual_type(self.problem), patience).solve()

        self._run(job(), plan.dual_job_size(self.problem, self.layout.lanes))

    def run_newton(self, factored: bool, warm: bool) -> None:
        def job() -> Job:
            tile = JointPrimal(self.problem)
            if warm:
                tile.load()
            kind = preconditioners.Hessian if factored else preconditioners.Diagonal
            yield from newton.solve(tile, kind(tile))

        self._run(job(), self._newton_size(factored))

    def _run(self, job: Job, size: JobSize) -> None:
        problem = self.problem
        problem.data = _in_blocks_for(problem.data, size)
        if not problem.data.at_once(size, 1):
            raise plan.no_room(problem, size)
        problem.data.run([job], size, problem.threads)

    def _newton_size(self, factored: bool) -> JobSize:
        problem = self.problem
        return _newton_size(
            problem.data.shape, self.layout, problem.loss, problem.threads, factored
        )


def _in_blocks_for(data: Dataset, size: JobSize) -> Dataset:
    """With a number for each class, a block's row states can be far larger than its rows."""
    while isinstance(data, StreamedDataset) and data.blocks < len(data.pieces):
        if data.at_once(size, 1):
            break
        data = replace(data, blocks=min(2 * data.blocks, len(data.pieces)))
    return data


def _newton_size(shape: Shape, layout: Layout, loss: Any, threads: int, factored: bool) -> JobSize:
    parts = layout.parts(shape, threads)
    own = (NEWTON_VECTORS + parts) * layout.weight_bytes(shape, np.float64)
    own += factored * preconditioners.hessian_bytes(shape, layout.classes, parts)
    states = (2 + loss.has_kink()) * 8 * layout.lanes
    return JobSize(own, states + factored * parts * preconditioners.ROW_BYTES)
