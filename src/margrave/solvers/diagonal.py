"""The preconditioner for many features: a blend of I and the Hessian's diagonal.

In text most eigenvalues are 1, which the pure diagonal would spread (Hsia, Chiang and Lin, 2018).
"""

from typing import Any

import numpy as np

from margrave.data.dataset import Sweeps
from margrave.kernels import simd
from margrave.kernels.jit import kernel
from margrave.solvers.derivatives import BATCH, Part
from margrave.solvers.primal import PrimalTile

DIAGONAL_SHARE = 0.01


@kernel
def add_diagonal(part: Part, sums: Any, diagonal: Any) -> None:
    rows, total = part.block.rows, simd.like(diagonal, 0)
    for start in range(part.start, part.stop, BATCH):
        for at in part.listed[: part.list_curved(start)]:
            scale = DIAGONAL_SHARE * part.scales[at]
            first, end = rows.span(start + at)
            for position in range(first, end):
                feature, value = rows.entry(start + at, position)
                diagonal[feature] += scale * value * value
            total += scale
    diagonal[-1] += total * part.terms.bias * part.terms.bias


class Diagonal:
    exact = False

    def __init__(self, tile: PrimalTile) -> None:
        self._tile, self._diagonal = tile, tile.per_feature()

    def update(self, live: np.ndarray) -> Sweeps[None]:
        self._diagonal.fill(1)
        yield from self._tile.summed(add_diagonal, 0, self._diagonal)

    def solve(self, live: np.ndarray, given: np.ndarray, solved: np.ndarray) -> None:
        np.divide(given, self._diagonal, out=solved)
