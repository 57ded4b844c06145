"""Losses ℓ of one row's scores s, for the class y. Each is a maximum over distributions a:

    ℓ(s) = max of a·s − s_y + h(a)

Solvers keep β = e_y − a, which is zero at first, so that W = Σ c·x·βᵀ. The row's share of the
duality gap is c·[ℓ(s) − h(a) + β·s]. The methods work in a `Slate`:

    value(slate, scores, y)       ℓ(s). It sets the margins, which all the others use
    gap(slate, a)                 ℓ(s) − h(a) + β·s
    improve(slate, q)             best = argmax over b of b·s + h(b) − ½q‖b − held‖²
    is_settled(slate, slack)      whether `held` is one class, and would be if s moved by `slack`
    smooth(slate, anchor, y, stiffness)   best = ∇ℓ + e_y, of the smoothed loss if ℓ has a kink
    curvature(best, stiffness)    the r of ∇²ℓ = diag(r) − rrᵀ/Σr, for one group of classes
"""

from typing import Any, NamedTuple

from numpy import uint64

from margrave.kernels import simd
from margrave.kernels.elementary import exp_of_negative, log, log1p
from margrave.kernels.jit import inline
from margrave.kernels.simd import Vector

_TINY = 1e-30  # stands in for zero under a logarithm
_FAR = 1e18  # below zero, the score of a lane that holds no class
_LEAST_REACH = 1e-18
_LOGIT_STEPS = 100  # far from the root a step moves by about 1, and log q is less than this
_LOGIT_ACCURACY = 0.5  # the last step is linear, and vanishes as the solver converges


class Slate(NamedTuple):
    """One thread's working space. Each array has a vector for each group of classes."""

    classes: Any  # each lane's class, or −1
    margins: Any
    held: Any  # a
    best: Any
    spare: Any

    def groups(self) -> uint64:
        return uint64(len(self.classes))

    def own(self, group: Any, label: float) -> Vector:
        """e_y."""
        return simd.where(self.classes[group] == label, simd.like(self.classes, 1), 0)

    def hold(self, duals: Any, label: float) -> None:
        """Take a from β."""
        for group in range(self.groups()):
            self.held[group] = self.own(group, label) - duals[group]

    def best_duals(self, label: float, out: Any) -> None:
        """β of `best`. The row's own is the sum of the others, which keeps a small one exact."""
        others = simd.like(out, 0)
        for group in range(self.groups()):
            others += simd.where(self.classes[group] == label, 0, self.best[group])
        total = simd.total(others)
        for group in range(self.groups()):
            out[group] = simd.where(self.classes[group] == label, total, 0 - self.best[group])


@inline
def _set_margins(slate: Slate, scores: Any, label: float, lead: float) -> Vector:
    """margins = s − lead·e_y, less its largest. Returns how far the row's own is below zero."""
    top, own = simd.like(scores, -_FAR), simd.like(scores, 0)
    for group in range(slate.groups()):
        mine = slate.own(group, label)
        margin = simd.where(slate.classes[group] < 0, -_FAR, scores[group] - lead * mine)
        slate.margins[group] = margin
        top = simd.maximum(top, margin)
        own += mine * margin
    top = simd.like(top, simd.largest(top))
    for group in range(slate.groups()):
        slate.margins[group] -= top
    return top - simd.total(own)


class Softmax(NamedTuple):
    """ℓ(s) = log Σ exp(s) − s_y, and h is the entropy. Margins are log-probabilities."""

    def has_kink(self) -> bool:
        return False

    def softness(self) -> float:
        return 10.0

    def value(self, slate: Slate, scores: Any, label: float) -> float:
        shortfall, excess = _set_margins(slate, scores, label, 0.0), simd.like(scores, 0)
        for group in range(slate.groups()):
            odds = simd.where(slate.classes[group] < 0, 0, exp_of_negative(-slate.margins[group]))
            slate.best[group] = odds
            excess += odds - slate.own(group, label)
        excess = simd.like(excess, simd.total(excess))
        shift, share = log1p(excess), 1 / (1 + excess)
        for group in range(slate.groups()):
            slate.margins[group] -= shift
            slate.best[group] *= share
        return simd.largest(shortfall + shift)

    def gap(self, slate: Slate, shares: Any) -> float:
        total = simd.like(shares, 0)
        for group in range(slate.groups()):
            share = shares[group]
            total += share * (log(simd.maximum(share, _TINY)) - slate.margins[group])
        return simd.total(total)

    def improve(self, slate: Slate, reach: float) -> None:
        # Newton's method on u = log b and λ, for u + q(b − a) + λ = margins and Σb = 1.
        _, margins, held, best, logs = slate
        for group in range(slate.groups()):
            logs[group] = margins[group]
        for _ in range(_LOGIT_STEPS):
            excess = softness = simd.like(best, 0)
            for group in range(slate.groups()):
                share = best[group]
                soft = share / (1 + reach * share)
                excess += share + soft * (
                    margins[group] - logs[group] + reach * (held[group] - share)
                )
                softness += soft
            shift, longest = (simd.total(excess) - 1) / simd.total(softness), simd.like(best, 0)
            for group in range(slate.groups()):
                share = best[group]
                residual = margins[group] - logs[group] + reach * (held[group] - share) - shift
                step = simd.where(slate.classes[group] < 0, 0, residual / (1 + reach * share))
                logs[group] = simd.minimum(logs[group] + step, 0)
                best[group] = share + share * step
                longest = simd.maximum(longest, abs(step))
            if not simd.any_of(longest > _LOGIT_ACCURACY):
                return
            for group in range(slate.groups()):
                best[group] = simd.where(slate.classes[group] < 0, 0, exp_of_negative(-logs[group]))
        for group in range(slate.groups()):
            best[group] = held[group]

    def is_settled(self, slate: Slate, slack: float) -> bool:
        return False

    def smooth(self, slate: Slate, anchor: Any, label: float, stiffness: float) -> None:
        pass

    def curvature(self, best: Vector, stiffness: float) -> Vector:
        return best


@inline
def _project(slate: Slate, length: float) -> None:
    """best = the distribution nearest to held + length·margins (Michelot, 1986).

    That is the point less a level, cut off at zero. Any set of classes gives a lower bound on the
    level, and the classes above a bound give a better one. Those that `held` has are often right.
    """
    _, margins, held, best, _ = slate
    total = count = top = simd.like(best, 0)
    for group in range(slate.groups()):
        best[group] = point = held[group] + length * margins[group]
        total += simd.where(held[group] > 0, point, 0)
        count += simd.where(held[group] > 0, 1, 0)
        top = simd.maximum(top, point)
    level = max((simd.total(total) - 1) / simd.total(count), simd.largest(top) - 1)
    cutoff = simd.like(best, level)
    for _ in range(len(best) * simd.width(best)):
        total = count = simd.like(best, 0)
        for group in range(slate.groups()):
            total += simd.where(best[group] > cutoff, best[group], 0)
            count += simd.where(best[group] > cutoff, 1, 0)
        previous, cutoff = cutoff, simd.like(best, simd.total(total) - 1) / simd.total(count)
        dropped = False
        for group in range(slate.groups()):
            dropped |= simd.any_of((best[group] > previous) & (best[group] <= cutoff))
        if not dropped:
            break
    cutoff, alone = simd.maximum(cutoff, previous), simd.like(best, simd.total(count)) == 1
    for group in range(slate.groups()):
        share = simd.maximum(best[group] - cutoff, 0)
        best[group] = simd.where((share > 0) & alone, 1, share)  # exactly 1, so no gap is left


class CrammerSinger(NamedTuple):
    """ℓ(s) = max over k of s_k − s_y + [k ≠ y], and h(a) = 1 − a_y (Crammer and Singer, 2001).

    Subtracting ‖a − anchor‖² / (2·stiffness) from h rounds the kinks off.
    """

    def has_kink(self) -> bool:
        return True

    def softness(self) -> float:
        return 0.0

    def value(self, slate: Slate, scores: Any, label: float) -> float:
        return simd.largest(_set_margins(slate, scores, label, 1.0))

    def gap(self, slate: Slate, shares: Any) -> float:
        total = simd.like(shares, 0)
        for group in range(slate.groups()):
            total -= shares[group] * slate.margins[group]
        return simd.total(total)

    def improve(self, slate: Slate, reach: float) -> None:
        _project(slate, 1 / (reach + _LEAST_REACH))

    def is_settled(self, slate: Slate, slack: float) -> bool:
        rivals = simd.like(slate.held, 0)
        for group in range(slate.groups()):
            rivals += simd.where((slate.held[group] > 0) | (slate.margins[group] >= -slack), 1, 0)
        return simd.total(rivals) == 1

    def smooth(self, slate: Slate, anchor: Any, label: float, stiffness: float) -> None:
        slate.hold(anchor, label)
        _project(slate, stiffness)

    def curvature(self, best: Vector, stiffness: float) -> Vector:
        return simd.where((best > 0) & (best < 1), simd.like(best, stiffness), 0)


JointLoss = Softmax | CrammerSinger
