"""A joint loss's primal objective for Newton's method, on scores that are kept between steps.

    f = ½‖W‖² + Σ cᵢ·ℓ(sᵢ)    G = W − Σ cᵢ·xᵢβᵢᵀ    H = I + Σ (diag(rᵢ) − rᵢrᵢᵀ/Σrᵢ) ⊗ xᵢxᵢᵀ

with β and r from `losses`, r times the cost. As in `derivatives`, the duality gap of the β is
½‖G‖² + R, where R is the sum of the rows' gaps, which is zero unless the loss was smoothed.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy import uint64

from margrave.data.block import Block
from margrave.data.dataset import RowState, Sweep, Sweeps
from margrave.kernels import simd
from margrave.kernels.jit import kernel
from margrave.kernels.simd import vectors
from margrave.solvers import derivatives
from margrave.solvers.derivatives import NEXT_STIFFNESS, STEP, STIFFNESS
from margrave.solvers.joint.losses import JointLoss, Slate
from margrave.solvers.joint.rows import add_outer, score
from margrave.solvers.joint.tile import ONLY_LANE, JointTile
from margrave.solvers.primal import NewtonTile
from margrave.solvers.problem import Problem
from margrave.threads import even_ranges, parallel_map

_TINY = 1e-300


class Part(NamedTuple):
    """One thread's share of a block, with the block's row states."""

    block: Block
    start: int
    stop: int
    C: float
    bias: float
    controls: np.ndarray
    slate: Slate
    scores: Any
    changes: Any  # of the scores along the line while it is searched; between searches, r
    anchors: Any

    def rows(self) -> range:
        return range(uint64(self.start), uint64(self.stop))

    def cost(self, row: Any) -> float:
        return self.C * self.block.weights[row]

    def mass(self, row: Any) -> float:
        """Σr."""
        total = simd.like(self.changes, 0)
        for group in range(self.slate.groups()):
            total += self.changes[row, group]
        return simd.total(total)


@kernel
def _project(part: Part, weights: Any, out: Any) -> None:
    for row in part.rows():
        score(part.block.rows, row, part.bias, weights, out[row])


@kernel
def _add_losses(loss: JointLoss, part: Part, sums: np.ndarray) -> None:
    losses = 0.0
    for row in part.rows():
        cost = part.cost(row)
        if cost > 0:
            losses += cost * loss.value(part.slate, part.scores[row], part.block.classes[row])
    sums[0] += losses


@kernel
def _differentiate(loss: JointLoss, part: Part, sums: np.ndarray, gradient: Any) -> None:
    """Take the step in the scores, add the rows' terms to f, R and G, and keep r."""
    slate, controls = part.slate, part.controls
    stiffness, losses, residual = controls[NEXT_STIFFNESS], 0.0, 0.0
    for row in part.rows():
        label, cost, scores = part.block.classes[row], part.cost(row), part.scores[row]
        for group in range(slate.groups()):
            scores[group] += controls[STEP] * part.changes[row, group]
            part.changes[row, group] = simd.like(scores, 0)
        if cost == 0:
            continue
        losses += cost * loss.value(slate, scores, label)
        if loss.has_kink():
            if stiffness > controls[STIFFNESS]:
                loss.smooth(slate, part.anchors[row], label, controls[STIFFNESS])
                slate.best_duals(label, part.anchors[row])
            loss.smooth(slate, part.anchors[row], label, stiffness)
            residual += cost * loss.gap(slate, slate.best)
        for group in range(slate.groups()):
            part.changes[row, group] = cost * loss.curvature(slate.best[group], stiffness)
        slate.best_duals(label, slate.spare)
        add_outer(part.block.rows, row, part.bias, -cost, slate.spare, gradient)
    sums[0] += losses
    sums[1] += residual


@kernel
def _along_line(loss: JointLoss, part: Part, sums: np.ndarray) -> None:
    """Add the first and second derivatives of the losses at the step."""
    slate, stiffness = part.slate, part.controls[STIFFNESS]
    slopes, curvatures = simd.like(part.scores, 0), 0.0
    for row in part.rows():
        label, cost, changes = part.block.classes[row], part.cost(row), part.changes[row]
        if cost == 0:
            continue
        for group in range(slate.groups()):
            slate.spare[group] = part.scores[row, group] + part.controls[STEP] * changes[group]
        loss.value(slate, slate.spare, label)
        loss.smooth(slate, part.anchors[row], label, stiffness)
        mass = first = second = simd.like(changes, 0)
        for group in range(slate.groups()):
            change, curvature = changes[group], loss.curvature(slate.best[group], stiffness)
            slopes += cost * (slate.best[group] - slate.own(group, label)) * change
            mass += curvature
            first += curvature * change
            second += curvature * change * change
        mean = simd.total(first) / (simd.total(mass) + _TINY)
        curvatures += cost * simd.total(second - mean * first)
    sums[0] += simd.total(slopes)
    sums[1] += curvatures


@kernel
def _multiply(part: Part, vector: Any, product: Any) -> None:
    """product += (H − I)·vector."""
    rows, bias, scores = part.block.rows, part.bias, part.slate.spare
    for row in part.rows():
        mass = part.mass(row)
        if mass > 0:
            score(rows, row, bias, vector, scores)
            total = simd.like(scores, 0)
            for group in range(part.slate.groups()):
                total += part.changes[row, group] * scores[group]
            mean = simd.total(total) / mass
            for group in range(part.slate.groups()):
                scores[group] = part.changes[row, group] * (scores[group] - mean)
            add_outer(rows, row, bias, 1.0, scores, product)


class JointPrimal(JointTile, NewtonTile):
    kind = "joint-newton"

    def __init__(self, problem: Problem) -> None:
        super().__init__(problem, ONLY_LANE, 1)
        self.loss: Any = problem.loss
        data, lanes = problem.data, self.layout.lanes
        self.parts = self.layout.parts(data.shape, problem.threads)
        self._scores = data.state("scores", lanes, np.float64)
        self._changes = data.state("changes", lanes, np.float64)
        self.anchors = data.state("anchors", lanes, np.float64) if problem.loss.has_kink() else None
        self._partials = [self.per_feature() for _ in range(self.parts - 1)]
        self._slates = [self.slate() for _ in range(self.parts)]

    def sweep(
        self, work: Callable[[list[Part]], Any], writes: tuple[RowState | None, ...] = (),
        reads_rows: bool = True,
    ) -> Sweep:  # fmt: skip
        """A sweep that calls `work` with the parts of each block."""
        states = [state for state in (self._scores, self._changes, self.anchors) if state]

        def visit(block: Block) -> None:
            arrays = [state.read(block) for state in states]
            kept = [self.by_row(array) for array in arrays + arrays][:3]
            spans = zip(even_ranges(block.length, self.parts), self._slates, strict=True)
            shared = self.terms.C, self.terms.bias, self.controls[:, 0]
            work([Part._make((block, *span, *shared, slate, *kept)) for span, slate in spans])
            for state, array in zip(states, arrays, strict=True):
                if state in writes:
                    state.write(block, array)

        return Sweep(visit, reads_rows)

    def summed(
        self, work: Callable[..., Any], total: np.ndarray | None = None, **access: Any
    ) -> Sweeps[np.ndarray]:
        """Call `work(part, sums, partial)` on every part, in parallel.

        Returns the total of its two sums, and adds the total of its partials to `total`.
        """
        sums = np.zeros((self.parts, 2))
        partials = [] if total is None else [total, *self._partials]
        for extra in partials[1:]:
            extra.fill(0)
        outputs: list[Any] = [sums, map(self.by_group, partials)] if partials else [sums]
        tasks = list(zip(*outputs, strict=True))

        def work_on(parts: list[Part]) -> None:
            parallel_map(
                lambda at: work(parts[at], *tasks[at]), range(self.parts), self.problem.threads
            )

        yield self.sweep(work_on, **access)
        for extra in partials[1:]:
            total += extra
        return sums.sum(axis=0)[:, None]

    def combine(self, own_scale: Any, own: np.ndarray, other_scale: Any, other: np.ndarray) -> None:
        scales = np.empty((2, self.layout.width))
        scales[0], scales[1] = own_scale, other_scale
        derivatives.combine(*(vectors(a.reshape(-1, len(scales[0]))) for a in (scales, own, other)))

    def measure(self) -> Sweeps[np.ndarray]:
        def work(part: Part, sums: np.ndarray) -> None:
            _project(part, self.by_group(self.weights), part.scores)
            _add_losses(self.loss, part, sums)

        losses, _ = yield from self.summed(work, writes=(self._scores,))
        return losses + 0.5 * self.inner(self.weights, self.weights)

    def differentiate(
        self, step: np.ndarray | float, stiffness: np.ndarray, gradient: np.ndarray
    ) -> Sweeps[tuple[np.ndarray, np.ndarray]]:
        self.controls[STEP], self.controls[NEXT_STIFFNESS] = step, stiffness
        gradient[:] = self.weights
        writes = self._scores, self._changes, self.anchors
        work = partial(_differentiate, self.loss)
        losses, residual = yield from self.summed(work, gradient, writes=writes)
        self.controls[STIFFNESS] = stiffness
        return losses + 0.5 * self.inner(self.weights, self.weights), residual

    def multiply(self, vector: np.ndarray, product: np.ndarray) -> Sweeps[None]:
        product[:], groups = vector, self.by_group(vector)
        yield from self.summed(lambda part, _, out: _multiply(part, groups, out), product)

    def along_line(self, step: np.ndarray, direction: np.ndarray | None) -> Sweeps[np.ndarray]:
        self.controls[STEP] = step
        if direction is None:
            return (yield from self.summed(partial(_along_line, self.loss), reads_rows=False))

        def work(part: Part, sums: np.ndarray) -> None:
            _project(part, self.by_group(direction), part.changes)
            _along_line(self.loss, part, sums)

        return (yield from self.summed(work, writes=(self._changes,)))
