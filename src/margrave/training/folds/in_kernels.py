"""The named tuples that tuning hands to kernels."""

from typing import Any, NamedTuple

import numpy as np

from margrave.kernels import simd
from margrave.kernels.simd import Vector


class Folded(NamedTuple):
    """Another labelling, whose table ends with each lane's mark and its factor of C."""

    inner: Any

    def sign(self, label: Vector, table: Any) -> Vector:
        return self.inner.sign(simd.rint(label), table)

    def cost(self, label: Vector, table: Any, C: float) -> Vector:
        own = simd.rint(label)
        cost = self.inner.cost(own, table, C) * simd.tile(table[-1], label)
        return simd.where(label - own == simd.tile(table[-2], label), 0, cost)

    def shifted(self, score: Vector, label: Vector) -> Vector:
        return score


class Chosen(NamedTuple):
    """Some of the rows, for scoring."""

    rows: Any
    numbers: np.ndarray

    def dot(self, row: Any, weights: Any) -> Vector:
        return self.rows.dot(self.numbers[np.uint64(row)], weights)
