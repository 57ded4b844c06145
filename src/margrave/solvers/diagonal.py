"""The preconditioner for many features: a blend of I and the Hessian's diagonal.

In text most eigenvalues are 1, which the pure diagonal would spread (Hsia, Chiang and Lin, 2018).
The diagonal gets a larger share as the rows that have curvature outnumber the features.
"""

from typing import Any

import numpy as np

from margrave.data.dataset import Sweeps
from margrave.kernels import simd
from margrave.kernels.jit import kernel
from margrave.solvers.derivatives import BATCH, Part
from margrave.solvers.primal import PrimalTile

DIAGONAL_SHARE = 0.01  # the least


@kernel
def _add_diagonal(part: Part, sums: Any, diagonal: Any) -> None:
    rows, total, count = part.block.rows, simd.like(diagonal, 0), simd.like(diagonal, 0)
    for start in range(part.start, part.stop, BATCH):
        for at in part.listed[: part.list_curved(start)]:
            scale = part.scales[at]
            first, end = rows.span(start + at)
            for position in range(first, end):
                feature, value = rows.entry(start + at, position)
                diagonal[feature] += scale * value * value
            total += scale
            count += simd.where(scale > 0, 1, 0)
    sums[0] += count
    diagonal[-1] += total * part.terms.bias * part.terms.bias


def gather_diagonal(tile: PrimalTile, diagonal: np.ndarray) -> Sweeps[np.ndarray]:
    """Fill in the diagonal of H − I. Returns each lane's count of rows that have curvature."""
    diagonal.fill(0)
    return (yield from tile.summed(_add_diagonal, 1, diagonal))[0]


class Diagonal:
    exact = False

    def __init__(self, tile: PrimalTile) -> None:
        self._tile, self._diagonal = tile, tile.per_feature()

    def update(self, live: np.ndarray) -> Sweeps[None]:
        curved = yield from self.gather(self._diagonal)
        self._diagonal *= np.clip(
            DIAGONAL_SHARE * (curved / len(self._diagonal)) ** 2, DIAGONAL_SHARE, 1
        )
        self._diagonal += 1

    def gather(self, diagonal: np.ndarray) -> Sweeps[np.ndarray]:
        return gather_diagonal(self._tile, diagonal)

    def solve(self, live: np.ndarray, given: np.ndarray, solved: np.ndarray) -> None:
        np.divide(given, self._diagonal, out=solved)
