"""A row's products with the weights of all groups of classes, whose last feature is the bias."""

from typing import Any

from numpy import uint64

from margrave.kernels import simd
from margrave.kernels.jit import inline
from margrave.kernels.rows import Rows


@inline
def score(rows: Rows, row: Any, bias: float, weights: Any, out: Any) -> None:
    """out = Wᵀx."""
    for group in range(uint64(len(out))):
        out[group] = rows.dot(row, weights[group]) + bias * weights[group, -1]


@inline
def add_outer(rows: Rows, row: Any, bias: float, scale: float, given: Any, weights: Any) -> None:
    """W += scale·x·givenᵀ."""
    for group in range(uint64(len(given))):
        if simd.any_of(given[group] != 0):
            rows.add_scaled(row, scale * given[group], weights[group])
            weights[group, -1] += scale * bias * given[group]
