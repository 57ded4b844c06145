"""Losses ℓ of the residual m = w·x − y, with the methods that `losses` lists for exact solvers.

Residuals within ±ε cost nothing.
"""

from typing import NamedTuple

from margrave.kernels import simd
from margrave.kernels.jit import inline
from margrave.kernels.simd import Mask, Vector

_TINY = 1e-30  # stands in for zero under a fraction bar


@inline
def shrunk(value: Vector, by: Vector) -> Vector:
    """The value moved toward zero, where it stops."""
    return value - simd.minimum(simd.maximum(value, -by), by)


@inline
def _clipped(value: Vector) -> Vector:
    return simd.minimum(simd.maximum(value, -1), 1)


class SquaredTube(NamedTuple):
    """ℓ(m) = max(0, |m| − ε)², h(a) = −ε|a| − a²/4. With ε = 0 it is the squared loss."""

    epsilon: float

    def has_kink(self) -> bool:
        return False

    def softness(self) -> float:
        return 0.5

    def value(self, margin: Vector) -> Vector:
        excess = shrunk(margin, self.epsilon)
        return excess * excess

    def dual_value(self, dual: Vector) -> Vector:
        return -self.epsilon * abs(dual) - 0.25 * dual * dual

    def best_dual(self, dual: Vector, margin: Vector, reach: Vector) -> Vector:
        return shrunk(reach * dual - margin, self.epsilon) * (1 / (reach + 0.5))

    def is_settled(self, dual: Vector, margin: Vector, slack: Vector) -> Mask:
        return (dual == 0) & (abs(margin) < self.epsilon - slack)

    def derivatives(
        self, margin: Vector, anchor: Vector, stiffness: Vector
    ) -> tuple[Vector, Vector]:
        curvature = simd.where(abs(margin) >= self.epsilon, simd.like(margin, 2), 0)
        return -2 * shrunk(margin, self.epsilon), curvature


class Tube(NamedTuple):
    """ℓ(m) = max(0, |m| − ε), h(a) = −ε|a| for |a| ≤ 1. It is smoothed as hinge is."""

    epsilon: float

    def has_kink(self) -> bool:
        return True

    def softness(self) -> float:
        return 0.0

    def value(self, margin: Vector) -> Vector:
        return abs(shrunk(margin, self.epsilon))

    def dual_value(self, dual: Vector) -> Vector:
        return -self.epsilon * abs(dual)

    def best_dual(self, dual: Vector, margin: Vector, reach: Vector) -> Vector:
        return _clipped(shrunk(reach * dual - margin, self.epsilon) * (1 / (reach + _TINY)))

    def is_settled(self, dual: Vector, margin: Vector, slack: Vector) -> Mask:
        inside = (dual == 0) & (abs(margin) < self.epsilon - slack)
        return inside | (abs(dual) == 1) & (dual * margin < -self.epsilon - slack)

    def derivatives(
        self, margin: Vector, anchor: Vector, stiffness: Vector
    ) -> tuple[Vector, Vector]:
        pushed, flat = anchor - stiffness * margin, stiffness * self.epsilon
        free = shrunk(pushed, flat)
        return _clipped(free), simd.where((abs(pushed) >= flat) & (abs(free) < 1), stiffness, 0)
