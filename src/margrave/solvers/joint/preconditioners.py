"""Preconditioners for `primal`: the factored Hessian of few weights, or else its diagonal.

The Hessian has a Gram matrix for each pair of classes:

    H = I + Σ over k < l of (e_k − e_l)(e_k − e_l)ᵀ ⊗ Σ rᵢₖ·rᵢₗ/Σrᵢ · xᵢxᵢᵀ

Where all terms would cost too much, one below a floor is rounded at random to zero or to the floor.
"""

from itertools import combinations
from typing import Any

import numpy as np
from numpy import uint64

from margrave.data.dataset import Shape, Sweeps
from margrave.kernels import simd, symmetric
from margrave.kernels.jit import kernel
from margrave.kernels.memory import aligned_zeros, footprint
from margrave.kernels.random import draw
from margrave.solvers.diagonal import DIAGONAL_SHARE
from margrave.solvers.hessian import LEAST_EXACT_PIVOT, gram_cycles, pass_cycles
from margrave.solvers.joint.primal import JointPrimal, Part
from margrave.solvers.joint.tile import ONLY_LANE, Layout
from margrave.threads import parallel_map

ROW_BYTES = 24  # for each thread: a row's places in the lists of terms

_TERMS_PER_WEIGHT = 20
_AFFORDABLE_PASSES = 2


def term_cycles(shape: Shape) -> tuple[float, float]:
    """The rough cost of a term in float64: in panels, and entry by entry."""
    in_panels, by_entry = gram_cycles(shape)
    return 2 * in_panels, by_entry


def sample_terms(shape: Shape, layout: Layout) -> float:
    """How many terms go into a sampled Hessian."""
    cycles = _AFFORDABLE_PASSES * pass_cycles(shape) * layout.lanes / 4
    weights = layout.classes * (shape.features + 1)
    return max(cycles / min(term_cycles(shape)), _TERMS_PER_WEIGHT * weights)


def hessian_bytes(shape: Shape, classes: int, threads: int) -> int:
    side = symmetric.padded_size(shape.features + 1)
    whole = footprint(8 * symmetric.padded_size(classes * (shape.features + 1)) ** 2)
    grams = footprint(8 * side**2 * classes * (classes - 1) // 2)
    return 2 * whole + grams + threads * symmetric.panel_bytes(side)


@kernel
def _survey(part: Part, sums: np.ndarray) -> None:
    """Sum the terms' scales, and count them."""
    scales = terms = 0.0
    for row in part.rows():
        mass = part.mass(row)
        if mass > 0:
            squares = count = simd.like(part.changes, 0)
            for group in range(part.slate.groups()):
                curvature = part.changes[row, group]
                squares += curvature * curvature
                count += simd.where(curvature > 0, 1, 0)
            scales += 0.5 * (mass - simd.total(squares) / mass)
            terms += 0.5 * simd.total(count) * (simd.total(count) - 1)
    sums[0] += scales
    sums[1] += terms


@kernel
def _list_curved(
    part: Part, curvatures: np.ndarray, first: int, rows: np.ndarray, shares: np.ndarray
) -> int:
    """List the rows that have curvature in a class, with its share of theirs."""
    count = 0
    for row in part.rows():
        curvature = curvatures[row, uint64(first)]
        if curvature > 0:
            rows[count], shares[count] = row, curvature / part.mass(row)
            count += 1
    return count


@kernel
def _list_terms(
    curvatures: np.ndarray, rows: np.ndarray, shares: np.ndarray, second: int, floor: float,
    key: int, chosen: np.ndarray, scales: np.ndarray,
) -> int:  # fmt: skip
    """List a sample of those rows' terms with a second class."""
    count = 0
    for at in range(uint64(len(rows))):
        scale = shares[at] * curvatures[rows[at], uint64(second)]
        chosen[uint64(count)], scales[uint64(count)] = rows[at], max(scale, floor)
        count += scale > (draw(key, rows[at]) + 0.5) * 2.0**-32 * floor
    return count


@kernel
def _assemble(grams: np.ndarray, classes: int, side: int, whole: np.ndarray) -> None:
    """Add each pair's Gram matrix to its blocks in the upper triangle."""
    pair = 0
    for first in range(0, classes * side, side):
        for second in range(first + side, classes * side, side):
            for row in range(side):
                for column in range(row, side):
                    value = grams[pair, row, column]
                    whole[first + row, first + column] += value
                    whole[second + row, second + column] += value
                    whole[first + row, second + column] = -value
                    whole[first + column, second + row] = -value
            pair += 1


class Hessian:
    def __init__(self, tile: JointPrimal) -> None:
        self._tile, self._shape, self.exact = tile, tile.problem.data.shape, False
        classes, side = tile.layout.classes, self._shape.features + 1
        self._pairs = {pair: at for at, pair in enumerate(combinations(range(classes), 2))}
        padded, size = symmetric.padded_size(side), symmetric.padded_size(classes * side)
        self._grams = aligned_zeros((len(self._pairs), padded, padded), np.float64)
        self._whole, self._factor = (aligned_zeros((1, size, size), np.float64) for _ in range(2))
        in_panels, by_entry = term_cycles(self._shape)
        self._precision = None if by_entry < in_panels else np.float64
        places = np.arange(tile.weights.size).reshape(tile.layout.groups, side, -1)
        self._places = places.transpose(0, 2, 1).ravel()[: classes * side]  # of weights, by class

    def update(self, live: np.ndarray) -> Sweeps[None]:
        tile, classes = self._tile, self._tile.layout.classes
        (scales,), (terms,) = yield from tile.summed(_survey, 2, reads_rows=False)
        sample = sample_terms(self._shape, tile.layout)
        floor = scales / sample if terms > (8 if tile.anchors else 2) * sample else 0.0
        self._grams.fill(0)

        def add(parts: list[Part]) -> None:
            whole = parts[0]._replace(stop=parts[-1].stop)
            firsts = range(classes - 1)
            parallel_map(lambda first: self._add_pairs(whole, first, floor), firsts, tile.parts)

        yield tile.sweep(add)
        self._whole.fill(0)
        _assemble(self._grams, classes, self._shape.features + 1, self._whole[0])
        least_pivot = symmetric.factor_with_identity(self._whole, self._factor[0])
        self.exact = not floor and least_pivot > LEAST_EXACT_PIVOT

    def _add_pairs(self, part: Part, first: int, floor: float) -> None:
        """Add the terms of a class with each later one."""
        curvatures = np.asarray(part.changes).reshape(len(part.changes), -1)
        (rows, chosen), (shares, scales) = (
            np.empty((2, part.stop), np.uint32),
            np.empty((2, part.stop)),
        )
        curved = _list_curved(part, curvatures, first, rows, shares)
        for second in range(first + 1, self._tile.layout.classes):
            pair = self._pairs[first, second]
            known = curvatures, rows[:curved], shares, second, floor, pair << 32
            if count := _list_terms(*known, chosen, scales):
                symmetric.add_gram(
                    self._grams[pair], part.block.rows, chosen[:count], scales[:count],
                    part.bias, self._shape.features, self._precision,
                )  # fmt: skip

    def solve(self, live: np.ndarray, given: np.ndarray, solved: np.ndarray) -> None:
        column = given[self._places]
        symmetric.solve_factored(self._factor, ONLY_LANE, column, column, np.empty(len(column)))
        solved.fill(0)
        solved[self._places] = column


@kernel
def _add_diagonal(part: Part, sums: np.ndarray, diagonal: Any) -> None:
    rows, bias = part.block.rows, part.bias
    for row in part.rows():
        mass = part.mass(row)
        if mass > 0:
            first, end = rows.span(row)
            for group in range(part.slate.groups()):
                curvature = part.changes[row, group]
                scale = DIAGONAL_SHARE * curvature * simd.maximum(1 - curvature / mass, 0)
                for position in range(first, end):
                    feature, value = rows.entry(row, position)
                    diagonal[group, feature] += scale * value * value
                diagonal[group, -1] += scale * bias * bias


class Diagonal:
    """A blend of I and the Hessian's diagonal."""

    exact = False

    def __init__(self, tile: JointPrimal) -> None:
        self._tile, self._diagonal = tile, tile.per_feature()

    def update(self, live: np.ndarray) -> Sweeps[None]:
        self._diagonal.fill(1)
        yield from self._tile.summed(_add_diagonal, 0, self._diagonal)

    def solve(self, live: np.ndarray, given: np.ndarray, solved: np.ndarray) -> None:
        np.divide(given, self._diagonal, out=solved)
