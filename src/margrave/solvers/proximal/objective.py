"""A tile's objective with an L1 part, and the bound that certifies it.

    f(w) = r·‖w‖₁ + (1 − r)·½‖w‖² + L(w)    L(w) = Σ cᵢ·ℓ(mᵢ)

The dual variables are β = −ℓ′(m), as in `derivatives`. With G = ∇L, any share s in [0, 1] gives

    f* ≥ Σ cᵢ·h(s·βᵢ) − Σⱼ max(0, s·|Gⱼ| − r)² / (2(1 − r)).

Two are tried: s = 1, and the largest at which the last sum vanishes, as it must when r = 1.
At s = 1 the first sum is L − w·G. It is concave in s, which bounds it elsewhere from both sides.
"""

from typing import Any

import numpy as np
from numpy import uint64

from margrave.data.dataset import Sweeps
from margrave.kernels import simd
from margrave.kernels.jit import inline, kernel
from margrave.kernels.simd import packed, repeat, vectors
from margrave.solvers import derivatives
from margrave.solvers.derivatives import NEXT_STIFFNESS, STEP, STIFFNESS, Part, add_folded
from margrave.solvers.primal import PrimalTile
from margrave.solvers.problem import Problem


@inline
def coordinate_minimum(weight: float, slope: float, curvature: float, l1: float) -> float:
    """The z that minimises slope·(z − weight) + ½·curvature·(z − weight)² + l1·|z|."""
    if slope + l1 < curvature * weight:
        return weight - (slope + l1) / curvature
    if slope - l1 > curvature * weight:
        return weight - (slope - l1) / curvature
    return 0.0


@kernel
def _survey(weights: Any, gradient: Any, l1: float, out: Any) -> None:
    norm = square = count = along = steepest = excess = simd.like(out, 0)
    for feature in range(uint64(len(weights))):
        weight, slope = weights[feature], gradient[feature]
        norm += abs(weight)
        square += weight * weight
        count += simd.where(weight != 0, simd.like(out, 1), 0)
        along += weight * slope
        steepest = simd.maximum(steepest, abs(slope))
        excess += simd.maximum(abs(slope) - l1, 0) * simd.maximum(abs(slope) - l1, 0)
    for index, total in enumerate((norm, square, count, along, steepest, excess)):
        out[index] = total


@kernel
def _add_dual_values(part: Part, shares: Any, sums: Any) -> None:
    values = simd.like(packed(sums), 0)
    first, end = part.packs(part.start, part.stop)
    for pack in range(first, end):
        dual, _ = part.derivatives(pack, packed(part.margins)[pack])
        values += part.costs(pack) * part.terms.loss.dual_value(repeat(shares[0]) * dual)
    add_folded(sums, 0, values)


@kernel
def _along_line(weights: Any, direction: Any, gradient: Any, steps: Any, out: Any) -> None:
    rise = corners = along = square = tangent = simd.like(out, 0)
    for feature in range(uint64(len(weights))):
        move = direction[feature]
        if simd.any_of(move != 0):
            moved = weights[feature] + steps[0] * move
            rise += simd.where(moved > 0, move, simd.where(moved < 0, -move, 0))
            corners += simd.where(moved == 0, abs(move), 0)
            along += moved * move
            square += move * move
            tangent += gradient[feature] * move
    for index, total in enumerate((rise, corners, along, square, tangent)):
        out[index] = total


class ProximalTile(PrimalTile):
    """Its `gradient` is G, which leaves the penalty out."""

    kind = "proximal"
    remembered = (*PrimalTile.remembered, "damping")

    def __init__(self, problem: Problem, lanes: np.ndarray, width: int, l1: float) -> None:
        super().__init__(problem, lanes, width)
        self.l1, self.l2 = l1, 1 - l1
        self.gradient, self.direction = self.per_feature(), self.per_feature()
        self.damping = np.zeros(width)
        self.support = np.zeros(width)  # each lane's count of non-zero weights
        self.shift = np.zeros(width)  # what a model adds to the diagonal of ∇²L

    def steps(self) -> int:
        return int(self.problem.passes[self.lanes].max())

    def sample_growth(self, rough_steps: int) -> float:
        """A factor for the rows that a model samples, whose errors would stall the last steps."""
        return 2.0 ** np.clip(self.steps() - rough_steps, 0, 40)

    def penalty(self) -> np.ndarray:
        norm, square, *_ = self._surveyed()
        return self.l1 * norm + 0.5 * self.l2 * square

    def advance(self, step: np.ndarray, gap: float) -> Sweeps[np.ndarray]:
        """Move the margins by `step`, renew G and the bounds of live lanes, and return f(w).

        Bounds are made tight only if that might bring a lane within `gap`.
        """
        self.controls[STEP] = step
        self.controls[STIFFNESS] = self.controls[NEXT_STIFFNESS] = self.live
        self.gradient.fill(0)
        losses, _ = yield from self.summed(
            derivatives.differentiate, 2, self.gradient, writes=(self.margins,)
        )
        norm, square, self.support, along, steepest, excess = self._surveyed()
        objectives = losses + self.l1 * norm + 0.5 * self.l2 * square
        typical = np.divide(norm, self.support, np.ones(self.width), where=norm > 0)
        self.shift = self.l2 + self.damping * self.l1 / typical
        shares = self.l1 / np.maximum(steepest, self.l1)
        self._raise_bounds(shares * (losses - along))
        if self.l2:
            self._raise_bounds(losses - along - 0.5 * excess / self.l2)
        wanted = (1 - gap) * objectives
        if (self.live & (self.bounds < wanted) & (wanted <= losses - shares * along)).any():
            (values,) = yield from self.summed(
                lambda part, sums: _add_dual_values(part, self.vector(shares), sums),
                1,
                reads_rows=False,
            )
            self._raise_bounds(values)
        return objectives

    def penalty_along_line(self, step: np.ndarray) -> np.ndarray:
        """At `step` along the direction: the penalty's middle slope, how far a corner there
        lets that slope vary either way, and its curvature. Also L's slope at no step.
        """
        sums = np.empty((5, self.width))
        known = vectors(self.weights), vectors(self.direction), vectors(self.gradient)
        _along_line(*known, self.vector(step), vectors(sums))
        rise, corners, along, square, tangent = sums
        slope = self.l1 * rise + self.l2 * along
        return np.array([slope, self.l1 * corners, self.l2 * square, tangent])

    def _surveyed(self) -> np.ndarray:
        sums = np.empty((6, self.width))
        _survey(vectors(self.weights), vectors(self.gradient), self.l1, vectors(sums))
        return sums

    def _raise_bounds(self, bounds: np.ndarray) -> None:
        np.fmax(self.bounds, bounds, out=self.bounds, where=self.live)
