"""Losses ℓ of the margin m = y·w·x, for every lane at once.

Each is a maximum of linear functions, ℓ(m) = max over a of h(a) − a·m. The dual variable a is per
unit of the row's cost c, so that w = Σ c·a·y·x and a cost of zero needs no special case.

    has_kink()             whether ℓ′ jumps
    softness()             a typical 1/ℓ″, which adds to q in shortening a step in a
    value(m)               ℓ(m)
    dual_value(a)          h(a)
    best_dual(a, m, q)     argmax over b of h(b) − (b − a)·m − ½q(b − a)², where q = c‖x‖²
    is_settled(a, m, slack)  whether a rests on a bound, and would if m moved by `slack`
    derivatives(m, anchor, stiffness)   −ℓ′(m) and ℓ″(m), of the smoothed loss if ℓ has a kink

Online steps need only `value` and these two:

    slope(m)               −ℓ′(m)
    flow(m, time)          how far m moves in that time under dm/dt = −ℓ′(m). This is the limit of
                           many small steps, so it never overshoots (Karampatziakis and Langford)
"""

from typing import NamedTuple

from margrave.kernels import simd
from margrave.kernels.elementary import (
    exp_of_negative,
    log,
    log1p,
    one_minus_exp_of_negative,
    sigmoid,
)
from margrave.kernels.residual_losses import SquaredTube, Tube
from margrave.kernels.simd import Mask, Vector

_TINY = 1e-30  # stands in for zero under a logarithm or a fraction bar
_LOGIT_STEPS = 200  # far from the root a step moves by about 1, and |log q| is less than this
_LOGIT_ACCURACY = 0.1
_SHORT_FLOW = 1.5  # up to this plain step, the quadratic is within about 1%
_LONGEST_FLOW = 30.0  # keeps exp(−distance) clear of where `exp_of_negative` levels off


class SquaredHinge(NamedTuple):
    """ℓ(m) = max(0, 1 − m)², h(a) = a − a²/4 for a ≥ 0."""

    def has_kink(self) -> bool:
        return False

    def softness(self) -> float:
        return 0.5

    def value(self, margin: Vector) -> Vector:
        shortfall = simd.maximum(1 - margin, 0)
        return shortfall * shortfall

    def dual_value(self, dual: Vector) -> Vector:
        return dual - 0.25 * dual * dual

    def best_dual(self, dual: Vector, margin: Vector, reach: Vector) -> Vector:
        return simd.maximum(dual + (1 - margin - 0.5 * dual) * (1 / (reach + 0.5)), 0)

    def is_settled(self, dual: Vector, margin: Vector, slack: Vector) -> Mask:
        return (dual == 0) & (margin > 1 + slack)

    def derivatives(
        self, margin: Vector, anchor: Vector, stiffness: Vector
    ) -> tuple[Vector, Vector]:
        return 2 * simd.maximum(1 - margin, 0), simd.where(margin < 1, simd.like(margin, 2), 0)

    def slope(self, margin: Vector) -> Vector:
        return 2 * simd.maximum(1 - margin, 0)

    def flow(self, margin: Vector, time: Vector) -> Vector:
        return simd.maximum(1 - margin, 0) * one_minus_exp_of_negative(2 * time)


class Hinge(NamedTuple):
    """ℓ(m) = max(0, 1 − m), h(a) = a for 0 ≤ a ≤ 1.

    Subtracting (a − anchor)² / (2·stiffness) from h rounds the kink off.
    """

    def has_kink(self) -> bool:
        return True

    def softness(self) -> float:
        return 0.0

    def value(self, margin: Vector) -> Vector:
        return simd.maximum(1 - margin, 0)

    def dual_value(self, dual: Vector) -> Vector:
        return dual

    def best_dual(self, dual: Vector, margin: Vector, reach: Vector) -> Vector:
        return simd.minimum(simd.maximum(dual + (1 - margin) * (1 / (reach + _TINY)), 0), 1)

    def is_settled(self, dual: Vector, margin: Vector, slack: Vector) -> Mask:
        return (dual == 0) & (margin > 1 + slack) | (dual == 1) & (margin < 1 - slack)

    def derivatives(
        self, margin: Vector, anchor: Vector, stiffness: Vector
    ) -> tuple[Vector, Vector]:
        free = anchor + stiffness * (1 - margin)
        curvature = simd.where((free > 0) & (free < 1), stiffness, 0)
        return simd.minimum(simd.maximum(free, 0), 1), curvature

    def slope(self, margin: Vector) -> Vector:
        return simd.where(margin < 1, simd.like(margin, 1), 0)

    def flow(self, margin: Vector, time: Vector) -> Vector:
        return simd.minimum(simd.maximum(1 - margin, 0), time)


class Logistic(NamedTuple):
    """ℓ(m) = log(1 + exp(−m)), h(a) = −a·log(a) − (1 − a)·log(1 − a) for 0 ≤ a ≤ 1."""

    def has_kink(self) -> bool:
        return False

    def softness(self) -> float:
        return 20.0

    def value(self, margin: Vector) -> Vector:
        return simd.maximum(-margin, 0) + log1p(exp_of_negative(abs(margin)))

    def dual_value(self, dual: Vector) -> Vector:
        rare = simd.minimum(dual, 1 - dual)
        return -rare * log(rare + _TINY) - (1 - rare) * log1p(-rare)

    def best_dual(self, dual: Vector, margin: Vector, reach: Vector) -> Vector:
        # Solve f(t) = t + m + q(σ(t) − a) = 0 for the logit t. f is convex below zero and concave
        # above, so Newton's method converges if it is kept on the root's side.
        below = margin + reach * (0.5 - dual) > 0
        logit = -margin
        for _ in range(_LOGIT_STEPS):
            logit = simd.where(below, simd.minimum(logit, 0), simd.maximum(logit, 0))
            best, slope = sigmoid(logit)
            step = (logit + margin + reach * (best - dual)) / (1 + reach * slope)
            if not simd.any_of(abs(step) > _LOGIT_ACCURACY):
                return simd.minimum(best - slope * step, 1)
            logit -= step
        return simd.where(abs(step) > _LOGIT_ACCURACY, dual, best)

    def is_settled(self, dual: Vector, margin: Vector, slack: Vector) -> Mask:
        return dual < 0

    def derivatives(
        self, margin: Vector, anchor: Vector, stiffness: Vector
    ) -> tuple[Vector, Vector]:
        return sigmoid(-margin)

    def slope(self, margin: Vector) -> Vector:
        return sigmoid(-margin)[0]

    def flow(self, margin: Vector, time: Vector) -> Vector:
        # The distance d solves d + exp(m)·(exp(d) − 1) = time. For a short one, a Padé
        # approximant of exp(d) makes that a quadratic.
        wrong, right = sigmoid(-margin)[0], sigmoid(margin)[0]
        plain = simd.minimum(time * wrong, _SHORT_FLOW)
        middle = 1 + plain * (1 / 3)
        short = 2 * plain / (middle + simd.sqrt(middle * middle + plain * (2 * right - 4 / 3)))
        if not simd.any_of(plain == _SHORT_FLOW):
            return short
        # It is convex in d, so Newton's method descends from the lesser of two upper bounds; two
        # steps come within 1%.
        bound = log1p(simd.minimum(time * wrong / right, 1 / _TINY))
        distance = simd.minimum(simd.minimum(time * wrong, bound), _LONGEST_FLOW)
        for _ in range(2):
            fading = wrong * exp_of_negative(distance)
            excess = fading * (distance - time) + right * one_minus_exp_of_negative(distance)
            distance = simd.minimum(distance - excess / (fading + right), _LONGEST_FLOW)
        return simd.where(plain == _SHORT_FLOW, distance, short)


class Squared(NamedTuple):
    """ℓ(m) = (1 − m)², which is (y − w·x)² for y = ±1. For online steps only."""

    def value(self, margin: Vector) -> Vector:
        return (1 - margin) * (1 - margin)

    def slope(self, margin: Vector) -> Vector:
        return 2 * (1 - margin)

    def flow(self, margin: Vector, time: Vector) -> Vector:
        return (1 - margin) * one_minus_exp_of_negative(2 * time)


Loss = SquaredHinge | Hinge | Logistic | Tube | SquaredTube
LOSSES: dict[str, SquaredHinge | Hinge | Logistic] = {
    "squared_hinge": SquaredHinge(),
    "hinge": Hinge(),
    "logistic": Logistic(),
}
OnlineLoss = SquaredHinge | Hinge | Logistic | Squared
ONLINE_LOSSES: dict[str, OnlineLoss] = {**LOSSES, "squared": Squared()}
