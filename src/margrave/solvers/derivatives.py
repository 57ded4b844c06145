"""Kernels for the primal objective and its derivatives, on margins that are kept between steps.

    f(w) = ½‖w‖² + Σ cᵢ·ℓ(mᵢ)    g = w − Σ cᵢ·βᵢ·yᵢ·xᵢ    H = I + Σ cᵢ·Dᵢ·xᵢxᵢᵀ

with margins mᵢ (see `labelling`), β = −ℓ′(m) and D = ℓ″(m); a loss with a kink is smoothed
around its anchors. The β are dual variables, and their duality gap is ½‖g‖² + R, with
R = Σ cᵢ·[ℓ(mᵢ) − h(βᵢ) + βᵢ·mᵢ], which is zero unless the loss was smoothed. All is in
float64: unscaled data stalls in float32.

Losses are evaluated on packs of several rows, so that a single lane still fills a register. Rows
are then read in batches, and only those that have a term in some lane.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy import uint64

from margrave.data.block import Block
from margrave.kernels import simd
from margrave.kernels.jit import inline, kernel
from margrave.kernels.simd import Vector, packed, repeat
from margrave.solvers.problem import Terms

BATCH = 256  # rows

# The rows of `controls`, one value for each lane.
STIFFNESS = 0  # of the smoothing; zero for a lane that is idle
STEP = 1  # along the search direction
NEXT_STIFFNESS = 2  # where it differs, the lane's β first become its anchors
CONTROLS = 3


class Part(NamedTuple):
    """One thread's share of a block, from a whole pack on, with the block's row states."""

    block: Block
    start: int
    stop: int
    terms: Terms
    controls: Any
    margins: Any
    slopes: Any  # of the margins along the search direction
    anchors: Any
    scales: Any  # scratch: a vector for each row of a batch
    listed: np.ndarray  # scratch: positions in a batch

    def pack_rows(self) -> int:
        return simd.width(packed(self.margins)) // simd.width(self.margins)

    def packs(self, start: int, stop: int) -> tuple[uint64, uint64]:
        """The first and the end of the packs that hold some rows."""
        step = self.pack_rows()
        return uint64(start // step), uint64((min(stop, self.stop) + step - 1) // step)

    def labels(self, pack: Any) -> Vector:
        return simd.spread(self.block.classes, int(pack) * self.pack_rows(), self.margins)

    def signs(self, pack: Any) -> Vector:
        return self.terms.labelling.sign(self.labels(pack), self.terms.table)

    def costs(self, pack: Any) -> Vector:
        weights = simd.spread(self.block.weights, int(pack) * self.pack_rows(), self.margins)
        return (
            self.terms.labelling.cost(self.labels(pack), self.terms.table, self.terms.C) * weights
        )

    def derivatives(self, pack: Any, margin: Vector) -> tuple[Vector, Vector]:
        """β and D."""
        loss = self.terms.loss
        anchor = packed(self.anchors)[pack] if loss.has_kink() else margin
        return loss.derivatives(margin, anchor, repeat(self.controls[STIFFNESS]))

    def curvatures(self, pack: Any) -> Vector:
        """c·D at the kept margins, or zero in an idle lane."""
        _, curvature = self.derivatives(pack, packed(self.margins)[pack])
        return simd.where(repeat(self.controls[STIFFNESS]) > 0, self.costs(pack) * curvature, 0)

    def list_scaled(self, start: int) -> int:
        """List the rows of the batch from `start` that have a scale in some lane."""
        count = 0
        for at in range(uint64(min(BATCH, self.stop - start))):
            self.listed[uint64(count)] = at
            count += simd.any_of(self.scales[at] != 0)
        return count

    def list_curved(self, start: int) -> int:
        """List the rows of the batch from `start` that have curvature, which is their scale."""
        first, end = self.packs(start, start + BATCH)
        for pack in range(first, end):
            packed(self.scales)[pack - first] = self.curvatures(pack)
        return self.list_scaled(start)


@inline
def add_folded(sums: Any, index: int, pack: Vector) -> None:
    sums[index] += simd.fold(pack, sums)


@kernel
def project(part: Part, weights: Any, out: Any) -> None:
    """out = y·X·weights."""
    block, bias = part.block, weights[-1] * part.terms.bias
    for row in range(part.start, part.stop):
        out[uint64(row)] = part.terms.sign(block, row) * (block.rows.dot(row, weights) + bias)


@kernel
def finish_margins(part: Part, sums: Any) -> None:
    """Make margins of what `project` left in their place, and add up the losses."""
    losses, margins = simd.like(packed(sums), 0), packed(part.margins)
    first, end = part.packs(part.start, part.stop)
    for pack in range(first, end):
        margins[pack] = margin = part.terms.labelling.shifted(margins[pack], part.labels(pack))
        losses += part.costs(pack) * part.terms.loss.value(margin)
    add_folded(sums, 0, losses)


@kernel
def differentiate(part: Part, sums: Any, gradient: Any) -> None:
    """Take the step in the margins, and add the rows' terms to f, R and g."""
    loss, margins, anchors = part.terms.loss, packed(part.margins), packed(part.anchors)
    step, stiffness = repeat(part.controls[STEP]), repeat(part.controls[NEXT_STIFFNESS])
    losses = residuals = pulls = simd.like(margins, 0)
    for start in range(part.start, part.stop, BATCH):
        first, end = part.packs(start, start + BATCH)
        for pack in range(first, end):
            margins[pack] = margin = margins[pack] + step * packed(part.slopes)[pack]
            dual, _ = part.derivatives(pack, margin)
            value, cost = loss.value(margin), part.costs(pack)
            losses += cost * value
            if loss.has_kink():
                anchoring = stiffness > repeat(part.controls[STIFFNESS])
                anchors[pack] = anchor = simd.where(anchoring, dual, anchors[pack])
                dual, _ = loss.derivatives(margin, anchor, stiffness)
                residuals += cost * (value - loss.dual_value(dual) + dual * margin)
            pull = simd.where(stiffness > 0, -cost * part.signs(pack) * dual, 0)
            packed(part.scales)[pack - first] = pull
            pulls += pull
        for at in part.listed[: part.list_scaled(start)]:
            part.block.rows.add_scaled(start + at, part.scales[at], gradient)
    add_folded(gradient, len(gradient) - 1, pulls * part.terms.bias)
    add_folded(sums, 0, losses)
    add_folded(sums, 1, residuals)


@kernel
def along_line(part: Part, sums: Any) -> None:
    """Add the first and second derivatives of the losses at the step."""
    slope_sum = curvature_sum = simd.like(packed(sums), 0)
    step = repeat(part.controls[STEP])
    first, end = part.packs(part.start, part.stop)
    for pack in range(first, end):
        slope = packed(part.slopes)[pack]
        dual, curvature = part.derivatives(pack, packed(part.margins)[pack] + step * slope)
        weighted = part.costs(pack) * slope
        slope_sum -= weighted * dual
        curvature_sum += weighted * slope * curvature
    add_folded(sums, 0, slope_sum)
    add_folded(sums, 1, curvature_sum)


@kernel
def multiply(part: Part, vector: Any, product: Any) -> None:
    """product += (H − I)·vector."""
    rows, bias = part.block.rows, vector[-1] * part.terms.bias
    total = simd.like(vector, 0)
    for start in range(part.start, part.stop, BATCH):
        for at in part.listed[: part.list_curved(start)]:
            scale = part.scales[at] * (rows.dot(start + at, vector) + bias)
            rows.add_scaled(start + at, scale, product)
            total += scale
    product[-1] += total * part.terms.bias


@kernel
def combine(scales: Any, own: Any, other: Any) -> None:
    """own = scales[0]·own + scales[1]·other."""
    own_scale, other_scale, owns, others = scales[0], scales[1], packed(own), packed(other)
    for pack in range(uint64(len(owns))):
        owns[pack] = repeat(own_scale) * owns[pack] + repeat(other_scale) * others[pack]
    for feature in range(len(owns) * simd.width(owns) // simd.width(own), len(own)):
        own[feature] = own_scale * own[feature] + other_scale * other[feature]
