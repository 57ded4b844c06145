"""Planning one against all: the solvers' costs and tiles, by the data's shape and the memory."""

from functools import partial
from typing import Any, NamedTuple

import numpy as np

from margrave.data.dataset import Job, JobSize, Shape
from margrave.data.store.streamed import StreamedDataset
from margrave.options import Options
from margrave.solvers import hessian, newton
from margrave.solvers.choice import FORESIGHT, SAMPLE_STRIDE, Choice, endless_patience
from margrave.solvers.diagonal import Diagonal
from margrave.solvers.dual import DualTile, Patience
from margrave.solvers.primal import PrimalTile
from margrave.solvers.problem import Problem
from margrave.solvers.tiling import (
    DUAL_LANES,
    NEWTON_LANES,
    Tiling,
    deal,
    dual_size,
    fit,
    newton_size,
)

# A relative gap near 1 hides how fast the gap falls, so wait before paying for large Hessians.
_LONG_FORESIGHT, _DEAR_PASSES = 1 / 4, 128
_CROWDED_SHARE = 0.26  # of its usual cost, what conjugate gradients take when many rows count
_SHORT_ROW, _CROWD = 8, 4  # entries in a row, and rows for each feature
_INNER_PASSES = 3
_MOST_HESSIAN_BYTES = 1 << 30


class NoRoom(Exception):
    """Not even one lane fits. The argument is the bytes that it would take."""


class NewtonKit(NamedTuple):
    """The classes that make Newton's sums. Rows on other machines bring their own."""

    tile: Any = PrimalTile
    hessian: Any = hessian.Hessian
    diagonal: Any = Diagonal


def resident_bytes(shape: Shape, lanes: int, options: Options, threads: int, spare: int) -> int:
    """The room that solving wants if the rows are in memory.

    Streaming the rows would not make weights smaller, so those count only up to a share of `spare`.
    """
    solver, wanted = options.solver, []
    if solver != "newton":
        groups, width = deal(np.arange(lanes), DUAL_LANES, 1, threads)
        wanted.append((min(threads, len(groups)), dual_size(shape, width, np.float64)))
    if solver != "dual":
        groups, width = deal(np.arange(lanes), NEWTON_LANES, NEWTON_LANES, threads)
        wanted.append((min(threads, len(groups)), newton_size(shape, width, threads, False)))
    per_row = max(tiles * size.per_row for tiles, size in wanted)
    sample = 8 * shape.entries // SAMPLE_STRIDE
    weights = wanted[0][0] * wanted[0][1].own + 4 * lanes * shape.features
    return per_row * shape.rows + sample + min(max(weights, spare // 8), spare * 2 // 3)


def solve(problem: Problem, options: Options, lanes: np.ndarray | None = None) -> str:
    """Fill in the answers, of all lanes or some. Returns the names of the solvers that worked."""
    choice = _OneAgainstAll(problem, np.arange(len(problem.positives)) if lanes is None else lanes)
    if options.solver != "block":
        return choice.solve(options.solver)
    problem.data = _in_blocks(problem, choice.lanes, options.blocks)
    choice.run_dual(endless_patience(problem), options.inner_passes or _INNER_PASSES)
    return "block"


def prefers_newton(problem: Problem) -> bool:
    return _OneAgainstAll(problem, np.arange(len(problem.positives))).prefers_newton()


class _OneAgainstAll(Choice):
    def dual_pass_cycles(self) -> float:
        shape, lanes = self.problem.data.shape, len(self.problem.positives)
        tiles = max(-(-lanes // DUAL_LANES), self.problem.threads)  # a lone tile leaves some idle
        per_entry = max(1, 2.5 * min(1, lanes / tiles / DUAL_LANES)) if shape.dense else 5
        return tiles * (200 * shape.rows + per_entry * shape.entries)

    def expected_dual_passes(self) -> float:
        """With more rows than features, passes grow with the reach."""
        return 8 + 2 * reach(self.problem) / max(self.problem.loss.softness() / 4, 0.5)

    def newton_cycles(self, factored: bool) -> float:
        shape, lanes = self.problem.data.shape, len(self.problem.positives)
        steps, sweeps, products = (25, 75, 5000) if self.problem.loss.has_kink() else (8, 12, 500)
        sweep = -(-lanes // NEWTON_LANES) * (hessian.pass_cycles(shape) + 30 * shape.features)
        if not factored:
            return 2 * products * sweep
        terms = min(shape.rows, 2 * hessian.sample_rows(self.problem, min(lanes, NEWTON_LANES)))
        hessians = steps * shape.features**3 / 50 + 2 * terms * min(hessian.gram_cycles(shape))
        return sweeps * sweep + lanes * hessians

    def newton_fits(self, factored: bool) -> bool:
        return self._newton_tiling(factored) is not None

    def prefers_newton(self) -> bool:
        """Also for one lane of very short rows, where a product costs a small share of a pass."""
        problem, shape = self.problem, self.problem.data.shape
        short = len(problem.positives) == 1 and shape.entries < _SHORT_ROW * shape.rows
        crowded = shape.rows > _CROWD * shape.features and reach(problem) > 1
        return (short and crowded and self._has_cheap_products()) or super().prefers_newton()

    def patience(self) -> Patience:
        passes = self.newton_passes
        foresight = _LONG_FORESIGHT if self.factored and passes > _DEAR_PASSES else FORESIGHT
        crowded = passes * _CROWDED_SHARE if self._has_cheap_products() else np.inf
        return Patience(2 * passes, foresight, crowded)

    def run_dual(self, patience: Patience, inner_passes: int = 0) -> None:
        problem = self.problem
        if not (tiling := fit(problem, self.lanes, DUAL_LANES, 1, partial(dual_job_size, problem))):
            raise no_room(problem, dual_job_size(problem, 1))
        settings = tiling.width, dual_type(problem), patience, inner_passes

        def job(group: np.ndarray) -> Job:
            tile = DualTile(problem, group, *settings)
            if problem.prepare and not problem.warm:
                problem.prepare(tile)
            yield from tile.solve()

        problem.data.run(list(map(job, tiling.groups)), tiling.size, problem.threads)

    def run_newton(self, factored: bool, warm: bool) -> None:
        problem = self.problem
        if not (tiling := self._newton_tiling(factored)):
            raise no_room(problem, newton_size(problem.data.shape, 1, problem.threads, False))

        def job(group: np.ndarray) -> Job:
            kit = problem.newton_kit or NewtonKit()
            tile = kit.tile(problem, group, tiling.width)
            if warm:
                tile.load()
            yield from newton.solve(tile, kit.hessian(tile) if factored else kit.diagonal(tile))

        problem.data.run(list(map(job, tiling.groups)), tiling.size, problem.threads)

    def _has_cheap_products(self) -> bool:
        """Whether Newton's method would use conjugate gradients, on a smooth loss and in memory."""
        streamed = isinstance(self.problem.data, StreamedDataset)
        return not (self.factored or self.problem.loss.has_kink() or streamed)

    def _newton_tiling(self, factored: bool) -> Tiling | None:
        problem = self.problem
        size_of = partial(
            newton_size, problem.data.shape, threads=problem.threads, factored=factored
        )
        widest = _hessian_lanes(problem) if factored else NEWTON_LANES
        return fit(problem, self.lanes, widest, NEWTON_LANES, size_of)


def dual_job_size(problem: Problem, width: int) -> JobSize:
    size = dual_size(problem.data.shape, width, dual_type(problem))
    return size._replace(own=size.own * (1 + problem.warm))


def dual_type(problem: Problem) -> type:
    return np.float32 if _single_precision_serves(problem) else np.float64


def no_room(problem: Problem, size: JobSize) -> NoRoom:
    data = problem.data
    return NoRoom(
        size.own + (data.buffer_bytes(size, 1) if isinstance(data, StreamedDataset) else 0)
    )


def _in_blocks(problem: Problem, lanes: np.ndarray, count: int | None) -> StreamedDataset:
    """The data in fixed blocks: so many, or as the store was split, or the fewest that fit."""
    data = problem.data
    assert isinstance(data, StreamedDataset)
    pieces = len(data.pieces)
    if count := count or data.cache.store.header["blocks"]:
        return data.in_fixed_blocks(min(count, pieces))
    groups, width = deal(lanes, DUAL_LANES, 1, problem.threads)
    size, busy = dual_job_size(problem, width), min(problem.threads, len(groups))
    choices = map(data.in_fixed_blocks, range(1, data.blocks))
    fitting = (each for each in choices if each.at_once(size, busy) >= len(groups))
    return next(fitting, data.in_fixed_blocks(data.blocks))


def reach(problem: Problem) -> float:
    """C·‖x‖² of a typical row: how much stiffer the losses are than the penalty."""
    return problem.C * (problem.data.shape.mean_square_norm + problem.bias**2)


def _single_precision_serves(problem: Problem) -> bool:
    """Whether float32 has the range for the dual solver, and the digits for its certificate."""
    shape = problem.data.shape
    in_range = 1e-6 < shape.largest < 1e6 and 1e-10 < problem.C * shape.heaviest < 1e10
    in_range &= 1e-6 < problem.unit < 1e6
    return in_range and problem.tol > 1e-6 * (10 + reach(problem) * shape.heaviest)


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
