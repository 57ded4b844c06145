"""A joint loss's primal objective for Newton's method, on scores that are kept between steps.

    f = ½‖W‖² + Σ cᵢ·ℓ(sᵢ)    G = W − Σ cᵢ·xᵢβᵢᵀ    H = I + Σ (diag(rᵢ) − rᵢrᵢᵀ/Σrᵢ) ⊗ xᵢxᵢᵀ

with β and r from `losses`, r times the cost. As in `derivatives`, the duality gap of the β is
½‖G‖² + R, where R is the sum of the rows' gaps, which is zero unless the loss was smoothed.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy import uint64

from margrave.data.block import Block
from margrave.kernels import simd
from margrave.kernels.jit import kernel
from margrave.solvers.derivatives import NEXT_STIFFNESS, STEP, STIFFNESS
from margrave.solvers.joint.losses import JointLoss, Slate
from margrave.solvers.joint.rows import add_outer, score
from margrave.solvers.joint.tile import ONLY_LANE, JointTile
from margrave.solvers.primal import SummingTile
from margrave.solvers.problem import Problem
from margrave.threads import even_ranges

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


class JointPrimal(JointTile, SummingTile):
    """Its margins are the scores, and its slopes their changes."""

    kind = "joint-newton"
    keeps_curvature = True

    def __init__(self, problem: Problem) -> None:
        super().__init__(problem, ONLY_LANE, 1)
        self.loss: Any = problem.loss
        self._slates = [self.slate() for _ in range(self.parts)]

    def split(self, block: Block, states: list[np.ndarray], reads_rows: bool) -> list[Part]:
        kept = [self.by_row(state) for state in states]
        spans = zip(even_ranges(block.length, self.parts), self._slates, strict=True)
        shared = self.terms.C, self.terms.bias, self.controls[:, 0]
        return [Part._make((block, *span, *shared, slate, *kept)) for span, slate in spans]

    def outputs(self, sums: np.ndarray, partials: list[np.ndarray]) -> list[Any]:
        return [sums[:, 0], *map(self.by_group, partials)]

    def measure_part(self, part: Part, sums: np.ndarray) -> None:
        _project(part, self.by_group(self.weights), part.scores)
        _add_losses(self.loss, part, sums)

    def differentiate_part(self, part: Part, sums: np.ndarray, gradient: Any) -> None:
        _differentiate(self.loss, part, sums, gradient)

    def multiply_part(self, vector: np.ndarray, part: Part, sums: np.ndarray, product: Any) -> None:
        _multiply(part, self.by_group(vector), product)

    def search_part(self, direction: np.ndarray | None, part: Part, sums: np.ndarray) -> None:
        if direction is not None:
            _project(part, self.by_group(direction), part.changes)
        _along_line(self.loss, part, sums)
