"""Taking steps on drawn rows.

The weights are held as w = scale·v, with ‖w‖² beside them, so that shrinking and projecting touch
two numbers and a step costs only its row's non-zeros.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy import uint64

from margrave.kernels import simd
from margrave.kernels.jit import inline, kernel
from margrave.kernels.pairs import NO_ROW, PairRows
from margrave.kernels.simd import Vector
from margrave.solvers.sampled.rules import Rule

# A row is loaded in two stages, this many steps before its use: its place, then its entries.
AHEAD = 8
_ENTRIES_AHEAD = 4

_SMALLEST_SCALE = 1e-15  # leaves x·v 23 of float32's 38 powers of ten
_LARGEST_SCALE = 1e3  # the running ‖w‖² magnifies its rounding errors as the scale grows
_NEGLIGIBLE = 1e-30  # smaller weights become zeros before they can become slow subnormals


class Lanes(NamedTuple):
    """Binary problems that take their steps on the same rows."""

    weights: Any  # v: a float32 vector for each feature
    scale: Any  # this and the rest are arrays of one float64 vector
    norm: Any  # ‖w‖², kept up only for rules that use it
    classes: Any  # the positive class of each lane
    by_class: bool  # otherwise targets are the labels themselves

    def labels(self, target: float) -> Vector:
        targets = simd.like(self.classes, target)
        if self.by_class:
            return simd.where(targets == self.classes[0], simd.like(targets, 1), -1)
        return targets


@inline
def _absorb(scale: Vector, weights: Any) -> Vector:
    """Multiply the scale into v, and return ‖w‖² afresh."""
    norm = simd.like(scale, 0)
    for feature in range(uint64(len(weights))):
        if simd.any_of(weights[feature] != 0):
            value = scale * simd.double(weights[feature])
            weights[feature] = simd.like(weights, simd.where(abs(value) < _NEGLIGIBLE, 0, value))
            norm += value * value
    return norm


@inline
def _pair_at(pairs: np.ndarray, step: int) -> tuple[np.int64, np.int64]:
    return np.int64(pairs[uint64(step), 0]), np.int64(pairs[uint64(step), 1])


@kernel
def take_steps(
    rows: PairRows, targets: np.ndarray, pairs: np.ndarray, rule: Rule, lanes: Lanes,
    first_step: int, halving: int,
) -> None:  # fmt: skip
    """Step on all but the last AHEAD of `pairs`. Step n belongs to iteration (n >> halving) + 1."""
    weights, scale, norm = lanes.weights, lanes.scale[0], lanes.norm[0]
    for at in range(len(pairs) - AHEAD):
        pair = _pair_at(pairs, at)
        product = rows.dot(pair, weights)
        # Loading rows slows the reading of weights, so it runs beside the arithmetic of the step.
        coming = _pair_at(pairs, at + AHEAD)
        rows.prefetch_span(coming)
        simd.prefetch(targets, coming[0])
        simd.prefetch(targets, coming[1])
        rows.prefetch(_pair_at(pairs, at + _ENTRIES_AHEAD))
        if pair[0] == NO_ROW:
            continue

        y = lanes.labels(targets[uint64(pair[0])])
        if pair[1] == NO_ROW:
            y = rule.label_of_row(y)
        else:
            y = rule.label_of_pair(y, lanes.labels(targets[uint64(pair[1])]))
        score = scale * simd.double(product)
        eta = rule.eta(((first_step + at) >> halving) + 1)
        keep, add = rule.step(rows, pair, weights, y, score, norm, eta)

        scale, norm = keep * scale, keep * keep * norm
        if simd.any_of((scale < _SMALLEST_SCALE) | (scale > _LARGEST_SCALE)):
            scale, norm = simd.like(scale, 1), _absorb(scale, weights)
        if simd.any_of(add != 0):
            # ‖u + ax‖² − ‖u‖² = a(u·x + (u + ax)·x)
            scores = rows.add_scaled(pair, simd.like(weights, add / scale), weights)
            if rule.ball > 0:
                norm = simd.maximum(norm + add * scale * simd.double(scores), 0)
        if simd.any_of(rule.ball * norm > 1):
            excess = simd.maximum(rule.ball * norm, 1)
            scale, norm = scale / simd.sqrt(excess), norm / excess
    lanes.scale[0], lanes.norm[0] = scale, norm
